//! The loops that fold lanes to single values. The order of operations does not depend on the threads.

use opweave::kernel::{Backend, dispatch};
use opweave::prelude::*;

use super::lanes::Lanes;

/// Elements that are worth a task.
const GRAIN: usize = 1 << 15;
/// A shorter row is not worth a vector.
const LEAST_LEN: usize = 8;
/// A long row is folded in this many parts, which threads share and which keep a sum's error small.
const PARTS: usize = 16;
/// Columns whose running values stay in the first-level cache.
const TILE: usize = 1024;
/// Columns that are longer than this are folded in parts too.
const MOST_ROWS: usize = 256;

/// Folds each lane of `x` into an element of `y`. `start` must be neutral to `combine`.
pub(super) fn fold<T: Number>(
    pool: &Pool,
    lanes: Lanes,
    x: &[T],
    y: &mut [T],
    start: T,
    combine: impl Fn(T, T) -> T + Copy + Sync,
) {
    let Lanes { len, inner, .. } = lanes;
    if x.is_empty() {
        return y.fill(start);
    }
    let least = if inner == 1 { 1 } else { inner.min(TILE / 4) };
    let per_task = (GRAIN / len).max(least);
    pool.for_each(y.chunks_mut(per_task).enumerate(), |(task, run)| {
        let first = task * per_task;
        if inner > 1 {
            return columns(lanes, x, first, run, start, combine);
        }
        let x = &x[first * len..][..run.len() * len];
        if len > GRAIN {
            run[0] = long_row(pool, x, start, combine)
        } else {
            rows(x, len, run, start, combine)
        }
    });
}

/// Runs `work` with the widest vector instructions if `T` is `f32`, the one type worth their build time.
#[inline(always)]
pub(super) fn vectorize_f32<T: Number>(work: impl FnOnce()) {
    if const { matches!(T::DATA_TYPE, DataType::F32) } { vectorize(work) } else { work() }
}

fn long_row<T: Number>(pool: &Pool, row: &[T], start: T, combine: impl Fn(T, T) -> T + Copy + Sync) -> T {
    let mut parts = [start; PARTS];
    if row.len() <= GRAIN {
        rows(row, row.len(), &mut parts[..1], start, combine);
        return parts[0];
    }
    let chunks = row.chunks(row.len().div_ceil(PARTS));
    pool.for_each(parts.iter_mut().zip(chunks), |(part, chunk)| {
        *part = long_row(pool, chunk, start, combine)
    });
    parts.into_iter().fold(start, combine)
}

fn rows<T: Number>(x: &[T], len: usize, y: &mut [T], start: T, combine: impl Fn(T, T) -> T + Copy) {
    let rows = y.iter_mut().zip(x.chunks_exact(len));
    if len < LEAST_LEN {
        for (y, row) in rows {
            *y = row.iter().copied().fold(start, combine);
        }
        return;
    }
    dispatch!(Backend::current(), |simd| {
        for (y, row) in rows {
            *y = T::narrow(simd.fold(
                row,
                start.widen(),
                |x| x,
                #[inline(always)]
                |a, b| a.zip(b, |a, b| combine(T::narrow(a), T::narrow(b)).widen()),
            ));
        }
    });
}

/// Folds the lanes from number `first` on, which lie side by side.
fn columns<T: Number>(
    Lanes { len, inner, .. }: Lanes,
    x: &[T],
    mut first: usize,
    mut y: &mut [T],
    start: T,
    combine: impl Fn(T, T) -> T + Copy,
) {
    while !y.is_empty() {
        let (plane, column) = (first / inner, first % inner);
        let (tile, rest) = y.split_at_mut(y.len().min(inner - column).min(TILE));
        fold_tile(&x[plane * len * inner..][column..len * inner], inner, tile, start, combine);
        first += tile.len();
        y = rest;
    }
}

/// Folds the first columns of a matrix whose rows are `stride` apart.
fn fold_tile<T: Number>(x: &[T], stride: usize, y: &mut [T], start: T, combine: impl Fn(T, T) -> T + Copy) {
    y.fill(start);
    let rows = x.len().div_ceil(stride);
    if rows > MOST_ROWS {
        let part = &mut [start; TILE][..y.len()];
        for x in x.chunks(rows.div_ceil(PARTS).max(MOST_ROWS) * stride) {
            fold_tile(x, stride, part, start, combine);
            for (y, &part) in y.iter_mut().zip(&*part) {
                *y = combine(*y, part);
            }
        }
        return;
    }
    vectorize_f32::<T>(
        #[inline(always)]
        move || {
            for row in x.chunks(stride) {
                for (y, &x) in y.iter_mut().zip(row) {
                    *y = combine(*y, x);
                }
            }
        },
    );
}
