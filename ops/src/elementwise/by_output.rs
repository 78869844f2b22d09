//! Gradients that follow from an op's output, which spares computing a costly function twice.

use opweave::prelude::*;

use super::Weigh;
use super::singular::weigh;
use crate::compose::math::{binary, cast_like, widen};
use crate::{Expr, OPWEAVE, formula};

pub(super) fn exp_grad(&op: &super::Exp, g: &mut Graph, node: &mut Backward) -> Result<()> {
    by_output(op.into(), Weigh.into(), g, node)
}

pub(super) fn tanh_grad(&op: &super::Tanh, g: &mut Graph, node: &mut Backward) -> Result<()> {
    by_output(op.into(), TanhBackward.into(), g, node)
}

pub(super) fn sigmoid_grad(&op: &super::Sigmoid, g: &mut Graph, node: &mut Backward) -> Result<()> {
    by_output(op.into(), SigmoidBackward.into(), g, node)
}

/// `backward` takes the output's gradient and the output.
fn by_output(forward: Operator, backward: Operator, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let x = node.input("x")?;
    let wide = widen(g, x)?;
    // An output of 16 bits has too few for a slope.
    let y = if wide == x { node.output("output")? } else { g.apply(forward, &[Some(wide)], 1)?[0] };
    let dy = widen(g, node.gradient("output")?)?;
    let dx = binary(g, backward, dy, y)?;
    node.set("x", cast_like(g, dx, x)?)
}

/// The gradient of the input of `Tanh`.
#[op(domain = OPWEAVE, private, elementwise, grad = tanh_backward_grad, types(T = [f32, f64]))]
fn tanh_backward<T: Real>(dy: T, y: T) -> T {
    weigh(dy, T::ONE - y * y)
}

/// The gradient of the input of `Sigmoid`.
#[op(domain = OPWEAVE, private, elementwise, grad = sigmoid_backward_grad, types(T = [f32, f64]))]
fn sigmoid_backward<T: Real>(dy: T, y: T) -> T {
    weigh(dy, y * (T::ONE - y))
}

fn tanh_backward_grad(_: &TanhBackward, g: &mut Graph, node: &mut Backward) -> Result<()> {
    second_derivatives(TanhBackward.into(), |y| y * -2.0, g, node)
}

fn sigmoid_backward_grad(_: &SigmoidBackward, g: &mut Graph, node: &mut Backward) -> Result<()> {
    second_derivatives(SigmoidBackward.into(), |y| y * -2.0 + 1.0, g, node)
}

/// `curve` is the derivative of the slope with respect to the output. `grad = auto` would miss it where `weigh` gives zero.
fn second_derivatives(
    backward: Operator,
    curve: fn(Expr) -> Expr,
    g: &mut Graph,
    node: &mut Backward,
) -> Result<()> {
    let [outer, dy, y] = [node.gradient("output")?, node.input("dy")?, node.input("y")?];
    node.set("dy", binary(g, backward, outer, y)?)?;
    let both = Weigh.apply(g, outer, dy)?;
    let curve = formula(g, || curve(y.into()))?;
    node.set("y", Weigh.apply(g, both, curve)?)
}
