//! Sums and means. A mean never overflows, and a sum of `f32` only if its result does.

use opweave::prelude::*;

use super::lanes::Lanes;

/// Writes the sum of each lane. Integers wrap.
pub(super) fn sums<T: Number>(pool: &Pool, lanes: Lanes, x: &[T], y: &mut [T]) {
    lanes.reduce(pool, x, y, 0.0, Arith::wrapping_add);
    redo_overflows(lanes, x, y, 1);
}

/// Writes the mean of each lane. That of integers is rounded towards zero.
pub(crate) fn means<T: Number>(pool: &Pool, lanes: Lanes, x: &[T], y: &mut [T]) {
    if !T::DATA_TYPE.is_float() {
        return integer_means(lanes, x, y);
    }
    lanes.reduce(pool, x, y, 0.0, Arith::wrapping_add);
    for total in &mut *y {
        *total /= T::of(lanes.len);
    }
    redo_overflows(lanes, x, y, lanes.len);
}

/// Computes in `f64` each result that is not finite, since the order of the additions may be all that made it so.
fn redo_overflows<T: Number>(lanes: Lanes, x: &[T], y: &mut [T], divisor: usize) {
    if y.iter().fold(true, |all, y| all & y.to_f64().is_finite()) {
        return;
    }
    for (y, lane) in y.iter_mut().zip(lanes.iter()) {
        if !y.to_f64().is_finite() {
            *y = T::of(lane.map(|at| x[at].to_f64() / divisor as f64).sum::<f64>());
        }
    }
}

fn integer_means<T: Number>(lanes: Lanes, x: &[T], y: &mut [T]) {
    let is_signed = T::DATA_TYPE.is_signed_int();
    let exact = |x: T| if is_signed { i128::from(x.cast::<i64>()) } else { i128::from(x.cast::<u64>()) };
    y.fill(T::ZERO);
    for (y, lane) in y.iter_mut().zip(lanes.iter()) {
        let mean = lane.map(|at| exact(x[at])).sum::<i128>() / lanes.len as i128;
        *y = if is_signed { T::of(mean as i64) } else { T::of(mean as u64) };
    }
}
