//! The loops of the reductions of `f32` whose kind an op has declared.

use crate::ir::ReductionKind;
use crate::kernel::{Backend, Simd, dispatch, vectorize};

/// A shorter row is not worth a vector.
const LEAST_LEN: usize = 8;

/// Reduces each row of `x` to an element of `y`.
pub(super) fn reduce(kind: ReductionKind, x: &[f32], width: usize, y: &mut [f32]) {
    match kind {
        ReductionKind::Max => extremes::<true>(x, width, y),
        ReductionKind::Min => extremes::<false>(x, width, y),
        _ => sum(x, width, kind == ReductionKind::Mean, y),
    }
}

fn extremes<const IS_MAX: bool>(x: &[f32], width: usize, y: &mut [f32]) {
    let start = if IS_MAX { f32::NEG_INFINITY } else { f32::INFINITY };
    dispatch!(Backend::current(), |simd| {
        for (y, row) in y.iter_mut().zip(x.chunks(width)) {
            *y = simd.fold(
                row,
                start,
                |x| x,
                #[inline(always)]
                |so_far, x| if IS_MAX { so_far.maximum(x) } else { so_far.minimum(x) },
            );
        }
    });
}

fn sum(x: &[f32], width: usize, is_mean: bool, y: &mut [f32]) {
    let rows = y.iter_mut().zip(x.chunks(width));
    if width < LEAST_LEN {
        let divisor = if is_mean { width as f64 } else { 1.0 };
        for (y, row) in rows {
            *y = (sum_exactly(row) / divisor) as f32;
        }
        return;
    }
    dispatch!(Backend::current(), |simd| {
        for (y, row) in rows {
            *y = if is_mean { simd.mean(row) } else { simd.sum(row) };
        }
    });
}

pub(super) fn sum_chunk(x: &[f32]) -> f64 {
    let sum = dispatch!(Backend::current(), |simd| simd.sum(x));
    // Another chunk, or the division of a mean, may bring the total back in range.
    if sum.is_finite() { sum.into() } else { sum_exactly(x) }
}

#[inline]
fn sum_exactly(x: &[f32]) -> f64 {
    x.iter().map(|&x| f64::from(x)).sum()
}

/// The sums are in `f64`, since they may run over every pixel of a batch.
pub(super) fn add_rows(x: &[f32], sums: &mut [f64]) {
    vectorize(
        #[inline(always)]
        move || {
            for row in x.chunks_exact(sums.len()) {
                for (sum, &x) in sums.iter_mut().zip(row) {
                    *sum += f64::from(x);
                }
            }
        },
    );
}
