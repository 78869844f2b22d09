//! Gives a plan other sizes. Its steps, aliases and order stay as they were decided.
//!
//! So does the way in which the arena's buffers are stacked: each lies just above those that it lay above when the
//! arena was laid out. That is valid for any sizes, and takes one pass over the buffers.

use std::collections::BTreeMap;

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use super::{ALIGNMENT, BufferId, Home, Placement, Plan, Step, Work, checker};
use crate::Result;
use crate::ir::Subgraph;
use crate::limits::check_tensor_bytes;
use crate::sizes::{Number, Numbers};
use crate::system::{Fused, Region};

/// An order and a stacking that were chosen for small tensors may be poor for large ones, so a plan serves arenas
/// of up to this many times its own...
const MOST_GROWTH: usize = 16;
/// ...and any up to this size, at which a poor choice costs nothing.
const SMALL_ARENA: usize = 8 << 20;

/// The numbers of one member of a plan's family.
pub(crate) struct Sizing {
    pub numbers: Numbers,
    /// Of each buffer of the arena.
    pub offsets: SecondaryMap<BufferId, usize>,
    pub arena_bytes: usize,
}

/// What it takes to give one plan other sizes.
pub(crate) struct Resizer {
    /// The buffers of the arena from the bottom up, each with those that lie directly below it.
    stack: Vec<(BufferId, SmallVec<[BufferId; 4]>)>,
}

impl Resizer {
    pub(crate) fn new(plan: &Plan) -> Self {
        let mut placed = Vec::new();
        for (id, buffer) in plan.buffers.iter().filter(|(_, buffer)| buffer.bytes > 0) {
            if let (&Home::Arena(offset), Some(life)) = (&buffer.home, buffer.life) {
                placed.push((offset, id, life));
            }
        }
        placed.sort_unstable();

        // From each step on, the highest buffer so far that is live then.
        let mut skyline = BTreeMap::from([(0, None)]);
        let mut stack = Vec::with_capacity(placed.len());
        for (_, id, (first, last)) in placed {
            let top_at = |step: usize| skyline.range(..=step).next_back().and_then(|(_, &top)| top);
            let mut below: SmallVec<[BufferId; 4]> = top_at(first).into_iter().collect();
            let after = top_at(last + 1);
            while let Some((&step, &top)) = skyline.range(first..=last).next() {
                below.extend(top.filter(|top| below.last() != Some(top)));
                skyline.remove(&step);
            }
            skyline.insert(first, Some(id));
            skyline.insert(last + 1, after);
            stack.push((id, below));
        }
        Self { stack }
    }

    /// Returns `None` if the plan had better be made again for these numbers.
    pub(crate) fn sizing(&self, plan: &Plan, numbers: Numbers) -> Option<Sizing> {
        let mut offsets = SecondaryMap::with_capacity(plan.buffers.len());
        let mut ends = SecondaryMap::<BufferId, usize>::with_capacity(plan.buffers.len());
        let mut arena_bytes = 0;
        let mut largest = 0;
        for (id, below) in &self.stack {
            let bytes = numbers.size(plan.buffers[*id].size);
            let offset = below.iter().map(|&lower| ends[lower]).max().unwrap_or(0);
            offsets[*id] = offset;
            ends[*id] = offset.checked_add(bytes.checked_next_multiple_of(ALIGNMENT)?)?;
            arena_bytes = ends[*id].max(arena_bytes);
            largest = bytes.max(largest);
        }
        let results = plan.results.iter().map(|&result| &plan.buffers[result]);
        let fresh = results.filter(|buffer| matches!(buffer.home, Home::Output(_)));
        // Planning again reports a tensor that is too large, and names it.
        check_tensor_bytes(fresh.map(|buffer| numbers.size(buffer.size)).fold(largest, usize::max)).ok()?;
        let is_near = arena_bytes <= plan.arena_bytes.saturating_mul(MOST_GROWTH).max(SMALL_ARENA);
        is_near.then_some(Sizing { numbers, offsets, arena_bytes })
    }
}

impl Work {
    /// What it comes to.
    pub(crate) fn at(&self, numbers: &Numbers) -> Self {
        let at = |placement: &Option<Placement>| placement.as_ref().map(|placement| placement.at(numbers));
        match self {
            Self::Copy { from, to } => Self::Copy { from: from.at(numbers), to: to.at(numbers) },
            Self::Exchange { .. } => self.clone(),
            Self::Run { inputs, outputs, scratch } => Self::Run {
                inputs: inputs.iter().map(at).collect(),
                outputs: outputs.iter().map(at).collect(),
                scratch: scratch.iter().map(|placement| placement.at(numbers)).collect(),
            },
        }
    }
}

impl Plan {
    /// The whole plan for other sizes, for the checker and for a user to read. A run needs much less.
    pub(crate) fn at(&self, sizing: &Sizing) -> Result<Self> {
        let numbers = &sizing.numbers;
        let mut graph = self.graph.at(numbers)?;
        for (id, node) in self.graph.iter_nodes() {
            if let Some(body) = Region::of(node).body() {
                graph[id].op = Fused { body: Subgraph::new(body.graph().at(numbers)?)? }.into();
            }
        }
        let mut buffers = self.buffers.clone();
        for (id, buffer) in &mut buffers {
            buffer.bytes = numbers.size(buffer.size);
            buffer.size = Number::from(buffer.bytes);
            match (&mut buffer.home, buffer.owner.and_then(|owner| graph[owner].constant())) {
                (Home::Arena(offset), _) => *offset = sizing.offsets[id],
                (Home::Constant(tensor), Some(constant)) => *tensor = constant.clone(),
                _ => {}
            }
        }
        let mut plan = Self {
            graph,
            buffers,
            table: self.table.at(numbers),
            steps: self.steps.iter().map(|step| Step { work: step.work.at(numbers), ..*step }).collect(),
            fresh_outputs: self.fresh_outputs.clone(),
            caches: self.caches.clone(),
            states: self.states.clone(),
            io_streams: self.io_streams.clone(),
            results: self.results.clone(),
            arena_bytes: sizing.arena_bytes,
            device_arenas: vec![sizing.arena_bytes],
            io_bytes: 0,
            floor_bytes: 0,
            refusals: self.refusals.clone(),
        };
        plan.floor_bytes = plan.live_bytes().into_iter().max().unwrap_or(0);
        Ok(plan)
    }

    /// Checks the plan for other sizes as a new one is checked.
    pub(crate) fn check_at(&self, sizing: &Sizing, threads: usize) -> Result<()> {
        let plan = self.at(sizing)?;
        plan.graph.verify()?;
        checker::check(&plan, threads)
    }
}
