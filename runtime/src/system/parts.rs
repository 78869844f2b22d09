//! The ops from which offloading builds its work on part of a weight, and a write its change to part of a tensor.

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

/// The same elements under another shape.
#[op(domain = OPWEAVE_DOMAIN, since = 2, view, private, grad = reshaped_gradient, samples = reshaped_samples)]
pub(crate) fn reshaped(x: &Layout, shape: Known<i64>) -> Result<Layout> {
    x.reshape(&shape.iter().map(|&axis| axis as usize).collect::<Shape>())
}

pub(super) fn reshape(g: &mut Graph, x: Value, shape: &[usize]) -> Result<Value> {
    let shape = g.vector(shape.iter().map(|&axis| axis as i64).collect::<Vec<_>>());
    Reshaped.apply(g, x, shape)
}

fn reshaped_gradient(_: &Reshaped, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let shape = g.shape(node.input("x")?)?.to_vec();
    node.set("x", reshape(g, node.gradient("output")?, &shape)?)
}

fn reshaped_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(Reshaped).random([2, 4]).input([8_i64])])
}

/// Writes `piece` over some of the elements of `whole`.
#[op(domain = OPWEAVE_DOMAIN, private, infer = check_place, samples = insert_samples)]
pub(crate) fn insert(
    #[inplace(priority = 100)]
    #[sharded]
    mut whole: InOut<Any>,
    piece: In<Any>,
    /// Where in `whole` the piece lies: a stride for each of its axes, and then its offset.
    place: Known<i64>,
) {
    let size = whole.element_size();
    scatter_strided(whole.bytes_mut(), &layout_of(piece.shape(), &place), piece.bytes(), size);
}

fn layout_of(shape: &[usize], place: &[i64]) -> Layout {
    let strides = place[..shape.len()].iter().map(|&stride| stride as isize).collect();
    Layout::new(shape.into(), strides, place[shape.len()] as usize)
}

fn check_place(_: &Insert, infer: &mut Infer) -> Result<()> {
    let (whole, piece, place) = (infer.info("whole")?, infer.info("piece")?, infer.known::<i64>("place")?);
    ensure!(whole.dtype() == piece.dtype(), Type: "{piece:?} cannot be part of {whole:?}");
    ensure!(place.len() == piece.rank() + 1, Shape: "`place` must hold a stride for each axis, and an offset");
    let reach = |(&axis, &stride): (&usize, &i64)| (axis as i128 - 1) * i128::from(stride.min(0));
    let lowest = piece.shape().iter().zip(place).map(reach).sum::<i128>() + i128::from(place[piece.rank()]);
    let is_inside = lowest >= 0 && layout_of(piece.shape(), place).span().end <= whole.len();
    ensure!(is_inside || piece.is_empty(), Shape: "the piece reaches outside {whole:?}");
    Ok(())
}

fn insert_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(Insert).input([[1.0_f32, 2.0, 3.0]]).input([[4.0_f32]]).input([3_i64, 1, 1])])
}

/// Reads the rows of a remote buffer that `indices` names. A negative index counts back from `rows`.
#[op(
    domain = OPWEAVE_DOMAIN, private, types(I = [i64, i32, u32, u64, i16, u16, i8, u8]), infer = gathered_info, samples = gather_samples,
    checks_first,
)]
pub(crate) fn remote_gather<I: Int>(
    indices: In<I>,
    /// The shape of the result.
    shape: Known<i64>,
    #[attr] bufferid: i64,
    #[attr] rows: i64,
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
    let shape: Shape = infer.known::<i64>("shape")?.iter().map(|&axis| axis as usize).collect();
    let info = TensorInfo::new(op.data_type, shape);
    let count = infer.info("indices")?.len();
    ensure!(info.len().is_multiple_of(count), Shape: "{info:?} cannot be made of {count} rows");
    infer.set_info("output", info)
}

fn gather_samples() -> Result<Vec<Sample>> {
    // The self-test's buffer has rows like the first input.
    let op = RemoteGather { bufferid: 0, rows: 3, data_type: DataType::I64 };
    Ok(vec![Sample::new(op).input([2_i64, -3]).input([2_i64, 2])])
}
