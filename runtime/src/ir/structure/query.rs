//! Reading a graph: its inputs, outputs, values, nodes and constraints.

use std::fmt;

use super::{
    Graph, Node, NodeId, NodeSettings, Operator, Origin, Subgraph, Value, ValueData, ValueId, ValueKind,
    ValueSettings,
};
use crate::tensor::{DataType, Element, Tensor, TensorInfo};
use crate::{Context, Result, error};

impl Graph {
    /// The name; empty for a main graph.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The inputs, in order.
    pub fn inputs(&self) -> Vec<Value> {
        self.inputs.iter().map(|&id| self.handle(id)).collect()
    }

    /// The outputs, in order.
    pub fn outputs(&self) -> Vec<Value> {
        self.outputs.iter().map(|&id| self.handle(id)).collect()
    }

    /// The value of exactly this name, scopes included.
    pub fn find(&self, name: &str) -> Option<Value> {
        self.names.get(name).map(|&id| self.handle(id))
    }

    /// The value that a name means in the current scope: the innermost scope that has it wins.
    pub fn resolve(&self, name: &str) -> Result<Value> {
        let scopes = self.scope.rmatch_indices('/').map(|(end, _)| &self.scope[..=end]).chain([""]);
        let found = scopes.into_iter().find_map(|scope| self.find(&[scope, name].concat()));
        let unknown = || error!(Graph: "there is no value `{}`", name.escape_debug());
        found.ok_or_else(|| unknown().suggest(name, self.names.keys().map(|name| &**name)))
    }

    /// What the graph knows of a value; an error if it is of another graph, or was removed.
    pub fn value<T>(&self, value: Value<T>) -> Result<ValueRef<'_>> {
        Ok(ValueRef { graph: self, id: self.id_of(value)? })
    }

    /// Every value, in order of creation.
    pub fn values(&self) -> impl Iterator<Item = ValueRef<'_>> {
        self.values.iter().filter(|(_, value)| !value.erased).map(|(id, _)| ValueRef { graph: self, id })
    }

    /// A node; an error if it was erased.
    pub fn node(&self, id: NodeId) -> Result<NodeRef<'_>> {
        self.node_of(id).map(|_| NodeRef { graph: self, id })
    }

    /// Every node, in order of creation.
    pub fn nodes(&self) -> impl Iterator<Item = NodeRef<'_>> {
        self.iter_nodes().map(|(id, _)| NodeRef { graph: self, id })
    }

    /// The graphs that its nodes call directly, in order and with repeats.
    pub fn called_graphs(&self) -> Vec<Subgraph> {
        self.nodes().flat_map(NodeRef::subgraphs).collect()
    }

    /// Every ordering constraint, as `(before, after)`.
    pub fn constraints(&self) -> impl Iterator<Item = (NodeId, NodeId)> + '_ {
        self.topo_cons.iter().map(|(before, after, _)| (before, after))
    }
}

/// A value, with the graph that it is in.
#[derive(Clone, Copy)]
pub struct ValueRef<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) id: ValueId,
}

impl<'a> ValueRef<'a> {
    pub(crate) fn stored(self) -> &'a ValueData {
        &self.graph[self.id]
    }

    /// The handle.
    pub fn handle(self) -> Value {
        self.graph.handle(self.id)
    }

    /// The name, scopes included, if it has one.
    pub fn name(self) -> Option<&'a str> {
        self.stored().name.as_deref()
    }

    /// Where it comes from.
    pub fn kind(self) -> ValueKind {
        self.stored().kind
    }

    /// The data type, if it is known before a run.
    pub fn dtype(self) -> Option<DataType> {
        self.stored().dtype
    }

    /// The type and shape, if they are known before a run.
    #[track_caller]
    pub fn info(self) -> Option<&'a TensorInfo> {
        self.stored().reveal_shape();
        self.stored().info.as_ref()
    }

    /// A constant's data, an input's default, or a variable's first contents as the host sees them.
    ///
    /// This reads a weight that is still in a model's file, which [`tensor_info`](Self::tensor_info) does not. One
    /// that cannot be read has no tensor, and [`try_tensor`](Self::try_tensor) says why.
    #[track_caller]
    pub fn tensor(self) -> Option<&'a Tensor> {
        self.try_tensor().unwrap_or_else(|error| {
            // An op or a pattern must not go on as if the value had no data.
            crate::error::abandon(error);
            None
        })
    }

    /// As [`tensor`](Self::tensor); an error if it is still in a model's file, and that has changed.
    #[track_caller]
    pub fn try_tensor(self) -> Result<Option<&'a Tensor>> {
        self.stored().reveal_contents();
        self.stored().data.as_ref().map(Tensor::loaded).transpose().at(|| self)
    }

    /// The type and shape of [`tensor`](Self::tensor), if there is one. It reads no file.
    #[track_caller]
    pub fn tensor_info(self) -> Option<&'a TensorInfo> {
        let tensor = self.stored().data.as_ref()?;
        self.stored().reveal_shape();
        Some(tensor.info())
    }

    /// The elements of [`tensor`](Self::tensor), uncopied; an error if there is none, or it has another type.
    pub fn data<T: Element>(self) -> Result<&'a [T]> {
        self.try_tensor()?
            .ok_or_else(|| error!(Graph: "it has no data before a run"))
            .and_then(Tensor::data)
            .at(|| self)
    }

    /// The replicas that share one copy of a variable, if it is sharded.
    pub fn shard_grouping(self) -> Option<crate::replica::ReplicaGrouping> {
        self.settings().shards
    }

    /// The shape that reading a variable gives, with this many replicas.
    pub fn returned_shape(self, replicas: usize) -> Result<crate::tensor::Shape> {
        let info = self.graph.info(self.handle())?;
        self.settings().variable.returned_shape(info.meta_shape().unwrap_or(info.shape()), replicas)
    }

    /// Its settings.
    pub fn settings(self) -> &'a ValueSettings {
        self.stored().settings.as_deref().unwrap_or(ValueSettings::DEFAULT)
    }

    /// The node that computes it.
    pub fn producer(self) -> Option<NodeRef<'a>> {
        self.graph.producer_of(self.id).map(|id| NodeRef { graph: self.graph, id })
    }

    /// Each use, as a node and the index of its input, in ascending order.
    pub fn uses(self) -> Vec<(NodeRef<'a>, usize)> {
        let mut uses: Vec<_> =
            self.stored().uses.iter().map(|slot| (slot.node, slot.index as usize)).collect();
        uses.sort_unstable();
        uses.into_iter().map(|(id, input)| (NodeRef { graph: self.graph, id }, input)).collect()
    }

    /// Each node that uses it, once, in order of creation.
    pub fn consumers(self) -> Vec<NodeRef<'a>> {
        let mut consumers: Vec<_> = self.uses().into_iter().map(|(node, _)| node).collect();
        consumers.dedup_by_key(|node| node.id);
        consumers
    }

    /// Its position among the graph's inputs.
    pub fn input_index(self) -> Option<usize> {
        self.graph.inputs.iter().position(|&input| input == self.id)
    }

    /// Its first position among the graph's outputs.
    pub fn output_index(self) -> Option<usize> {
        self.graph.outputs.iter().position(|&output| output == self.id)
    }
}

/// As errors name it.
impl fmt::Display for ValueRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.graph.describe(self.id))
    }
}

impl fmt::Debug for ValueRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A node, with the graph that it is in.
#[derive(Clone, Copy)]
pub struct NodeRef<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) id: NodeId,
}

impl<'a> NodeRef<'a> {
    pub(crate) fn stored(self) -> &'a Node {
        &self.graph[self.id]
    }

    /// The id.
    pub fn id(self) -> NodeId {
        self.id
    }

    /// The op, with its attributes.
    pub fn op(self) -> &'a Operator {
        &self.stored().op
    }

    /// The name, if it has one.
    pub fn name(self) -> Option<&'a str> {
        self.stored().label.name.as_deref()
    }

    /// Where it was written.
    pub fn origin(self) -> Origin {
        self.stored().label.origin
    }

    /// Its settings.
    pub fn settings(self) -> &'a NodeSettings {
        self.stored().settings()
    }

    /// The input at an index, unless it is left out.
    pub fn input(self, index: usize) -> Option<Value> {
        self.stored().input(index).map(|id| self.graph.handle(id))
    }

    /// The output at an index, unless it is left out.
    pub fn output(self, index: usize) -> Option<Value> {
        self.stored().output(index).map(|id| self.graph.handle(id))
    }

    /// The inputs; `None` for an optional one that is left out.
    pub fn inputs(self) -> Vec<Option<Value>> {
        self.stored().inputs.iter().map(|input| input.map(|id| self.graph.handle(id))).collect()
    }

    /// The outputs; `None` for an optional one that is left out.
    pub fn outputs(self) -> Vec<Option<Value>> {
        self.stored().outputs.iter().map(|output| output.map(|id| self.graph.handle(id))).collect()
    }

    /// The graphs among its attributes.
    pub fn subgraphs(self) -> Vec<Subgraph> {
        self.op().attributes().subgraphs().cloned().collect()
    }

    /// Whether it runs even if nothing uses its outputs.
    pub fn has_side_effect(self) -> bool {
        self.stored().has_side_effect()
    }

    /// The nodes that constraints put before it.
    pub fn befores(self) -> Vec<NodeId> {
        self.graph.topo_cons.befores(self.id).collect()
    }

    /// The nodes that constraints put after it.
    pub fn afters(self) -> Vec<NodeId> {
        self.graph.topo_cons.afters(self.id).collect()
    }
}

/// As errors name it.
impl fmt::Display for NodeRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.stored().describe())
    }
}

impl fmt::Debug for NodeRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
