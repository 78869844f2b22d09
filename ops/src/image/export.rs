//! How `Resize` and its forerunners move between opsets.

use opweave::prelude::*;

use super::upsample::ResizeV10;
use super::{CoordinateMode, Interpolation, NearestMode, Resize, Upsample};
use crate::{Max, Min};

/// Opset 13 dropped one mode, and has a node leave out the one of `scales` and `sizes` that it does not use.
pub(super) fn resize_opsets(op: &Resize, _: &Graph, node: &Exported) -> Result<Opsets> {
    let has_both = node.optional_input("scales")?.is_some() && node.optional_input("sizes")?.is_some();
    Ok(match op.coordinate_transformation_mode {
        CoordinateMode::HalfPixelSymmetric if has_both => Opsets::Never,
        CoordinateMode::HalfPixelSymmetric => Opsets::since(19),
        CoordinateMode::TfHalfPixelForNn => Opsets::Within(11..=12),
        _ if has_both => Opsets::Within(11..=12),
        _ => Opsets::Own,
    })
}

pub(super) fn convert_resize(old: &Resize, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    let mut op = old.clone();
    let is_dropped = op.coordinate_transformation_mode == CoordinateMode::TfHalfPixelForNn;
    if is_dropped {
        // Its positions are half an element later, which another rounding makes up for.
        op.coordinate_transformation_mode = CoordinateMode::HalfPixel;
        op.nearest_mode = match (op.mode, op.nearest_mode) {
            (Interpolation::Nearest, NearestMode::Floor) => NearestMode::RoundPreferCeil,
            (Interpolation::Nearest, NearestMode::RoundPreferFloor) => NearestMode::Ceil,
            _ => bail!(Unsupported: "no later opset has `tf_half_pixel_for_nn` with these modes"),
        };
    }
    let mut inputs = node.inputs().to_vec();
    if let [_, _, scales @ Some(_), sizes @ Some(_)] = &mut inputs[..] {
        let has_sizes = sizes.is_some_and(|sizes| !g.info(sizes).is_ok_and(TensorInfo::is_empty));
        *(if has_sizes { scales } else { sizes }) = None;
    }
    ensure!(is_dropped || inputs != node.inputs(), Unsupported: "it has no other form");
    Ok(g.apply(op, &inputs, 1)?.into_vec())
}

/// Opset 10 rounds up on the axes that shrink and down on the others, which takes a node for each.
pub(super) fn convert_resize_v10(op: &ResizeV10, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    let x = node.input("x")?;
    let scales = node.input("scales")?;
    let known = g.constant_of(scales).and_then(Tensor::data::<f32>);
    let only_grows = known.is_ok_and(|scales| scales.iter().all(|&scale| scale >= 1.0));
    if only_grows || op.mode != Interpolation::Nearest {
        return Ok(vec![from_corner(g, x, scales, op.mode, NearestMode::Floor)?]);
    }
    let limited = [Some(scales), Some(g.scalar(1.0_f32).erase())];
    let shrinking = g.apply(Min, &limited, 1)?[0];
    let growing = g.apply(Max, &limited, 1)?[0];
    let shrunk = from_corner(g, x, shrinking, op.mode, NearestMode::Ceil)?;
    Ok(vec![from_corner(g, shrunk, growing, op.mode, NearestMode::Floor)?])
}

pub(super) fn convert_upsample(op: &Upsample, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    Ok(vec![from_corner(g, node.input("x")?, node.input("scales")?, op.mode, NearestMode::Floor)?])
}

/// Resizes with positions that are measured from the corner of the first element.
pub(super) fn from_corner(
    g: &mut Graph,
    x: Value,
    scales: Value,
    mode: Interpolation,
    nearest_mode: NearestMode,
) -> Result<Value> {
    let coordinate_transformation_mode = CoordinateMode::Asymmetric;
    let op = Resize { mode, nearest_mode, coordinate_transformation_mode, ..Resize::default() };
    Ok(g.apply(op, &[Some(x), None, Some(scales)], 1)?[0])
}
