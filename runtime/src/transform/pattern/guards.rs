//! The reasons to leave a match alone, which no pattern's author has to think of.

use super::declaration::Pattern;
use super::matcher::Nodes;
use crate::ir::{Form, Graph, NodeId, ValueId};

/// Why a subgraph that fits a pattern is not rewritten.
#[derive(Clone, Copy)]
pub(super) enum Refusal {
    Shared,
    Excluded,
    Effect,
    Shard,
    Settings,
    Unfolded,
    Declined,
    Cycle,
    Gradient,
}

/// A rewrite that is built, and has yet to be joined to the graph.
pub(crate) struct Proposal<'a> {
    pub matched: &'a [NodeId],
    /// The new nodes, in order.
    pub added: &'a [NodeId],
    /// Each old value, and the one that is to take its place.
    pub replacements: &'a [(ValueId, ValueId)],
}

/// Says whether a rewrite may be made.
pub(crate) type Admits = Box<dyn FnMut(&Graph, &Proposal<'_>) -> bool>;

/// What forbids a pattern that starts at `root` to take these nodes apart.
pub(super) fn forbidden(graph: &Graph, pattern: &Pattern, root: NodeId, nodes: &[NodeId]) -> Option<Refusal> {
    let settings = graph[root].settings();
    if settings.excludes(pattern.name) {
        return Some(Refusal::Excluded);
    }
    for node in nodes.iter().map(|&id| &graph[id]) {
        if !node.effects.is_pure() {
            return Some(Refusal::Effect);
        }
        // A replacement may use an op that takes no shard.
        if node.output_values().any(|value| graph.info_of(value).meta_shape().is_some()) {
            return Some(Refusal::Shard);
        }
        if !std::ptr::eq(node.settings(), settings) && node.settings() != settings {
            return Some(Refusal::Settings);
        }
    }
    None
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
