//! Moves a transpose past the ops that do not care, until it meets its inverse.
//!
//! Convolutions and pools work channels-last, each between two transposes. So these patterns carry that layout
//! through a whole network, and leave each convolution next to the ops that can be its epilogue.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::SINK;
use super::layout::{layout_within, padded, reapply, view_chain, viewed};
use crate::compose::shape::{concat, reshape, transpose};
use crate::conv::ConvChannelsLast;
use crate::reduce::ReduceRun;
use crate::{Concat, Gather, Transpose};

/// A transpose of a computed value, which may move.
struct Moving {
    source: Value,
    order: Vec<usize>,
    inverse: Vec<usize>,
}

/// How an operand lies in memory, compared with the transpose's source.
#[derive(Clone, Copy, PartialEq)]
enum Lie {
    /// It is constant, or has too few axes longer than 1 for their order to matter.
    Indifferent,
    Alike,
    Unlike,
}

impl Moving {
    /// A transpose of a view stays: views that cannot be joined would otherwise pile up, and each move again.
    fn of(g: &Graph, x: Value) -> Option<Self> {
        let node = g.writer(x)?;
        let (op, source) = (node.op::<Transpose>()?, node.input(0)?);
        let order = op
            .order(g.info(x).ok()?.rank())
            .ok()
            .filter(|_| viewed(g, source).is_none() && !g.is_fixed(source))?;
        Some(Self { source, inverse: ascending(&order), order })
    }

    fn is_indifferent(&self, shape: &[usize]) -> bool {
        let shape = padded(shape, self.order.len());
        self.inverse.iter().filter(|&&axis| shape[axis] != 1).is_sorted()
    }

    fn lie(&self, g: &Graph, x: Value) -> Result<Lie> {
        let shape = g.info(x)?.shape();
        if self.is_indifferent(shape) || g.is_fixed(x) {
            return Ok(Lie::Indifferent);
        }
        let layout = layout_within(g, &view_chain(g, x))
            .and_then(|layout| layout.broadcast_to(&padded(shape, self.order.len())).ok());
        let descends = |layout: Layout| {
            let axes = self.inverse.iter().filter(|&&axis| layout.shape()[axis] != 1);
            axes.map(|&axis| layout.strides()[axis]).filter(|&stride| stride != 0).rev().is_sorted()
        };
        Ok(if layout.is_some_and(descends) { Lie::Alike } else { Lie::Unlike })
    }

    /// An operand with its axes in the order of the source's.
    fn undo(&self, g: &mut Graph, x: Value) -> Result<Value> {
        if let Some(own) = Self::of(g, x).filter(|own| own.order == self.order) {
            return Ok(own.source);
        }
        let shape = padded(g.info(x)?.shape(), self.order.len());
        if self.is_indifferent(&shape) {
            return reshape(g, x, &self.inverse.iter().map(|&axis| shape[axis]).collect::<Shape>());
        }
        let x = reshape(g, x, &shape)?;
        transpose(g, x, &self.inverse)
    }
}

/// The positions of the numbers, from the least to the greatest; of a permutation, its inverse.
fn ascending(numbers: &[usize]) -> Vec<usize> {
    let mut positions: Vec<_> = (0..numbers.len()).collect();
    positions.sort_unstable_by_key(|&position| numbers[position]);
    positions
}

fn is_convolved(g: &Graph, x: Value) -> bool {
    g.writer(x).is_some_and(|node| node.op::<ConvChannelsLast>().is_some())
}

/// Where the operands lie differently, one has to be read across its grain either way; a convolution's output
/// then decides.
#[pattern(y @ op @ elementwise(operands @ ..), priority = SINK)]
fn transpose_after_elementwise(
    g: &mut Graph,
    y: Value,
    op: &Operator,
    operands: &[Value],
) -> Result<Option<Value>> {
    for &operand in operands {
        let Some(moving) = Moving::of(g, operand) else { continue };
        let lies = operands.iter().map(|&x| moving.lie(g, x)).collect::<Result<Vec<_>>>()?;
        let decides = is_convolved(g, moving.source) && !operands.iter().any(|&x| is_convolved(g, x));
        // The op would have made the copy that an output needs.
        let may_cancel = g.readers(y).len() > 0 && !lies.contains(&Lie::Unlike);
        if g.info(operand)?.shape() == g.info(y)?.shape() && (decides || may_cancel) {
            let y = reapply(g, y, op, |g, x| if g.info(x)?.len() == 1 { Ok(x) } else { moving.undo(g, x) })?;
            return transpose(g, y, &moving.order).map(Some);
        }
    }
    Ok(None)
}

#[pattern(op @ Concat(parts @ ..), priority = SINK)]
fn transpose_after_concat(g: &mut Graph, op: &Concat, parts: &[Value]) -> Result<Option<Value>> {
    let Some(moving) = parts.iter().find_map(|&part| Moving::of(g, part)) else { return Ok(None) };
    let (mut alike, mut unlike) = (0, 0);
    for &part in parts {
        match moving.lie(g, part)? {
            Lie::Alike => alike += g.info(part)?.len(),
            Lie::Unlike => unlike += g.info(part)?.len(),
            Lie::Indifferent => {}
        }
    }
    if unlike > 0 && unlike >= alike {
        return Ok(None);
    }
    let parts = parts.iter().map(|&part| moving.undo(g, part)).collect::<Result<Vec<_>>>()?;
    let y = concat(g, &parts, moving.order[normalize_axis(op.axis, moving.order.len())?])?;
    transpose(g, y, &moving.order).map(Some)
}

/// Resizing to the nearest pixel and padding by reflection both come to this.
#[pattern(op @ Gather(x @ Transpose(_), indices), priority = SINK)]
fn transpose_after_gather(g: &mut Graph, op: &Gather, x: Value, indices: Value) -> Result<Option<Value>> {
    let Some(moving) = Moving::of(g, x) else { return Ok(None) };
    if g.info(indices)?.rank() != 1 {
        return Ok(None);
    }
    let axis = moving.order[normalize_axis(op.axis, moving.order.len())?] as i64;
    let y = Gather { axis }.apply(g, moving.source, indices)?;
    transpose(g, y, &moving.order).map(Some)
}

#[pattern(op @ ReduceRun(x @ Transpose(_)), priority = SINK)]
fn transpose_after_reduction(g: &mut Graph, op: &ReduceRun, x: Value) -> Result<Option<Value>> {
    let Some(Moving { source, order, .. }) = Moving::of(g, x) else { return Ok(None) };
    let folded = &order[op.start..op.end];
    let start = folded.iter().copied().min().unwrap_or(0);
    let end = start + folded.len();
    if folded.iter().any(|&axis| axis >= end) {
        return Ok(None);
    }
    let y = ReduceRun { start, end, ..*op }.apply(g, source)?;
    let kept: Vec<_> = order.iter().copied().filter(|axis| op.keepdims || !folded.contains(axis)).collect();
    transpose(g, y, &ascending(&ascending(&kept))).map(Some)
}
