//! Has a backward pass compute again, in cache, the elementwise results that it would otherwise read from memory.
//!
//! Only those are chosen that follow from what it keeps anyway, so this never costs memory. The copies fuse with
//! their readers, and the originals no longer have to leave the regions that compute them.
//!
//! A result that would wait for a later execution phase, as in a pipeline, is computed again even if its readers cannot
//! fuse: it would wait once for each micro-batch in flight.

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{have_same_settings, is_large_kernel, may_fuse};
use crate::Result;
use crate::ir::{Form, Graph, Label, Node, NodeId, Slot, ValueData, ValueId, ValueKind};

/// A smaller value is not worth the trouble.
const LEAST_LEN: usize = 4096;
/// From this many elements on, storing a value takes longer than a function such as `exp` does.
const FAR_LEN: usize = 256 * 1024;
/// The most ops that are copied for one value.
const MOST_OPS: usize = 12;
/// A value of this share of another's elements, such as a row's mean, is as good as free to keep.
const FREE_SHARE: usize = 8;

struct Recomputer<'a> {
    graph: &'a mut Graph,
    /// For each node, how many large kernels run before it.
    phases: SecondaryMap<NodeId, u32>,
    /// The elementwise results that were found to be better stored.
    stored: FxHashSet<ValueId>,
    /// By the original, and the execution phase that the copy serves.
    copies: FxHashMap<(ValueId, Option<u32>), ValueId>,
    copied: FxHashSet<ValueId>,
}

pub(super) fn recompute_in_backward_pass(graph: &mut Graph) -> Result<()> {
    if !graph.iter_nodes().any(|(_, node)| node.settings().after_loss) {
        return Ok(());
    }
    let order = graph.order()?;
    let mut phases = SecondaryMap::new();
    let mut phase = 0;
    for &id in &order {
        phases[id] = phase;
        phase += u32::from(is_large_kernel(graph, id));
    }
    let mut recomputer = Recomputer {
        graph,
        phases,
        stored: FxHashSet::default(),
        copies: FxHashMap::default(),
        copied: FxHashSet::default(),
    };
    for &id in &order {
        recomputer.visit(id);
    }
    let Recomputer { graph, copied, .. } = recomputer;
    for &id in order.iter().rev() {
        if graph[id].output(0).is_some_and(|output| copied.contains(&output) && !graph[output].is_used()) {
            graph.remove(id);
        }
    }
    Ok(())
}

impl Recomputer<'_> {
    fn can_copy(&self, id: NodeId) -> bool {
        let node = &self.graph[id];
        node.definition().form == Form::Elementwise
            && may_fuse(node)
            && !node.settings().after_loss
            && !node.label.writes_in_place
            && !self.graph.topo_cons.involves(id)
    }

    /// The uses of a value in the backward pass that are too far from its producer to be fused with that.
    fn late_uses(&self, value: ValueId, producer: NodeId) -> SmallVec<[Slot; 4]> {
        let is_late = |slot: &&Slot| {
            let reader = &self.graph[slot.node];
            reader.settings().after_loss
                && reader.touches(slot.index as usize)
                && self.phases[slot.node] > self.phases[producer]
        };
        self.graph[value].uses.iter().filter(is_late).copied().collect()
    }

    /// Whether a value lasts until the backward pass, whatever is recomputed.
    fn is_kept(&self, value: ValueId) -> bool {
        let data = &self.graph[value];
        let Some(producer) = self.graph.producer_of(value) else { return data.kind != ValueKind::Activation };
        if data.output_uses > 0 || self.stored.contains(&value) {
            return true;
        }
        // A product's backward pass reads its input through a transpose.
        let is_view = |id: NodeId| self.graph[id].definition().form == Form::View;
        let source = self.graph[producer].input(0).filter(|_| is_view(producer));
        (!self.can_copy(producer) && !self.late_uses(value, producer).is_empty())
            || source.is_some_and(|source| self.graph[source].producer.is_none())
    }

    fn visit(&mut self, id: NodeId) {
        let Some(value) = self.graph[id].output(0).filter(|_| self.can_copy(id)) else { return };
        let uses = self.late_uses(value, id);
        let Some(first) = uses.first().map(|slot| slot.node) else { return };
        let (producer, phase) = (&self.graph[id], self.graph[first].settings().execution_phase);
        let waits = producer.settings().execution_phase.is_some_and(|own| Some(own) < phase);
        let can_fuse = |reader: &Node| reader.definition().form == Form::Elementwise && may_fuse(reader);
        let suits = |slot: &Slot| {
            let reader = &self.graph[slot.node];
            let is_beside = reader.settings().virtual_graph == producer.settings().virtual_graph;
            (can_fuse(reader) && have_same_settings(reader, producer))
                || (waits && is_beside && have_same_settings(reader, &self.graph[first]))
        };
        let is_stored = !uses.iter().all(|slot| can_fuse(&self.graph[slot.node]));
        let is_worth_it = self.graph.info_of(value).len() >= LEAST_LEN && self.graph[value].output_uses == 0;
        let ops = (is_worth_it && uses.iter().all(suits)).then(|| self.ops_to_copy(id, phase)).flatten();
        let Some(ops) = ops else {
            self.stored.insert(value);
            return;
        };
        for &original in &ops {
            self.copy(original, first);
        }
        for slot in uses {
            self.graph.set_input(slot, self.copies[&(value, phase)]);
        }
        // A copy that fuses with its readers would have to be stored if another result shared it.
        for output in ops.iter().filter_map(|&id| self.graph[id].output(0)) {
            if waits && !(is_stored && output == value) {
                self.copies.remove(&(output, phase));
            }
        }
    }

    /// The ops, in order, that compute a node's result from what is kept, if that is cheap enough.
    fn ops_to_copy(&self, last: NodeId, phase: Option<u32>) -> Option<Vec<NodeId>> {
        let graph = &*self.graph;
        let len = graph.info_of(graph[last].output(0)?).len();
        let mut ops = Vec::new();
        let mut pending = vec![last];
        while let Some(&id) = pending.last() {
            let is_missing = |&input: &ValueId| {
                let is_free = graph.info_of(input).len() * FREE_SHARE <= len || self.is_kept(input);
                let is_copied = self.copies.contains_key(&(input, phase))
                    || graph.producer_of(input).is_some_and(|id| ops.contains(&id));
                !is_free && !is_copied
            };
            match graph[id].input_values().find(is_missing) {
                Some(input) => {
                    let producer = graph.producer_of(input)?;
                    let fits = self.can_copy(producer) && have_same_settings(&graph[producer], &graph[last]);
                    pending.push(fits.then_some(producer)?);
                }
                None => ops.extend(pending.pop()),
            }
            if ops.len() + pending.len() > MOST_OPS {
                return None;
            }
        }
        let costly = ops.iter().filter(|&&id| !graph[id].definition().cheap).count();
        (costly <= usize::from(len >= FAR_LEN)).then_some(ops)
    }

    /// Adds a copy of an elementwise op to the part of the backward pass that `reader` is in.
    fn copy(&mut self, original: NodeId, reader: NodeId) {
        let node = self.graph[original].clone();
        let Some(value) = node.output(0) else { return };
        let phase = self.graph[reader].settings().execution_phase;
        let inputs = node
            .inputs
            .iter()
            .map(|input| input.map(|id| *self.copies.get(&(id, phase)).unwrap_or(&id)))
            .collect();
        let data = ValueData::like(ValueKind::Activation, &self.graph[value]);
        let copy = self.graph.values.push(data);
        let label = Label { settings: self.graph[reader].label.settings.clone(), ..node.label };
        let id =
            self.graph.connect(node.op, inputs, [Some(copy)][..].into(), node.signature, node.effects, label);
        self.phases[id] = self.phases[reader];
        self.copies.insert((value, phase), copy);
        self.copied.insert(value);
    }
}
