//! Compiles a graph for the inputs that it meets, and runs it.

mod binder;
mod budget;
mod cache;
mod calibrate;
mod checkpoint;
mod commit;
mod compile;
mod cuts;
mod data_flow;
mod eval;
mod exchanges;
mod execute;
mod fit;
mod host;
mod least;
mod masters;
mod options;
mod overlap;
mod passes;
mod pins;
mod program;
mod replicas;
mod residents;
mod run;
mod self_test;
mod signature;
mod snapshot;
mod state;
mod summary;
mod template;
mod tensors;
mod trace;
mod variable;
mod weights;
mod workspace;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub use compile::CompileCounts;
pub use eval::{eval, eval_all};
pub use exchanges::MultiExchange;
pub use options::{Opt, Options};
pub use overlap::OverlappedStream;
pub use passes::run_passes;
pub use self_test::{Fault, FaultKind, PatternVerdict, SelfTest, Verdict, check_ops};
pub use signature::{InputDefault, Outputs, Parameter};
pub use snapshot::Snapshot;
pub use summary::{Plan, Step};
pub use tensors::{DeviceTensor, Residence, TensorTable};
pub use variable::SyncState;

use self::compile::Compiler;
use self::data_flow::DataFlow;
use self::program::Program;
use self::replicas::Local;
use self::run::Runner;
use self::state::State;
use self::trace::Trace;
use self::weights::WeightFiles;
use self::workspace::Workspace;
use crate::ir::{Ir, StreamMode, Subgraph, mix};
use crate::kernel::{Pool, Replica};
use crate::replica::Hub;
use crate::tensor::{Tensor, TensorInfo};
use crate::transform::{Environment, Held, Knowledge};
use crate::{Context, Error, Limits, Result, RunOptions, ensure, error};

/// A graph that is ready to run.
///
/// It makes a plan for each set of input shapes that it meets. Several threads can run it at once and share
/// its weights; runs that change variables, use remote buffers or have several replicas take turns. A run that
/// fails or is stopped leaves the variables, the remote buffers and the random numbers as they were.
///
/// With no memory size, it reads all of a loaded model's weights when it is made, and needs the files no more.
/// With one, it reads them as it runs, and a file that has been written to is an error.
pub struct Session {
    compiler: Compiler,
    program: Arc<Program>,
    /// What runs for each micro-batch of a batch but the last, if that differs.
    inner: Option<Arc<Program>>,
    data_flow: DataFlow,
    inputs: Vec<Parameter>,
    input_indices: FxHashMap<String, usize>,
    outputs: Arc<[Parameter]>,
    has_variables: bool,
    files: WeightFiles,
    /// The replicas in this process.
    locals: Vec<Local>,
    hub: Arc<Hub>,
    /// Whoever holds this may use every replica.
    turn: Mutex<()>,
    checkpoint_tags: BTreeMap<String, String>,
    seed: AtomicU64,
    runs: AtomicU64,
}

/// A tensor for each input, unless it takes its default.
type Feeds<'a> = SmallVec<[Option<&'a Tensor>; 8]>;

impl Session {
    /// A session with the default options. It takes a [`Graph`](crate::ir::Graph) or an [`Ir`].
    pub fn new(ir: impl Into<Ir>) -> Result<Self> {
        Self::with_options(ir, Options::default())
    }

    /// A session with these options.
    pub fn with_options(ir: impl Into<Ir>, options: Options) -> Result<Self> {
        let (ir, hub) = (ir.into(), Arc::new(Hub::new(options.peers(), options.replicas)));
        let fingerprint = (hub.ranks() > 1).then(|| replicas::fingerprint(&ir, options.replicas));
        let session =
            options.limits.unwrap_or_else(Limits::current).scope(|| Self::build(ir, options, hub.clone()));
        replicas::agree(
            &hub,
            session.as_ref().map_err(Error::clone).and_then(|_| fingerprint.unwrap_or(Ok(Vec::new()))),
        )?;
        // Every process has now seen how long its files are, so they may be written.
        let session = session?;
        session.host().open_saved_rows()?;
        Ok(session)
    }

    fn build(mut ir: Ir, options: Options, hub: Arc<Hub>) -> Result<Self> {
        options.validate()?;
        let files = WeightFiles::open(&mut ir, &options)?;
        let data_flow = DataFlow::new(&mut ir, options.replicas)?;
        replicas::check_groups(&ir.graph, hub.count())?;
        passes::run_model_passes(&mut ir, &options, hub.count())?;
        let local = |replica| {
            let state = State::new(&ir, options.remote_folder.as_deref(), replica, hub.count())?;
            let pool = (replica > hub.local().start)
                .then(|| Pool::new(options.threads_per_replica()))
                .transpose()?;
            Ok(Local { state: Mutex::new(state), workspaces: Mutex::default(), pool })
        };
        let locals = hub.local().map(local).collect::<Result<Vec<_>>>()?;
        let (variable_bytes, has_variables) = {
            let state = lock(&locals[0].state);
            (state.device_bytes(), !state.variables.is_empty())
        };
        let main = Subgraph::new(ir.graph)?;
        ensure!(main.captures().is_empty(), Graph: "the graph captures values of another, so it can run only as a subgraph");
        let (graph, mut inputs) =
            (main.graph(), Parameter::list(main.graph(), &main.graph().inputs, "input", true));
        for (input, id) in inputs.iter_mut().zip(graph.inputs()) {
            input.leading =
                data_flow.input_axes(graph.value(id)?.settings().stream_mode == StreamMode::Replicate);
        }
        let mut outputs = Parameter::list(graph, graph.output_ids(), "output", false);
        outputs
            .iter_mut()
            .enumerate()
            .for_each(|(index, output)| output.leading = data_flow.output_axes(index));
        let inner = data_flow.inner_graph(graph)?.map(Subgraph::new).transpose()?;
        let compiler = Compiler::new(options, std::iter::once(&main).chain(&inner), variable_bytes)?;
        Ok(Self {
            input_indices: inputs
                .iter()
                .enumerate()
                .map(|(index, input)| (input.name.clone(), index))
                .collect(),
            inputs,
            outputs: outputs.into(),
            program: compiler.program(&main),
            inner: inner.map(|inner| compiler.program(&inner)),
            data_flow,
            has_variables,
            files,
            locals,
            hub,
            turn: Mutex::default(),
            checkpoint_tags: BTreeMap::new(),
            seed: AtomicU64::new(compiler.options.seed),
            runs: AtomicU64::new(0),
            compiler,
        })
    }

    /// The inputs.
    pub fn inputs(&self) -> &[Parameter] {
        &self.inputs
    }

    /// The outputs, then the anchors.
    pub fn outputs(&self) -> &[Parameter] {
        &self.outputs
    }

    /// How much compiling it has done so far.
    pub fn compile_counts(&self) -> CompileCounts {
        *lock(&self.compiler.counts)
    }

    /// Runs the graph on named inputs.
    pub fn run<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<Outputs> {
        let mut outputs = Outputs::default();
        self.run_into(inputs, &mut outputs)?;
        Ok(outputs)
    }

    /// As [`run`](Self::run), writing over those tensors of `outputs` that fit and that nothing else shares.
    pub fn run_into<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
        outputs: &mut Outputs,
    ) -> Result<()> {
        let feeds = self.feeds(inputs).map_err(|error| self.refuse_run(error))?;
        outputs.tensors = self
            .with_runner(0, |runner| {
                runner.workspace.spare.append(&mut outputs.tensors);
                self.step(runner, &feeds)
            })
            .map_err(|error| self.with_least_memory(error, &feeds, Knowledge::Runtime))?;
        outputs.parameters = Some(self.outputs.clone());
        Ok(())
    }

    /// As [`run_into`](Self::run_into), with a deadline or a way to cancel.
    pub fn run_with<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
        outputs: &mut Outputs,
        options: &RunOptions,
    ) -> Result<()> {
        options.scope(|| self.run_into(inputs, outputs))
    }

    /// Compiles for these inputs, and runs nothing. If they do not fit the memory, it may have to compute with them
    /// to say what would; that changes nothing in the session.
    pub fn plan<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<Plan> {
        self.plan_ahead(&self.feeds(inputs)?, Knowledge::Runtime)
    }

    /// Compiles for inputs of these types and shapes. An input of fixed shape may be left out.
    pub fn plan_shapes<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, TensorInfo)>) -> Result<Plan> {
        let mut infos: Vec<_> = inputs.into_iter().collect();
        let left_out =
            |input: &&Parameter| input.default.is_none() && infos.iter().all(|(name, _)| *name != input.name);
        let fixed: Vec<_> = self
            .inputs
            .iter()
            .filter(left_out)
            .filter_map(|input| Some((&*input.name, input.on_host(&input.declared.info()?))))
            .collect();
        let stand_in = |(name, info): (&str, TensorInfo)| Ok((name.to_owned(), Tensor::zeros(info)?));
        let stand_ins = infos
            .drain(..)
            .map(stand_in)
            .chain(fixed.into_iter().map(stand_in))
            .collect::<Result<Vec<_>>>()?;
        self.plan_ahead(
            &self.feeds(stand_ins.iter().map(|(name, tensor)| (&**name, tensor)))?,
            Knowledge::Placeholder,
        )
    }

    /// Runs the graph, and returns the whole plan that it followed, with the time of each step. The nodes
    /// that run on the host, between segments, are among the steps.
    pub fn run_timed<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<Plan> {
        self.run_traced(inputs).map(|(_, plan)| plan)
    }

    /// As [`run_timed`](Self::run_timed), with the outputs too.
    pub(crate) fn run_traced<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
    ) -> Result<(Vec<Tensor>, Plan)> {
        let feeds = self.feeds(inputs).map_err(|error| self.refuse_run(error))?;
        self.with_runner(0, |runner| {
            runner.trace = Some(Trace::default());
            Ok((self.step(runner, &feeds)?, Plan::new(runner, &self.data_flow)?))
        })
        .map_err(|error| self.with_least_memory(error, &feeds, Knowledge::Runtime))
    }

    fn plan_ahead(&self, feeds: &Feeds<'_>, knowledge: Knowledge) -> Result<Plan> {
        /// In one run the segments find that they must take turns, and in the next how much room they leave.
        const UNSETTLED_RUNS: usize = 2;
        // With a workspace of its own, planning frees no weight that real runs keep.
        let mut workspace = Workspace::default();
        let mut plan = self.plan_once(feeds, knowledge, &mut workspace)?;
        if plan.is_offloaded() {
            for _ in 0..UNSETTLED_RUNS {
                plan = self.plan_once(feeds, knowledge, &mut workspace)?;
            }
        }
        Ok(plan)
    }

    fn plan_once(&self, feeds: &Feeds<'_>, knowledge: Knowledge, workspace: &mut Workspace) -> Result<Plan> {
        self.with_runner_in(workspace, 0, |runner| {
            runner.trace = Some(Trace::default());
            runner.dry = true;
            let variables = least::variables_of(runner.state());
            runner.release_state();
            match self.rehearse(runner, feeds, knowledge, variables) {
                Err(error) if runner.stopped.is_none() => Err(error),
                _ => Plan::new(runner, &self.data_flow),
            }
        })
        .map_err(|error| self.with_least_memory(error, feeds, knowledge))
    }

    /// Lends `work` a runner for one of the replicas in this process.
    fn with_runner<R>(&self, local: usize, work: impl FnOnce(&mut Runner<'_>) -> Result<R>) -> Result<R> {
        let workspaces = &self.locals[local].workspaces;
        let mut workspace = lock(workspaces).pop().unwrap_or_default();
        let result = self.with_runner_in(&mut workspace, local, work);
        lock(workspaces).push(workspace);
        result
    }

    fn with_runner_in<R>(
        &self,
        workspace: &mut Workspace,
        local: usize,
        work: impl FnOnce(&mut Runner<'_>) -> Result<R>,
    ) -> Result<R> {
        let (Local { state, pool, .. }, index) = (&self.locals[local], self.hub.local().start + local);
        let seed = self.seed.load(Ordering::Relaxed);
        let seed = if index == 0 { seed } else { mix(seed, index as u64) };
        let (pool, replica) = (pool.as_ref().unwrap_or(&self.compiler.pool), Replica::new(&self.hub, index));
        workspace.residents.start_run();
        let result = self
            .compiler
            .options
            .bound(|| work(&mut Runner::new(&self.compiler, state, workspace, pool, replica, seed)));
        workspace.spare.clear();
        result
    }

    fn feeds<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<Feeds<'a>> {
        let mut feeds = Feeds::from_elem(None, self.inputs.len());
        for (name, tensor) in inputs {
            let Some(&index) = self.input_indices.get(name) else {
                let names =
                    || self.inputs.iter().filter(|input| input.default.is_none()).map(|input| &*input.name);
                let help = format!("the inputs are {:?}", names().take(20).collect::<Vec<_>>());
                return Err(error!("there is no input `{}`", name.escape_debug())
                    .with_help(help)
                    .suggest(name, names()));
            };
            ensure!(
                feeds[index].replace(tensor).is_none(),
                "the input `{}` was given twice",
                name.escape_debug()
            );
        }
        Ok(feeds)
    }

    fn environment(
        &self,
        feeds: &Feeds<'_>,
        execution: usize,
        local: usize,
        knowledge: Knowledge,
    ) -> Result<Environment> {
        let ids = &self.program.source.subgraph.graph().inputs;
        let mut environment = Environment::with_capacity_and_hasher(ids.len(), Default::default());
        for ((&id, input), feed) in ids.iter().zip(&self.inputs).zip(feeds) {
            let held = match (feed, &input.default) {
                (Some(tensor), _) => self
                    .data_flow
                    .part(tensor, &input.leading, execution, local)
                    .and_then(|tensor| input.declared.admit(tensor).map(|tensor| Held { tensor, knowledge })),
                (None, Some(default)) => Ok(Held { tensor: default.0.clone(), knowledge: Knowledge::Fixed }),
                (None, None) => {
                    Err(error!("it was not given")
                        .with_help(format!("give it a tensor of {}", input.declared)))
                }
            };
            environment.insert(id, held.at(|| format!("input `{}`", input.name.escape_debug()))?);
        }
        Ok(environment)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Session");
        fields.field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}

/// Locks, whether or not a thread panicked while it held the lock: no lock here guards a broken invariant.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
