//! `#[op]`: every form and parameter type is declared here, inspected and run.

#![forbid(unsafe_code)]

mod builder;
mod contracts;
mod declarations;
mod derived;
mod elementwise;
mod kernels;
mod structure;

use opweave::prelude::*;

const DOMAIN: &str = "test.dsl";

/// Inputs of mixed types, all present.
macro_rules! tensors {
    ($($tensor:expr),* $(,)?) => { [$(Tensor::from($tensor)),*] };
}
use tensors;

/// Checks the first output of an op.
#[track_caller]
fn check<const N: usize>(op: impl Into<opweave::ir::Operator>, inputs: [Tensor; N], want: impl Into<Tensor>) {
    assert_eq!(opweave::eval(op, inputs).unwrap(), want.into());
}

fn strings(items: &[&str]) -> Tensor {
    Tensor::from_strings([items.len()], items.iter().map(|&item| item.to_owned()).collect()).unwrap()
}
