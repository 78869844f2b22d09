//! Deadlines and cancelling.
//!
//! A thread is under one [`Watch`], which long work asks whether to go on. It is ambient, since an
//! importer, a pass and a kernel share no argument that could carry it.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use crate::{Error, Limits, Result, ensure, error};

/// The least time between two calls of the callback, which may have to take an interpreter's lock.
const POLL_PERIOD: Duration = Duration::from_millis(20);

type Callback = Arc<dyn Fn() -> bool + Send + Sync>;

/// A handle that stops runs from another thread. Its clones are the same handle.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// A handle that has not been triggered.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stops every run that was given this handle, now or later.
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// When one run is to stop early: see [`Session::run_with`](crate::Session::run_with).
///
/// A run that stops leaves its variables, remote buffers and random numbers as they were. One that has begun to
/// update large variables does not stop, but finishes and succeeds.
#[derive(Clone, Default)]
pub struct RunOptions {
    deadline: Option<Duration>,
    cancel: Option<Cancel>,
    cancel_if: Option<Callback>,
}

impl RunOptions {
    /// The time after which the run ends with [`ErrorKind::Deadline`](crate::ErrorKind::Deadline).
    #[must_use]
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// A handle that ends the run with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    #[must_use]
    pub fn cancel(self, cancel: Cancel) -> Self {
        Self { cancel: Some(cancel), ..self }
    }

    /// A callback that cancels the run by returning `true`. It is called on the thread that started the run,
    /// at most every 20 ms.
    #[must_use]
    pub fn cancel_if(self, callback: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { cancel_if: Some(Arc::new(callback)), ..self }
    }

    /// Applies these options to all that `work` has opweave do from this thread: reading a model, making a
    /// session, planning and running. The deadline counts from now. An enclosing scope still applies.
    pub fn scope<R>(&self, work: impl FnOnce() -> R) -> R {
        if self.deadline.is_none() && self.cancel.is_none() && self.cancel_if.is_none() {
            return work();
        }
        let poller = |callback| Poller {
            callback,
            thread: thread::current().id(),
            last_call: AtomicU64::new(0),
            has_fired: AtomicBool::new(false),
        };
        let Watch { terms: outer, limits } = Watch::current();
        let terms = Terms {
            start: Instant::now(),
            deadline: self.deadline,
            cancel: self.cancel.clone(),
            poller: self.cancel_if.clone().map(poller),
            outer,
        };
        Watch { terms: Some(Arc::new(terms)), limits }.enter(work)
    }
}

impl fmt::Debug for RunOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("RunOptions");
        fields.field("deadline", &self.deadline).field("cancel", &self.cancel).finish_non_exhaustive()
    }
}

/// The options and the limits of the scopes that a thread is in. Another thread joins them by [`enter`](Self::enter).
#[derive(Clone, Default)]
pub(crate) struct Watch {
    terms: Option<Arc<Terms>>,
    limits: Limits,
}

struct Terms {
    start: Instant,
    deadline: Option<Duration>,
    cancel: Option<Cancel>,
    poller: Option<Poller>,
    outer: Option<Arc<Terms>>,
}

struct Poller {
    callback: Callback,
    thread: ThreadId,
    /// In microseconds from the start.
    last_call: AtomicU64,
    /// Tells the other threads.
    has_fired: AtomicBool,
}

thread_local! {
    static TERMS: RefCell<Option<Arc<Terms>>> = const { RefCell::new(None) };
}

/// Gives a thread its earlier terms again when it is dropped.
pub(crate) struct Restore(Option<Arc<Terms>>);

impl Drop for Restore {
    fn drop(&mut self) {
        TERMS.set(self.0.take());
    }
}

impl Watch {
    /// This thread's.
    #[inline]
    pub(crate) fn current() -> Self {
        Self {
            terms: TERMS.try_with(|terms| terms.borrow().clone()).unwrap_or_default(),
            limits: Limits::current(),
        }
    }

    /// This thread's, if anything can stop its work.
    #[inline]
    pub(crate) fn stoppable() -> Option<Self> {
        Some(Self::current()).filter(Self::is_set)
    }

    /// Makes this the thread's watch for the length of `work`.
    pub(crate) fn enter<R>(&self, work: impl FnOnce() -> R) -> R {
        let _restore = Restore(TERMS.replace(self.terms.clone()));
        self.limits.scope(work)
    }

    /// Lets nothing stop this thread's work until the result is dropped.
    pub(crate) fn suspend() -> Restore {
        Restore(TERMS.take())
    }

    /// Whether anything can stop the work.
    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        self.terms.is_some()
    }

    /// Fails if the work is to stop, and does so from then on. It reads the clock only if the watch is set.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        if self.is_set() { self.check_at(Instant::now()) } else { Ok(()) }
    }

    /// As [`check`](Self::check), for a caller that has read the clock.
    pub(crate) fn check_at(&self, now: Instant) -> Result<()> {
        for terms in std::iter::successors(self.terms.as_ref(), |terms| terms.outer.as_ref()) {
            let is_cancelled = terms.cancel.as_ref().is_some_and(Cancel::is_cancelled)
                || terms.poller.as_ref().is_some_and(|poller| poller.fires(terms.start, now));
            ensure!(!is_cancelled, Cancelled: "the run was cancelled");
            if terms.deadline.is_some_and(|deadline| now - terms.start >= deadline) {
                return Err(deadline_passed());
            }
        }
        Ok(())
    }
}

impl Poller {
    fn fires(&self, start: Instant, now: Instant) -> bool {
        let is_due = now - start >= POLL_PERIOD + Duration::from_micros(self.last_call.load(Relaxed));
        if is_due && !self.has_fired.load(Relaxed) && thread::current().id() == self.thread {
            // What the callback itself has opweave do must not call it again.
            self.has_fired.store(Watch::default().enter(&*self.callback), Relaxed);
            self.last_call.store(start.elapsed().as_micros() as u64, Relaxed);
        }
        self.has_fired.load(Relaxed)
    }
}

pub(crate) fn deadline_passed() -> Error {
    error!(Deadline: "the deadline has passed")
        .with_help("allow more time, or look for a loop that never ends")
}
