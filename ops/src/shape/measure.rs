//! Ops that read a tensor's shape, and not its elements.

use opweave::prelude::*;

use crate::ONNX;
use crate::compose::arguments::product;

/// The dimensions of a tensor, from axis `start` up to axis `end`.
#[op(domain = ONNX, since = [1, 13, 15, 19, 21, 23, 24, 25], infer = infer_shape, grad = none)]
pub fn shape(x: Meta, #[attr(default = 0)] start: i64, #[attr] end: Option<i64>, mut y: Out<i64>) {
    y.iter_mut().zip(selected(x.shape(), start, end)).for_each(|(slot, &dim)| *slot = dim as i64);
}

fn selected(dims: &[usize], start: i64, end: Option<i64>) -> &[usize] {
    let rank = dims.len() as i64;
    let place = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    dims.get(place(start)..place(end.unwrap_or(rank))).unwrap_or_default()
}

fn infer_shape(op: &Shape, cx: &mut Infer) -> Result<()> {
    cx.set_shape("y", [selected(cx.shape("x")?, op.start, op.end).len()])
}

/// The number of elements in a tensor.
#[op(domain = ONNX, since = [1, 13, 19, 21, 23, 24, 25], grad = none)]
pub fn size(x: Meta, #[shape()] mut y: Out<i64>) {
    y[0] = product(x.shape()) as i64;
}
