//! Ops over any number of tensors, as chains of two-input ops, which fuse.

use opweave::ir::Operator;
use opweave::prelude::*;

use super::{Add, Div};
use crate::compose::math::{binary, cast_like, scalar_like, widen};
use crate::{ONNX, OPWEAVE};

/// The greatest of the inputs at each position, or NaN if one is.
#[op(domain = ONNX, since = [6, 8, 12, 13], composite)]
pub fn max<T: Number>(g: &mut Graph, inputs: &[Value<T>]) -> Result<Value<T>> {
    chain(g, Maximum.into(), inputs, false)
}

/// The least of the inputs at each position, or NaN if one is.
#[op(domain = ONNX, since = [6, 8, 12, 13], composite)]
pub fn min<T: Number>(g: &mut Graph, inputs: &[Value<T>]) -> Result<Value<T>> {
    chain(g, Minimum.into(), inputs, false)
}

/// The sum of the inputs at each position.
#[op(domain = ONNX, since = [6, 8, 13], composite)]
pub fn sum<T: Float>(g: &mut Graph, inputs: &[Value<T>]) -> Result<Value<T>> {
    chain(g, Add.into(), inputs, false)
}

/// The mean of the inputs at each position.
#[op(domain = ONNX, since = [6, 8, 13], composite)]
pub fn mean<T: Float>(g: &mut Graph, inputs: &[Value<T>]) -> Result<Value<T>> {
    chain(g, Add.into(), inputs, true)
}

/// The greater of two.
#[op(domain = OPWEAVE, private, elementwise, grad = auto)]
fn maximum<T: Arith>(a: T, b: T) -> T {
    a.maximum(b)
}

/// The lesser of two.
#[op(domain = OPWEAVE, private, elementwise, grad = auto)]
fn minimum<T: Arith>(a: T, b: T) -> T {
    a.minimum(b)
}

fn chain<T>(g: &mut Graph, op: Operator, inputs: &[Value<T>], average: bool) -> Result<Value<T>> {
    let erased: Vec<_> = inputs.iter().map(|input| input.erase()).collect();
    let result = chain_erased(g, &op, &erased, average)?;
    cast_like(g, result, inputs[0])
}

fn chain_erased(g: &mut Graph, op: &Operator, inputs: &[Value], average: bool) -> Result<Value> {
    let mut result = widen(g, inputs[0])?;
    for &input in &inputs[1..] {
        let next = widen(g, input)?;
        result = binary(g, op.clone(), result, next)?;
    }
    if average {
        let count = scalar_like(g, result, inputs.len() as f64)?;
        result = Div.apply(g, result, count)?;
    }
    Ok(result)
}
