//! Activations that exporters write as their formulas.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use opweave::prelude::*;

use super::RECOGNISE;
use crate::{Add, Div, Erf, Exp, Gelu, GeluApproximation, LogSoftmax, Mul, Sigmoid, Softmax, Swish, Tanh};

const SQRT_2_OVER_PI: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

/// Both forms of GELU, with their three factors in any order.
#[pattern(
    Mul(Mul(x, gate), 0.5) | Mul(Mul(x, 0.5), gate) | Mul(Mul(gate, 0.5), x),
    gate = Add(Erf(Div(x, { SQRT_2 }) | Mul(x, { FRAC_1_SQRT_2 })) | tanh @ Tanh(cubic), 1),
    cubic = Mul(Add(x, cube), { SQRT_2_OVER_PI }) | Mul(Mul(x, { SQRT_2_OVER_PI }), Add(square, 1)),
    cube = Mul(Mul(Mul(x, x), x), 0.044715) | Mul(square, x),
    square = Mul(Mul(x, x), 0.044715) | Mul(Mul(x, 0.044715), x),
    priority = RECOGNISE,
)]
fn gelu(g: &mut Graph, x: Value, tanh: Option<Value>) -> Result<Option<Value>> {
    // The constants also match as `f32` rounds them, which in `f64` is another function.
    if g.dtype(x)? == DataType::F64 {
        return Ok(None);
    }
    let approximate = if tanh.is_some() { GeluApproximation::Tanh } else { GeluApproximation::None };
    Gelu { approximate }.apply(g, x).map(Some)
}

/// SiLU and, with a factor, the "quick" GELU.
#[pattern(Mul(x, Sigmoid(Mul?(x, factor))), priority = RECOGNISE)]
fn silu(g: &mut Graph, x: Value, factor: Option<f64>) -> Result<Option<Value>> {
    let alpha = factor.unwrap_or(1.0) as f32;
    if factor.is_some_and(|factor| factor != f64::from(alpha)) {
        return Ok(None);
    }
    Swish { alpha }.apply(g, x).map(Some)
}

/// The gradient of a cross-entropy needs only the probabilities.
#[pattern(Exp(op @ LogSoftmax(x)), priority = RECOGNISE)]
fn probabilities(g: &mut Graph, op: &LogSoftmax, x: Value) -> Result<Option<Value>> {
    Softmax { axis: op.axis }.apply(g, x).map(Some)
}
