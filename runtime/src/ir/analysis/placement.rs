//! Which devices a graph's nodes and values are on. A value has no device of its own: its nodes give it one.

use std::collections::BTreeSet;

use super::{Graph, NodeRef, TileSet, ValueRef};

impl Graph {
    /// The devices that its nodes are placed on, and `None` if some node is not placed. A node that calls a
    /// subgraph and has no device of its own stands for those of the subgraph.
    pub fn virtual_graphs(&self) -> BTreeSet<Option<u32>> {
        let devices = |node: NodeRef<'_>| match (node.settings().virtual_graph, node.subgraphs()) {
            (None, bodies) if !bodies.is_empty() => {
                bodies.iter().flat_map(|body| body.graph().virtual_graphs()).collect()
            }
            (device, _) => BTreeSet::from([device]),
        };
        self.nodes().flat_map(devices).collect()
    }
}

impl ValueRef<'_> {
    /// The device and the tiles that it lives on: those of its producer, or else the lowest among its consumers.
    /// For a call that is not placed itself, the answer comes from inside its subgraph.
    pub fn placement(self) -> Option<(u32, TileSet)> {
        let own = |node: NodeRef<'_>| Some((node.settings().virtual_graph?, node.settings().tile_set));
        let produced = self.stored().producer.and_then(|slot| {
            let node = NodeRef { graph: self.graph, id: slot.node };
            own(node)
                .or_else(|| inside(node, slot.index as usize, Graph::output_ids, node.stored().outputs.len()))
        });
        let consumed = |(node, index): (NodeRef<'_>, usize)| {
            own(node).or_else(|| inside(node, index, |body| &body.inputs, node.stored().inputs.len()))
        };
        produced.or_else(|| self.uses().into_iter().filter_map(consumed).min())
    }
}

/// The placement of the subgraph's value that a node's input or output stands for. The subgraph's list lines up
/// with the end of the node's, since a loop's condition and a branch's come first.
fn inside(
    node: NodeRef<'_>,
    index: usize,
    list: fn(&Graph) -> &[super::ValueId],
    count: usize,
) -> Option<(u32, TileSet)> {
    let (bodies, mut end) = (node.subgraphs(), count);
    bodies.iter().rev().find_map(|body| {
        let values = list(body.graph());
        let position = (index + values.len()).checked_sub(end);
        // Branches share their outputs, but each has its own inputs.
        end = if values.len() < count { end.saturating_sub(values.len()) } else { end };
        ValueRef { graph: body.graph(), id: *values.get(position?)? }.placement()
    })
}
