//! The elementwise ops fused onto the end of a kernel.

use super::raw::plain_bytes_mut;
use crate::tensor::Element;

/// Applies fused ops to pieces of an output.
pub(crate) trait Tail: Sync {
    /// Row `i` holds the elements from flat position `first + i * stride` on.
    fn apply(&self, first: usize, stride: usize, rows: &mut dyn Iterator<Item = &mut [u8]>);
}

type Finish<'a, T> = dyn Fn(usize, usize, &mut dyn Iterator<Item = &mut [T]>) + Sync + 'a;

#[derive(Clone, Copy)]
enum Steps<'a, T> {
    None,
    Fused(&'a dyn Tail),
    Own(&'a Finish<'a, T>),
}

/// The elementwise ops that follow a kernel, for it to apply to its first output while that is in cache.
///
/// The kernel must pass every finished element exactly once, or hand this to a product that does. Positions are flat
/// and row-major. With nothing fused the calls do nothing.
#[derive(Clone, Copy)]
pub struct Epilogue<'a, T>(Steps<'a, T>);

impl<'a, T> Epilogue<'a, T> {
    /// One that does nothing.
    pub const NONE: Self = Self(Steps::None);

    /// One that calls `finish` with the arguments of [`apply_rows`](Self::apply_rows). With it, a kernel puts steps
    /// of its own between a product and the fused ops. Whole rows that follow each other may come to it as one.
    pub fn new(finish: &'a (impl Fn(usize, usize, &mut dyn Iterator<Item = &mut [T]>) + Sync)) -> Self {
        Self(Steps::Own(finish))
    }

    pub(crate) fn fused(tail: Option<&'a dyn Tail>) -> Self {
        Self(tail.map_or(Steps::None, Steps::Fused))
    }

    /// Whether it does nothing.
    pub fn is_empty(&self) -> bool {
        matches!(self.0, Steps::None)
    }
}

impl<T: Element> Epilogue<'_, T> {
    /// Finishes a run of elements that starts at position `first`.
    pub fn apply(&self, first: usize, run: &mut [T]) {
        self.apply_rows(first, 0, std::iter::once(run));
    }

    /// Finishes a tile whose row `i` starts at position `first + i * stride`. Short rows cost less
    /// this way than one at a time.
    pub fn apply_rows<'r>(&self, first: usize, stride: usize, mut rows: impl Iterator<Item = &'r mut [T]>) {
        match self.0 {
            Steps::None => {}
            // Nothing is ever fused onto an output of `bool`s.
            Steps::Fused(tail) => tail.apply(first, stride, &mut rows.filter_map(plain_bytes_mut)),
            Steps::Own(finish) => finish(first, stride, &mut rows),
        }
    }
}
