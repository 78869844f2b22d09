//! Rearranging values, for composites and gradients. A step that would change nothing adds no node.

use std::ops::Range;

use opweave::prelude::*;
use opweave::{Size, error};

use super::arguments::{product, with_dim};
use crate::{Concat, Expand, Gather, Reduction, Reshape, ScatterNd, Slice, Transpose};

/// Dimensions or axes as ONNX holds them.
pub(crate) fn signed(values: &[usize]) -> Result<Vec<i64>> {
    let convert = |&value: &usize| i64::try_from(value).map_err(|_| error!(Limit: "a size is too large"));
    values.iter().map(convert).collect()
}

/// The elements of `x`, in order, under another shape.
pub(crate) fn reshape<T>(g: &mut Graph, x: Value<T>, shape: &[usize]) -> Result<Value<T>> {
    reshape_to(g, x, &to_sizes(shape))
}

/// As [`reshape`], for a pattern, whose sizes may vary.
pub(crate) fn reshape_to<T>(g: &mut Graph, x: Value<T>, shape: &[Size]) -> Result<Value<T>> {
    let Some(shape) = other_shape(g, x.erase(), shape) else { return Ok(x) };
    Ok(Reshape { allowzero: true }.apply(g, x.erase(), shape)?.assume())
}

/// `x` as a vector, even if its shape is not known yet.
pub(crate) fn flatten<T>(g: &mut Graph, x: Value<T>) -> Result<Value<T>> {
    let shape = g.vector([-1_i64]);
    Ok(Reshape { allowzero: false }.apply(g, x.erase(), shape)?.assume())
}

/// Axis `i` of the result is axis `perm[i]` of `x`.
pub(crate) fn transpose<T>(g: &mut Graph, x: Value<T>, perm: &[usize]) -> Result<Value<T>> {
    if g.rank(x).is_ok_and(|rank| perm.iter().copied().eq(0..rank)) {
        return Ok(x);
    }
    Ok(Transpose { perm: Some(signed(perm)?) }.apply(g, x.erase())?.assume())
}

/// Moves the axis `from` to the position `to`; the others keep their order.
pub(crate) fn move_axis<T>(g: &mut Graph, x: Value<T>, from: usize, to: usize) -> Result<Value<T>> {
    let mut perm: Vec<_> = (0..g.rank(x)?).filter(|&axis| axis != from).collect();
    perm.insert(to.min(perm.len()), from);
    transpose(g, x, &perm)
}

/// The part of `x` in `range` along one axis.
pub(crate) fn slice<T>(g: &mut Graph, x: Value<T>, axis: usize, range: Range<usize>) -> Result<Value<T>> {
    slice_by(g, x, axis, range, 1)
}

/// Every `step`th index in `range` along one axis.
pub(crate) fn slice_by<T>(
    g: &mut Graph,
    x: Value<T>,
    axis: usize,
    range: Range<usize>,
    step: usize,
) -> Result<Value<T>> {
    if (range.start, step) == (0, 1) && g.info(x).is_ok_and(|info| info.shape().get(axis) == Some(&range.end))
    {
        return Ok(x);
    }
    let mut inputs = vec![Some(x.erase())];
    inputs.extend(signed(&[range.start, range.end, axis, step])?.iter().map(|&v| Some(g.constant([v]))));
    Ok(g.apply(Slice, &inputs, 1)?[0].assume())
}

/// `x` broadcast to a shape.
pub(crate) fn expand<T>(g: &mut Graph, x: Value<T>, shape: &[usize]) -> Result<Value<T>> {
    expand_to(g, x, &to_sizes(shape))
}

/// As [`expand`], for a pattern, whose sizes may vary.
pub(crate) fn expand_to<T>(g: &mut Graph, x: Value<T>, shape: &[Size]) -> Result<Value<T>> {
    let Some(shape) = other_shape(g, x.erase(), shape) else { return Ok(x) };
    Ok(Expand.apply(g, x.erase(), shape)?.assume())
}

/// The parts, end to end along an axis.
pub(crate) fn concat<T>(g: &mut Graph, parts: &[Value<T>], axis: usize) -> Result<Value<T>> {
    if let [only] = parts {
        return Ok(*only);
    }
    let parts: Vec<_> = parts.iter().map(|part| Some(part.erase())).collect();
    Ok(g.apply(Concat { axis: axis as i64 }, &parts, 1)?[0].assume())
}

/// The slices of `x` along an axis, at the given indices.
pub(crate) fn gather<T>(g: &mut Graph, x: Value<T>, axis: usize, indices: Value<i64>) -> Result<Value<T>> {
    Ok(Gather { axis: axis as i64 }.apply(g, x.erase(), indices)?.assume())
}

/// Zeros of the type of `like`. They are one element, broadcast.
pub(crate) fn zeros<T>(g: &mut Graph, like: Value<T>, shape: &[usize]) -> Result<Value<T>> {
    let zero = g.constant(Tensor::zeros(TensorInfo::new(g.dtype(like)?, Shape::new()))?);
    expand(g, zero.assume(), shape)
}

fn to_sizes(shape: &[usize]) -> Vec<Size> {
    shape.iter().map(|&size| size.into()).collect()
}

/// The shape as a constant, unless `x` has it.
fn other_shape(g: &mut Graph, x: Value, shape: &[Size]) -> Option<Value<i64>> {
    let has_shape = g.sizes(x).is_ok_and(|own| is_same_shape(&own, shape));
    (!has_shape).then(|| g.vector_of_sizes(shape))
}

/// Whether two shapes are equal, and not only by chance.
pub(crate) fn is_same_shape(one: &[Size], other: &[Size]) -> bool {
    one.len() == other.len() && one.iter().zip(other).all(|(one, &other)| one.always_equals(other))
}

/// The transpose of [`gather`]: adds each slice of `x` to the one that its index names, in zeros of `shape`.
pub(crate) fn sum_into(
    g: &mut Graph,
    x: Value,
    axis: usize,
    indices: Value,
    shape: &[usize],
) -> Result<Value> {
    let (before, after, count) =
        (product(&shape[..axis]), product(&shape[axis + 1..]), g.info(indices)?.len());
    let slices = reshape(g, x, &[before, count, after])?;
    let (slices, indices) = (move_axis(g, slices, 1, 0)?, reshape(g, indices, &[count, 1])?);
    let blank = zeros(g, x, &[shape[axis], before, after])?;
    let sums = ScatterNd { reduction: Reduction::Add }.apply(g, blank, indices, slices)?;
    let sums = move_axis(g, sums, 0, 1)?;
    reshape(g, sums, shape)
}

/// Extends an axis with copies of a scalar, by default zero.
pub(crate) fn pad(
    g: &mut Graph,
    x: Value,
    axis: usize,
    [before, after]: [usize; 2],
    fill: Option<Value>,
) -> Result<Value> {
    let (shape, fill) = (g.shape(x)?, fill.map_or_else(|| zeros(g, x, &[]), Ok)?);
    let mut border = |len| (len > 0).then(|| expand(g, fill, &with_dim(&shape, axis, len))).transpose();
    let parts: Vec<_> = [border(before)?, Some(x), border(after)?].into_iter().flatten().collect();
    concat(g, &parts, axis)
}
