//! The elementwise ops fused onto the end of a kernel.

use std::marker::PhantomData;

use super::raw::plain_bytes_mut;
use crate::tensor::Element;

/// Applies fused ops to pieces of an output.
pub(crate) trait Tail: Sync {
    /// Row `i` holds the elements from flat position `first + i * stride` on.
    fn apply(&self, first: usize, stride: usize, rows: &mut dyn Iterator<Item = &mut [u8]>);
}

/// The elementwise ops that follow a kernel, for it to apply to its first output while that is in cache.
///
/// The kernel must pass every finished element exactly once. Positions are flat and row-major. With
/// nothing fused the calls do nothing.
#[derive(Clone, Copy)]
pub struct Epilogue<'a, T>(pub(crate) Option<&'a dyn Tail>, pub(crate) PhantomData<T>);

impl<T: Element> Epilogue<'_, T> {
    /// Whether nothing is fused.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Finishes a run of elements that starts at position `first`.
    pub fn apply(&self, first: usize, run: &mut [T]) {
        self.apply_rows(first, 0, std::iter::once(run));
    }

    /// Finishes a tile whose row `i` starts at position `first + i * stride`. Short rows cost less
    /// this way than one at a time.
    pub fn apply_rows<'r>(&self, first: usize, stride: usize, rows: impl Iterator<Item = &'r mut [T]>) {
        if let Some(tail) = self.0 {
            // Nothing is ever fused onto an output of `bool`s.
            tail.apply(first, stride, &mut rows.filter_map(plain_bytes_mut));
        }
    }
}
