//! Notices when the process forks, in the parent as well as in the child.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering};

static FORKS: AtomicU64 = AtomicU64::new(0);

/// A number that changes, in both processes, at each fork after the first call.
pub(super) fn count() -> u64 {
    #[cfg(unix)]
    {
        extern "C" fn before_fork() {
            FORKS.fetch_add(1, Ordering::SeqCst);
        }

        static REGISTERED: std::sync::Once = std::sync::Once::new();
        REGISTERED.call_once(|| {
            // SAFETY: the handler only adds to an atomic, which is allowed wherever a process may fork.
            unsafe { libc::pthread_atfork(Some(before_fork), None, None) };
        });
    }
    FORKS.load(Ordering::SeqCst)
}
