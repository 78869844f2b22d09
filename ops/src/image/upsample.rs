//! The forerunners of `Resize`, which measure positions from the corner of the first element.

use opweave::prelude::*;

use super::export::{convert_resize_v10, convert_upsample, from_corner};
use super::filter::PlanarInterpolation;
use super::{Interpolation, NearestMode, samples};
use crate::ONNX;

/// Scales each axis by a factor.
#[op(
    domain = ONNX, name = "Resize", since = 10, composite, samples = samples::resize_v10,
    convert = convert_resize_v10,
)]
pub(super) fn resize_v10(
    g: &mut Graph,
    x: Value,
    #[known] scales: Value<f32>,
    #[attr(default = Interpolation::Nearest)] mode: Interpolation,
) -> Result<Value> {
    let scales = g.constant_of(scales)?.data::<f32>()?.to_vec();
    if mode != Interpolation::Nearest {
        return scale(g, x, &scales, mode, NearestMode::Floor);
    }
    // This version rounds up on the axes that shrink, and down on the others.
    let limited =
        |limit: fn(f32, f32) -> f32| scales.iter().map(|&scale| limit(scale, 1.0)).collect::<Vec<_>>();
    let shrunk = scale(g, x, &limited(Arith::minimum), mode, NearestMode::Ceil)?;
    scale(g, shrunk, &limited(Arith::maximum), mode, NearestMode::Floor)
}

/// Enlarges each axis by a factor. `Resize` has replaced it.
#[op(domain = ONNX, since = 9, until = 9, composite, samples = samples::upsample, convert = convert_upsample)]
pub fn upsample(
    g: &mut Graph,
    x: Value,
    #[known] scales: Value<f32>,
    #[attr(default = Interpolation::Nearest)] mode: Interpolation,
) -> Result<Value> {
    let scales = g.constant_of(scales)?.data::<f32>()?.to_vec();
    upsample_v7(g, x, &scales, mode)
}

/// Enlarges each axis by a factor.
#[op(domain = ONNX, name = "Upsample", since = 7, composite, samples = samples::upsample_v7)]
pub(super) fn upsample_v7(
    g: &mut Graph,
    x: Value,
    #[attr] scales: &[f32],
    #[attr(default = Interpolation::Nearest)] mode: Interpolation,
) -> Result<Value> {
    ensure!(
        scales.iter().all(|&scale| scale >= 1.0),
        "the scales are {scales:?}, but each must be at least 1"
    );
    scale(g, x, scales, mode, NearestMode::Floor)
}

/// Enlarges a batch of images.
#[op(domain = ONNX, name = "Upsample", composite, samples = samples::upsample_v1)]
pub(super) fn upsample_v1(
    g: &mut Graph,
    #[shape(_, _, _, _)] x: Value,
    #[attr] height_scale: f32,
    #[attr] width_scale: f32,
    #[attr(default = PlanarInterpolation::Nearest)] mode: PlanarInterpolation,
) -> Result<Value> {
    upsample_v7(g, x, &[1.0, 1.0, height_scale, width_scale], mode.into())
}

fn scale(
    g: &mut Graph,
    x: Value,
    scales: &[f32],
    mode: Interpolation,
    nearest_mode: NearestMode,
) -> Result<Value> {
    let scales = g.vector(scales).erase();
    from_corner(g, x, scales, mode, nearest_mode)
}
