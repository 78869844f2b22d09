//! Mistakes that only building a formula can find, and expressions that are used where they do not belong.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use opweave::{ErrorKind, eval};
use opweave_ops::prelude::*;

use super::{both_ways, wave};

const DOMAIN: &str = "test.formula_mistakes";

const PROJECTED: u32 = line!();
#[op(domain = DOMAIN, composite)]
fn projected(x: Expr<f32>, w: Expr<f32>) -> Expr<f32> {
    let scaled = 2.0 * x;
    let sum = scaled + w;
    sum.matmul(w).softmax(7)
}

#[test]
fn the_first_mistake_is_reported_with_its_line() {
    let error = eval(Projected, [wave(&[2, 3], 0), wave(&[4], 0)]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Shape);
    let message = error.to_string().replace(&format!("{}:{}", file!(), PROJECTED + 4), "src/lib.rs:12");
    assert_eq!(message, include_str!("mistake.txt").trim_end());
}

const SHIFTED: u32 = line!();
#[op(domain = DOMAIN, composite)]
fn shifted(x: Expr<u8>) -> Expr<u8> {
    (300 + x).abs()
}

#[test]
fn an_operator_after_a_literal_keeps_its_line() {
    let error = eval(Shifted, [[1_u8]]).unwrap_err().to_string();
    assert_eq!(error, format!("Shifted: {}:{}: 300 is outside the range of u8", file!(), SHIFTED + 3));
}

#[test]
fn each_mistake_says_what_is_wrong_and_where() -> Result<()> {
    type Body = fn(Expr<f32>) -> Expr<f32>;
    let cases: &[(u32, Body, &str)] = &[
        (line!(), |x| x.mean(2), "axis 2 is out of range"),
        (line!(), |x| x.var(-3), "axis -3 is out of range"),
        (line!(), |x| x.positions(2).cast(), "axis 2 is out of range"),
        (line!(), |x| x.transpose(0, 5), "axis 5 is out of range"),
        (line!(), |x| x.matmul(x), "MatMul"),
        (line!(), |x| x.halves(-1).0, "cannot be cut into 2 equal parts"),
        (line!(), |x| x.unflatten(1, [2, -1]), "cannot become the axes [2, -1]"),
        (line!(), |x| x.unflatten(1, [0, -1]), "cannot become the axes [0, -1]"),
        (line!(), |x| x.flatten(1, 0), "comes after axis 0"),
        (line!(), |x| x.slice_by(1, .., 0), "a step cannot be 0"),
        (line!(), |x| x.pick(1, x.argmax(0)), "the indices are [1, 3]"),
        (line!(), |x| concat(&[x, x.t()], 0), "may differ only on axis 0"),
        (line!(), |_| concat(&[], 0), "Concat"),
        (line!(), |x| x.cast::<f16>().erase().typed(), "holds f16, not f32"),
        (line!(), |x| (x.erase() + x.cast::<f16>().erase()).typed(), "hold f32 and f16"),
        (line!(), |x| (x.positions(0).erase() * 0.5).typed(), "another kind than the i64"),
        (line!(), |_| Expr::constant([1_i64]), "holds i64, not f32"),
        (line!(), |x| Split::default().of(x.mean(9), None, 2)[1], "axis 9 is out of range"),
    ];
    for &(line, body, fact) in cases {
        let g = &mut Graph::new();
        let x = Expr::from(g.input::<f32>("x", [2, 3])?);
        let error = formula(g, || body(x) + 1).unwrap_err().to_string();
        let place = format!("{}:{line}", file!());
        assert!(error.contains(fact) && error.matches(&place).count() == 1, "line {line}: {error}");
    }
    Ok(())
}

#[op(domain = DOMAIN, elementwise, grad = wrong_gradient)]
fn twice<T: Real>(x: T) -> T {
    x + x
}

const HOOK: u32 = line!();
fn wrong_gradient(_: &Twice, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let dy = Expr::from(node.gradient("output")?);
    node.set("x", formula(g, || dy + dy.t())?)
}

#[test]
fn a_mistake_in_a_hook_has_the_line_of_the_hook() -> Result<()> {
    let g = &mut Graph::new();
    let x = g.input::<f32>("x", [2, 3])?;
    let y = Twice.apply(g, x)?;
    let error = g.gradients(y, &[x.erase()]).unwrap_err().to_string();
    assert!(error.contains(&format!("{}:{}", file!(), HOOK + 3)), "{error}");
    Ok(())
}

thread_local! {
    static KEPT: Cell<Option<Expr<f32>>> = const { Cell::new(None) };
}

#[op(domain = DOMAIN, composite)]
fn hoarding(x: Expr<f32>) -> Expr<f32> {
    x + KEPT.replace(Some(x)).unwrap_or(x)
}

#[test]
fn an_expression_that_escapes_is_refused_wherever_it_goes() -> Result<()> {
    eval(Hoarding, [[1.0_f32]])?;
    let error = eval(Hoarding, [[1.0_f32]]).unwrap_err();
    assert!(error.message().contains("belongs to another graph"), "{error}");

    let g = &mut Graph::new();
    let x = Expr::from(g.input::<f32>("x", [1])?);
    let stale = KEPT.get().expect("the op kept one");
    assert!(formula(g, || stale).unwrap_err().message().contains("belongs to another graph"));

    let outside = (x * 2).exp();
    assert!(outside.shape().is_err());
    let on_a_thread = || std::thread::spawn(move || x * 2).join().unwrap();
    for error in [formula(g, || outside), formula(g, || outside + x), formula(g, on_a_thread)] {
        assert!(error.unwrap_err().message().contains("outside its formula"));
    }
    assert_eq!(g.nodes().count(), 0);
    Ok(())
}

#[test]
fn formulas_nest_and_survive_a_panic() -> Result<()> {
    let g = &mut Graph::new();
    let x = Expr::from(g.input::<f32>("x", [1])?);
    let y = formula(g, || {
        let doubled = x * 2;
        let inner = &mut Graph::new();
        assert!(formula(inner, || doubled + 1).is_err());
        let panicking = || formula(inner, || -> Expr<f32> { panic!("on purpose") });
        assert!(catch_unwind(AssertUnwindSafe(panicking)).is_err());
        assert!(formula(inner, || Expr::<f32>::scalar(1) + 1).is_ok());
        assert_eq!(inner.nodes().count(), 1);
        doubled + 1
    })?;
    g.output("y", y)?;
    assert_eq!(both_ways(g, &[("x", [3.0_f32].into())])?[0], [[7.0_f32].into()]);
    Ok(())
}
