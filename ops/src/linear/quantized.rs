//! Products of quantised matrices.

use opweave::prelude::*;

use super::integer::ByteProduct;
use super::matmul::{as_matrices, product};
use crate::compose::layers::narrow;
use crate::compose::math::{cast, widen};
use crate::compose::shape::reshape;
use crate::sampling::samples;
use crate::{CastThenPow2Scale, Div, GRAPHCORE, Mul, ONNX, QuantizeLinear, Sub};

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
        let sums = centred_product(g, a, b, [Some(a_zero_point), Some(b_zero_point)])?;
        let a_scale = per_row(g, scales[0])?;
        requantize(g, sums, [a_scale, scales[1], scales[2]], y_zero_point)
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

/// `(a - zero) * (b - zero)`: in `i32` for bytes, and otherwise in `f32`.
fn centred_product(g: &mut Graph, a: Value, b: Value, [a_zero, b_zero]: [Option<Value>; 2]) -> Result<Value> {
    let (left, right) = (g.dtype(a)?, g.dtype(b)?);
    ensure!(left.size() == Some(1) && right.size() == Some(1), Type: "quantised factors have 8 bits, but these are {left} and {right}");
    let is_vector =
        |zero: Option<Value>| zero.is_none_or(|zero| g.info(zero).is_ok_and(|info| info.rank() <= 1));
    let are_bytes = left.is_int() && right.is_int();
    if are_bytes && is_vector(a_zero) && is_vector(b_zero) {
        let mut flat = |zero| reshape(g, zero, &[g.info(zero)?.len()]);
        let (a_zero, b_zero) = (a_zero.map(&mut flat).transpose()?, b_zero.map(flat).transpose()?);
        return Ok(ByteProduct.apply(g, a, b, a_zero, b_zero)?.erase());
    }
    let (dtype, a_zero) = (
        if are_bytes { DataType::I32 } else { DataType::F32 },
        a_zero.map(|zero| per_row(g, zero)).transpose()?,
    );
    let (a, b) = (centred(g, a, a_zero, dtype)?, centred(g, b, b_zero, dtype)?);
    product(g, a, b)
}

/// A vector as a column; anything else as it is.
fn per_row(g: &mut Graph, x: Value) -> Result<Value> {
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

/// Quantises sums of products, given the scales of both factors and of the result.
pub(crate) fn requantize(g: &mut Graph, sums: Value, scales: [Value; 3], zero: Value) -> Result<Value> {
    let (left, right, result) = (widen(g, scales[0])?, widen(g, scales[1])?, widen(g, scales[2])?);
    let both = Mul.apply(g, left, right)?;
    let (factor, wide) = (Div.apply(g, both, result)?, cast(g, sums, DataType::F32)?);
    let steps = Mul.apply(g, wide, factor)?;
    ensure!(g.shape(steps)? == g.shape(sums)?, Shape: "the scales {} do not broadcast to the result {}", g.shape(factor)?, g.shape(sums)?);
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
