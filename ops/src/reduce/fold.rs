//! The loops that fold lanes to single values. The order of operations does not depend on the threads.

use opweave::kernel::{Backend, Vector, dispatch};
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

/// How two numbers are folded into one.
pub(super) trait Combine {
    /// The number that changes no other. For integers it saturates.
    const NEUTRAL: f64;

    fn numbers<T: Number>(a: T, b: T) -> T;
    fn vectors<T: Number, S: Simd>(a: Vector<T, S>, b: Vector<T, S>) -> Vector<T, S>;

    #[inline(always)]
    fn start<T: Number>() -> T {
        T::of(Self::NEUTRAL)
    }
}

macro_rules! combinations {
    ($($name:ident: $neutral:expr, $numbers:path, $vectors:path;)+) => {$(
        pub(super) struct $name;

        impl Combine for $name {
            const NEUTRAL: f64 = $neutral;

            #[inline(always)]
            fn numbers<T: Number>(a: T, b: T) -> T {
                $numbers(a, b)
            }

            #[inline(always)]
            fn vectors<T: Number, S: Simd>(a: Vector<T, S>, b: Vector<T, S>) -> Vector<T, S> {
                $vectors(a, b)
            }
        }
    )+};
}

combinations! {
    Total: 0.0, Arith::wrapping_add, std::ops::Add::add;
    Product: 1.0, Arith::wrapping_mul, std::ops::Mul::mul;
    Greatest: f64::NEG_INFINITY, Arith::maximum, Vector::maximum;
    Least: f64::INFINITY, Arith::minimum, Vector::minimum;
}

/// Folds each lane of `x` into an element of `y`.
pub(super) fn fold<T: Number, C: Combine>(pool: &Pool, lanes: Lanes, x: &[T], y: &mut [T]) {
    let Lanes { len, inner, .. } = lanes;
    if x.is_empty() {
        return y.fill(C::start());
    }
    let least = if inner == 1 { 1 } else { inner.min(TILE / 4) };
    let per_task = (GRAIN / len).max(least);
    pool.for_each(y.chunks_mut(per_task).enumerate(), |(task, run)| {
        let first = task * per_task;
        if inner > 1 {
            return columns::<T, C>(lanes, x, first, run);
        }
        let x = &x[first * len..][..run.len() * len];
        if len > GRAIN { run[0] = long_row::<T, C>(pool, x) } else { rows::<T, C>(x, len, run) }
    });
}

/// Runs `work` with the widest vector instructions if `T` is `f32`, the one type worth their build time.
#[inline(always)]
pub(super) fn vectorize_f32<T: Number>(work: impl FnOnce()) {
    if const { matches!(T::DATA_TYPE, DataType::F32) } { vectorize(work) } else { work() }
}

fn long_row<T: Number, C: Combine>(pool: &Pool, row: &[T]) -> T {
    let mut parts = [C::start(); PARTS];
    if row.len() <= GRAIN {
        rows::<T, C>(row, row.len(), &mut parts[..1]);
        return parts[0];
    }
    let chunks = row.chunks(row.len().div_ceil(PARTS));
    pool.for_each(parts.iter_mut().zip(chunks), |(part, chunk)| *part = long_row::<T, C>(pool, chunk));
    parts.into_iter().fold(C::start(), C::numbers)
}

fn rows<T: Number, C: Combine>(x: &[T], len: usize, y: &mut [T]) {
    let rows = y.iter_mut().zip(x.chunks_exact(len));
    // The order does not matter to integers, so the compiler vectorises their loop by itself.
    if const { !T::DATA_TYPE.is_float() } {
        vectorize(
            #[inline(always)]
            || fold_each::<T, C>(rows),
        );
    } else if len < LEAST_LEN {
        fold_each::<T, C>(rows);
    } else {
        dispatch!(Backend::current(), |simd| {
            for (y, row) in rows {
                *y = T::narrow(simd.fold(
                    row,
                    C::start(),
                    |x| x,
                    #[inline(always)]
                    |a, b| C::vectors(a, b),
                ));
            }
        });
    }
}

#[inline(always)]
fn fold_each<'a, T: Number, C: Combine>(rows: impl Iterator<Item = (&'a mut T, &'a [T])>) {
    for (y, row) in rows {
        let mut total = C::start();
        for &x in row {
            total = C::numbers(total, x);
        }
        *y = total;
    }
}

/// Folds the lanes from number `first` on, which lie side by side.
fn columns<T: Number, C: Combine>(
    Lanes { len, inner, .. }: Lanes,
    x: &[T],
    mut first: usize,
    mut y: &mut [T],
) {
    while !y.is_empty() {
        let (plane, column) = (first / inner, first % inner);
        let (tile, rest) = y.split_at_mut(y.len().min(inner - column).min(TILE));
        fold_tile::<T, C>(&x[plane * len * inner..][column..len * inner], inner, tile);
        first += tile.len();
        y = rest;
    }
}

/// Folds the first columns of a matrix whose rows are `stride` apart.
fn fold_tile<T: Number, C: Combine>(x: &[T], stride: usize, y: &mut [T]) {
    y.fill(C::start());
    let rows = x.len().div_ceil(stride);
    if rows > MOST_ROWS {
        let part = &mut [C::start(); TILE][..y.len()];
        for x in x.chunks(rows.div_ceil(PARTS).max(MOST_ROWS) * stride) {
            fold_tile::<T, C>(x, stride, part);
            for (y, &part) in y.iter_mut().zip(&*part) {
                *y = C::numbers(*y, part);
            }
        }
        return;
    }
    vectorize_f32::<T>(
        #[inline(always)]
        move || {
            for row in x.chunks(stride) {
                for (y, &x) in y.iter_mut().zip(row) {
                    *y = C::numbers(*y, x);
                }
            }
        },
    );
}
