//! Runs parallel loops on the other library's OpenMP threads. Those spin for a while after each of its own ops, so
//! threads of ours would have to fight them for the cores.

#![allow(unsafe_code)]

use std::ffi::{c_uint, c_void};
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::thread;

use pyo3::prelude::*;

use crate::kernel::Pool;

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// `GOMP_parallel(work, argument, threads, flags)`, which LLVM's and Intel's runtimes have too.
type Parallel = unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);

static PARALLEL: OnceLock<Parallel> = OnceLock::new();

/// Finds the OpenMP runtime that a library which is loaded already uses. Returns whether there is one.
#[pyfunction]
pub(super) fn _use_threads_of(library: PathBuf) -> bool {
    if let Some(parallel) = find_parallel(library) {
        PARALLEL.get_or_init(|| parallel);
    }
    PARALLEL.get().is_some()
}

#[cfg(unix)]
fn find_parallel(library: PathBuf) -> Option<Parallel> {
    let path = std::ffi::CString::new(library.into_os_string().into_encoded_bytes()).ok()?;
    // SAFETY: nothing is loaded, so no code runs. The handle is never closed, and the symbol has this type in OpenMP's ABI.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if handle.is_null() {
            return None;
        }
        std::mem::transmute::<*mut c_void, Option<Parallel>>(libc::dlsym(handle, c"GOMP_parallel".as_ptr()))
    }
}

#[cfg(not(unix))]
fn find_parallel(_: PathBuf) -> Option<Parallel> {
    None
}

/// Runs the shares of a loop. Without OpenMP, all the sessions share one pool.
pub(super) fn share(shares: usize, job: Job<'_>) {
    static OWN: LazyLock<Pool> =
        LazyLock::new(|| Pool::hosted(thread::available_parallelism().map_or(1, NonZero::get), None));
    let Some(parallel) = PARALLEL.get() else { return OWN.for_each_index(shares, job) };

    unsafe extern "C" fn perform(work: *mut c_void) {
        // SAFETY: it is the `work` below, which outlives the loop.
        (unsafe { *work.cast::<&(dyn Fn() + Sync)>() })();
    }
    // The first share is the caller's. Any thread may do the work of a share that has none.
    let (caller, next) = (thread::current().id(), AtomicUsize::new(1));
    let work: &(dyn Fn() + Sync) = &|| {
        let share = if thread::current().id() == caller { 0 } else { next.fetch_add(1, Ordering::Relaxed) };
        if share < shares {
            job(share);
        }
    };
    // SAFETY: the loop returns once every thread has, and a host's job does not unwind.
    unsafe { parallel(perform, (&raw const work).cast_mut().cast(), shares as c_uint, 0) };
}
