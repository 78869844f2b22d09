//! The threads behind a [`Pool`](super::Pool), and how a borrowed job is handed to them.
//!
//! The leader posts a job and opens a gate. A worker may enter only while the gate is open. When
//! the leader has run the job itself it shuts the gate and waits for those inside, so a job is never
//! used after its borrow ends, and a worker that is asleep or descheduled delays nobody.

#![allow(unsafe_code)]

use std::any::Any;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::error::discard;

/// Work for every thread that turns up. Its argument is the thread's number; the leader's is 0.
type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// Runs a job on another runtime's threads, once for each number below a count or until its work is done. The job
/// does not unwind.
pub(crate) type Host = fn(usize, Job<'_>);

// The fields of the gate: how many workers are inside, two flags, and the job's serial number.
const INSIDE: u64 = OPEN - 1;
const OPEN: u64 = 1 << 20;
const QUIT: u64 = 1 << 21;
const SERIAL: u64 = 1 << 22;

/// Polls between offers of the core to another thread: a few microseconds' worth.
const SPINS: u32 = 256;
/// How long a worker stays awake for a next job. It spans the serial steps of a run.
const PATIENCE: Duration = Duration::from_micros(500);

/// A value on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Padded<T>(T);

impl<T> Deref for Padded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

#[derive(Default)]
#[repr(align(128))]
struct Shared {
    gate: AtomicU64,
    /// Points to the leader's [`Job`] while the gate is open or anyone is inside.
    job: AtomicPtr<()>,
    sleepers: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// Threads that start at their first job and end when this is dropped.
pub(super) struct Workers {
    count: usize,
    /// If there is one, it is given the jobs, and no thread starts.
    host: Option<Host>,
    led: AtomicBool,
    shared: Arc<Shared>,
    /// With the process that they run in. A forked child has none of them, and its leader works alone.
    handles: OnceLock<(u32, Vec<JoinHandle<()>>)>,
}

impl Workers {
    pub(super) fn new(count: usize, host: Option<Host>) -> Self {
        Self { count, host, led: AtomicBool::new(false), shared: Arc::default(), handles: OnceLock::new() }
    }

    /// The sole right to post jobs, unless someone holds it.
    pub(super) fn lead(&self) -> Option<Leader<'_>> {
        (!self.led.swap(true, Acquire)).then(|| Leader(self))
    }

    /// A thread that the system refuses is done without: the others take its share.
    fn start(&self) -> Vec<JoinHandle<()>> {
        let spawn = |number| {
            let shared = Arc::clone(&self.shared);
            thread::Builder::new().name(format!("opweave-{number}")).spawn(move || shared.serve(number)).ok()
        };
        (1..=self.count).map_while(spawn).collect()
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.gate.fetch_or(QUIT, SeqCst);
        let Some((process, handles)) = self.handles.take() else { return };
        if process != std::process::id() {
            return std::mem::forget(handles);
        }
        for handle in handles {
            handle.thread().unpark();
            // A worker catches its jobs' panics, so there is nothing to report.
            let _ = handle.join();
        }
    }
}

pub(super) struct Leader<'a>(&'a Workers);

impl Leader<'_> {
    /// Runs `job` on this thread, and on each worker that arrives before it has returned here.
    pub(super) fn run(self, job: Job<'_>) {
        let shared = &*self.0.shared;
        if let Some(host) = self.0.host {
            host(self.0.count + 1, &|share| shared.perform(job, share));
            if let Some(payload) = shared.take_panic() {
                resume_unwind(payload);
            }
            return;
        }
        let (_, handles) = self.0.handles.get_or_init(|| (std::process::id(), self.0.start()));
        shared.job.store((&raw const job).cast_mut().cast(), Relaxed);
        shared.gate.fetch_add(SERIAL | OPEN, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            handles.iter().for_each(|handle| handle.thread().unpark());
        }

        let own = catch_unwind(AssertUnwindSafe(|| job(0)));

        shared.gate.fetch_and(!OPEN, Relaxed);
        while !spin_until(|| shared.gate.load(Acquire) & INSIDE == 0) {
            thread::yield_now();
        }
        let mut payloads = own.err().into_iter().chain(shared.take_panic());
        if let Some(payload) = payloads.next() {
            payloads.for_each(discard);
            resume_unwind(payload);
        }
    }
}

impl Drop for Leader<'_> {
    fn drop(&mut self) {
        self.0.led.store(false, Release);
    }
}

impl Shared {
    fn serve(&self, number: usize) {
        let mut served = 0;
        loop {
            self.wait(|gate| gate & QUIT != 0 || gate / SERIAL != served);
            let enter = |gate| (gate & OPEN != 0).then_some(gate + 1);
            match self.gate.fetch_update(Acquire, Relaxed, enter) {
                Ok(gate) => {
                    served = gate / SERIAL;
                    // SAFETY: we entered through the open gate, so the leader has stored the pointer
                    // and stays in `run`, where the job lives, until we leave below.
                    let job = unsafe { *self.job.load(Relaxed).cast::<Job<'_>>() };
                    self.perform(job, number);
                    self.gate.fetch_sub(1, Release);
                }
                Err(gate) if gate & QUIT != 0 => return,
                Err(gate) => served = gate / SERIAL,
            }
        }
    }

    /// Runs a job, and keeps its panic for the leader.
    fn perform(&self, job: Job<'_>, number: usize) {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| job(number))) {
            let earlier = self.panic.lock().unwrap_or_else(PoisonError::into_inner).replace(payload);
            earlier.into_iter().for_each(discard);
        }
    }

    fn take_panic(&self) -> Option<Box<dyn Any + Send>> {
        self.panic.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Spins, yielding now and then in case the core is wanted, and at last sleeps.
    fn wait(&self, ready: impl Fn(u64) -> bool) {
        let since = Instant::now();
        while !spin_until(|| ready(self.gate.load(Relaxed))) {
            if since.elapsed() < PATIENCE {
                thread::yield_now();
                continue;
            }
            // Either the leader sees this count, or we see its gate.
            self.sleepers.fetch_add(1, SeqCst);
            while !ready(self.gate.load(SeqCst)) {
                thread::park();
            }
            self.sleepers.fetch_sub(1, Relaxed);
        }
    }
}

fn spin_until(ready: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS {
        if ready() {
            return true;
        }
        std::hint::spin_loop();
    }
    false
}
