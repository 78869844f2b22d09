//! The ops from which offloading builds its work on part of a weight.

use super::OPWEAVE_DOMAIN;
use crate::prelude::*;
use crate::tensor::scatter_strided;

/// A range of one axis.
#[op(domain = OPWEAVE_DOMAIN, view, private, samples = part_samples)]
pub(crate) fn part(
    x: &Layout,
    #[attr] axis: usize,
    #[attr] start: usize,
    #[attr] len: usize,
) -> Result<Layout> {
    x.slice(axis, start, len, 1)
}

fn part_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(Part { axis: 1, start: 1, len: 2 }).random([2, 4])])
}

/// Reorders the axes: axis `i` of the result is axis `perm[i]` of the input.
#[op(domain = OPWEAVE_DOMAIN, view, private, samples = permute_samples)]
pub(crate) fn permute(x: &Layout, #[attr] perm: &[usize]) -> Result<Layout> {
    x.permute(perm)
}

fn permute_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(Permute { perm: vec![1, 0] }).random([2, 4])])
}

/// Writes `piece` over a range of one axis of `whole`.
#[op(domain = OPWEAVE_DOMAIN, private, samples = insert_samples, checks_first)]
pub(crate) fn insert(
    #[inplace(priority = 100)] mut whole: InOut<Any>,
    piece: In<Any>,
    #[attr] axis: usize,
    #[attr] start: usize,
) -> Result<()> {
    let len = piece.shape().get(axis).copied().unwrap_or(0);
    let (place, size) = (Layout::contiguous(whole.shape()).slice(axis, start, len, 1)?, whole.element_size());
    ensure!((place.shape(), whole.dtype()) == (piece.shape(), piece.dtype()), Shape: "the piece does not fit");
    scatter_strided(whole.bytes_mut(), &place, piece.bytes(), size);
    Ok(())
}

fn insert_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(Insert { axis: 1, start: 1 }).input([[1.0_f32, 2.0, 3.0]]).input([[4.0_f32]])])
}

/// Reads the rows of a remote buffer that `indices` names. A negative index counts back from `rows`.
#[op(
    domain = OPWEAVE_DOMAIN, private, types(I = [i64, i32, u32, u64, i16, u16, i8, u8]), infer = gathered_info, samples = gather_samples,
    checks_first,
)]
pub(crate) fn remote_gather<I: Int>(
    indices: In<I>,
    #[attr] bufferid: i64,
    #[attr] rows: i64,
    /// The shape of the result.
    #[attr]
    shape: &[usize],
    #[attr] data_type: DataType,
    mut output: Out<Any>,
    #[buffer(id = bufferid)] remote: &Remote,
) -> Result<()> {
    let _ = (shape, data_type);
    let row_bytes = output.bytes_mut().len() / indices.len().max(1);
    for (index, row) in indices.iter().zip(output.bytes_mut().chunks_exact_mut(row_bytes.max(1))) {
        let index = index.to_i64();
        ensure!(
            (-rows..rows).contains(&index),
            "index {index} is out of range for axis 0, which has {rows} entries"
        );
        remote.load_bytes(bufferid, index.rem_euclid(rows), row)?;
    }
    Ok(())
}

fn gathered_info(op: &RemoteGather, infer: &mut Infer) -> Result<()> {
    let (info, count) = (TensorInfo::new(op.data_type, &op.shape[..]), infer.info("indices")?.len());
    ensure!(info.len().is_multiple_of(count), Shape: "{info:?} cannot be made of {count} rows");
    infer.set_info("output", info)
}

fn gather_samples() -> Result<Vec<Sample>> {
    // The self-test's buffer has rows like the first input.
    let op = RemoteGather { bufferid: 0, rows: 3, shape: vec![2, 2], data_type: DataType::I64 };
    Ok(vec![Sample::new(op).input([2_i64, -3])])
}
