//! Applies a graph that a kernel holds as an attribute, to whole tensors.

use std::collections::HashMap;

use opweave::ir::Form;
use opweave::prelude::*;

/// Applies a graph of ops that broadcast to values of any shape.
pub(crate) fn inline(g: &mut Graph, graph: &Subgraph, arguments: &[Value]) -> Result<Vec<Value>> {
    let body = graph.graph();
    ensure!(arguments.len() == graph.input_count(), Graph: "{graph:?} takes {} inputs", graph.input_count());
    let mut copies: HashMap<_, _> = body.inputs().into_iter().zip(arguments.iter().copied()).collect();
    body.outputs().into_iter().map(|output| inline_value(g, body, output, &mut copies)).collect()
}

fn inline_value(
    g: &mut Graph,
    body: &Graph,
    value: Value,
    copies: &mut HashMap<Value, Value>,
) -> Result<Value> {
    if let Some(&copy) = copies.get(&value) {
        return Ok(copy);
    }
    let copy = match body.writer(value) {
        None => g.constant(body.constant_of(value)?.clone()),
        Some(node) => {
            let mut inputs = node.inputs();
            for input in inputs.iter_mut().flatten() {
                *input = inline_value(g, body, *input, copies)?;
            }
            match inputs[..] {
                // A view of a scalar changes nothing.
                [Some(input), ..] if node.op().definition().form == Form::View => input,
                _ => g.apply(node.op().clone(), &inputs, 1)?[0],
            }
        }
    };
    copies.insert(value, copy);
    Ok(copy)
}
