//! Gives the allocator's free memory back to the system.
#![allow(unsafe_code)]

/// glibc keeps what is freed in the middle of its heap, such as a compile's graphs, and it stays resident.
pub(crate) fn release_free_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it has no precondition, and takes the allocator's own locks.
    unsafe {
        libc::malloc_trim(0);
    }
}
