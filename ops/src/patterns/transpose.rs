//! Moves a transpose past the ops that do not care, until it meets its inverse.
//!
//! Convolutions and pools work channels-last, each between two transposes. So these patterns carry that layout
//! through a whole network, and leave each convolution next to the ops that can be its epilogue.

use opweave::Size;
use opweave::kernel::MAX_LANES;
use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::SINK;
use super::layout::{layout_within, padded, reapply, view_chain, viewed};
use crate::compose::math::cast_like;
use crate::compose::shape::{concat, is_same_shape, reshape_to, signed, transpose};
use crate::conv::ConvChannelsLast;
use crate::integer::ByteConv;
use crate::norm::{RowNorm, inverse_deviation};
use crate::reduce::{Fold, ReduceRun};
use crate::{Concat, Gather, Mul, Slice, Split, Sub, Transpose};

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
    /// A transpose of a view stays, unless that only cuts. Otherwise the source could lie in any order, and two
    /// operands could take turns at moving for ever. So could those of an empty tensor, which lies in every order.
    fn of(g: &Graph, x: Value) -> Option<Self> {
        let node = g.writer(x)?;
        let (op, source) = (node.op().downcast::<Transpose>()?, node.input(0)?);
        if g.count(x).ok()? == 0 {
            return None;
        }
        let is_cut = |&x: &Value| {
            g.writer(x).is_some_and(|node| {
                node.op().downcast::<Slice>().is_some() || node.op().downcast::<Split>().is_some()
            })
        };
        let whole = view_chain(g, source).into_iter().find(|x| !is_cut(x))?;
        let order =
            op.order(g.rank(x).ok()?).ok().filter(|_| viewed(g, whole).is_none() && !g.is_fixed(whole))?;
        Some(Self { source, inverse: ascending(&order), order })
    }

    /// The axis of the source that an axis of the transpose is.
    fn axis(&self, axis: i64) -> Result<usize> {
        Ok(self.order[normalize_axis(axis, self.order.len())?])
    }

    fn is_indifferent(&self, shape: &[Size]) -> bool {
        let shape = padded(shape, self.order.len());
        self.inverse.iter().filter(|&&axis| shape[axis] != 1).is_sorted()
    }

    fn lie(&self, g: &Graph, x: Value) -> Result<Lie> {
        if self.is_indifferent(&g.sizes(x)?) || g.is_fixed(x) {
            return Ok(Lie::Indifferent);
        }
        let Some(layout) = layout_within(g, &view_chain(g, x)) else { return Ok(Lie::Unlike) };
        let sizes = padded(&layout.sizes(), self.order.len());
        let distances = padded(&layout.distances(), self.order.len());
        let moving_axes = self.inverse.iter().filter(|&&axis| sizes[axis] != 1 && distances[axis] != 0);
        let descends = moving_axes.map(|&axis| distances[axis]).rev().is_sorted();
        Ok(if descends { Lie::Alike } else { Lie::Unlike })
    }

    /// An operand with its axes in the order of the source's.
    fn undo(&self, g: &mut Graph, x: Value) -> Result<Value> {
        if let Some(own) = Self::of(g, x).filter(|own| own.order == self.order) {
            return Ok(own.source);
        }
        let shape = padded(&g.sizes(x)?, self.order.len());
        if self.is_indifferent(&shape) {
            return reshape_to(g, x, &self.inverse.iter().map(|&axis| shape[axis]).collect::<Vec<_>>());
        }
        let x = reshape_to(g, x, &shape)?;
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
    let op = g.writer(x).map(|node| node.op());
    op.is_some_and(|op| op.downcast::<ConvChannelsLast>().is_some() || op.downcast::<ByteConv>().is_some())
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
        // A single element is left as it lies, and so would match again.
        let is_undone = g.count(operand)? != 1;
        if is_undone && is_same_shape(&g.sizes(operand)?, &g.sizes(y)?) && (decides || may_cancel) {
            let y = reapply(g, y, op, |g, x| if g.count(x)? == 1 { Ok(x) } else { moving.undo(g, x) })?;
            return transpose(g, y, &moving.order).map(Some);
        }
    }
    Ok(None)
}

/// An op that reads any layout gains nothing from moving a transpose to where it has to be a copy.
fn is_returned(g: &Graph, y: Value) -> bool {
    g.value(y).is_ok_and(|y| y.output_index().is_some())
}

#[pattern(y @ op @ Concat(parts @ ..), priority = SINK)]
fn transpose_after_concat(g: &mut Graph, y: Value, op: &Concat, parts: &[Value]) -> Result<Option<Value>> {
    let moving = parts.iter().find_map(|&part| Moving::of(g, part));
    let Some(moving) = moving.filter(|_| !is_returned(g, y)) else { return Ok(None) };
    let (mut alike, mut unlike) = (Size::from(0), Size::from(0));
    for &part in parts {
        match moving.lie(g, part)? {
            Lie::Alike => alike = alike + g.count(part)?,
            Lie::Unlike => unlike = unlike + g.count(part)?,
            Lie::Indifferent => {}
        }
    }
    if unlike > 0 && unlike >= alike {
        return Ok(None);
    }
    let parts = parts.iter().map(|&part| moving.undo(g, part)).collect::<Result<Vec<_>>>()?;
    let y = concat(g, &parts, moving.axis(op.axis)?)?;
    transpose(g, y, &moving.order).map(Some)
}

/// Resizing to the nearest pixel and padding by reflection both come to this.
#[pattern(y @ op @ Gather(x @ Transpose(_), indices), priority = SINK)]
fn transpose_after_gather(
    g: &mut Graph,
    y: Value,
    op: &Gather,
    x: Value,
    indices: Value,
) -> Result<Option<Value>> {
    let Some(moving) = Moving::of(g, x) else { return Ok(None) };
    if g.rank(indices)? != 1 || is_returned(g, y) {
        return Ok(None);
    }
    let axis = moving.axis(op.axis)? as i64;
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

/// The kernel would read each of its rows across the grain, as when each channel is normalised over time.
#[pattern(op @ RowNorm(x @ Transpose(_), scale), priority = SINK)]
fn transpose_after_norm(g: &mut Graph, op: &RowNorm, x: Value, scale: &Tensor) -> Result<Option<Value>> {
    let Some(moving) = Moving::of(g, x) else { return Ok(None) };
    let (start, last) = (moving.axis(-1)?, moving.order.len() - 1);
    let is_plain = scale.data::<f32>()?.iter().all(|&factor| factor == 1.0);
    if !is_plain || start == last || g.sizes(moving.source)?[last] < MAX_LANES {
        return Ok(None);
    }
    let mean = ReduceRun { how: Fold::Mean, start, end: start + 1, keepdims: true };
    let mut deviations = moving.source;
    if op.centred {
        let centre = mean.clone().apply(g, deviations)?;
        deviations = Sub.apply(g, deviations, centre)?;
    }
    let squares = Mul.apply(g, deviations, deviations)?;
    let variance = mean.apply(g, squares)?;
    let factor = inverse_deviation(g, variance, op.epsilon)?;
    let y = Mul.apply(g, deviations, factor)?;
    transpose(g, y, &moving.order).map(Some)
}

#[pattern(Slice(x @ Transpose(_), starts, ends, axes?, steps?), priority = SINK)]
fn transpose_after_slice(
    g: &mut Graph,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Option<&Tensor>,
    steps: Option<Value>,
) -> Result<Option<Value>> {
    let Some(moving) = Moving::of(g, x) else { return Ok(None) };
    let count = g.count(starts)?.get() as i64;
    let axes = axes.map_or_else(|| Ok((0..count).collect()), Tensor::to_i64s)?;
    let axes =
        g.vector(signed(&axes.into_iter().map(|axis| moving.axis(axis)).collect::<Result<Vec<_>>>()?)?);
    let axes = cast_like(g, axes, starts)?;
    let y = g.apply(Slice, &[Some(moving.source), Some(starts), Some(ends), Some(axes), steps], 1)?[0];
    transpose(g, y, &moving.order).map(Some)
}

#[pattern(first @ op @ Split(x @ Transpose(_), sizes?), shared, priority = SINK)]
fn transpose_after_split(
    g: &mut Graph,
    site: &mut Site,
    first: Value,
    op: &Split,
    x: Value,
    sizes: Option<Value>,
) -> Result<Option<Value>> {
    let Some((moving, olds)) = Moving::of(g, x).zip(g.writer(first).map(|node| node.outputs())) else {
        return Ok(None);
    };
    let op = Split { axis: moving.axis(op.axis)? as i64, ..*op };
    let news = g.apply(op, &[Some(moving.source), sizes], olds.len())?;
    for (old, &new) in olds.into_iter().zip(&news).skip(1).filter_map(|(old, new)| old.zip(Some(new))) {
        site.replace(old, transpose(g, new, &moving.order)?);
    }
    transpose(g, news[0], &moving.order).map(Some)
}
