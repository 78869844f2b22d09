//! Trades time for memory in a graph that has a backward pass.

use super::Trial;
use crate::Result;
use crate::ir::Graph;
use crate::session::budget::Backend;
use crate::transform::{has_backward_pass, recomputations, recompute};

impl Trial {
    /// Recomputes as little as makes the plan fit, or else as makes it smallest, and leaves `graph` so.
    /// `self` is the plan of `graph`.
    pub(in crate::session) fn recomputed(
        mut self,
        graph: &mut Graph,
        fits: impl Fn(&Self) -> bool,
        backend: Backend<'_>,
    ) -> Result<Self> {
        if fits(&self) || !has_backward_pass(graph) {
            return Ok(self);
        }
        let original = graph.clone();
        for chosen in recomputations(&original)? {
            let mut candidate = original.clone();
            recompute(&mut candidate, &chosen)?;
            let mut finished = candidate.clone();
            (backend.finish)(&mut finished)?;
            let trial = Self::new((backend.plan)(finished)?, self.buffers.clone());
            if trial.bytes() < self.bytes() {
                (self, *graph) = (trial, candidate);
            }
            if fits(&self) {
                break;
            }
        }
        Ok(self)
    }
}
