//! Replaces the members of a region by one node, whose body they become.

use smallvec::SmallVec;

use crate::Result;
use crate::ir::{Effects, Graph, Label, NodeId, Signature, Subgraph, ValueData, ValueId, ValueKind};
use crate::system::Fused;

pub(super) fn escapes(graph: &Graph, value: ValueId, members: &[NodeId]) -> bool {
    graph[value].output_uses > 0 || graph[value].uses.iter().any(|slot| !members.contains(&slot.node))
}

/// The values that enter and leave a region.
pub(super) struct Edges {
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    /// The kernel whose epilogue the rest is, and the ports that it changes in place. Those are the first inputs.
    changed: Option<(NodeId, SmallVec<[usize; 2]>)>,
}

impl Edges {
    /// `head` is the member, if there is one, that takes the others as its epilogue.
    pub(super) fn of(graph: &Graph, members: &[NodeId], head: Option<NodeId>) -> Self {
        // The result takes the place of a kernel's first output, and the others keep theirs.
        let kept: SmallVec<[_; 2]> =
            head.into_iter().flat_map(|head| graph[head].output_values().skip(1)).collect();
        let produced = members.iter().flat_map(|&member| graph[member].output_values());
        let results = produced.filter(|value| escapes(graph, *value, members) && !kept.contains(value));
        let outputs = results.chain(kept.iter().copied()).collect();

        // What a kernel changes in place is an input of its own, since the other ops must read the old contents.
        let mut inputs = Vec::new();
        let mut ports = SmallVec::new();
        for pair in head.map_or(&[][..], |head| graph[head].definition().inplace) {
            if let Some(input) = head.and_then(|head| graph[head].input(pair.input)) {
                inputs.push(input);
                ports.push(pair.input);
            }
        }
        for &member in members {
            for (index, input) in graph[member].indexed_inputs() {
                let is_inside = graph.producer_of(input).is_some_and(|producer| members.contains(&producer));
                let is_changed = Some(member) == head && ports.contains(&index);
                if !is_inside && !is_changed && !inputs[ports.len()..].contains(&input) {
                    inputs.push(input);
                }
            }
        }
        Self { inputs, outputs, changed: head.map(|head| (head, ports)) }
    }
}

/// Replaces nodes, which are in order, by one that runs them all. Member `i` is node `i` of its body.
pub(super) fn replace(
    graph: &mut Graph,
    members: &[NodeId],
    edges: Edges,
    signature: Signature,
) -> Result<NodeId> {
    let mut body = Graph::new();
    let mut inner = SmallVec::<[(ValueId, ValueId); 16]>::new();
    for &input in &edges.inputs {
        let stream = body.values.push(ValueData::like(ValueKind::Stream, &graph[input]));
        body.inputs.push(stream);
        inner.push((input, stream));
    }
    for output in members.iter().flat_map(|&member| graph[member].output_values()) {
        inner.push((output, body.values.push(ValueData::like(ValueKind::Activation, &graph[output]))));
    }
    let (head, ports) = edges.changed.unzip();
    let ports = ports.unwrap_or_default();
    let (changed, inner) = inner.split_at(ports.len());
    let inside = |value: Option<ValueId>| inner.iter().find(|pair| Some(pair.0) == value).map(|pair| pair.1);

    let writes_in_place = members.iter().any(|&member| graph[member].label.writes_in_place);
    let label = Label { writes_in_place, ..graph[members[0]].label.clone() };
    let fused = NodeId::from_u32(graph.node_bound() as u32);
    for &member in members {
        if graph.topo_cons.involves(member) {
            graph.topo_cons.transfer(member, &[fused]);
        }
    }
    for &member in members {
        let node = graph.remove(member);
        let input = |(index, &input): (usize, &Option<ValueId>)| {
            let position = ports.iter().position(|&port| Some(member) == head && port == index);
            position.map(|position| changed[position].1).or(inside(input))
        };
        let inputs = node.inputs.iter().enumerate().map(input).collect();
        let outputs = node.outputs.iter().copied().map(inside).collect();
        body.connect(node.op, inputs, outputs, node.signature, node.effects, node.label);
    }
    for output in edges.outputs.iter().filter_map(|&output| inside(Some(output))) {
        body.push_output(output);
    }
    let op = Fused { body: Subgraph::with_varying_sizes(body)? };
    let inputs = edges.inputs.into_iter().map(Some).collect();
    let outputs = edges.outputs.into_iter().map(Some).collect();
    Ok(graph.connect(op.into(), inputs, outputs, Some(signature), Effects::default(), label))
}
