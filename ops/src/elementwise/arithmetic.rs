//! The four operations, signs and remainders. Integers wrap, and give zero when divided by zero.

use opweave::prelude::*;

use crate::{ONNX, OPWEAVE};

/// `a + b`.
#[op(domain = ONNX, since = [7, 13, 14], elementwise, commutative, grad = add_grad)]
pub fn add<T: Arith>(a: T, b: T) -> T {
    a.wrapping_add(b)
}

// These gradients are written out so that they keep no input alive that they do not need.
fn add_grad(_: &Add, _: &mut Graph, node: &mut Backward) -> Result<()> {
    let dy = node.gradient("output")?;
    node.set("a", dy)?;
    node.set("b", dy)
}

/// `a - b`.
#[op(domain = ONNX, since = [7, 13, 14], elementwise, grad = sub_grad)]
pub fn sub<T: Arith>(a: T, b: T) -> T {
    a.wrapping_sub(b)
}

fn sub_grad(_: &Sub, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let dy = node.gradient("output")?;
    node.set("a", dy)?;
    negated(g, node, dy)
}

/// Gives `b` the opposite of a gradient. If `b` was broadcast, summing first leaves less to negate.
fn negated(g: &mut Graph, node: &mut Backward, gradient: Value) -> Result<()> {
    let sum = g.undo_broadcast(gradient, node.input("b")?)?;
    node.set("b", Neg.apply(g, sum)?)
}

/// `a * b`.
#[op(domain = ONNX, since = [7, 13, 14], elementwise, commutative, grad = mul_grad)]
pub fn mul<T: Arith>(a: T, b: T) -> T {
    a.wrapping_mul(b)
}

fn mul_grad(_: &Mul, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let dy = node.gradient("output")?;
    node.set("a", Mul.apply(g, dy, node.input("b")?)?)?;
    node.set("b", Mul.apply(g, dy, node.input("a")?)?)
}

/// `a / b`. Integers round towards zero, and give zero when `b` is zero.
#[op(domain = ONNX, since = [7, 13, 14], elementwise, grad = div_grad)]
pub fn div<T: Arith>(a: T, b: T) -> T {
    a.quotient(b)
}

fn div_grad(_: &Div, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let da = Div.apply(g, node.gradient("output")?, node.input("b")?)?;
    let scaled = Mul.apply(g, da, node.output("output")?)?;
    node.set("a", da)?;
    negated(g, node, scaled)
}

/// The remainder of `a / b`, with the sign of `b`, or of `a` if `fmod` is set.
#[op(domain = ONNX, since = [10, 13, 28], elementwise, grad = auto, opsets = mod_opsets)]
pub fn r#mod<T: Arith>(a: T, b: T, #[attr(default = false)] fmod: bool) -> T {
    if fmod {
        return a.remainder(b);
    }
    let rest = a.modulo(b);
    let zero = if b < T::ZERO { T::ZERO.wrapping_neg() } else { T::ZERO };
    if rest == T::ZERO { zero } else { rest }
}

/// Before opset 28, floats need `fmod`.
fn mod_opsets(op: &Mod, g: &Graph, node: &Exported) -> Result<Opsets> {
    let is_float = g.dtype(node.input("a")?).is_ok_and(DataType::is_float);
    Ok(if is_float && !op.fmod { Opsets::since(28) } else { Opsets::Own })
}

/// `-x`.
#[op(domain = ONNX, since = [6, 13], elementwise, grad = neg_grad, types(T = [f32, f16, bf16, f64, i64, i32, i16, i8]))]
pub fn neg<T: Arith>(x: T) -> T {
    x.wrapping_neg()
}

fn neg_grad(_: &Neg, g: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("x", Neg.apply(g, node.gradient("output")?)?)
}

/// The absolute value.
#[op(domain = ONNX, since = [6, 13], elementwise, grad = abs_grad)]
pub fn abs<T: Arith>(x: T) -> T {
    x.abs()
}

fn abs_grad(_: &Abs, g: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("x", AbsBackward.apply(g, node.gradient("output")?, node.input("x")?)?)
}

/// `dy` with the sign of `x` applied to it, and zero where `x` is zero.
#[op(domain = OPWEAVE, private, elementwise, grad = auto)]
fn abs_backward<T: Real>(dy: T, x: T) -> T {
    let signed = if x < T::ZERO { -dy } else { dy };
    if x == T::ZERO { T::ZERO } else { signed }
}

/// 1 above zero and -1 below it. Zero and NaN stay as they are.
#[op(domain = ONNX, since = [9, 13], elementwise, grad = none)]
pub fn sign<T: Arith>(x: T) -> T {
    let not_positive = if x < T::ZERO { T::ONE.wrapping_neg() } else { x };
    if x > T::ZERO { T::ONE } else { not_positive }
}

/// Raises `x` to `min`, then lowers it to `max`.
#[op(domain = ONNX, since = [11, 12, 13], elementwise, grad = auto)]
pub fn clip<T: Arith>(x: T, min: Option<T>, max: Option<T>) -> T {
    let raised = min.filter(|&min| x < min).unwrap_or(x);
    max.filter(|&max| raised > max).unwrap_or(raised)
}
