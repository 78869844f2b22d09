//! Brings a replacement into the form of the graph around it: no composite, and constants folded.

use super::declaration::note_expansion;
use crate::error::guard;
use crate::ir::{Expansion, Form, Graph, NodeId, Value, ValueId, ValueKind, infer, infer_declared};
use crate::transform::Folder;
use crate::{Context, Result, ensure, error};

/// Settles the nodes from `first` on, and keeps `results` pointing at the values that they stand for. It
/// recurses on the nesting of composites, which adding a node has already bounded.
pub(super) fn settle(
    graph: &mut Graph,
    folder: &mut Folder<'_>,
    first: usize,
    results: &mut Vec<ValueId>,
) -> Result<()> {
    for id in (first..graph.node_bound()).map(|index| NodeId::from_u32(index as u32)) {
        if !graph.contains_node(id) {
            continue;
        }
        if graph[id].signature.is_none() {
            infer_again(graph, id)?;
        }
        let node = &graph[id];
        let is_planned = node.signature.is_some()
            && !node.definition().runs_on_host()
            && node.definition().form != Form::Intrinsic;
        let is_pure = !node.op.is_inplace() && node.effects.is_pure();
        ensure!(is_pure, Graph: "its replacement uses {}, which has an effect or changes its input", node.op);
        if node.definition().form == Form::Composite && is_planned {
            let op = node.op.clone();
            expand(graph, folder, id, results).at(|| op.to_string())?;
        } else if !fold(graph, folder, id)? {
            let node = &graph[id];
            let is_sized = node
                .output_values()
                .all(|output| graph[output].dtype.is_some_and(|dtype| dtype.size().is_some()));
            ensure!(is_planned && is_sized, Graph: "its replacement uses {}, whose outputs cannot be planned before the run", node.op);
        }
    }
    Ok(())
}

/// A node whose `Known` input has only now been folded, or that follows such a node, has yet to get its shapes.
fn infer_again(graph: &mut Graph, id: NodeId) -> Result<()> {
    let node = &graph[id];
    let inferred = infer(&node.op, &graph.facts_of(&node.inputs), &node.wanted_outputs(), 0)
        .at(|| node.op.to_string())?;
    for (output, facts) in
        node.outputs.clone().into_iter().zip(inferred.outputs).filter_map(|(output, facts)| output.zip(facts))
    {
        (graph[output].dtype, graph[output].info) = (facts.dtype, facts.info);
    }
    (graph[id].signature, graph[id].effects) = (inferred.signature, inferred.effects);
    Ok(())
}

fn expand(graph: &mut Graph, folder: &mut Folder<'_>, id: NodeId, results: &mut Vec<ValueId>) -> Result<()> {
    let (node, first) = (graph.remove(id), graph.node_bound());
    let inputs: Vec<Option<Value>> =
        node.inputs.iter().map(|input| input.map(|id| graph.handle(id))).collect();
    let signature = node.signature.clone().unwrap_or_default();
    let expansion = Expansion {
        types: &signature.types,
        dims: &signature.dims,
        inputs: &inputs,
        output_count: node.outputs.len(),
    };
    let outputs = guard(|| node.op.expand(graph, &expansion))?;

    let held = results.len();
    for (index, _) in node.outputs.iter().enumerate().filter(|(_, output)| output.is_some()) {
        let output = outputs.get(index).copied().flatten();
        results
            .push(graph.id_of(output.ok_or_else(|| error!(Graph: "the op does not give output {index}"))?)?);
    }
    settle(graph, folder, first, results)?;
    for (old, new) in node.output_values().zip(results.split_off(held)) {
        graph.replace_uses(old, new);
        results.iter_mut().filter(|result| **result == old).for_each(|result| *result = new);
        if node.output(0) == Some(old) {
            note_expansion(graph, &node.op, &node.inputs, new, first);
        }
    }
    Ok(())
}

/// Whether the node was replaced by constants.
fn fold(graph: &mut Graph, folder: &mut Folder<'_>, id: NodeId) -> Result<bool> {
    let node = &graph[id];
    if node.signature.is_none()
        || node
            .indexed_inputs()
            .any(|(index, input)| node.touches(index) && graph[input].constant().is_none())
    {
        return Ok(false);
    }
    let inputs = graph.facts_of(&node.inputs);
    let inferred = infer_declared(&node.op, &inputs, &node.wanted_outputs())?;
    let Some(tensors) = folder.fold(&node.op, &inputs, &inferred, true)? else { return Ok(false) };
    drop(inputs);
    for (output, tensor) in graph.remove(id).output_values().zip(tensors.into_iter().flatten()) {
        let value = &mut graph[output];
        (value.kind, value.info, value.data) =
            (ValueKind::Constant, Some(tensor.info().clone()), Some(tensor));
    }
    Ok(true)
}
