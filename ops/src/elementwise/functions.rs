//! Functions of one real number: roots, exponentials, trigonometry and rounding.

use opweave::prelude::*;

use crate::{Expr, ONNX, formula};

/// The square root.
#[op(domain = ONNX, since = [6, 13], elementwise, grad = auto)]
pub fn sqrt<T: Real>(x: T) -> T {
    x.sqrt()
}

/// `1 / x`.
#[op(domain = ONNX, since = [6, 13], elementwise, grad = auto)]
pub fn reciprocal<T: Real>(x: T) -> T {
    x.recip()
}

/// e to the power `x`.
#[op(domain = ONNX, since = [6, 13], elementwise, grad = super::by_output::exp_grad)]
pub fn exp<T: Real>(x: T) -> T {
    x.exp()
}

/// `exp(x) - 1`, accurate near zero.
#[op(domain = ONNX, since = 29, elementwise, grad = auto, convert = convert_expm1)]
pub fn expm1<T: Real>(x: T) -> T {
    x.exp_m1()
}

/// Near zero, dividing by the logarithm of the power undoes the power's rounding.
fn convert_expm1(_: &Expm1, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    let x = Expr::from(node.input("x")?);
    formula(g, || {
        let power = x.exp();
        let small = power.eq(1).select(x, (power - 1) * (x / power.ln()));
        vec![x.abs().lt(1).select(small, power - 1)]
    })
}

/// The natural logarithm.
#[op(domain = ONNX, since = [6, 13], elementwise, grad = auto)]
pub fn log<T: Real>(x: T) -> T {
    x.ln()
}

/// `ln(1 + x)`, accurate near zero.
#[op(domain = ONNX, since = 29, elementwise, grad = auto, convert = convert_log1p)]
pub fn log1p<T: Real>(x: T) -> T {
    x.ln_1p()
}

/// Near zero, dividing by what was really added to 1 undoes the sum's rounding.
fn convert_log1p(_: &Log1p, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    let x = Expr::from(node.input("x")?);
    formula(g, || {
        let sum = x + 1;
        let small = sum.eq(1).select(x, sum.ln() * (x / (sum - 1)));
        vec![x.abs().lt(1).select(small, sum.ln())]
    })
}

/// The error function.
#[op(domain = ONNX, since = 13, elementwise, grad = auto, opsets = crate::export::unchanged)]
pub fn erf<T: Real>(x: T) -> T {
    x.erf()
}

/// The sine.
#[op(domain = ONNX, since = [7, 22], elementwise, grad = auto)]
pub fn sin<T: Real>(x: T) -> T {
    x.sin()
}

/// The cosine.
#[op(domain = ONNX, since = [7, 22], elementwise, grad = auto)]
pub fn cos<T: Real>(x: T) -> T {
    x.cos()
}

/// The tangent.
#[op(domain = ONNX, since = [7, 22], elementwise, grad = auto)]
pub fn tan<T: Real>(x: T) -> T {
    x.tan()
}

/// The inverse sine.
#[op(domain = ONNX, since = [7, 22], elementwise, grad = auto)]
pub fn asin<T: Real>(x: T) -> T {
    x.asin()
}

/// The inverse cosine.
#[op(domain = ONNX, since = [7, 22], elementwise, grad = auto)]
pub fn acos<T: Real>(x: T) -> T {
    x.acos()
}

/// The inverse tangent.
#[op(domain = ONNX, since = [7, 22], elementwise, grad = auto)]
pub fn atan<T: Real>(x: T) -> T {
    x.atan()
}

/// The hyperbolic tangent.
#[op(domain = ONNX, since = [6, 13], elementwise, grad = super::by_output::tanh_grad)]
pub fn tanh<T: Real>(x: T) -> T {
    x.tanh()
}

/// The hyperbolic sine.
#[op(domain = ONNX, since = [9, 22], elementwise, grad = auto)]
pub fn sinh<T: Real>(x: T) -> T {
    x.sinh()
}

/// The hyperbolic cosine.
#[op(domain = ONNX, since = [9, 22], elementwise, grad = auto)]
pub fn cosh<T: Real>(x: T) -> T {
    x.cosh()
}

/// The inverse hyperbolic sine.
#[op(domain = ONNX, since = [9, 22], elementwise, grad = auto)]
pub fn asinh<T: Real>(x: T) -> T {
    x.asinh()
}

/// The inverse hyperbolic cosine.
#[op(domain = ONNX, since = [9, 22], elementwise, grad = auto)]
pub fn acosh<T: Real>(x: T) -> T {
    x.acosh()
}

/// The inverse hyperbolic tangent.
#[op(domain = ONNX, since = [9, 22], elementwise, grad = auto)]
pub fn atanh<T: Real>(x: T) -> T {
    x.atanh()
}

/// Rounds down to an integer.
#[op(domain = ONNX, since = [6, 13], elementwise, grad = none)]
pub fn floor<T: Real>(x: T) -> T {
    x.floor()
}

/// Rounds up to an integer.
#[op(domain = ONNX, since = [6, 13], elementwise, grad = none)]
pub fn ceil<T: Real>(x: T) -> T {
    x.ceil()
}

/// Rounds to the nearest integer, and halves to the even one.
#[op(domain = ONNX, since = [11, 22], elementwise, grad = none)]
pub fn round<T: Real>(x: T) -> T {
    x.round_ties_even()
}
