//! Turning indices into indicator vectors.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::locate::from_front;
use super::samples;
use crate::ONNX;
use crate::compose::arguments::{product, single};
use crate::shape::blocks::copy_run;

/// Adds an axis of size `depth`, which holds `values[1]` at each index and `values[0]` elsewhere.
///
/// A negative index counts from the end, and one out of range selects nothing.
#[op(domain = ONNX, since = [9, 11, 28], infer = infer_one_hot, samples = samples::one_hot, checks_first)]
pub fn one_hot<I: Number>(
    indices: In<I>,
    _depth: Known<Any>,
    #[shape(2)] values: In<Any>,
    #[attr(default = -1)] axis: i64,
    mut y: Out<Any>,
) -> Result<()> {
    let axis = normalize_axis(axis, y.shape().len())?;
    let (depth, inner) = (y.shape()[axis], product(&y.shape()[axis + 1..]));
    let ((off, on), y) = (values.bytes().split_at(values.element_size()), y.bytes_mut());
    fill(y, off);
    for (i, index) in indices.iter().enumerate() {
        let at = from_front(index.to_f64() as i64, depth);
        if at < depth {
            copy_run(&mut y[((i / inner * depth + at) * inner + i % inner) * on.len()..][..on.len()], on);
        }
    }
    Ok(())
}

fn fill(bytes: &mut [u8], element: &[u8]) {
    bytes.chunks_exact_mut(element.len()).for_each(|slot| copy_run(slot, element));
}

fn infer_one_hot(op: &OneHot, cx: &mut Infer) -> Result<()> {
    let depth = single("depth", &cx.known_tensor("depth")?.to_f64s()?)?;
    ensure!(depth >= 0.0, "`depth` cannot be {depth}");
    let mut shape = Shape::from(cx.shape("indices")?);
    shape.insert(normalize_axis(op.axis, shape.len() + 1)?, depth as usize);
    cx.set_info("y", cx.info("values")?.with_shape(shape))
}
