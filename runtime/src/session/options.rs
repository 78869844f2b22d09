//! How a session compiles and runs.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use crate::plan::Scheduler;
use crate::profile::Profile;
use crate::{Limits, RunOptions};

/// The options of a [`Session`](super::Session): `Options::default().threads(1)`.
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) threads: usize,
    pub(crate) opt: Opt,
    pub(crate) inplace: bool,
    pub(crate) patterns: bool,
    pub(crate) scheduler: Scheduler,
    pub(crate) seed: u64,
    each_run: RunOptions,
    pub(super) limits: Option<Limits>,
    pub(crate) cached_plans: usize,
    device: Profile,
    memory: Option<usize>,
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
            opt: Opt::Full,
            inplace: true,
            patterns: true,
            scheduler: Scheduler::Optimal,
            seed: 0,
            each_run: RunOptions::default(),
            limits: None,
            cached_plans: 64,
            device: Profile::default(),
            memory: None,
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

    /// How many sets of input shapes keep their plans; 64 by default. The least recently used goes first.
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

    /// Checks a profile that is not the default, since its fields may have been set in code.
    pub(super) fn validate(&self) -> crate::Result<()> {
        if self.device == Profile::default() { Ok(()) } else { self.device.validate() }
    }

    /// The device, with the memory that [`memory`](Self::memory) gave it.
    pub(crate) fn profile(&self) -> Profile {
        Profile { memory: self.memory.or(self.device.memory), ..self.device.clone() }
    }
}
