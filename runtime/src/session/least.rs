//! Finds the least memory of a run that takes several segments.
//!
//! A run stops at the first segment that does not fit, but a later one may need more. A *survey* goes on past
//! those, with plans of its own, and keeps the greatest need. It only plans if that reaches the end. Otherwise the
//! later segments depend on the data, and it runs the earlier ones, in the least memory that they can have.

use std::sync::Mutex;

use super::compile::Compiler;
use super::fit::Shortfall;
use super::run::Runner;
use super::state::State;
use super::workspace::Workspace;
use super::{Feeds, Session, lock};
use crate::ir::{Graph, Ir};
use crate::kernel::Replica;
use crate::transform::{Environment, Held, Knowledge};
use crate::{Error, ErrorKind, Result};

/// A survey runs no segment that needs more than both this and twice the budget, since the budget may be all that
/// protects the host from the model.
const MOST_SURVEYED_BYTES: usize = 256 << 20;

struct Survey {
    worst: Option<Shortfall>,
    /// Whether it saw every segment.
    is_complete: bool,
}

impl Session {
    /// Replaces the error of a segment that lacks memory by that of the segment that lacks most.
    pub(super) fn with_least_memory(&self, error: Error, feeds: &Feeds<'_>, knowledge: Knowledge) -> Error {
        let has_several_segments =
            self.compiler.is_cut() || self.data_flow.executions() > 1 || self.inner.is_some();
        let is_short = error.kind() == ErrorKind::OutOfMemory && has_several_segments;
        let Some(memory) = self.compiler.budget.device.memory.filter(|_| is_short) else { return error };
        let Ok(mut survey) = self.survey(feeds, knowledge, None) else { return error };
        // A replica cannot run without the others.
        if !survey.is_complete && knowledge == Knowledge::Runtime && self.hub.count() == 1 {
            let most_bytes = MOST_SURVEYED_BYTES.max(memory.saturating_mul(2));
            match self.survey(feeds, knowledge, Some(most_bytes)) {
                Ok(ran) if ran.least() >= survey.least() || ran.is_complete => survey = ran,
                _ => {}
            }
        }
        match survey.worst {
            Some(worst) if survey.is_complete => worst.error,
            Some(worst) => worst.into_lower_bound(),
            None => error,
        }
    }

    /// Runs the segments that need at most `runs_up_to` bytes or, without that, only plans. It changes nothing in
    /// the session.
    fn survey(&self, feeds: &Feeds<'_>, knowledge: Knowledge, runs_up_to: Option<usize>) -> Result<Survey> {
        let own_state = &self.locals[0].state;
        let mains = std::iter::once(&self.program).chain(&self.inner).map(|program| &program.source.subgraph);
        let mut compiler =
            Compiler::new(self.compiler.options.clone(), mains, lock(own_state).device_bytes())?;
        compiler.budget.survey = Some(runs_up_to.unwrap_or(0));
        // With no remote buffers and no streams of the session's, it can neither write to them nor take from them.
        let no_state = Mutex::new(State::new(&Ir::from(Graph::new()), None, 0, 1)?);
        let state = if runs_up_to.is_some() { &no_state } else { own_state };
        let variables = variables_of(&lock(own_state));
        let replica = Replica::new(&self.hub, self.hub.local().start);
        let seed = self.seed.load(std::sync::atomic::Ordering::Relaxed);
        let mut workspace = Workspace::default();
        Ok(compiler.options.bound(|| {
            let mut runner =
                Runner::new(&compiler, state, &mut workspace, &self.compiler.pool, replica, seed);
            runner.dry = runs_up_to.is_none();
            let is_complete = self.rehearse(&mut runner, feeds, knowledge, variables).is_ok();
            Survey { worst: runner.shortfall.take(), is_complete }
        }))
    }

    /// Goes through every execution of a run, on copies of the variables.
    pub(super) fn rehearse(
        &self,
        runner: &mut Runner<'_>,
        feeds: &Feeds<'_>,
        knowledge: Knowledge,
        mut variables: Environment,
    ) -> Result<()> {
        let last = runner.compiler.program(&self.program.source.subgraph);
        let inner = self.inner.as_ref().map(|inner| runner.compiler.program(&inner.source.subgraph));
        let mut executions = Vec::new();
        // Micro-batches that are given apart are not in the data flow, but they need memory too.
        if self.data_flow.executions() == 1 && runner.compiler.budget.survey.is_some() {
            executions.extend(inner.as_ref().map(|inner| (0, inner)));
        }
        for execution in 0..self.data_flow.executions() {
            let ends_batch = self.data_flow.execution(execution).ends_batch;
            executions.push((execution, inner.as_ref().filter(|_| !ends_batch).unwrap_or(&last)));
        }
        for (execution, program) in executions {
            let mut environment = self.environment(feeds, execution, 0, knowledge)?;
            environment.extend(variables.clone());
            runner.program(program, &mut environment, execution as u64)?;
            for (id, variable) in &mut variables {
                if let Some(updated) = environment.remove(id) {
                    *variable = updated;
                }
            }
        }
        Ok(())
    }
}

impl Survey {
    fn least(&self) -> usize {
        self.worst.as_ref().map_or(0, |worst| worst.least)
    }
}

/// The variables as they are on the device. A tensor is copied when it is first written to.
pub(super) fn variables_of(state: &State) -> Environment {
    let mut variables = Environment::default();
    for variable in &state.variables {
        variables
            .insert(variable.id, Held { tensor: variable.device.clone(), knowledge: Knowledge::Runtime });
    }
    variables
}
