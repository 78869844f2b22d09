//! What has been sent to the replicas of one session in this process, and has yet to be taken.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Result, error};

/// How long a replica stays awake for a parcel. Waking from sleep costs more than most waits.
const PATIENCE: Duration = Duration::from_micros(500);
/// How often a sleeper looks at its deadline.
const NAP: Duration = Duration::from_millis(20);

/// Bytes on their way, aligned for any element.
#[derive(Default)]
pub(crate) struct Parcel {
    /// Says what they are for, so that a receiver which expects something else can tell.
    pub label: u64,
    len: usize,
    words: Vec<u64>,
}

impl Parcel {
    /// Gives it a length, keeping its memory, and returns the bytes to fill.
    pub(crate) fn resize(&mut self, len: usize) -> Result<&mut [u8]> {
        let more = len.div_ceil(size_of::<u64>()).saturating_sub(self.words.len());
        self.words
            .try_reserve_exact(more)
            .map_err(|_| error!(OutOfMemory: "no room for a message of {len} bytes"))?;
        self.words.resize(self.words.len() + more, 0);
        self.len = len;
        Ok(&mut bytemuck::cast_slice_mut(&mut self.words)[..len])
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }
}

/// What a process tells the others when they all meet.
pub(super) struct Report {
    /// Says which call they meet in.
    pub label: u64,
    /// What it has to share, or why it failed.
    pub outcome: Result<Vec<u8>, String>,
}

#[derive(Default)]
pub(super) struct Mail {
    /// By sender and receiver.
    pub parcels: FxHashMap<(usize, usize), VecDeque<Parcel>>,
    /// Parcels that were read, for their memory.
    pub spare: Vec<Parcel>,
    /// By rank.
    pub reports: FxHashMap<usize, VecDeque<Report>>,
    /// The ranks that have closed the session.
    pub gone: FxHashSet<usize>,
    /// For each replica that waits, whom it waits for.
    pub waiting: FxHashMap<usize, usize>,
    /// The replicas that have reached the end of this run.
    pub finished: FxHashSet<usize>,
}

#[derive(Default)]
pub(super) struct Mailbox {
    mail: Mutex<Mail>,
    changes: AtomicU64,
    changed: Condvar,
}

impl Mailbox {
    pub(super) fn lock(&self) -> MutexGuard<'_, Mail> {
        self.mail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the mail, and tells those who wait.
    pub(super) fn post(&self, change: impl FnOnce(&mut Mail)) {
        let mut mail = self.lock();
        change(&mut mail);
        self.changes.fetch_add(1, Relaxed);
        drop(mail);
        self.changed.notify_all();
    }

    /// Waits until `take` gives something. `idle` is called now and then, with the mail unlocked.
    pub(super) fn wait<T>(
        &self,
        mut take: impl FnMut(&mut Mail) -> Option<Result<T>>,
        idle: impl Fn() -> Result<()>,
    ) -> Result<T> {
        let since = Instant::now();
        loop {
            let mut mail = self.lock();
            if let Some(taken) = take(&mut mail) {
                return taken;
            }
            if since.elapsed() < PATIENCE {
                let seen = self.changes.load(Relaxed);
                drop(mail);
                while self.changes.load(Relaxed) == seen && since.elapsed() < PATIENCE {
                    std::thread::yield_now();
                }
            } else {
                drop(self.changed.wait_timeout(mail, NAP));
                idle()?;
            }
        }
    }
}
