//! Recomputation: the backward pass runs a forward node again, so that its outputs need not stay live.
//!
//! A copy keeps its original's label, and so draws the same random numbers. It counts as after the loss, so it is
//! never merged with the original.

mod choose;

use std::sync::Arc;

pub(crate) use choose::recomputations;
use cranelift_entity::{EntitySet, SecondaryMap};

use super::prune;
use crate::Result;
use crate::ir::{Form, Graph, Node, NodeId, Recompute, Slot, ValueData, ValueId, ValueKind};

/// Recomputes the nodes whose settings ask for it, if the graph has a backward pass.
pub(crate) fn recompute_marked(graph: &mut Graph) -> Result<()> {
    let is_marked = |(_, node): &(NodeId, &Node)| node.settings().recompute == Recompute::Recompute;
    let marked: Vec<_> = graph.iter_nodes().filter(is_marked).map(|(id, _)| id).collect();
    if marked.is_empty() || !has_backward_pass(graph) {
        return Ok(());
    }
    // The copies will read the checkpoints, which protects those as the marks did.
    for &id in &marked {
        graph.node_settings_mut(id)?.recompute = Recompute::Checkpoint;
    }
    recompute(graph, &marked)
}

pub(crate) fn has_backward_pass(graph: &Graph) -> bool {
    graph.iter_nodes().any(|(_, node)| node.settings().after_loss)
}

/// Whether a node is of the forward pass, and gives the same outputs whenever it runs.
fn is_repeatable(node: &Node) -> bool {
    !(node.settings().after_loss
        || node.effects.reads_remote
        || node.effects.replicated
        || node.effects.unknown
        || node.label.writes_in_place)
}

/// Gives the nodes after the loss copies of `chosen` to read from, each made when it is first needed.
pub(crate) fn recompute(graph: &mut Graph, chosen: &[NodeId]) -> Result<()> {
    let order = graph.order()?;
    let mut copier = Copier { repeated: EntitySet::new(), copies: SecondaryMap::new() };
    copier.repeated.extend(chosen.iter().copied().filter(|&id| is_repeatable(&graph[id])));
    // The length of the longest chain of the backward pass that ends at each node, and the end of the longest.
    let (mut depths, mut front) = (SecondaryMap::<NodeId, u32>::new(), None);
    for id in order {
        let node = &graph[id];
        if !node.settings().after_loss {
            // A view would keep what it looks at alive.
            let is_view = node.definition().form == Form::View && is_repeatable(node);
            if is_view && node.input(0).is_some_and(|input| copier.source(graph, input).is_some()) {
                copier.repeated.insert(id);
            }
            continue;
        }
        depths[id] = 1 + graph.predecessors(id).map(|before| depths[before]).max().unwrap_or(0);
        for (index, input) in
            node.indexed_inputs().filter(|&(index, _)| node.touches(index)).collect::<Vec<_>>()
        {
            let copy = copier.copy(graph, input, id, front);
            graph.set_input(Slot { node: id, index: index as u32 }, copy);
        }
        front = front.filter(|&front| depths[front] > depths[id]).or(Some(id));
    }
    prune(graph)
}

struct Copier {
    repeated: EntitySet<NodeId>,
    copies: SecondaryMap<ValueId, Option<ValueId>>,
}

impl Copier {
    /// The producer of a value, if it is to run again.
    fn source(&self, graph: &Graph, value: ValueId) -> Option<NodeId> {
        graph.producer_of(value).filter(|&id| self.repeated.contains(id))
    }

    /// What `reader` reads in place of `wanted`. New copies wait for `front`, or they could run as early as
    /// their originals.
    fn copy(&mut self, graph: &mut Graph, wanted: ValueId, reader: NodeId, front: Option<NodeId>) -> ValueId {
        let mut stack = vec![wanted];
        while let Some(value) = stack.pop() {
            let is_missing =
                |value: ValueId| self.copies[value].is_none() && self.source(graph, value).is_some();
            let Some(id) = self.source(graph, value).filter(|_| is_missing(value)) else { continue };
            if let Some(input) = graph[id].input_values().find(|&input| is_missing(input)) {
                stack.extend([value, input]);
                continue;
            }
            let Node { op, mut inputs, mut outputs, signature, effects, mut label, .. } = graph[id].clone();
            let is_first = inputs.iter().flatten().all(|&input| self.copies[input].is_none());
            inputs.iter_mut().flatten().for_each(|input| *input = self.copies[*input].unwrap_or(*input));
            for output in outputs.iter_mut().flatten() {
                let data = ValueData::like(ValueKind::Activation, &graph[*output]);
                *output = *self.copies[*output].insert(graph.values.push(data));
            }
            // It runs when its reader does, but where its original did.
            let (settings, late) =
                (Arc::make_mut(label.settings.get_or_insert_default()), graph[reader].settings());
            (settings.after_loss, settings.schedule_priority) = (true, 0.0);
            (settings.execution_phase, settings.pipeline_stage) = (late.execution_phase, late.pipeline_stage);
            let copy = graph.connect(op, inputs, outputs, signature, effects, label);
            let may_wait = |&front: &NodeId| {
                is_first && !graph[copy].settings().levels().precede(graph[front].settings().levels())
            };
            if let Some(front) = front.filter(may_wait) {
                graph.topo_cons.insert(front, copy, false);
            }
        }
        self.copies[wanted].unwrap_or(wanted)
    }
}
