//! Making, reading and changing sequences.

use opweave::kernel::Sequence;
use opweave::prelude::*;

use super::samples;
use crate::ONNX;
use crate::compose::arguments::single;

/// A sequence with no tensors.
#[op(domain = ONNX, since = 11, grad = none)]
pub fn sequence_empty(
    /// The type of the tensors to come. The first that is inserted decides.
    #[attr(name = "dtype")]
    _dtype: Option<DataType>,
    mut y: HostOut<Sequence>,
) {
    y.set(Vec::new());
}

/// A sequence of the inputs, which must have one type.
#[op(domain = ONNX, since = 11, samples = samples::construct)]
pub fn sequence_construct(tensors: &[Host<Tensor>], mut y: HostOut<Sequence>) -> Result<()> {
    tensors.iter().try_for_each(|tensor| check_item(tensor, tensors.first().map(Host::tensor)))?;
    y.set(tensors.iter().map(|tensor| tensor.tensor().clone()).collect());
    Ok(())
}

/// The number of tensors in a sequence.
#[op(domain = ONNX, since = 11, grad = none, samples = samples::length)]
pub fn sequence_length(sequence: Host<Sequence>, #[shape()] mut length: Out<i64>) {
    length[0] = sequence.len() as i64;
}

/// The tensor at a position, which counts from the end if it is negative.
#[op(domain = ONNX, since = 11, types(I = [i32, i64]), samples = samples::at)]
pub fn sequence_at<I: Int>(sequence: Host<Sequence>, position: In<I>, mut y: HostOut<Tensor>) -> Result<()> {
    y.set(sequence[index(single("position", &position)?.to_i64(), sequence.len(), false)?].clone());
    Ok(())
}

/// The sequence with one more tensor: before a position, or by default at the end.
#[op(domain = ONNX, since = 11, types(I = [i32, i64]), samples = samples::insert)]
pub fn sequence_insert<I: Int>(
    sequence: Host<Sequence>,
    tensor: Host<Tensor>,
    position: Option<In<I>>,
    mut y: HostOut<Sequence>,
) -> Result<()> {
    check_item(&tensor, sequence.first())?;
    let position = position.map_or(Ok(sequence.len() as i64), |at| single("position", &at).map(I::to_i64))?;
    let (before, after) = sequence.split_at(index(position, sequence.len(), true)?);
    y.set([before, std::slice::from_ref(tensor.tensor()), after].concat());
    Ok(())
}

/// The sequence without the tensor at a position, by default the last.
#[op(domain = ONNX, since = 11, types(I = [i32, i64]), samples = samples::erase)]
pub fn sequence_erase<I: Int>(
    sequence: Host<Sequence>,
    position: Option<In<I>>,
    mut y: HostOut<Sequence>,
) -> Result<()> {
    let position = position.map_or(Ok(-1), |at| single("position", &at).map(I::to_i64))?;
    let at = index(position, sequence.len(), false)?;
    y.set([&sequence[..at], &sequence[at + 1..]].concat());
    Ok(())
}

fn index(position: i64, len: usize, may_be_end: bool) -> Result<usize> {
    let from_start = if position < 0 { position + len as i64 } else { position };
    let fits = (0..len as i64 + i64::from(may_be_end)).contains(&from_start);
    ensure!(fits, "position {position} is outside a sequence of {len} tensors");
    Ok(from_start as usize)
}

/// Checks that a value is a tensor, and of the type of a sequence's first.
pub(super) fn check_item(item: &Tensor, first: Option<&Tensor>) -> Result<()> {
    let dtype = item.dtype();
    ensure!(!dtype.is_container(), Type: "expected a tensor, but found {dtype}");
    let held = first.map_or(dtype, Tensor::dtype);
    ensure!(held == dtype, Type: "a sequence of {} cannot hold {}", held.rust_name(), dtype.rust_name());
    Ok(())
}
