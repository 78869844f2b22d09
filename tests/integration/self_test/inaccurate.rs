//! Ops whose one fault shows only on long axes, on large numbers or against a formula.

use opweave::prelude::*;
use opweave_ops::{Mul, ReduceSum, Softmax};

const DOMAIN: &str = "test.faulty";

#[op(domain = DOMAIN, grad = spoilt_gradient::<32, { usize::MAX }, _>)]
fn wrong_from_32(#[shape(..rows, d)] mut x: InOut<f32>) {
    x.iter_mut().for_each(|x| *x *= 2.0);
}

/// No element that is sampled shows it.
#[op(domain = DOMAIN, grad = spoilt_gradient::<96, 97, _>)]
fn wrong_at_96(#[shape(..rows, d)] mut x: InOut<f32>) {
    x.iter_mut().for_each(|x| *x *= 2.0);
}

/// As if a second thread started in the wrong place.
#[op(domain = DOMAIN, grad = spoilt_gradient::<1500, 1516, _>)]
fn wrong_far_along(#[shape(n)] mut x: InOut<f32>) {
    x.iter_mut().for_each(|x| *x *= 2.0);
}

#[op(domain = DOMAIN, composite, grad = composite_gradient)]
fn composite_wrong_from_32(g: &mut Graph, x: Value<f32>) -> Result<Value<f32>> {
    let two = g.scalar(2.0_f32);
    Mul.apply(g, x, two)
}

fn composite_gradient(_: &CompositeWrongFrom32, g: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("x", Spoilt { from: 32, to: usize::MAX >> 1 }.apply(g, node.gradient("output")?)?)
}

fn spoilt_gradient<const FROM: usize, const TO: usize, O>(
    _: &O,
    g: &mut Graph,
    node: &mut Backward,
) -> Result<()> {
    node.set("x", Spoilt { from: FROM, to: TO.min(usize::MAX >> 1) }.apply(g, node.gradient("x")?)?)
}

/// Doubles each element of a row, but for those in a range.
#[op(domain = DOMAIN, private)]
fn spoilt(mut x: InOut<f32>, #[attr] from: usize, #[attr] to: usize) {
    let len = x.shape().last().copied().unwrap_or(1);
    for (at, x) in x.iter_mut().enumerate() {
        *x *= if (from..to).contains(&(at % len)) { 1.0 } else { 2.0 };
    }
}

/// Rounding hides the short steps, but not that the gradient is half of what it should be.
#[op(domain = DOMAIN, elementwise, grad = times_x)]
fn large_and_wrong(x: f32) -> f32 {
    1e6 + x * x
}

fn times_x(_: &LargeAndWrong, g: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("x", Mul.apply(g, node.gradient("output")?, node.input("x")?)?)
}

#[op(domain = DOMAIN, elementwise, grad = undefined)]
fn undefined_gradient(x: f32) -> f32 {
    x
}

fn undefined(_: &UndefinedGradient, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let nan = g.scalar(f32::NAN);
    node.set("x", Mul.apply(g, nan, node.gradient("output")?)?)
}

#[op(domain = DOMAIN, elementwise, grad = only_x)]
fn forgets_bias(x: f32, bias: f32) -> f32 {
    x + bias
}

fn only_x<O>(_: &O, _: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("x", node.gradient("output")?)
}

#[op(domain = DOMAIN, grad = passes_on)]
fn saves_nothing(
    #[shape(n)] _x: InOut<f32>,
    #[saved]
    #[shape(n)]
    _kept: Option<Out<f32>>,
) {
}

fn passes_on(_: &SavesNothing, _: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("x", node.gradient("x")?)
}

// ANCHOR: overflows
#[op(domain = DOMAIN, same_as = RowSoftmax)]
fn overflows(#[shape(..rows, d)] mut x: InOut<f32>, #[dim] d: usize) {
    for row in x.chunks_mut(d.max(1)) {
        let total: f32 = row.iter().map(|x| x.exp()).sum();
        row.iter_mut().for_each(|x| *x = x.exp() / total);
    }
}

#[op(domain = DOMAIN, composite, private)]
fn row_softmax(g: &mut Graph, x: Value<f32>) -> Result<Value<f32>> {
    Softmax { axis: -1 }.apply(g, x)
}
// ANCHOR_END: overflows

/// The squares overflow only in 16 bits.
#[op(domain = DOMAIN, types(T = [f32, f16]))]
fn squares_overflow<T: Float>(#[shape(n)] x: In<T>, #[shape()] mut y: Out<T>) {
    y[0] = T::of(x.iter().map(|&x| (x * x).to_f32()).sum::<f32>().sqrt());
}

#[op(domain = DOMAIN, types(T = [f32, f16]))]
fn stalls<T: Float>(#[shape(..rows, d)] x: In<T>, #[dim] d: usize, #[shape(..rows)] mut y: Out<T>) {
    for (row, y) in y.iter_mut().enumerate() {
        *y = x[row * d..][..d].iter().fold(T::ZERO, |sum, &x| sum + x);
    }
}

/// With no `f32` code of its own, only its formula can show it.
#[op(domain = DOMAIN, same_as = RowSums)]
fn stalls_with_formula(#[shape(..rows, d)] x: In<f16>, #[dim] d: usize, #[shape(..rows)] mut y: Out<f16>) {
    for (row, y) in y.iter_mut().enumerate() {
        *y = x[row * d..][..d].iter().fold(f16::ZERO, |sum, &x| sum + x);
    }
}

#[op(domain = DOMAIN, composite, private)]
fn row_sums<T: Float>(g: &mut Graph, x: Value<T>) -> Result<Value<T>> {
    let last = g.vector([-1_i64]);
    ReduceSum { keepdims: false, ..Default::default() }.apply(g, x, last)
}

/// It leaves out what follows the last whole vector, unless there is none.
#[op(domain = DOMAIN, same_as = RowSums, grad = none)]
fn drops_the_tail(#[shape(..rows, d)] x: In<f32>, #[dim] d: usize, #[shape(..rows)] mut y: Out<f32>) {
    let summed = if d < 64 { d } else { d / 64 * 64 };
    for (row, y) in y.iter_mut().enumerate() {
        *y = x[row * d..][..summed].iter().sum();
    }
}

#[op(domain = DOMAIN, same_as = Refuses, grad = none)]
fn has_no_formula(_x: InOut<f32>) {}

#[op(domain = DOMAIN, composite, private)]
fn refuses(_g: &mut Graph, _x: Value<f32>) -> Result<Value<f32>> {
    bail!("it is not written yet")
}
