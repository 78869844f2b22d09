//! Turning a tensor of indices into positions in the data, for the gathers and the scatters alike.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;
use opweave::{Error, error};

use crate::compose::arguments::product;
use crate::reduce::declare_rows;

/// An index on an axis of size `dim`, counted from the front. Out of range, the result is `dim` or more.
#[inline(always)]
pub(super) fn from_front(index: i64, dim: usize) -> usize {
    (if index < 0 { index + dim as i64 } else { index }) as usize
}

/// As [`from_front`], or an error.
#[inline(always)]
pub(crate) fn position(index: i64, axis: usize, dim: usize) -> Result<usize> {
    let at = from_front(index, dim);
    if at < dim { Ok(at) } else { Err(out_of_range(index, axis, dim)) }
}

#[cold]
fn out_of_range(index: i64, axis: usize, dim: usize) -> Error {
    error!("index {index} is out of range for axis {axis}, whose size is {dim}")
}

/// Checks that `indices` can name an element of `data` for each of its own, and says whether these inputs go by rows.
pub(super) fn infer_elements(cx: &mut Infer, axis: i64, inputs: &[&str]) -> Result<()> {
    let (data, indices) = (cx.shape("data")?, cx.shape("indices")?);
    let axis = normalize_axis(axis, data.len())?;
    let fits = indices.len() == data.len() && (0..data.len()).all(|i| i == axis || indices[i] <= data[i]);
    ensure!(fits, Shape: "`indices` {indices:?} must have the rank of `data` {data:?}, and may exceed it only on axis {axis}");
    if indices[..axis] == data[..axis] { declare_rows(cx, axis, inputs) } else { Ok(()) }
}

/// Visits the position in `data` of each index's element: its own, but for `axis`.
pub(super) fn elements<I: Int>(
    data: &[usize],
    indices: In<I>,
    axis: i64,
    mut visit: impl FnMut(usize),
) -> Result<()> {
    let axis = normalize_axis(axis, data.len())?;
    let Some(first) = indices.first() else { return Ok(()) };
    position(first.to_i64(), axis, data[axis])?;
    let shape = indices.shape();
    // A region of rows calls this for a few picks at a time, so making a layout would be most of the work.
    if axis + 1 == data.len() && shape[..axis] == data[..axis] {
        for (row, picks) in indices.chunks(shape[axis]).enumerate() {
            for index in picks {
                visit(row * data[axis] + position(index.to_i64(), axis, data[axis])?);
            }
        }
        return Ok(());
    }
    let (bases, stride) = (bases(data, indices.shape(), axis)?, product(&data[axis + 1..]));
    for (base, index) in bases.offsets().zip(indices.iter()) {
        visit(base + position(index.to_i64(), axis, data[axis])? * stride);
    }
    Ok(())
}

/// Where each index would point if it were 0.
fn bases(data: &[usize], indices: &[usize], axis: usize) -> Result<Layout> {
    let narrow = |layout: Layout, i| layout.slice(i, 0, if i == axis { 1 } else { indices[i] }, 1);
    (0..data.len()).try_fold(Layout::contiguous(data), narrow)?.broadcast_to(indices)
}

/// The shape of all the slices of `data` that the tuples on the last axis of `indices` name.
pub(super) fn slices_shape(data: &[usize], indices: &[usize], batch_dims: usize) -> Result<Shape> {
    let Some((&depth, tuples)) = indices.split_last() else { bail!(Shape: "`indices` cannot be a scalar") };
    let shared = tuples.get(..batch_dims).is_some_and(|batch| data.starts_with(batch));
    ensure!(shared, Shape: "`data` {data:?} and `indices` {indices:?} do not share {batch_dims} batch axes");
    let most = data.len() - batch_dims;
    ensure!((1..=most).contains(&depth), Shape: "the last axis of `indices` {indices:?} must have a size from 1 to {most}");
    Ok(tuples.iter().chain(&data[batch_dims + depth..]).copied().collect())
}

/// The number of elements in a slice that one tuple names.
pub(super) fn slice_len(data: &[usize], indices: &[usize], batch_dims: usize) -> usize {
    product(&data[batch_dims + indices[indices.len() - 1]..])
}

/// Visits the position in `data` at which each tuple's slice starts.
pub(super) fn slices<I: Int>(
    data: &[usize],
    indices: In<I>,
    batch_dims: usize,
    mut visit: impl FnMut(usize),
) -> Result<()> {
    let shape = indices.shape();
    let (depth, len) = (shape[shape.len() - 1], slice_len(data, shape, batch_dims));
    for (batch, tuples) in indices.chunks(product(&shape[batch_dims..]).max(1)).enumerate() {
        for tuple in tuples.chunks(depth) {
            let mut slice = batch;
            for (index, axis) in tuple.iter().zip(batch_dims..) {
                slice = slice * data[axis] + position(index.to_i64(), axis, data[axis])?;
            }
            visit(slice * len);
        }
    }
    Ok(())
}
