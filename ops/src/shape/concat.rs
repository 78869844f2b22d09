//! Joining tensors.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;
use smallvec::SmallVec;

use super::blocks::{Blocks, copy_rows, leading};
use super::samples;
use crate::ONNX;
use crate::compose::arguments::{product, with_dim};
use crate::compose::shape::{slice, zeros};
use crate::reduce::declare_rows;

/// Joins tensors end to end along an axis. A part of length 0 along it may have any size on the other axes.
#[op(
    domain = ONNX, since = [4, 11, 13], infer = infer_concat, grad = concat_back, samples = samples::concat,
    checks_first,
)]
pub fn concat(parts: &[Strided<Any>], #[attr] axis: i64, mut y: Out<Any>, pool: &Pool) -> Result<()> {
    let axis = normalize_axis(axis, y.shape().len())?;
    let row_len = product(&y.shape()[axis..]) * y.element_size();
    let mut sources = SmallVec::<[_; 8]>::new();
    for part in parts.iter().filter(|part| !part.layout().is_empty()) {
        sources.push((Blocks::new(part, axis)?, leading(part.layout(), axis)?));
    }
    copy_rows(pool, y.bytes_mut(), row_len, |first, rows| {
        let mut column = 0;
        for (blocks, starts) in &sources {
            let columns = column..column + blocks.size();
            let slots = rows.chunks_exact_mut(row_len).map(|row| &mut row[columns.clone()]);
            blocks.copy(starts.offsets().skip(first).zip(slots));
            column = columns.end;
        }
    });
    Ok(())
}

fn infer_concat(op: &Concat, cx: &mut Infer) -> Result<()> {
    let parts = cx.variadic("parts")?;
    let axis = normalize_axis(op.axis, cx.info("parts")?.rank())?;
    let adds_nothing = |part: &TensorInfo| part.shape().get(axis) == Some(&0);
    let first =
        parts.iter().copied().find(|part| !adds_nothing(part)).map_or_else(|| cx.info("parts"), Ok)?;
    ensure!(first.rank() > axis, Shape: "{first:?} has no axis {axis}");
    let mut total = 0_usize;
    for part in parts {
        ensure!(part.dtype() == first.dtype(), Type: "{first:?} and {part:?} differ in type");
        let fits = part.rank() == first.rank()
            && (adds_nothing(part) || *with_dim(part.shape(), axis, first.shape()[axis]) == *first.shape());
        ensure!(fits, Shape: "{first:?} and {part:?} may differ only on axis {axis}");
        total = total.saturating_add(part.shape()[axis]);
    }
    // Parts that are joined along their only axis are not rows of anything.
    if axis > 0 {
        declare_rows(cx, axis, &["parts"])?;
    }
    cx.set_joined(axis);
    cx.set_shape("y", with_dim(first.shape(), axis, total))
}

fn concat_back(op: &Concat, g: &mut Graph, back: &mut Backward) -> Result<()> {
    let gradient = back.gradient("y")?;
    let axis = normalize_axis(op.axis, g.info(gradient)?.rank())?;
    let (mut start, mut gradients) = (0, Vec::new());
    for part in back.inputs("parts")? {
        let end = start + g.info(part)?.dim(axis)?;
        let shape = g.shape(part)?;
        gradients.push(if start == end {
            zeros(g, gradient, &shape)?
        } else {
            slice(g, gradient, axis, start..end)?
        });
        start = end;
    }
    back.set_all("parts", gradients)
}
