//! What the kernels' tests share.

use opweave::kernel::Pool;

use super::simd::Backend;
use super::{Cpu, Images, Window};

/// Runs `test` with every backend, and with one thread and with three.
pub(super) fn on_every_cpu(test: impl Fn(Cpu<'_>)) {
    let (serial, parallel) = (Pool::serial(), Pool::new(3).unwrap());
    Backend::all().for_each(|backend| test(Cpu { backend, ..Cpu::new(&parallel) }));
    test(Cpu::new(&serial));
}

/// Repeatable values between -1 and 1.
pub(super) fn random(seed: u32, len: usize) -> Vec<f32> {
    let mut state = seed.wrapping_mul(0x9e37_79b9);
    let next = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 8) as f32 / (1 << 23) as f32 - 1.0
    };
    std::iter::repeat_with(next).take(len).collect()
}

/// Memory that spoils any result computed from it.
pub(super) fn poisoned(len: usize) -> Vec<f32> {
    vec![f32::NAN; len]
}

/// What [`mark`] adds to the element at `position`.
pub(super) fn mark_of(position: usize) -> f64 {
    (1 + position % 7) as f64 / 4.0
}

/// An epilogue that shows if an element is missed, misplaced or seen twice.
pub(super) fn mark(first: usize, stride: usize, rows: &mut dyn Iterator<Item = &mut [f32]>) {
    for (i, row) in rows.enumerate() {
        row.iter_mut()
            .zip(first + i * stride..)
            .for_each(|(value, position)| *value += mark_of(position) as f32);
    }
}

/// Compares to within `tolerance` of the largest finite value wanted. NaN must meet NaN.
#[track_caller]
pub(super) fn assert_close(got: &[f32], want: &[f64], tolerance: f64, case: impl std::fmt::Debug) {
    assert_eq!(got.len(), want.len(), "{case:?}");
    let scale = want.iter().filter(|want| want.is_finite()).fold(0.0, |scale, want| want.abs().max(scale));
    for (i, (&got, &want)) in got.iter().zip(want).enumerate() {
        let got = f64::from(got);
        let close = got == want || (got - want).abs() <= tolerance * scale || got.is_nan() && want.is_nan();
        assert!(close, "element {i} is {got}, not {want}, in {case:?}");
    }
}

/// The taps of an output pixel that are inside the image, each with the input pixel that it reads.
pub(super) fn sources(
    window: &Window,
    images: &Images,
    pixel: usize,
) -> impl Iterator<Item = (usize, usize)> {
    let Images { input, output: [height, width], pads, .. } = *images;
    let (image, at) = (pixel / width / height, [pixel / width % height, pixel % width]);
    let along = move |axis: usize, tap: usize| {
        let padded = at[axis] * window.strides[axis] + tap * window.dilations[axis];
        padded.checked_sub(pads[axis]).filter(|&position| position < input[axis])
    };
    (0..window.taps()).filter_map(move |tap| {
        let (row, col) = (along(0, tap / window.size[1])?, along(1, tap % window.size[1])?);
        Some((tap, (image * input[0] + row) * input[1] + col))
    })
}

pub(super) fn softmax_of(row: Vec<f64>) -> Vec<f64> {
    let top = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let sum: f64 = row.iter().map(|x| (x - top).exp()).sum();
    row.iter().map(|x| (x - top).exp() / sum).collect()
}
