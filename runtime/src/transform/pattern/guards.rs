//! The reasons to leave a match alone, which no pattern's author has to think of.

use super::declaration::Pattern;
use super::matcher::Nodes;
use crate::ir::{Form, Graph, NodeId};

/// Whether a pattern that starts at `root` may take these nodes apart.
pub(super) fn may_touch(graph: &Graph, pattern: &Pattern, root: NodeId, nodes: &[NodeId]) -> bool {
    let settings = graph[root].settings();
    let is_free = |&id: &NodeId| {
        let node = &graph[id];
        // A replacement may use an op that takes no shard.
        let is_shard = |value| graph.info_of(value).meta_shape().is_some();
        node.effects.is_pure()
            && !node.output_values().any(is_shard)
            && (std::ptr::eq(node.settings(), settings) || node.settings() == settings)
    };
    !settings.excludes(pattern.name) && nodes.iter().all(is_free)
}

/// Whether replacing `root` would leave part of the match to be computed all the same. A view costs nothing,
/// so it may stay, but then so does all that it reads.
pub(super) fn repeats_work(graph: &Graph, root: NodeId, nodes: &[NodeId]) -> bool {
    let escapes = |&id: &NodeId| {
        let mut outputs = graph[id].output_values().map(|output| &graph[output]);
        id != root
            && outputs.any(|output| {
                output.output_uses > 0 || output.uses.iter().any(|slot| !nodes.contains(&slot.node))
            })
    };
    let mut staying: Nodes = nodes.iter().copied().filter(escapes).collect();
    while let Some(id) = staying.pop() {
        if graph[id].definition().form != Form::View {
            return true;
        }
        staying.extend(
            graph[id]
                .input(0)
                .and_then(|input| graph.producer_of(input))
                .filter(|source| nodes.contains(source)),
        );
    }
    false
}
