//! Writable rectangles of an output, which threads can hold side by side although their rows interleave.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;

use super::Parts;
use crate::kernel::{Epilogue, Pool};
use crate::tensor::Element;

/// How many elements a strided array spans, or `usize::MAX` if that overflows.
#[inline]
pub(in crate::kernel) fn extent<const RANK: usize>(shape: [usize; RANK], strides: [usize; RANK]) -> usize {
    if shape.contains(&0) {
        return 0;
    }
    (0..RANK).fold(1, |span, axis| (shape[axis] - 1).saturating_mul(strides[axis]).saturating_add(span))
}

/// The sole access to some equally spaced rows that do not overlap.
pub struct Tile<'a, T = f32> {
    /// The start of the slice that the tile was cut from.
    base: *mut T,
    first: usize,
    shape: [usize; 2],
    stride: usize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T: Copy> Tile<'a, T> {
    /// The rows of `shape` at the start of `data`, `stride` apart.
    ///
    /// # Panics
    /// If they overlap, or do not fit.
    #[inline]
    pub fn new(data: &'a mut [T], shape: [usize; 2], stride: usize) -> Self {
        // SAFETY: this is the only tile ever taken from the output.
        unsafe { Output::new(data).tile(0, shape, stride) }
    }

    /// The numbers of rows and of columns.
    #[inline]
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    pub(in crate::kernel) fn stride(&self) -> usize {
        self.stride
    }

    #[inline]
    pub(in crate::kernel) fn as_mut_ptr(&mut self) -> *mut T {
        self.base.wrapping_add(self.first)
    }

    /// A copy that can be kept in registers.
    #[inline(always)]
    pub(in crate::kernel) fn reborrow(&mut self) -> Tile<'_, T> {
        Tile { borrow: PhantomData, ..*self }
    }

    /// Some of its rows and columns.
    #[inline]
    pub fn block(&mut self, rows: Range<usize>, cols: Range<usize>) -> Tile<'_, T> {
        assert!(rows.end <= self.shape[0] && cols.end <= self.shape[1], "a block must lie inside its tile");
        // It can wrap only if the block is empty.
        let first = self.first.wrapping_add(rows.start.wrapping_mul(self.stride)).wrapping_add(cols.start);
        Tile { first, shape: [rows.len(), cols.len()], borrow: PhantomData, ..*self }
    }

    /// One row.
    #[inline(always)]
    pub fn row(&mut self, index: usize) -> &mut [T] {
        assert!(index < self.shape[0], "a row must lie inside its tile");
        let cols = self.shape[1];
        // The position of an empty row may be anything.
        let start = if cols == 0 { self.base } else { self.as_mut_ptr().wrapping_add(index * self.stride) };
        // SAFETY: the row is in bounds, and ours.
        unsafe { std::slice::from_raw_parts_mut(start, cols) }
    }

    /// The rows, in order.
    #[inline]
    pub fn rows(&mut self) -> impl Iterator<Item = &mut [T]> {
        self.reborrow().into_rows()
    }

    /// The rows, for as long as the tile could have lived.
    #[inline]
    pub fn into_rows(mut self) -> impl Iterator<Item = &'a mut [T]> {
        let (start, [rows, cols], stride) = (self.as_mut_ptr(), self.shape, self.stride);
        (0..rows).map(move |i| match cols {
            0 => &mut [],
            // SAFETY: the rows are in bounds, disjoint and ours, and each is handed out once.
            _ => unsafe { std::slice::from_raw_parts_mut(start.add(i * stride), cols) },
        })
    }
}

impl<'a, T: Pod> Tile<'a, T> {
    /// The same memory as another type of its size and alignment.
    #[inline]
    pub(in crate::kernel) fn cast<U: Pod>(self) -> Tile<'a, U> {
        assert!(size_of::<T>() == size_of::<U>() && align_of::<T>() == align_of::<U>());
        let Self { base, first, shape, stride, .. } = self;
        Tile { base: base.cast(), first, shape, stride, borrow: PhantomData }
    }
}

impl<T: Element> Tile<'_, T> {
    /// Hands the finished tile to an epilogue, with its position in the slice that it was cut from.
    pub fn finish(self, epilogue: Epilogue<'_, T>) {
        let [rows, cols] = self.shape;
        // An epilogue is quicker on one long row.
        let mut tile = if cols == self.stride { Self { shape: [1, rows * cols], ..self } } else { self };
        epilogue.apply_rows(tile.first, tile.stride, tile.rows());
    }
}

/// A rectangle in one of a batch of matrices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rect {
    /// The number of the matrix.
    pub matrix: usize,
    /// Its rows there.
    pub rows: Range<usize>,
    /// Its columns there.
    pub cols: Range<usize>,
}

/// How the matrices of an output are cut into a tile for each task.
///
/// ```
/// use opweave::kernel::Pool;
/// use opweave::kernel::tiles::{Parts, Tiling};
///
/// let mut table = [0; 4 * 6];
/// let tiling = Tiling::new(Parts::new(4, 1, 2), Parts::new(6, 1, 3));
/// tiling.for_each_tile(&Pool::new(2)?, &mut table, |rect, mut tile| {
///     for (row, cells) in rect.rows.zip(tile.rows()) {
///         cells.fill(10 * row + rect.cols.start);
///     }
/// });
/// assert_eq!(table[18..], [30, 30, 30, 33, 33, 33]);
/// # opweave::Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy)]
pub struct Tiling {
    /// How many matrices there are, along two axes. They are numbered in row-major order.
    pub matrices: [usize; 2],
    /// How the rows of each are cut.
    pub rows: Parts,
    /// How the columns of each are cut.
    pub cols: Parts,
    /// Whether neighbouring tasks, which one thread takes, have the same rows; otherwise the same columns.
    pub shares_rows: bool,
}

impl Tiling {
    /// That of one matrix.
    pub fn new(rows: Parts, cols: Parts) -> Self {
        Self { matrices: [1, 1], rows, cols, shares_rows: true }
    }

    /// Calls `f` with the rectangle and the tile of each task, for matrices that lie in `data` in row-major order.
    pub fn for_each_tile<T: Send>(&self, pool: &Pool, data: &mut [T], f: impl Fn(Rect, Tile<'_, T>) + Sync) {
        let row = self.cols.total();
        let matrix = row.saturating_mul(self.rows.total());
        let strides = [matrix.saturating_mul(self.matrices[1]), matrix, row];
        self.for_each(pool, (data, strides), std::iter::repeat(()), |(), _, rect, tile| f(rect, tile));
    }

    fn tasks(&self) -> usize {
        self.matrices[0] * self.matrices[1] * self.rows.count() * self.cols.count()
    }

    #[inline]
    fn block(&self, task: usize) -> Rect {
        let (rows, cols) = (self.rows.count(), self.cols.count());
        let (matrix, index) = (task / (rows * cols), task % (rows * cols));
        let (row, col) =
            if self.shares_rows { (index / cols, index % cols) } else { (index % rows, index / rows) };
        Rect { matrix, rows: self.rows.part(row), cols: self.cols.part(col) }
    }

    /// The rectangle of the task after this one; after the last, that of the first.
    pub fn after(&self, task: usize) -> Rect {
        self.block((task + 1) % self.tasks())
    }

    /// Calls `f` with the number, the rectangle and the tile of each task, giving each thread one of `states`.
    /// `strides` are those of `data`, along the two axes of the matrices and from row to row.
    ///
    /// # Panics
    /// Before any task starts, if rows would overlap or lie outside `data`.
    #[inline]
    pub fn for_each<T: Send, S>(
        &self,
        pool: &Pool,
        (data, strides): (&mut [T], [usize; 3]),
        states: impl Iterator<Item = S> + Send,
        f: impl Fn(&mut S, usize, Rect, Tile<'_, T>) + Sync,
    ) {
        let ([outer, inner], rows, cols) = (self.matrices, self.rows.total(), self.cols.total());
        if [outer, inner, rows, cols].contains(&0) {
            return;
        }
        let span = disjoint_span([outer, inner, rows], strides, cols);
        assert!(span.is_some(), "the rows of an output must not overlap");
        assert!(span <= Some(data.len()), "the rows must lie inside their output");
        let output = Output::new(data);
        pool.for_each_index_with(states, self.tasks(), |state, task| {
            let block = self.block(task);
            let matrix = block.matrix / inner * strides[0] + block.matrix % inner * strides[1];
            let first = matrix + block.rows.start * strides[2] + block.cols.start;
            // SAFETY: the pool gives each task once, and the blocks of two tasks share no index. Distinct
            // indices are distinct elements within `span`, so none of the sums above can wrap either.
            let tile = unsafe { output.tile(first, [block.rows.len(), block.cols.len()], strides[2]) };
            f(state, task, block, tile);
        });
    }
}

/// The elements that rows span, if that can be counted and each axis steps over all that those with smaller
/// strides cover.
fn disjoint_span(shape: [usize; 3], strides: [usize; 3], row_len: usize) -> Option<usize> {
    let mut axes = [0, 1, 2].map(|axis| (strides[axis], shape[axis]));
    axes.sort_unstable();
    axes.into_iter().filter(|&(_, len)| len > 1).try_fold(row_len, |span, (stride, len)| {
        if stride < span { None } else { stride.checked_mul(len - 1)?.checked_add(span) }
    })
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

#[cfg(test)]
mod tests {
    use std::iter::repeat;
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;

    /// Adds one to each element of each tile. Returns whether the tiling was accepted.
    fn count(data: &mut [u8], [outer, inner, rows, cols]: [usize; 4], strides: [usize; 3]) -> bool {
        let (rows, cols) = (Parts::new(rows, 1, 3), Parts::new(cols, 2, 2));
        let tiling = Tiling { matrices: [outer, inner], rows, cols, shares_rows: outer > 1 };
        let run = || {
            tiling.for_each(&Pool::new(3).unwrap(), (data, strides), repeat(()), |(), _, _, mut tile| {
                tile.rows().flatten().for_each(|element| *element += 1);
            });
        };
        catch_unwind(AssertUnwindSafe(run)).is_ok()
    }

    #[test]
    fn tiles_cover_each_element_once() {
        for (shape, strides) in
            [([2, 3, 4, 5], [60, 5, 15]), ([1, 6, 4, 5], [0, 20, 5]), ([1, 24, 1, 5], [0, 5, 0])]
        {
            let mut data = [0; 120];
            assert!(count(&mut data, shape, strides));
            assert_eq!(data, [1; 120], "{shape:?} {strides:?}");
        }
    }

    #[test]
    fn a_tiling_that_does_not_fit_starts_no_task() {
        let cases = [
            ("rows overlap", [2, 3, 4, 5], [60, 5, 14]),
            ("matrices coincide", [1, 2, 4, 5], [0, 0, 5]),
            ("the last row is outside", [1, 1, 25, 5], [0, 0, 5]),
            ("a position wraps around onto another", [1, 1, 7, 5], [0, 0, 1 << (usize::BITS - 2)]),
        ];
        for (why, shape, strides) in cases {
            let mut data = [0; 120];
            assert!(!count(&mut data, shape, strides) && data == [0; 120], "{why}");
        }
    }
}
