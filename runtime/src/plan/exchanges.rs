//! Merges adjacent transfers into exchanges, each of which needs one synchronisation.
//!
//! The entries keep their steps and their order, so the result is that of making them one by one.

use std::ops::Range;

use super::{Plan, Step, Work};
use crate::ir::NodeId;
use crate::system::Init;

/// The name under which a node's settings keep its transfer apart.
const NAME: &str = "MergeExchange";

impl Plan {
    /// Puts a step before each run of transfers, which makes them one exchange. Those that are `apart` join none.
    pub(crate) fn merge_exchanges(&mut self, is_apart: impl Fn(&Self, NodeId) -> bool) {
        let runs =
            self.runs_of_transfers(|id| is_apart(self, id) || self.graph[id].settings().excludes(NAME));
        if runs.is_empty() {
            return;
        }
        let moved = |step: usize| step + runs.partition_point(|run| run.start <= step);
        for life in self.buffers.values_mut().filter_map(|buffer| buffer.life.as_mut()) {
            *life = (moved(life.0), moved(life.1));
        }
        let mut runs = runs.iter().peekable();
        for (index, step) in std::mem::take(&mut self.steps).into_iter().enumerate() {
            if let Some(run) = runs.next_if(|run| run.start == index) {
                self.steps.push(Step { node: None, work: Work::Exchange { steps: run.len() }, copied: None });
            }
            self.steps.push(step);
        }
    }

    /// The steps from the first transfer of each run to its last. A run has at least two. It ends at any op but `Init`,
    /// at a change of execution context, and at a transfer that touches the result of another in the run.
    fn runs_of_transfers(&self, is_apart: impl Fn(NodeId) -> bool) -> Vec<Range<usize>> {
        let graph = &self.graph;
        let (mut runs, mut nodes, mut written) =
            (Vec::<Range<usize>>::new(), Vec::<NodeId>::new(), Vec::new());
        for (index, step) in self.steps.iter().enumerate() {
            let is_transfer = |&id: &NodeId| {
                graph[id].effects.reads_remote && graph.exchange_descriptor(id).is_some() && !is_apart(id)
            };
            let Some(id) = step.node.filter(is_transfer) else {
                let could_precede = |id: NodeId| {
                    graph[id].op.downcast::<Init>().is_some()
                        && graph.predecessors(id).all(|before| !nodes.contains(&before))
                };
                if !step.node.is_some_and(could_precede) {
                    nodes.clear();
                }
                continue;
            };
            let depends = step.work.placements().any(|placement| written.contains(&placement.buffer));
            let context = |id: NodeId| graph[id].settings().context;
            if depends || nodes.last().is_some_and(|&last| context(last) != context(id)) {
                nodes.clear();
            }
            // Any other step of the node is a copy that it needs first.
            if let Work::Run { .. } = step.work {
                match runs.last_mut().filter(|_| !nodes.is_empty()) {
                    Some(run) => run.end = index + 1,
                    None => {
                        runs.push(index..index + 1);
                        written.clear();
                    }
                }
                nodes.push(id);
                written.extend(step.work.written().map(|output| output.buffer));
            }
        }
        runs.retain(|run| run.len() > 1);
        runs
    }
}
