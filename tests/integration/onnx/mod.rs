//! Reading, running and writing ONNX models.

mod control;
mod conversions;
mod damage;
mod empty_loops;
mod export;
mod functions;
mod graphs;
mod host_values;
mod manual;
mod metadata;
mod opsets;
mod real_files;
mod refusals;
mod writes;

use opweave::Session;
use opweave::format::onnx::proto::{Message, ModelProto, NodeProto};
use opweave::format::onnx::{from_bytes, to_bytes};
use opweave::ir::{Declared, Extent};
use opweave::prelude::*;
use opweave_tests::onnx::*;

type Feeds<'a> = &'a [(&'a str, Tensor)];

fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::new(shape, values).unwrap()
}

fn vector(values: &[f32]) -> Tensor {
    Tensor::vector(values)
}

fn open(dims: &[&str]) -> Declared {
    Declared::new(DataType::F32, dims.iter().map(|dim| dim.parse().map_or((*dim).into(), Extent::Fixed)))
}

/// As `[2, 1] 5 6` for a tensor, `(…, …)` for a sequence, and `some …` or `none` for an optional.
fn shown(value: &Tensor) -> String {
    let elements: String = match value.dtype() {
        DataType::Sequence => {
            return format!("({})", value.items().unwrap().iter().map(shown).collect::<Vec<_>>().join(", "));
        }
        DataType::Optional => {
            return value.content().unwrap().map_or("none".into(), |held| format!("some {}", shown(held)));
        }
        DataType::String => value.strings().unwrap().iter().map(|text| format!(" '{text}'")).collect(),
        _ => value.to_f64s().unwrap().iter().map(|number| format!(" {}", *number as f32)).collect(),
    };
    format!("{:?}{elements}", value.shape())
}

/// The outputs of one run, with `|` between them.
fn run_in(session: &Session, feeds: Feeds) -> Result<String> {
    Ok(session
        .run(feeds.iter().map(|(name, value)| (*name, value)))?
        .iter()
        .map(shown)
        .collect::<Vec<_>>()
        .join(" | "))
}

fn run(graph: &Graph, feeds: Feeds) -> Result<String> {
    run_in(&Session::new(graph.clone())?, feeds)
}

/// Checks a model's outputs, and those of its export.
#[track_caller]
fn gives(model: &Model, feeds: Feeds, wanted: &str) {
    let graph = model.import().unwrap();
    assert_eq!(run(&graph, feeds).unwrap(), wanted);
    assert_eq!(run(&exported(&graph), feeds).unwrap(), wanted, "after export");
}

#[track_caller]
fn exported(graph: &Graph) -> Graph {
    from_bytes(to_bytes(graph).unwrap()).unwrap()
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T>, wanted: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(wanted), "expected {wanted:?} in: {error}");
}

#[track_caller]
fn fails(model: &Model, feeds: Feeds, wanted: &str) {
    refused(model.import().and_then(|graph| run(&graph, feeds)), wanted);
}

/// An `If` whose branches each have one output.
fn branches(condition: &str, then: NodeProto, otherwise: NodeProto, output: &str) -> NodeProto {
    let branch = |node: NodeProto| graph("", [node.clone()], &node.output[0]);
    node("If", condition, output)
        .with_graph("else_branch", branch(otherwise))
        .with_graph("then_branch", branch(then))
}

fn proto(graph: &Graph) -> ModelProto {
    ModelProto::decode(&*to_bytes(graph).unwrap()).unwrap()
}

fn imports(model: &ModelProto) -> Vec<(&str, i64)> {
    model.opset_import.iter().map(|import| (&*import.domain, import.version)).collect()
}

/// The ops of a model's main graph, in order.
fn op_types(model: &ModelProto) -> String {
    let nodes = &model.graph.as_ref().unwrap().node;
    nodes.iter().map(|node| &*node.op_type).collect::<Vec<_>>().join(" ")
}

/// 1, 2, 3 and so on.
fn counting(shape: &[usize]) -> Tensor {
    let values: Vec<_> = (1..=shape.iter().product()).map(|value: usize| value as f32).collect();
    floats(shape, &values)
}

/// Equality, up to the rounding of `f32`.
#[track_caller]
fn assert_close(found: &Tensor, wanted: &Tensor, what: &str) {
    assert_eq!(found.info(), wanted.info(), "{what}");
    let is_close =
        |(a, b): (f64, f64)| a == b || (a - b).abs() <= 1e-5 * b.abs().max(1.0) || (a.is_nan() && b.is_nan());
    let mut pairs = found.to_f64s().unwrap().into_iter().zip(wanted.to_f64s().unwrap());
    assert!(pairs.all(is_close), "{what}: {found:?} is not {wanted:?}");
}

/// A model of one node, which is fed these tensors in order. Its inputs have types and ranks, but open sizes.
fn single(opset: i64, node: &NodeProto, tensors: &[Tensor]) -> Model {
    let names: Vec<_> = node.input.iter().filter(|name| !name.is_empty()).cloned().collect();
    let mut main = graph(&names.join(" "), [node.clone()], &node.output.join(" "));
    for (name, tensor) in names.iter().zip(tensors) {
        main = main.typed(name, Declared::new(tensor.dtype(), vec![Extent::Unknown; tensor.shape().len()]));
    }
    Model::new(opset, main)
}

/// Runs a graph on tensors that are in the order of its inputs.
fn results(graph: &Graph, tensors: &[Tensor]) -> Result<Vec<Tensor>> {
    let session = Session::new(graph.clone())?;
    let names = session.inputs().iter().map(|input| &*input.name);
    Ok(session.run(names.zip(tensors))?.into_vec())
}
