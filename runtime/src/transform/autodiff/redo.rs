//! Derives a graph's backward passes again, from its forward pass as the patterns leave it.
//!
//! A backward pass reads forward values, such as a softmax's weights, and a pattern cannot replace what is read. So
//! patterns have to come first. But the user's graph must keep its values, which may yet be output, exported or
//! differentiated, and only a session knows whether patterns are wanted. So differentiating works on the graph as it
//! is written, and leaves a [`History`], from which a session makes both passes again in its own copy.

use std::ops::Range;
use std::sync::Arc;

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

use super::copier::Copier;
use super::patterns::{Rewritten, rewrite};
use super::sweep::Sweeper;
use super::trace::{Trace, upstream};
use super::{Autodiff, node};
use crate::ir::{Form, Graph, Label, Mutations, Node, NodeId, Subgraph, Update, Value, ValueId};
use crate::system::Same;
use crate::watch::Watch;
use crate::{Result, error};

/// One call of [`Autodiff::gradients`].
#[derive(Clone)]
pub(super) struct Pass {
    pub options: Autodiff,
    /// Values, each with its gradient unless that is ones.
    pub provided: Vec<(ValueId, Option<ValueId>)>,
    /// Values, each with the gradient that the caller was given.
    pub required: Vec<(ValueId, ValueId)>,
    /// The ids of its nodes.
    pub nodes: Range<usize>,
}

impl Pass {
    fn outputs(&self) -> Vec<ValueId> {
        self.provided.iter().map(|pair| pair.0).collect()
    }

    fn inputs(&self) -> Vec<ValueId> {
        self.required.iter().map(|pair| pair.0).collect()
    }
}

/// How a graph came by its backward passes.
pub(super) struct History {
    /// The graph before them, when its composites were whole.
    forward: Arc<Graph>,
    passes: Vec<Pass>,
    /// The graph after the last.
    result: Graph,
}

impl History {
    /// Notes in `result` that a pass has been added to `forward`, which is `original` with its shapes settled.
    pub(super) fn record(original: &Graph, forward: Graph, result: &mut Graph, pass: Pass) {
        let mut forward = Arc::new(outline(forward));
        let mut passes = Vec::new();
        if let Some(earlier) = Self::of(original) {
            let has =
                |&id: &ValueId| earlier.forward.values.get(id).is_some_and(|value| value.info.is_some());
            if pass.outputs().iter().chain(&pass.inputs()).all(has) {
                forward = earlier.forward.clone();
            }
            passes.clone_from(&earlier.passes);
        }
        passes.push(pass);
        result.history = Some(Arc::new(Self { forward, passes, result: outline(result.clone()) }));
    }

    /// A graph's history, unless one of the nodes that it tells of has been edited since.
    fn of(graph: &Graph) -> Option<&Self> {
        let history: &Self = graph.history.as_ref()?.downcast_ref()?;
        let is_unchanged = |(id, old): (NodeId, &Node)| {
            graph.node_of(id).is_ok_and(|node| {
                std::ptr::addr_eq(&*node.op, &*old.op)
                    && (&node.inputs, &node.outputs) == (&old.inputs, &old.outputs)
                    && node.settings() == old.settings()
                    && node.input_values().all(|input| graph[input].info == history.result[input].info)
            })
        };
        history.result.iter_nodes().all(is_unchanged).then_some(history)
    }

    /// The graph with its passes made again, if that is safe and any pattern applies.
    fn redo(&self, graph: &Graph, keep: &[ValueId]) -> Result<Option<Graph>> {
        let outputs: Vec<_> = self.passes.iter().flat_map(Pass::outputs).collect();
        let forward = upstream(&self.forward, &outputs)?;
        let results: Vec<_> = forward.iter().flat_map(|&id| self.forward[id].output_values()).collect();
        let Some(old) = self.old_nodes(graph, &results)? else { return Ok(None) };

        let needed = self.needed_values(graph, keep);
        let mut draft = graph.clone();
        let mut orphans = Vec::new();
        for id in graph.order()?.into_iter().rev() {
            let node = &draft[id];
            let is_pinned = node.has_side_effect() || node.effects.unknown || draft.topo_cons.involves(id);
            let is_needed = |value: ValueId| draft[value].is_used() || needed.contains(value);
            if old.contains(id) || !(is_pinned || node.output_values().any(is_needed)) {
                orphans.extend(draft.remove(id).output_values());
            }
        }
        let is_needed = |&value: &ValueId| draft[value].is_used() || needed.contains(value);
        let kept: Vec<_> = results.into_iter().filter(is_needed).collect();

        let first = draft.node_bound();
        let Some(mut rewrites) = self.add_forward(&mut draft, &forward, &kept)? else { return Ok(None) };
        for pass in &self.passes {
            rewrites += add_backward(&mut draft, graph, pass)?;
        }
        if rewrites == 0 {
            return Ok(None);
        }
        for value in orphans {
            if draft[value].producer.is_some() {
                continue;
            }
            // A second derivative, for one, reads what is inside the old backward pass.
            if draft[value].is_used() || needed.contains(value) {
                return Ok(None);
            }
            draft.erase_value(value);
        }
        order_before_writers(&mut draft, first)?;
        Ok(Some(draft))
    }

    /// The nodes that compute `results`, and those of the backward passes; none if they cannot be replaced.
    fn old_nodes(&self, graph: &Graph, results: &[ValueId]) -> Result<Option<EntitySet<NodeId>>> {
        let mut old = EntitySet::new();
        old.extend(upstream(graph, results)?);
        for id in self.passes.iter().flat_map(|pass| graph.nodes_in(pass.nodes.clone())) {
            let is_differentiated_again = !old.insert(id);
            if is_differentiated_again {
                return Ok(None);
            }
        }
        // New nodes could not take the place of these in the order of accesses to memory.
        let touches_memory = |id: NodeId| graph[id].effects.reads_remote || graph[id].op.is_inplace();
        let is_ordered = |(before, after, _): (NodeId, NodeId, bool)| {
            old.contains(after) || (old.contains(before) && graph[after].mutated_inputs().is_empty())
        };
        let is_tied_down = old.iter().any(touches_memory) || graph.topo_cons.iter().any(is_ordered);
        Ok((!is_tied_down).then_some(old))
    }

    /// The values that must still be computed, even if no node reads them.
    fn needed_values(&self, graph: &Graph, keep: &[ValueId]) -> EntitySet<ValueId> {
        let mut needed = EntitySet::new();
        needed.extend(keep.iter().copied());
        for pass in &self.passes {
            needed.extend(pass.provided.iter().flat_map(|&(value, seed)| [Some(value), seed]).flatten());
            needed.extend(pass.required.iter().flat_map(|&(value, gradient)| [value, gradient]));
        }
        for value in graph.values() {
            if let Update::Copy(source) = value.settings().update {
                needed.insert(source.id);
            }
        }
        needed
    }

    /// Adds what the patterns make of some nodes of the forward graph, to compute `kept`. Returns how many applied.
    fn add_forward(&self, draft: &mut Graph, nodes: &[NodeId], kept: &[ValueId]) -> Result<Option<usize>> {
        let forward = &*self.forward;
        let mut required = EntitySet::new();
        required.extend(self.passes.iter().flat_map(Pass::inputs));

        // Each required value is read as an input. So no pattern folds it, takes it in or looks behind it.
        let mut part = Graph::new();
        let mut copier = Copier::new(forward);
        let mut originals = FxHashMap::default();
        let mut varied = Vec::new();
        for input in nodes.iter().flat_map(|&id| forward[id].input_values()) {
            let is_required = required.contains(input);
            if copier.values[input].is_some() || (forward[input].producer.is_some() && !is_required) {
                continue;
            }
            match draft[input].constant().filter(|_| !is_required) {
                Some(tensor) => copier.values[input] = Some(part.push_constant(tensor.clone())),
                None => copier.input(&mut part, input),
            }
            let copy = copier.value(&mut part, input);
            originals.insert(copy, input);
            if is_required {
                varied.push(copy);
            }
        }
        let copies: FxHashMap<_, _> =
            nodes.iter().zip(copier.nodes(&mut part, nodes, Label::clone)).collect();
        for &value in kept {
            let slot = forward[value].producer.ok_or_else(no_producer)?;
            part.push_output(part[copies[&slot.node]].output(slot.index as usize).ok_or_else(no_producer)?);
        }
        let Some(Rewritten { graph, sources, rewrites }) = rewrite(&Subgraph::new(part)?, &varied)? else {
            return Ok(None);
        };
        let has_bodies = graph.iter_nodes().any(|(_, node)| node.definition().form == Form::Intrinsic);
        if rewrites == 0 && !has_bodies {
            return Ok(None);
        }

        let mut copier = Copier::new(&graph);
        for (value, source) in sources.iter() {
            copier.values[value] = source.and_then(|source| originals.get(&source).copied());
        }
        let mut unclaimed = Unclaimed::after(draft);
        copier.nodes(draft, &graph.order()?, Label::clone);
        for (&value, &result) in kept.iter().zip(graph.output_ids()) {
            let copy = copier.value(draft, result);
            let label = &forward[forward.producer_of(value).ok_or_else(no_producer)?].label;
            unclaimed.hand_over(draft, copy, value, label)?;
        }
        Ok(Some(rewrites))
    }
}

/// A graph with nothing that would keep a weight alive once the user has replaced it.
fn outline(mut graph: Graph) -> Graph {
    graph.history = None;
    for value in graph.values.values_mut() {
        value.data = None;
    }
    graph
}

/// Adds a backward pass whose gradients take the place of those in `old`. Returns how many patterns applied in the
/// subgraphs on the way.
fn add_backward(draft: &mut Graph, old: &Graph, pass: &Pass) -> Result<usize> {
    let outputs = pass.outputs();
    let inputs = pass.inputs();
    let nodes = upstream(draft, &outputs)?;
    let trace = Trace::among(draft, &nodes, &outputs, &inputs)?;
    let mut unclaimed = Unclaimed::after(draft);
    let label_of = |gradient| old.producer_of(gradient).map(|id| &old[id].label).ok_or_else(no_producer);
    let label = label_of(pass.required[0].1)?;

    let mut seeds = Vec::new();
    for &(output, seed) in &pass.provided {
        let ones = || draft.with_label(label.clone(), |draft| node::filled(draft, output, 1.0));
        seeds.push((output, seed.map_or_else(ones, Ok)?));
    }
    let mut sweeper = Sweeper::new(&pass.options);
    sweeper.rewrites = Some(0);
    let found = sweeper.sweep(draft, &trace, &seeds, &inputs, &mut pass.options.assumed.clone())?;
    for (&(input, gradient), found) in pass.required.iter().zip(found) {
        let label = label_of(gradient)?;
        let zeros = || draft.with_label(label.clone(), |draft| node::filled(draft, input, 0.0));
        let found = found.map_or_else(zeros, Ok)?;
        unclaimed.hand_over(draft, found, gradient, label)?;
    }
    Ok(sweeper.rewrites.unwrap_or(0))
}

/// New values, whose producers can go to old values that have lost theirs.
struct Unclaimed {
    first: usize,
    /// The old value that has taken the place of each.
    heirs: FxHashMap<ValueId, ValueId>,
}

impl Unclaimed {
    /// The values that a graph has yet to get.
    fn after(graph: &Graph) -> Self {
        Self { first: graph.values.len(), heirs: FxHashMap::default() }
    }

    /// Makes `old` hold what `new` does. If that takes a node, it gets `label`.
    fn hand_over(&mut self, graph: &mut Graph, new: ValueId, old: ValueId, label: &Label) -> Result<()> {
        let mut new = self.heirs.get(&new).copied().unwrap_or(new);
        if (new.as_u32() as usize) < self.first || graph[new].producer.is_none() {
            let same =
                graph.insert(Same.into(), [Some(new)].into_iter().collect(), &[true], label.clone())?;
            new = graph[same].output(0).ok_or_else(no_producer)?;
        }
        // It may be labelled with the name of another value.
        graph[new].name = None;
        graph.take_over(old, new);
        self.heirs.insert(new, old);
        Ok(())
    }
}

/// Puts the nodes from `first` on before each that changes what they read, as those were that they replace.
fn order_before_writers(graph: &mut Graph, first: usize) -> Result<()> {
    let mutations = Mutations::of(graph, &graph.order()?)?;
    if mutations.is_empty() {
        return Ok(());
    }
    let root = |value: ValueId| mutations.alias(value).map_or(value, |alias| alias.root);
    let mut writers = FxHashMap::<ValueId, Vec<NodeId>>::default();
    for (id, node) in graph.iter_nodes() {
        for target in node.mutated_inputs().into_iter().filter_map(|input| node.input(input)) {
            writers.entry(root(target)).or_default().push(id);
        }
    }
    let mut pairs = Vec::new();
    for id in graph.nodes_in(first..graph.node_bound()) {
        for input in graph[id].input_values() {
            pairs.extend(writers.get(&root(input)).into_iter().flatten().map(|&writer| (id, writer)));
        }
    }
    for (reader, writer) in pairs {
        graph.topo_cons.insert(reader, writer, false);
    }
    // Freezing finds any cycle that this has made.
    Subgraph::new(graph.clone()).map(drop)
}

fn no_producer() -> crate::Error {
    error!(Internal: "a computed value has no producer")
}

impl Graph {
    /// Applies the patterns to what has been differentiated, and derives the backward passes from the result. So
    /// attention that is written from its parts, for one, gets the gradient of its kernel.
    ///
    /// A session does this to its own copy of the graph. Call it yourself before you edit the nodes of either pass, as
    /// placing, pipelining and sharding do, or make the graph a [`Subgraph`]. It may remove any computed value other than
    /// the outputs, the gradients, what they are of and for, and `keep`, and it may fold constants.
    pub fn optimize_gradients(&mut self, keep: &[Value]) -> Result<()> {
        let keep = keep.iter().map(|&value| self.id_of(value)).collect::<Result<Vec<_>>>()?;
        // The graph is right as it stands. A pattern that fails here fails again, and is reported, when it is compiled.
        let redone = History::of(self).and_then(|history| history.redo(self, &keep).ok()?);
        Watch::current().check()?;
        if let Some(redone) = redone {
            *self = redone;
        }
        self.history = None;
        Ok(())
    }
}
