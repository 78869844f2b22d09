//! A vector times a matrix that is read once, where it lies. Packing would cost more than the product.

#![allow(unsafe_code)]

use super::matrix::{Matrix, specialize};
use crate::kernel::simd::Format;
use crate::kernel::{Backend, Simd, Vector, dispatch};

/// Rows or columns that are read side by side: memory is faster with several streams.
const STREAMS: usize = 8;

/// `y += x * b` on the calling thread, for a `b` that is read once, where it lies.
pub fn add_product(backend: Backend, x: &[f32], b: Matrix<'_>, y: &mut [f32]) {
    assert_eq!(b.shape(), [x.len(), y.len()], "the vectors must fit the matrix");
    let format = b.format();
    dispatch!(backend, |simd| specialize!(format, Product { simd, format, x, b }.add_to(y)));
}

/// `b` has the shape `[x.len(), y.len()]`, and `format` is its format as a constant.
#[derive(Clone, Copy)]
struct Product<'a, S> {
    simd: S,
    format: Format,
    x: &'a [f32],
    b: Matrix<'a>,
}

impl<S: Simd> Product<'_, S> {
    #[inline(always)]
    fn add_to(self, y: &mut [f32]) {
        let whole = |len: usize| len - len % S::LANES;
        let [rows, cols] = self.b.shape();
        // The part that vectors cover.
        let (done_rows, done_cols) = match self.b.strides() {
            [_, 1] => (rows, whole(cols)),
            [1, _] => (whole(rows), cols),
            _ => (0, 0),
        };
        if self.b.strides()[1] == 1 {
            let y = &mut y[..done_cols];
            for group in 0..rows / STREAMS {
                self.add_rows::<STREAMS>(group * STREAMS, y);
            }
            for row in rows - rows % STREAMS..rows {
                self.add_rows::<1>(row, y);
            }
        } else if done_rows > 0 {
            let (groups, rest) = y.as_chunks_mut::<STREAMS>();
            for (group, y) in groups.iter_mut().enumerate() {
                self.add_dots(group * STREAMS, y);
            }
            for (col, y) in (cols - rest.len()..).zip(rest) {
                *y += self.dot(col);
            }
        }
        for (col, y) in y.iter_mut().enumerate().skip(if done_rows == rows { done_cols } else { 0 }) {
            let rest = if col < done_cols { done_rows..rows } else { 0..rows };
            // SAFETY: the element is inside `b`.
            let terms = rest.map(|row| self.x[row] * unsafe { self.format.read(self.at(row, col)) });
            // One chain has all these terms, so it would lose more than the lanes of a vector do.
            *y += terms.map(f64::from).sum::<f64>() as f32;
        }
    }

    #[inline(always)]
    fn at(self, row: usize, col: usize) -> *const u8 {
        let [down, across] = self.b.strides();
        self.b.bytes().as_ptr().wrapping_add((row * down + col * across) * self.format.size())
    }

    /// # Safety
    /// A vector's elements of `b` must lie next to each other from this one on.
    #[inline(always)]
    unsafe fn read(self, row: usize, col: usize) -> Vector<f32, S> {
        // SAFETY: the caller's promise.
        Vector::of_floats(self.simd, unsafe { self.simd.read_floats(self.format, self.at(row, col)) })
    }

    /// Adds `N` contiguous rows from `first` on to the whole vectors of `y`.
    #[inline(always)]
    fn add_rows<const N: usize>(self, first: usize, y: &mut [f32]) {
        let (simd, x) = (self.simd, &self.x[first..first + N]);
        for (vector, y) in y.chunks_exact_mut(S::LANES).enumerate() {
            let mut sum = simd.splat(0.0_f32);
            for (row, &x) in (first..).zip(x) {
                // SAFETY: `x` and `y` have this row and these columns, so `b` has.
                let b = unsafe { self.read(row, vector * S::LANES) };
                sum = simd.splat(x).mul_add(b, sum);
            }
            simd.store(y, sum + simd.load(y));
        }
    }

    /// The product of the whole vectors of `x` with one contiguous column.
    #[inline(always)]
    fn dot(self, col: usize) -> f32 {
        let simd = self.simd;
        // Four sums take turns, to hide the latency of each step.
        let mut sums = [simd.splat(0.0_f32); 4];
        for (vector, x) in self.x.chunks_exact(S::LANES).enumerate() {
            // SAFETY: `x` and `y` have these rows and this column, so `b` has.
            let b = unsafe { self.read(vector * S::LANES, col) };
            sums = [sums[1], sums[2], sums[3], simd.load(x).mul_add(b, sums[0])];
        }
        ((sums[0] + sums[1]) + (sums[2] + sums[3])).sum()
    }

    /// Adds the products of the whole vectors of `x` with `N` contiguous columns from `first` on.
    #[inline(always)]
    fn add_dots<const N: usize>(self, first: usize, y: &mut [f32; N]) {
        let simd = self.simd;
        let mut sums = [simd.splat(0.0_f32); N];
        for (vector, x) in self.x.chunks_exact(S::LANES).enumerate() {
            for (col, sum) in (first..).zip(&mut sums) {
                // SAFETY: `x` and `y` have these rows and this column, so `b` has.
                let b = unsafe { self.read(vector * S::LANES, col) };
                *sum = simd.load(x).mul_add(b, *sum);
            }
        }
        for (y, sum) in y.iter_mut().zip(sums) {
            *y += sum.sum();
        }
    }
}
