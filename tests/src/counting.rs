//! An allocator that counts. A program installs it with `#[global_allocator]`.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static THREAD_BYTES: Cell<isize> = const { Cell::new(0) };
}

static BYTES: AtomicIsize = AtomicIsize::new(0);

/// How many times this thread has allocated or reallocated.
pub fn allocations() -> usize {
    ALLOCATIONS.get()
}

/// The bytes that this thread has allocated, less those that it has freed.
pub fn thread_bytes() -> isize {
    THREAD_BYTES.get()
}

/// The bytes that the process holds.
pub fn process_bytes() -> isize {
    BYTES.load(Ordering::Relaxed)
}

fn count(bytes: isize) {
    ALLOCATIONS.set(allocations() + usize::from(bytes > 0));
    THREAD_BYTES.set(thread_bytes() + bytes);
    BYTES.fetch_add(bytes, Ordering::Relaxed);
}

fn counted(pointer: *mut u8, layout: Layout) -> *mut u8 {
    if !pointer.is_null() {
        count(layout.size().cast_signed());
    }
    pointer
}

/// The system's allocator, counted.
pub struct Counting;

// SAFETY: every call goes to `System` unchanged. The counters have no destructor, and so never allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the same contract.
        counted(unsafe { System.alloc(layout) }, layout)
    }

    // The default would touch every page, and some tests ask for large tensors that they never use.
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the same contract.
        counted(unsafe { System.alloc_zeroed(layout) }, layout)
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-layout.size().cast_signed());
        // SAFETY: the pointer came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}
