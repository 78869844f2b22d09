//! Ops that early versions of ONNX had and onnxruntime still runs, and its own copies between devices.
//!
//! Each is built from standard ops, which is also how it is exported.

use opweave::prelude::*;

use crate::export::unchanged;
use crate::sampling::samples;
use crate::{Expr, ONNX, Reshape, Slice, ThresholdedRelu, formula};

/// `alpha * x + beta`.
#[op(domain = ONNX, until = 9, composite)]
fn affine<T: Float>(
    x: Expr<T>,
    #[attr(default = 1.0)] alpha: f32,
    #[attr(default = 0.0)] beta: f32,
) -> Expr<T> {
    x * alpha + beta
}

/// `scale * x`.
#[op(domain = ONNX, until = 9, composite)]
fn scale<T: Float>(x: Expr<T>, #[attr(default = 1.0)] scale: f32) -> Expr<T> {
    x * scale
}

/// `alpha * tanh(beta * x)`.
#[op(domain = ONNX, until = 9, composite)]
fn scaled_tanh<T: Float>(x: Expr<T>, #[attr] alpha: f32, #[attr] beta: f32) -> Expr<T> {
    (x * beta).tanh() * alpha
}

/// `alpha * ln(1 + exp(beta * x))`.
#[op(domain = ONNX, until = 9, composite)]
fn parametric_softplus<T: Float>(x: Expr<T>, #[attr] alpha: f32, #[attr] beta: f32) -> Expr<T> {
    (x * beta).softplus() * alpha
}

/// `ThresholdedRelu` from before it was standard.
#[op(domain = ONNX, name = "ThresholdedRelu", composite, opsets = unchanged)]
fn thresholded_relu_v1<T: Float>(x: Expr<T>, #[attr(default = 1.0)] alpha: f32) -> Expr<T> {
    ThresholdedRelu { alpha }.of(x)
}

/// Multiplies a batch of images by `scale`, and adds a bias to each channel.
#[op(domain = ONNX, until = 9, composite, samples = scalings)]
fn image_scaler<T: Float>(
    g: &mut Graph,
    #[shape(_, _, _, _)] x: Value<T>,
    #[attr(default = &[])] bias: &[f32],
    #[attr(name = "scale", default = 1.0)] factor: f32,
) -> Result<Value<T>> {
    if bias.is_empty() {
        return formula(g, || Expr::from(x) * factor);
    }
    if let Ok(shape) = g.shape(x) {
        ensure!(shape[1] == bias.len(), Shape: "`bias` has {} values, but the images have {} channels", bias.len(), shape[1]);
    }
    let bias = Tensor::new([bias.len(), 1, 1], bias)?;
    formula(g, || Expr::from(x) * factor + Expr::<f32>::constant(bias).cast())
}

/// Cuts a rectangle out of each image of a batch.
#[op(domain = ONNX, until = 9, composite, samples = crops)]
fn crop(
    g: &mut Graph,
    #[shape(_, _, _, _)] x: Value,
    /// What to remove on the left, at the top, on the right and at the bottom.
    #[attr]
    border: &[u32],
    /// The height and the width to keep, in place of the last two borders.
    #[attr(default = &[])]
    scale: &[u32],
) -> Result<Value> {
    let Ok([left, top, right, bottom]) = <[u32; 4]>::try_from(border).map(|border| border.map(i64::from))
    else {
        bail!(Attribute: "`border` is {border:?}, but must hold four sizes");
    };
    let before = |border: i64| if border == 0 { i64::MAX } else { -border };
    // Where the rectangle ends, and how large the image must be for it.
    let (ends, needed) = match *scale {
        [] => ([before(bottom), before(right)], [top + bottom, left + right]),
        [height, width] => {
            let ends = [top + i64::from(height), left + i64::from(width)];
            (ends, ends)
        }
        _ => bail!(Attribute: "`scale` is {scale:?}, but must hold a height and a width"),
    };
    if let Ok(shape) = g.shape(x) {
        let fits = needed[0] as usize <= shape[2] && needed[1] as usize <= shape[3];
        ensure!(fits, Shape: "it needs images of at least {needed:?}, but the input is {shape}");
    }
    let [starts, ends, axes] = [[top, left], ends, [2, 3]].map(|list| g.vector(list));
    Slice.apply(g, x, starts, ends, Some(axes), None)
}

/// `Slice` with its bounds as inputs, from before `Slice` had them.
#[op(domain = ONNX, until = 9, composite, samples = slices)]
fn dynamic_slice(
    g: &mut Graph,
    x: Value,
    #[known] starts: Value,
    #[known] ends: Value,
    #[known] axes: Option<Value>,
) -> Result<Value> {
    Ok(g.apply(Slice, &[Some(x), Some(starts), Some(ends), axes], 1)?[0])
}

/// The form whose shape is an attribute.
#[op(domain = ONNX, name = "Reshape", composite, samples = reshapes)]
fn reshape_v1(
    g: &mut Graph,
    x: Value,
    #[attr] shape: &[i64],
    /// A hint about memory, which changes no result.
    #[attr]
    _consumed_inputs: Option<&[i64]>,
) -> Result<Value> {
    let shape = g.vector(shape);
    Reshape { allowzero: false }.apply(g, x, shape)
}

/// Its input. onnxruntime puts it in a model that it has optimised for another device.
#[op(domain = ONNX, composite)]
fn memcpy_from_host(x: Expr) -> Expr {
    x
}

/// Its input. onnxruntime puts it in a model that it has optimised for another device.
#[op(domain = ONNX, composite)]
fn memcpy_to_host(x: Expr) -> Expr {
    x
}

samples! {
    scalings: ImageScaler { bias: vec![1.0, -2.0], factor: 0.5 } => random([1, 2, 2, 3]);
    crops: Crop { border: vec![1, 0, 0, 1], scale: Vec::new() } => random([1, 2, 3, 3]);
    slices: DynamicSlice => random([4, 2]).input([1_i64]).input([3_i64]).absent();
    reshapes: ReshapeV1 { shape: vec![0, -1], consumed_inputs: None } => random([2, 3, 2]);
}
