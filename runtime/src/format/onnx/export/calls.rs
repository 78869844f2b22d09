//! Inlines calls, which the standard has no op for.

use cranelift_entity::SecondaryMap;

use crate::ir::{Graph, Label, Node, ONNX_DOMAIN, Subgraph, Value, ValueId, canonical_domain};
use crate::system::Call;
use crate::{Result, error};

/// Whether the node is a call whose body would do the same in its place. Random numbers depend on the call, and a
/// write or a remote access on its order.
pub(super) fn can_inline(node: &Node) -> bool {
    let Some(Call { callee, modified_inputs }) = node.op.downcast::<Call>() else { return false };
    let is_plain = callee.mutations().is_empty() && !callee.effects().reads_remote && !may_be_random(node);
    is_plain && modified_inputs.is_empty() && node.label.settings.is_none()
}

/// A composite whose shapes are open may have any effect, but the standard gives each of its random ops a seed.
pub(super) fn may_be_random(node: &Node) -> bool {
    if node.effects.random || !node.effects.unknown {
        return node.effects.random;
    }
    let definition = node.definition();
    if definition.has_subgraphs() {
        let draws = |body: &Subgraph| body.graph().iter_nodes().any(|(_, inner)| may_be_random(inner));
        return node.op.attributes().subgraphs().any(draws);
    }
    let has_seed = definition.attributes.iter().any(|attribute| attribute.name == "seed");
    has_seed || !canonical_domain(definition.domain).starts_with(ONNX_DOMAIN)
}

/// Adds the nodes of a call's body, and returns its outputs.
pub(super) fn inline(graph: &mut Graph, call: &Node, callee: &Subgraph) -> Result<Vec<Value>> {
    let body = callee.graph();
    let mut outer = SecondaryMap::<ValueId, Option<ValueId>>::new();
    for (&input, argument) in body.inputs.iter().zip(call.input_values()) {
        outer[input] = Some(argument);
    }
    for (id, value) in body.values.iter().filter(|(_, value)| value.is_used()) {
        if let Some(tensor) = value.constant() {
            outer[id] = Some(graph.push_constant(tensor.clone()));
        }
    }
    let find = |outer: &SecondaryMap<ValueId, Option<ValueId>>, value: ValueId| {
        outer[value].ok_or_else(|| {
            error!(Unsupported: "{} is a variable of a subgraph", body.describe(value))
                .with_help("add it to the main graph, and capture it")
        })
    };
    for node in callee.order().iter().map(|&id| &body[id]) {
        let inputs = node.inputs.iter().map(|input| input.map(|id| find(&outer, id)).transpose());
        let inputs = inputs.collect::<Result<_>>()?;
        let added =
            graph.insert(node.op.clone(), inputs, &node.wanted_outputs(), Label::clone(&node.label))?;
        for (inner, output) in node.output_values().zip(graph[added].output_values()) {
            outer[inner] = Some(output);
        }
    }
    body.output_ids().iter().map(|&output| Ok(graph.handle(find(&outer, output)?))).collect()
}
