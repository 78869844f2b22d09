//! Applies the patterns to a forward pass that is about to be differentiated.
//!
//! A pattern promises the same values, not the same gradients. So a rewrite is taken only if what it builds can be
//! differentiated, and if it drops no op whose gradient may be something other than its derivative.

use cranelift_entity::{EntitySet, SecondaryMap};

use super::Autodiff;
use super::copier::Copier;
use super::sweep::Sweeper;
use super::trace::{Trace, reads_any, spread};
use crate::Result;
use crate::ir::{
    Form, Gradient, Graph, Inputs, Label, Node, NodeId, ONNX_DOMAIN, OPWEAVE_DOMAIN, Operator, Subgraph,
    ValueId,
};
use crate::kernel::Pool;
use crate::profile::Profile;
use crate::system::Duplicate;
use crate::tensor::DataType;
use crate::transform::elaborate::{Elaborator, Outcome, Scope, ToPrimitives};
use crate::transform::memo::SMALL_BYTES;
use crate::transform::pattern::{Proposal, apply_counting};
use crate::transform::{Folder, Folding, PassContext, merge_duplicates};

/// A graph with the inputs and outputs of another, as the patterns leave it.
pub(super) struct Rewritten {
    pub graph: Graph,
    /// The input or constant of the other graph that each of its own stands for.
    pub sources: SecondaryMap<ValueId, Option<ValueId>>,
    /// How many times a pattern applied.
    pub rewrites: usize,
}

impl Sweeper<'_> {
    /// A body as it is to be differentiated with respect to some of its inputs.
    pub(super) fn with_patterns(&mut self, body: &Subgraph, varied: &[ValueId]) -> Result<Subgraph> {
        let Some(rewrites) = &mut self.rewrites else { return Ok(body.clone()) };
        match rewrite(body, varied)? {
            Some(rewritten) if rewritten.rewrites > 0 => {
                *rewrites += rewritten.rewrites;
                body.revised(rewritten.graph)
            }
            _ => Ok(body.clone()),
        }
    }
}

/// There is nothing to rewrite if some shape is unknown before the run.
pub(super) fn rewrite(forward: &Subgraph, varied_inputs: &[ValueId]) -> Result<Option<Rewritten>> {
    // What a pattern would do only with memory to spare waits for the session, which knows.
    let device = Profile { memory: Some(usize::MAX), ..Profile::host() };
    let pool = Pool::serial();
    let mut context = PassContext::new(&device, 1, Folder::new(Folding::UpTo(SMALL_BYTES), &pool));
    context.keeps_gradients = true;
    let Some(Rewritten { mut graph, sources, .. }) = elaborate(forward, &mut context)? else {
        return Ok(None);
    };
    merge_duplicates(&mut graph, &mut context.lineage)?;

    let mut varied = EntitySet::new();
    for &input in &graph.inputs {
        if sources[input].is_some_and(|source| varied_inputs.contains(&source)) {
            varied.insert(input);
        }
    }
    let order = graph.order()?;
    spread(&graph, &order, &mut varied);

    // Patterns look through any view, beyond what they match, so these stand aside as plain kernels.
    let mut hidden = Vec::new();
    for id in order {
        if graph[id].definition().form == Form::View && has_own_gradient(&graph, &graph[id], &varied) {
            hidden.push((id, std::mem::replace(&mut graph[id].op, Duplicate.into())));
            graph[id].effects.unknown = true;
        }
    }
    context.admits = Some(Box::new(move |graph, proposal| keeps_gradients(graph, proposal, &mut varied)));
    let rewrites = apply_counting(&mut graph, &mut context)?;
    for (id, op) in hidden {
        if graph.contains_node(id) {
            graph[id].op = op;
            graph[id].effects.unknown = false;
        }
    }
    Ok(Some(Rewritten { graph, sources, rewrites }))
}

/// The graph in the form that patterns expect: with its composites opened and its small constants folded.
fn elaborate(forward: &Subgraph, context: &mut PassContext<'_>) -> Result<Option<Rewritten>> {
    let source = forward.graph();
    let mut graph = Graph::named(&source.name);
    let mut scope = Scope::new(forward, true);
    let mut copier = Copier::new(source);
    for &input in &source.inputs {
        copier.input(&mut graph, input);
        scope.values[input] = copier.values[input];
    }
    if source.inputs.iter().any(|&input| source[input].info.is_none()) {
        return Ok(None);
    }

    let mut elaborator = Elaborator::new(&mut graph, ToPrimitives { known: (), context });
    for &id in forward.order() {
        let mut inputs = Inputs::new();
        for input in &source[id].inputs {
            inputs.push(input.and_then(|input| elaborator.local(&mut scope, input)));
        }
        if !matches!(elaborator.add_from(&mut scope, id, inputs)?, Outcome::Added(_)) {
            return Ok(None);
        }
    }
    elaborator.copy_constraints(&scope);
    for &output in source.output_ids() {
        let Some(output) = elaborator.local(&mut scope, output) else { return Ok(None) };
        elaborator.graph.push_output(output);
    }

    let mut sources = SecondaryMap::new();
    for (id, value) in &source.values {
        if let Some(copy) = scope.values[id].filter(|_| value.producer.is_none()) {
            sources[copy] = Some(id);
        }
    }
    let has_shapes = graph.values.values().all(|value| value.info.is_some());
    Ok(has_shapes.then_some(Rewritten { graph, sources, rewrites: 0 }))
}

/// Whether a rewrite leaves the gradients as they are. It adds the new values that vary to `varied`.
fn keeps_gradients(graph: &Graph, proposal: &Proposal<'_>, varied: &mut EntitySet<ValueId>) -> bool {
    spread(graph, proposal.added, varied);
    for &id in proposal.matched {
        let is_applied_again = || proposal.added.iter().any(|&added| applies(&graph[added], &graph[id].op));
        if has_own_gradient(graph, &graph[id], varied) && !is_applied_again() {
            return false;
        }
    }
    for &id in proposal.added {
        let is_new = || !proposal.matched.iter().any(|&matched| applies(&graph[id], &graph[matched].op));
        let is_zero = graph[id].definition().gradient == Gradient::Zero;
        if is_zero && has_own_gradient(graph, &graph[id], varied) && is_new() {
            return false;
        }
    }
    try_gradient(graph, proposal, varied).is_ok()
}

/// Whether a gradient that passes through a node is whatever its op's author says, as when the op stops it, reverses
/// it or lets it straight through. The hooks of the standard ops give derivatives.
fn has_own_gradient(graph: &Graph, node: &Node, varied: &EntitySet<ValueId>) -> bool {
    let definition = node.definition();
    let is_declared = match definition.gradient {
        Gradient::Zero => true,
        Gradient::Custom => ![ONNX_DOMAIN, OPWEAVE_DOMAIN].contains(&definition.domain),
        _ => false,
    };
    let gives_floats = node.output_values().any(|output| graph[output].dtype.is_some_and(DataType::is_float));
    is_declared && gives_floats && reads_any(node, varied)
}

/// Whether a node, or one in a graph that it holds, applies an op.
fn applies(node: &Node, op: &Operator) -> bool {
    let attributes = node.op.attributes();
    let is_same = std::ptr::eq(node.definition(), op.definition()) && attributes == op.attributes();
    is_same
        || attributes.subgraphs().any(|body| body.graph().iter_nodes().any(|(_, inner)| applies(inner, op)))
}

/// Differentiates a copy of the nodes that a pattern has added.
fn try_gradient(graph: &Graph, proposal: &Proposal<'_>, varied: &EntitySet<ValueId>) -> Result<()> {
    let is_added = |value: ValueId| graph.producer_of(value).is_some_and(|id| proposal.added.contains(&id));
    let mut trial = Graph::new();
    let mut copier = Copier::new(graph);
    let mut required = Vec::new();
    for input in proposal.added.iter().flat_map(|&id: &NodeId| graph[id].input_values()) {
        if is_added(input) || graph[input].constant().is_some() || copier.values[input].is_some() {
            continue;
        }
        copier.input(&mut trial, input);
        if varied.contains(input) {
            required.push(copier.value(&mut trial, input));
        }
    }
    if required.is_empty() {
        return Ok(());
    }
    copier.nodes(&mut trial, proposal.added, Label::clone);
    let mut provided = Vec::new();
    for &(_, new) in proposal.replacements {
        if is_added(new) && varied.contains(new) {
            provided.push(copier.value(&mut trial, new));
        }
    }
    let trace = Trace::new(&mut trial, &provided, &required)?;
    Sweeper::new(&Autodiff::new()).joint(trial, &trace, &provided, &required).map(drop)
}
