//! Chooses the activations to spill from a plan whose order is fixed.
//!
//! A *gap* is a stretch of steps over which a buffer is live but untouched. Spilling the values that cross it
//! frees the buffer for those steps.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::Result;
use crate::ir::{Form, NodeId, Slot, ValueId};
use crate::plan::{ALIGNMENT, BufferId, Home, Plan};
use crate::transform::offload::Spill;

struct Timeline<'a> {
    plan: &'a Plan,
    /// The steps of each node that has any.
    steps: SecondaryMap<NodeId, Option<Range<usize>>>,
}

/// Enough spills that at most `most_bytes` of the arena are live, or as near to that as spilling gets.
pub(super) fn choose(plan: &Plan, most_bytes: usize) -> Result<Vec<Spill>> {
    let mut timeline = Timeline { plan, steps: SecondaryMap::new() };
    for (index, id) in plan.steps.iter().enumerate().filter_map(|(index, step)| Some((index, step.node?))) {
        timeline.steps[id].get_or_insert(index..index).end = index + 1;
    }
    let size = |buffer: BufferId| plan.buffers[buffer].bytes.next_multiple_of(ALIGNMENT);
    let (mut gaps, mut live) = (timeline.gaps()?, plan.live_bytes());
    let mut unavoidable = live.clone();
    for (buffer, gap) in &gaps {
        unavoidable[gap.clone()].iter_mut().for_each(|bytes| *bytes -= size(*buffer));
    }
    let most_bytes = unavoidable.into_iter().fold(most_bytes, usize::max);

    gaps.sort_by_key(|(buffer, gap)| Reverse(size(*buffer).saturating_mul(gap.len())));
    let mut chosen = SecondaryMap::<BufferId, Vec<usize>>::new();
    for (buffer, gap) in gaps {
        if live[gap.clone()].iter().any(|&bytes| bytes > most_bytes) {
            live[gap.clone()].iter_mut().for_each(|bytes| *bytes -= size(buffer));
            chosen[buffer].push(gap.start);
        }
    }
    chosen.values_mut().for_each(|starts| starts.sort_unstable());
    let spill = |value| timeline.spill(value, &chosen[plan.table.get(value).ok()?.buffer]);
    Ok(plan.graph.values.keys().filter_map(spill).collect())
}

impl Timeline<'_> {
    fn gaps(&self) -> Result<Vec<(BufferId, Range<usize>)>> {
        let (plan, graph) = (self.plan, &self.plan.graph);
        let mut pinned = EntitySet::<BufferId>::new();
        for value in graph.values.keys() {
            // A store could not move ahead of a view that a constraint holds back.
            let is_held = graph
                .producer_of(value)
                .is_some_and(|id| self.steps[id].is_none() && graph.topo_cons.involves(id));
            if graph.is_written_in_place(value) || is_held || graph[value].output_uses > 0 {
                plan.table.get(value).into_iter().for_each(|placement| _ = pinned.insert(placement.buffer));
            }
        }
        let (mut ends, mut gaps) = (SecondaryMap::<BufferId, Option<usize>>::new(), Vec::new());
        for step in &plan.steps {
            let Some((id, steps)) = step.node.and_then(|id| Some((id, self.steps[id].clone()?))) else {
                continue;
            };
            for buffer in step.work.placements().map(|placement| placement.buffer) {
                let is_free = matches!(plan.buffers[buffer].home, Home::Arena(_)) && !pinned.contains(buffer);
                // What was just loaded is not stored again before its first use.
                let end = (!graph[id].effects.reads_remote).then_some(steps.end);
                let since = std::mem::replace(&mut ends[buffer], end);
                gaps.extend(
                    since
                        .filter(|&since| is_free && since < steps.start)
                        .map(|since| (buffer, since..steps.start)),
                );
            }
        }
        Ok(gaps)
    }

    /// The step after the one that wrote a value's elements.
    fn birth(&self, mut value: ValueId) -> Option<usize> {
        loop {
            let id = self.plan.graph.producer_of(value)?;
            let (node, buffer) =
                (&self.plan.graph[id], |value| self.plan.table.get(value).ok().map(|at| at.buffer));
            match node
                .input(0)
                .filter(|&input| node.definition().form == Form::View && buffer(input) == buffer(value))
            {
                Some(input) => value = input,
                None => return Some(self.steps[id].as_ref()?.end),
            }
        }
    }

    /// `gaps` has the first step of each chosen gap of the value's buffer, in order.
    fn spill(&self, value: ValueId, gaps: &[usize]) -> Option<Spill> {
        let birth = gaps.first().and_then(|_| self.birth(value))?;
        let gaps = &gaps[gaps.partition_point(|&gap| gap < birth)..];
        let mut readers = BTreeMap::<usize, Vec<(usize, Slot)>>::new();
        for &slot in &self.plan.graph[value].uses {
            let is_read = self.plan.graph[slot.node].touches(slot.index as usize);
            if let Some(steps) = self.steps[slot.node].as_ref().filter(|_| is_read) {
                readers
                    .entry(gaps.partition_point(|&gap| gap < steps.start))
                    .or_default()
                    .push((steps.start, slot));
            }
        }
        let node_at = |step: usize| self.plan.steps.get(step)?.node;
        let served = |mut readers: Vec<(usize, Slot)>| {
            readers.sort_by_key(|&(step, _)| step);
            Some((node_at(readers[0].0 - 1)?, readers.into_iter().map(|(_, slot)| slot).collect()))
        };
        let returns = readers.split_off(&1).into_values().map(served).collect::<Option<Vec<_>>>()?;
        let first = *gaps.first().filter(|_| !returns.is_empty())?;
        let tiles = self.plan.graph[node_at(birth - 1)?].settings().tile_set;
        Some(Spill { value, tiles, stored: (node_at(first - 1)?, node_at(first)), returns })
    }
}
