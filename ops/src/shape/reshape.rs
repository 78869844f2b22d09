//! Views that keep the order of the elements.

use opweave::prelude::*;
use opweave::tensor::{broadcast_shapes, normalize_axis};

use super::samples;
use crate::ONNX;
use crate::compose::arguments::{distinct_axes, product, size, sizes};
use crate::compose::shape as compose;

/// Its input, unchanged: a tensor, a sequence or an optional.
#[op(domain = ONNX, since = [1, 13, 14, 16, 19, 21, 23, 24, 25], view, grad = pass_back)]
pub fn identity(x: &Layout) -> Result<Layout> {
    Ok(x.clone())
}

/// The same elements under another shape.
#[op(domain = ONNX, since = [5, 13, 14, 19, 21, 23, 24, 25], view, grad = reshape_back, samples = samples::reshape)]
pub fn reshape(
    x: &Layout,
    /// One dimension may be -1, to take whatever is left.
    shape: Known<i64>,
    /// Whether a 0 in `shape` means 0, and not the input's dimension on that axis.
    #[attr(default = false)]
    allowzero: bool,
) -> Result<Layout> {
    let (asked, mut dims, mut open) = (shape.as_slice(), Shape::new(), None);
    for (axis, &dim) in asked.iter().enumerate() {
        dims.push(match dim {
            -1 => {
                ensure!(open.replace(axis).is_none(), Shape: "the shape {asked:?} has more than one -1");
                1
            }
            0 if !allowzero => {
                ensure!(axis < x.rank(), Shape: "the 0 in {asked:?} stands for axis {axis}, which {:?} lacks", x.shape());
                x.shape()[axis]
            }
            _ => size("shape", dim)?,
        });
    }
    if let Some(axis) = open {
        let rest = product(&dims);
        let fits = rest != 0 && x.len().is_multiple_of(rest);
        ensure!(fits, Shape: "no single value for the -1 in {asked:?} fits the shape {:?}", x.shape());
        dims[axis] = x.len() / rest;
    }
    x.reshape(&dims)
}

/// A matrix, whose rows are the axes before `axis` and whose columns are the others.
#[op(domain = ONNX, since = [1, 9, 11, 13, 21, 23, 24, 25], view, grad = reshape_back)]
pub fn flatten(x: &Layout, #[attr(default = 1)] axis: i64) -> Result<Layout> {
    let axis = if axis == x.rank() as i64 { x.rank() } else { normalize_axis(axis, x.rank())? };
    let (rows, columns) = x.shape().split_at(axis);
    x.reshape(&[product(rows), product(columns)])
}

/// Removes axes of size 1: those listed, or else all.
#[op(
    domain = ONNX, since = [13, 21, 23, 24, 25], view, grad = reshape_back, samples = samples::squeeze,
    opsets = squeeze_opsets, convert = convert_squeeze,
)]
pub fn squeeze(x: &Layout, axes: Option<Known<i64>>) -> Result<Layout> {
    let dims = x.shape();
    let removed = match axes {
        Some(axes) => axes.iter().map(|&axis| normalize_axis(axis, x.rank())).collect::<Result<Vec<_>>>()?,
        None => (0..x.rank()).filter(|&axis| dims[axis] == 1).collect(),
    };
    if let Some(axis) = removed.iter().find(|&&axis| dims[axis] != 1) {
        bail!(Shape: "axis {axis} of {dims:?} cannot be removed, as its size is not 1");
    }
    x.reshape(&(0..x.rank()).filter(|axis| !removed.contains(axis)).map(|axis| dims[axis]).collect::<Shape>())
}

/// An empty list names no axis, but onnxruntime takes it for all of them.
fn squeeze_opsets(_: &Squeeze, g: &Graph, node: &Exported) -> Result<Opsets> {
    Ok(if has_empty_axes(g, node)? { Opsets::Never } else { Opsets::All })
}

fn convert_squeeze(_: &Squeeze, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    ensure!(has_empty_axes(g, node)?, Unsupported: "it has no other form");
    Ok(vec![node.input("x")?])
}

fn has_empty_axes(g: &Graph, node: &Exported) -> Result<bool> {
    Ok(node.optional_input("axes")?.is_some_and(|axes| g.info(axes).is_ok_and(TensorInfo::is_empty)))
}

/// Removes axes of size 1: those listed, or else all.
#[op(domain = ONNX, name = "Squeeze", since = [1, 11], composite)]
fn squeeze_v1(g: &mut Graph, x: Value, #[attr] axes: Option<&[i64]>) -> Result<Value> {
    let axes = axes.filter(|axes| !axes.is_empty()).map(|axes| g.vector(axes));
    Squeeze.apply(g, x, axes)
}

/// Adds axes of size 1, at the listed positions of the result.
#[op(domain = ONNX, since = [13, 21, 23, 24, 25], view, grad = reshape_back, samples = samples::unsqueeze)]
pub fn unsqueeze(x: &Layout, axes: Known<i64>) -> Result<Layout> {
    let mut added = distinct_axes(Some(axes.as_slice()), x.rank() + axes.len())?;
    added.sort_unstable();
    let mut dims = Shape::from(x.shape());
    added.into_iter().for_each(|axis| dims.insert(axis, 1));
    x.reshape(&dims)
}

/// Adds axes of size 1, at the listed positions of the result.
#[op(domain = ONNX, name = "Unsqueeze", since = [1, 11], composite, samples = samples::unsqueeze_v1)]
pub(super) fn unsqueeze_v1(g: &mut Graph, x: Value, #[attr] axes: &[i64]) -> Result<Value> {
    let axes = g.vector(axes);
    Unsqueeze.apply(g, x, axes)
}

/// Broadcasts a tensor against a shape.
#[op(domain = ONNX, since = [8, 13], view, grad = pass_back, samples = samples::expand)]
pub fn expand(x: &Layout, shape: Known<i64>) -> Result<Layout> {
    x.broadcast_to(&broadcast_shapes(x.shape(), &sizes("shape", &shape)?)?)
}

fn pass_back<Op>(_: &Op, _: &mut Graph, back: &mut Backward) -> Result<()> {
    back.set("x", back.gradient("output")?)
}

fn reshape_back<Op>(_: &Op, g: &mut Graph, back: &mut Backward) -> Result<()> {
    let shape = g.shape(back.input("x")?)?;
    back.set("x", compose::reshape(g, back.gradient("output")?, &shape)?)
}
