//! The policy of differentiating, which works on the user's own graph. It opens one composite at a time, since a part
//! may have a gradient of its own, and folds nothing.

use rustc_hash::FxHashSet;

use super::{Elaborator, Outcome, Policy, Request};
use crate::ir::{
    Facts, Graph, Inputs, Label, Mutations, Node, NodeId, PortKind, Subgraph, ValueId, composite, infer,
};
use crate::system::Same;
use crate::{Context, Result, error};

struct AsWritten;

impl Policy for AsWritten {
    const ORDERS_BY_POSITION: bool = false;

    fn add(elaborator: &mut Elaborator<'_, Self>, request: &Request<'_>, inputs: Inputs) -> Result<Outcome> {
        elaborator.add_as_written(request, inputs)
    }
}

impl<P: Policy> Elaborator<'_, P> {
    /// Adds a node as it is, to a graph that is yet to be specialised.
    pub(super) fn add_as_written(&mut self, request: &Request<'_>, inputs: Inputs) -> Result<Outcome> {
        let (graph, op) = (&mut *self.graph, request.node.op.clone());
        let inferred = infer(&op, &graph.facts_of(&inputs), &request.node.wanted_outputs(), request.depth)
            .at(|| request.place())?;
        // The stream of the call around it is mixed in when the graph is specialised.
        let label = Label { stream: request.streams[1], ..request.label.clone() };
        let added = graph.insert_inferred(op, inputs, inferred, label);
        Ok(Outcome::Added(graph[added].outputs.clone()))
    }
}

/// Replaces a composite by its body, and returns the new nodes in order. Its outputs keep their ids.
///
/// The body is not shown the contents of a constant that `varies`, lest it build them into its structure.
pub(in crate::transform) fn expand_in_place(
    graph: &mut Graph,
    id: NodeId,
    depth: u32,
    varies: impl Fn(ValueId) -> bool,
) -> Result<Vec<NodeId>> {
    let (body, given) = body_of(graph, &graph[id], depth, varies)?;
    // Remote accesses are otherwise ordered by when they were added, and the body's are added last.
    if graph[id].effects.reads_remote {
        for (before, after) in graph.remote_conflicts(&graph.order()?) {
            graph.topo_cons.insert(before, after, false);
        }
    }

    let (node, first) = (graph[id].clone(), graph.node_bound());
    let request = Request {
        node: &node,
        mutations: &Mutations::default(),
        is_ordered: false,
        label: node.label.clone(),
        streams: [0, node.label.stream],
        depth,
    };
    let results = Elaborator::new(graph, AsWritten).inline(&request, &body, &node.inputs, &given)?;
    let mut results: Vec<_> = results.into_iter().flatten().flatten().collect();
    // Each output needs a new node of its own to take it over.
    let mut taken = FxHashSet::default();
    for result in &mut results {
        let is_new = graph.producer_of(*result).is_some_and(|producer| producer.as_u32() as usize >= first);
        if !taken.insert(*result) || !is_new {
            let same = graph.insert(
                Same.into(),
                [Some(*result)].into_iter().collect(),
                &[true],
                node.label.clone(),
            )?;
            *result = graph[same].output(0).ok_or_else(|| error!(Internal: "a copy has no output"))?;
        }
    }

    let added: Vec<_> = graph.nodes_in(first..graph.node_bound()).collect();
    graph.topo_cons.transfer(id, &added);
    graph.remove(id);
    for (output, result) in node.output_values().zip(results) {
        graph.take_over(output, result);
    }
    Ok(added)
}

/// A composite's body, and the argument that each of its values stands for.
fn body_of(
    graph: &Graph,
    node: &Node,
    depth: u32,
    varies: impl Fn(ValueId) -> bool,
) -> Result<(Subgraph, Vec<(ValueId, ValueId)>)> {
    let signature = node.signature.as_ref().ok_or_else(|| error!(Internal: "a shape is unknown"))?;
    let mut facts = graph.facts_of(&node.inputs);
    for (index, input) in node.indexed_inputs() {
        if varies(input) && node.definition().input_kind(index) != PortKind::Known {
            facts[index] = facts[index].map(|facts| Facts { data: None, ..facts });
        }
    }
    let body = composite::expand(&node.op, signature, &facts, &node.wanted_outputs(), depth)
        .at(|| node.describe())?;
    let given = composite::arguments(&body, &facts).zip(node.input_values()).collect();
    Ok((body, given))
}
