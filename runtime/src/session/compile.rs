//! Compiles a segment of a graph into a template, and binds that to the shapes at hand.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use rustc_hash::FxHashMap;

use super::budget::{Backend, Budget, MemoryShare};
use super::cache::{CacheLimits, CachedBytes};
use super::fit::RunFootprint;
use super::overlap::check_overlap;
use super::passes::{run_template_passes, run_trial_passes, verify};
use super::program::Program;
use super::template::{Binding, Family, Template};
use super::{Opt, Options, lock};
use crate::device::{Executable, Provision, has_spare_core};
use crate::ir::{Subgraph, ValueId};
use crate::kernel::Pool;
use crate::plan::{Plan, PlanOptions, Resizer, plan};
use crate::sizes::{self, Recording};
use crate::transform::{
    Boundary, Cursor, Cut, Environment, Folded, Folder, Folding, Held, IoStream, PassContext, Remembered,
    Sample, Segment, specialize,
};
use crate::watch::Watch;
use crate::{Context, Result};

/// How much compiling a session has done, from [`Session::compile_counts`](super::Session::compile_counts).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompileCounts {
    /// The times that a segment of the graph was optimised and planned.
    pub templates: u64,
    /// The times that such a plan was given other sizes, which is far quicker.
    pub bindings: u64,
}

/// A segment that is planned, and has yet to be lowered.
struct Planned {
    boundary: Boundary,
    plan: Plan,
    provision: Provision,
    share: MemoryShare,
    uses_remote: bool,
    folded: Vec<Arc<Remembered<Folded>>>,
    explanations: Vec<String>,
}

/// What all the plans of a session share.
pub(super) struct Compiler {
    pub options: Options,
    pub pool: Pool,
    pub budget: Budget,
    /// Held by the replica that is looking for a segment.
    pub compiling: Mutex<()>,
    /// The identity of each graph that a run starts with.
    mains: Vec<usize>,
    /// Whether a run has needed more than one segment.
    is_cut: AtomicBool,
    cached_bytes: CachedBytes,
    pub counts: Mutex<CompileCounts>,
    /// By the identity of their subgraphs, so that every caller of a body shares its plans.
    programs: Mutex<FxHashMap<usize, Weak<Program>>>,
}

impl Compiler {
    pub(super) fn new<'a>(
        options: Options,
        mains: impl Iterator<Item = &'a Subgraph>,
        variable_bytes: usize,
    ) -> Result<Self> {
        let (cached_bytes, programs, is_cut) = Default::default();
        let (budget, mains) = (
            Budget::new(options.profile(), options.offload, variable_bytes),
            mains.map(Subgraph::identity).collect(),
        );
        Ok(Self {
            pool: match options.host {
                Some(host) => Pool::hosted(options.threads, Some(host)),
                None => Pool::new(options.threads_per_replica())?,
            },
            compiling: Mutex::default(),
            options,
            budget,
            mains,
            is_cut,
            cached_bytes,
            counts: Mutex::default(),
            programs,
        })
    }

    pub(super) fn is_cut(&self) -> bool {
        self.is_cut.load(Ordering::Relaxed)
    }

    /// The host memory of all that is kept for other shapes than the latest.
    pub(super) fn cached_bytes(&self) -> usize {
        self.cached_bytes.load(Ordering::Relaxed)
    }

    pub(super) fn cache_limits(&self) -> CacheLimits {
        CacheLimits {
            count: self.options.cached_plans,
            memory: self.budget.device.memory.filter(|_| self.budget.survey.is_none()),
        }
    }

    /// Compiles from `cursor` to the next cut. Returns `None` if that needs the contents of a placeholder.
    ///
    /// The first shapes that a segment meets are taken to be its only ones, but for `prompt_lengths`. Once it has met
    /// others, the sizes that have differed are taken to vary.
    pub(super) fn compile(
        &self,
        program: &Program,
        cursor: &Cursor,
        environment: &Environment,
        run: &RunFootprint,
        prompt_lengths: &[usize],
    ) -> Result<Option<Binding>> {
        let samples = program.with_cache(cursor, |cache| cache.samples(environment, prompt_lengths));
        let samples: Vec<_> = samples.iter().map(|sample| &**sample).collect();
        let attempt = |samples: &[&Sample]| {
            sizes::record(samples.len(), || self.plan(program, cursor, environment, samples, run))
        };
        let (mut planned, mut recording) = attempt(&samples);
        let fits = matches!(&planned, Ok(Some(planned)) if planned.share.shortfall.is_none());
        let is_usable = samples.is_empty() || (recording.is_general && fits);
        if !is_usable {
            if fits {
                program.with_cache(cursor, |cache| cache.note_pinned(recording.pins));
            }
            // What was left to each run because it varies, such as a mask, can be folded after all.
            (planned, recording) = attempt(&[]);
        }
        if !recording.is_general {
            recording.pins = program.with_cache(cursor, |cache| cache.pins.clone());
        }
        planned?.map(|planned| self.bind_first(planned, recording, environment)).transpose()
    }

    pub(super) fn pass_context(&self) -> PassContext<'_> {
        let folding = if self.options.opt == Opt::Full { self.budget.folding() } else { Folding::Shapes };
        let folder = Folder::new(folding, &self.pool);
        PassContext::new(&self.budget.device, self.options.replica_count(), folder)
    }

    fn plan(
        &self,
        program: &Program,
        cursor: &Cursor,
        environment: &Environment,
        samples: &[&Sample],
        run: &RunFootprint,
    ) -> Result<Option<Planned>> {
        let (source, mut context) = (&program.source, self.pass_context());
        context.earlier_size = program.with_cache(cursor, |cache| cache.graph_size);
        context.explanations = self.options.explain.then(Default::default);
        let Some(segment) = specialize(source, cursor, environment, samples, &mut context)? else {
            return Ok(None);
        };
        let Segment { mut graph, boundary } = segment;
        let is_main = self.mains.contains(&source.subgraph.identity());
        let is_whole = is_main && cursor.position == 0 && boundary.end == source.subgraph.order().len();
        if is_main {
            check_overlap(&source.subgraph, &boundary, &self.budget.device)?;
            context.io_streams = IoStream::of(source.subgraph.graph(), &boundary);
        }
        run_template_passes(&mut graph, &self.options, &mut context)?;
        program.with_cache(cursor, |cache| cache.graph_size = Some(context.made));
        let PassContext { mut folder, states, buffers, explanations, io_streams, .. } = context;
        let explanations = explanations.map_or_else(Vec::new, |explanations| explanations.lines());
        let uses_remote =
            graph.iter_nodes().any(|(id, node)| node.effects.reads_remote && !buffers.serve(&graph, id));

        self.is_cut.fetch_or(!is_whole, Ordering::Relaxed);
        let options = PlanOptions {
            states: &states,
            io_streams: &io_streams,
            inplace: self.options.opt == Opt::Full && self.options.inplace,
            threads: self.pool.threads(),
            scheduler: self.options.scheduler,
        };
        let backend = Backend {
            finish: &|graph| run_trial_passes(graph, &self.options),
            plan: &|graph| verify(&graph).at(|| "after offloading").and_then(|()| plan(graph, options)),
            evict: &|| {
                let programs: Vec<_> = lock(&self.programs).values().filter_map(Weak::upgrade).collect();
                programs.iter().for_each(|program| program.evict_shared());
            },
            // A simulated device has a lane for transfers, whatever machine it runs on.
            overlaps: has_spare_core(&self.pool) || self.options.simulates(),
        };
        let is_passed_by = |(value, held): &(&ValueId, &Held)| {
            source.is_computed(**value, held) && !boundary.imports.contains(value)
        };
        let has_budget = self.budget.device.memory.is_some();
        let passed_by = has_budget
            .then(|| environment.iter().filter(is_passed_by).map(|(_, held)| held.tensor.byte_len()).sum());
        let run = ((!is_whole).then_some(run), passed_by.unwrap_or(0));
        let (mut plan, provision, share) = self.budget.fit(graph, buffers, run, backend, &mut folder)?;
        // Offloading starts its transfers at different distances from their uses, so each is awaited by itself.
        plan.merge_exchanges(|plan, id| provision.buffers.serve(&plan.graph, id));
        Watch::current().check()?;
        plan.check_limits()?;
        Ok(Some(Planned {
            boundary,
            plan,
            provision,
            share,
            uses_remote,
            folded: folder.remembered,
            explanations,
        }))
    }

    /// Makes a template of a plan, and binds it to the shapes that it was made for.
    fn bind_first(
        &self,
        planned: Planned,
        recording: Recording,
        environment: &Environment,
    ) -> Result<Binding> {
        let Planned { boundary, plan, provision, mut share, uses_remote, folded, explanations } = planned;
        lock(&self.counts).templates += 1;
        let given = boundary.guards.check(environment).unwrap_or_default();
        let has_family = recording.is_general && !given.is_empty();
        let family = has_family.then(|| Family { tape: recording.tape, resizer: Resizer::new(&plan) });
        let prepares = self.options.opt == Opt::Full && share.shortfall.is_none();
        let executable = Executable::new(plan, provision, prepares, &self.pool)?;
        share.spend_on_prepared(&executable);
        let body = boundary.cut.as_ref().and_then(|(_, cut)| match cut {
            Cut::Evaluate => None,
            Cut::Nested(body, _) | Cut::Loop(body) => Some(self.program(body)),
        });
        let template = Template {
            boundary,
            body,
            uses_remote,
            family,
            pins: recording.pins,
            explanations,
            commit: Default::default(),
        };
        Ok(Binding { template: Arc::new(template), given, executable, share, folded: folded.into() })
    }

    pub(super) fn program(&self, body: &Subgraph) -> Arc<Program> {
        let mut programs = lock(&self.programs);
        programs.get(&body.identity()).and_then(Weak::upgrade).unwrap_or_else(|| {
            if programs.len() == programs.capacity() {
                programs.retain(|_, program| program.strong_count() > 0);
            }
            let program = Arc::new(Program::new(body.clone(), self.cached_bytes.clone()));
            programs.insert(body.identity(), Arc::downgrade(&program));
            program
        })
    }
}
