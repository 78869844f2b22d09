//! What keeps a stranger's file from doing harm: limits, deadlines, cancelling, and parsers that take anything.

mod command_line;
mod manual;
mod mutations;
mod sizes;
mod stopping;

use opweave::format::onnx::proto::{GraphProto, NodeProto};
use opweave::prelude::*;
use opweave::{ErrorKind, Limits, Options, Session};
use opweave_tests::onnx::*;

#[track_caller]
fn refused<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("accepted, but should have failed with `{words}`") };
    assert!(error.kind() == kind && error.to_string().contains(words), "{:?}: {error}", error.kind());
}

fn with(name: &str, value: u64) -> Limits {
    let mut limits = Limits::default();
    limits.set(name, value).unwrap();
    limits
}

/// A graph that gives `y`, where `x` is zeros of this shape.
fn from_zeros(shape: &[i64], nodes: impl IntoIterator<Item = NodeProto>) -> GraphProto {
    let nodes = [node("ConstantOfShape", "shape", "x")].into_iter().chain(nodes);
    graph("", nodes, "y").constant("shape", Tensor::vector(shape))
}

fn endless() -> Model {
    let body = graph("i go x", [node("Neg", "x", "next")], "go next");
    Model::new(18, from_zeros(&[1], [node("Loop", "_ _ x", "y").with_graph("body", body)]))
}
