//! Holds a session's stages to the device's memory.
//!
//! A program of one stage keeps resident what fits. One of several stages cannot know what later stages will
//! need. It keeps every weight until that fails, and from then on is *frugal*: each stage streams its weights,
//! and has the device to itself.

use std::sync::atomic::{AtomicBool, Ordering};

use super::fit::{Fitter, Footprint, Ledger, Shortfall, Trial};
use super::program::Stage;
use crate::Result;
use crate::device::Provision;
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
    /// The variables that are on the device, whichever stage is running.
    variable_bytes: usize,
    is_frugal: AtomicBool,
    /// Set in a survey, which goes on past stages that do not fit: the most that one may need and still be run.
    pub survey: Option<usize>,
}

/// How a stage stands with the budget.
#[derive(Default)]
pub(super) struct Standing {
    /// Set if it shares the device with other stages of its run.
    pub shared: Option<Footprint>,
    /// The most that the arena may take while it runs.
    pub most_arena: Option<usize>,
    /// Set if it does not fit, and so was made only to find the stages after it.
    pub shortfall: Option<Shortfall>,
}

/// The passes that follow offloading's first step, and the planner.
#[derive(Clone, Copy)]
pub(super) struct Backend<'a> {
    pub finish: &'a dyn Fn(&mut Graph) -> Result<()>,
    pub plan: &'a dyn Fn(Graph) -> Result<Plan>,
}

impl Budget {
    pub(super) fn new(device: Profile, offload: bool, variable_bytes: usize) -> Self {
        Self { device, offload, variable_bytes, is_frugal: AtomicBool::new(false), survey: None }
    }

    /// The variables that a stage does not use. It cannot tell where they are, so they count against every device.
    fn unused_variables(&self, stage: &Footprint) -> usize {
        self.variable_bytes.saturating_sub(stage.all_variable_bytes)
    }

    /// What the compute tiles have for a stage.
    fn room(&self, stage: &Footprint) -> usize {
        self.device
            .compute_memory()
            .map_or(usize::MAX, |memory| memory.saturating_sub(self.unused_variables(stage)))
    }

    pub(super) fn folding(&self) -> Folding {
        Folding::UpTo(self.device.memory.map_or(usize::MAX, |_| MOST_FOLDED_BYTES))
    }

    pub(super) fn is_frugal(&self) -> bool {
        self.is_frugal.load(Ordering::Relaxed)
    }

    /// Whether a stage that was made earlier can join a run.
    pub(super) fn admits(&self, stage: &Stage, ledger: &Ledger) -> bool {
        let fits = |shared| !self.is_frugal() && ledger.with(shared).bytes() <= self.room(shared);
        self.survey.is_some() || stage.standing.shared.as_ref().is_none_or(fits)
    }

    pub(super) fn runs_despite(&self, shortfall: &Shortfall) -> bool {
        self.survey.is_some_and(|most_bytes| shortfall.least <= most_bytes)
    }

    /// Plans a graph within the budget. `ledger` has the run's earlier stages, unless this is its only one.
    pub(super) fn fit(
        &self,
        mut graph: Graph,
        buffers: OwnBuffers,
        ledger: Option<&Ledger>,
        backend: Backend<'_>,
        folder: &mut Folder<'_>,
    ) -> Result<(Plan, Provision, Standing)> {
        let Backend { finish, plan } = backend;
        let narrows = self.device.narrow_integers;
        if self.device.compute_memory().is_none() {
            finish(&mut graph)?;
            let provision = Provision { buffers, prepared_bytes: usize::MAX, narrows, is_alone: false };
            return Ok((plan(graph)?, provision, Standing::default()));
        }
        let mut whole = graph.clone();
        finish(&mut whole)?;
        let total =
            |trial: &Trial| ledger.map_or(trial.footprint.clone(), |ledger| ledger.with(&trial.footprint));
        let trial = Trial::new(plan(whole)?, buffers, Vec::new());
        let (room, unused) = (self.room(&trial.footprint), self.unused_variables(&trial.footprint));
        let mut trial = trial.recomputed(&mut graph, |trial| total(trial).bytes() <= room, backend)?;
        let mut total = total(&trial);
        let offloads = self.offload && (total.bytes() > room || ledger.is_some() && self.is_frugal());
        if offloads {
            self.is_frugal.fetch_or(ledger.is_some(), Ordering::Relaxed);
            trial =
                Fitter { budget: room, keeps_weights: ledger.is_none(), backend }.offload(&graph, trial)?;
            total = trial.footprint.clone();
        }
        let shortfall = Shortfall::of(&trial.plan, &total, unused, &self.device, self.offload);
        let shared = ledger.filter(|_| !offloads).map(|_| trial.footprint.clone());
        if shortfall.as_ref().is_none_or(|shortfall| self.runs_despite(shortfall)) {
            trial.read_weights(folder)?;
        }

        // Packed copies are a luxury: the room serves better for weights, or for stages yet to come.
        let spare = room.saturating_sub(total.bytes());
        let prepared_bytes = if ledger.is_none() && !offloads { spare } else { 0 };
        let elsewhere = trial.plan.arena_bytes - trial.footprint.arena_bytes;
        let most_arena = Some(total.arena_bytes + elsewhere + spare - prepared_bytes);
        let provision = Provision { buffers: trial.buffers, prepared_bytes, narrows, is_alone: offloads };
        Ok((trial.plan, provision, Standing { shared, most_arena, shortfall }))
    }
}
