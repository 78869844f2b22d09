//! Merges adjacent transfers, which then need one synchronisation.
//!
//! The entries keep their steps and their order, so the result is that of making them one by one.

use super::Plan;
use crate::ir::NodeId;
use crate::plan::{self, Work};
use crate::system::{ExchangeDescriptor, Init};

/// Transfers that are made together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MultiExchange {
    /// The transfers, in order.
    pub entries: Vec<ExchangeDescriptor>,
    /// The index in [`Plan::steps`] of each.
    pub steps: Vec<usize>,
}

impl Plan {
    /// Every transfer, in order, with those that merge together. A run of them ends at any op but `Init`, at a
    /// change of execution context, and at a transfer that reads the result of another in the run.
    pub fn exchanges(&self) -> Vec<MultiExchange> {
        let (mut merged, mut first) = (Vec::new(), 0);
        for plan in self.parts() {
            merge(plan, first, &mut merged);
            first += plan.steps.len();
        }
        merged
    }
}

fn merge(plan: &plan::Plan, first: usize, merged: &mut Vec<MultiExchange>) {
    let graph = &plan.graph;
    // The nodes of the run so far, and the buffers that they wrote.
    let (mut run, mut written) = (Vec::<NodeId>::new(), Vec::new());
    for (index, step) in plan.steps.iter().enumerate() {
        let Some((id, descriptor)) = step.node.and_then(|id| Some((id, graph.exchange_descriptor(id)?)))
        else {
            let could_precede = |id: NodeId| {
                graph[id].op.downcast::<Init>().is_some()
                    && graph.predecessors(id).all(|before| !run.contains(&before))
            };
            if !step.node.is_some_and(could_precede) {
                run.clear();
            }
            continue;
        };
        let depends = step.work.placements().any(|placement| written.contains(&placement.buffer));
        if depends
            || run.last().is_some_and(|&last| graph[last].settings().context != graph[id].settings().context)
        {
            run.clear();
        }
        let Work::Run { outputs, .. } = &step.work else { continue };
        if run.is_empty() {
            merged.push(MultiExchange::default());
            written.clear();
        }
        run.push(id);
        written.extend(outputs.iter().flatten().map(|output| output.buffer));
        if let Some(exchange) = merged.last_mut() {
            exchange.entries.push(descriptor);
            exchange.steps.push(first + index);
        }
    }
}
