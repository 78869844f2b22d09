//! Compares graphs and nodes, whatever their shapes.

use crate::ir::{AttrValue, Form, Graph, Node, Subgraph};

/// Whether two graphs differ at most in their shapes, and in what their constants hold.
pub(crate) fn have_same_nodes(one: &Graph, other: &Graph) -> bool {
    let values = || one.values.values().zip(other.values.values());
    one.values.len() == other.values.len()
        && one.node_bound() == other.node_bound()
        && one.inputs == other.inputs
        && one.output_ids() == other.output_ids()
        && values().all(|(one, other)| (one.kind, one.dtype) == (other.kind, other.dtype))
        && values().all(|(one, other)| one.settings == other.settings && one.declared == other.declared)
        && one.topo_cons.iter().eq(other.topo_cons.iter())
        && one.iter_nodes().map(|(id, _)| id).eq(other.iter_nodes().map(|(id, _)| id))
        && one.iter_nodes().all(|(id, node)| is_same_node(node, &other[id]))
}

fn is_same_node(one: &Node, other: &Node) -> bool {
    (&one.inputs, &one.outputs) == (&other.inputs, &other.outputs)
        && one.settings() == other.settings()
        && have_same_op(one, other)
}

/// Whether two nodes have one op, with equal attributes.
pub(crate) fn have_same_op(one: &Node, other: &Node) -> bool {
    if !std::ptr::eq(one.definition(), other.definition()) || one.op.is_inplace() != other.op.is_inplace() {
        return false;
    }
    if one.definition().attributes.is_empty() {
        return true;
    }
    let (ours, theirs) = (one.op.attributes(), other.op.attributes());
    let is_same =
        |((our_name, ours), (their_name, theirs))| our_name == their_name && is_same_value(ours, theirs);
    ours.iter().count() == theirs.iter().count() && ours.iter().zip(theirs.iter()).all(is_same)
}

/// A body that a composite makes, such as that of a loop, is a new graph each time. A NaN is itself.
fn is_same_value(one: &AttrValue, other: &AttrValue) -> bool {
    match (one, other) {
        (AttrValue::Graph(one), AttrValue::Graph(other)) => is_same_body(one, other),
        (AttrValue::Float(one), AttrValue::Float(other)) => one.to_bits() == other.to_bits(),
        _ => one == other,
    }
}

fn is_same_body(one: &Subgraph, other: &Subgraph) -> bool {
    let values = one.graph().values.values().zip(other.graph().values.values());
    // What was found about the aliases of a body that writes in place holds only for the shapes that it was built at.
    one == other
        || (one.mutations().is_empty()
            && have_same_nodes(one.graph(), other.graph())
            && values.into_iter().all(|(one, other)| one.data == other.data))
}

impl Subgraph {
    /// Whether both are the same elementwise ops on scalars, as the maps of a model's layers are.
    pub(in crate::ir) fn is_same_scalar_function(&self, other: &Self) -> bool {
        let graph = self.graph();
        self.captures().is_empty()
            && other.captures().is_empty()
            && graph.iter_nodes().all(|(_, node)| node.definition().form == Form::Elementwise)
            && graph.values.values().all(|value| value.info.as_ref().is_some_and(|info| info.rank() == 0))
            && is_same_body(self, other)
    }
}
