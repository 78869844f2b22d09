//! Convolutions of quantised images.

use opweave::prelude::*;

use super::standard::convolve_channels_first;
use super::{AutoPad, Channels, WindowAttributes};
use crate::compose::layers::{channels_first, channels_last, narrow};
use crate::compose::math::cast;
use crate::compose::shape::reshape;
use crate::integer::{ByteConv, SumInputs};
use crate::linear::{as_list, centred, requantizing_factors, round_steps, widen_scaled};
use crate::sampling::samples;
use crate::{GRAPHCORE, Mul, ONNX};

/// The exact convolution of bytes less their zero points, of which `w` can have one for each filter.
#[op(domain = ONNX, since = 10, composite, types(X = [u8, i8], W = [u8, i8]), samples = integer_samples)]
pub fn conv_integer<X: Int, W: Int>(
    g: &mut Graph,
    x: Value<X>,
    w: Value<W>,
    x_zero_point: Option<Value<X>>,
    w_zero_point: Option<Value<W>>,
    #[attr(default = AutoPad::NotSet)] auto_pad: AutoPad,
    #[attr] dilations: Option<&[usize]>,
    #[attr(default = 1)] group: usize,
    #[attr] kernel_shape: Option<&[usize]>,
    #[attr] pads: Option<&[usize]>,
    #[attr] strides: Option<&[usize]>,
) -> Result<Value<i32>> {
    let attributes = WindowAttributes { auto_pad, kernel_shape, strides, dilations, pads };
    let zeros = [x_zero_point.map(Value::erase), w_zero_point.map(Value::erase)];
    convolve_bytes(g, SumInputs::new([x.erase(), w.erase()], zeros), attributes, group)?.typed(g)
}

/// The convolution of quantised images with quantised filters, plus a bias, quantised again.
#[op(domain = ONNX, since = 10, composite, types(X = [u8, i8], W = [u8, i8]), samples = linear_samples)]
pub fn q_linear_conv<X: Int, W: Int>(
    g: &mut Graph,
    x: Value<X>,
    x_scale: Value<f32>,
    x_zero_point: Value<X>,
    w: Value<W>,
    w_scale: Value<f32>,
    w_zero_point: Value<W>,
    y_scale: Value<f32>,
    y_zero_point: Value,
    b: Option<Value<i32>>,
    #[attr(default = AutoPad::NotSet)] auto_pad: AutoPad,
    #[attr] dilations: Option<&[usize]>,
    #[attr(default = 1)] group: usize,
    #[attr] kernel_shape: Option<&[usize]>,
    #[attr] pads: Option<&[usize]>,
    #[attr] strides: Option<&[usize]>,
) -> Result<Value> {
    let attributes = WindowAttributes { auto_pad, kernel_shape, strides, dilations, pads };
    let zeros = [Some(x_zero_point.erase()), Some(w_zero_point.erase())];
    let factors = requantizing_factors(g, [x_scale, w_scale, y_scale].map(Value::erase))?;
    let inputs = SumInputs {
        bias: b.map(Value::erase),
        scales: Some(factors),
        ..SumInputs::new([x.erase(), w.erase()], zeros)
    };
    let steps = convolve_bytes(g, inputs, attributes, group)?;
    round_steps(g, steps, y_zero_point)
}

/// The convolution of 8-bit floats, times 2 to the power `log2_scale`, which is from -32 to 31.
#[op(
    domain = GRAPHCORE, composite, samples = scaled_samples,
    types(X = [F8E4M3Fnuz, F8E5M2Fnuz], W = [F8E4M3Fnuz, F8E5M2Fnuz]),
)]
pub fn conv_pow2_scaled<X: Element, W: Element>(
    g: &mut Graph,
    x: Value<X>,
    w: Value<W>,
    #[shape()] log2_scale: Value<i32>,
    #[attr(default = AutoPad::NotSet)] auto_pad: AutoPad,
    #[attr] dilations: Option<&[usize]>,
    #[attr(default = 1)] group: usize,
    #[attr] kernel_shape: Option<&[usize]>,
    #[attr] pads: Option<&[usize]>,
    #[attr] strides: Option<&[usize]>,
) -> Result<Value<f16>> {
    let attributes = WindowAttributes { auto_pad, kernel_shape, strides, dilations, pads };
    let [x, w] = widen_scaled(g, [x.erase(), w.erase()], log2_scale)?;
    let y = convolve_channels_first(g, x, w, None, attributes, group)?;
    narrow(g, y)
}

/// The exact sums, or with scales, those times the scales in `f32`. The channels come first.
fn convolve_bytes(
    g: &mut Graph,
    inputs: SumInputs,
    attributes: WindowAttributes<'_>,
    groups: usize,
) -> Result<Value> {
    let SumInputs { factors: [x, w], zeros: [x_zero, w_zero], bias, scales, .. } = inputs;
    let count = x_zero.map_or(Ok(1), |zero| g.info(zero).map(TensorInfo::len))?;
    ensure!(count == 1, Shape: "the input must have one zero point, but has {count}");
    let (input, weights) = (g.shape(x)?, g.shape(w)?);
    let channels = Channels::of(&weights, groups)?;
    let window = attributes.over(&input, &weights[2..], false)?;
    channels.check_input(input[1])?;
    if window.planar().is_some() && !g.info(w)?.is_empty() {
        let (x, w) = (channels_last(g, x)?, reshape(g, w, &[weights[0], weights[1] * window.taps()])?);
        let [x_zero, w_zero, scales] =
            [x_zero, w_zero, scales].map(|list| list.map(|list| as_list(g, list)).transpose());
        let inputs = SumInputs { bias, scales: scales?, ..SumInputs::new([x, w], [x_zero?, w_zero?]) };
        let to = if inputs.scales.is_some() { DataType::F32 } else { DataType::I32 };
        let y = inputs.apply(g, ByteConv { window, groups, to, grid: None })?;
        return channels_first(g, y);
    }

    let w_zero = w_zero.map(|zero| per_filter(g, zero, weights.len())).transpose()?;
    let (x, w) = (centred(g, x, x_zero, DataType::I32)?, centred(g, w, w_zero, DataType::I32)?);
    let sums = convolve_channels_first(g, x, w, bias, attributes, groups)?;
    let Some(scales) = scales else { return Ok(sums) };
    let count = g.info(scales)?.len();
    ensure!(count == 1 || count == weights[0], Shape: "there are {count} scales for {} filters", weights[0]);
    let (sums, scales) = (cast(g, sums, DataType::F32)?, per_filter(g, scales, weights.len() - 1)?);
    Mul.apply(g, sums, scales)
}

/// The values along the first of `rank` axes.
fn per_filter(g: &mut Graph, values: Value, rank: usize) -> Result<Value> {
    let mut shape = vec![1; rank.max(1)];
    shape[0] = g.info(values)?.len();
    reshape(g, values, &shape)
}

samples! {
    integer_samples: ConvInteger::default() => random([1, 2, 3, 3]).random([3, 2, 2, 2]).random([1]).random([3]);
    linear_samples:
        QLinearConv::default() => random([1, 2, 3]).input([0.5_f32]).random([1]).random([2, 2, 2])
            .input([0.25_f32, 1.0]).random([2]).input([8.0_f32]).input([100_u8]).input([5_i32, -70]);
    scaled_samples: ConvPow2Scaled::default() => random([1, 2, 3]).random([2, 2, 2]).input(Tensor::scalar(-2));
}
