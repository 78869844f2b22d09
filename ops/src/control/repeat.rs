//! Builds the loop around a call of an op's body.

use opweave::ir::{Declared, Values};
use opweave::prelude::*;
use opweave::system::{Call, Loop};

/// Splits a node's inputs into its own and those that its body captured.
pub(super) fn split_captures<'a>(inputs: &'a [Value], body: &Subgraph) -> Result<(&'a [Value], &'a [Value])> {
    let (given, wanted) = (inputs.len(), body.input_count());
    ensure!(given == wanted, Graph: "the body has {wanted} inputs, but the node gives it {given}");
    Ok(inputs.split_at(given - body.captures().len()))
}

/// Makes values of the enclosing graph usable in `inner`.
pub(super) fn capture_all(inner: &mut Graph, outer: &Graph, values: &[Value]) -> Result<Vec<Value>> {
    values.iter().map(|&value| inner.capture(outer, value)).collect()
}

/// Adds inputs of any type and shape.
pub(super) fn open_inputs(g: &mut Graph, prefix: &str, count: usize) -> Result<Vec<Value>> {
    (0..count).map(|index| g.add_input(&format!("{prefix}{index}"), Declared::default())).collect()
}

pub(super) fn present<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<Option<Value>> {
    values.into_iter().copied().map(Some).collect()
}

pub(super) fn call(g: &mut Graph, body: &Subgraph, arguments: &[Value]) -> Result<Values> {
    let op = Call { callee: body.clone(), modified_inputs: Vec::new() };
    g.apply(op, &present(arguments), body.output_count())
}

/// Runs `count` iterations. `step` builds one from the outer graph, the iteration's number and the carried
/// values; it returns their successors, and then any values to stack. So does the loop.
pub(super) fn repeat(
    g: &mut Graph,
    count: Value<i64>,
    carried: &[Value],
    step: impl FnOnce(&mut Graph, &Graph, Value<i64>, Vec<Value>) -> Result<Values>,
) -> Result<Values> {
    let mut inner = Graph::named("step");
    let (number, going) = (inner.input("number", Shape::new())?, inner.input::<bool>("going", Shape::new())?);
    let states = open_inputs(&mut inner, "state", carried.len())?;
    let results = step(&mut inner, g, number, states)?;
    inner.add_output(going)?;
    results.iter().try_for_each(|&result| inner.add_output(result))?;
    let body = Subgraph::new(inner)?;
    let inputs = [vec![Some(count.erase()), None], present(carried), present(body.captures())].concat();
    g.apply(Loop { body, modified_inputs: None }, &inputs, results.len())
}
