//! Holds a session's segments to the device's memory.
//!
//! A program of one segment keeps resident what fits. One of several segments cannot know what later segments will
//! need. It keeps every weight until that fails, and from then on the segments *take turns* with one arena: each keeps
//! the weights that there is [room for](super::residents), and streams the rest.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::fit::{Fitter, Footprint, RunFootprint, Shortfall, Trial};
use super::lock;
use super::residents::{Allowance, Eviction, Keeping, Residents};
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
    residents: Mutex<Residents>,
    evictions: AtomicUsize,
    /// Set in a survey, which goes on past segments that do not fit: the most that one may need and still be run.
    pub survey: Option<usize>,
}

/// How a segment stands with the budget.
#[derive(Default)]
pub(super) struct MemoryShare {
    /// Set if it shares the device with other segments of its run.
    pub shared: Option<Footprint>,
    /// Set if it takes turns with other segments.
    keeping: Option<Arc<Keeping>>,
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
    pub(super) fn is_evicted_by(&self, eviction: Eviction) -> bool {
        let keeping = self.keeping.as_ref().filter(|keeping| keeping.bytes() > 0);
        match eviction {
            Eviction::Shared => self.shared.is_some(),
            Eviction::Once => keeping.is_some_and(|keeping| !keeping.repeats),
            Eviction::All => keeping.is_some(),
        }
    }

    /// Takes from its spare room what the ops have prepared.
    pub(super) fn spend_on_prepared(&mut self, executable: &Executable) {
        if let Some(most_arena) = &mut self.most_arena {
            self.prepared_bytes = MemoryUsage::together([executable]).prepared_bytes;
            self.spare = self.spare.saturating_sub(self.prepared_bytes);
            *most_arena = most_arena.saturating_sub(self.prepared_bytes);
        }
    }
}

/// The passes that follow offloading's first step, the planner, and what forgets templates.
#[derive(Clone, Copy)]
pub(super) struct Backend<'a> {
    pub finish: &'a dyn Fn(&mut Graph) -> Result<()>,
    pub plan: &'a dyn Fn(Graph) -> Result<Plan>,
    pub evict: &'a dyn Fn(Eviction),
}

impl Budget {
    pub(super) fn new(device: Profile, offload: bool, variable_bytes: usize) -> Self {
        let (takes_turns, residents, evictions) = Default::default();
        Self { device, offload, variable_bytes, takes_turns, residents, evictions, survey: None }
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

    /// How often templates have had to make room.
    pub(super) fn evictions(&self) -> usize {
        self.evictions.load(Ordering::Relaxed)
    }

    /// The weights that segments which take turns keep between them.
    pub(super) fn resident_bytes(&self) -> usize {
        lock(&self.residents).bytes()
    }

    fn evict(&self, eviction: Eviction, backend: Backend<'_>) {
        self.evictions.fetch_add(1, Ordering::Relaxed);
        (backend.evict)(eviction);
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
        let Backend { finish, plan, .. } = backend;
        let narrows = self.device.narrow_integers;
        if self.device.compute_memory().is_none() {
            finish(&mut graph)?;
            let provision = Provision { buffers, prepared_bytes: usize::MAX, narrows, kept_bytes: None };
            return Ok((plan(graph)?, provision, MemoryShare::default()));
        }
        let mut whole = graph.clone();
        finish(&mut whole)?;
        let total = |trial: &Trial| run.map_or(trial.footprint.clone(), |run| run.with(&trial.footprint));
        let trial = Trial::new(plan(whole)?, buffers, Vec::new());
        let (room, unused) = (self.room(&trial.footprint), self.unused_variables(&trial.footprint));
        let mut trial = trial.recomputed(&mut graph, |trial| total(trial).bytes() <= room, backend)?;
        let mut total = total(&trial);
        let waiting = run.map_or(0, |run| run.waiting + passed_by);
        let offloads = self.offload
            && (total.bytes().saturating_add(waiting) > room || run.is_some() && self.takes_turns());
        // Where sizes vary, room is left for the activations to double before the segment is planned again.
        let varies = graph.inputs.iter().any(|&input| graph[input].varying.is_some());
        let headroom = if varies { trial.footprint.arena_bytes + trial.footprint.stream_bytes } else { 0 };
        let (mut keeping, mut limit) = (None, room);
        if offloads {
            if run.is_some() && !self.takes_turns.swap(true, Ordering::Relaxed) {
                self.evict(Eviction::Shared, backend);
            }
            let mut allowance =
                run.map_or_else(Allowance::default, |run| lock(&self.residents).allowance(run.repeats));
            // A survey's plans are thrown away.
            allowance.reserve = if self.survey.is_some() { room } else { allowance.reserve };
            let headroom = headroom.saturating_add(waiting);
            trial = Fitter { budget: room, headroom, allowance, backend }.offload(&graph, trial)?;
            total = trial.footprint.clone();
            if let Some(run) = run.filter(|_| total.bytes() <= room) {
                let kept = Arc::new(Keeping::new(trial.kept(), run.repeats));
                let working =
                    (total.bytes() - kept.bytes()).saturating_add(headroom).min(room - kept.bytes());
                let mut residents = lock(&self.residents);
                let eviction = residents.add(&kept, working, room);
                limit = kept.bytes() + residents.reserve().saturating_sub(waiting);
                drop(residents);
                eviction.into_iter().for_each(|eviction| self.evict(eviction, backend));
                keeping = Some(kept);
            }
        }
        let shortfall = Shortfall::of(&trial.plan, &total, unused, &self.device, self.offload);
        let shared = run.filter(|_| !offloads).map(|_| trial.footprint.clone());
        if shortfall.as_ref().is_none_or(|shortfall| self.runs_despite(shortfall)) {
            trial.read_weights(folder)?;
        }

        // Packed copies are a luxury: the room serves better for weights, or for segments yet to come.
        let spare = limit.saturating_sub(total.bytes());
        let prepared_bytes = if run.is_none() && !offloads { spare.saturating_sub(headroom) } else { 0 };
        let elsewhere = trial.plan.arena_bytes - trial.footprint.arena_bytes;
        let most_arena = Some(total.arena_bytes + elsewhere + spare);
        let kept_bytes = offloads.then(|| keeping.as_ref().map_or(0, |keeping| keeping.bytes()));
        let provision = Provision { buffers: trial.buffers, prepared_bytes, narrows, kept_bytes };
        let share = MemoryShare {
            shared,
            keeping,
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
        let mut spare = room.checked_sub(total.bytes())?.checked_sub(first.prepared_bytes)?;
        if let Some(keeping) = &first.keeping {
            let (mut residents, working) = (lock(&self.residents), total.bytes() - keeping.bytes());
            spare = residents.admit(working, room).then(|| residents.reserve() - working)?;
        }
        // A plan for these sizes would stream fewer weights.
        let streams = executable.provision.kept_bytes.is_some() && first.keeping.is_none();
        let streams_needlessly = streams && spare.saturating_sub(first.spare) > room / 4;
        (!streams_needlessly).then(|| MemoryShare {
            keeping: first.keeping.clone(),
            shared: first.shared.is_some().then(|| footprint.clone()),
            most_arena: Some(total.arena_bytes + spare),
            shortfall: None,
            footprint,
            prepared_bytes: first.prepared_bytes,
            spare,
        })
    }
}
