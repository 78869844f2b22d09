//! How a node's inputs reach its subgraphs.

use crate::ir::{Node, Subgraph, ValueId};
use crate::system::If;
use crate::{Result, error};

/// A subgraph of a node.
pub(super) struct Body<'a> {
    pub subgraph: Subgraph,
    /// The outer values that its last inputs stand for. A model has it read them by name.
    pub outer: &'a [Option<ValueId>],
}

/// The inputs that a model lists for a node, and its subgraphs, in the order of its attributes.
pub(super) fn split(node: &Node) -> Result<(&[Option<ValueId>], Vec<Body<'_>>)> {
    if !node.definition().has_subgraphs() {
        return Ok((&node.inputs, Vec::new()));
    }
    // ONNX's branches have no inputs of their own.
    let is_branch = node.op.downcast::<If>().is_some();
    let by_name = |body: &Subgraph| if is_branch { body.input_count() } else { body.captures().len() };
    let attributes = node.op.attributes();
    let Some(listed) = node.inputs.len().checked_sub(attributes.subgraphs().map(by_name).sum()) else {
        return Err(error!(Graph: "it lacks inputs for the values that its subgraphs capture"));
    };
    let mut bodies = Vec::new();
    let mut start = listed;
    for subgraph in attributes.subgraphs() {
        let end = start + by_name(subgraph);
        bodies.push(Body { subgraph: subgraph.clone(), outer: &node.inputs[start..end] });
        start = end;
    }
    Ok((&node.inputs[..listed], bodies))
}
