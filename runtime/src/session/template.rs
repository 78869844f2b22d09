//! A compiled segment. Its *template* holds the decisions, which serve a family of shapes. A *binding* holds the
//! numbers for one member of the family.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::budget::{Budget, MemoryShare};
use super::commit::Commit;
use super::fit::RunFootprint;
use super::program::Program;
use crate::device::Executable;
use crate::error::guard;
use crate::ir::ValueId;
use crate::kernel::Pool;
use crate::plan::Resizer;
use crate::sizes::{Results, Tape};
use crate::transform::{Boundary, Folded, Given, Remembered, Source};
use crate::{Context, Limits, Result};

pub(super) struct Template {
    pub boundary: Boundary,
    /// The program of the cut's subgraph.
    pub body: Option<Arc<Program>>,
    pub uses_remote: bool,
    /// Set if it serves other shapes than those that it was compiled for.
    pub family: Option<Family>,
    /// What pins its sizes, in words.
    pub pins: Vec<String>,
    /// Why patterns did not match, if the options ask.
    pub explanations: Vec<String>,
    /// Found when it first ends a run that has state.
    pub commit: OnceLock<Option<Commit>>,
}

/// What it takes to bind a template to other shapes.
pub(super) struct Family {
    pub tape: Tape,
    pub resizer: Resizer,
}

pub(super) struct Binding {
    pub template: Arc<Template>,
    /// The numbers that tell it from the other bindings of its template.
    pub given: Given,
    pub executable: Executable,
    pub share: MemoryShare,
    /// Keeps its folded weights for the next plan that needs them.
    pub folded: Arc<[Arc<Remembered<Folded>>]>,
}

impl Template {
    /// The values of its source that it or its cut reads or writes, with repeats.
    pub(super) fn touched<'a>(&'a self, source: &'a Source) -> impl Iterator<Item = ValueId> {
        let Boundary { guards, exports, cut, .. } = &self.boundary;
        let cut = cut.iter().map(|(id, _)| &source.subgraph.graph()[*id]);
        let own = guards.values().chain(exports.iter().copied());
        own.chain(cut.flat_map(|node| node.input_values().chain(node.output_values())))
    }
}

impl Family {
    /// The executable for other numbers, unless they are outside the family.
    ///
    /// A run leaves the caches cold, so binding mostly waits for memory. The threads share that wait: one lowers the
    /// steps while the others make the checks that could wait. If an author's hook panics, compiling names the node.
    fn resize(&self, first: &Executable, given: &Given, pool: &Pool) -> Result<Option<Executable>> {
        let Ok(Some(numbers)) = guard(|| Ok(self.tape.solve(given))) else { return Ok(None) };
        let (resized, holds, limits) = (OnceLock::new(), AtomicBool::new(true), Limits::current());
        let resize = || {
            let sizing = self.resizer.sizing(&first.plan, numbers.clone());
            sizing.map(|sizing| first.resized(sizing)).transpose()
        };
        let work = |results: &mut Results, task: usize| match task.checked_sub(1) {
            None => _ = resized.set(resize()),
            Some(check) if holds.load(Relaxed) => {
                let does_hold = guard(|| Ok(self.tape.holds(check, &numbers, results)));
                holds.fetch_and(does_hold.unwrap_or(false), Relaxed);
            }
            Some(_) => {}
        };
        guard(|| {
            let (states, tasks) = (std::iter::repeat_with(Results::default), 1 + self.tape.check_count());
            pool.for_each_index_with(states, tasks, |results, task| limits.scope(|| work(results, task)));
            Ok(())
        })?;
        resized.into_inner().filter(|_| holds.into_inner()).unwrap_or(Ok(None))
    }
}

impl Binding {
    /// Binds its template to other numbers. Returns `None` if they are outside the family, or do not fit the budget.
    pub(super) fn rebind(
        &self,
        given: Given,
        budget: &Budget,
        run: &RunFootprint,
        pool: &Pool,
    ) -> Result<Option<Self>> {
        let Some(family) = &self.template.family else { return Ok(None) };
        let Some(executable) = family.resize(&self.executable, &given, pool)? else { return Ok(None) };
        if cfg!(debug_assertions) {
            executable.check(pool.threads()).at(|| "binding a plan to other sizes")?;
        }
        let share = budget.refit(&self.share, &executable, run);
        Ok(share.map(|share| Self {
            template: self.template.clone(),
            given,
            executable,
            share,
            folded: self.folded.clone(),
        }))
    }

    /// An estimate of the host memory that its template takes, with this binding as its first.
    pub(super) fn template_bytes(&self) -> usize {
        let tape = self.template.family.as_ref().map_or(0, |family| family.tape.host_bytes());
        self.executable.plan.host_bytes() + self.executable.host_bytes() + tape
    }
}
