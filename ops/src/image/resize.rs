//! Resizing a tensor, one axis at a time.

use opweave::prelude::*;

use super::export::{convert_resize, resize_opsets};
use super::resample::{Axis, CoordinateMode, NearestMode};
use super::{Interpolation, samples};
use crate::ONNX;
use crate::compose::arguments::{self, distinct_axes};
use crate::compose::math::cast;
use crate::compose::precision::in_floats;
use crate::compose::shape::pad;

/// How `Resize` reads `sizes`.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AspectRatioPolicy {
    /// Each axis gets its size.
    Stretch,
    /// All axes share the largest scale at which none exceeds its size.
    NotLarger,
    /// All axes share the smallest scale at which each reaches its size.
    NotSmaller,
}

/// Resamples a tensor to other dimensions, given by either `scales` or `sizes`.
#[op(
    domain = ONNX, since = [11, 13, 18, 19], composite, samples = samples::resize,
    opsets = resize_opsets, convert = convert_resize,
)]
pub fn resize(
    g: &mut Graph,
    x: Value,
    /// For `tf_crop_and_resize`, the start of the region on each axis and then its end, from 0 to 1.
    #[known]
    roi: Option<Value>,
    #[known] scales: Option<Value<f32>>,
    #[known] sizes: Option<Value<i64>>,
    #[attr(default = Interpolation::Nearest)] mode: Interpolation,
    #[attr(default = CoordinateMode::HalfPixel)] coordinate_transformation_mode: CoordinateMode,
    #[attr(default = NearestMode::RoundPreferFloor)] nearest_mode: NearestMode,
    #[attr(default = -0.75)] cubic_coeff_a: f32,
    /// Whether neighbours beyond an edge are left out, and not replaced by the edge.
    #[attr(default = false)]
    exclude_outside: bool,
    /// The value where `tf_crop_and_resize` reaches outside the input.
    #[attr(default = 0.0)]
    extrapolation_value: f32,
    /// Whether to widen the filter when shrinking, so that every element counts.
    #[attr(default = false)]
    antialias: bool,
    /// The axes that the other inputs describe; by default, all.
    #[attr]
    axes: Option<&[i64]>,
    #[attr(default = AspectRatioPolicy::Stretch)] keep_aspect_ratio_policy: AspectRatioPolicy,
) -> Result<Value> {
    let shape = g.shape(x)?;
    let axes = distinct_axes(arguments::listed(axes), shape.len())?;
    let axes = axes.into_iter().map(|axis| Axis::new(axis, shape[axis], coordinate_transformation_mode));
    let mut axes: Vec<_> = axes.collect();
    match (given(g, scales, "scales", axes.len())?, given(g, sizes, "sizes", axes.len())?) {
        (Some(scales), None) => set_scales(&mut axes, scales.data()?)?,
        (None, Some(sizes)) => {
            set_sizes(&mut axes, &arguments::sizes("sizes", sizes.data()?)?, keep_aspect_ratio_policy)
        }
        _ => bail!("exactly one of `scales` and `sizes` must be given"),
    }
    if coordinate_transformation_mode == CoordinateMode::TfCropAndResize
        && let Some(roi) = given(g, roi, "roi", 2 * axes.len())?
    {
        let (roi, count) = (roi.to_f64s()?, axes.len());
        ensure!(roi.iter().all(|edge| edge.is_finite()), "`roi` is {roi:?}, but it must be finite");
        axes.iter_mut().enumerate().for_each(|(i, axis)| axis.region = [roi[i], roi[count + i]]);
    }
    axes.retain(|axis| !axis.is_unchanged());
    // Outer axes move whole rows, which is fast, so inner ones get their turn while the tensor is smallest.
    axes.sort_by_key(
        |axis| if axis.to < axis.from { (0, axis.index) } else { (1, shape.len() - axis.index) },
    );

    let mut y = if mode == Interpolation::Nearest {
        axes.iter().try_fold(x, |x, axis| axis.pick(g, x, nearest_mode))?
    } else {
        in_floats(g, x, |g, x| {
            axes.iter().try_fold(x, |x, axis| {
                axis.blend(g, x, mode, cubic_coeff_a.into(), antialias, exclude_outside)
            })
        })?
    };
    for axis in &axes {
        let inside = axis.inside()?;
        if inside.len() < axis.to {
            let fill = g.scalar(extrapolation_value).erase();
            let fill = cast(g, fill, g.dtype(x)?)?;
            y = pad(g, y, axis.index, [inside.start, axis.to - inside.end], Some(fill))?;
        }
    }
    Ok(y)
}

/// An input of `len` values. Exporters write an empty one where they mean none.
fn given<'g, T>(g: &'g Graph, input: Option<Value<T>>, name: &str, len: usize) -> Result<Option<&'g Tensor>> {
    let tensor = input.map(|input| g.constant_of(input)).transpose()?.filter(|tensor| !tensor.is_empty());
    let found = tensor.map_or(len, Tensor::len);
    ensure!(found == len, Shape: "`{name}` must hold {len} values, but it holds {found}");
    Ok(tensor)
}

fn set_scales(axes: &mut [Axis], scales: &[f32]) -> Result<()> {
    for (axis, &scale) in axes.iter_mut().zip(scales) {
        ensure!(
            scale > 0.0 && scale.is_finite(),
            "`scales` is {scales:?}, but each must be positive and finite"
        );
        // Rounding the product as the scale was rounded lets 0.7 of 10 be 7.
        let exact = axis.from as f64 * f64::from(scale);
        axis.to =
            if exact < f64::from(1 << f32::MANTISSA_DIGITS) { exact as f32 as usize } else { exact as usize };
        axis.scale = [scale.into(), 1.0];
    }
    Ok(())
}

fn set_sizes(axes: &mut [Axis], sizes: &[usize], policy: AspectRatioPolicy) {
    for (axis, &size) in axes.iter_mut().zip(sizes) {
        (axis.to, axis.scale) = (size, [size as f64, axis.from as f64]);
    }
    let by_factor = |a: &&Axis, b: &&Axis| a.factor().total_cmp(&b.factor());
    let candidates = axes.iter().filter(|axis| axis.from > 0);
    let leader = match policy {
        AspectRatioPolicy::Stretch => None,
        AspectRatioPolicy::NotLarger => candidates.min_by(by_factor),
        AspectRatioPolicy::NotSmaller => candidates.max_by(by_factor),
    };
    if let Some(scale @ [new, old]) = leader.map(|axis| axis.scale) {
        for axis in axes {
            (axis.to, axis.scale) = ((axis.from as f64 * new / old).round() as usize, scale);
        }
    }
}
