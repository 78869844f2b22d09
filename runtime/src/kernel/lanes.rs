//! Reduces the lanes of a tensor to single values. The order of operations does not depend on the threads.

use super::{Backend, Number, Pool, Simd, dispatch, vectorize};
use crate::tensor::DataType;

/// Elements that are worth a task.
const GRAIN: usize = 1 << 15;
/// A shorter row is not worth a vector.
const LEAST_LEN: usize = 8;
/// A long row is folded in this many parts, which threads share and which keep a sum's error small.
const PARTS: usize = 16;
/// The running values of a row of `f64`.
const SIDE_BY_SIDE: usize = 32;
/// Rows whose results are rounded together.
const BATCH: usize = 64;
/// Columns whose running values stay in the first-level cache.
const TILE: usize = 1024;
/// Columns that are longer than this are folded in parts too.
const MOST_ROWS: usize = 256;

/// Reduces the middle axis of `x`, whose shape is `[_, len, inner]`, into `y`, on all threads.
///
/// `combine` must be associative and commutative, and `identity` must change nothing that it is combined with. Mark the
/// closure `#[inline(always)]`, so that it is vectorised. The form `reduction` of `#[op]` writes this call.
///
/// # Panics
/// Unless `x` has `len` elements for each of `y`, and `inner` divides those.
pub fn reduce_lanes<T: Number>(
    pool: &Pool,
    x: &[T],
    [len, inner]: [usize; 2],
    y: &mut [T],
    identity: T::Acc,
    combine: impl Fn(T::Acc, T::Acc) -> T::Acc + Sync + Copy,
) {
    assert!(
        Some(x.len()) == y.len().checked_mul(len),
        "{} lanes of {len} are not {} elements",
        y.len(),
        x.len()
    );
    if x.is_empty() {
        return y.fill(T::narrow(identity));
    }
    let fold = Fold { identity, combine };
    let least = if inner == 1 { 1 } else { inner.min(TILE / 4) };
    let per_task = (GRAIN / len).max(least);
    pool.for_each(y.chunks_mut(per_task).enumerate(), |(task, run)| {
        let first = task * per_task;
        if inner > 1 {
            return fold.columns([len, inner], x, first, run);
        }
        let x = &x[first * len..][..run.len() * len];
        if len > GRAIN {
            run[0] = T::narrow(fold.long_row(pool, x));
            return;
        }
        let mut totals = [identity; BATCH];
        for (y, x) in run.chunks_mut(BATCH).zip(x.chunks(BATCH * len)) {
            fold.rows(x, len, &mut totals[..y.len()]);
            for (y, &total) in y.iter_mut().zip(&totals) {
                *y = T::narrow(total);
            }
        }
    });
}

#[derive(Clone, Copy)]
struct Fold<A, F> {
    identity: A,
    combine: F,
}

impl<A: Number, F: Fn(A, A) -> A + Sync + Copy> Fold<A, F> {
    fn long_row<T: Number<Acc = A>>(self, pool: &Pool, row: &[T]) -> A {
        let mut parts = [self.identity; PARTS];
        if row.len() <= GRAIN {
            self.rows(row, row.len(), &mut parts[..1]);
            return parts[0];
        }
        let chunks = row.chunks(row.len().div_ceil(PARTS));
        let count = chunks.len();
        pool.for_each(parts.iter_mut().zip(chunks), |(part, chunk)| *part = self.long_row(pool, chunk));
        parts[1..count].iter().copied().fold(parts[0], self.combine)
    }

    fn rows<T: Number<Acc = A>>(self, x: &[T], len: usize, totals: &mut [A]) {
        let rows = totals.iter_mut().zip(x.chunks_exact(len));
        // The order does not matter to integers, so the compiler vectorises their loop by itself.
        if const { !T::DATA_TYPE.is_float() } {
            vectorize(
                #[inline(always)]
                || self.fold_each(rows),
            );
        } else if len < LEAST_LEN {
            self.fold_each(rows);
        } else if const { matches!(A::DATA_TYPE, DataType::F64) } {
            vectorize(
                #[inline(always)]
                || self.fold_side_by_side(rows),
            );
        } else {
            dispatch!(Backend::current(), |simd| {
                for (total, row) in rows {
                    *total = simd.fold(
                        row,
                        self.identity,
                        |x| x,
                        #[inline(always)]
                        |a, b| a.zip(b, self.combine),
                    );
                }
            });
        }
    }

    #[inline(always)]
    fn fold_each<'a, T: Number<Acc = A>>(self, rows: impl Iterator<Item = (&'a mut A, &'a [T])>) {
        for (result, row) in rows {
            let mut total = self.identity;
            for &x in row {
                total = (self.combine)(total, x.widen());
            }
            *result = total;
        }
    }

    /// A vector of `f64` is two registers, which the compiler takes apart for `zip`. It does better with a plain array.
    #[inline(always)]
    fn fold_side_by_side<'a, T: Number<Acc = A>>(self, rows: impl Iterator<Item = (&'a mut A, &'a [T])>) {
        for (result, row) in rows {
            let (runs, rest) = row.as_chunks::<SIDE_BY_SIDE>();
            let (groups, rest) = rest.as_chunks::<LEAST_LEN>();
            let mut totals = self.fold_groups([self.identity; LEAST_LEN], groups);
            if !runs.is_empty() {
                let wide = self.fold_groups([self.identity; SIDE_BY_SIDE], runs);
                // Seeing that two lanes are left in the end, the compiler would use vectors of two all along.
                totals = self.fold_totals(totals, std::hint::black_box(&wide).as_chunks().0);
            }
            let [low, high] = self.fold_totals([self.identity; 2], totals.as_chunks().0);
            *result =
                rest.iter().fold((self.combine)(low, high), |total, x| (self.combine)(total, x.widen()));
        }
    }

    /// Takes each group into the totals, position by position.
    #[inline(always)]
    fn fold_groups<T: Number<Acc = A>, const N: usize>(
        self,
        mut totals: [A; N],
        groups: &[[T; N]],
    ) -> [A; N] {
        for group in groups {
            for i in 0..N {
                totals[i] = (self.combine)(totals[i], group[i].widen());
            }
        }
        totals
    }

    #[inline(always)]
    fn fold_totals<const N: usize>(self, mut totals: [A; N], groups: &[[A; N]]) -> [A; N] {
        for group in groups {
            for i in 0..N {
                totals[i] = (self.combine)(totals[i], group[i]);
            }
        }
        totals
    }

    /// Folds the lanes from number `first` on, which lie side by side.
    fn columns<T: Number<Acc = A>>(
        self,
        [len, inner]: [usize; 2],
        x: &[T],
        mut first: usize,
        mut y: &mut [T],
    ) {
        let mut totals = [self.identity; TILE];
        while !y.is_empty() {
            let (plane, column) = (first / inner, first % inner);
            let (tile, rest) = y.split_at_mut(y.len().min(inner - column).min(TILE));
            self.fold_tile(&x[plane * len * inner..][column..len * inner], inner, &mut totals[..tile.len()]);
            for (y, &total) in tile.iter_mut().zip(&totals) {
                *y = T::narrow(total);
            }
            first += tile.len();
            y = rest;
        }
    }

    /// Folds the first columns of a matrix whose rows are `stride` apart.
    fn fold_tile<T: Number<Acc = A>>(self, x: &[T], stride: usize, totals: &mut [A]) {
        totals.fill(self.identity);
        let rows = x.len().div_ceil(stride);
        if rows > MOST_ROWS {
            let part = &mut [self.identity; TILE][..totals.len()];
            for x in x.chunks(rows.div_ceil(PARTS).max(MOST_ROWS) * stride) {
                self.fold_tile(x, stride, part);
                for (total, &part) in totals.iter_mut().zip(&*part) {
                    *total = (self.combine)(*total, part);
                }
            }
            return;
        }
        let mut sweep = {
            #[inline(always)]
            move || {
                // With one row at a time, a maximum becomes a masked store, which is slow on some processors.
                let mut rows = x.chunks(stride);
                while let Some(upper) = rows.next() {
                    let Some(lower) = rows.next() else {
                        for (total, &x) in totals.iter_mut().zip(upper) {
                            *total = (self.combine)(*total, x.widen());
                        }
                        break;
                    };
                    for ((total, &a), &b) in totals.iter_mut().zip(upper).zip(lower) {
                        *total = (self.combine)((self.combine)(*total, a.widen()), b.widen());
                    }
                }
            }
        };
        // Only `f32` is worth the build time of every instruction set.
        if const { matches!(A::DATA_TYPE, DataType::F32) } { vectorize(sweep) } else { sweep() }
    }
}
