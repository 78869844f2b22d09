//! Reading elements by their indices.

use opweave::ir::Split;
use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::locate::{self, from_front, position};
use super::neighbours::Neighbours;
use super::{gradients, samples};
use crate::ONNX;
use crate::reduce::declare_rows;
use crate::shape::blocks::{Blocks, copy_rows, copy_run, leading};

/// The slices of `data` along an axis at the given indices, whose axes replace that one.
///
/// A negative index counts from the end. Only the slices that are named are read.
#[op(
    domain = ONNX,
    since = [1, 11, 13],
    types(I = [i64, i32]),
    infer = infer_gather,
    split = gather_rows,
    grad = gradients::gather,
    samples = samples::gather,
    checks_first,
)]
pub fn gather<I: Int>(
    data: Strided<Any>,
    indices: In<I>,
    #[attr(default = 0)] axis: i64,
    mut y: Out<Any>,
    pool: &Pool,
) -> Result<()> {
    let axis = normalize_axis(axis, data.shape().len())?;
    let (dim, stride) = (data.shape()[axis], data.layout().strides()[axis]);
    check_indices(&indices, axis, dim)?;
    if y.bytes_mut().is_empty() {
        return Ok(());
    }
    let (blocks, starts) = (Blocks::new(&data, axis + 1)?, leading(data.layout(), axis)?);
    let (size, indices) = (blocks.size(), indices.as_slice());
    let (bytes, element_size) = (data.bytes(), data.dtype().size().unwrap_or(0));
    if (stride, size, element_size) == (1, size_of::<f32>(), size_of::<f32>())
        && let Ok(words) = bytemuck::try_cast_slice(bytes)
    {
        let position = &|at: usize| from_front(indices[at].to_i64(), dim);
        let picks = Neighbours { words, starts: &starts, row_len: dim, count: indices.len(), position };
        if picks.suits() {
            let pick = |first, y: &mut [u8]| picks.pick(first, bytemuck::cast_slice_mut(y));
            copy_rows(pool, y.bytes_mut(), indices.len() * size, pick);
            return Ok(());
        }
    }
    copy_rows(pool, y.bytes_mut(), size, |first, mut rest| {
        // A thread's share may begin and end part of the way through the indices.
        let mut pending = &indices[first % indices.len()..];
        for start in starts.offsets().skip(first / indices.len()) {
            let len = rest.len().min(pending.len() * size);
            let Some(slots) = rest.split_off_mut(..len).filter(|slots| !slots.is_empty()) else { break };
            if stride == 1 && size == element_size {
                pick(&bytes[start * size..][..dim * size], pending, size, slots);
                pending = indices;
                continue;
            }
            let offset =
                |index: &I| start.wrapping_add_signed(from_front(index.to_i64(), dim) as isize * stride);
            blocks.copy(pending.iter().map(offset).zip(slots.chunks_exact_mut(size)));
            pending = indices;
        }
    });
    Ok(())
}

fn check_indices<I: Int>(indices: &[I], axis: usize, dim: usize) -> Result<()> {
    // Unlike a search for the first, this vectorises.
    let are_inside = vectorize(
        #[inline(always)]
        || indices.iter().fold(true, |all, index| all & (from_front(index.to_i64(), dim) < dim)),
    );
    if are_inside {
        return Ok(());
    }
    indices.iter().try_for_each(|index| position(index.to_i64(), axis, dim).map(drop))
}

/// Fills `y` with the elements of one row at some indices, which have been checked.
fn pick<I: Int>(row: &[u8], indices: &[I], size: usize, y: &mut [u8]) {
    fn of_size<I: Int, const N: usize>(row: &[u8], indices: &[I], y: &mut [u8]) {
        let row = row.as_chunks::<N>().0;
        for (slot, index) in y.as_chunks_mut().0.iter_mut().zip(indices) {
            *slot = row[from_front(index.to_i64(), row.len())];
        }
    }
    match size {
        1 => of_size::<I, 1>(row, indices, y),
        2 => of_size::<I, 2>(row, indices, y),
        4 => of_size::<I, 4>(row, indices, y),
        8 => of_size::<I, 8>(row, indices, y),
        _ => of_size::<I, 16>(row, indices, y),
    }
}

fn infer_gather(op: &Gather, cx: &mut Infer) -> Result<()> {
    let data = cx.shape("data")?;
    let axis = normalize_axis(op.axis, data.len())?;
    // With no axis before it, the data is a table, of which a region would read only a few entries.
    if axis > 0 {
        declare_rows(cx, axis, &["data"])?;
    }
    cx.set_shape("y", [&data[..axis], cx.shape("indices")?, &data[axis + 1..]].concat())
}

fn gather_rows(op: &Gather, cx: &Infer) -> Result<Option<Split>> {
    let axis = normalize_axis(op.axis, cx.info("data")?.rank())?;
    Ok(Some(match axis {
        0 => Split::Rows { table: "data", indices: "indices" },
        _ => Split::Slices { table: "data", indices: "indices", axis },
    }))
}

/// For each index, the element of `data` at the index's own position, but with its value on `axis`.
#[op(
    domain = ONNX,
    since = [11, 13],
    types(I = [i64, i32]),
    infer = infer_elements,
    grad = gradients::gather_elements,
    samples = samples::gather_elements,
    checks_first,
)]
pub fn gather_elements<I: Int>(
    data: In<Any>,
    #[shape(..all)] indices: In<I>,
    #[attr(default = 0)] axis: i64,
    #[shape(..all)] mut y: Out<Any>,
) -> Result<()> {
    let (shape, along) = (data.shape(), normalize_axis(axis, data.shape().len())?);
    if along + 1 < shape.len() || shape[..along] != indices.shape()[..along] || indices.is_empty() {
        return locate::elements(shape, indices, axis, copier(data, 1, y.bytes_mut()));
    }
    check_indices(&indices, along, shape[along])?;
    let (size, count) = (data.element_size(), indices.shape()[along]);
    let rows = data.bytes().chunks_exact(shape[along] * size).zip(indices.chunks_exact(count));
    for ((row, indices), y) in rows.zip(y.bytes_mut().chunks_exact_mut(count * size)) {
        pick(row, indices, size, y);
    }
    Ok(())
}

fn infer_elements(op: &GatherElements, cx: &mut Infer) -> Result<()> {
    locate::infer_elements(cx, op.axis, &["data", "indices"])
}

/// The slices of `data` that the tuples on the last axis of `indices` name.
#[op(
    domain = ONNX,
    name = "GatherND",
    since = [11, 12, 13, 29],
    types(I = [i64, i32]),
    infer = infer_nd,
    grad = gradients::gather_nd,
    samples = samples::gather_nd,
    checks_first,
    convert = super::export::with_wide_indices,
)]
pub fn gather_nd<I: Int>(
    data: In<Any>,
    indices: In<I>,
    /// How many leading axes the two inputs share. A tuple indexes the axes after those.
    #[attr(default = 0)]
    batch_dims: usize,
    mut y: Out<Any>,
) -> Result<()> {
    let len = locate::slice_len(data.shape(), indices.shape(), batch_dims);
    locate::slices(data.shape(), indices, batch_dims, copier(data, len, y.bytes_mut()))
}

fn infer_nd(op: &GatherNd, cx: &mut Infer) -> Result<()> {
    cx.set_shape("y", locate::slices_shape(cx.shape("data")?, cx.shape("indices")?, op.batch_dims)?)
}

/// Appends to `y` the `len` elements of `data` at each position that it is given.
fn copier(data: In<Any>, len: usize, y: &mut [u8]) -> impl FnMut(usize) {
    let (bytes, size) = (data.bytes(), data.element_size());
    let mut slots = y.chunks_exact_mut((len * size).max(1));
    move |at| slots.next().into_iter().for_each(|slot| copy_run(slot, &bytes[at * size..]))
}
