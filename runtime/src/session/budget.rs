//! Holds a session's segments to the device's memory.
//!
//! A program of one segment keeps resident what fits. One of several segments cannot know what later segments will
//! need. It keeps every weight until that fails, and from then on the segments *take turns*: each streams its weights,
//! and has the device to itself.

use std::sync::atomic::{AtomicBool, Ordering};

use super::fit::{Fitter, Footprint, RunFootprint, Shortfall, Trial};
use super::template::Binding;
use crate::Result;
use crate::device::{Executable, MemoryUsage, Provision};
use crate::ir::Graph;
use crate::plan::Plan;
use crate::profile::Profile;
use crate::transform::offload::OwnBuffers;
use crate::transform::{Folder, Folding};

/// The most that one fold may read or make under a budget. It is not a share of the budget, so that the graph,
/// and the least memory that it needs, are the same under every budget.
const MOST_FOLDED_BYTES: usize = 256 << 10;

pub(super) struct Budget {
    pub device: Profile,
    offload: bool,
    /// The variables that are on the device, whichever segment is running.
    variable_bytes: usize,
    takes_turns: AtomicBool,
    /// Set in a survey, which goes on past segments that do not fit: the most that one may need and still be run.
    pub survey: Option<usize>,
}

/// How a segment stands with the budget.
#[derive(Default)]
pub(super) struct MemoryShare {
    /// Set if it shares the device with other segments of its run.
    pub shared: Option<Footprint>,
    /// The most that the arena may take while it runs.
    pub most_arena: Option<usize>,
    /// Set if it does not fit, and so was made only to find the segments after it.
    pub shortfall: Option<Shortfall>,
    /// What it takes of the device, under a budget.
    footprint: Footprint,
    prepared_bytes: usize,
    /// The room that is left while it runs.
    pub spare: usize,
}

impl MemoryShare {
    /// Takes from its spare room what the ops have prepared.
    pub(super) fn spend_on_prepared(&mut self, executable: &Executable) {
        if let Some(most_arena) = &mut self.most_arena {
            self.prepared_bytes = MemoryUsage::together([executable]).prepared_bytes;
            self.spare = self.spare.saturating_sub(self.prepared_bytes);
            *most_arena = most_arena.saturating_sub(self.prepared_bytes);
        }
    }
}

/// The passes that follow offloading's first step, and the planner.
#[derive(Clone, Copy)]
pub(super) struct Backend<'a> {
    pub finish: &'a dyn Fn(&mut Graph) -> Result<()>,
    pub plan: &'a dyn Fn(Graph) -> Result<Plan>,
}

impl Budget {
    pub(super) fn new(device: Profile, offload: bool, variable_bytes: usize) -> Self {
        Self { device, offload, variable_bytes, takes_turns: AtomicBool::new(false), survey: None }
    }

    /// The variables that a segment does not use. It cannot tell where they are, so they count against every device.
    fn unused_variables(&self, segment: &Footprint) -> usize {
        self.variable_bytes.saturating_sub(segment.all_variable_bytes)
    }

    /// What the compute tiles have for a segment.
    fn room(&self, segment: &Footprint) -> usize {
        self.device
            .compute_memory()
            .map_or(usize::MAX, |memory| memory.saturating_sub(self.unused_variables(segment)))
    }

    pub(super) fn folding(&self) -> Folding {
        Folding::UpTo(self.device.memory.map_or(usize::MAX, |_| MOST_FOLDED_BYTES))
    }

    pub(super) fn takes_turns(&self) -> bool {
        self.takes_turns.load(Ordering::Relaxed)
    }

    /// Whether a segment that was made earlier can join a run.
    pub(super) fn admits(&self, binding: &Binding, run: &RunFootprint) -> bool {
        let fits = |shared| !self.takes_turns() && run.with(shared).bytes() <= self.room(shared);
        self.survey.is_some() || binding.share.shared.as_ref().is_none_or(fits)
    }

    pub(super) fn runs_despite(&self, shortfall: &Shortfall) -> bool {
        self.survey.is_some_and(|most_bytes| shortfall.least <= most_bytes)
    }

    /// Plans a graph within the budget. `run` has the run's earlier segments, unless this is its only one.
    pub(super) fn fit(
        &self,
        mut graph: Graph,
        buffers: OwnBuffers,
        run: Option<&RunFootprint>,
        backend: Backend<'_>,
        folder: &mut Folder<'_>,
    ) -> Result<(Plan, Provision, MemoryShare)> {
        let Backend { finish, plan } = backend;
        let narrows = self.device.narrow_integers;
        if self.device.compute_memory().is_none() {
            finish(&mut graph)?;
            let provision = Provision { buffers, prepared_bytes: usize::MAX, narrows, is_alone: false };
            return Ok((plan(graph)?, provision, MemoryShare::default()));
        }
        let mut whole = graph.clone();
        finish(&mut whole)?;
        let total = |trial: &Trial| run.map_or(trial.footprint.clone(), |run| run.with(&trial.footprint));
        let trial = Trial::new(plan(whole)?, buffers, Vec::new());
        let (room, unused) = (self.room(&trial.footprint), self.unused_variables(&trial.footprint));
        let mut trial = trial.recomputed(&mut graph, |trial| total(trial).bytes() <= room, backend)?;
        let mut total = total(&trial);
        let offloads = self.offload && (total.bytes() > room || run.is_some() && self.takes_turns());
        // Where sizes vary, room is left for the activations to double before the segment is planned again.
        let varies = graph.inputs.iter().any(|&input| graph[input].varying.is_some());
        let headroom = if varies { trial.footprint.arena_bytes + trial.footprint.stream_bytes } else { 0 };
        if offloads {
            self.takes_turns.fetch_or(run.is_some(), Ordering::Relaxed);
            trial = Fitter { budget: room, headroom, keeps_weights: run.is_none(), backend }
                .offload(&graph, trial)?;
            total = trial.footprint.clone();
        }
        let shortfall = Shortfall::of(&trial.plan, &total, unused, &self.device, self.offload);
        let shared = run.filter(|_| !offloads).map(|_| trial.footprint.clone());
        if shortfall.as_ref().is_none_or(|shortfall| self.runs_despite(shortfall)) {
            trial.read_weights(folder)?;
        }

        // Packed copies are a luxury: the room serves better for weights, or for segments yet to come.
        let spare = room.saturating_sub(total.bytes());
        let prepared_bytes = if run.is_none() && !offloads { spare.saturating_sub(headroom) } else { 0 };
        let elsewhere = trial.plan.arena_bytes - trial.footprint.arena_bytes;
        let most_arena = Some(total.arena_bytes + elsewhere + spare);
        let provision = Provision { buffers: trial.buffers, prepared_bytes, narrows, is_alone: offloads };
        let share = MemoryShare {
            shared,
            most_arena,
            shortfall,
            footprint: trial.footprint,
            prepared_bytes: 0,
            spare,
        };
        Ok((trial.plan, provision, share))
    }

    /// How a plan stands at other sizes. Returns `None` if it does not fit, or leaves much room unused.
    pub(super) fn refit(
        &self,
        first: &MemoryShare,
        executable: &Executable,
        run: &RunFootprint,
    ) -> Option<MemoryShare> {
        if self.device.compute_memory().is_none() {
            return Some(MemoryShare::default());
        }
        if first.shortfall.is_some() {
            return None;
        }
        let footprint = first.footprint.resized(executable.arena_bytes(), executable.stream_bytes());
        let total = if first.shared.is_some() { run.with(&footprint) } else { footprint.clone() };
        let room = self.room(&footprint);
        let spare = room.checked_sub(total.bytes())?.checked_sub(first.prepared_bytes)?;
        // A plan for these sizes would stream fewer weights.
        let streams_needlessly =
            executable.provision.is_alone && spare.saturating_sub(first.spare) > room / 4;
        (!streams_needlessly).then(|| MemoryShare {
            shared: first.shared.is_some().then(|| footprint.clone()),
            most_arena: Some(total.arena_bytes + spare),
            shortfall: None,
            footprint,
            prepared_bytes: first.prepared_bytes,
            spare,
        })
    }
}
