//! Growing and cropping a tensor at its edges.

use opweave::prelude::*;

use super::samples;
use crate::ONNX;
use crate::compose::arguments::{distinct_axes, known_ints, sizes, with_dim};
use crate::compose::math::scalar_like;
use crate::compose::shape::{self as compose, expand, gather, reshape, slice, zeros};
use crate::compose::table::table;
use crate::export::number_like;

/// What `Pad` puts beyond an edge.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PadMode {
    /// One value.
    Constant,
    /// The mirror image of the data, without the edge itself.
    Reflect,
    /// The nearest element.
    Edge,
    /// The data from the opposite end.
    Wrap,
}

/// Adds elements before and after each of `axes`. A negative amount removes them, before any are added.
#[op(domain = ONNX, since = [11, 13, 18, 19, 21, 23, 24, 25], composite, samples = samples::pad, opsets = pad_opsets)]
pub fn pad(
    g: &mut Graph,
    mut x: Value,
    /// The amount before each axis, and then the amount after each.
    #[known]
    pads: Value<i64>,
    constant_value: Option<Value>,
    #[known] axes: Option<Value>,
    #[attr(default = PadMode::Constant)] mode: PadMode,
) -> Result<Value> {
    let (pads, shape) = (known_ints(g, pads)?, g.shape(x)?);
    let axes = distinct_axes(axes.map(|axes| known_ints(g, axes)).transpose()?.as_deref(), shape.len())?;
    ensure!(pads.len() == 2 * axes.len(), Shape: "`pads` is {pads:?}, but it must hold two amounts for each of {} axes", axes.len());
    let fill = match constant_value {
        Some(value) if !g.info(value)?.is_empty() => reshape(g, value, &[])?,
        _ => zeros(g, x, &[])?,
    };
    ensure!(g.dtype(fill)? == g.dtype(x)?, Type: "`constant_value` must have the type of `x`, {:?}", g.info(x)?);
    // Inner axes go first: their copies are the slower, and are then made on less data.
    let mut amounts: Vec<_> =
        axes.iter().enumerate().map(|(i, &axis)| (axis, [pads[i], pads[axes.len() + i]])).collect();
    amounts.sort_unstable();
    for &(axis, amounts) in amounts.iter().rev().filter(|(_, amounts)| *amounts != [0, 0]) {
        x = pad_axis(g, x, axis, amounts, mode, fill)?;
    }
    Ok(x)
}

fn pad_opsets(op: &Pad, _: &Graph, _: &Exported) -> Result<Opsets> {
    Ok(if op.mode == PadMode::Wrap { Opsets::since(19) } else { Opsets::Own })
}

fn pad_axis(
    g: &mut Graph,
    x: Value,
    axis: usize,
    amounts: [i64; 2],
    mode: PadMode,
    fill: Value,
) -> Result<Value> {
    let shape = g.shape(x)?;
    let dim = shape[axis];
    let Ok(len) = usize::try_from(dim as i128 + i128::from(amounts[0]) + i128::from(amounts[1])) else {
        bail!(Shape: "axis {axis} has the size {dim}, so it cannot be padded by {amounts:?}");
    };
    let [front, back] = amounts.map(|amount| amount.min(0).unsigned_abs() as usize);
    let kept = dim.saturating_sub(front).saturating_sub(back);
    if kept == 0 {
        ensure!(mode == PadMode::Constant || len == 0, Shape: "axis {axis} has no elements left to repeat");
        return expand(g, fill, &with_dim(&shape, axis, len));
    }
    let x = slice(g, x, axis, front..front + kept)?;
    if mode == PadMode::Constant || len == kept {
        return compose::pad(g, x, axis, amounts.map(|amount| amount.max(0) as usize), Some(fill));
    }
    let (before, last) = (amounts[0].max(0), kept as i64 - 1);
    let sources = table(g, &[len], |i| match (mode, i as i64 - before) {
        (PadMode::Wrap, at) => at.rem_euclid(last + 1),
        (PadMode::Reflect, at) if last > 0 => last - (at.rem_euclid(2 * last) - last).abs(),
        (_, at) => at.clamp(0, last),
    })?;
    gather(g, x, axis, sources)
}

/// Adds elements before and after each axis. A negative amount removes them.
#[op(domain = ONNX, name = "Pad", since = 2, composite, samples = samples::pad_v2, convert = convert_pad)]
pub(super) fn pad_v2<T: Float>(
    g: &mut Graph,
    x: Value<T>,
    #[attr] pads: &[i64],
    #[attr(default = PadMode::Constant)] mode: PadMode,
    #[attr(default = 0.0)] value: f32,
) -> Result<Value<T>> {
    let (pads, value) = (g.vector(pads), scalar_like(g, x.erase(), value.into())?);
    Ok(Pad { mode }.apply(g, x.erase(), pads, Some(value), None)?.assume())
}

fn convert_pad(op: &PadV2, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    let x = node.input("x")?;
    let pads = g.vector(&op.pads);
    let value = if op.value.to_bits() == 0 { None } else { Some(number_like(g, x, op.value.into())?) };
    Ok(vec![Pad { mode: op.mode }.apply(g, x, pads, value, None)?])
}

/// Crops each of `axes` to a given size, or pads it with zeros, keeping the data in the middle.
#[op(domain = ONNX, since = 18, composite, types(I = [i64, i32]), samples = samples::center_crop_pad)]
pub fn center_crop_pad<I: Int>(
    g: &mut Graph,
    mut x: Value,
    #[known] shape: Value<I>,
    #[attr] axes: Option<&[i64]>,
) -> Result<Value> {
    let (old, new) = (g.shape(x)?, sizes("shape", &known_ints(g, shape)?)?);
    let axes = distinct_axes(axes, old.len())?;
    ensure!(new.len() == axes.len(), Shape: "`shape` is {new}, but it must hold a size for each of {} axes", axes.len());
    for (axis, &len) in axes.into_iter().zip(&new) {
        let (gap, half) = (len.abs_diff(old[axis]), len.abs_diff(old[axis]) / 2);
        x = if len < old[axis] {
            slice(g, x, axis, half..half + len)?
        } else {
            compose::pad(g, x, axis, [half, gap - half], None)?
        };
    }
    Ok(x)
}
