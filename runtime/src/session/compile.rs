//! The pass list: from a segment of a graph to a stage that is ready to run.

use std::sync::{Arc, Mutex, Weak};

use rustc_hash::FxHashMap;

use super::program::{Program, Stage};
use super::{Opt, Options, lock};
use crate::device::{Preparations, lower};
use crate::ir::{Graph, Subgraph};
use crate::kernel::Pool;
use crate::plan::{PlanOptions, plan};
use crate::transform::{
    Cursor, Cut, Environment, Folder, Folding, Folds, Segment, Source, apply_patterns, fuse,
    merge_duplicates, prune, specialize,
};
use crate::{Context, Result};

type Pass = (&'static str, fn(&mut Graph, &mut Folder<'_>) -> Result<()>);

const PATTERNS: &str = "patterns";

const MINIMAL: &[Pass] = &[("prune", |graph, _| prune(graph))];

const FULL: &[Pass] = &[
    ("cse", |graph, _| merge_duplicates(graph)),
    (PATTERNS, apply_patterns),
    ("prune", |graph, _| prune(graph)),
    ("fold", |graph, folder| folder.run(graph)),
    ("prune", |graph, _| prune(graph)),
    ("fuse", |graph, _| fuse(graph)),
];

/// What all the plans of a session share.
pub(super) struct Compiler {
    pub options: Options,
    pub pool: Pool,
    folds: Folds,
    preparations: Preparations,
    /// By the identity of their subgraphs, so that every caller of a body shares its plans.
    programs: Mutex<FxHashMap<usize, Weak<Program>>>,
}

impl Compiler {
    pub(super) fn new(options: Options) -> Result<Self> {
        let (folds, preparations, programs) = Default::default();
        Ok(Self { pool: Pool::new(options.threads)?, options, folds, preparations, programs })
    }

    /// Compiles from `cursor` to the next cut. Returns `None` if that needs the contents of a placeholder.
    pub(super) fn compile(
        &self,
        source: &Source,
        cursor: &Cursor,
        environment: &Environment,
    ) -> Result<Option<Stage>> {
        let optimise = self.options.opt == Opt::Full;
        let mut folder = Folder::new(
            if optimise { Folding::UpTo(usize::MAX) } else { Folding::Shapes },
            &self.folds,
            &self.pool,
        );
        folder.memory_is_limited = self.options.profile().memory.is_some();
        let Some(segment) = specialize(source, cursor, environment, &mut folder)? else { return Ok(None) };
        let Segment { mut graph, imports, exports, guards, end, cut } = segment;
        verify(&graph, "specialize")?;
        let passes = if optimise { FULL } else { MINIMAL };
        for (name, pass) in passes.iter().filter(|(name, _)| self.options.patterns || *name != PATTERNS) {
            pass(&mut graph, &mut folder)?;
            verify(&graph, name)?;
        }
        let plan = plan(
            graph,
            PlanOptions { inplace: optimise && self.options.inplace, threads: self.pool.threads() },
        )?;
        let executable = lower(plan, optimise.then_some(&self.preparations), &self.pool)?;
        let body = cut.as_ref().and_then(|(_, cut)| match cut {
            Cut::Evaluate => None,
            Cut::Nested(body, _) | Cut::Loop(body) => Some(self.program(body)),
        });
        let uses_remote = executable.plan.graph.iter_nodes().any(|(_, node)| node.effects.reads_remote);
        Ok(Some(Stage {
            executable,
            imports,
            exports,
            guards,
            end,
            cut,
            body,
            uses_remote,
            _folded: folder.remembered,
        }))
    }

    fn program(&self, body: &Subgraph) -> Arc<Program> {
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

fn verify(graph: &Graph, pass: &str) -> Result<()> {
    if cfg!(debug_assertions) { graph.verify().at(|| format!("after the pass `{pass}`")) } else { Ok(()) }
}
