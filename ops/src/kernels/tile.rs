//! Writable rectangles of an output, which threads can hold side by side although their rows interleave.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

/// Finishes output elements while they are in cache: `epilogue(first, stride, rows)`, where row `i`
/// holds the elements from position `first + i * stride` of the output. It sees each element once.
pub(crate) type Epilogue<'a, T = f32> = &'a (dyn Fn(usize, usize, &mut dyn Iterator<Item = &mut [T]>) + Sync);

/// How many elements a strided array spans, or `usize::MAX` if that overflows.
#[inline]
pub(super) fn extent<const RANK: usize>(shape: [usize; RANK], strides: [usize; RANK]) -> usize {
    if shape.contains(&0) {
        return 0;
    }
    (0..RANK).fold(1, |span, axis| (shape[axis] - 1).saturating_mul(strides[axis]).saturating_add(span))
}

/// The sole access to some equally spaced rows that do not overlap.
pub(super) struct Tile<'a, T = f32> {
    /// The start of the slice that the tile was cut from.
    base: *mut T,
    first: usize,
    shape: [usize; 2],
    stride: usize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T: Copy> Tile<'a, T> {
    #[inline]
    pub(super) fn new(data: &'a mut [T], shape: [usize; 2], stride: usize) -> Self {
        // SAFETY: this is the only tile ever taken from the output.
        unsafe { Output::new(data).tile(0, shape, stride) }
    }

    pub(super) fn shape(&self) -> [usize; 2] {
        self.shape
    }

    pub(super) fn stride(&self) -> usize {
        self.stride
    }

    pub(super) fn as_mut_ptr(&mut self) -> *mut T {
        self.base.wrapping_add(self.first)
    }

    #[inline]
    pub(super) fn block(&mut self, rows: Range<usize>, cols: Range<usize>) -> Tile<'_, T> {
        assert!(rows.end <= self.shape[0] && cols.end <= self.shape[1], "a block must lie inside its tile");
        let first = self.first + rows.start * self.stride + cols.start;
        Tile { first, shape: [rows.len(), cols.len()], borrow: PhantomData, ..*self }
    }

    #[inline]
    pub(super) fn rows(&mut self) -> impl Iterator<Item = &mut [T]> {
        let (start, [rows, cols], stride) = (self.as_mut_ptr(), self.shape, self.stride);
        (0..rows).map(move |i| match cols {
            0 => &mut [],
            // SAFETY: the rows are in bounds, disjoint and ours, and each is handed out once.
            _ => unsafe { std::slice::from_raw_parts_mut(start.add(i * stride), cols) },
        })
    }

    /// Hands the finished tile to the epilogue, if there is one.
    pub(super) fn finish(mut self, epilogue: Option<Epilogue<'_, T>>) {
        if let Some(epilogue) = epilogue {
            epilogue(self.first, self.stride, &mut self.rows());
        }
    }
}

/// A slice that the tasks of a parallel loop cut their tiles from.
pub(super) struct Output<'a, T = f32> {
    base: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: the elements are reached only through tiles, and `tile` demands that those are disjoint.
unsafe impl<T: Send> Sync for Output<'_, T> {}

impl<'a, T> Output<'a, T> {
    pub(super) fn new(data: &'a mut [T]) -> Self {
        Self { base: data.as_mut_ptr(), len: data.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No other live tile may share an element with this one. Bounds are checked.
    #[inline]
    pub(super) unsafe fn tile(&self, first: usize, shape: [usize; 2], stride: usize) -> Tile<'a, T> {
        assert!(shape[0] <= 1 || shape[1] <= stride, "the rows of an output must not overlap");
        assert!(
            extent(shape, [stride, 1]) <= self.len.saturating_sub(first),
            "a tile must lie inside its output"
        );
        Tile { base: self.base, first, shape, stride, borrow: PhantomData }
    }
}
