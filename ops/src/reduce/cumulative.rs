//! Running sums and products along an axis.

use opweave::ir::Operator;
use opweave::prelude::*;

use super::lanes::Lanes;
use crate::compose::arguments::single;
use crate::elementwise::Mul;
use crate::{ONNX, OPWEAVE};

/// The running sum along an axis. `exclusive` leaves each element out of its own sum; `reverse` starts at the end.
#[op(
    domain = ONNX, since = [11, 14], grad = cum_sum_grad, samples = cum_sum_samples,
    types(T = [f32, f16, bf16, f64, i64, i32, u64, u32], A = [i64, i32]),
    checks_first,
)]
pub fn cum_sum<T: Number, A: Int>(
    mut x: InOut<T>,
    axis: In<A>,
    #[attr(default = false)] exclusive: bool,
    #[attr(default = false)] reverse: bool,
) -> Result<()> {
    let lanes = Lanes::along(x.shape(), single("axis", &axis)?.to_i64())?;
    if T::DATA_TYPE.is_float() {
        // In `f32`, a long running sum would round away much of each term.
        scan(lanes, &mut x, exclusive, reverse, 0.0, f64::wrapping_add);
    } else {
        scan(lanes, &mut x, exclusive, reverse, T::ZERO, T::wrapping_add);
    }
    Ok(())
}

fn cum_sum_grad(op: &CumSum, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let backwards = CumSum { exclusive: op.exclusive, reverse: !op.reverse };
    node.set("x", backwards.apply(g, node.gradient("x")?, node.input("axis")?)?)
}

/// The running product along an axis, with the attributes of `CumSum`.
#[op(
    domain = ONNX, since = 26, grad = cum_prod_grad, samples = cum_prod_samples,
    types(T = [f32, f16, bf16, f64, i64, i32, u64, u32], A = [i64, i32]),
    checks_first,
)]
pub fn cum_prod<T: Number, A: Int>(
    mut x: InOut<T>,
    axis: In<A>,
    #[attr(default = false)] exclusive: bool,
    #[attr(default = false)] reverse: bool,
) -> Result<()> {
    let lanes = Lanes::along(x.shape(), single("axis", &axis)?.to_i64())?;
    scan(lanes, &mut x, exclusive, reverse, <T::Acc>::ONE, <T::Acc>::wrapping_mul);
    Ok(())
}

/// An element's gradient is the product before it times a sum over those after it, so zeros need no care.
fn cum_prod_grad(op: &CumProd, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let (x, axis, &CumProd { exclusive, reverse }) = (node.input("x")?, node.input("axis")?, op);
    let before = CumProd { exclusive: true, reverse }.apply(g, x, axis)?;
    let after = CumProdBackward { exclusive, reverse }.apply(g, node.gradient("x")?, x, axis)?;
    node.set("x", Mul.apply(g, before, after)?)
}

/// For each element, the sum of the gradients that it reaches, each times the factors between the two.
#[op(domain = OPWEAVE, private, types(A = [i64, i32]), samples = cum_prod_backward_samples, checks_first)]
fn cum_prod_backward<T: Float, A: Int>(
    #[shape(..all)] mut dy: InOut<T>,
    #[shape(..all)] x: In<T>,
    axis: In<A>,
    #[attr] exclusive: bool,
    #[attr] reverse: bool,
) -> Result<()> {
    for mut lane in Lanes::along(x.shape(), single("axis", &axis)?.to_i64())?.iter() {
        let mut carried = 0.0;
        while let Some(at) = if reverse { lane.next() } else { lane.next_back() } {
            let (own, factor) = (dy[at].to_f64(), x[at].to_f64());
            dy[at] = T::of(if exclusive { carried } else { carried + own });
            carried = if exclusive { carried * factor + own } else { (carried + own) * factor };
        }
    }
    Ok(())
}

/// The logarithm of the running sum of exponentials along an axis, computed without overflow.
#[op(domain = ONNX, since = 29, grad = log_cum_sum_exp_grad, checks_first)]
pub fn log_cum_sum_exp<T: Float>(mut x: InOut<T>, #[attr(default = 0)] axis: i64) -> Result<()> {
    scan(Lanes::along(x.shape(), axis)?, &mut x, false, false, f64::NEG_INFINITY, log_add_exp);
    Ok(())
}

fn log_add_exp<T: Real>(a: T, b: T) -> T {
    let top = a.maximum(b);
    if top.is_finite() { top + (a.minimum(b) - top).exp().ln_1p() } else { top }
}

fn log_cum_sum_exp_grad(op: &LogCumSumExp, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let (dy, x, y) = (node.gradient("x")?, node.input("x")?, node.output("x")?);
    node.set("x", LogCumSumExpBackward { axis: op.axis }.apply(g, dy, x, y)?)
}

/// For each element, the sum of the later gradients, each times the element's share of that output.
#[op(domain = OPWEAVE, private, checks_first)]
fn log_cum_sum_exp_backward<T: Float>(
    #[shape(..all)] mut dy: InOut<T>,
    #[shape(..all)] x: In<T>,
    #[shape(..all)] y: In<T>,
    #[attr] axis: i64,
) -> Result<()> {
    let share = |part: f64, whole: f64| if part == f64::NEG_INFINITY { 0.0 } else { (part - whole).exp() };
    for lane in Lanes::along(x.shape(), axis)?.iter() {
        let (mut carried, mut later) = (0.0, f64::INFINITY);
        for at in lane.rev() {
            let here = y[at].to_f64();
            (carried, later) = (dy[at].to_f64() + carried * share(here, later), here);
            dy[at] = T::of(carried * share(x[at].to_f64(), here));
        }
    }
    Ok(())
}

/// The running value is kept as an `A`.
fn scan<T: Number, A: Number>(
    lanes: Lanes,
    x: &mut [T],
    exclusive: bool,
    reverse: bool,
    start: A,
    combine: impl Fn(A, A) -> A + Copy,
) {
    const SIDE_BY_SIDE: usize = 256;
    let step = move |running: &mut A, x: &mut T| {
        let next = combine(*running, (*x).cast());
        *x = (if exclusive { *running } else { next }).cast();
        *running = next;
    };
    let Lanes { len, inner, .. } = lanes;
    let position = |step: usize| if reverse { len - 1 - step } else { step };
    for matrix in x.chunks_exact_mut((len * inner).max(1)) {
        if inner == 1 {
            let mut running = start;
            (0..len).for_each(|at| step(&mut running, &mut matrix[position(at)]));
            continue;
        }
        let sweep = {
            #[inline(always)]
            || {
                // A copy, which the compiler can see that no write changes.
                let (step, matrix) = (step, matrix);
                for first in (0..inner).step_by(SIDE_BY_SIDE) {
                    let mut running = [start; SIDE_BY_SIDE];
                    for at in 0..len {
                        let row = &mut matrix[position(at) * inner..][first..inner];
                        for (running, x) in running.iter_mut().zip(row) {
                            step(running, x);
                        }
                    }
                }
            }
        };
        // Only `f32` is worth the build time of every instruction set.
        if const { matches!(T::DATA_TYPE, DataType::F32) } { vectorize(sweep) } else { sweep() }
    }
}

/// Calls with `tensors` random inputs and an axis, for each setting of the two flags.
fn samples_of<O: Into<Operator>>(tensors: usize, op: fn(bool, bool) -> O) -> Vec<Sample> {
    let sample = |(exclusive, reverse, axis): (bool, bool, i64)| {
        let sample =
            (0..tensors).fold(Sample::new(op(exclusive, reverse)), |sample, _| sample.random([3, 4]));
        sample.input(Tensor::scalar(axis))
    };
    [(false, false, 0), (false, true, 1), (true, false, -1), (true, true, 0)].map(sample).into()
}

fn cum_sum_samples() -> Result<Vec<Sample>> {
    Ok(samples_of(1, |exclusive, reverse| CumSum { exclusive, reverse }))
}

fn cum_prod_samples() -> Result<Vec<Sample>> {
    Ok(samples_of(1, |exclusive, reverse| CumProd { exclusive, reverse }))
}

fn cum_prod_backward_samples() -> Result<Vec<Sample>> {
    Ok(samples_of(2, |exclusive, reverse| CumProdBackward { exclusive, reverse }))
}
