//! What a formula can take and return, what it can apply, and where else expressions serve.

use opweave::{Session, eval, eval_all};
use opweave_ops::prelude::*;

use super::listings::{GemmaNorm, gemma_norm};
use super::{assert_close, both_ways, open_input, wave};

const DOMAIN: &str = "test.formulas";

// ANCHOR: several
/// Adds up the parts and the bias. It returns the sum, and each row's distance from its own mean.
#[op(domain = DOMAIN, composite)]
fn gather_up<T: Float>(
    #[shape(d)] bias: Option<Expr<T>>,
    #[shape(..rows, d)] parts: &[Expr<T>],
    #[dim] d: usize,
) -> Result<(Expr<T>, Expr<T>)> {
    ensure!(d > 1, "a row of {d} has no spread");
    let mut total = parts[0];
    for &part in parts[1..].iter().chain(&bias) {
        total += part;
    }
    Ok((total, total - total.sum(-1) / d))
}
// ANCHOR_END: several

#[op(domain = DOMAIN, composite)]
fn powers(x: Expr<i64>, #[outputs] count: usize) -> Vec<Expr<i64>> {
    (1..=count).map(|exponent| x.pow(exponent)).collect()
}

#[op(domain = DOMAIN, composite)]
fn maybe_negated(x: Expr, #[attr] negate: bool) -> (Expr, Option<Expr>) {
    (x, negate.then(|| -x))
}

#[test]
fn inputs_and_outputs_may_be_optional_or_variadic() -> Result<()> {
    let part = || Some(Tensor::from([1.0_f32, 3.0]));
    let outputs = eval_all(GatherUp, &[None, part(), part()], 2)?;
    assert_eq!(outputs, [[2.0_f32, 6.0].into(), [-2.0_f32, 2.0].into()]);
    assert_eq!(eval_all(GatherUp, &[part(), part(), part()], 2)?[0], [3.0_f32, 9.0].into());
    let error = eval_all(GatherUp, &[None, Some([1.0_f32].into())], 2).unwrap_err();
    assert_eq!(error.message(), "a row of 1 has no spread");

    assert_eq!(eval_all(Powers, &[Some([3_i64].into())], 3)?[2], [27_i64].into());
    assert_eq!(eval_all(MaybeNegated { negate: true }, &[part()], 2)?[1], [-1.0_f32, -3.0].into());
    assert!(eval_all(MaybeNegated { negate: false }, &[part()], 2).is_err());
    Ok(())
}

/// Every literal here is on the left, where the compiler by itself would choose its type too late.
#[op(domain = DOMAIN, composite)]
fn literals(x: Expr<f64>, #[attr] share: f32, #[attr] count: usize) -> Expr<f64> {
    const HALF: f32 = 2.0 * std::f32::consts::FRAC_PI_2 / std::f32::consts::TAU;
    const LEN: usize = 1;
    let rest: f32 = (1.0 - share).sqrt();
    let index = [0_usize; 2 * LEN][2 * count - 3];
    let tenth = 0.1 * x;
    let whole = (2 * (1 + x)).abs() + (-(1.0 / 4.0) * x + 1.0).square();
    tenth.abs() + whole + rest * x + (count + index) * x + HALF
}

#[test]
fn a_literal_on_the_left_can_be_followed_by_a_method() -> Result<()> {
    let y = eval(Literals { share: 0.75, count: 2 }, [[2.0_f64]])?;
    assert_close(&y, &[0.2 + 6.25 + 1.0 + 4.0 + 0.5], 1e-15);
    Ok(())
}

#[op(domain = DOMAIN, elementwise, grad = auto)]
fn softcap<T: Real>(x: T, #[attr] cap: f32) -> T {
    (x / T::of(cap)).tanh() * T::of(cap)
}

#[op(domain = DOMAIN)]
fn reversed<T: Float>(#[shape(n)] mut x: InOut<T>) {
    x.reverse();
}

#[op(domain = DOMAIN, composite)]
fn doubled<T: Float>(g: &mut Graph, x: Value<T>) -> Result<Value<T>> {
    Add.apply(g, x, x)
}

// ANCHOR: of
#[op(domain = DOMAIN, composite)]
fn capped_norm<T: Float>(x: Expr<T>, w: Expr<T>) -> Expr<T> {
    let normal = GemmaNorm::default().of(x, w);
    Softcap { cap: 30.0 }.of(Elu::default().of(normal))
}
// ANCHOR_END: of

#[op(domain = DOMAIN, composite)]
fn every_form<T: Float>(x: Expr<T>, #[known] sizes: Expr<i64>) -> Expr<T> {
    let parts = Split::default().of(Reversed.of(Doubled.of(x)), Some(sizes), 2);
    let (total, _) = GatherUp.of(None, &[parts[0], parts[0]]);
    let zero = Constant { value_float: Some(0.0), ..Default::default() }.of::<Expr>().cast::<T>();
    concat(&[total, gemma_norm(parts[1], zero, 0.0), CappedNorm.of(parts[1], zero)], 0)
}

#[test]
fn an_op_of_any_form_applies_in_one_call() -> Result<()> {
    let y = eval(EveryForm, [Tensor::from([1.0_f32, 2.0, 3.0]), [2_i64, 1].into()])?;
    assert_close(&y, &[12.0, 8.0, 1.0, 30.0 * (1.0_f64 / 30.0).tanh()], 1e-6);
    Ok(())
}

// ANCHOR: hook
#[op(domain = DOMAIN, elementwise, grad = log_cosh_gradient)]
fn log_cosh<T: Real>(x: T) -> T {
    x.cosh().ln()
}

fn log_cosh_gradient(_: &LogCosh, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let [x, dy] = [node.input("x")?, node.gradient("output")?].map(Expr::from);
    node.set("x", formula(g, || dy * x.tanh())?)
}
// ANCHOR_END: hook

#[test]
fn a_gradient_hook_can_be_a_formula() -> Result<()> {
    opweave::check_ops(&["test.formulas.LogCosh"])
}

/// Adds to each element its position in its row, and divides by the row's length.
#[op(domain = DOMAIN)]
fn ramped(#[shape(rows, d)] mut x: InOut<f32>, #[dim] d: usize) {
    for (index, x) in x.iter_mut().enumerate() {
        *x = (*x + (index % d) as f32) / d as f32;
    }
}

#[pattern(Ramped(x))]
fn ramp_as_formula(g: &mut Graph, x: Value<f32>) -> Result<Option<Value<f32>>> {
    let x = Expr::from(x);
    formula(g, || Some((x + x.positions(-1).cast()) / x.size(-1).cast()))
}

#[test]
fn a_pattern_can_be_a_formula_and_pins_no_size() -> Result<()> {
    let mut g = Graph::new();
    let x = open_input(&mut g, "x", DataType::F32, &[0, 0])?;
    let y = Ramped.apply(&mut g, x)?;
    g.output("y", y)?;
    let session = Session::new(g)?;
    for shape in [[2, 3], [4, 5], [3, 9], [6, 7]] {
        let x = wave(&shape, 0);
        assert_close(&session.run([("x", &x)])?["y"], &eval(Ramped, [x.clone()])?.to_f64s()?, 1e-6);
        assert!(!session.plan([("x", &x)])?.graph_text().contains("= test.formulas.Ramped"));
    }
    assert_eq!(session.compile_counts().templates, 2);
    Ok(())
}

#[op(domain = DOMAIN, composite)]
fn shuffled<T: Float>(x: Expr<T>) -> Expr<T> {
    let (gate, up) = x.halves(-1);
    let heads = (gate.silu() * up).unflatten(-1, [2, -1]).transpose(0, 1).flatten(0, 1);
    heads + heads.slice(-1, ..1).expand_like(heads) * x.size(0).cast()
}

#[test]
fn reshapes_and_slices_pin_no_size() -> Result<()> {
    let mut g = Graph::new();
    let x = open_input(&mut g, "x", DataType::F32, &[0, 0])?;
    let y = Shuffled.apply(&mut g, x)?;
    g.output("y", y)?;
    let session = Session::new(g)?;
    for shape in [[3, 8], [5, 16], [7, 12], [9, 24]] {
        let x = wave(&shape, 0);
        assert_close(&session.run([("x", &x)])?["y"], &eval(Shuffled, [x.clone()])?.to_f64s()?, 1e-6);
    }
    assert_eq!(session.compile_counts().templates, 2);
    Ok(())
}

#[test]
fn a_graph_can_be_built_from_formulas() -> Result<()> {
    // ANCHOR: graph
    let g = &mut Graph::new();
    let x = Expr::from(g.input::<f32>("x", [2, 2])?);
    let (centred, top) = formula(g, || (x - x.mean(-1), x.max(..)))?;
    g.output("centred", centred)?;
    g.output("top", top)?;
    // ANCHOR_END: graph
    for outputs in both_ways(g, &[("x", [[1.0_f32, 3.0], [0.0, 8.0]].into())])? {
        assert_eq!(outputs, [[[-1.0_f32, 1.0], [-4.0, 4.0]].into(), [[8.0_f32]].into()]);
    }
    Ok(())
}

#[test]
fn the_graph_may_have_open_shapes() -> Result<()> {
    let g = &mut Graph::new();
    let x = Expr::from(open_input(g, "x", DataType::F16, &[0, 0])?);
    let y = formula(g, || (x * x).mean(-1).sqrt().cast::<f16>() + 1)?;
    g.output("y", y)?;
    for outputs in both_ways(g, &[("x", [[f16::from_f32(300.0); 2]].into())])? {
        assert_eq!(outputs[0], [[f16::from_f32(301.0)]].into());
    }
    Ok(())
}
