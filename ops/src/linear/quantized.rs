//! Products of quantised matrices.

use opweave::prelude::*;

use super::matmul::{as_matrices, product};
use crate::compose::layers::narrow;
use crate::compose::math::{cast, widen};
use crate::compose::shape::reshape;
use crate::integer::{ByteProduct, SumInputs};
use crate::sampling::samples;
use crate::{Add, CastThenPow2Scale, Div, GRAPHCORE, Mul, ONNX, QuantizeLinear, Sub};

/// The exact matrix product of bytes less their zero points. A vector of zero points has one for each row
/// of `a`, or each column of `b`.
#[op(domain = ONNX, since = 10, composite, types(A = [u8, i8], B = [u8, i8]), samples = integer_samples)]
pub fn mat_mul_integer<A: Int, B: Int>(
    g: &mut Graph,
    a: Value<A>,
    b: Value<B>,
    a_zero_point: Option<Value<A>>,
    b_zero_point: Option<Value<B>>,
) -> Result<Value<i32>> {
    let zeros = [a_zero_point.map(Value::erase), b_zero_point.map(Value::erase)];
    as_matrices(g, a.erase(), b.erase(), &|g, a, b| centred_product(g, a, b, zeros))?.typed(g)
}

/// The matrix product of two quantised tensors, quantised again. They hold bytes or 8-bit floats.
#[op(domain = ONNX, since = [10, 21], composite, types(S = [f32, f16, bf16]), samples = linear_samples)]
pub fn q_linear_mat_mul<S: Float>(
    g: &mut Graph,
    a: Value,
    a_scale: Value<S>,
    a_zero_point: Value,
    b: Value,
    b_scale: Value<S>,
    b_zero_point: Value,
    y_scale: Value<S>,
    y_zero_point: Value,
) -> Result<Value> {
    let scales = [a_scale, b_scale, y_scale].map(Value::erase);
    as_matrices(g, a, b, &|g, a, b| {
        let a_scale = per_row(g, scales[0])?;
        let factors = requantizing_factors(g, [a_scale, scales[1], scales[2]])?;
        let steps = scaled_sums(g, [a, b], [Some(a_zero_point), Some(b_zero_point)], None, factors)?;
        round_steps(g, steps, y_zero_point)
    })
}

/// The matrix product of 8-bit floats, times 2 to the power `log2_scale`, which is from -32 to 31.
#[op(
    domain = GRAPHCORE, composite, samples = scaled_samples,
    types(A = [F8E4M3Fnuz, F8E5M2Fnuz], B = [F8E4M3Fnuz, F8E5M2Fnuz]),
)]
pub fn mat_mul_pow2_scaled<A: Element, B: Element>(
    g: &mut Graph,
    a: Value<A>,
    b: Value<B>,
    #[shape()] log2_scale: Value<i32>,
) -> Result<Value<f16>> {
    let [a, b] = widen_scaled(g, [a.erase(), b.erase()], log2_scale)?;
    let y = as_matrices(g, a, b, &product)?;
    narrow(g, y)
}

/// Two factors of 8-bit floats in types that hold them exactly, with the scale on the first.
pub(crate) fn widen_scaled(g: &mut Graph, [a, b]: [Value; 2], log2_scale: Value<i32>) -> Result<[Value; 2]> {
    Ok([CastThenPow2Scale { to: DataType::F32 }.apply(g, a, log2_scale)?, cast(g, b, DataType::F16)?])
}

/// The inputs of a `ByteProduct`, if the factors are bytes and the zero points are no more than lists.
fn byte_inputs(g: &mut Graph, [a, b]: [Value; 2], zeros: [Option<Value>; 2]) -> Result<Option<SumInputs>> {
    let (left, right) = (g.dtype(a)?, g.dtype(b)?);
    ensure!(left.size() == Some(1) && right.size() == Some(1), Type: "quantised factors have 8 bits, but these are {left} and {right}");
    let are_lists = zeros.iter().flatten().all(|&zero| g.rank(zero).is_ok_and(|rank| rank <= 1));
    if !(left.is_int() && right.is_int() && are_lists) {
        return Ok(None);
    }
    let [a_zero, b_zero] = zeros.map(|zero| zero.map(|zero| as_list(g, zero)).transpose());
    Ok(Some(SumInputs::new([a, b], [a_zero?, b_zero?])))
}

pub(crate) fn as_list(g: &mut Graph, x: Value) -> Result<Value> {
    reshape(g, x, &[g.info(x)?.len()])
}

/// `((a - zero) * (b - zero) + bias) * scales`, in `f32`.
pub(crate) fn scaled_sums(
    g: &mut Graph,
    [a, b]: [Value; 2],
    zeros: [Option<Value>; 2],
    bias: Option<Value>,
    scales: Value,
) -> Result<Value> {
    let is_row = |g: &Graph, list: Value| {
        g.info(list)
            .is_ok_and(|info| info.rank() <= 2 && info.shape().last().is_none_or(|&len| len == info.len()))
    };
    if is_row(g, scales)
        && bias.is_none_or(|bias| is_row(g, bias))
        && let Some(inputs) = byte_inputs(g, [a, b], zeros)?
    {
        let (bias, scales) = (bias.map(|bias| as_list(g, bias)).transpose()?, Some(as_list(g, scales)?));
        return SumInputs { bias, scales, ..inputs }.apply(g, ByteProduct { to: DataType::F32, grid: None });
    }
    let sums = centred_product(g, a, b, zeros)?;
    let biased = bias.map_or(Ok(sums), |bias| Add.apply(g, sums, bias))?;
    let wide = cast(g, biased, DataType::F32)?;
    let y = Mul.apply(g, wide, scales)?;
    ensure!(g.shape(y)? == g.shape(sums)?, Shape: "the scales {} do not broadcast to the result {}", g.shape(scales)?, g.shape(sums)?);
    Ok(y)
}

/// `(a - zero) * (b - zero)`: in `i32` for bytes, and otherwise in `f32`.
fn centred_product(g: &mut Graph, a: Value, b: Value, [a_zero, b_zero]: [Option<Value>; 2]) -> Result<Value> {
    if let Some(inputs) = byte_inputs(g, [a, b], [a_zero, b_zero])? {
        return inputs.apply(g, ByteProduct::default());
    }
    let are_bytes = g.dtype(a)?.is_int() && g.dtype(b)?.is_int();
    let (dtype, a_zero) = (
        if are_bytes { DataType::I32 } else { DataType::F32 },
        a_zero.map(|zero| per_row(g, zero)).transpose()?,
    );
    let (a, b) = (centred(g, a, a_zero, dtype)?, centred(g, b, b_zero, dtype)?);
    product(g, a, b)
}

/// A vector as a column; anything else as it is.
pub(crate) fn per_row(g: &mut Graph, x: Value) -> Result<Value> {
    if let [rows] = *g.shape(x)? { reshape(g, x, &[rows, 1]) } else { Ok(x) }
}

/// `x - zero`, in `dtype`.
pub(crate) fn centred(g: &mut Graph, x: Value, zero: Option<Value>, dtype: DataType) -> Result<Value> {
    let wide = cast(g, x, dtype)?;
    let Some(zero) = zero else { return Ok(wide) };
    let wide_zero = cast(g, zero, dtype)?;
    let difference = Sub.apply(g, wide, wide_zero)?;
    let fits = g.info(difference)?.len() == g.info(x)?.len() && g.dtype(zero)? == g.dtype(x)?;
    ensure!(fits, Shape: "{:?} cannot be the zero point of {:?}", g.info(zero)?, g.info(x)?);
    reshape(g, difference, &g.shape(x)?)
}

/// The steps of the result in one step of a sum, given the scales of both factors and of the result.
pub(crate) fn requantizing_factors(g: &mut Graph, scales: [Value; 3]) -> Result<Value> {
    let (left, right, result) = (widen(g, scales[0])?, widen(g, scales[1])?, widen(g, scales[2])?);
    let both = Mul.apply(g, left, right)?;
    Div.apply(g, both, result)
}

/// Rounds a number of steps, and adds the zero point.
pub(crate) fn round_steps(g: &mut Graph, steps: Value, zero: Value) -> Result<Value> {
    ensure!(g.info(zero)?.len() == 1, Shape: "the result must have one zero point, but has {}", g.shape(zero)?);
    let (one, zero) = (g.scalar(1.0_f32), reshape(g, zero, &[])?);
    QuantizeLinear::default().apply(g, steps, one, zero)
}

samples! {
    integer_samples:
        MatMulInteger => random([2, 2, 3]).random([3]).random([2]).random([1]),
        MatMulInteger => random([2, 2, 3]).random([3, 4]).random([2, 2, 1]).absent();
    linear_samples:
        QLinearMatMul => input([9_u8, 200]).input([0.5_f32]).input([7_u8]).input([-3_i8, 4]).input([0.25_f32])
            .input([0_i8]).input([2.0_f32]).input([100_u8]);
    scaled_samples: MatMulPow2Scaled => random([2, 3]).random([3, 2]).input(Tensor::scalar(-2));
}
