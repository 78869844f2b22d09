//! Runs a program: stage after stage, each compiled when it is first met.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use smallvec::SmallVec;

use super::commit::Commit;
use super::compile::Compiler;
use super::fit::{Ledger, Shortfall};
use super::lock;
use super::program::{Program, Stage};
use super::state::State;
use super::trace::Trace;
use crate::device::{Arena, CommitPoint, Launcher, Tensors};
use crate::ir::AttrValue;
use crate::kernel::{Pool, Remote, Replica};
use crate::plan::Home;
use crate::tensor::{Tensor, TensorInfo};
use crate::transform::{Cursor, Environment, Guard, Held, Knowledge};
use crate::watch::Watch;
use crate::{Context, Error, Result, error};

/// The memory of one run at a time, kept for the next.
#[derive(Default)]
pub(super) struct Workspace {
    arena: Arena,
    /// Tensors that nothing needs any more. Fresh memory costs more in page faults than most ops do.
    pub spare: Vec<Tensor>,
}

impl Workspace {
    /// Enough for the carried values of a loop.
    const MAX_SPARE: usize = 16;

    fn tensor(&mut self, info: &TensorInfo) -> Result<Tensor> {
        match self.spare.iter().rposition(|spare| spare.info() == info && spare.is_unique()) {
            Some(found) => Ok(self.spare.remove(found)),
            None => Tensor::zeros(info.clone()),
        }
    }

    pub(super) fn recycle(&mut self, tensor: Tensor) {
        if tensor.dtype().size().is_some() && tensor.is_unique() {
            if self.spare.len() >= Self::MAX_SPARE {
                self.spare.remove(0);
            }
            self.spare.push(tensor);
        }
    }
}

pub(super) struct Runner<'a> {
    pub compiler: &'a Compiler,
    pub workspace: &'a mut Workspace,
    pub pool: &'a Pool,
    pub replica: Replica<'a>,
    pub seed: u64,
    /// The numbers that the executions of this run have taken.
    pub run_numbers: Range<u64>,
    /// Whether the next program is the last of its run.
    pub may_commit: bool,
    pub trace: Option<Trace>,
    /// Plan only: nothing is launched, and what would be computed is a placeholder.
    pub dry: bool,
    /// Why planning ahead could not go on.
    pub stopped: Option<String>,
    /// The worst lack of memory so far.
    pub shortfall: Option<Shortfall>,
    ledger: Ledger,
    state: &'a Mutex<State>,
    /// Taken at the first need and held to the end, so that runs which share state take turns and others do not.
    guard: Option<MutexGuard<'a, State>>,
}

impl<'a> Runner<'a> {
    pub(super) fn new(
        compiler: &'a Compiler,
        state: &'a Mutex<State>,
        workspace: &'a mut Workspace,
        pool: &'a Pool,
        replica: Replica<'a>,
        seed: u64,
    ) -> Self {
        Self {
            compiler,
            workspace,
            pool,
            replica,
            seed,
            run_numbers: 0..0,
            may_commit: false,
            trace: None,
            dry: false,
            stopped: None,
            shortfall: None,
            ledger: Ledger::default(),
            state,
            guard: None,
        }
    }

    pub(super) fn state(&mut self) -> &mut State {
        self.guard.get_or_insert_with(|| lock(self.state))
    }

    pub(super) fn holds_state(&self) -> bool {
        self.guard.is_some()
    }

    pub(super) fn release_state(&mut self) {
        self.guard = None;
    }

    /// Ends a dry run.
    pub(super) fn stop(&mut self, node: String) -> Error {
        self.stopped = Some(node);
        error!(Unsupported: "the rest of the plan depends on the data")
    }

    /// Returns the outputs. The environment is left with what the inputs and variables hold at the end.
    pub(super) fn program(
        &mut self,
        program: &Program,
        environment: &mut Environment,
        stream: u64,
    ) -> Result<Vec<Held>> {
        let (source, mut cursor) = (&program.source, Cursor::default());
        let mut may_commit = std::mem::take(&mut self.may_commit);
        loop {
            Watch::current().check()?;
            let stage = self.stage(program, &cursor, environment)?;
            stage.standing.shared.iter().for_each(|shared| self.ledger.add(shared));
            // Replicas commit together, which those that may have taken different branches cannot.
            may_commit &= self.replica.count() == 1 || !stage.guards.iter().any(Guard::reads_computed_data);
            let is_last = stage.end == source.subgraph.order().len();
            let commit = if may_commit && is_last { self.prepare_commit(&stage, environment) } else { None };
            let results = self.launch(&stage, environment, stream, commit)?;
            if is_last {
                return Ok(results);
            }
            environment.extend(stage.exports.iter().copied().zip(results));
            let copied_back = std::mem::take(&mut cursor.written);
            cursor.position = stage.end;
            if stage.cut.is_some() {
                cursor.written = self.cut(source, &stage, environment, stream)?;
                cursor.position += 1;
            }
            // Only what the stage touched can have died, and there may be as many other values as there are stages.
            for value in stage.touched(source).chain(copied_back) {
                let is_dead = !source.is_needed(value, cursor.position) && !cursor.written.contains(&value);
                if is_dead && let Some(held) = environment.remove(&value) {
                    self.workspace.recycle(held.tensor);
                }
            }
        }
    }

    fn stage(&mut self, program: &Program, cursor: &Cursor, environment: &Environment) -> Result<Arc<Stage>> {
        if self.replica.count() == 1 {
            return self.find_or_compile(program, cursor, environment);
        }
        // Replicas want the same stage at once. One compiles it, but each has buffers of its own to check.
        self.state();
        let compiling = lock(&self.compiler.compiling);
        let stage = self.find_or_compile(program, cursor, environment)?;
        drop(compiling);
        if stage.uses_remote {
            check_transfers(&stage, &mut self.state().remote)?;
        }
        Ok(stage)
    }

    fn find_or_compile(
        &mut self,
        program: &Program,
        cursor: &Cursor,
        environment: &Environment,
    ) -> Result<Arc<Stage>> {
        let budget = &self.compiler.budget;
        if let Some(stage) =
            program.find(cursor, environment).filter(|stage| budget.admits(stage, &self.ledger))
        {
            return Ok(stage);
        }
        let Some(stage) = self.compiler.compile(&program.source, cursor, environment, &self.ledger)? else {
            let subgraph = &program.source.subgraph;
            return Err(self.stop(subgraph.graph()[subgraph.order()[cursor.position]].describe()));
        };
        if stage.uses_remote {
            check_transfers(&stage, &mut self.state().remote)?;
        }
        let stage = Arc::new(stage);
        if let Some(shortfall) = &stage.standing.shortfall {
            if self.shortfall.as_ref().is_none_or(|worst| worst.least < shortfall.least) {
                self.shortfall = Some(shortfall.clone());
            }
            let goes_on = budget.runs_despite(shortfall) || self.dry && budget.survey.is_some();
            if !goes_on {
                let shortfall = shortfall.clone();
                // A later stage may need more still.
                return Err(if self.compiler.is_staged() {
                    shortfall.into_lower_bound()
                } else {
                    shortfall.error
                });
            }
        }
        let memory = budget.device.memory.filter(|_| budget.survey.is_none());
        program.remember(cursor, stage.clone(), self.compiler.options.cached_plans, memory);
        Ok(stage)
    }

    /// Drops the backups that the last stage of a run can do without, and returns where it then has to commit.
    fn prepare_commit(&mut self, stage: &Stage, environment: &Environment) -> Option<CommitPoint> {
        if !self.holds_state() && !stage.uses_remote {
            return None;
        }
        let replicas = self.replica.count();
        let state = self.state();
        let commit = stage.commit.get_or_init(|| Commit::find(stage, state, replicas)).as_ref()?;
        for &variable in &commit.unsaved {
            state.release_backup(variable, environment);
        }
        Some(commit.point)
    }

    fn launch(
        &mut self,
        stage: &Arc<Stage>,
        environment: &mut Environment,
        stream: u64,
        commit: Option<CommitPoint>,
    ) -> Result<Vec<Held>> {
        let (executable, plan) = (&stage.executable, &stage.executable.plan);
        let mut written = SmallVec::<[Tensor; 2]>::new();
        for &output in &plan.fresh_outputs {
            written
                .push(self.workspace.tensor(plan.graph.info_of(output)).at(|| plan.graph.describe(output))?);
        }
        let mut inputs: SmallVec<[Tensor; 4]> =
            stage.imports.iter().map(|import| environment[import].tensor.clone()).collect();
        // A state leaves the environment, so that it is not shared and can be written without a copy.
        for (slot, &input) in executable.states.iter().enumerate() {
            environment.remove(&stage.imports[input]);
            written.insert(slot, std::mem::replace(&mut inputs[input], Tensor::optional(None)));
        }

        let mut times = Vec::new();
        let ran = if self.dry || plan.steps.is_empty() {
            Ok(())
        } else {
            if stage.uses_remote {
                self.state().remote.start_backups();
            }
            stage.standing.most_arena.into_iter().for_each(|bytes| self.workspace.arena.limit(bytes));
            let mut launcher = Launcher {
                pool: self.pool,
                replica: self.replica,
                remote: self.guard.as_mut().map(|state| &mut state.remote),
                spill_folder: self.compiler.options.remote_folder.as_deref(),
                random: (self.seed, stream),
                times: self.trace.is_some().then_some(&mut times),
                commit,
                has_committed: false,
            };
            let ran = launcher.run(
                executable,
                &mut self.workspace.arena,
                Tensors { inputs: &inputs, written: &mut written },
            );
            if launcher.has_committed {
                self.state().has_committed = true;
            }
            ran
        };
        let computed = if self.dry { Knowledge::Placeholder } else { Knowledge::Runtime };
        for (&input, tensor) in executable.states.iter().zip(written.drain(..executable.states.len())) {
            environment.insert(stage.imports[input], Held { tensor, knowledge: computed });
        }
        ran?;
        if let Some(trace) = &mut self.trace {
            trace.push(stage.clone(), times);
        }

        let result = |&buffer| match &plan.buffers[buffer].home {
            Home::Output(index) => Ok(Held { tensor: written[*index].clone(), knowledge: computed }),
            Home::Input(index) => Ok(environment[&stage.imports[*index]].clone()),
            Home::Constant(tensor) => Ok(Held { tensor: tensor.clone(), knowledge: Knowledge::Fixed }),
            Home::Arena(_) | Home::State(_) => Err(error!(Internal: "a result was left on the device")),
        };
        plan.results.iter().map(result).collect()
    }
}

/// Checks each transfer that declares its row against its buffer, before any step has run.
fn check_transfers(stage: &Stage, remote: &mut Remote) -> Result<()> {
    let graph = &stage.executable.plan.graph;
    for (id, node) in graph.iter_nodes() {
        let like = node.definition().remote.and_then(|declared| node.input(declared.like?));
        if let Some((like, access)) = like.and_then(|like| Some((like, graph.remote_access(id)?)))
            && let Some(AttrValue::Int(buffer)) = access.resource
            && stage.executable.provision.buffers.get(buffer).is_none()
        {
            remote.require(buffer, graph.info_of(like), access.row).at(|| node.describe())?;
        }
    }
    Ok(())
}
