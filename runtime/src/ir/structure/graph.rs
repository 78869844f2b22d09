//! The graph's storage, and the edits that passes make.
//!
//! Invariants, which the verifier checks: a value's producer and uses agree with the nodes; an activation
//! that is used has a producer; a stored info is what inference gives. Only `compact` reuses ids.

use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use cranelift_entity::PrimaryMap;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::{
    Effects, Facts, Inferred, Inputs, Label, Node, NodeId, NodeSettings, Operator, Slot, TopoCons, Value,
    ValueData, ValueId, ValueKind, infer,
};
use crate::sizes::Constant;
use crate::tensor::TensorInfo;
use crate::{Context, Result, error};

/// A computation: values, and the nodes that compute them.
///
/// Adding a node checks it against its op's definition, as far as the types and shapes are known. A call
/// that fails leaves the graph as it was. The handles of a graph also work on its clones.
#[derive(Clone)]
pub struct Graph {
    pub(in crate::ir) tag: u32,
    pub(crate) name: String,
    pub(crate) annotations: Option<Arc<super::Annotations>>,
    pub(crate) values: PrimaryMap<ValueId, ValueData>,
    pub(in crate::ir) nodes: PrimaryMap<NodeId, Option<Node>>,
    pub(crate) inputs: Vec<ValueId>,
    pub(in crate::ir) outputs: Vec<ValueId>,
    /// Values of the enclosing graph, each with the stream that stands for it here.
    pub(in crate::ir) captures: IndexMap<Value, ValueId, FxBuildHasher>,
    /// Only the names that the user gave; a pass labels its values without entering them here.
    pub(in crate::ir) names: FxHashMap<Arc<str>, ValueId>,
    pub(crate) topo_cons: TopoCons,
    /// The prefix of new names: empty, or ending in `/`.
    pub(in crate::ir) scope: String,
    pub(in crate::ir) node_settings: Option<Arc<NodeSettings>>,
    /// Set while an author's code adds nodes for someone else.
    pub(in crate::ir) loan: Option<Loan>,
    /// How many composites' expansions it is nested in.
    pub(in crate::ir) depth: u32,
    pub(crate) recursively_autodiffed: bool,
    /// What differentiating has noted for a session, in a form that only it knows.
    pub(crate) history: Option<Arc<dyn std::any::Any + Send + Sync>>,
}

/// The terms on which a graph is handed to an author's code, such as a pattern or a gradient.
#[derive(Clone)]
pub(in crate::ir) struct Loan {
    /// The label of the nodes that it adds.
    pub label: Label,
    /// It may not edit the nodes before this one.
    first_editable: usize,
}

impl Default for Graph {
    fn default() -> Self {
        Self::new()
    }
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::named("")
    }

    /// An empty graph with a name, for messages.
    pub fn named(name: impl Into<String>) -> Self {
        static NEXT_TAG: AtomicU32 = AtomicU32::new(0);
        Self {
            tag: NEXT_TAG.fetch_add(1, Ordering::Relaxed),
            name: name.into(),
            annotations: None,
            values: PrimaryMap::new(),
            nodes: PrimaryMap::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            captures: IndexMap::default(),
            names: FxHashMap::default(),
            topo_cons: TopoCons::default(),
            scope: String::new(),
            node_settings: None,
            loan: None,
            depth: 0,
            recursively_autodiffed: true,
            history: None,
        }
    }

    /// Makes room for nodes and values, which are large enough that moving them as the graph grows is slow.
    pub(crate) fn reserve(&mut self, nodes: usize, values: usize) {
        self.nodes.reserve(nodes);
        self.values.reserve(values);
    }

    /// An estimate of the memory that it takes, its constants' contents aside.
    pub(crate) fn host_bytes(&self) -> usize {
        size_of::<Self>()
            + self.values.len() * size_of::<ValueData>()
            + self.nodes.len() * size_of::<Option<Node>>()
    }

    /// Runs `build`, giving each node that it adds this label.
    pub(crate) fn with_label<R>(&mut self, label: Label, build: impl FnOnce(&mut Self) -> R) -> R {
        let first_editable = self.loan.as_ref().map_or(0, |loan| loan.first_editable);
        self.lend(Loan { label, first_editable }, build)
    }

    /// As [`with_label`](Self::with_label), and `build` may only add to the graph.
    pub(crate) fn only_adding<R>(&mut self, label: Label, build: impl FnOnce(&mut Self) -> R) -> R {
        self.lend(Loan { label, first_editable: self.node_bound() }, build)
    }

    fn lend<R>(&mut self, loan: Loan, build: impl FnOnce(&mut Self) -> R) -> R {
        let outer = self.loan.replace(loan);
        let built = build(self);
        self.loan = outer;
        built
    }

    /// The label that [`with_label`](Self::with_label) has set.
    pub(crate) fn current_label(&self) -> Option<&Label> {
        self.loan.as_ref().map(|loan| &loan.label)
    }

    pub(crate) fn reserve_names(&mut self, names: usize) {
        self.names.reserve(names);
    }

    pub(crate) fn handle<T>(&self, id: ValueId) -> Value<T> {
        Value::new(id, self.tag)
    }

    /// Checks a handle that a user supplied.
    pub(crate) fn id_of<T>(&self, value: Value<T>) -> Result<ValueId> {
        match self.values.get(value.id).filter(|_| value.graph == self.tag) {
            Some(data) if !data.erased => Ok(value.id),
            Some(_) => Err(error!(Graph: "{} was removed from the graph", self.describe(value.id))),
            None => Err(error!(Graph: "the value {value:?} belongs to another graph")
                .with_help("pass it as an input, or bring it into a subgraph with `Graph::capture`")),
        }
    }

    pub(crate) fn data_of<T>(&self, value: Value<T>) -> Result<&ValueData> {
        Ok(&self[self.id_of(value)?])
    }

    /// Checks an id that a user supplied.
    pub(crate) fn node_of(&self, id: NodeId) -> Result<&Node> {
        self.nodes.get(id).and_then(Option::as_ref).ok_or_else(|| error!(Graph: "the graph has no node {id}"))
    }

    /// Checks that a user may edit a node or, given none, anything.
    pub(in crate::ir) fn check_editable(&self, node: Option<NodeId>) -> Result<()> {
        if node.map_or(0, |id| id.as_u32() as usize)
            < self.loan.as_ref().map_or(0, |loan| loan.first_editable)
        {
            let error = error!(Graph: "a pattern may only add to the graph");
            return Err(error.with_help("return the replacement, and give any others to `Site::replace`"));
        }
        Ok(())
    }

    pub(crate) fn contains_node(&self, id: NodeId) -> bool {
        matches!(self.nodes.get(id), Some(Some(_)))
    }

    /// Every node, by ascending id.
    pub(crate) fn iter_nodes(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.nodes.iter().filter_map(|(id, node)| Some((id, node.as_ref()?)))
    }

    /// One more than the highest node id ever used.
    pub(crate) fn node_bound(&self) -> usize {
        self.nodes.len()
    }

    /// The nodes that are left of a range of ids.
    pub(crate) fn nodes_in(
        &self,
        ids: std::ops::Range<usize>,
    ) -> impl DoubleEndedIterator<Item = NodeId> + '_ {
        ids.map(|index| NodeId::from_u32(index as u32)).filter(|&id| self.contains_node(id))
    }

    pub(crate) fn output_ids(&self) -> &[ValueId] {
        &self.outputs
    }

    /// The info of a value of a graph whose shapes are all known.
    pub(crate) fn info_of(&self, id: ValueId) -> &TensorInfo {
        self[id].info.as_ref().expect("every shape of a specialised graph is known")
    }

    pub(crate) fn producer_of(&self, id: ValueId) -> Option<NodeId> {
        self[id].producer.map(|slot| slot.node)
    }

    /// Whether a node only lends a type and shape to ops that overwrite its result, and so need not run.
    pub(crate) fn is_template(&self, id: NodeId) -> bool {
        let node = &self[id];
        let overwrites = |slot: &Slot| {
            self[slot.node].definition().input_kind(slot.index as usize) == super::PortKind::Overwrite
        };
        let is_unread =
            |output: ValueId| self[output].output_uses == 0 && self[output].uses.iter().all(overwrites);
        let is_plain = |slot: &Slot| !self[slot.node].op.is_inplace();
        node.inputs.is_empty()
            && node.effects.is_pure()
            && node.output_values().all(|output| is_unread(output) && self[output].uses.iter().all(is_plain))
    }

    /// How an error names a value.
    pub(crate) fn describe(&self, id: ValueId) -> String {
        match (&self[id].name, self[id].producer) {
            (Some(name), _) => format!("`{}`", name.escape_debug()),
            (None, Some(slot)) => format!("output {} of {}", slot.index, self[slot.node].describe()),
            (None, None) => format!("the value {id}"),
        }
    }

    pub(crate) fn push_constant(&mut self, constant: impl Into<Constant>) -> ValueId {
        let Constant { tensor, varying } = constant.into();
        self.values.push(ValueData { varying, ..ValueData::with_data(ValueKind::Constant, tensor) })
    }

    pub(crate) fn push_output(&mut self, id: ValueId) {
        self[id].output_uses += 1;
        self.outputs.push(id);
    }

    pub(crate) fn set_output(&mut self, index: usize, id: ValueId) {
        let old = std::mem::replace(&mut self.outputs[index], id);
        self[old].output_uses -= 1;
        self[id].output_uses += 1;
    }

    /// Whether a value is one that an op placed by hand writes over, or gives.
    pub(crate) fn is_written_in_place(&self, id: ValueId) -> bool {
        let is_target =
            |slot: &Slot| self[slot.node].target_inputs().any(|input| input == slot.index as usize);
        self.producer_of(id).is_some_and(|producer| self[producer].label.writes_in_place)
            || self[id].uses.iter().any(is_target)
    }

    pub(crate) fn facts_of(&self, inputs: &[Option<ValueId>]) -> SmallVec<[Option<Facts<'_>>; 4]> {
        inputs.iter().map(|input| input.map(|id| self[id].facts())).collect()
    }

    /// Checks a node and adds it, with new values for the outputs that are wanted.
    pub(crate) fn insert(
        &mut self,
        op: Operator,
        inputs: Inputs,
        wanted: &[bool],
        label: Label,
    ) -> Result<NodeId> {
        let inferred = infer(&op, &self.facts_of(&inputs), wanted, self.depth).at(|| label.describe(&op))?;
        Ok(self.insert_inferred(op, inputs, inferred, label))
    }

    /// Adds a node whose inference is already done.
    pub(crate) fn insert_inferred(
        &mut self,
        op: Operator,
        inputs: Inputs,
        inferred: Inferred,
        label: Label,
    ) -> NodeId {
        let Inferred { outputs, signature, effects } = inferred;
        let new_value = |output: Option<super::OutputFacts>| {
            output
                .map(|facts| self.values.push(ValueData::new(ValueKind::Activation, facts.dtype, facts.info)))
        };
        let outputs = outputs.into_iter().map(new_value).collect();
        let id = self.connect(op, inputs, outputs, signature, effects, label);
        self.record_inference(id);
        id
    }

    /// Adds a node, unchecked, that produces existing values. They must have no producer.
    pub(crate) fn connect(
        &mut self,
        op: Operator,
        inputs: Inputs,
        outputs: super::Outputs,
        signature: Option<super::Signature>,
        effects: Effects,
        label: Label,
    ) -> NodeId {
        let node = self.nodes.next_key();
        for (output, index) in outputs.iter().zip(0..) {
            output.iter().for_each(|&output| self[output].producer = Some(Slot { node, index }));
        }
        let use_positions = self.attach_all(node, &inputs);
        self.nodes.push(Some(Node { op, inputs, outputs, signature, effects, label, use_positions }))
    }

    fn attach_all(&mut self, node: NodeId, inputs: &Inputs) -> SmallVec<[u32; 4]> {
        let attach = |(input, index): (&Option<ValueId>, _)| {
            input.map_or(0, |id| self.attach(id, Slot { node, index }))
        };
        inputs.iter().zip(0..).map(attach).collect()
    }

    fn attach(&mut self, value: ValueId, slot: Slot) -> u32 {
        self[value].uses.push(slot);
        self[value].uses.len() as u32 - 1
    }

    fn detach(&mut self, slot: Slot) {
        let index = slot.index as usize;
        let Some(value) = self[slot.node].inputs[index].take() else { return };
        let position = self[slot.node].use_positions[index];
        self[value].uses.swap_remove(position as usize);
        if let Some(&moved) = self[value].uses.get(position as usize) {
            self[moved.node].use_positions[moved.index as usize] = position;
        }
    }

    /// Points one input at another value of the same info.
    pub(crate) fn set_input(&mut self, slot: Slot, value: ValueId) {
        self.detach(slot);
        let position = self.attach(value, slot);
        let node = &mut self[slot.node];
        (node.inputs[slot.index as usize], node.use_positions[slot.index as usize]) = (Some(value), position);
    }

    /// Gives a node another op and other inputs, unchecked. It keeps its id, outputs and constraints.
    pub(crate) fn replace_node(&mut self, node: NodeId, op: Operator, inputs: Inputs) {
        (0..self[node].inputs.len() as u32).for_each(|index| self.detach(Slot { node, index }));
        let use_positions = self.attach_all(node, &inputs);
        let data = &mut self[node];
        (data.op, data.inputs, data.use_positions) = (op, inputs, use_positions);
    }

    /// Points every use of a value, and every graph output, at another of the same info.
    pub(crate) fn replace_uses(&mut self, old: ValueId, new: ValueId) {
        if old == new {
            return;
        }
        while let Some(&slot) = self[old].uses.last() {
            self.set_input(slot, new);
        }
        if self[old].output_uses > 0 {
            self[new].output_uses += std::mem::take(&mut self[old].output_uses);
            self.outputs.iter_mut().filter(|output| **output == old).for_each(|output| *output = new);
        }
        if self[new].name.is_none() {
            self[new].name = self[old].name.clone();
        }
    }

    /// Puts `value`, which has no producer, in the place of `other`, which is erased.
    pub(crate) fn take_over(&mut self, value: ValueId, other: ValueId) {
        self.replace_uses(other, value);
        self[value].producer = self[other].producer.take();
        if let Some(Slot { node, index }) = self[value].producer {
            self[node].outputs[index as usize] = Some(value);
        }
        self[other].erased = true;
    }

    /// Removes a node and its constraints. Its outputs stay, with no producer.
    pub(crate) fn remove(&mut self, id: NodeId) -> Node {
        let inputs = self[id].inputs.clone();
        (0..inputs.len() as u32).for_each(|index| self.detach(Slot { node: id, index }));
        self.topo_cons.remove_all(id);
        let node = self.nodes[id].take().expect("the node was just read");
        node.output_values().for_each(|output| self[output].producer = None);
        Node { inputs, ..node }
    }

    /// Removes a node, keeping the order that its constraints imposed on the nodes around it.
    pub(crate) fn remove_keeping_order(&mut self, id: NodeId) -> Node {
        if self.topo_cons.involves(id) {
            let afters: Vec<_> = self.successors(id).collect();
            for before in self.predecessors(id).collect::<Vec<_>>() {
                afters.iter().for_each(|&after| self.topo_cons.insert(before, after, false));
            }
        }
        self.remove(id)
    }

    /// The nodes that must run directly before one, with repeats.
    pub(crate) fn predecessors(&self, id: NodeId) -> impl Iterator<Item = NodeId> + '_ {
        self[id].input_values().filter_map(|input| self.producer_of(input)).chain(self.topo_cons.befores(id))
    }

    /// The nodes that must run directly after one, with repeats.
    pub(crate) fn successors(&self, id: NodeId) -> impl Iterator<Item = NodeId> + '_ {
        let users = self[id].output_values().flat_map(|output| &self[output].uses);
        users.map(|slot| slot.node).chain(self.topo_cons.afters(id))
    }
}

// Indexing is for the crate's passes, whose ids are their own. `ValueData` and `Node` are private to it.
macro_rules! index {
    ($id:ty => $data:ty, |$graph:ident, $key:ident| $shared:expr, $unique:expr) => {
        #[doc(hidden)]
        impl Index<$id> for Graph {
            type Output = $data;
            #[inline]
            fn index(&self, $key: $id) -> &$data {
                let $graph = self;
                $shared
            }
        }

        #[doc(hidden)]
        impl IndexMut<$id> for Graph {
            #[inline]
            fn index_mut(&mut self, $key: $id) -> &mut $data {
                let $graph = self;
                $unique
            }
        }
    };
}

index!(ValueId => ValueData, |graph, id| &graph.values[id], &mut graph.values[id]);
index!(NodeId => Node, |graph, id| graph.nodes[id].as_ref().expect("the node is in the graph"),
    graph.nodes[id].as_mut().expect("the node is in the graph"));
