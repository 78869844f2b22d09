//! Replicas: groupings, collectives, variables, sharding, pipelines, and what happens when one fails.

mod collectives;
mod failures;
mod groupings;
mod pipelines;
mod sharding;
mod training;
mod variables;

use opweave::prelude::*;
use opweave::{Ir, Options, Session};

fn session(ir: impl Into<Ir>, replicas: usize) -> Result<Session> {
    Session::with_options(ir, Options::default().threads(1).replicas(replicas))
}

/// Runs `y = build(x)`, where `x` has a first axis of replicas.
fn run(x: &Tensor, build: impl FnOnce(&mut Graph, Value) -> Result<Value>) -> Result<Tensor> {
    let mut g = Graph::new();
    let input = g.add_input("x", x.info().with_shape(&x.shape()[1..]))?;
    let y = build(&mut g, input)?;
    g.output("y", y)?;
    Ok(session(g, x.shape()[0])?.run([("x", x)])?["y"].clone())
}

/// 0, 1, 2, …
fn counting(shape: &[usize]) -> Tensor {
    Tensor::new(shape, Vec::from_iter((0..shape.iter().product()).map(|index: usize| index as f32))).unwrap()
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let message = result.err().expect("it is refused").to_string();
    assert!(message.contains(words), "{message}");
}
