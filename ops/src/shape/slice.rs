//! Views of part of a tensor.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::samples;
use crate::ONNX;
use crate::compose::arguments::{distinct_axes, known_ints, sizes, with_dim};
use crate::compose::shape::{concat, pad, sum_into};
use crate::compose::table::table;

/// Takes every `step`th element from `start` up to `end`, along each of `axes`.
///
/// Negative positions count from the end, and those beyond an axis are moved to its edge.
#[op(domain = ONNX, since = [10, 11, 13], view, types(I = [i64, i32]), grad = slice_back, samples = samples::slice)]
pub fn slice<I: Int>(
    x: &Layout,
    starts: Known<I>,
    ends: Known<I>,
    axes: Option<Known<I>>,
    steps: Option<Known<I>>,
) -> Result<Layout> {
    let widen = |list: Known<I>| list.iter().map(|value| value.to_i64()).collect();
    let cuts = cuts(x.shape(), [Some(starts), Some(ends), axes, steps].map(|list| list.map(widen)))?;
    cuts.iter().try_fold(x.clone(), |x, cut| x.slice(cut.axis, cut.start, cut.len, cut.step))
}

/// Takes the elements from `start` up to `end`, along each of `axes`.
#[op(domain = ONNX, name = "Slice", composite, samples = samples::slice_v1)]
pub(super) fn slice_v1(
    g: &mut Graph,
    x: Value,
    #[attr] starts: &[i64],
    #[attr] ends: &[i64],
    #[attr] axes: Option<&[i64]>,
) -> Result<Value> {
    let (starts, ends, axes) = (g.vector(starts), g.vector(ends), axes.map(|axes| g.vector(axes)));
    Slice.apply(g, x, starts, ends, axes, None)
}

/// What a slice keeps of one axis.
struct Cut {
    axis: usize,
    start: usize,
    len: usize,
    step: isize,
}

fn cuts(shape: &[usize], [starts, ends, axes, steps]: [Option<Vec<i64>>; 4]) -> Result<Vec<Cut>> {
    let (starts, ends) = (starts.unwrap_or_default(), ends.unwrap_or_default());
    let axes = axes.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = steps.unwrap_or_else(|| vec![1; starts.len()]);
    for (name, list) in [("ends", &ends), ("axes", &axes), ("steps", &steps)] {
        ensure!(list.len() == starts.len(), Shape: "`starts` is {starts:?} and `{name}` is {list:?}, but they must be equally long");
    }
    ensure!(!steps.contains(&0), "a step cannot be 0, but `steps` is {steps:?}");
    let cut = |(i, axis): (usize, usize)| {
        let (dim, step) = (shape[axis] as i128, i128::from(steps[i]));
        let place = |at: i64| i128::from(at) + if at < 0 { dim } else { 0 };
        let (start, end) = if step > 0 {
            (place(starts[i]).clamp(0, dim), place(ends[i]).clamp(0, dim))
        } else {
            (place(starts[i]).max(0).min(dim - 1), place(ends[i]).clamp(-1, dim - 1))
        };
        let len = ((end - start) * step.signum()).max(0).unsigned_abs().div_ceil(step.unsigned_abs());
        let step = if len > 1 { step as isize } else { 1 };
        Cut { axis, start: if len > 0 { start as usize } else { 0 }, len: len as usize, step }
    };
    Ok(distinct_axes(Some(&axes), shape.len())?.into_iter().enumerate().map(cut).collect())
}

fn slice_back(_: &Slice, g: &mut Graph, back: &mut Backward) -> Result<()> {
    let list = |name| back.optional_input(name)?.map(|list| known_ints(g, list)).transpose();
    let mut gradient = back.gradient("output")?;
    let shape = g.shape(back.input("x")?)?;
    for Cut { axis, start, len, step } in
        cuts(&shape, [list("starts")?, list("ends")?, list("axes")?, list("steps")?])?
    {
        gradient = if step == 1 {
            pad(g, gradient, axis, [start, shape[axis] - start - len], None)?
        } else {
            let kept = table(g, &[len], |i| start as i64 + i as i64 * step as i64)?;
            sum_into(g, gradient, axis, kept.erase(), &with_dim(&g.shape(gradient)?, axis, shape[axis]))?
        };
    }
    back.set("x", gradient)
}

/// Cuts a tensor along an axis into consecutive parts.
#[op(
    domain = ONNX, since = [13, 18], view, grad = split_back, samples = samples::split,
    opsets = split_opsets, convert = convert_split,
)]
pub fn split(
    x: &Layout,
    /// The size of each part. Without it they are equal.
    split: Option<Known<i64>>,
    #[attr(default = 0)] axis: i64,
    /// The number of parts. If it is given, they need not divide the axis: the last is then smaller.
    #[attr]
    num_outputs: Option<usize>,
    #[outputs] count: usize,
) -> Result<Vec<Layout>> {
    let axis = normalize_axis(axis, x.rank())?;
    let dim = x.shape()[axis];
    let asked = num_outputs.unwrap_or(count);
    ensure!(asked == count, Attribute: "`num_outputs` is {asked}, but the node has {count} outputs");
    let parts = match split.filter(|split| !split.is_empty()) {
        Some(split) => sizes("split", &split)?,
        None => {
            let divides = num_outputs.is_some() || dim.is_multiple_of(count);
            ensure!(divides, Shape: "an axis of size {dim} cannot be cut into {count} equal parts");
            let each = dim.div_ceil(count.max(1));
            (0..count).map(|part| each.min(dim.saturating_sub(part * each))).collect()
        }
    };
    ensure!(parts.len() == count, Shape: "`split` is {parts}, but the node has {count} outputs");
    let total = parts.iter().try_fold(0_usize, |sum, &part| sum.checked_add(part));
    ensure!(total == Some(dim), Shape: "the parts {parts} do not add up to {dim}, the size of axis {axis}");
    let mut end = 0;
    let part = |&len: &usize| {
        end += len;
        x.slice(axis, end - len, len, 1)
    };
    parts.iter().map(part).collect()
}

/// From opset 18 on, a node must give either `split` or `num_outputs`, and not both.
fn split_opsets(op: &Split, g: &Graph, node: &Exported) -> Result<Opsets> {
    Ok(match (given_sizes(g, node)?, op.num_outputs) {
        (None, None) => Opsets::Within(13..=17),
        (None, Some(_)) if node.optional_input("split")?.is_none() => Opsets::Own,
        (Some(_), None) => Opsets::Own,
        (_, Some(_)) => Opsets::Never,
    })
}

fn convert_split(op: &Split, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    let count = node.output_count();
    let sizes = given_sizes(g, node)?;
    let num_outputs = sizes.is_none().then_some(count);
    let differs = num_outputs != op.num_outputs || sizes != node.optional_input("split")?;
    ensure!(differs, Unsupported: "it has no other form");
    Ok(g.apply(Split { axis: op.axis, num_outputs }, &[Some(node.input("x")?), sizes], count)?.into_vec())
}

/// The input `split`, unless it is empty.
fn given_sizes(g: &Graph, node: &Exported) -> Result<Option<Value>> {
    Ok(node.optional_input("split")?.filter(|&split| !g.info(split).is_ok_and(TensorInfo::is_empty)))
}

/// Cuts a tensor along an axis into consecutive parts, of the sizes in `split` or else equal.
#[op(domain = ONNX, name = "Split", since = [2, 11], composite)]
fn split_v2(
    g: &mut Graph,
    x: Value,
    #[attr(default = 0)] axis: i64,
    #[attr] split: Option<&[i64]>,
    #[outputs] count: usize,
) -> Result<Vec<Value>> {
    let split = split.map(|split| g.vector(split).erase());
    Ok(g.apply(Split { axis, num_outputs: None }, &[Some(x), split], count)?.into_vec())
}

fn split_back(op: &Split, g: &mut Graph, back: &mut Backward) -> Result<()> {
    let axis = normalize_axis(op.axis, g.info(back.input("x")?)?.rank())?;
    back.set("x", concat(g, &back.gradients("output")?, axis)?)
}
