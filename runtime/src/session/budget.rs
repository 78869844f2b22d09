//! Holds a session's segments to the device's memory.
//!
//! A program of one segment keeps all its weights if they fit. One of several segments cannot know what later segments
//! will need. It keeps every weight until that fails, and from then on the segments *take turns* with one arena, and
//! stream their weights. The room that a plan which streams leaves is for [residents](super::residents).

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
    /// The arena that is counted for it, which may be that of an earlier segment.
    pub arena_bytes: usize,
    /// The bytes of its own graph's values that wait while it runs.
    pub passed_by: usize,
    /// Set if it does not fit, and so was made only to find the segments after it.
    pub shortfall: Option<Shortfall>,
    /// What it takes of the device, under a budget.
    footprint: Footprint,
    prepared_bytes: usize,
    /// The room that is left while it runs, under a budget.
    pub spare: Option<usize>,
}

impl MemoryShare {
    /// Takes from its spare room what the ops have prepared.
    pub(super) fn spend_on_prepared(&mut self, executable: &Executable) {
        if let Some(spare) = &mut self.spare {
            self.prepared_bytes = MemoryUsage::together([executable]).prepared_bytes;
            *spare = spare.saturating_sub(self.prepared_bytes);
        }
    }
}

/// The passes that follow offloading's first step, the planner, and what forgets the templates that share the device.
#[derive(Clone, Copy)]
pub(super) struct Backend<'a> {
    pub finish: &'a dyn Fn(&mut Graph) -> Result<()>,
    pub plan: &'a dyn Fn(Graph) -> Result<Plan>,
    pub evict: &'a dyn Fn(),
    /// Whether a load can go on beside other steps.
    pub overlaps: bool,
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

    fn takes_turns(&self) -> bool {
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
    /// `passed_by` is the bytes of its own graph's values that wait while it runs.
    pub(super) fn fit(
        &self,
        mut graph: Graph,
        buffers: OwnBuffers,
        (run, passed_by): (Option<&RunFootprint>, usize),
        backend: Backend<'_>,
        folder: &mut Folder<'_>,
    ) -> Result<(Plan, Provision, MemoryShare)> {
        let Backend { finish, plan, evict, .. } = backend;
        let narrows = self.device.narrow_integers;
        if self.device.compute_memory().is_none() {
            finish(&mut graph)?;
            let provision = Provision { buffers, prepared_bytes: usize::MAX, narrows, is_offloaded: false };
            return Ok((plan(graph)?, provision, MemoryShare::default()));
        }
        let mut whole = graph.clone();
        finish(&mut whole)?;
        let total = |trial: &Trial| run.map_or(trial.footprint.clone(), |run| run.with(&trial.footprint));
        let trial = Trial::new(plan(whole)?, buffers);
        let (room, unused) = (self.room(&trial.footprint), self.unused_variables(&trial.footprint));
        let mut trial = trial.recomputed(&mut graph, |trial| total(trial).bytes() <= room, backend)?;
        let mut total = total(&trial);
        let waiting = run.map_or(0, |run| run.waiting + passed_by);
        let is_offloaded = self.offload
            && (total.bytes().saturating_add(waiting) > room || run.is_some() && self.takes_turns());
        if is_offloaded {
            if run.is_some() && !self.takes_turns.swap(true, Ordering::Relaxed) {
                evict();
            }
            trial = Fitter { budget: room, backend }.offload(&graph, trial)?;
            total = trial.footprint.clone();
        }
        let shortfall = Shortfall::of(&trial.plan, &total, unused, &self.device, self.offload);
        let shared = run.filter(|_| !is_offloaded).map(|_| trial.footprint.clone());
        if shortfall.as_ref().is_none_or(|shortfall| self.runs_despite(shortfall)) {
            trial.read_weights(folder)?;
        }

        // Where sizes vary, room is left for the activations to double before the segment is planned again.
        let varies = graph.inputs.iter().any(|&input| graph[input].varying.is_some());
        let headroom = if varies { total.arena_bytes + total.stream_bytes } else { 0 };
        // Packed copies are a luxury: the room serves better for weights, or for segments yet to come.
        let spare = room.saturating_sub(total.bytes());
        let prepared_bytes = if run.is_none() && !is_offloaded { spare.saturating_sub(headroom) } else { 0 };
        let provision = Provision { buffers: trial.buffers, prepared_bytes, narrows, is_offloaded };
        let share = MemoryShare {
            shared,
            arena_bytes: total.arena_bytes + (trial.plan.arena_bytes - trial.footprint.arena_bytes),
            passed_by,
            shortfall,
            footprint: trial.footprint,
            prepared_bytes: 0,
            spare: Some(spare),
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
        let Some(first_spare) = first.spare else { return Some(MemoryShare::default()) };
        if first.shortfall.is_some() {
            return None;
        }
        let footprint = first.footprint.resized(executable.arena_bytes(), executable.stream_bytes());
        let total = if first.shared.is_some() { run.with(&footprint) } else { footprint.clone() };
        let room = self.room(&footprint);
        let spare = room.checked_sub(total.bytes())?.checked_sub(first.prepared_bytes)?;
        // A plan for these sizes might split and spill less, or stream nothing.
        let has_much_more_room = executable.provision.is_offloaded
            && !self.takes_turns()
            && spare.saturating_sub(first_spare) > room / 4;
        (!has_much_more_room).then(|| MemoryShare {
            shared: first.shared.is_some().then(|| footprint.clone()),
            arena_bytes: total.arena_bytes,
            passed_by: first.passed_by,
            shortfall: None,
            footprint,
            prepared_bytes: first.prepared_bytes,
            spare: Some(spare),
        })
    }
}
