//! Helpers for the tests of kernels, with the feature `testing`.

use super::tiles::Cpu;
use super::{Backend, Pool};

/// Runs `test` with every backend, and with one thread and with three.
pub fn on_every_cpu(test: impl Fn(Cpu<'_>)) {
    let (serial, parallel) = (Pool::serial(), Pool::new(3).expect("three threads are allowed"));
    for backend in Backend::all() {
        test(Cpu { backend, pool: &parallel });
    }
    test(Cpu::new(&serial));
}

/// Repeatable values between -1 and 1.
pub fn random(seed: u32, len: usize) -> Vec<f32> {
    let mut state = seed.wrapping_mul(0x9e37_79b9);
    let next = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 8) as f32 / (1 << 23) as f32 - 1.0
    };
    std::iter::repeat_with(next).take(len).collect()
}

/// Memory that spoils any result computed from it.
pub fn poisoned(len: usize) -> Vec<f32> {
    vec![f32::NAN; len]
}

/// What [`mark`] adds to the element at `position`.
pub fn mark_of(position: usize) -> f64 {
    (1 + position % 7) as f64 / 4.0
}

/// An epilogue that shows if an element is missed, misplaced or seen twice.
pub fn mark(first: usize, stride: usize, rows: &mut dyn Iterator<Item = &mut [f32]>) {
    for (i, row) in rows.enumerate() {
        row.iter_mut()
            .zip(first + i * stride..)
            .for_each(|(value, position)| *value += mark_of(position) as f32);
    }
}

/// Compares to within `tolerance` of the largest finite value wanted. NaN must meet NaN.
#[track_caller]
pub fn assert_close(got: &[f32], want: &[f64], tolerance: f64, case: impl std::fmt::Debug) {
    assert_eq!(got.len(), want.len(), "{case:?}");
    let scale = want.iter().filter(|want| want.is_finite()).fold(0.0, |scale, want| want.abs().max(scale));
    for (i, (&got, &want)) in got.iter().zip(want).enumerate() {
        let got = f64::from(got);
        let close = got == want || (got - want).abs() <= tolerance * scale || got.is_nan() && want.is_nan();
        assert!(close, "element {i} is {got}, not {want}, in {case:?}");
    }
}
