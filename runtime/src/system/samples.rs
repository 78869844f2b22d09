//! Calls for the self-test of the ops that hold graphs, which it cannot guess.

use super::{Accumulate, Call, Chain, Fused, If, Loop};
use crate::ir::{Declared, Operator};
use crate::prelude::*;

/// A graph that applies an op to two inputs of any shape, after an iteration and a condition if it `loops`.
fn body(op: impl Into<Operator>, loops: bool) -> Result<Subgraph> {
    let mut body = Graph::new();
    if loops {
        body.add_input("iteration", DataType::I64)?;
        let condition = body.add_input("condition", DataType::Bool)?;
        body.add_output(condition)?;
    }
    let inputs =
        [Some(body.add_input("a", Declared::default())?), Some(body.add_input("b", Declared::default())?)];
    let result = body.apply(op, &inputs, 1)?[0];
    [result, result].into_iter().try_for_each(|output| body.add_output(output))?;
    Subgraph::new(body)
}

pub(super) fn call() -> Result<Vec<Sample>> {
    let call = Call { callee: body(Chain, false)?, modified_inputs: Vec::new() };
    Ok(vec![Sample::new(call).random([2, 3]).random([3]).outputs(2)])
}

pub(super) fn branch() -> Result<Vec<Sample>> {
    let op = If { then_branch: body(Chain, false)?, else_branch: body(Accumulate, false)? };
    let sample = |condition| Sample::new(op.clone()).input(Tensor::scalar(condition)).outputs(2);
    Ok([true, false].map(|condition| (0..4).fold(sample(condition), |sample, _| sample.random([3]))).into())
}

pub(super) fn repeat() -> Result<Vec<Sample>> {
    let op = Loop { body: body(Accumulate, true)?, modified_inputs: None };
    let sample = |count: i64| {
        Sample::new(op.clone()).input(Tensor::scalar(count)).absent().random([3]).random([3]).outputs(2)
    };
    Ok(vec![sample(0), sample(3)])
}

pub(super) fn fused() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(Fused { body: body(Chain, false)? }).random([2, 3]).random([3]).outputs(2)])
}
