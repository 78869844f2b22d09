//! A number for each node that never falls along an edge. It keeps the search for a cycle local.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;

use super::matcher::Nodes;
use crate::ir::{Graph, NodeId, positions};

pub(super) struct Ranks(SecondaryMap<NodeId, u32>);

impl Ranks {
    pub(super) fn new(order: &[NodeId]) -> Self {
        Self(positions(order))
    }

    pub(super) fn of(&self, node: NodeId) -> u32 {
        self.0[node]
    }

    /// Whether any of `sources` is one of `targets`, or must run before one. Nodes from `first_new` on have no rank.
    pub(super) fn leads_to(
        &self,
        graph: &Graph,
        sources: &[NodeId],
        mut targets: Nodes,
        first_new: usize,
    ) -> bool {
        let lowest = sources.iter().map(|&source| self.of(source)).min().unwrap_or(u32::MAX);
        let mut seen = FxHashSet::default();
        while let Some(node) = targets.pop() {
            if (node.as_u32() as usize >= first_new || self.of(node) >= lowest) && seen.insert(node) {
                if sources.contains(&node) {
                    return true;
                }
                targets.extend(graph.predecessors(node));
            }
        }
        false
    }

    /// Gives new nodes a rank of `floor` or more, and raises what follows them if it must.
    pub(super) fn insert(&mut self, graph: &Graph, new: &[NodeId], floor: u32) {
        new.iter().for_each(|&node| self.0[node] = floor);
        let mut raised = Nodes::new();
        for &node in new {
            self.0[node] = graph.predecessors(node).map(|before| self.of(before)).fold(floor, u32::max);
            raised.extend((self.of(node) > floor).then_some(node));
        }
        self.spread(graph, raised);
    }

    /// Restores the invariant on the edges that leave these nodes.
    pub(super) fn spread(&mut self, graph: &Graph, mut raised: Nodes) {
        while let Some(node) = raised.pop() {
            for after in graph.successors(node) {
                if self.of(after) < self.of(node) {
                    self.0[after] = self.of(node);
                    raised.push(after);
                }
            }
        }
    }
}
