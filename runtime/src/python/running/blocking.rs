//! Work that releases the GIL, and that Ctrl-C stops.
//!
//! No thread waits for one of a session's locks while it holds the GIL, so a thread that holds one can take the
//! GIL to run Python's signal handlers.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{LazyLock, PoisonError, RwLock};

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCFunction};

use crate::{Result, RunOptions, error};

/// How many forks lie between the process that imported the module and this one.
static FORKS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// What a signal handler raised during this thread's work.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
    static IS_IN_HANDLER: Cell<bool> = const { Cell::new(false) };
    /// The count of forks at which this was found not to be the main thread, which alone handles signals.
    static NOT_MAIN_AT: Cell<Option<u32>> = const { Cell::new(None) };
}

pub(super) fn count_forks(py: Python<'_>) -> PyResult<()> {
    if let Some(register) = py.import("os")?.getattr_opt("register_at_fork")? {
        let count = PyCFunction::new_closure(py, None, None, |_, _| _ = FORKS.fetch_add(1, Relaxed))?;
        register.call((), Some(&[("after_in_child", count)].into_py_dict(py)?))?;
    }
    Ok(())
}

/// Runs the handlers of the signals that have arrived, and returns whether one raised.
fn handle_signals() -> bool {
    let forks = Some(FORKS.load(Relaxed));
    let handle = |py: Python<'_>| {
        py.check_signals()?;
        let threading = py.import("threading")?;
        let main = threading.call_method0("main_thread")?.getattr("ident")?;
        if main.ne(threading.call_method0("get_ident")?)? {
            NOT_MAIN_AT.set(forks);
        }
        Ok(())
    };
    if NOT_MAIN_AT.get() == forks {
        return false;
    }
    let was_in_handler = IS_IN_HANDLER.replace(true);
    let raised = Python::try_attach(handle).and_then(PyResult::err);
    IS_IN_HANDLER.set(was_in_handler);
    raised.map(|raised| RAISED.set(Some(raised))).is_some()
}

/// Does work without the GIL. An exception from a signal handler stops it, and is raised in place of its result.
pub(in crate::python) fn blocking<R: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<R> + Send,
) -> PyResult<R> {
    static SIGNALS: LazyLock<RunOptions> = LazyLock::new(|| RunOptions::default().cancel_if(handle_signals));
    let result = py.detach(|| SIGNALS.scope(work));
    RAISED.take().map_or_else(|| Ok(result?), Err)
}

/// A session, or what holds one, that Python's threads share. Each use releases the GIL, and Ctrl-C stops it.
pub struct Shared<T: ?Sized> {
    /// The uses under way, and the count of forks at the last one's start. Both change only under the GIL.
    uses: AtomicUsize,
    forks: AtomicU32,
    value: RwLock<T>,
}

impl<T: Send + Sync> Shared<T> {
    /// Shares what `make` returns, which runs without the GIL too.
    pub fn new(py: Python<'_>, make: impl FnOnce() -> Result<T> + Send) -> PyResult<Self> {
        Ok(Self {
            value: RwLock::new(blocking(py, make)?),
            uses: 0.into(),
            forks: FORKS.load(Relaxed).into(),
        })
    }
}

impl<T: ?Sized + Send + Sync> Shared<T> {
    /// Uses it, beside other readers.
    pub fn read<R: Send>(&self, py: Python<'_>, work: impl FnOnce(&T) -> Result<R> + Send) -> PyResult<R> {
        self.enter(py, || work(&self.value.read().unwrap_or_else(PoisonError::into_inner)))
    }

    /// Uses it alone.
    pub fn write<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T) -> Result<R> + Send,
    ) -> PyResult<R> {
        self.enter(py, || work(&mut self.value.write().unwrap_or_else(PoisonError::into_inner)))
    }

    /// Refuses a use that could wait for a lock which nobody will release.
    fn enter<R: Send>(&self, py: Python<'_>, work: impl FnOnce() -> Result<R> + Send) -> PyResult<R> {
        struct Leave<'a>(&'a AtomicUsize);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }

        let (forks, is_busy) = (FORKS.load(Relaxed), self.uses.load(Relaxed) > 0);
        if is_busy && self.forks.load(Relaxed) != forks {
            let error = error!(Unsupported: "another thread was using the session when the process forked");
            return Err(error.with_help("make a new session in the child").into());
        }
        if is_busy && IS_IN_HANDLER.get() {
            let error = error!(Unsupported: "a signal handler cannot use a session in the middle of its run");
            return Err(error.with_help("set a flag in the handler, and act on it after the run").into());
        }
        self.forks.store(forks, Relaxed);
        self.uses.fetch_add(1, Relaxed);
        let _leave = Leave(&self.uses);
        blocking(py, work)
    }
}
