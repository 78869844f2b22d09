//! Pipelining: several micro-batches in flight, each in another stage.
//!
//! The pipeline is written out in full. In cycle `c`, stage `s` works on micro-batch `c - s`, and execution phases
//! hold the nodes to that order. What a later stage needs waits where it was computed, so the arena is its stash: it
//! holds each value for just the micro-batches that are between the two stages, and nothing is copied in or out.

mod stages;

use std::sync::Arc;

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

use super::offload::add;
use crate::ir::{
    BatchAxis, ExecutionContext, Extent, Form, Graph, Ir, Label, Mutations, NodeId, Slot, ValueData, ValueId,
    ValueKind, infer, mix,
};
use crate::limits::Limit;
use crate::system::{Row, Stack};
use crate::tensor::{Shape, TensorInfo};
use crate::{Context, Result, ensure};

impl Ir {
    /// Makes one run of the graph take several micro-batches through its devices, as a pipeline.
    ///
    /// The results are those of running the micro-batches in turn, except that nodes outside the normal
    /// [`ExecutionContext`] run once, and those after it see the last micro-batch. Each input gains a first axis of
    /// `micro_batches`, unless it has a default or [`BatchAxis::None`]. So does each output and anchor that a
    /// micro-batch computes. The nodes need devices: see [`Graph::place`].
    pub fn pipeline(&mut self, micro_batches: usize) -> Result<()> {
        let nodes = self.graph.iter_nodes().count().saturating_mul(micro_batches);
        ensure!(micro_batches > 0, "a pipeline needs at least one micro-batch");
        let fact = || format!("a pipeline of {micro_batches} micro-batches would have too many nodes");
        Limit::nodes().check(nodes.max(micro_batches), fact)?;
        let mut graph = self.graph.clone();
        let anchors = self.anchors.iter().map(|&(anchor, _)| graph.id_of(anchor));
        let kept = anchors.chain(graph.output_ids().iter().copied().map(Ok)).collect::<Result<Vec<_>>>()?;
        write_out(&mut graph, micro_batches, &kept)?;
        self.graph = graph;
        Ok(())
    }
}

fn write_out(graph: &mut Graph, micro_batches: usize, kept: &[ValueId]) -> Result<()> {
    super::place::inherit_devices(graph, &graph.order()?, |_| true);
    repeat_views(graph)?;
    let order = graph.order()?;
    graph.pin_conflicts(&order)?;
    let mutations = Mutations::of(graph, &order)?;
    let (inside, once): (Vec<_>, Vec<_>) =
        order.iter().partition(|&&id| graph[id].settings().context == ExecutionContext::Normal);
    let stages = stages::assign(graph, &inside, &mutations)?;
    let mut numbers: Vec<_> = inside.iter().map(|&id| stages[id]).collect();
    numbers.sort_unstable();
    numbers.dedup();
    let mut by_stage = vec![Vec::new(); numbers.len()];
    for &id in &inside {
        by_stage[numbers.partition_point(|&number| number < stages[id])].push(id);
    }

    let mut pipeline = Pipeline::new(graph, micro_batches);
    let mut phase = 0;
    for cycle in 0..micro_batches + by_stage.len().saturating_sub(1) {
        for (stage, nodes) in by_stage.iter().enumerate() {
            let Some(batch) = cycle.checked_sub(stage).filter(|&batch| batch < micro_batches) else {
                continue;
            };
            nodes.iter().try_for_each(|&id| pipeline.copy(id, batch, phase))?;
            phase += 1;
        }
    }
    pipeline.finish(&inside, &once, kept)
}

/// Gives the backward pass views of its own, so that only the tensor waits, even if a view of it has to be copied.
fn repeat_views(graph: &mut Graph) -> Result<()> {
    let order = graph.order()?;
    let mutations = Mutations::of(graph, &order)?;
    for id in order.into_iter().rev() {
        let node = &graph[id];
        let is_free = node.definition().form == Form::View
            && !mutations.involves(node)
            && !graph.topo_cons.involves(id);
        let uses = node.output_values().flat_map(|output| &graph[output].uses);
        let late: Vec<_> = uses.copied().filter(|slot| graph[slot.node].settings().after_loss).collect();
        if !is_free || node.settings().after_loss || late.is_empty() {
            continue;
        }
        let (node, mut label) = (node.clone(), node.label.clone());
        let settings = Arc::make_mut(label.settings.get_or_insert_default());
        (settings.after_loss, settings.execution_phase, settings.pipeline_stage) = (true, None, None);
        let copy = graph.insert(node.op.clone(), node.inputs.clone(), &node.wanted_outputs(), label)?;
        for slot in late {
            let read = graph[slot.node].input(slot.index as usize);
            let same =
                node.outputs.iter().position(|&output| output == read).and_then(|at| graph[copy].output(at));
            same.into_iter().for_each(|same| graph.set_input(slot, same));
        }
    }
    Ok(())
}

struct Pipeline<'a> {
    graph: &'a mut Graph,
    micro_batches: usize,
    /// The inputs that have an axis of micro-batches.
    batched: EntitySet<ValueId>,
    /// What each value and node is in each micro-batch.
    values: FxHashMap<(ValueId, usize), ValueId>,
    nodes: FxHashMap<(NodeId, usize), NodeId>,
}

impl<'a> Pipeline<'a> {
    fn new(graph: &'a mut Graph, micro_batches: usize) -> Self {
        let mut batched = EntitySet::new();
        for id in graph.inputs.clone() {
            let input = &mut graph[id];
            let has_batch =
                input.settings.as_ref().is_none_or(|settings| settings.batch_axis != BatchAxis::None);
            if input.data.is_none() && has_batch {
                batched.insert(id);
                input.info = input.info.as_ref().map(|info| stacked(micro_batches, info));
                let extents = input.declared.as_mut().and_then(|declared| declared.shape.as_mut());
                extents.into_iter().for_each(|extents| extents.insert(0, Extent::Fixed(micro_batches)));
            }
        }
        Self { graph, micro_batches, batched, values: FxHashMap::default(), nodes: FxHashMap::default() }
    }

    fn copy(&mut self, id: NodeId, batch: usize, phase: u32) -> Result<()> {
        let node = self.graph[id].clone();
        let mut label = Label { stream: mix(node.label.stream, batch as u64), ..node.label.clone() };
        let settings = Arc::make_mut(label.settings.get_or_insert_default());
        (settings.execution_phase, settings.pipeline_stage) = (Some(phase), None);
        let mut inputs = node.inputs.clone();
        for (index, input) in node.indexed_inputs() {
            inputs[index] = Some(self.value(input, batch, &label)?);
        }
        let mut outputs = node.outputs.clone();
        for output in outputs.iter_mut().flatten() {
            let ValueData { name, dtype, info, settings, .. } = self.graph[*output].clone();
            let copy = self.graph.values.push(ValueData {
                name,
                settings,
                ..ValueData::new(ValueKind::Activation, dtype, info)
            });
            self.values.insert((std::mem::replace(output, copy), batch), copy);
        }
        let copy = self.graph.connect(node.op, inputs, outputs, node.signature, node.effects, label);
        self.nodes.insert((id, batch), copy);
        Ok(())
    }

    /// What a value is in a micro-batch. `label` is that of its first reader.
    fn value(&mut self, value: ValueId, batch: usize, label: &Label) -> Result<ValueId> {
        if self.batched.contains(value) && !self.values.contains_key(&(value, batch)) {
            let (_, row) = add(self.graph, Row { index: batch }, &[value], label)?;
            self.values.insert((value, batch), row);
        }
        Ok(self.values.get(&(value, batch)).copied().unwrap_or(value))
    }

    /// Puts the copies in the place of the nodes that they were made from.
    fn finish(mut self, inside: &[NodeId], once: &[NodeId], kept: &[ValueId]) -> Result<()> {
        for (before, after, tied) in self.graph.topo_cons.iter().collect::<Vec<_>>() {
            for batch in 0..self.micro_batches {
                if let Some((&before, &after)) =
                    self.nodes.get(&(before, batch)).zip(self.nodes.get(&(after, batch)))
                {
                    self.graph.topo_cons.insert(before, after, tied);
                }
            }
        }
        for &id in once {
            let node = self.graph[id].clone();
            let batch =
                if node.settings().context < ExecutionContext::Normal { 0 } else { self.micro_batches - 1 };
            for (index, input) in node.indexed_inputs() {
                let copy = self.value(input, batch, &node.label)?;
                self.graph.set_input(Slot { node: id, index: index as u32 }, copy);
            }
        }
        let mut is_kept = EntitySet::new();
        is_kept.extend(kept.iter().copied());
        for &id in inside {
            let node = self.graph.remove(id);
            for output in node.output_values() {
                if is_kept.contains(output) {
                    self.join(output, node.label.clone())?
                } else {
                    self.graph.erase_value(output)
                }
            }
        }
        Ok(())
    }

    /// Makes a value the stack of its copies.
    fn join(&mut self, value: ValueId, mut label: Label) -> Result<()> {
        let rows: crate::ir::Inputs =
            (0..self.micro_batches).map(|batch| self.values.get(&(value, batch)).copied()).collect();
        let settings = Arc::make_mut(label.settings.get_or_insert_default());
        (settings.execution_phase, settings.pipeline_stage) = (None, None);
        let inferred = infer(&Stack.into(), &self.graph.facts_of(&rows), &[true], 0)
            .at(|| self.graph.describe(value))?;
        let data = &mut self.graph[value];
        (data.info, data.declared) = (data.info.as_ref().map(|info| stacked(rows.len(), info)), None);
        let outputs = std::iter::once(Some(value)).collect();
        self.graph.connect(Stack.into(), rows, outputs, inferred.signature, inferred.effects, label);
        Ok(())
    }
}

fn stacked(count: usize, info: &TensorInfo) -> TensorInfo {
    info.with_shape(std::iter::once(count).chain(info.shape().iter().copied()).collect::<Shape>())
}
