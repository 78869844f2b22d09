//! One run: the executions of the graph that it is made of, which take effect together or not at all.

use std::sync::atomic::Ordering;

use super::run::Runner;
use super::{Feeds, Outputs, Session, lock};
use crate::tensor::Tensor;
use crate::transform::{Environment, Knowledge};
use crate::{Result, ensure};

/// One execution of the graph by every replica.
#[derive(Clone, Copy)]
pub(super) struct Execution {
    /// Which part of the inputs it takes, along their axes of batches and micro-batches.
    pub part: usize,
    /// Its number within its batch.
    pub micro_batch: usize,
    pub ends_batch: bool,
    pub starts_run: bool,
    pub ends_run: bool,
}

impl Session {
    /// Runs the graph once for each micro-batch, as one run, and leaves the results of each in `outputs`.
    ///
    /// If the graph has a variable with [`Role::MicroBatch`](crate::ir::Role::MicroBatch), nodes in the context
    /// `AccumulateOuter` run only with the last.
    pub fn run_micro_batches<'a, I: IntoIterator<Item = (&'a str, &'a Tensor)>>(
        &self,
        micro_batches: impl IntoIterator<Item = I>,
        outputs: &mut Vec<Outputs>,
    ) -> Result<()> {
        ensure!(
            self.data_flow.executions() == 1,
            "the session's inputs have axes of batches already, so give them all to `Session::run`"
        );
        let feeds = micro_batches.into_iter().map(|inputs| self.feeds(inputs)).collect::<Result<Vec<_>>>();
        let feeds = feeds.map_err(|error| self.refuse_run(error))?;
        let Some(last) = feeds.last() else {
            outputs.clear();
            return Ok(());
        };
        let results = self.with_runner(0, |runner| {
            runner.workspace.spare.extend(outputs.drain(..).flat_map(Outputs::into_vec));
            self.atomically(runner, |runner| {
                let mut results = Vec::new();
                for (micro_batch, inputs) in feeds.iter().enumerate() {
                    let ends_run = micro_batch + 1 == feeds.len();
                    let starts_run = micro_batch == 0;
                    let execution =
                        Execution { part: 0, micro_batch, ends_batch: ends_run, starts_run, ends_run };
                    results.push(self.execute_on_all(runner, inputs, execution)?);
                }
                Ok(results)
            })
        });
        for tensors in results.map_err(|error| self.with_least_memory(error, last, Knowledge::Runtime))? {
            outputs.push(Outputs { parameters: Some(self.outputs.clone()), tensors });
        }
        Ok(())
    }

    /// Runs a graph that has no variables, on tensors that fit its inputs, in order. An inplace op changes its input
    /// where it lies. The outputs take the memory of those `spares` that fit.
    #[cfg(feature = "python")]
    pub(crate) fn run_lent(
        &self,
        inputs: impl IntoIterator<Item = Tensor>,
        spares: Vec<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let ids = self.program.source.subgraph.graph().inputs.iter().copied();
        let held =
            inputs.into_iter().map(|tensor| crate::transform::Held { tensor, knowledge: Knowledge::Runtime });
        let execution = self.data_flow.execution(0);
        self.with_runner(0, |runner| {
            runner.workspace.spare.extend(spares);
            self.execute(runner, execution, ids.zip(held).collect(), 0)
        })
    }

    /// A run of the batches that the inputs hold.
    pub(super) fn step(&self, runner: &mut Runner<'_>, feeds: &Feeds<'_>) -> Result<Vec<Tensor>> {
        self.atomically(runner, |runner| {
            self.data_flow.step(|index| self.execute_on_all(runner, feeds, self.data_flow.execution(index)))
        })
    }

    /// If `run` fails, puts back the variables, the remote rows and the state of the random numbers.
    fn atomically<R>(
        &self,
        runner: &mut Runner<'_>,
        run: impl FnOnce(&mut Runner<'_>) -> Result<R>,
    ) -> Result<R> {
        let has_replicas = self.hub.count() > 1;
        let _turn = has_replicas.then(|| lock(&self.turn));
        let result = run(runner);

        let mut is_torn = false;
        if has_replicas || runner.holds_state() {
            is_torn = runner.state().end_run(result.is_ok());
        }
        for local in &self.locals[1..] {
            is_torn |= lock(&local.state).end_run(result.is_ok());
        }
        if is_torn {
            let help =
                "the run had begun to update its variables, and could not undo that; load a checkpoint";
            return result.map_err(|error| error.with_help(help));
        }
        if result.is_err() {
            // Only runs with no state go side by side. If another has taken a number since, these stay spent.
            let taken = &runner.run_numbers;
            _ = self.runs.compare_exchange(taken.end, taken.start, Ordering::Relaxed, Ordering::Relaxed);
        }
        result
    }

    fn execute_on_all(
        &self,
        runner: &mut Runner<'_>,
        feeds: &Feeds<'_>,
        execution: Execution,
    ) -> Result<Vec<Tensor>> {
        if self.hub.count() > 1 {
            return self.execute_all(runner, feeds, execution);
        }
        let environment = self.environment(feeds, execution.part, 0, Knowledge::Runtime)?;
        if self.has_variables {
            // Runs are numbered in the order of their turns.
            runner.state();
        }
        let number = self.next_run_number(runner);
        self.execute(runner, execution, environment, number)
    }

    /// The number that the next execution's random numbers follow from.
    pub(super) fn next_run_number(&self, runner: &mut Runner<'_>) -> u64 {
        let number = self.runs.fetch_add(1, Ordering::Relaxed);
        let taken = &mut runner.run_numbers;
        if taken.end != number {
            taken.start = number;
        }
        taken.end = number.wrapping_add(1);
        number
    }

    /// Runs the graph once on one replica.
    pub(super) fn execute(
        &self,
        runner: &mut Runner<'_>,
        execution: Execution,
        mut environment: Environment,
        number: u64,
    ) -> Result<Vec<Tensor>> {
        self.files.check()?;
        let program = self.inner.as_ref().filter(|_| !execution.ends_batch).unwrap_or(&self.program);
        let subgraph = &program.source.subgraph;
        let is_volatile = |id| subgraph.mutations().is_volatile(id);
        let mut has_lent = false;
        if self.has_variables {
            let seed = runner.seed;
            let state = runner.state();
            if subgraph.effects().writes_remote {
                state.expose_rows();
            }
            state.show_position(seed, number, execution.micro_batch)?;
            has_lent = state.lend(&mut environment, is_volatile);
            // A run that only reads its variables lets others start.
            let is_whole_run = execution.starts_run && execution.ends_run;
            if is_whole_run && !has_lent && !subgraph.effects().reads_remote {
                state.drop_backups();
                runner.release_state();
            }
        }
        runner.may_commit = execution.ends_run;
        let results = runner.program(program, &mut environment, number);
        if has_lent {
            runner.state().take_back(&mut environment, is_volatile);
        }
        results?.into_iter().map(|held| held.tensor.detached()).collect()
    }
}
