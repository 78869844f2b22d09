//! Orders the nodes of a graph.
//!
//! The optimal scheduler makes a few greedy orders, keeps the cheapest, and then shifts nodes while the cost
//! falls. The search has a budget in proportion to the graph, so it ends at a local optimum or sooner.

mod greedy;
mod problem;
mod shift;

use self::problem::Problem;
use super::aliases::Aliases;
use crate::Result;
use crate::ir::{Graph, NodeId, Subgraph, mix};

/// How the nodes of a graph are put in order. No choice changes a result.
///
/// Each respects data edges and constraints, and runs contexts, phases and pipeline stages in ascending order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scheduler {
    /// In order of creation, as far as that is legal. Priorities and ties are ignored.
    Plain,
    /// Follows priorities, then keeps tied nodes close, then lowers the peak of memory, then its sum over
    /// the steps.
    #[default]
    Optimal,
    /// Any legal order, drawn from a seed, to test that none changes a result.
    #[doc(hidden)]
    Random(u64),
}

impl Graph {
    /// The nodes in an order in which they can run. A cycle is an error that lists its nodes.
    ///
    /// This is the graph as written, in which every value has memory of its own. A session schedules what its
    /// passes make of it: see [`Session::plan`](crate::Session::plan).
    pub fn schedule(&self, scheduler: Scheduler) -> Result<Vec<NodeId>> {
        let mut graph = Subgraph::new(self.clone())?.graph().clone();
        graph.pin_conflicts(&graph.order()?)?;
        schedule(&graph, &Aliases::default(), scheduler, 1)
    }
}

pub(super) fn schedule(
    graph: &Graph,
    aliases: &Aliases,
    scheduler: Scheduler,
    threads: usize,
) -> Result<Vec<NodeId>> {
    if scheduler == Scheduler::Plain {
        return graph.order();
    }
    let problem = Problem::new(graph, aliases, threads)?;
    let order = match scheduler {
        Scheduler::Random(seed) => greedy::by_key(&problem, |task| mix(seed, task as u64)),
        _ => {
            let timelines =
                greedy::candidates(&problem).into_iter().map(|order| shift::Timeline::new(&problem, order));
            timelines.min_by_key(shift::Timeline::cost).map(shift::Timeline::improve).unwrap_or_default()
        }
    };
    Ok(order.into_iter().filter_map(|task| problem.tasks[task].node).collect())
}
