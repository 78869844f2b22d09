//! Replaces a node by the ops that its `convert` hook builds.

use super::calls;
use super::draft::Draft;
use super::identity::identity;
use crate::error::guard;
use crate::ir::{Label, Node, NodeId, Value, ValueId};
use crate::system::Call;
use crate::{Result, ensure, error};

impl Draft {
    /// A failure leaves the draft unfit for use.
    pub(super) fn convert(&mut self, id: NodeId) -> Result<()> {
        let node = self.graph[id].clone();
        ensure!(!node.op.is_inplace(), Unsupported: "no other op makes the write of an inplace one");
        let first_node = self.graph.node_bound();
        let first_value = self.graph.values.len();
        let results = self.build(&node)?;

        let mut replaced = Vec::new();
        for (index, output) in node.outputs.iter().enumerate() {
            let Some(old) = output.filter(|&old| self.graph[old].is_used()) else { continue };
            let result =
                results.get(index).ok_or_else(|| error!(Graph: "the conversion lacks output {index}"))?;
            let new = self.replace(old, self.graph.id_of(*result)?, first_node)?;
            replaced.push((old, new));
        }
        let added = self.prune(first_node, &replaced);
        self.try_values(first_value);
        for &new in &added {
            self.try_node(new)?;
        }
        for (old, new) in replaced {
            self.copy_guesses(old, new);
        }

        if let Some(&last) = added.last() {
            self.graph.topo_cons.transfer(id, &added);
            let notes = &mut self.graph.annotations_mut().nodes;
            if let Some(own) = notes.remove(&id) {
                notes.insert(last, own);
            }
        }
        self.graph.remove_keeping_order(id);
        self.bodies.remove(&id);
        self.functions.remove(&id);
        Ok(())
    }

    fn build(&mut self, node: &Node) -> Result<Vec<Value>> {
        if let Some(call) = node.op.downcast::<Call>() {
            return calls::inline(&mut self.graph, node, &call.callee);
        }
        let exported = self.exported(node);
        let first = self.graph.node_bound();
        let label = Label { imported: None, ..node.label.clone() };
        let results = self.graph.with_label(label, |graph| guard(|| node.op.convert(graph, &exported)))?;
        for id in self.nodes_from(first) {
            self.graph[id].label.stream = node.label.stream;
            ensure!(!is_private(&self.graph[id]), Unsupported: "it is built from ops that no model can name");
        }
        Ok(results)
    }

    /// Points the uses of `old` at `new`, or at a copy of that, which it returns.
    fn replace(&mut self, old: ValueId, mut new: ValueId, first_node: usize) -> Result<ValueId> {
        let graph = &mut self.graph;
        if let Some((wanted, given)) = graph[old].dtype.zip(graph[new].dtype) {
            ensure!(wanted == given, Type: "the conversion gives {given} in place of {wanted}");
        }
        let is_added = graph.producer_of(new).is_some_and(|node| node.as_u32() as usize >= first_node);
        let is_free = is_added && graph[new].name.is_none() && graph[new].output_uses == 0;
        // An output needs a name of its own, and a write to one of two values must not reach the other.
        if self.has_writes || (graph[old].output_uses > 0 && !is_free) {
            new = identity(graph, new)?;
        }
        if graph[old].output_uses > 0 {
            graph[new].declared = graph[old].declared.clone();
        }
        graph.replace_uses(old, new);
        Ok(new)
    }

    /// Removes the added nodes that only compute outputs which nothing uses, and returns the rest.
    fn prune(&mut self, first: usize, replaced: &[(ValueId, ValueId)]) -> Vec<NodeId> {
        for id in self.nodes_from(first).into_iter().rev() {
            let is_needed = |output: ValueId| {
                self.graph[output].is_used() || replaced.iter().any(|&(_, new)| new == output)
            };
            if !self.graph[id].output_values().any(is_needed) && !self.graph[id].has_side_effect() {
                self.graph.remove(id);
            }
        }
        self.nodes_from(first)
    }

    fn nodes_from(&self, first: usize) -> Vec<NodeId> {
        let ids = (first..self.graph.node_bound()).map(|index| NodeId::from_u32(index as u32));
        ids.filter(|&id| self.graph.contains_node(id)).collect()
    }
}

pub(super) fn is_private(node: &Node) -> bool {
    let attributes = node.op.attributes();
    let mut nested = attributes.subgraphs().flat_map(|body| body.graph().iter_nodes());
    node.definition().private || nested.any(|(_, inner)| is_private(inner))
}
