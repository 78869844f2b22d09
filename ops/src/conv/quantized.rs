//! Convolutions of quantised images.

use opweave::prelude::*;

use super::standard::convolve_channels_first;
use super::{AutoPad, WindowAttributes};
use crate::compose::layers::narrow;
use crate::compose::shape::reshape;
use crate::linear::{centred, requantize, widen_scaled};
use crate::sampling::samples;
use crate::{GRAPHCORE, ONNX};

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
    convolve_exactly(g, [x.erase(), w.erase()], zeros, None, attributes, group)?.typed(g)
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
    let sums = convolve_exactly(g, [x.erase(), w.erase()], zeros, b.map(Value::erase), attributes, group)?;
    let w_scale = per_filter(g, w_scale.erase(), g.info(sums)?.rank() - 1)?;
    requantize(g, sums, [x_scale.erase(), w_scale, y_scale.erase()], y_zero_point)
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

fn convolve_exactly(
    g: &mut Graph,
    [x, w]: [Value; 2],
    [x_zero, w_zero]: [Option<Value>; 2],
    bias: Option<Value>,
    attributes: WindowAttributes<'_>,
    groups: usize,
) -> Result<Value> {
    let count = x_zero.map_or(Ok(1), |zero| g.info(zero).map(TensorInfo::len))?;
    ensure!(count == 1, Shape: "the input must have one zero point, but has {count}");
    let rank = g.info(w)?.rank();
    let w_zero = w_zero.map(|zero| per_filter(g, zero, rank)).transpose()?;
    let (x, w) = (centred(g, x, x_zero, DataType::I32)?, centred(g, w, w_zero, DataType::I32)?);
    convolve_channels_first(g, x, w, bias, attributes, groups)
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
