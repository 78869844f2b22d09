//! Visits a traced path from its end, and sums what each node contributes to the gradients of its inputs.

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::Request;
use super::trace::{Trace, unknown_shape};
use super::{Autodiff, BackwardGraph, node, saved};
use crate::ir::{
    Contents, Gradient, Graph, Label, NodeId, NodeSettings, OpDefinition, Recompute, Subgraph, ValueId,
};
use crate::system::{Call, If, Loop};
use crate::transform::settle::Settler;
use crate::{Context, Result};

/// The state of one differentiation, shared by all the graphs that it reaches.
pub(super) struct Sweeper<'a> {
    pub options: &'a Autodiff,
    pub settler: Settler,
    /// Each callee is differentiated once for each request. Holding it keeps its identity from being reused.
    pub derived: FxHashMap<Request, (Subgraph, BackwardGraph)>,
    /// The kernels whose formulas are being swept, outermost first.
    pub opened: Vec<&'static OpDefinition>,
    /// Set if patterns apply to the subgraphs on the way: how many times one has.
    pub rewrites: Option<usize>,
}

/// A node on the path, when the gradients of its outputs are complete.
pub(super) struct Step<'a> {
    pub id: NodeId,
    /// One for each output; `None` where nothing depends on it.
    pub gradients: Vec<Option<ValueId>>,
    /// One for each input.
    pub wanted: Vec<bool>,
    pub known: &'a mut Contents,
}

/// Forward values, each with a part of its gradient.
pub(super) type Contributions = Vec<(ValueId, ValueId)>;

impl<'a> Sweeper<'a> {
    pub(super) fn new(options: &'a Autodiff) -> Self {
        Self {
            options,
            settler: Settler::default(),
            derived: FxHashMap::default(),
            opened: Vec::new(),
            rewrites: None,
        }
    }

    /// The gradient of each required value; `None` where it is zero.
    pub(super) fn sweep(
        &mut self,
        graph: &mut Graph,
        trace: &Trace,
        seeds: &[(ValueId, ValueId)],
        required: &[ValueId],
        known: &mut Contents,
    ) -> Result<Vec<Option<ValueId>>> {
        let added = saved::add(graph, &trace.path)?;
        let mut totals = SecondaryMap::<ValueId, Option<ValueId>>::new();
        seeds.iter().try_for_each(|&(value, part)| node::accumulate(graph, &mut totals[value], part))?;
        for &id in trace.path.iter().rev() {
            let forward = &graph[id];
            let gradients: Vec<_> = forward.outputs.iter().map(|output| totals[(*output)?]).collect();
            if gradients.iter().all(Option::is_none) {
                continue;
            }
            let (place, wanted) = (
                forward.describe(),
                (0..forward.inputs.len()).map(|index| trace.wants(forward, index)).collect(),
            );
            let step_back = |graph: &mut Graph| {
                for (value, part) in self.step(graph, Step { id, gradients, wanted, known })? {
                    node::accumulate(graph, &mut totals[value], part)?;
                }
                Ok::<_, crate::Error>(())
            };
            graph.with_label(backward_label(&forward.label), step_back).at(|| &place)?;
        }
        let gradients: Vec<_> = required.iter().map(|&value| totals[value]).collect();
        remove_unused(graph, trace.first_backward, &gradients);
        saved::remove_unread(graph, &added, &gradients)?;
        Ok(gradients)
    }

    pub(super) fn step(&mut self, graph: &mut Graph, step: Step<'_>) -> Result<Contributions> {
        let (forward, op) = (&graph[step.id], graph[step.id].op.clone());
        let (call, branches) = (op.downcast::<Call>(), op.downcast::<If>());
        let is_loop = op.downcast::<Loop>().is_some();
        if call.is_none() && branches.is_none() && !is_loop {
            node::check_has_gradient(forward)?;
        }
        if let Some(value) =
            forward.input_values().chain(forward.output_values()).find(|&value| graph[value].info.is_none())
        {
            return Err(unknown_shape(graph, value));
        }
        match (call, branches) {
            (Some(call), _) => self.call(graph, call, step),
            (_, Some(branches)) => self.branches(graph, branches, step),
            _ if is_loop => self.repeat(graph, step),
            _ if op.definition().gradient == Gradient::SameAs => self.formula(graph, step),
            _ => node::gradient(graph, &step),
        }
    }
}

/// The label of the nodes of a gradient. They run where the forward node does, but not when it does.
fn backward_label(forward: &Label) -> Label {
    let settings = NodeSettings {
        schedule_priority: 0.0,
        execution_phase: None,
        pipeline_stage: None,
        recompute: Recompute::Checkpoint,
        after_loss: true,
        ..forward.settings().clone()
    };
    let settings = Some(settings.into());
    Label { within: Some("its gradient"), settings, ..forward.clone() }
}

/// Removes what hooks built for inputs whose gradients nobody wanted.
fn remove_unused(graph: &mut Graph, first: usize, gradients: &[Option<ValueId>]) {
    let kept: FxHashSet<_> = gradients.iter().flatten().copied().collect();
    for id in (first..graph.node_bound()).rev().map(|index| NodeId::from_u32(index as u32)) {
        let is_used = |output: ValueId| graph[output].is_used() || kept.contains(&output);
        if graph.contains_node(id) && !graph[id].has_side_effect() && !graph[id].output_values().any(is_used)
        {
            graph.remove(id).output_values().for_each(|output| graph[output].erased = true);
        }
    }
}
