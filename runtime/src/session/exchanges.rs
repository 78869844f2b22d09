//! The transfers of a plan, as a user reads them.

use super::Plan;
use crate::plan::Work;
use crate::system::ExchangeDescriptor;

/// Transfers that are made with one synchronisation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MultiExchange {
    /// The transfers, in order.
    pub entries: Vec<ExchangeDescriptor>,
    /// The index in [`Plan::steps`] of each.
    pub steps: Vec<usize>,
    /// That of the step `MultiExchange`, which joins them. A lone transfer has none.
    pub step: Option<usize>,
}

impl Plan {
    /// Every transfer, in order, with those that merge together. A run of them ends at any op but `Init`, at a
    /// change of execution context, and at a transfer that reads the result of another in the run.
    pub fn exchanges(&self) -> Vec<MultiExchange> {
        let (mut exchanges, mut first) = (Vec::new(), 0);
        for visited in &self.segments {
            let mut joined = 0..0;
            for (index, step) in (first..).zip(&visited.plan.steps) {
                if let Work::Exchange { steps } = step.work {
                    joined = index + 1..index + 1 + steps;
                    exchanges.push(MultiExchange { step: Some(index), ..MultiExchange::default() });
                }
                let node = step.node.filter(|_| matches!(step.work, Work::Run { .. }));
                let Some(descriptor) = node.and_then(|id| visited.plan.graph.exchange_descriptor(id)) else {
                    continue;
                };
                if !joined.contains(&index) {
                    exchanges.push(MultiExchange::default());
                }
                if let Some(exchange) = exchanges.last_mut() {
                    exchange.entries.push(descriptor);
                    exchange.steps.push(index);
                }
            }
            first += visited.step_count();
        }
        exchanges
    }
}
