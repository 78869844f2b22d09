//! Makes a plan fit the device's memory: the offload-and-plan loop.
//!
//! It tries ever more frugal graphs: everything resident; weights streamed, with the ops that read large ones
//! split ever finer; activations spilled. The graphs that it may try do not depend on the budget, which only orders
//! them, and all are tried before it gives up. So the least memory that it reports suffices, and no less does.

mod footprint;
mod recompute;
mod shortfall;
mod spills;

pub(super) use self::footprint::{Footprint, RunFootprint};
pub(super) use self::shortfall::Shortfall;
use super::budget::Backend;
use crate::Result;
use crate::ir::Graph;
use crate::plan::{Home, Plan};
use crate::tensor::Tensor;
use crate::transform::Folder;
use crate::transform::offload::{OwnBuffers, Units, spill, split};

/// An op's weights are split if they exceed this share of the budget: two ops' may be live, with activations.
const SPLIT_ABOVE: usize = 4;
/// The finest pieces are this share of the activations, since finer ones save little...
const PIECE_OF_ACTIVATIONS: usize = 16;
/// ...or this share of the weights, which bounds the number of steps.
const PIECE_OF_WEIGHTS: usize = 2048;
/// How often a choice is corrected for the gaps in the arena.
const CORRECTIONS: usize = 3;

/// A plan that is under consideration.
pub(super) struct Trial {
    pub plan: Plan,
    pub buffers: OwnBuffers,
    pub footprint: Footprint,
}

impl Trial {
    pub(super) fn new(plan: Plan, buffers: OwnBuffers) -> Self {
        Self { footprint: Footprint::of(&plan), plan, buffers }
    }

    fn bytes(&self) -> usize {
        self.footprint.bytes()
    }

    fn or_smaller(self, other: Self) -> Self {
        if other.bytes() < self.bytes() { other } else { self }
    }

    /// Gives each weight that is not streamed memory of its own, which is freed with the plan.
    pub(super) fn read_weights(&mut self, folder: &mut Folder<'_>) -> Result<()> {
        let Plan { buffers, graph, .. } = &mut self.plan;
        for buffer in buffers.values_mut().filter(|buffer| buffer.life.is_some()) {
            if let (Home::Constant(tensor), Some(owner)) = (&mut buffer.home, buffer.owner) {
                *tensor = folder.read(tensor)?;
                graph[owner].data = Some(tensor.clone());
            }
        }
        Ok(())
    }
}

/// The search for one segment.
pub(super) struct Fitter<'a> {
    pub budget: usize,
    pub backend: Backend<'a>,
}

impl Fitter<'_> {
    /// A plan that fits, or else the one that needs least. `whole` is the graph's plan with no offloading.
    pub(super) fn offload(&self, graph: &Graph, whole: Trial) -> Result<Trial> {
        let Footprint { weight_bytes, arena_bytes, stream_bytes, .. } = whole.footprint;
        let finest = (arena_bytes.saturating_add(stream_bytes) / PIECE_OF_ACTIVATIONS)
            .max(weight_bytes / PIECE_OF_WEIGHTS)
            .max(1);
        // Pieces of this size split nothing: an op's weight and its bias fit.
        let constants = graph.values.values().filter_map(|value| value.constant());
        let coarsest = 2 * constants.map(Tensor::byte_len).max().unwrap_or(0).next_power_of_two();
        let mut untried: Vec<_> = (0..=coarsest.ilog2()).map(|power| 1 << power).collect();
        untried.retain(|&piece| piece > finest);

        let buffers = whole.buffers.clone();
        let mut smallest = whole;
        let mut piece = coarsest.min(1 << (self.budget / SPLIT_ABOVE).max(1).ilog2());
        while piece > finest {
            let trial = self.streamed(graph, piece, &buffers)?;
            if self.fits(&trial) {
                return Ok(trial);
            }
            smallest = smallest.or_smaller(trial);
            untried.retain(|&other| other != piece);
            piece /= 4;
        }
        let streamed = self.streamed(graph, finest, &buffers)?;
        if self.fits(&streamed) {
            return Ok(streamed);
        }
        let spilled = self.spilled(&streamed)?;
        smallest = smallest.or_smaller(streamed).or_smaller(spilled);
        // Splitting takes memory of its own, so finer is not always smaller.
        for piece in untried {
            if self.fits(&smallest) {
                break;
            }
            smallest = smallest.or_smaller(self.streamed(graph, piece, &buffers)?);
        }
        Ok(smallest)
    }

    fn fits(&self, trial: &Trial) -> bool {
        trial.bytes() <= self.budget
    }

    /// Streams the weights in pieces of this size: a plan that fits, or else the one that needs least.
    fn streamed(&self, graph: &Graph, piece: usize, buffers: &OwnBuffers) -> Result<Trial> {
        let (units, buffers) = self.units(graph.clone(), piece, buffers.clone())?;
        let stream = |early| {
            let (graph, buffers) = units.stream(early, buffers.clone())?;
            self.trial(graph, buffers)
        };
        // Loads that wait for their ops all use the same memory, which stays in the cache.
        if !self.backend.overlaps {
            return stream(false);
        }
        let early = stream(true)?;
        if self.fits(&early) {
            return Ok(early);
        }
        Ok(stream(false)?.or_smaller(early))
    }

    fn trial(&self, graph: Graph, buffers: OwnBuffers) -> Result<Trial> {
        Ok(Trial::new((self.backend.plan)(graph)?, buffers))
    }

    /// Splits, and fixes the order in which the nodes run.
    fn units(&self, mut graph: Graph, piece: usize, mut buffers: OwnBuffers) -> Result<(Units, OwnBuffers)> {
        split(&mut graph, piece, &mut buffers)?;
        (self.backend.finish)(&mut graph)?;
        let plan = (self.backend.plan)(graph)?;
        let mut order: Vec<_> = plan.steps.iter().filter_map(|step| step.node).collect();
        order.dedup();
        Ok((Units::of(plan.graph, &order)?, buffers))
    }

    /// Spills as little as fits, or else all that lowers the peak.
    fn spilled(&self, streamed: &Trial) -> Result<Trial> {
        let down_to = |arena_bytes| {
            let (mut graph, mut buffers) = (streamed.plan.graph.clone(), streamed.buffers.clone());
            for chosen in spills::choose(&streamed.plan, arena_bytes)? {
                spill(&mut graph, &chosen, &mut buffers)?;
            }
            self.trial(graph, buffers)
        };
        let most_spilled = down_to(0)?;
        if !self.fits(&most_spilled) {
            return Ok(most_spilled);
        }
        let mut room = self.budget.saturating_sub(streamed.bytes() - streamed.footprint.arena_bytes);
        for _ in 0..CORRECTIONS {
            if room == 0 {
                break;
            }
            let trial = down_to(room)?;
            match trial.bytes().checked_sub(self.budget) {
                None | Some(0) => return Ok(trial),
                Some(excess) => room = room.saturating_sub(excess),
            }
        }
        Ok(most_spilled)
    }
}
