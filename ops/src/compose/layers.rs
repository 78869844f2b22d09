//! What the composites of neural-network layers share: axis orders, sizes and types.

use opweave::prelude::*;

use super::math::cast;
use super::shape::{reshape, transpose};

/// `x` converted to `T`.
pub(crate) fn narrow<T: Element>(g: &mut Graph, x: Value) -> Result<Value<T>> {
    cast(g, x, T::DATA_TYPE)?.typed(g)
}

/// The product of `dims`, which need not be those of one tensor.
pub(crate) fn count(dims: &[usize]) -> Result<usize> {
    let product = dims.iter().try_fold(1usize, |product, &dim| product.checked_mul(dim));
    product.ok_or_else(|| opweave::error!(Limit: "{dims:?} has too many elements"))
}

/// Two floating-point operations for each of as many multiplications as the product of `factors`.
pub(crate) fn multiply_adds<'a>(factors: impl IntoIterator<Item = &'a usize>) -> u64 {
    factors.into_iter().fold(2, |flops, &factor| flops.saturating_mul(factor as u64))
}

/// Swaps the last two axes.
pub(crate) fn transposed(g: &mut Graph, x: Value) -> Result<Value> {
    let mut order: Vec<_> = (0..g.rank(x)?).collect();
    if let [.., rows, cols] = &mut order[..] {
        std::mem::swap(rows, cols);
    }
    transpose(g, x, &order)
}

/// Reshapes, reorders the axes, and reshapes again.
pub(crate) fn regroup(
    g: &mut Graph,
    x: Value,
    from: &[usize],
    order: &[usize],
    to: &[usize],
) -> Result<Value> {
    let x = reshape(g, x, from)?;
    let x = transpose(g, x, order)?;
    reshape(g, x, to)
}

/// `[batch, channels, ..]` as `[batch, .., channels]`.
pub(crate) fn channels_last(g: &mut Graph, x: Value) -> Result<Value> {
    let rank = channelled_rank(g, x)?;
    transpose(g, x, &[0].into_iter().chain(2..rank).chain([1]).collect::<Vec<_>>())
}

/// `[batch, .., channels]` as `[batch, channels, ..]`.
pub(crate) fn channels_first(g: &mut Graph, x: Value) -> Result<Value> {
    let rank = channelled_rank(g, x)?;
    transpose(g, x, &[0, rank - 1].into_iter().chain(1..rank - 1).collect::<Vec<_>>())
}

fn channelled_rank(g: &Graph, x: Value) -> Result<usize> {
    let shape = g.shape(x)?;
    ensure!(shape.len() >= 2, Shape: "the input has the shape {shape}, but needs a batch and a channel axis");
    Ok(shape.len())
}

/// `values` if their type is `f32`, for a generic kernel to hand to a tuned one.
pub(crate) fn as_f32<T: Element>(values: &[T]) -> Option<&[f32]> {
    (T::DATA_TYPE == DataType::F32).then(|| bytemuck::cast_slice(values))
}

/// As [`as_f32`], for writing.
pub(crate) fn as_f32_mut<T: Element + bytemuck::Pod>(values: &mut [T]) -> Option<&mut [f32]> {
    bytemuck::try_cast_slice_mut(values).ok().filter(|_| T::DATA_TYPE == DataType::F32)
}
