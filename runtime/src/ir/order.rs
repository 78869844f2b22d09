//! Some legal order of a graph's nodes, and questions of reachability.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;

use super::{Graph, NodeId};
use crate::{Error, Result, error};

#[derive(Clone, Copy, Default, PartialEq)]
enum Visit {
    #[default]
    New,
    Open,
    Done,
}

impl Graph {
    /// The nodes in order of creation, except that each is preceded by all that must run before it.
    pub(crate) fn order(&self) -> Result<Vec<NodeId>> {
        let mut visits = SecondaryMap::<NodeId, Visit>::with_capacity(self.node_bound());
        let mut order = Vec::with_capacity(self.node_bound());
        let mut stack = Vec::new();
        for (root, _) in self.iter_nodes() {
            stack.push((root, false));
            while let Some((node, predecessors_done)) = stack.pop() {
                match (visits[node], predecessors_done) {
                    (Visit::Done, _) => {}
                    (_, true) => {
                        visits[node] = Visit::Done;
                        order.push(node);
                    }
                    (Visit::Open, false) => {
                        let path = stack.iter().filter(|(_, open)| *open).map(|&(open, _)| open);
                        return Err(self.cycle(path.skip_while(|&open| open != node).collect()));
                    }
                    (Visit::New, false) => {
                        visits[node] = Visit::Open;
                        stack.push((node, true));
                        let first = stack.len();
                        stack.extend(
                            self.predecessors(node)
                                .filter(|&before| visits[before] != Visit::Done)
                                .map(|before| (before, false)),
                        );
                        stack[first..].sort_unstable_by(|a, b| b.cmp(a));
                    }
                }
            }
        }
        Ok(order)
    }

    /// The error for nodes of which each must run after the next, and the last after the first.
    fn cycle(&self, nodes: Vec<NodeId>) -> Error {
        cycle_error(nodes.iter().rev().map(|&node| self[node].describe()))
    }

    /// Whether `from` must run before `to`. The search skips nodes for which `may_pass` is false.
    pub(crate) fn reaches(&self, from: NodeId, to: NodeId, may_pass: impl Fn(NodeId) -> bool) -> bool {
        let (mut stack, mut seen) = (vec![to], FxHashSet::default());
        while let Some(node) = stack.pop() {
            for before in self.predecessors(node) {
                if before == from {
                    return true;
                }
                if may_pass(before) && seen.insert(before) {
                    stack.push(before);
                }
            }
        }
        false
    }
}

/// The error for nodes that form a cycle, each described.
pub(crate) fn cycle_error(nodes: impl ExactSizeIterator<Item = String>) -> Error {
    const LISTED: usize = 20;
    let more = nodes.len().checked_sub(LISTED + 1).map(|more| format!("\n  and {} more", more + 1));
    let listed: String = nodes.take(LISTED).map(|node| format!("\n  {node}")).chain(more).collect();
    error!(Graph: "these nodes form a cycle, in which each must run before the next:{listed}")
        .with_help("remove one of the connections or ordering constraints between them")
}

/// The position of each node in an order.
pub(crate) fn positions(order: &[NodeId]) -> SecondaryMap<NodeId, u32> {
    let mut positions = SecondaryMap::with_capacity(order.len());
    order.iter().zip(0..).for_each(|(&node, position)| positions[node] = position);
    positions
}
