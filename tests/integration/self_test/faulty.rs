//! Ops with one deliberate fault each.

use opweave::prelude::*;
use opweave_ops::{Concat, Mul, Sign};

const DOMAIN: &str = "test.faulty";

#[op(domain = DOMAIN)]
fn first_of(#[shape(n)] x: In<f32>, #[shape()] mut y: Out<f32>) {
    y[0] = x[0];
}

/// Floats are fine, so the fault shows only if every type is tried.
#[op(domain = DOMAIN, elementwise, types(T = [f32, u8]))]
fn panics_on_bytes<T: Number>(x: T) -> T {
    T::ONE / (x * T::ZERO)
}

// ANCHOR: adds_to_output
#[op(domain = DOMAIN)]
fn adds_to_output(#[shape(n)] x: In<f32>, #[shape()] mut y: Out<f32>) {
    x.iter().for_each(|value| y[0] += value);
}
// ANCHOR_END: adds_to_output

/// `max` passes over a NaN, so only a large old value shows this.
#[op(domain = DOMAIN)]
fn trusts_scratch(#[shape(n)] x: In<f32>, #[shape()] mut best: Scratch<f32>, #[shape()] mut y: Out<f32>) {
    best[0] = x.iter().fold(best[0].max(0.0), |best, &value| best.max(value));
    y[0] = best[0];
}

#[op(domain = DOMAIN)]
fn skips_the_last(mut x: Overwrite<f32>) {
    x.iter_mut().rev().skip(1).for_each(|slot| *slot = 1.0);
}

#[op(domain = DOMAIN)]
fn exceeds_bound(#[shape(n)] x: In<f32>, #[shape(n)] mut y: DynOut<f32>) -> Result<()> {
    y.alloc(&[x.len() + 1]).map(drop)
}

#[op(domain = DOMAIN, composite, infer = same_shape)]
fn breaks_promise(g: &mut Graph, x: Value<f32>) -> Result<Value<f32>> {
    Concat { axis: 0 }.apply(g, &[x, x])?.typed(g)
}

fn same_shape(_: &BreaksPromise, infer: &mut Infer) -> Result<()> {
    infer.set_shape("output", infer.shape("x")?)
}

/// It reads an input that it did not mark `#[known]`.
#[op(domain = DOMAIN, composite)]
fn needs_constant(g: &mut Graph, x: Value<f32>) -> Result<Value<f32>> {
    let len = g.constant_of(x)?.len();
    Ok(g.scalar(len as f32))
}

/// It should have been an `InOut`, and no fill of its memory shows that.
#[op(domain = DOMAIN)]
fn threshold(mut x: Overwrite<f32>) {
    x.iter_mut().for_each(|value| *value = if value.abs() < 3.0 { *value } else { 0.0 });
}

#[op(domain = DOMAIN)]
fn skips_epilogue(#[shape(n)] x: In<f32>, #[shape(n)] mut y: Out<f32>, epilogue: Epilogue<f32>) {
    y.copy_from_slice(&x);
    let whole = y.len() / 2 * 2;
    epilogue.apply(0, &mut y[..whole]);
}

#[op(domain = DOMAIN)]
fn repeats_epilogue(#[shape(n)] x: In<f32>, #[shape(n)] mut y: Out<f32>, epilogue: Epilogue<f32>) {
    y.copy_from_slice(&x);
    epilogue.apply(0, &mut y);
    epilogue.apply(0, &mut y);
}

#[op(domain = DOMAIN)]
fn misplaces_epilogue(#[shape(n)] x: In<f32>, #[shape(n)] mut y: Out<f32>, epilogue: Epilogue<f32>) {
    y.copy_from_slice(&x);
    y.chunks_mut(2).for_each(|pair| epilogue.apply(0, pair));
}

#[op(domain = DOMAIN)]
fn packs_backwards(
    #[shape(n)] x: In<f32>,
    #[shape(n)] w: In<f32>,
    #[prepare(pack, from = w)] packed: Option<&Vec<f32>>,
    #[shape(n)] mut y: Out<f32>,
) {
    let w = packed.map_or(&*w, Vec::as_slice);
    y.iter_mut().enumerate().for_each(|(i, slot)| *slot = x[i] * w[i]);
}

fn pack(_: &PacksBackwards, w: Strided<f32>) -> Result<Option<Vec<f32>>> {
    Ok(Some(w.iter().collect::<Vec<_>>().into_iter().rev().collect()))
}

#[op(domain = DOMAIN)]
fn ignores_strides(#[shape(..all)] x: Strided<f32>, #[shape(..all)] mut y: Out<f32>) {
    y.iter_mut().zip(x.storage()).for_each(|(slot, &value)| *slot = value);
}

#[op(domain = DOMAIN, view)]
fn view_ignores_strides(x: &Layout) -> Result<Layout> {
    Ok(Layout::contiguous(&[x.len()]))
}

#[op(domain = DOMAIN, independent(n))]
fn running_sum(#[shape(n)] mut x: InOut<f32>) {
    for at in 1..x.len() {
        x[at] += x[at - 1];
    }
}

/// It reads no other row, but counts them.
#[op(domain = DOMAIN, independent(rows))]
fn counts_rows(#[shape(rows, d)] mut x: InOut<f32>, #[dim] d: usize) {
    for (at, value) in x.iter_mut().enumerate() {
        *value += (at / d) as f32;
    }
}

/// Only the first of the axes that `..rows` stands for is independent.
#[op(domain = DOMAIN, independent(rows))]
fn mixes_inner_rows(#[shape(..rows, d)] mut x: InOut<f32>) {
    if let &[_, inner, d] = x.shape() {
        x.chunks_mut((inner * d).max(1)).for_each(<[f32]>::reverse);
    }
}

/// Only a tensor large enough to be shared out shows it.
#[op(domain = DOMAIN)]
fn ignores_first_row(#[shape(n)] x: In<f32>, #[shape(n)] mut y: Out<f32>, pool: &Pool) {
    let x = x.as_slice();
    pool.rows(&mut y, 1, |_, run| run.copy_from_slice(&x[..run.len()]));
}

#[op(domain = DOMAIN, elementwise, grad = times_x)]
fn half_gradient<T: Real>(x: T) -> T {
    x * x
}

#[op(domain = DOMAIN, elementwise, grad = times_x)]
fn nearly_right_gradient<T: Real>(x: T) -> T {
    x * x * T::of(0.51)
}

fn times_x<O>(_: &O, g: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("x", Mul.apply(g, node.gradient("output")?, node.input("x")?)?)
}

/// A `grad = none` op in the backward pass is no excuse for a wrong gradient.
#[op(domain = DOMAIN, elementwise, grad = times_sign)]
fn wrong_by_sign<T: Real>(x: T) -> T {
    x
}

fn times_sign(_: &WrongBySign, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let sign = Sign.apply(g, node.input("x")?)?;
    node.set("x", Mul.apply(g, node.gradient("output")?, sign)?)
}

#[op(domain = DOMAIN, grad = passes_back)]
fn misshapen_gradient(#[shape(n)] x: In<f32>, #[shape()] mut y: Out<f32>) {
    y[0] = x.iter().sum();
}

fn passes_back(_: &MisshapenGradient, _: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("x", node.gradient("y")?)
}

#[op(domain = DOMAIN)]
fn picky(x: InOut<f32>, #[attr] answer: i64) -> Result<()> {
    ensure!(answer == 42, "the answer for {:?} must be 42", x.shape());
    Ok(())
}
