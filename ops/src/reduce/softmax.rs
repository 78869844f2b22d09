//! Softmax and its logarithm, in place.

use opweave::ndarray::{ArrayViewMut2, Axis};
use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::export::{along_last_axis, through_matrix};
use super::lanes::{Lanes, declare_rows};
use super::position::Hardmax;
use crate::ONNX;
use crate::compose::arguments::product;
use crate::compose::math::{cast_like, sum, widen};
use crate::compose::shape::reshape;
use crate::elementwise::{Exp, Sub, Weigh};

/// Lanes that are normalised side by side, when they are not rows.
const TILE: usize = 256;
/// The most rows that are normalised together, and the most elements if there are several.
const BATCH_ROWS: usize = 16;
const BATCH_LEN: usize = 2048;

/// The exponentials along an axis, divided by their sum.
#[op(
    domain = ONNX, since = 13, infer = softmax_infer, grad = softmax_grad, types(T = [f32, f16, bf16, f64]),
    checks_first,
    opsets = along_last_axis, same_as = crate::formulas::SoftmaxFormula,
)]
pub fn softmax<T: Float>(
    mut x: InOut<T>,
    #[attr(default = -1)] axis: i64,
    pool: &Pool,
    simd: impl Simd,
) -> Result<()> {
    let Lanes { len, inner, .. } = Lanes::along(x.shape(), axis)?;
    if inner != 1 {
        normalise_planes::<T, false>(pool, len, inner, &mut x);
        return Ok(());
    }
    pool.rows(&mut x, len, |_, rows| {
        // Each step is taken for several rows, so that a short one does not wait for its own maximum or sum.
        for batch in rows.chunks_mut(len * (BATCH_LEN / len).clamp(1, BATCH_ROWS)) {
            let mut tops = [<T::Acc>::ZERO; BATCH_ROWS];
            for (top, row) in tops.iter_mut().zip(batch.chunks(len)) {
                *top = simd.max(row);
            }
            // Stored exponentials of 16 bits would be rounded twice.
            let is_narrow = const { size_of::<T>() < size_of::<T::Acc>() };
            let mut sums = tops;
            for ((sum, row), top) in sums.iter_mut().zip(batch.chunks_mut(len)).zip(tops) {
                *sum = if is_narrow {
                    simd.sum_of(row, |x| (x - top).exp())
                } else {
                    simd.update_and_sum(row, |x| (x - top).exp())
                };
            }
            for ((row, top), sum) in batch.chunks_mut(len).zip(tops).zip(sums) {
                let factor = sum.recip();
                if is_narrow {
                    simd.update(row, |x| (x - top).exp() * factor);
                } else {
                    simd.update(row, |x| x * factor);
                }
            }
        }
    });
    Ok(())
}

/// A row that is wholly masked is NaN. If nothing reads it, its gradient is zero, and stays so.
fn softmax_grad(op: &Softmax, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let (y, dy) = (widen(g, node.output("x")?)?, widen(g, node.gradient("x")?)?);
    let axis = normalize_axis(op.axis, g.shape(y)?.len())?;
    let weighted = Weigh.apply(g, dy, y)?;
    let expected = sum(g, weighted, &[axis], true)?;
    let centred = Sub.apply(g, dy, expected)?;
    let dx = Weigh.apply(g, centred, y)?;
    node.set("x", cast_like(g, dx, node.output("x")?)?)
}

/// The logarithm of `Softmax`, accurate even where that is nearly 0 or 1.
#[op(
    domain = ONNX, since = 13, infer = log_softmax_infer, grad = log_softmax_grad, opsets = along_last_axis,
    checks_first, same_as = crate::formulas::LogSoftmaxFormula,
)]
pub fn log_softmax<T: Float>(
    mut x: InOut<T>,
    #[attr(default = -1)] axis: i64,
    pool: &Pool,
    simd: impl Simd,
) -> Result<()> {
    let Lanes { len, inner, .. } = Lanes::along(x.shape(), axis)?;
    if inner != 1 {
        normalise_planes::<T, true>(pool, len, inner, &mut x);
        return Ok(());
    }
    let zero = <T::Acc>::ZERO;
    pool.rows(&mut x, len, |_, rows| {
        for row in rows.chunks_exact_mut(len) {
            let top = simd.max(row);
            let mut ones = zero;
            // A narrow count vectorises well.
            for part in row.chunks(1 << 24) {
                let mut count = 0_u32;
                for x in part {
                    count += u32::from(x.widen() == top);
                }
                ones += <T::Acc>::of(count);
            }
            let rest = simd.sum_of(row, |x| {
                (x - top).zip((x - top).exp(), |gap, power| if gap == zero { zero } else { power })
            });
            let summary = Total { ones, rest }.summary::<true>();
            simd.update(row, |x| x - top - summary);
        }
    });
    Ok(())
}

fn log_softmax_grad(op: &LogSoftmax, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let (y, dy) = (widen(g, node.output("x")?)?, widen(g, node.gradient("x")?)?);
    let axis = normalize_axis(op.axis, g.shape(y)?.len())?;
    let total = sum(g, dy, &[axis], true)?;
    let probability = Exp.apply(g, y)?;
    let share = Weigh.apply(g, probability, total)?;
    let dx = Sub.apply(g, dy, share)?;
    node.set("x", cast_like(g, dx, node.output("x")?)?)
}

fn softmax_infer(op: &Softmax, infer: &mut Infer) -> Result<()> {
    check_axis(op.axis, infer)
}

fn log_softmax_infer(op: &LogSoftmax, infer: &mut Infer) -> Result<()> {
    check_axis(op.axis, infer)
}

fn check_axis(axis: i64, infer: &mut Infer) -> Result<()> {
    let shape = infer.shape("x")?;
    infer.set_flops((product(shape) as u64).saturating_mul(5));
    declare_rows(infer, normalize_axis(axis, shape.len())?, &["x"])
}

/// A lane's sum of `exp(x - top)`, with the ones that its greatest elements give kept apart, so that they
/// do not round away the rest.
#[derive(Clone, Copy)]
struct Total<A> {
    ones: A,
    rest: A,
}

impl<A: Float> Total<A> {
    /// What [`finish`] needs of the lane: the logarithm of the sum, or else its reciprocal.
    #[inline(always)]
    fn summary<const LOG: bool>(self) -> A {
        if LOG { (self.ones - A::ONE + self.rest).ln_1p() } else { (self.ones + self.rest).recip() }
    }

    #[inline(always)]
    fn of(gap: A) -> Self {
        let (power, is_top) = (gap.exp(), gap == A::ZERO);
        Self { ones: if is_top { A::ONE } else { A::ZERO }, rest: if is_top { A::ZERO } else { power } }
    }
}

#[inline(always)]
fn finish<T: Float, const LOG: bool>(x: T, top: T::Acc, summary: T::Acc) -> T {
    let gap = x.widen() - top;
    T::narrow(if LOG { gap - summary } else { gap.exp() * summary })
}

/// Normalises the columns of planes of `len` by `inner`.
fn normalise_planes<T: Float, const LOG: bool>(pool: &Pool, len: usize, inner: usize, x: &mut [T]) {
    pool.rows(x, len.saturating_mul(inner), |_, planes| {
        for plane in planes.chunks_exact_mut(len * inner) {
            let mut plane = ArrayViewMut2::from_shape((len, inner), plane).expect("a plane has this shape");
            pool.for_each(plane.axis_chunks_iter_mut(Axis(1), TILE), |tile| {
                let work = {
                    #[inline(always)]
                    || normalise_columns::<T, LOG>(tile)
                };
                // Only `f32` is worth the build time of every instruction set.
                if const { matches!(T::DATA_TYPE, DataType::F32) } { vectorize(work) } else { work() }
            });
        }
    });
}

#[inline(always)]
fn normalise_columns<T: Float, const LOG: bool>(mut tile: ArrayViewMut2<'_, T>) {
    const CONTIGUOUS: &str = "a tile's rows are contiguous";
    let mut tops = [<T::Acc>::NEG_INFINITY; TILE];
    for row in tile.outer_iter() {
        for (top, x) in tops.iter_mut().zip(row.to_slice().expect(CONTIGUOUS)) {
            *top = top.maximum(x.widen());
        }
    }
    let (mut ones, mut rest) = ([0.0; TILE], [0.0; TILE]);
    for row in tile.outer_iter() {
        for (i, x) in row.to_slice().expect(CONTIGUOUS).iter().take(TILE).enumerate() {
            let term = Total::of(x.widen() - tops[i]);
            ones[i] += term.ones.to_f64();
            rest[i] += term.rest.to_f64();
        }
    }
    let mut summaries = [<T::Acc>::ZERO; TILE];
    for i in 0..tile.ncols() {
        let (ones, rest) = (<T::Acc>::of(ones[i]), <T::Acc>::of(rest[i]));
        summaries[i] = Total { ones, rest }.summary::<LOG>();
    }
    for row in tile.outer_iter_mut() {
        for ((x, &top), &summary) in row.into_slice().expect(CONTIGUOUS).iter_mut().zip(&tops).zip(&summaries)
        {
            *x = finish::<T, LOG>(*x, top, summary);
        }
    }
}

macro_rules! over_trailing_axes {
    ($($function:ident: $op:ident, $name:literal;)*) => {$(
        /// The form that treats all the axes from `axis` on as one.
        #[op(domain = ONNX, name = $name, since = [1, 11], composite, opsets = along_last_axis, convert = through_matrix)]
        fn $function<T: Float>(g: &mut Graph, x: Value<T>, #[attr(default = 1)] axis: i64) -> Result<Value<T>> {
            flattened(g, x.erase(), axis, |g, rows| $op { axis: -1 }.apply(g, rows))?.typed(g)
        }
    )*};
}

over_trailing_axes! {
    softmax_v1: Softmax, "Softmax";
    log_softmax_v1: LogSoftmax, "LogSoftmax";
    hardmax_v1: Hardmax, "Hardmax";
}

fn flattened(
    g: &mut Graph,
    x: Value,
    axis: i64,
    on_rows: fn(&mut Graph, Value) -> Result<Value>,
) -> Result<Value> {
    let shape = g.shape(x)?;
    let (outer, trailing) = shape.split_at(normalize_axis(axis, shape.len())?);
    let rows = reshape(g, x, &[outer, &[product(trailing)]].concat())?;
    let y = on_rows(g, rows)?;
    reshape(g, y, &shape)
}
