//! The one kernel behind every `Reduce` op, and its gradient.

use std::ops::Range;

use opweave::ir::ReductionKind;
use opweave::prelude::*;

use super::cumulative::CumProd;
use super::lanes::{Lanes, reduced_shape};
use super::sum::{means, sums};
use crate::OPWEAVE;
use crate::compose::arguments::product;
use crate::compose::math::{cast, cast_like, scalar_like, sum, widen};
use crate::compose::shape::{expand, reshape, transpose};
use crate::elementwise::{Div, Mul, Ties};

/// How the elements of a lane become one.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fold {
    Sum,
    Mean,
    Product,
    Max,
    Min,
}

/// Folds `x` over `axes`, a run of neighbouring ones at a time. With no axes it is `x`.
pub(crate) fn reduce(g: &mut Graph, how: Fold, x: Value, axes: &[usize], keepdims: bool) -> Result<Value> {
    let shape = g.shape(x)?;
    let mut axes = axes.to_vec();
    axes.sort_unstable();
    axes.dedup();
    let Some(&last) = axes.last() else { return Ok(x) };
    ensure!(last < shape.len(), Shape: "{shape} has no axis {last}");

    let runs: Vec<_> = axes.chunk_by(|a, b| a + 1 == *b).collect();
    if how == Fold::Mean && runs.len() > 1 && g.dtype(x)?.is_int() {
        // A mean of integer means would be truncated twice, and a sum may not fit the type.
        let mut order: Vec<_> = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect();
        let start = order.len();
        order.extend(&axes);
        let x = transpose(g, x, &order)?;
        let y = ReduceRun { how, start, end: shape.len(), keepdims }.apply(g, x)?;
        return reshape(g, y, &reduced_shape(&shape, |axis| axes.contains(&axis), keepdims));
    }
    let mut y = match g.dtype(x)? {
        DataType::Bool => cast(g, x, DataType::U8)?,
        _ => widen(g, x)?,
    };
    for run in runs.into_iter().rev() {
        y = ReduceRun { how, start: run[0], end: run[0] + run.len(), keepdims }.apply(g, y)?;
    }
    cast_like(g, y, x)
}

/// Folds the axes from `start` up to `end`.
#[op(
    domain = OPWEAVE, private, infer = infer, grad = gradient, samples = samples,
    types(T = [f32, f64, i64, i32, i8, u64, u32, u8]),
)]
pub(crate) fn reduce_run<T: Number>(
    x: In<T>,
    #[attr] how: Fold,
    #[attr] start: usize,
    #[attr] end: usize,
    #[attr] keepdims: bool,
    mut y: Out<T>,
    pool: &Pool,
) {
    let lanes = Lanes::across(x.shape(), start..end);
    match how {
        Fold::Sum => sums(pool, lanes, &x, &mut y),
        Fold::Mean => means(pool, lanes, &x, &mut y),
        Fold::Product => lanes.reduce(pool, &x, &mut y, 1.0, Arith::wrapping_mul),
        Fold::Max => lanes.reduce(pool, &x, &mut y, f64::NEG_INFINITY, Arith::maximum),
        Fold::Min => lanes.reduce(pool, &x, &mut y, f64::INFINITY, Arith::minimum),
    }
}

impl ReduceRun {
    fn axes(&self) -> Range<usize> {
        self.start..self.end
    }
}

fn infer(op: &ReduceRun, infer: &mut Infer) -> Result<()> {
    let (shape, axes) = (infer.shape("x")?, op.axes());
    ensure!(shape.get(op.axes()).is_some(), Shape: "{shape:?} has no axes {axes:?}");
    infer.set_flops(product(shape) as u64);
    let kind = match op.how {
        Fold::Sum => ReductionKind::Sum,
        Fold::Mean => ReductionKind::Mean,
        Fold::Max => ReductionKind::Max,
        Fold::Min => ReductionKind::Min,
        Fold::Product => ReductionKind::Associative,
    };
    infer.set_reduction(kind, op.axes());
    infer.set_shape("y", reduced_shape(shape, |axis| axes.contains(&axis), op.keepdims))
}

fn gradient(op: &ReduceRun, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let x = node.input("x")?;
    let shape = g.shape(x)?;
    let lanes = Lanes::across(&shape, op.axes());
    let kept = reduced_shape(&shape, |axis| op.axes().contains(&axis), true);
    let dy = reshape(g, node.gradient("y")?, &kept)?;
    let dx = match op.how {
        Fold::Sum => dy,
        Fold::Mean => {
            let len = scalar_like(g, dy, lanes.len as f64)?;
            Div.apply(g, dy, len)?
        }
        // The product of the others, found without dividing by an element that may be zero.
        Fold::Product => {
            let (x, axis) = (reshape(g, x, &lanes.shape())?, g.scalar(1_i64).erase());
            let before = CumProd { exclusive: true, reverse: false }.apply(g, x, axis)?;
            let after = CumProd { exclusive: true, reverse: true }.apply(g, x, axis)?;
            let others = Mul.apply(g, before, after)?;
            let others = reshape(g, others, &shape)?;
            Mul.apply(g, dy, others)?
        }
        // Equal extremes share the gradient.
        Fold::Max | Fold::Min => {
            let extreme = reshape(g, node.output("y")?, &kept)?;
            let chosen = Ties.apply(g, x, extreme)?;
            let ties = sum(g, chosen, &op.axes().collect::<Vec<_>>(), true)?;
            let share = Div.apply(g, dy, ties)?;
            Mul.apply(g, chosen, share)?
        }
    };
    node.set("x", expand(g, dx, &shape)?)
}

fn samples() -> Result<Vec<Sample>> {
    let runs = |how| {
        [(0, 1), (1, 3), (0, 3)].map(|(start, end)| ReduceRun { how, start, end, keepdims: start == 0 })
    };
    let ops = [Fold::Sum, Fold::Mean, Fold::Product, Fold::Max, Fold::Min].into_iter().flat_map(runs);
    Ok(ops.map(|op| Sample::new(op).random([2, 3, 2])).collect())
}
