//! How a session compiles and runs.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use crate::kernel::ThreadHost;
use crate::plan::Scheduler;
use crate::profile::Profile;
use crate::replica::{CommGroup, Peers};
use crate::{Limits, RunOptions};

/// Each is a thread.
const MAX_LOCAL_REPLICAS: usize = 1024;

/// The options of a [`Session`](super::Session): `Options::default().threads(1)`.
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) threads: usize,
    /// Another runtime, whose threads stand in for the session's own.
    pub(crate) host: Option<ThreadHost>,
    pub(crate) replicas: usize,
    #[cfg(feature = "mpi")]
    world: Option<crate::replica::World>,
    pub(crate) opt: Opt,
    pub(crate) inplace: bool,
    pub(crate) patterns: bool,
    pub(crate) explain: bool,
    pub(crate) scheduler: Scheduler,
    pub(crate) seed: u64,
    each_run: RunOptions,
    pub(super) limits: Option<Limits>,
    pub(crate) cached_plans: usize,
    device: Profile,
    memory: Option<usize>,
    devices: Option<u32>,
    pub(crate) offload: bool,
    pub(crate) remote_folder: Option<PathBuf>,
}

/// How much a graph is optimised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Opt {
    /// No folding beyond shapes, and no pattern, fusion or inplacing.
    None,
    /// Every pass.
    #[default]
    Full,
}

impl Default for Options {
    fn default() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            threads,
            host: None,
            replicas: 1,
            #[cfg(feature = "mpi")]
            world: None,
            opt: Opt::Full,
            inplace: true,
            patterns: true,
            explain: false,
            scheduler: Scheduler::Optimal,
            seed: 0,
            each_run: RunOptions::default(),
            limits: None,
            cached_plans: 64,
            device: Profile::default(),
            memory: None,
            devices: None,
            offload: true,
            remote_folder: None,
        }
    }
}

impl Options {
    /// The threads that share the work of one run; by default, one for each core.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// The copies of the program that run side by side in this process, each on a simulated device of its own.
    /// They divide the threads among them, and have at least one each. Inputs and outputs gain an axis for them.
    #[must_use]
    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas, ..self }
    }

    /// Joins the replicas of this process to those of the others. The replicas of rank 0 come first.
    #[cfg(feature = "mpi")]
    #[must_use]
    pub fn world(self, world: &crate::replica::World) -> Self {
        Self { world: Some(world.clone()), ..self }
    }

    /// Whether the session applies patterns.
    pub fn applies_patterns(&self) -> bool {
        self.opt == Opt::Full && self.patterns
    }

    /// The replicas in all processes.
    pub fn replica_count(&self) -> usize {
        #[cfg(feature = "mpi")]
        if let Some(world) = &self.world {
            return self.replicas.saturating_mul(world.size());
        }
        self.replicas
    }

    pub(super) fn peers(&self) -> Peers {
        #[cfg(feature = "mpi")]
        if let Some(world) = &self.world {
            return world.open();
        }
        Peers::none()
    }

    /// Whether the device is other than the machine that runs the program.
    pub(super) fn simulates(&self) -> bool {
        self.device != Profile::default()
    }

    pub(super) fn threads_per_replica(&self) -> usize {
        // No threads at all is left for the pool to refuse.
        (self.threads / self.replicas).max(self.threads.min(1))
    }

    /// How much to optimise.
    #[must_use]
    pub fn opt(self, opt: Opt) -> Self {
        Self { opt, ..self }
    }

    /// Whether views may alias, and ops overwrite, their inputs. It changes memory and time, never a result.
    #[must_use]
    pub fn inplace(self, inplace: bool) -> Self {
        Self { inplace, ..self }
    }

    /// Whether patterns rewrite the graph. Turn them off to test one, or to rule them out as a cause.
    #[must_use]
    pub fn patterns(self, patterns: bool) -> Self {
        Self { patterns, ..self }
    }

    /// Whether [`Plan::explain`](super::Plan::explain) also says why patterns did not match. It slows compiling.
    #[must_use]
    pub fn explain(self, explain: bool) -> Self {
        Self { explain, ..self }
    }

    /// How nodes are put in order. It changes memory and time, never a result.
    #[must_use]
    pub fn scheduler(self, scheduler: Scheduler) -> Self {
        Self { scheduler, ..self }
    }

    /// The seed of random ops.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The time after which each run stops with an error. [`RunOptions`] sets it for one run.
    #[must_use]
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { each_run: self.each_run.deadline(deadline), ..self }
    }

    /// The limits for making the session and for each run. By default they are those of the calling thread.
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits: Some(limits), ..self }
    }

    /// How many templates are kept for each segment, and how many more bindings; 64 by default. The least recently
    /// used goes first. Their memory is bounded too.
    #[must_use]
    pub fn cached_plans(self, cached_plans: usize) -> Self {
        Self { cached_plans, ..self }
    }

    /// The device to simulate; by default, [`Profile::host`].
    #[must_use]
    pub fn device(self, device: Profile) -> Self {
        Self { device, ..self }
    }

    /// The bytes of memory that each device has, whatever its profile says.
    #[must_use]
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// The devices of each replica, whatever the profile says.
    #[must_use]
    pub fn devices(self, devices: u32) -> Self {
        Self { devices: Some(devices), ..self }
    }

    /// Whether what does not fit is kept off the device and streamed, as it is by default, or is an error.
    #[must_use]
    pub fn offload(self, offload: bool) -> Self {
        Self { offload, ..self }
    }

    /// Keeps remote buffers in temporary files in this folder, not in RAM. Spilled activations go there too, in
    /// place of the system's temporary folder.
    #[must_use]
    pub fn remote_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { remote_folder: Some(folder.into()), ..self }
    }

    /// Does a run's work within the deadline and the limits.
    pub(super) fn bound<R>(&self, work: impl FnOnce() -> R) -> R {
        match self.limits {
            Some(limits) => limits.scope(|| self.each_run.scope(work)),
            None => self.each_run.scope(work),
        }
    }

    pub(super) fn validate(&self) -> crate::Result<()> {
        let replicas = self.replicas;
        crate::ensure!(
            (1..=MAX_LOCAL_REPLICAS).contains(&replicas),
            "the number of replicas in a process must be from 1 to {MAX_LOCAL_REPLICAS}, but is {replicas}"
        );
        CommGroup::All.grouping(self.replica_count())?;
        // Its fields may have been set in code.
        if self.device == Profile::default() && self.devices.is_none() {
            Ok(())
        } else {
            Profile { memory: self.device.memory, ..self.profile() }.validate()
        }
    }

    /// The device, with the memory that [`memory`](Self::memory) gave it.
    pub(crate) fn profile(&self) -> Profile {
        let (memory, devices) =
            (self.memory.or(self.device.memory), self.devices.unwrap_or(self.device.devices));
        Profile { memory, devices, ..self.device.clone() }
    }
}
