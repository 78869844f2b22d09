//! Finds the part of a graph that a gradient flows through.

use cranelift_entity::EntitySet;

use crate::ir::{Form, Gradient, Graph, Node, NodeId, PortKind, ValueId};
use crate::system::Loop;
use crate::tensor::DataType;
use crate::transform::elaborate::expand_in_place;
use crate::{Error, Result, ensure, error};

pub(super) struct Trace {
    /// The nodes on the way from a required value to a provided gradient, in order.
    pub path: Vec<NodeId>,
    /// The values that change smoothly with a required one.
    varied: EntitySet<ValueId>,
    /// The values that a provided one is computed from, in any way.
    upstream: EntitySet<ValueId>,
    /// Nodes from this index on are the backward pass.
    pub first_backward: usize,
}

impl Trace {
    /// Replaces each composite on the path by its parts, unless it has a gradient of its own.
    pub(super) fn new(graph: &mut Graph, provided: &[ValueId], required: &[ValueId]) -> Result<Self> {
        let order = graph.order()?;
        Self::among(graph, &order, provided, required)
    }

    /// The same, for a path that lies within some nodes, which are in order.
    pub(super) fn among(
        graph: &mut Graph,
        nodes: &[NodeId],
        provided: &[ValueId],
        required: &[ValueId],
    ) -> Result<Self> {
        let (varied, upstream) = Default::default();
        let mut trace = Self { path: Vec::new(), varied, upstream, first_backward: 0 };
        trace.varied.extend(required.iter().copied());
        trace.upstream.extend(provided.iter().copied());
        let mut pending = Vec::new();
        trace.queue(graph, nodes, 0, &mut pending)?;
        while let Some((id, depth)) = pending.pop() {
            let (node, definition) = (&graph[id], graph[id].definition());
            if definition.gradient == Gradient::Zero
                || !(0..node.inputs.len()).any(|index| trace.wants(node, index))
            {
                continue;
            }
            if definition.form == Form::Composite
                && definition.gradient == Gradient::Missing
                && node.signature.is_some()
            {
                let added = expand_in_place(graph, id, depth, |value| trace.varied.contains(value))?;
                trace.queue(graph, &added, depth + 1, &mut pending)?;
            } else {
                trace.varied.extend(node.output_values().filter(|&output| may_vary(graph, output)));
                trace.path.push(id);
            }
        }
        trace.first_backward = graph.node_bound();
        Ok(trace)
    }

    /// Stacks, first on top, those of `nodes` that a provided value depends on.
    fn queue(
        &mut self,
        graph: &Graph,
        nodes: &[NodeId],
        depth: u32,
        pending: &mut Vec<(NodeId, u32)>,
    ) -> Result<()> {
        for &id in nodes.iter().rev() {
            let node = &graph[id];
            if !node.mutated_inputs().is_empty() {
                let error = error!(Graph: "a graph that changes a tensor in place cannot be differentiated");
                return Err(error
                    .at(node.describe())
                    .with_help("use the op's plain variant, or add the update after differentiating"));
            }
            if node.output_values().any(|output| self.upstream.contains(output)) {
                self.upstream.extend(node.input_values());
                pending.push((id, depth));
            }
        }
        Ok(())
    }

    /// Whether the gradient of a node's input is needed.
    pub(super) fn wants(&self, node: &Node, input: usize) -> bool {
        is_read(node, input) && node.input(input).is_some_and(|value| self.varied.contains(value))
    }

    /// Refuses what a user asks for but cannot have.
    pub(super) fn check(&self, graph: &Graph, provided: &[ValueId], required: &[ValueId]) -> Result<()> {
        for &id in required.iter().chain(provided) {
            let dtype = graph[id].info.as_ref().ok_or_else(|| unknown_shape(graph, id))?.dtype();
            ensure!(dtype.is_float(), Type: "{} holds {}, and only floats have gradients", graph.describe(id), dtype.rust_name());
            ensure!(self.upstream.contains(id), Graph: "{} has no gradient, since what is differentiated does not depend on it", graph.describe(id));
        }
        Ok(())
    }
}

fn is_read(node: &Node, input: usize) -> bool {
    !matches!(node.definition().input_kind(input), PortKind::Meta | PortKind::Overwrite)
}

/// Whether a node reads the contents of any of these values.
pub(super) fn reads_any(node: &Node, values: &EntitySet<ValueId>) -> bool {
    node.indexed_inputs().any(|(index, input)| is_read(node, index) && values.contains(input))
}

/// Adds to `varied` what changes smoothly with it, through nodes that are in order. It opens none of them.
pub(super) fn spread(graph: &Graph, nodes: &[NodeId], varied: &mut EntitySet<ValueId>) {
    for node in nodes.iter().map(|&id| &graph[id]) {
        if node.definition().gradient != Gradient::Zero && reads_any(node, varied) {
            varied.extend(node.output_values().filter(|&output| may_vary(graph, output)));
        }
    }
}

/// The nodes that some values are computed by, in order.
pub(super) fn upstream(graph: &Graph, values: &[ValueId]) -> Result<Vec<NodeId>> {
    let mut found = EntitySet::new();
    let mut pending = values.to_vec();
    while let Some(value) = pending.pop() {
        if let Some(id) = graph.producer_of(value).filter(|&id| found.insert(id)) {
            pending.extend(graph[id].input_values());
        }
    }
    Ok(graph.order()?.into_iter().filter(|&id| found.contains(id)).collect())
}

/// Whether a gradient could flow through a value. One that no op can carry must be an error, not a zero.
pub(super) fn may_vary(graph: &Graph, id: ValueId) -> bool {
    graph[id].dtype.is_none_or(|dtype| !dtype.is_fixed_point() && dtype != DataType::String)
}

/// The error for a value whose shape is unknown. It names the value where that began.
pub(super) fn unknown_shape(graph: &Graph, mut id: ValueId) -> Error {
    let unknown_input =
        |id| graph[graph.producer_of(id)?].input_values().find(|&input| graph[input].info.is_none());
    while let Some(input) = unknown_input(id) {
        id = input;
    }
    if let Some(node) = graph.producer_of(id).map(|id| &graph[id])
        && let Some(op) = node.op.downcast::<Loop>()
    {
        return super::loops::unknown_output(graph, node, op);
    }
    error!(Shape: "differentiating needs the shape of {}, which is not known before the run", graph.describe(id))
        .with_help("fix each input's shape with `Graph::fix_shape`, and the contents of any that decides a shape with `Graph::make_constant`")
}
