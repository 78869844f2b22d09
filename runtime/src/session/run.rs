//! Runs a program: segment after segment, each compiled when it is first met.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use smallvec::SmallVec;

use super::binder::Binder;
use super::commit::Commit;
use super::compile::Compiler;
use super::fit::{RunFootprint, Shortfall};
use super::lock;
use super::program::Program;
use super::state::State;
use super::template::Binding;
use super::trace::Trace;
use super::workspace::Workspace;
use crate::device::{CommitPoint, Executable, Launcher, Returned, Tensors};
use crate::error::guard;
use crate::ir::AttrValue;
use crate::kernel::{Pool, Remote, Replica};
use crate::plan::Cache;
use crate::tensor::Tensor;
use crate::transform::{Cursor, Environment, Held, Knowledge, Source};
use crate::watch::Watch;
use crate::{Context, Error, Limits, Result, error};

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
    pub footprint: RunFootprint,
    /// Kept for the later segments, which may no longer have the inputs that they were found from.
    prompt_lengths: Vec<usize>,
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
            footprint: RunFootprint::default(),
            prompt_lengths: Vec::new(),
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
            let binding = self.binding(program, &cursor, environment)?;
            binding.share.shared.iter().for_each(|shared| self.footprint.add(shared));
            // Replicas commit together, which those that may have taken different branches cannot.
            may_commit &= self.replica.count() == 1 || !binding.template.boundary.guards.read_computed_data();
            let is_last = binding.template.boundary.end == source.subgraph.order().len();
            let commit =
                if may_commit && is_last { self.prepare_commit(&binding, environment) } else { None };
            let results = self.launch(&binding, environment, stream, commit)?;
            if is_last {
                return Ok(results);
            }
            // A body may have to evict this segment, to free its weights.
            let template = binding.template.clone();
            drop(binding);
            environment.extend(template.boundary.exports.iter().copied().zip(results));
            let copied_back = std::mem::take(&mut cursor.written);
            cursor.position = template.boundary.end;
            if template.boundary.cut.is_some() {
                let outer = self.footprint.waiting;
                if template.body.is_some() && self.compiler.budget.device.memory.is_some() {
                    self.footprint.waiting += computed_bytes(source, environment);
                }
                let written = self.cut(source, &template, environment, stream);
                self.footprint.waiting = outer;
                cursor.written = written?;
                cursor.position += 1;
            }
            // Only what the segment touched can have died, and there may be as many other values as there are segments.
            for value in template.touched(source).chain(copied_back) {
                let is_dead = !source.is_needed(value, cursor.position) && !cursor.written.contains(&value);
                if is_dead && let Some(held) = environment.remove(&value) {
                    self.workspace.recycle(held.tensor);
                }
            }
        }
    }

    fn binding(
        &mut self,
        program: &Program,
        cursor: &Cursor,
        environment: &Environment,
    ) -> Result<Arc<Binding>> {
        if self.replica.count() == 1 {
            return self.find_or_compile(program, cursor, environment);
        }
        // Replicas want the same segment at once. One compiles it, but each has buffers of its own to check.
        self.state();
        let compiling = lock(&self.compiler.compiling);
        let binding = self.find_or_compile(program, cursor, environment)?;
        drop(compiling);
        if binding.template.uses_remote {
            check_transfers(&binding, &mut self.state().remote)?;
        }
        Ok(binding)
    }

    fn find_or_compile(
        &mut self,
        program: &Program,
        cursor: &Cursor,
        environment: &Environment,
    ) -> Result<Arc<Binding>> {
        let binder = Binder { compiler: self.compiler, program, cursor, footprint: &self.footprint };
        if let Some(binding) = binder.find_or_bind(environment)? {
            return Ok(binding);
        }
        // A plan in a budget serves only sizes near its own, so a guess at others would be compiled in vain.
        if self.prompt_lengths.is_empty() && self.compiler.budget.device.memory.is_none() {
            self.prompt_lengths = program.source.prompt_lengths(environment);
        }
        let compiled =
            self.compiler.compile(program, cursor, environment, &self.footprint, &self.prompt_lengths)?;
        let Some(binding) = compiled else {
            let subgraph = &program.source.subgraph;
            return Err(self.stop(subgraph.graph()[subgraph.order()[cursor.position]].describe()));
        };
        if binding.template.uses_remote {
            check_transfers(&binding, &mut self.state().remote)?;
        }
        let binding = Arc::new(binding);
        if let Some(shortfall) = &binding.share.shortfall {
            if self.shortfall.as_ref().is_none_or(|worst| worst.least < shortfall.least) {
                self.shortfall = Some(shortfall.clone());
            }
            let budget = &self.compiler.budget;
            let goes_on = budget.runs_despite(shortfall) || self.dry && budget.survey.is_some();
            if !goes_on {
                let shortfall = shortfall.clone();
                // A later segment may need more still.
                return Err(if self.compiler.is_cut() {
                    shortfall.into_lower_bound()
                } else {
                    shortfall.error
                });
            }
        }
        program.with_cache(cursor, |cache| cache.add_template(binding.clone(), self.compiler.cache_limits()));
        Ok(binding)
    }

    /// Drops the backups that the last segment of a run can do without, and returns where it then has to commit.
    fn prepare_commit(&mut self, binding: &Binding, environment: &Environment) -> Option<CommitPoint> {
        if !self.holds_state() && !binding.template.uses_remote {
            return None;
        }
        let replicas = self.replica.count();
        let state = self.state();
        let commit =
            binding.template.commit.get_or_init(|| Commit::find(binding, state, replicas)).as_ref()?;
        for &variable in &commit.unsaved {
            state.release_backup(variable, environment);
        }
        Some(commit.point)
    }

    /// The caches, at their places among the fresh outputs. Those that did not grow from the last run are copied into
    /// fresh pages, which the threads share.
    fn grow_caches(
        &self,
        binding: &Binding,
        environment: &Environment,
    ) -> Result<Vec<Option<Result<Tensor>>>> {
        let Executable { plan, fresh_infos, .. } = &binding.executable;
        if self.dry || plan.caches.is_empty() {
            return Ok(Vec::new());
        }
        let (mut grown, limits) = (Vec::from_iter(fresh_infos.iter().map(|_| None)), Limits::current());
        let past = |cache: &Cache| &environment[&binding.template.boundary.imports[cache.input]].tensor;
        let tasks = grown.iter_mut().enumerate().filter_map(|(output, place)| {
            let cache = plan.caches.iter().find(|cache| cache.output == output)?;
            Some((cache, past(cache), place))
        });
        // Growing in place is so brief that waking another thread would only slow it.
        let serial = Pool::serial();
        let pool = if plan.caches.iter().all(|cache| past(cache).has_grown()) { &serial } else { self.pool };
        guard(|| {
            pool.for_each(tasks, |(cache, past, place)| {
                *place = Some(limits.scope(|| past.grown(cache.axis, &fresh_infos[cache.output])));
            });
            Ok(())
        })?;
        Ok(grown)
    }

    /// Under a budget, fits what the workspace holds to the room that a segment leaves.
    fn make_room(&mut self, binding: &Binding) -> Result<()> {
        let Binding { share, executable, .. } = binding;
        let Some(spare) = share.spare else { return Ok(()) };
        let waiting = self.footprint.waiting + share.passed_by + self.compiler.cached_bytes();
        let residents = &mut self.workspace.residents;
        residents.choose(&executable.streamed, spare.saturating_sub(waiting), self.footprint.repeats);
        if self.dry {
            return Ok(());
        }
        let left = spare - residents.bytes();
        self.workspace.trim(left);
        self.workspace.arena.limit(share.arena_bytes + left);
        self.workspace.residents.read(&executable.streamed, self.pool)
    }

    fn launch(
        &mut self,
        binding: &Arc<Binding>,
        environment: &mut Environment,
        stream: u64,
        commit: Option<CommitPoint>,
    ) -> Result<Vec<Held>> {
        let (executable, plan) = (&binding.executable, &binding.executable.plan);
        let mut grown = self.grow_caches(binding, environment)?;
        let mut written = SmallVec::<[Tensor; 2]>::new();
        for (index, (&output, info)) in plan.fresh_outputs.iter().zip(&executable.fresh_infos).enumerate() {
            let tensor = match grown.get_mut(index).and_then(Option::take) {
                Some(cache) => cache,
                None => self.workspace.tensor(info, binding.template.family.is_some()),
            };
            written.push(tensor.at(|| plan.graph.describe(output))?);
        }
        self.make_room(binding)?;
        let mut inputs: SmallVec<[Tensor; 4]> = binding
            .template
            .boundary
            .imports
            .iter()
            .map(|import| environment[import].tensor.clone())
            .collect();
        // A state leaves the environment, so that it is not shared and can be written without a copy.
        for (slot, &input) in executable.states.iter().enumerate() {
            environment.remove(&binding.template.boundary.imports[input]);
            written.insert(slot, std::mem::replace(&mut inputs[input], Tensor::optional(None)));
        }

        let mut times = Vec::new();
        let ran = if self.dry || plan.steps.is_empty() {
            Ok(())
        } else {
            if binding.template.uses_remote {
                self.state().remote.start_backups();
            }
            let stand_ins = self.workspace.residents.stand_ins(executable);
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
                Tensors { inputs: &inputs, written: &mut written, stand_ins: &stand_ins },
            );
            if launcher.has_committed {
                self.state().has_committed = true;
            }
            ran
        };
        let computed = if self.dry { Knowledge::Placeholder } else { Knowledge::Runtime };
        for (&input, tensor) in executable.states.iter().zip(written.drain(..executable.states.len())) {
            environment
                .insert(binding.template.boundary.imports[input], Held { tensor, knowledge: computed });
        }
        ran?;
        if let Some(trace) = &mut self.trace {
            trace.push(binding.clone(), times, self.workspace.residents.residency(executable))?;
        }

        let result = |&buffer| {
            Ok(match executable.returned(buffer)? {
                Returned::Fresh(index) => Held { tensor: written[index].clone(), knowledge: computed },
                Returned::Input(index) => environment[&binding.template.boundary.imports[index]].clone(),
                Returned::Constant(tensor, true) => {
                    Held { tensor: tensor.clone(), knowledge: Knowledge::Fixed }
                }
                Returned::Constant(tensor, false) => {
                    Held { tensor: tensor.clone(), knowledge: Knowledge::Runtime }
                }
            })
        };
        plan.results.iter().map(result).collect()
    }
}

/// The bytes of the values that a graph has computed and still holds.
fn computed_bytes(source: &Source, environment: &Environment) -> usize {
    let computed = environment.iter().filter(|(value, held)| source.is_computed(**value, held));
    computed.map(|(_, held)| held.tensor.byte_len()).sum()
}

/// Checks each transfer that declares its row against its buffer, before any step has run.
fn check_transfers(binding: &Binding, remote: &mut Remote) -> Result<()> {
    let graph = &binding.executable.plan.graph;
    for (id, node) in graph.iter_nodes() {
        let like = node.definition().remote.and_then(|declared| node.input(declared.like?));
        if let Some((like, access)) = like.and_then(|like| Some((like, graph.remote_access(id)?)))
            && let Some(AttrValue::Int(buffer)) = access.resource
            && binding.executable.provision.buffers.get(buffer).is_none()
        {
            remote.require(buffer, graph.info_of(like), access.row).at(|| node.describe())?;
        }
    }
    Ok(())
}
