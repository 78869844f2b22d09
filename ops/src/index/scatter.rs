//! Writing elements at given indices. Every index is checked before anything is written.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::export::{scatter_opsets, with_wide_indices};
use super::reduction::{self, Reduction};
use super::{gradients, locate, samples};
use crate::ONNX;
use crate::compose::arguments::{product, same_type, with_dim};

/// Writes each update to the element of `data` at the update's own position, but with its index on `axis`.
#[op(
    domain = ONNX,
    since = [11, 13, 16, 18, 29],
    types(I = [i64, i32]),
    infer = infer_elements,
    grad = gradients::scatter_elements,
    samples = samples::scatter_elements,
    checks_first,
    opsets = scatter_opsets,
)]
pub fn scatter_elements<I: Int>(
    data: InOut<Any>,
    #[shape(..all)] indices: In<I>,
    #[shape(..all)] updates: In<Any>,
    #[attr(default = 0)] axis: i64,
    #[attr(default = Reduction::None)] reduction: Reduction,
    #[shape(..all, 2)] mut moves: Scratch<u64>,
) -> Result<()> {
    locate::elements(data.shape(), indices, axis, recorder(&mut moves, 1))?;
    reduction::apply(data, updates, moves.as_chunks_mut().0, 1, reduction)
}

fn infer_elements(op: &ScatterElements, cx: &mut Infer) -> Result<()> {
    same_type(cx, "data", "updates")?;
    op.reduction.check(cx.info("data")?.dtype())?;
    locate::infer_elements(cx, op.axis, &["data", "indices", "updates"])
}

/// The earlier name of `ScatterElements`.
#[op(domain = ONNX, since = 9, until = 10, composite, types(I = [i64, i32]), samples = samples::scatter)]
pub fn scatter<I: Int>(
    g: &mut Graph,
    data: Value,
    indices: Value<I>,
    updates: Value,
    #[attr(default = 0)] axis: i64,
) -> Result<Value> {
    ScatterElements { axis, reduction: Reduction::None }.apply(g, data, indices.erase(), updates)
}

/// Writes `updates` to the slices of `data` that the tuples on the last axis of `indices` name.
#[op(
    domain = ONNX,
    name = "ScatterND",
    since = [11, 13, 16, 18, 29],
    types(I = [i64, i32]),
    infer = infer_nd,
    grad = gradients::scatter_nd,
    samples = samples::scatter_nd,
    checks_first,
    opsets = scatter_opsets, convert = with_wide_indices,
)]
pub fn scatter_nd<I: Int>(
    data: InOut<Any>,
    #[shape(..tuples, _)] indices: In<I>,
    updates: In<Any>,
    #[attr(default = Reduction::None)] reduction: Reduction,
    #[shape(..tuples, 2)] mut moves: Scratch<u64>,
) -> Result<()> {
    let len = locate::slice_len(data.shape(), indices.shape(), 0);
    locate::slices(data.shape(), indices, 0, recorder(&mut moves, len))?;
    reduction::apply(data, updates, moves.as_chunks_mut().0, len, reduction)
}

fn infer_nd(op: &ScatterNd, cx: &mut Infer) -> Result<()> {
    same_type(cx, "data", "updates")?;
    op.reduction.check(cx.info("data")?.dtype())?;
    let named = locate::slices_shape(cx.shape("data")?, cx.shape("indices")?, 0)?;
    let given = cx.shape("updates")?;
    ensure!(*named == *given, Shape: "`updates` has the shape {given:?}, but the indices call for {named}");
    Ok(())
}

/// Notes, for each position that it is given, that the next `len` updates go there.
fn recorder(moves: &mut [u64], len: usize) -> impl FnMut(usize) {
    let mut slots = moves.as_chunks_mut().0.iter_mut().enumerate();
    move |to| slots.next().into_iter().for_each(|(i, slot)| *slot = [to as u64, (i * len) as u64])
}

/// What `TensorScatter` does at the end of the cache.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CacheMode {
    /// Writing past the end is an error.
    Linear,
    /// Writing goes on from the start.
    Circular,
}

/// Writes new entries into a cache along its sequence axis, from a position of each batch item's own.
#[op(
    domain = ONNX, since = 24, infer = infer_cache, grad = gradients::tensor_scatter, samples = samples::tensor_scatter,
    checks_first,
)]
pub fn tensor_scatter(
    #[shape(batch, ..rest)] mut cache: InOut<Any>,
    update: In<Any>,
    /// Where each item's entries start; by default at 0.
    #[shape(batch)]
    write_indices: Option<In<i64>>,
    #[attr(default = -2)] axis: i64,
    #[attr(default = CacheMode::Linear)] mode: CacheMode,
) -> Result<()> {
    if update.bytes().is_empty() {
        return Ok(());
    }
    let (shape, axis) = (cache.shape(), normalize_axis(axis, cache.shape().len())?);
    let (capacity, count) = (shape[axis], update.shape()[axis]);
    let starts = write_indices.as_deref().unwrap_or_default();
    let overflows =
        |start: &&i64| mode == CacheMode::Linear && !(0..=(capacity - count) as i64).contains(start);
    if let Some(start) = starts.iter().find(overflows) {
        bail!("{count} entries from position {start} do not fit in a cache of {capacity}");
    }
    let (entry, per_item) = (product(&shape[axis + 1..]) * cache.element_size(), product(&shape[1..axis]));
    let sequences = cache.bytes_mut().chunks_exact_mut(capacity * entry);
    for (i, (sequence, new)) in sequences.zip(update.bytes().chunks_exact(count * entry)).enumerate() {
        let start = starts.get(i / per_item).map_or(0, |start| start.rem_euclid(capacity as i64) as usize);
        let (before_end, wrapped) = new.split_at(count.min(capacity - start) * entry);
        sequence[start * entry..][..before_end.len()].copy_from_slice(before_end);
        sequence[..wrapped.len()].copy_from_slice(wrapped);
    }
    Ok(())
}

fn infer_cache(op: &TensorScatter, cx: &mut Infer) -> Result<()> {
    same_type(cx, "cache", "update")?;
    let (cache, update) = (cx.shape("cache")?, cx.shape("update")?);
    let axis = normalize_axis(op.axis, cache.len())?;
    ensure!(axis > 0, Attribute: "the sequence axis cannot be the first, which is the batch");
    let fits = update
        .get(axis)
        .is_some_and(|&count| count <= cache[axis] && *with_dim(cache, axis, count) == *update);
    ensure!(fits, Shape: "`update` {update:?} must have the shape of `cache` {cache:?}, or less on axis {axis}");
    Ok(())
}
