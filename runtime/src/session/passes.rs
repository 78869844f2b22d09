//! Every pass, in the order in which they run, and the driver that verifies the graph after each.
//!
//! A model goes through [`MODEL`] once. Each segment of it is then specialised, and goes through [`TEMPLATE`] once for
//! each family of shapes. A budget may split ops and recompute activations, in several trials; each trial, like a
//! graph with no budget, goes through [`TRIAL`] and is planned.

use super::compile::Compiler;
use super::{Opt, Options};
use crate::device::check_types;
use crate::ir::{Graph, Ir, Subgraph, ValueKind};
use crate::tensor::Tensor;
use crate::transform::offload::{OwnBuffers, spill_located};
use crate::transform::{
    Cursor, Environment, Held, Knowledge, PassContext, Segment, Source, apply_patterns, cross_tile_sets,
    expose_bit_streams, fold_literals, fold_weights, fuse, grow_caches, make_functional, merge_duplicates,
    place, prune, recompute_marked, settle_remote_buffers, shard_located, specialize,
};
use crate::watch::Watch;
use crate::{Context, Result, bail, error};

/// When a pass runs.
#[derive(Clone, Copy)]
enum When {
    Always,
    Optimising,
    WithPatterns,
}

use When::{Always, Optimising, WithPatterns};

type Pass<F> = (&'static str, When, F);
/// It is given the number of replicas.
type ModelPass = fn(&mut Ir, usize) -> Result<()>;
type TemplatePass = fn(&mut Graph, &mut PassContext<'_>) -> Result<()>;
type TrialPass = fn(&mut Graph) -> Result<()>;

const MODEL: &[Pass<ModelPass>] = &[
    ("gradients", WithPatterns, |ir, _| ir.graph.optimize_gradients(&[])),
    ("shard", Always, shard_located),
    ("remote-buffers", Always, |ir, _| settle_remote_buffers(ir)),
    ("literals", Optimising, |ir, _| fold_literals(&mut ir.graph)),
];

const TEMPLATE: &[Pass<TemplatePass>] = &[
    ("functional", Always, make_functional),
    ("order", Always, |graph, _| graph.order_effects()),
    ("cse", Optimising, |graph, context| merge_duplicates(graph, &mut context.lineage)),
    ("bits", Optimising, expose_bit_streams),
    ("patterns", WithPatterns, apply_patterns),
    ("prune", Always, |graph, _| prune(graph)),
    ("fold", Optimising, |graph, context| {
        fold_weights(graph, &mut context.folder).and_then(|()| prune(graph))
    }),
    ("recompute", Always, |graph, _| recompute_marked(graph)),
    ("place", Always, |graph, context| place(graph, context.device)),
    ("types", Always, |graph, context| check_types(graph, context.device)),
    ("spill", Always, |graph, context| {
        context.buffers = OwnBuffers::beside(graph)?;
        spill_located(graph, &mut context.buffers)
    }),
    ("tiles", Always, |graph, context| cross_tile_sets(graph, &context.io_streams)),
    ("caches", Optimising, grow_caches),
    // By now most of what was made has been removed. Each trial copies the graph, and a template keeps it.
    ("compact", Always, |graph, context| {
        context.made = [graph.node_bound(), graph.values.len()];
        graph.compact();
        Ok(())
    }),
];

const TRIAL: &[Pass<TrialPass>] = &[("fuse", Optimising, fuse)];

pub(super) fn run_model_passes(ir: &mut Ir, options: &Options, replicas: usize) -> Result<()> {
    // A fault in the user's own graph is reported when it is frozen, and is no pass's.
    let is_sound = cfg!(debug_assertions) && ir.graph.verify().is_ok();
    drive(MODEL, options, |pass| {
        pass(ir, replicas)?;
        Ok(if is_sound { verify(&ir.graph) } else { Ok(()) })
    })
}

pub(super) fn run_template_passes(
    graph: &mut Graph,
    options: &Options,
    context: &mut PassContext<'_>,
) -> Result<()> {
    verify(graph).at(|| "after specialising")?;
    drive(TEMPLATE, options, |pass| pass(graph, context).map(|()| verify(graph)))
}

pub(super) fn run_trial_passes(graph: &mut Graph, options: &Options) -> Result<()> {
    drive(TRIAL, options, |pass| pass(graph).map(|()| verify(graph)))
}

/// Specialises a graph whose inputs have fixed shapes, and runs on it the named passes of a template or a trial.
/// It is there to test them one at a time.
#[doc(hidden)]
pub fn run_passes(graph: Graph, names: &[&str]) -> Result<Graph> {
    let compiler = Compiler::new(Options::default().threads(1), std::iter::empty(), 0)?;
    let mut context = compiler.pass_context();
    let mut graph = first_segment(graph, &mut context)?.graph;
    for &name in names {
        match (TEMPLATE.iter().find(|pass| pass.0 == name), TRIAL.iter().find(|pass| pass.0 == name)) {
            (Some((.., pass)), _) => pass(&mut graph, &mut context)?,
            (_, Some((.., pass))) => pass(&mut graph)?,
            _ => bail!("there is no pass `{name}`"),
        }
        graph.verify().at(|| format!("after the pass `{name}`"))?;
    }
    Ok(graph)
}

/// The first segment of a graph whose inputs have fixed shapes.
pub(super) fn first_segment(graph: Graph, context: &mut PassContext<'_>) -> Result<Segment> {
    let source = Source::new(Subgraph::new(graph)?);
    let graph = source.subgraph.graph();
    let mut environment = Environment::default();
    for (id, value) in &graph.values {
        if matches!(value.kind, ValueKind::Stream | ValueKind::Variable) {
            let tensor = Tensor::zeros(graph.info(graph.handle::<()>(id))?.clone())?;
            environment.insert(id, Held { tensor, knowledge: Knowledge::Placeholder });
        }
    }
    let segment = specialize(&source, &Cursor::default(), &environment, &[], context)?;
    segment.ok_or_else(|| error!(Graph: "the graph's first node needs an input's contents"))
}

/// `run` runs a pass, and gives what verifying its result found.
fn drive<F>(
    passes: &[Pass<F>],
    options: &Options,
    mut run: impl FnMut(&F) -> Result<Result<()>>,
) -> Result<()> {
    let optimises = options.opt == Opt::Full;
    for (name, when, pass) in passes {
        let is_wanted = match when {
            Always => true,
            Optimising => optimises,
            WithPatterns => options.applies_patterns(),
        };
        if is_wanted {
            let verified = run(pass)?;
            Watch::current().check()?;
            verified.at(|| format!("after the pass `{name}`"))?;
        }
    }
    Ok(())
}

/// Verifies a graph, in debug builds.
pub(super) fn verify(graph: &Graph) -> Result<()> {
    if cfg!(debug_assertions) { graph.verify() } else { Ok(()) }
}
