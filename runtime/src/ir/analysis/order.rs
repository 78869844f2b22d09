//! Some legal order of a graph's nodes, and questions of reachability.

use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::FxHashSet;

use super::{Graph, Levels, Mutations, Node, NodeId, NodeSettings};
use crate::{Error, Result, error};

#[derive(Clone, Copy, Default, PartialEq)]
enum Visit {
    #[default]
    New,
    Open,
    Done,
}

/// All that must run before each node: by data, by constraints, and by context, phase and stage.
///
/// Between two levels stands a *fence*, which has an id beyond the graph's. It waits for each node of the one,
/// and each node of the other waits for it, so the edges stay as few as the nodes.
pub(crate) struct Precedence<'a> {
    graph: &'a Graph,
    /// The edges from and to fences.
    fenced: SecondaryMap<NodeId, Vec<NodeId>>,
}

impl<'a> Precedence<'a> {
    pub(crate) fn of(graph: &'a Graph) -> Self {
        let (mut fenced, mut next_fence) = (SecondaryMap::<NodeId, Vec<_>>::new(), graph.node_bound());
        let has_levels =
            graph.iter_nodes().any(|(_, node)| node.settings().levels() != NodeSettings::DEFAULT.levels());
        for scale in (0..Levels::SCALES).filter(|_| has_levels) {
            let level = |(id, node): (_, &Node)| Some((node.settings().levels().on(scale)?, id));
            let mut ranked: Vec<_> = graph.iter_nodes().filter_map(level).collect();
            ranked.sort_unstable();
            let levels = ranked.chunk_by(|one, other| one.0 == other.0);
            for (earlier, later) in levels.clone().zip(levels.skip(1)) {
                let fence = NodeId::new(next_fence);
                next_fence += 1;
                fenced[fence].extend(earlier.iter().map(|&(_, id)| id));
                later.iter().for_each(|&(_, id)| fenced[id].push(fence));
            }
        }
        Self { graph, fenced }
    }

    /// With repeats.
    pub(crate) fn befores(&self, id: NodeId) -> impl Iterator<Item = NodeId> + '_ {
        let direct = self.graph.contains_node(id).then(|| self.graph.predecessors(id));
        direct.into_iter().flatten().chain(self.fenced[id].iter().copied())
    }

    /// As [`Graph::order`], with the fences.
    pub(crate) fn order(&self) -> Result<Vec<NodeId>> {
        let graph = self.graph;
        let mut visits = SecondaryMap::<NodeId, Visit>::with_capacity(graph.node_bound());
        let mut order = Vec::with_capacity(graph.node_bound());
        let mut stack = Vec::new();
        for (root, _) in graph.iter_nodes() {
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
                        return Err(graph.cycle(path.skip_while(|&open| open != node).collect()));
                    }
                    (Visit::New, false) => {
                        visits[node] = Visit::Open;
                        stack.push((node, true));
                        let first = stack.len();
                        stack.extend(
                            self.befores(node)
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
}

impl Graph {
    /// The nodes in order of creation, except that each is preceded by all that must run before it.
    pub(crate) fn order(&self) -> Result<Vec<NodeId>> {
        let mut order = Precedence::of(self).order()?;
        order.retain(|id| id.index() < self.node_bound());
        Ok(order)
    }

    /// The error for nodes of which each must run after the next, and the last after the first.
    fn cycle(&self, mut nodes: Vec<NodeId>) -> Error {
        let has_fence = nodes.iter().any(|&id| !self.contains_node(id));
        nodes.retain(|&id| self.contains_node(id));
        let error = cycle_error(nodes.iter().rev().map(|&node| self[node].describe()));
        if has_fence {
            error.with_help("contexts, phases and pipeline stages run in ascending order, so no node can wait for one of a later")
        } else {
            error
        }
    }

    /// Whether `from` must run before `to`. The search skips nodes for which `may_pass` is false.
    pub(crate) fn reaches(&self, from: NodeId, to: NodeId, may_pass: impl Fn(NodeId) -> bool) -> bool {
        let (mut stack, mut seen) = (vec![to], FxHashSet::default());
        while let Some(node) = stack.pop() {
            if self[from].settings().levels().precede(self[node].settings().levels()) {
                return true;
            }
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

    /// Turns into constraints the order in which the remote accesses were added, and that of the collectives.
    pub(crate) fn order_effects(&mut self) -> Result<()> {
        let effectful: Vec<_> =
            self.iter_nodes().filter(|(_, node)| node.effects.reads_remote).map(|(id, _)| id).collect();
        for (before, after) in self.remote_conflicts(&effectful) {
            self.topo_cons.insert(before, after, false);
        }
        self.pin_collectives()
    }

    /// Turns the order of conflicting accesses into constraints, which every later pass keeps.
    pub(crate) fn pin_conflicts(&mut self, order: &[NodeId]) -> Result<()> {
        let mut pairs = Mutations::of(self, order)?.conflicts(self, order);
        pairs.extend(self.remote_conflicts(order));
        pairs.into_iter().for_each(|(before, after)| self.topo_cons.insert(before, after, false));
        Ok(())
    }
}

impl Graph {
    /// Chains the collectives, so that replicas whose plans differ still meet in one order. Each takes its place as
    /// soon as its inputs exist; but one that makes more than it reads, just before its first reader.
    pub(crate) fn pin_collectives(&mut self) -> Result<()> {
        let mut collectives: Vec<_> =
            self.iter_nodes().filter(|(_, node)| node.effects.replicated).map(|(id, _)| id).collect();
        if collectives.len() > 1 {
            let precedence = Precedence::of(self);
            let positions = positions(&precedence.order()?);
            collectives.sort_by_cached_key(|&id| {
                let (node, len) = (&self[id], |value| self.info_of(value).len());
                let grows = node.output_values().map(len).max() > node.input_values().map(len).max();
                let waits = !grows && self.predecessors(id).next().is_some();
                let ready = precedence.befores(id).map(|before| positions[before]).max().filter(|_| waits);
                (ready.unwrap_or(positions[id]), positions[id])
            });
            collectives.windows(2).for_each(|pair| self.topo_cons.insert(pair[0], pair[1], false));
        }
        Ok(())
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
