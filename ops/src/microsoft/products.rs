//! Products of bytes with scales.

use opweave::prelude::*;

use super::MICROSOFT;
use crate::compose::layers::{narrow, transposed};
use crate::compose::math::{cast, widen};
use crate::compose::shape::reshape;
use crate::linear::{as_matrices, per_row, round_steps, scaled, scaled_sums};
use crate::sampling::samples;
use crate::{Add, Div, DynamicQuantizeLinear, Mul};

/// `alpha * (a * b + c)` for quantised matrices, which may first be transposed. `c` is in steps of their products. The
/// result is quantised if there is a `y_scale`, and is otherwise `f32`.
#[op(domain = MICROSOFT, composite, overridable, types(A = [u8, i8], B = [u8, i8]), samples = gemm_samples)]
pub fn q_gemm<A: Int, B: Int>(
    g: &mut Graph,
    #[shape(_, _)] a: Value<A>,
    a_scale: Value<f32>,
    a_zero_point: Value<A>,
    #[shape(_, _)] b: Value<B>,
    b_scale: Value<f32>,
    b_zero_point: Value<B>,
    c: Option<Value<i32>>,
    y_scale: Option<Value<f32>>,
    y_zero_point: Option<Value>,
    #[attr(default = 1.0)] alpha: f32,
    #[attr(name = "transA", default = false)] trans_a: bool,
    #[attr(name = "transB", default = false)] trans_b: bool,
) -> Result<Value> {
    let a = if trans_a { transposed(g, a.erase())? } else { a.erase() };
    let b = if trans_b { transposed(g, b.erase())? } else { b.erase() };
    let both = Mul.apply(g, a_scale, b_scale)?.erase();
    let mut scales = scaled(g, both, alpha)?;
    if let Some(y_scale) = y_scale {
        scales = Div.apply(g, scales, y_scale.erase())?;
    }
    let zeros = [Some(a_zero_point.erase()), Some(b_zero_point.erase())];
    let y = as_matrices(g, a, b, &|g, a, b| scaled_sums(g, [a, b], zeros, c.map(Value::erase), scales))?;
    match (y_scale, y_zero_point) {
        (Some(_), Some(zero)) => round_steps(g, y, zero),
        (None, None) => Ok(y),
        _ => bail!("`y_scale` and `y_zero_point` must be given together"),
    }
}

/// `MatMulInteger`, times the scales of both factors, plus a bias.
#[op(
    domain = MICROSOFT, composite, overridable, types(A = [u8, i8], B = [u8, i8], T = [f32, f16]),
    samples = to_float_samples,
)]
pub fn mat_mul_integer_to_float<A: Int, B: Int, T: Float>(
    g: &mut Graph,
    a: Value<A>,
    b: Value<B>,
    a_scale: Value<T>,
    b_scale: Value<T>,
    a_zero_point: Option<Value<A>>,
    b_zero_point: Option<Value<B>>,
    bias: Option<Value<T>>,
) -> Result<Value<T>> {
    let zeros = [a_zero_point.map(Value::erase), b_zero_point.map(Value::erase)];
    let y = to_floats(
        g,
        [a.erase(), b.erase()],
        [a_scale.erase(), b_scale.erase()],
        zeros,
        bias.map(Value::erase),
    )?;
    narrow(g, y)
}

fn to_floats(
    g: &mut Graph,
    [a, b]: [Value; 2],
    scales: [Value; 2],
    zeros: [Option<Value>; 2],
    bias: Option<Value>,
) -> Result<Value> {
    let (left, right) = (widen(g, scales[0])?, widen(g, scales[1])?);
    let left = if g.info(left)?.len() == 1 { reshape(g, left, &[])? } else { per_row(g, left)? };
    let scales = Mul.apply(g, left, right)?;
    let y = as_matrices(g, a, b, &|g, a, b| scaled_sums(g, [a, b], zeros, None, scales))?;
    let Some(bias) = bias else { return Ok(y) };
    let bias = cast(g, bias, DataType::F32)?;
    let biased = Add.apply(g, y, bias)?;
    ensure!(g.shape(biased)? == g.shape(y)?, Shape: "the bias {} does not broadcast to the product {}", g.shape(bias)?, g.shape(y)?);
    Ok(biased)
}

/// `MatMulIntegerToFloat`, of what `DynamicQuantizeLinear` makes of `a`.
#[op(domain = MICROSOFT, composite, overridable, types(B = [u8, i8]), samples = dynamic_samples)]
pub fn dynamic_quantize_mat_mul<B: Int>(
    g: &mut Graph,
    a: Value<f32>,
    b: Value<B>,
    b_scale: Value<f32>,
    b_zero_point: Option<Value<B>>,
    bias: Option<Value<f32>>,
) -> Result<Value<f32>> {
    let quantized = g.apply(DynamicQuantizeLinear, &[Some(a.erase())], 3)?;
    let zeros = [Some(quantized[2]), b_zero_point.map(Value::erase)];
    to_floats(g, [quantized[0], b.erase()], [quantized[1], b_scale.erase()], zeros, bias.map(Value::erase))?
        .typed(g)
}

samples! {
    gemm_samples:
        QGemm { trans_b: true, ..QGemm::default() } => random([2, 3]).input([0.5_f32]).random([1]).random([4, 3])
            .input([0.25_f32, 1.0, 2.0, 0.5]).random([4]).random([4]).input([64.0_f32]).input([100_u8]),
        QGemm { alpha: 0.5, trans_a: true, trans_b: false } => random([3, 2]).input([0.5_f32]).random([1]).random([3, 4])
            .input([0.25_f32]).random([1]).random([2, 1]).absent().absent();
    to_float_samples:
        MatMulIntegerToFloat => random([2, 2, 3]).random([3, 4]).random([1]).random([4]).random([1]).absent().random([4]);
    dynamic_samples: DynamicQuantizeMatMul => random([2, 3]).random([3, 4]).random([4]).random([4]).absent();
}
