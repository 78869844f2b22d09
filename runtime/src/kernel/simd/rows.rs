//! The loops along a row: the one reduction, and the one map.

#![expect(
    clippy::redundant_closure,
    reason = "a call through a reference is not always inlined, and such a closure is"
)]

use std::ops::Range;

use super::{Simd, Vector};
use crate::kernel::{Arith, Number};

/// Running values that are kept side by side, to hide the latency of each step.
const CHAINS: usize = 4;
/// Vectors that a chain sums before they join a total in `f64`, which keeps the error of a long row small.
const RUN: usize = 64;
/// Terms that are multiplied by this have no sum that overflows.
const SHRINK: f64 = 1.0 / (1_u64 << 40) as f64;

/// The positions of a vector's elements in a row: as many as it has lanes or, at the end, fewer.
///
/// Only this module makes one, and it lies inside the range that a loop was given. So rows that were checked to be
/// that long are read with no further check.
#[derive(Clone, Copy)]
struct Place {
    start: usize,
    len: usize,
}

/// Rows of one length.
#[derive(Clone, Copy)]
struct Rows<'a, T, const N: usize>([&'a [T]; N]);

impl<'a, T: Number, const N: usize> Rows<'a, T, N> {
    #[inline(always)]
    fn new(rows: [&'a [T]; N], len: usize) -> Self {
        for row in rows {
            assert!(
                row.len() == len,
                "the rows must be equally long, but have {} and {len} elements",
                row.len()
            );
        }
        Self(rows)
    }

    /// # Safety
    /// The place must be within the length that the rows were checked to have.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the vectors in registers")]
    unsafe fn load<S: Simd>(self, simd: S, Place { start, len }: Place) -> [Vector<T::Acc, S>; N] {
        let mut vectors = [simd.splat(<T::Acc>::ZERO); N];
        for i in 0..N {
            // SAFETY: the caller's promise.
            vectors[i] = simd.load(unsafe { self.0[i].get_unchecked(start..start + len) });
        }
        vectors
    }
}

/// Reduces the elements of `range`, into every lane. `step` takes in those at a place, and `combine` joins two running values.
///
/// `step` is called from only two places, so that an author's closure within it is worth inlining. A long step has no
/// need of chains, and has a use for their registers.
#[inline(always)]
fn reduce<A: Number, S: Simd, const HAS_CHAINS: bool>(
    simd: S,
    range: Range<usize>,
    start: A,
    mut step: impl FnMut(Vector<A, S>, Place) -> Vector<A, S>,
    combine: impl Fn(Vector<A, S>, Vector<A, S>) -> Vector<A, S>,
) -> Vector<A, S> {
    let mut chains = [simd.splat(start); CHAINS];
    let whole = range.len() / S::LANES;
    for vector in 0..whole {
        // The chains take turns. Were they indexed, they would stay in registers only if the loop were unrolled.
        let [a, b, c, d] = chains;
        let next = step(a, Place { start: range.start + vector * S::LANES, len: S::LANES });
        chains = if HAS_CHAINS { [b, c, d, next] } else { [next, b, c, d] };
    }
    let [mut a, b, c, d] = chains;
    let len = range.len() % S::LANES;
    if len > 0 {
        // The spare lanes hold whatever `step` makes of zero.
        a = step(a, Place { start: range.end - len, len }).first(len, a);
    }
    if HAS_CHAINS {
        a = combine(combine(a, b), combine(c, d));
    }
    a.reduce_to_every_lane(combine)
}

/// The sum of the terms that `step` adds. For floats it is divided by `divisor`, and for integers it wraps.
#[inline(always)]
fn total<A: Number, S: Simd, const HAS_CHAINS: bool>(
    simd: S,
    len: usize,
    divisor: f64,
    mut step: impl FnMut(Vector<A, S>, Place) -> Vector<A, S>,
) -> A {
    let chains = if HAS_CHAINS { CHAINS } else { 1 };
    let run = if const { A::DATA_TYPE.is_float() } { RUN * chains * S::LANES } else { len };
    let mut total = 0.0;
    let mut start = 0;
    loop {
        let end = len.min(start + run);
        let sum = reduce::<A, S, HAS_CHAINS>(
            simd,
            start..end,
            A::ZERO,
            #[inline(always)]
            |sum, place| step(sum, place),
            #[inline(always)]
            |a, b| a + b,
        )
        .as_slice()[0];
        if len <= run {
            // A short row waits for this step, so it is kept as brief as can be.
            return if divisor == 1.0 { sum } else { sum / A::of(divisor) };
        }
        total += sum.to_f64();
        if end == len {
            return A::of(total / divisor);
        }
        start = end;
    }
}

/// The sum of a term of each position. For floats it is divided by `divisor`, and overflows only if a term or the
/// result does.
#[inline(always)]
pub(super) fn sum<T: Number, S: Simd, const N: usize>(
    simd: S,
    rows: [&[T]; N],
    divisor: usize,
    term: impl Fn([Vector<T::Acc, S>; N]) -> Vector<T::Acc, S>,
) -> T::Acc {
    let len = rows[0].len();
    let rows = Rows::new(rows, len);
    let mut scale = 1.0;
    loop {
        let factor = simd.splat(<T::Acc>::of(scale));
        let sum = total::<_, S, true>(
            simd,
            len,
            divisor as i64 as f64 * scale,
            #[inline(always)]
            // SAFETY: the place is below `len`.
            |sum, place| term(unsafe { rows.load(simd, place) }).mul_add(factor, sum),
        );
        if const { !T::DATA_TYPE.is_float() } || sum.abs() <= <T::Acc>::HIGHEST || scale == SHRINK {
            return sum;
        }
        std::hint::cold_path();
        scale = SHRINK;
    }
}

#[inline(always)]
pub(super) fn fold<T: Number, S: Simd>(
    simd: S,
    row: &[T],
    start: T::Acc,
    map: impl Fn(Vector<T::Acc, S>) -> Vector<T::Acc, S>,
    combine: impl Fn(Vector<T::Acc, S>, Vector<T::Acc, S>) -> Vector<T::Acc, S>,
) -> Vector<T::Acc, S> {
    let rows = Rows::new([row], row.len());
    reduce::<_, S, true>(
        simd,
        0..row.len(),
        start,
        #[inline(always)]
        // SAFETY: the place is inside the row.
        |so_far, place| combine(so_far, map(unsafe { rows.load(simd, place) }[0])),
        #[inline(always)]
        |a, b| combine(a, b),
    )
}

#[inline(always)]
pub(super) fn update_and_sum<T: Number, S: Simd>(
    simd: S,
    row: &mut [T],
    map: impl Fn(Vector<T::Acc, S>) -> Vector<T::Acc, S>,
) -> T::Acc {
    total::<_, S, false>(
        simd,
        row.len(),
        1.0,
        #[inline(always)]
        |sum, Place { start, len }| {
            // SAFETY: the place is inside the row.
            let elements = unsafe { row.get_unchecked_mut(start..start + len) };
            let mapped = map(simd.load(elements));
            simd.store(elements, mapped);
            sum + mapped
        },
    )
}

/// Replaces each vector of `row` by what `map` makes of it and of the others' vectors at the same place.
#[inline(always)]
pub(super) fn update<T: Number, U: Number, S: Simd, const N: usize>(
    simd: S,
    row: &mut [T],
    others: [&[U]; N],
    map: impl Fn(Vector<T::Acc, S>, [Vector<U::Acc, S>; N]) -> Vector<T::Acc, S>,
) {
    let end = row.len();
    let others = Rows::new(others, end);
    let mut step = {
        #[inline(always)]
        |place @ Place { start, len }| {
            // SAFETY: the place is inside the row, and the others are as long.
            let (elements, others) =
                unsafe { (row.get_unchecked_mut(start..start + len), others.load(simd, place)) };
            simd.store(elements, map(simd.load(elements), others));
        }
    };
    for vector in 0..end / S::LANES {
        step(Place { start: vector * S::LANES, len: S::LANES });
    }
    let len = end % S::LANES;
    if len > 0 {
        step(Place { start: end - len, len });
    }
}
