//! Ops on tensors that each have one scale and one zero point: the op on floats, between dequantising and quantising.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::MICROSOFT;
use crate::compose::arguments::{distinct_axes, product};
use crate::compose::layers::{channels_first, channels_last};
use crate::compose::math::mean;
use crate::compose::shape::{concat, reshape, zeros};
use crate::sampling::samples;
use crate::{
    Add, AutoPad, AveragePool, DequantizeLinear, GlobalAveragePool, LeakyRelu, Mul, QLinearConv,
    QuantizeLinear, Sigmoid, Softmax, Where,
};

fn check_single<T>(g: &Graph, scale: Value<T>) -> Result<()> {
    ensure!(g.info(scale)?.len() == 1, Shape: "a tensor has one scale, but this is {:?}", g.info(scale)?);
    Ok(())
}

fn floats<T>(g: &mut Graph, x: Value<T>, scale: Value<f32>, zero: Option<Value<T>>) -> Result<Value> {
    check_single(g, scale)?;
    DequantizeLinear::default().apply(g, x.erase(), scale.erase(), Maybe::from(zero.map(Value::erase)))
}

/// Quantises to the type of `like`.
fn bytes<T>(
    g: &mut Graph,
    y: Value,
    scale: Value<f32>,
    zero: Option<Value<T>>,
    like: Value<T>,
) -> Result<Value<T>> {
    check_single(g, scale)?;
    let zero = zero.map_or_else(|| zeros(g, like, &[]), Ok)?;
    Ok(QuantizeLinear::default().apply(g, y, scale.erase(), zero.erase())?.assume())
}

macro_rules! of_two {
    ($($(#[$doc:meta])* $function:ident: $op:ident, $list:ident;)*) => {$(
        $(#[$doc])*
        #[op(domain = MICROSOFT, composite, overridable, types(T = [u8, i8]), samples = $list)]
        pub fn $function<T: Int>(
            g: &mut Graph,
            a: Value<T>,
            a_scale: Value<f32>,
            a_zero_point: Option<Value<T>>,
            b: Value<T>,
            b_scale: Value<f32>,
            b_zero_point: Option<Value<T>>,
            c_scale: Value<f32>,
            c_zero_point: Option<Value<T>>,
        ) -> Result<Value<T>> {
            let (left, right) = (floats(g, a, a_scale, a_zero_point)?, floats(g, b, b_scale, b_zero_point)?);
            let c = $op.apply(g, left, right)?;
            bytes(g, c, c_scale, c_zero_point, a)
        }
    )*};
}

of_two! {
    /// The sum of two quantised tensors, which broadcast together.
    q_linear_add: Add, add_samples;
    /// The product of two quantised tensors, which broadcast together.
    q_linear_mul: Mul, mul_samples;
}

/// `Sigmoid` of a quantised tensor.
#[op(domain = MICROSOFT, composite, overridable, types(T = [u8, i8]), samples = sigmoid_samples)]
pub fn q_linear_sigmoid<T: Int>(
    g: &mut Graph,
    x: Value<T>,
    x_scale: Value<f32>,
    x_zero_point: Option<Value<T>>,
    y_scale: Value<f32>,
    y_zero_point: Option<Value<T>>,
) -> Result<Value<T>> {
    let real = floats(g, x, x_scale, x_zero_point)?;
    let y = Sigmoid.apply(g, real)?;
    bytes(g, y, y_scale, y_zero_point, x)
}

/// `LeakyRelu` of a quantised tensor.
#[op(domain = MICROSOFT, composite, overridable, types(T = [u8, i8]), samples = leaky_samples)]
pub fn q_linear_leaky_relu<T: Int>(
    g: &mut Graph,
    x: Value<T>,
    x_scale: Value<f32>,
    x_zero_point: Option<Value<T>>,
    y_scale: Value<f32>,
    y_zero_point: Option<Value<T>>,
    #[attr(default = 0.01)] alpha: f32,
) -> Result<Value<T>> {
    let real = floats(g, x, x_scale, x_zero_point)?;
    let y = LeakyRelu { alpha }.apply(g, real)?;
    bytes(g, y, y_scale, y_zero_point, x)
}

/// `Softmax` of a quantised tensor, as it was in `opset`: before 13, all the axes from `axis` on count as one.
#[op(domain = MICROSOFT, composite, overridable, types(T = [u8, i8]), samples = softmax_samples)]
pub fn q_linear_softmax<T: Int>(
    g: &mut Graph,
    x: Value<T>,
    x_scale: Value<f32>,
    x_zero_point: Option<Value<T>>,
    y_scale: Value<f32>,
    y_zero_point: Value<T>,
    #[attr(default = -1)] axis: i64,
    #[attr] opset: u32,
) -> Result<Value<T>> {
    let (shape, mut real) = (g.shape(x)?, floats(g, x, x_scale, x_zero_point)?);
    let axis = normalize_axis(axis, shape.len())?;
    if opset < 13 {
        real = reshape(g, real, &[&shape[..axis], &[product(&shape[axis..])]].concat())?;
    }
    let y = Softmax { axis: axis as i64 }.apply(g, real)?;
    let y = reshape(g, y, &shape)?;
    bytes(g, y, y_scale, Some(y_zero_point), x)
}

/// `ReduceMean` of a quantised tensor.
#[op(domain = MICROSOFT, composite, overridable, types(T = [u8, i8]), samples = mean_samples)]
pub fn q_linear_reduce_mean<T: Int>(
    g: &mut Graph,
    data: Value<T>,
    data_scale: Value<f32>,
    data_zero_point: Option<Value<T>>,
    reduced_scale: Value<f32>,
    reduced_zero_point: Option<Value<T>>,
    #[attr] axes: &[i64],
    #[attr] keepdims: bool,
) -> Result<Value<T>> {
    let axes = distinct_axes(Some(axes).filter(|axes| !axes.is_empty()), g.rank(data)?)?;
    let real = floats(g, data, data_scale, data_zero_point)?;
    let y = mean(g, real, &axes, keepdims)?;
    bytes(g, y, reduced_scale, reduced_zero_point, data)
}

/// `Where` between two quantised tensors.
#[op(domain = MICROSOFT, composite, overridable, types(T = [u8, i8]), samples = where_samples)]
pub fn q_linear_where<T: Int>(
    g: &mut Graph,
    condition: Value<bool>,
    x: Value<T>,
    x_scale: Value<f32>,
    x_zero_point: Value<T>,
    y: Value<T>,
    y_scale: Value<f32>,
    y_zero_point: Value<T>,
    z_scale: Value<f32>,
    z_zero_point: Value<T>,
) -> Result<Value<T>> {
    let mut onto_result = |part, scale, zero| {
        let real = floats(g, part, scale, Some(zero))?;
        bytes(g, real, z_scale, Some(z_zero_point), x)
    };
    let (x, y) = (onto_result(x, x_scale, x_zero_point)?, onto_result(y, y_scale, y_zero_point)?);
    Where.apply(g, condition, x, y)
}

/// `Concat` of quantised tensors. Each is followed, among the inputs, by its scale and its zero point.
#[op(domain = MICROSOFT, composite, overridable, types(T = [u8, i8]), samples = concat_samples)]
pub fn q_linear_concat<T: Int>(
    g: &mut Graph,
    y_scale: Value<f32>,
    y_zero_point: Value<T>,
    inputs: &[Value],
    #[attr] axis: i64,
) -> Result<Value<T>> {
    let (triples @ [[first, ..], ..], []) = inputs.as_chunks::<3>() else {
        bail!(
            "each tensor needs a scale and a zero point, but there are {} inputs after the first two",
            inputs.len()
        )
    };
    let (axis, mut parts) = (normalize_axis(axis, g.rank(*first)?)?, Vec::new());
    for &[part, scale, zero] in triples {
        let real = floats(g, part, scale.typed(g)?, Some(zero))?;
        parts.push(bytes(g, real, y_scale, Some(y_zero_point), y_zero_point)?);
    }
    concat(g, &parts, axis)
}

/// Applies an op that takes its channels first.
fn with_channels_first(
    g: &mut Graph,
    x: Value,
    are_last: bool,
    op: impl FnOnce(&mut Graph, Value) -> Result<Value>,
) -> Result<Value> {
    ensure!(g.rank(x)? >= 3, Shape: "the input has the shape {}, but needs images with channels", g.shape(x)?);
    let x = if are_last { channels_first(g, x)? } else { x };
    let y = op(g, x)?;
    if are_last { channels_last(g, y) } else { Ok(y) }
}

/// `GlobalAveragePool` of a quantised tensor.
#[op(domain = MICROSOFT, composite, overridable, types(T = [u8, i8]), samples = global_samples)]
pub fn q_linear_global_average_pool<T: Int>(
    g: &mut Graph,
    x: Value<T>,
    x_scale: Value<f32>,
    x_zero_point: Value<T>,
    y_scale: Value<f32>,
    y_zero_point: Value<T>,
    #[attr(default = false)] channels_last: bool,
) -> Result<Value<T>> {
    let real = floats(g, x, x_scale, Some(x_zero_point))?;
    let y = with_channels_first(g, real, channels_last, |g, x| GlobalAveragePool.apply(g, x))?;
    bytes(g, y, y_scale, Some(y_zero_point), x)
}

/// `AveragePool` of a quantised tensor.
#[op(domain = MICROSOFT, composite, overridable, types(T = [u8, i8]), samples = pool_samples)]
pub fn q_linear_average_pool<T: Int>(
    g: &mut Graph,
    x: Value<T>,
    x_scale: Value<f32>,
    x_zero_point: Option<Value<T>>,
    y_scale: Value<f32>,
    y_zero_point: Option<Value<T>>,
    #[attr(default = AutoPad::NotSet)] auto_pad: AutoPad,
    #[attr(default = false)] ceil_mode: bool,
    #[attr(default = false)] channels_last: bool,
    #[attr(default = false)] count_include_pad: bool,
    #[attr] kernel_shape: &[usize],
    #[attr] pads: Option<&[usize]>,
    #[attr] strides: Option<&[usize]>,
) -> Result<Value<T>> {
    let [pads, strides] = [pads, strides].map(|list| list.map(<[_]>::to_vec));
    let kernel_shape = kernel_shape.to_vec();
    let pool =
        AveragePool { auto_pad, ceil_mode, count_include_pad, dilations: None, kernel_shape, pads, strides };
    let real = floats(g, x, x_scale, x_zero_point)?;
    let y = with_channels_first(g, real, channels_last, |g, x| pool.apply(g, x))?;
    bytes(g, y, y_scale, y_zero_point, x)
}

// These three have the names of standard ops, which are the ones to build with.

/// The standard `QLinearConv`, whose images may have their channels last.
#[op(domain = MICROSOFT, name = "QLinearConv", composite, overridable, private, samples = conv_samples)]
fn microsoft_q_linear_conv(
    g: &mut Graph,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    w: Value,
    w_scale: Value,
    w_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    b: Option<Value>,
    #[attr(default = AutoPad::NotSet)] auto_pad: AutoPad,
    #[attr(default = false)] channels_last: bool,
    #[attr] dilations: Option<&[usize]>,
    #[attr(default = 1)] group: usize,
    #[attr] kernel_shape: Option<&[usize]>,
    #[attr] pads: Option<&[usize]>,
    #[attr] strides: Option<&[usize]>,
) -> Result<Value> {
    let [dilations, kernel_shape, pads, strides] =
        [dilations, kernel_shape, pads, strides].map(|list| list.map(<[_]>::to_vec));
    let conv = QLinearConv { auto_pad, dilations, group, kernel_shape, pads, strides };
    with_channels_first(g, x, channels_last, |g, x| {
        let mut inputs =
            [x, x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point].map(Some).to_vec();
        inputs.push(b);
        Ok(g.apply(conv, &inputs, 1)?[0])
    })
}

/// The standard `QuantizeLinear`, which quantisers write here for types that a model's opset lacks.
#[op(domain = MICROSOFT, name = "QuantizeLinear", composite, overridable, private, samples = quantize_samples)]
fn microsoft_quantize_linear(
    g: &mut Graph,
    x: Value,
    y_scale: Value,
    y_zero_point: Option<Value>,
    #[attr(default = 1)] axis: i64,
) -> Result<Value> {
    QuantizeLinear { axis, ..Default::default() }.apply(g, x, y_scale, Maybe::from(y_zero_point))
}

/// Likewise, the standard `DequantizeLinear`.
#[op(domain = MICROSOFT, name = "DequantizeLinear", composite, overridable, private, samples = dequantize_samples)]
fn microsoft_dequantize_linear(
    g: &mut Graph,
    x: Value,
    x_scale: Value,
    x_zero_point: Option<Value>,
    #[attr(default = 1)] axis: i64,
) -> Result<Value> {
    DequantizeLinear { axis, ..Default::default() }.apply(g, x, x_scale, Maybe::from(x_zero_point))
}

fn pool() -> QLinearAveragePool {
    QLinearAveragePool {
        auto_pad: AutoPad::NotSet,
        ceil_mode: false,
        channels_last: true,
        count_include_pad: true,
        kernel_shape: vec![2, 2],
        pads: Some(vec![1, 0, 0, 1]),
        strides: None,
    }
}

samples! {
    add_samples: QLinearAdd => random([2, 3]).input([0.5_f32]).random([1]).random([3]).input([0.25_f32]).absent().input([2.0_f32]).random([1]);
    mul_samples: QLinearMul => random([2, 3]).input([0.5_f32]).random([1]).random([3]).input([0.25_f32]).absent().input([8.0_f32]).absent();
    sigmoid_samples: QLinearSigmoid => random([5]).input([0.125_f32]).random([1]).input([0.01_f32]).absent();
    leaky_samples: QLinearLeakyRelu { alpha: 0.25 } => random([5]).input([0.5_f32]).random([1]).input([0.5_f32]).random([1]);
    softmax_samples: QLinearSoftmax { axis: 1, opset: 11 } => random([2, 2, 3]).input([0.125_f32]).absent().input([0.01_f32]).random([1]);
    mean_samples: QLinearReduceMean { axes: vec![0], keepdims: true } => random([4, 3]).input([0.5_f32]).absent().input([0.25_f32]).absent();
    where_samples: QLinearWhere => input([true, false]).random([2]).input([0.5_f32]).random([1]).random([3, 1]).input([0.25_f32])
        .random([1]).input([0.5_f32]).random([1]);
    concat_samples: QLinearConcat { axis: 0 } => input([0.5_f32]).random([1]).input([7_u8, 90]).input([0.25_f32]).input([3_u8]);
    global_samples: QLinearGlobalAveragePool::default() => random([1, 2, 2, 2]).input([0.5_f32]).random([1]).input([0.25_f32]).random([1]);
    pool_samples: pool() => random([1, 3, 3, 2]).input([0.5_f32]).random([1]).input([0.25_f32]).absent();
    conv_samples: MicrosoftQLinearConv { channels_last: true, ..Default::default() } => input(Tensor::new([1, 2, 1], [9_u8, 200])?)
        .input([0.5_f32]).input([7_u8]).input(Tensor::new([1, 1, 2], [-3_i8, 4])?).input([0.25_f32]).input([0_i8]).input([2.0_f32])
        .input([100_u8]).absent();
    quantize_samples: MicrosoftQuantizeLinear::default() => input([0.3_f32, -7.0]).input([0.5_f32]).input([300_u16]);
    dequantize_samples: MicrosoftDequantizeLinear::default() => input([3_i16, -700]).input([0.5_f32]).absent();
}
