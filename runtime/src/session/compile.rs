//! The pass list: from a segment of a graph to a stage that is ready to run.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use rustc_hash::FxHashMap;

use super::budget::{Backend, Budget};
use super::fit::Ledger;
use super::program::{Program, Stage};
use super::{Opt, Options, lock};
use crate::device::{Preparations, check_types, lower};
use crate::ir::{Graph, Subgraph};
use crate::kernel::Pool;
use crate::plan::{PlanOptions, plan};
use crate::transform::offload::{OwnBuffers, spill_located};
use crate::transform::{
    Cursor, Cut, Environment, Folder, Folding, Folds, Recipes, Segment, Source, apply_patterns,
    cross_tile_sets, fuse, merge_duplicates, place, prune, recompute_marked, specialize, without_updates,
};
use crate::watch::Watch;
use crate::{Context, Result};

type Pass = (&'static str, fn(&mut Graph, &mut Folder<'_>) -> Result<()>);

const PATTERNS: &str = "patterns";

const MINIMAL: &[Pass] =
    &[("prune", |graph, _| prune(graph)), ("recompute", |graph, _| recompute_marked(graph))];

/// Fusion comes after these, once offloading has split the ops that it must.
const FULL: &[Pass] = &[
    ("cse", |graph, _| merge_duplicates(graph)),
    (PATTERNS, apply_patterns),
    ("prune", |graph, _| prune(graph)),
    ("fold", |graph, folder| folder.run(graph)),
    ("prune", |graph, _| prune(graph)),
    ("recompute", |graph, _| recompute_marked(graph)),
];

/// What all the plans of a session share.
pub(super) struct Compiler {
    pub options: Options,
    pub pool: Pool,
    pub budget: Budget,
    /// Held by the replica that is looking for a stage.
    pub compiling: Mutex<()>,
    /// The identity of each graph that a run starts with.
    mains: Vec<usize>,
    /// Whether a run has needed more than one stage.
    is_staged: AtomicBool,
    folds: Folds,
    recipes: Recipes,
    preparations: Preparations,
    /// By the identity of their subgraphs, so that every caller of a body shares its plans.
    programs: Mutex<FxHashMap<usize, Weak<Program>>>,
}

impl Compiler {
    pub(super) fn new<'a>(
        options: Options,
        mains: impl Iterator<Item = &'a Subgraph>,
        variable_bytes: usize,
    ) -> Result<Self> {
        let (folds, recipes, preparations, programs, is_staged) = Default::default();
        let (budget, mains) = (
            Budget::new(options.profile(), options.offload, variable_bytes),
            mains.map(Subgraph::identity).collect(),
        );
        Ok(Self {
            pool: Pool::new(options.threads_per_replica())?,
            compiling: Mutex::default(),
            options,
            budget,
            mains,
            is_staged,
            folds,
            recipes,
            preparations,
            programs,
        })
    }

    pub(super) fn is_staged(&self) -> bool {
        self.is_staged.load(Ordering::Relaxed)
    }

    /// Compiles from `cursor` to the next cut. Returns `None` if that needs the contents of a placeholder.
    pub(super) fn compile(
        &self,
        source: &Source,
        cursor: &Cursor,
        environment: &Environment,
        ledger: &Ledger,
    ) -> Result<Option<Stage>> {
        let optimise = self.options.opt == Opt::Full;
        let mut folder = Folder::new(
            if optimise { self.budget.folding() } else { Folding::Shapes },
            &self.folds,
            &self.pool,
        );
        folder.replicas = self.options.replica_count();
        folder.recipes = Some(&self.recipes);
        folder.memory_is_limited = self.budget.device.memory.is_some();
        let Some(segment) = specialize(source, cursor, environment, &mut folder)? else { return Ok(None) };
        let Segment { mut graph, imports, exports, guards, end, cut } = segment;
        verify(&graph, "specialize")?;
        let passes = if optimise { FULL } else { MINIMAL };
        let mut passes = passes.iter().filter(|(name, _)| self.options.patterns || *name != PATTERNS);
        without_updates(&mut graph, false, |graph| {
            passes.try_for_each(|(name, pass)| pass(graph, &mut folder).and_then(|()| verify(graph, name)))
        })?;
        place(&mut graph, &self.budget.device)?;
        check_types(&graph, &self.budget.device)?;
        let uses_remote = graph.iter_nodes().any(|(_, node)| node.effects.reads_remote);
        let mut buffers = OwnBuffers::beside(&graph)?;
        spill_located(&mut graph, &mut buffers)?;
        cross_tile_sets(&mut graph)?;

        let is_whole = self.mains.contains(&source.subgraph.identity())
            && cursor.position == 0
            && end == source.subgraph.order().len();
        self.is_staged.fetch_or(!is_whole, Ordering::Relaxed);
        let options = PlanOptions {
            inplace: optimise && self.options.inplace,
            threads: self.pool.threads(),
            scheduler: self.options.scheduler,
        };
        let backend = Backend {
            finish: &|graph| {
                if optimise {
                    without_updates(graph, true, fuse).and_then(|()| verify(graph, "fuse"))
                } else {
                    Ok(())
                }
            },
            plan: &|graph| verify(&graph, "offload").and_then(|()| plan(graph, options)),
        };
        let (was_frugal, ledger) = (self.budget.is_frugal(), (!is_whole).then_some(ledger));
        let (plan, provision, standing) = self.budget.fit(graph, buffers, ledger, backend, &mut folder)?;
        if was_frugal != self.budget.is_frugal() {
            let programs: Vec<_> = lock(&self.programs).values().filter_map(Weak::upgrade).collect();
            programs.iter().for_each(|program| program.forget_shared());
        }
        Watch::current().check()?;
        plan.check_limits()?;
        let prepares = optimise && standing.shortfall.is_none();
        let executable = lower(plan, provision, prepares.then_some(&self.preparations), &self.pool)?;
        let body = cut.as_ref().and_then(|(_, cut)| match cut {
            Cut::Evaluate => None,
            Cut::Nested(body, _) | Cut::Loop(body) => Some(self.program(body)),
        });
        Ok(Some(Stage {
            executable,
            imports,
            exports,
            guards,
            end,
            cut,
            body,
            uses_remote,
            standing,
            commit: Default::default(),
            _folded: folder.remembered,
        }))
    }

    pub(super) fn program(&self, body: &Subgraph) -> Arc<Program> {
        let mut programs = lock(&self.programs);
        programs.get(&body.identity()).and_then(Weak::upgrade).unwrap_or_else(|| {
            if programs.len() == programs.capacity() {
                programs.retain(|_, program| program.strong_count() > 0);
            }
            let program = Arc::new(Program::new(body.clone()));
            programs.insert(body.identity(), Arc::downgrade(&program));
            program
        })
    }
}

/// What comes after each pass.
fn verify(graph: &Graph, pass: &str) -> Result<()> {
    Watch::current().check()?;
    if cfg!(debug_assertions) { graph.verify().at(|| format!("after the pass `{pass}`")) } else { Ok(()) }
}
