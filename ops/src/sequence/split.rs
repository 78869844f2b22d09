//! Between a tensor and a sequence of its parts.

use opweave::Context;
use opweave::kernel::Sequence;
use opweave::prelude::*;
use opweave::tensor::{normalize_axis, try_with_capacity};

use super::edit::check_item;
use super::samples;
use crate::compose::arguments::sizes;
use crate::{Concat, ONNX};

/// Cuts a tensor into a sequence along an axis.
#[op(domain = ONNX, since = [11, 24], types(I = [i32, i64]), samples = samples::split)]
pub fn split_to_sequence<I: Int>(
    x: Host<Tensor>,
    /// The length of each part, or one length for all but the last. By default each has length 1.
    split: Option<In<I>>,
    #[attr(default = 0)] axis: i64,
    /// Whether the parts keep the axis when there is no `split`.
    #[attr(default = true)]
    keepdims: bool,
    mut parts: HostOut<Sequence>,
) -> Result<()> {
    let given = split.map(|split| split.to_tensor()).transpose()?;
    parts.set(cut(&x, given.as_ref(), normalize_axis(axis, x.shape().len())?, keepdims || given.is_some())?);
    Ok(())
}

fn cut(x: &Tensor, split: Option<&Tensor>, axis: usize, keep_axis: bool) -> Result<Vec<Tensor>> {
    let (whole, mut start) = (Layout::contiguous(x.shape()), 0);
    let part = |len: usize| {
        let part = x.view(&whole.slice(axis, start, len, 1)?)?;
        start += len;
        let mut shape = Shape::from(part.shape());
        if !keep_axis {
            shape.remove(axis);
        }
        part.reshaped(shape)
    };
    interruptible(lengths(split, x.shape()[axis])?).map(part).collect()
}

fn lengths(split: Option<&Tensor>, dim: usize) -> Result<Vec<usize>> {
    let given = sizes("split", &split.map_or(Ok(vec![1]), Tensor::to_i64s)?)?;
    match (split.map_or(0, |split| split.shape().len()), &*given) {
        (0, &[each]) => {
            ensure!(each > 0, "`split` cannot be 0");
            let count = dim.div_ceil(each);
            // An empty tensor can have an axis of any length, so its size does not bound the number of parts.
            try_with_capacity::<[Tensor; 3]>(count).at(|| format!("a sequence of {count} parts"))?;
            Ok((0..count).map(|part| each.min(dim - part * each)).collect())
        }
        (1, given) => {
            let total = given.iter().try_fold(0_usize, |total, &len| total.checked_add(len));
            ensure!(total == Some(dim), Shape: "the lengths {given:?} do not add up to the axis's, {dim}");
            Ok(given.to_vec())
        }
        (rank, _) => bail!(Shape: "`split` must be a scalar or a vector, but has rank {rank}"),
    }
}

/// Joins the tensors of a sequence along an axis.
#[op(domain = ONNX, since = 11, samples = samples::concat)]
pub fn concat_from_sequence(
    sequence: Host<Sequence>,
    #[attr] axis: i64,
    /// Whether to stack them along a new axis.
    #[attr(default = false)]
    new_axis: bool,
    mut y: HostOut<Tensor>,
) -> Result<()> {
    ensure!(!sequence.is_empty(), "the sequence is empty");
    let part = |item: &Tensor| {
        check_item(item, sequence.first())?;
        let mut shape = Shape::from(item.shape());
        if new_axis {
            shape.insert(normalize_axis(axis, shape.len() + 1)?, 1);
        }
        item.reshaped(shape)
    };
    y.set(opweave::eval(Concat { axis }, sequence.iter().map(part).collect::<Result<Vec<_>>>()?)?);
    Ok(())
}
