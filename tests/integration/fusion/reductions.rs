//! An author's own reductions and row kernels.

use opweave::eval;
use opweave_ops::prelude::*;

use super::{Model, assert_agree, noise};

const DOMAIN: &str = "test.fusion";

// ANCHOR: reduction
/// The Euclidean length along an axis, with no square that could overflow.
#[op(domain = DOMAIN, reduction(identity = 0.0), grad = auto)]
fn length<T: Real>(a: T, b: T) -> T {
    let (large, small) = if a.abs() < b.abs() { (b.abs(), a.abs()) } else { (a.abs(), b.abs()) };
    let ratio = if large == T::ZERO { T::ZERO } else { small / large };
    large * (T::ONE + ratio * ratio).sqrt()
}

/// Scales each row to length one.
#[op(domain = DOMAIN, composite)]
fn unit_rows<T: Float>(x: Expr<T>) -> Expr<T> {
    x / (Length::default().of(x) + 1e-12)
}
// ANCHOR_END: reduction

/// The largest element, but at least `floor`.
#[op(domain = DOMAIN, reduction(identity = f64::NEG_INFINITY), grad = auto, types(T = [f32, f64]))]
fn largest<T: Real>(a: T, b: T, #[attr(default = -1e30)] floor: f32) -> T {
    (if a < b { b } else { a }).maximum(T::of(floor))
}

/// The bits that are set in any element.
#[op(domain = DOMAIN, reduction(identity = 0), grad = none)]
fn any_bits(a: u8, b: u8) -> u8 {
    a | b
}

/// Reverses each row.
#[op(domain = DOMAIN, independent(rows))]
fn mirror(#[shape(..rows, d)] x: In<f32>, #[dim] rows: usize, #[shape(..rows, d)] mut y: Out<f32>) {
    assert_eq!(rows, x.rows().len(), "a piece has its own number of rows");
    y.copy_from_slice(&x);
    y.rows_mut().for_each(<[f32]>::reverse);
}

/// Takes each row's first element off that row, in place, and gives it.
#[op(domain = DOMAIN, independent(rows))]
fn rebase(#[shape(..rows, d)] mut x: InOut<f32>, #[shape(..rows, 1)] mut firsts: Out<f32>) {
    for (row, first) in x.rows_mut().zip(firsts.iter_mut()) {
        *first = row.first().copied().unwrap_or(0.0);
        row.iter_mut().for_each(|x| *x -= *first);
    }
}

#[test]
fn a_reduction_works_along_any_axis() -> Result<()> {
    let x = Tensor::new([2, 2], [3e30_f32, 4e30, 5.0, 12.0])?;
    let want = Tensor::new([2, 1], [5e30_f32, 13.0])?;
    assert_agree(&[eval(Length::default(), [x.clone()])?], &[want], 1e-6, "the rows");
    assert_eq!(eval(Largest { axis: 0, keepdims: false, floor: 3.5e30 }, [x])?, [3.5e30_f32, 4e30].into());
    assert_eq!(eval(AnyBits::default(), [[1_u8, 4, 5, 64]])?, [69_u8].into());
    assert_eq!(
        eval(Length::default(), [Tensor::new([1, 0], [0.0_f32; 0])?])?,
        Tensor::new([1, 1], [0.0_f32])?
    );
    assert_eq!(length(3.0_f64, -4.0), 5.0);
    Ok(())
}

#[test]
fn a_reduction_fuses_as_ours_do() {
    for shape in [[50, 100], [3, 9001]] {
        let mut m = Model::default();
        let x = m.random(&shape);
        m.output(|| UnitRows.of(Expr::from(x)));
        assert_eq!(m.steps(), ["Length+Add+Div"]);
        m.check(1e-6);
    }
}

#[test]
fn its_derived_gradient_is_that_of_the_formula_and_fuses_too() {
    for (shape, axis) in [([4, 1], -1), ([5, 9], -1), ([2, 700], -1), ([300, 3], 0), ([1, 70_000], -1)] {
        let gradient = |length: &dyn Fn(Expr<f32>) -> Expr<f32>| {
            let mut m = Model::default();
            let x = m.feed::<f32>(noise(&shape, 4));
            let y = m.output(|| length(Expr::from(x).tanh()));
            m.differentiate(y, &[x]);
            m
        };
        let declared = gradient(&|x| Length { axis, keepdims: true }.of(x));
        let written = gradient(&|x| x.square().sum(axis).sqrt());
        let run = |m: &Model| m.run(opweave::Opt::Full, 1).unwrap();
        assert_agree(&run(&declared), &run(&written), 1e-5, &format!("{shape:?}"));
        assert!(axis == 0 || declared.steps().len() == 1, "{}", declared.plan());
    }
}

#[test]
fn elements_that_tie_share_one_gradient() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [5])?;
    let y = Largest::default().apply(&mut g, x)?;
    let dx = g.gradients(y, &[x])?[0];
    g.add_output(dx)?;
    let dx =
        opweave::Session::new(g)?.run([("x", &[2.0_f32, 7.0, 7.0, 1.0, 7.0].into())])?.into_vec().remove(0);
    let dx = dx.data::<f32>()?;
    assert_eq!((dx[0], dx[3], dx.iter().sum::<f32>()), (0.0, 0.0, 1.0));
    Ok(())
}

#[test]
fn reductions_pass_the_self_test() -> Result<()> {
    opweave::check_ops(&["test.fusion.Length", "test.fusion.AnyBits"])
}

#[test]
fn a_kernel_with_independent_rows_joins_the_ops_on_both_sides() {
    let mut m = Model::default();
    let x = m.random(&[7, 13, 50]);
    m.output(|| Mirror.of(Expr::from(x).abs()) - Expr::from(x).mean(-1));
    m.check_one_step(1e-6);
}

#[test]
fn what_a_kernel_changes_in_place_can_still_be_read_as_it_was() {
    let mut m = Model::default();
    let x = m.random(&[300, 130]);
    m.output(|| {
        let negated = -Expr::from(x);
        let (rebased, firsts) = Rebase.of(negated);
        rebased * negated + firsts
    });
    m.check_one_step(1e-6);
}
