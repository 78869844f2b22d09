//! Joins elementwise ops of one shape into regions, and makes a region the epilogue of the kernel before it.
//!
//! It reads only declarations, so an op from any crate fuses. A group runs where its last node did. Joining
//! moves nodes later, which is legal whenever all that follows them runs later still; so no cycle can form.

use cranelift_entity::SecondaryMap;
use smallvec::{SmallVec, smallvec};

use crate::Result;
use crate::ir::{
    Effects, Form, Graph, Inputs, Label, NodeId, NodeSettings, Outputs, Signature, Subgraph, ValueData,
    ValueId, ValueKind, positions,
};
use crate::system::Fused;
use crate::tensor::DataType;

/// The name under which a node's settings exclude it from fusion.
const NAME: &str = "Fuse";
/// The most ops in a region. Their inputs and intermediate values have to share the L1 cache.
const MAX_OPS: usize = 32;

struct Groups<'a> {
    graph: &'a Graph,
    positions: SecondaryMap<NodeId, u32>,
    /// The last node of the group that a node is in.
    leaders: SecondaryMap<NodeId, Option<NodeId>>,
    members: SecondaryMap<NodeId, SmallVec<[NodeId; 4]>>,
}

pub(crate) fn fuse(graph: &mut Graph) -> Result<()> {
    let order = graph.order()?;
    let may_fuse = |id: NodeId| graph[id].effects.is_pure() && !graph[id].settings().excludes(NAME);
    let mut groups = Groups {
        graph,
        positions: positions(&order),
        leaders: SecondaryMap::new(),
        members: SecondaryMap::new(),
    };
    for &id in
        order.iter().rev().filter(|&&id| graph[id].definition().form == Form::Elementwise && may_fuse(id))
    {
        groups.add(id);
    }
    let mut regions = Vec::new();
    for &leader in order.iter().filter(|&&id| groups.leaders[id] == Some(id)) {
        let mut members = groups.members[leader].clone();
        members.sort_unstable_by_key(|&member| groups.positions[member]);
        // The kernel comes first, even if some of its epilogue was to run before it.
        members.insert_many(0, groups.head(leader).filter(|&head| may_fuse(head)));
        regions.extend((members.len() > 1).then_some(members));
    }
    regions.iter().try_for_each(|members| replace(graph, members))
}

impl Groups<'_> {
    /// Makes a group of one node, and joins it to the groups that read it, earliest first.
    fn add(&mut self, id: NodeId) {
        (self.leaders[id], self.members[id]) = (Some(id), smallvec![id]);
        let mut readers: SmallVec<[_; 4]> =
            self.graph.successors(id).filter_map(|reader| self.leaders[reader]).collect();
        readers.sort_unstable_by_key(|&leader| self.positions[leader]);
        readers.dedup();
        let mut own = id;
        for reader in readers {
            let fits = self.members[own].len() + self.members[reader].len() <= MAX_OPS;
            if !(fits && self.are_alike(own, reader) && self.can_move(&self.members[own], reader)) {
                break;
            }
            let moved = std::mem::take(&mut self.members[own]);
            moved.iter().for_each(|&member| self.leaders[member] = Some(reader));
            self.members[reader].extend(moved);
            own = reader;
        }
    }

    fn are_alike(&self, one: NodeId, other: NodeId) -> bool {
        let outputs = self.graph[one].output(0).zip(self.graph[other].output(0));
        // The end of a forward pass may join the start of its backward pass.
        let settings = |id: NodeId| NodeSettings { after_loss: false, ..self.graph[id].settings().clone() };
        settings(one) == settings(other)
            && outputs.is_some_and(|(one, other)| self.graph.always_have_one_shape(one, other))
    }

    /// Whether nodes can run where the group of `leader` does.
    fn can_move(&self, nodes: &[NodeId], leader: NodeId) -> bool {
        let is_later =
            |after: NodeId| self.positions[self.leaders[after].unwrap_or(after)] >= self.positions[leader];
        nodes
            .iter()
            .flat_map(|&node| self.graph.successors(node))
            .all(|after| nodes.contains(&after) || is_later(after))
    }

    /// The kernel that can take a group as its epilogue. The group's one result replaces the kernel's output.
    fn head(&self, leader: NodeId) -> Option<NodeId> {
        let (graph, members) = (self.graph, &self.members[leader]);
        // A kernel writes memory of its own, and a write that was placed by hand must be able to go over its input.
        if members.iter().any(|&member| graph[member].label.writes_in_place) {
            return None;
        }
        let mut results = members
            .iter()
            .flat_map(|&member| graph[member].output_values())
            .filter(|&value| escapes(graph, value, members));
        let result =
            results.next().filter(|_| results.next().is_none()).map(|result| graph.info_of(result))?;
        let can_head = |&input: &ValueId| {
            graph.producer_of(input).is_some_and(|id| {
                let (node, definition) = (&graph[id], graph[id].definition());
                // Its other outputs stay as they are, so what reads them must run after the group.
                let others = || node.output_values().skip(1);
                let is_plain = !node.label.writes_in_place
                    && node.output(0) == Some(input)
                    && node.outputs.iter().skip_while(|output| output.is_some()).all(Option::is_none)
                    && members.iter().all(|&member| {
                        graph[member].input_values().all(|read| others().all(|other| other != read))
                    });
                // Constraints could lead back from another kernel that also moves.
                let is_free = !graph.topo_cons.involves(id) && !escapes(graph, input, members);
                definition.can_have_epilogue()
                    && is_plain
                    && is_free
                    && self.can_move(&[id], leader)
                    && graph.info_of(input) == result
                    && self.are_alike(id, leader)
            })
        };
        let inputs = members
            .iter()
            .flat_map(|&member| graph[member].input_values())
            .filter(|_| result.dtype() != DataType::Bool);
        inputs
            .filter(can_head)
            .filter_map(|input| graph.producer_of(input))
            .max_by_key(|&id| self.positions[id])
    }
}

fn escapes(graph: &Graph, value: ValueId, members: &[NodeId]) -> bool {
    graph[value].output_uses > 0 || graph[value].uses.iter().any(|slot| !members.contains(&slot.node))
}

/// Replaces nodes, which are in order, by one that runs them all.
fn replace(graph: &mut Graph, members: &[NodeId]) -> Result<()> {
    let produced = || members.iter().flat_map(|&member| graph[member].output_values());
    let kernel = Some(members[0]).filter(|&first| graph[first].definition().form == Form::Kernel);
    // The result takes the place of a kernel's first output, and the others keep theirs.
    let kept: SmallVec<[_; 2]> =
        kernel.into_iter().flat_map(|kernel| graph[kernel].output_values().skip(1)).collect();
    let results = produced().filter(|value| escapes(graph, *value, members) && !kept.contains(value));
    let outputs: Outputs = results.chain(kept.iter().copied()).map(Some).collect();

    let mut body = Graph::new();
    let mut inputs = Inputs::new();
    let mut add_input = |input: ValueId| {
        let stream = body.values.push(ValueData::like(ValueKind::Stream, &graph[input]));
        body.inputs.push(stream);
        inputs.push(Some(input));
        stream
    };
    // What a kernel changes in place is an input of its own, since the other ops must read the old contents.
    let mut changed = SmallVec::<[(usize, ValueId); 2]>::new();
    if let Some(kernel) = kernel.map(|kernel| &graph[kernel]) {
        for pair in kernel.definition().inplace {
            changed.extend(kernel.input(pair.input).map(|input| (pair.input, add_input(input))));
        }
    }
    let changed_at = |member: NodeId, index: usize| {
        changed.iter().find(|&&(port, _)| Some(member) == kernel && port == index).map(|&(_, stream)| stream)
    };
    let mut inner = SmallVec::<[(ValueId, ValueId); 16]>::new();
    for &member in members {
        for (index, input) in graph[member].indexed_inputs() {
            let is_inside = graph.producer_of(input).is_some_and(|producer| members.contains(&producer));
            if !is_inside
                && changed_at(member, index).is_none()
                && inner.iter().all(|&(outer, _)| outer != input)
            {
                inner.push((input, add_input(input)));
            }
        }
    }
    for output in produced() {
        inner.push((output, body.values.push(ValueData::like(ValueKind::Activation, &graph[output]))));
    }
    let inside = |value: &Option<ValueId>| {
        inner.iter().find(|&&(outer, _)| Some(outer) == *value).map(|&(_, own)| own)
    };

    let writes_in_place = members.iter().any(|&member| graph[member].label.writes_in_place);
    let label = Label { writes_in_place, ..graph[members[0]].label.clone() };
    let constrained: Vec<_> =
        members.iter().filter(|&&member| graph.topo_cons.involves(member)).copied().collect();
    let fused = NodeId::from_u32(graph.node_bound() as u32);
    constrained.into_iter().for_each(|member| graph.topo_cons.transfer(member, &[fused]));
    for &member in members {
        let node = graph.remove(member);
        let inputs = node
            .inputs
            .iter()
            .enumerate()
            .map(|(index, input)| changed_at(member, index).or(inside(input)))
            .collect();
        let outputs = node.outputs.iter().map(inside).collect();
        body.connect(node.op, inputs, outputs, node.signature, node.effects, node.label);
    }
    outputs.iter().filter_map(inside).for_each(|output| body.push_output(output));
    let op = Fused { body: Subgraph::with_varying_sizes(body)? };
    graph.connect(op.into(), inputs, outputs, Some(Signature::default()), Effects::default(), label);
    Ok(())
}
