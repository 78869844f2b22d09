//! Activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use opweave::prelude::*;

use crate::compose::math::{cast_like, to_real};
use crate::{Expr, ONNX, OPWEAVE};

/// Zero where `x` is negative, and `x` elsewhere.
#[op(domain = ONNX, since = [6, 13, 14], elementwise, grad = relu_grad, types(T = [f32, f16, bf16, f64, i64, i32, i16, i8]))]
pub fn relu<T: Arith>(x: T) -> T {
    if x < T::ZERO { T::ZERO } else { x }
}

/// Reads the output, so that the op can still run in place or as an epilogue.
fn relu_grad(_: &Relu, g: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("x", ReluBackward.apply(g, node.gradient("output")?, node.output("output")?)?)
}

/// `dy` where `y` is positive, and zero elsewhere.
#[op(domain = OPWEAVE, private, elementwise, grad = auto)]
fn relu_backward<T: Real>(dy: T, y: T) -> T {
    if y > T::ZERO { dy } else { T::ZERO }
}

/// `alpha * x` where `x` is negative, and `x` elsewhere.
#[op(domain = ONNX, since = [6, 16], elementwise, grad = auto)]
pub fn leaky_relu<T: Real>(x: T, #[attr(default = 0.01)] alpha: f32) -> T {
    p_relu(x, T::of(alpha))
}

/// `slope * x` where `x` is negative, and `x` elsewhere.
#[op(domain = ONNX, since = [7, 9, 16], elementwise, grad = auto, types(T = [f32, f16, bf16, f64, i64, i32, u64, u32]))]
pub fn p_relu<T: Arith>(x: T, slope: T) -> T {
    if x < T::ZERO { x.wrapping_mul(slope) } else { x }
}

/// `x` where it exceeds `alpha`, and zero elsewhere.
#[op(domain = ONNX, since = [10, 22], elementwise, grad = auto)]
pub fn thresholded_relu<T: Real>(x: T, #[attr(default = 1.0)] alpha: f32) -> T {
    if x > T::of(alpha) { x } else { T::ZERO }
}

/// `alpha * (exp(x) - 1)` where `x` is negative, and `x` elsewhere.
#[op(domain = ONNX, since = [6, 22], elementwise, grad = auto)]
pub fn elu<T: Real>(x: T, #[attr(default = 1.0)] alpha: f32) -> T {
    if x < T::ZERO { T::of(alpha) * x.exp_m1() } else { x }
}

/// `Elu` times `gamma`, with defaults that keep a layer's mean and variance.
#[op(domain = ONNX, since = [6, 22], elementwise, grad = auto)]
pub fn selu<T: Real>(
    x: T,
    #[attr(default = 1.673_263_2)] alpha: f32,
    #[attr(default = 1.050_701)] gamma: f32,
) -> T {
    T::of(gamma) * elu(x, alpha)
}

/// `alpha * (exp(x / alpha) - 1)` where `x` is negative, and `x` elsewhere.
#[op(domain = ONNX, since = [12, 28], elementwise, grad = auto)]
pub fn celu<T: Real>(x: T, #[attr(default = 1.0)] alpha: f32) -> T {
    if x < T::ZERO { T::of(alpha) * (x / T::of(alpha)).exp_m1() } else { x }
}

/// The logistic function, `1 / (1 + exp(-x))`.
#[op(domain = ONNX, since = [6, 13], elementwise, grad = super::by_output::sigmoid_grad)]
pub fn sigmoid<T: Real>(x: T) -> T {
    x.sigmoid()
}

/// `alpha * x + beta`, kept between 0 and 1.
#[op(domain = ONNX, since = [6, 22], elementwise, grad = auto)]
pub fn hard_sigmoid<T: Real>(x: T, #[attr(default = 0.2)] alpha: f32, #[attr(default = 0.5)] beta: f32) -> T {
    (T::of(alpha) * x + T::of(beta)).clip(T::ZERO, T::ONE)
}

/// `x * sigmoid(alpha * x)`.
#[op(domain = ONNX, since = 24, elementwise, grad = auto)]
pub fn swish<T: Real>(x: T, #[attr(default = 1.0)] alpha: f32) -> T {
    x * (T::of(alpha) * x).sigmoid()
}

/// `x` times `x / 6 + 1 / 2`, the latter kept between 0 and 1.
#[op(domain = ONNX, since = [14, 22], elementwise, grad = auto)]
pub fn hard_swish<T: Real>(x: T) -> T {
    x * hard_sigmoid(x, 1.0 / 6.0, 0.5)
}

/// `ln(1 + exp(x))`, computed without overflow.
#[op(domain = ONNX, since = [1, 22], elementwise, grad = auto)]
pub fn softplus<T: Real>(x: T) -> T {
    let (larger, gap) = if x > T::ZERO { (x, -x) } else { (T::ZERO, x) };
    larger + gap.exp().ln_1p()
}

/// `x / (1 + |x|)`.
#[op(domain = ONNX, since = [1, 22], elementwise, grad = auto)]
pub fn softsign<T: Real>(x: T) -> T {
    x / (T::ONE + x.abs())
}

/// `x * tanh(softplus(x))`.
#[op(domain = ONNX, since = [18, 22], elementwise, grad = auto)]
pub fn mish<T: Real>(x: T) -> T {
    x * softplus(x).tanh()
}

/// How `Gelu` computes the normal distribution function.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GeluApproximation {
    /// Exactly, by the error function.
    None,
    /// By the hyperbolic tangent of a cubic.
    Tanh,
}

/// `x` times the probability that a standard normal variable is below it.
#[op(domain = ONNX, since = 20, elementwise, grad = auto)]
pub fn gelu<T: Real>(x: T, #[attr(default = GeluApproximation::None)] approximate: GeluApproximation) -> T {
    match approximate {
        GeluApproximation::None => x * x.normal_cdf(),
        GeluApproximation::Tanh => {
            // `(1 + tanh(u)) / 2` is `sigmoid(2 * u)`, which does not cancel for negative `u`.
            let cubic = x + T::of(0.044715) * x * x * x;
            x * (T::of(2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2) * cubic).sigmoid()
        }
    }
}

/// `Swish(a) * b`.
#[op(domain = ONNX, name = "SwiGLU", since = 28, composite)]
pub fn swi_glu<T: Float>(
    #[shape(..all)] a: Expr<T>,
    #[shape(..all)] b: Expr<T>,
    #[attr(default = 1.0)] alpha: f32,
) -> Expr<T> {
    Swish { alpha }.of(a) * b
}

/// `Gelu(a) * b`.
#[op(domain = ONNX, name = "GeGLU", since = 29, composite)]
pub fn ge_glu<T: Float>(
    #[shape(..all)] a: Expr<T>,
    #[shape(..all)] b: Expr<T>,
    #[attr(default = GeluApproximation::None)] approximate: GeluApproximation,
) -> Expr<T> {
    Gelu { approximate }.of(a) * b
}

/// Zero within `lambd` of zero; elsewhere `x`, moved towards zero by `bias`.
#[op(domain = ONNX, since = 9, composite)]
pub fn shrink<T: Number>(
    g: &mut Graph,
    x: Value<T>,
    #[attr(default = 0.0)] bias: f32,
    #[attr(default = 0.5)] lambd: f32,
) -> Result<Value<T>> {
    let real = to_real(g, x)?;
    let shrunk = ShrinkReal { bias, lambd }.apply(g, real)?;
    cast_like(g, shrunk, x)
}

/// `Shrink` in a type that can hold its attributes.
#[op(domain = OPWEAVE, private, elementwise, grad = auto, types(T = [f32, f64]))]
fn shrink_real<T: Real>(x: T, #[attr] bias: f32, #[attr] lambd: f32) -> T {
    let not_below = if x > T::of(lambd) { x - T::of(bias) } else { T::ZERO };
    if x < -T::of(lambd) { x + T::of(bias) } else { not_below }
}
