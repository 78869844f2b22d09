//! Calls for the self-test, where it would not guess a valid one.

use super::fourier::{DftV17, Fft};
use super::window::HammingWindowV17;
use super::*;

crate::sampling::samples! {
    dft:
        Dft::default() => random([2, 5, 2]),
        Dft { inverse: false, onesided: true } => random([3, 2, 1]).input([4_i64]).input([0_i64]),
        Dft { inverse: true, onesided: true } => random([1, 3, 2]);
    dft_v17: DftV17::default() => random([1, 3, 2, 1]);
    stft: Stft::default() => random([2, 7, 1]).input([2_i64]).random([4]);
    fft: Fft { inverse: false } => random([2, 6, 2]), Fft { inverse: true } => random([0, 2]);
    hann: HannWindow::default() => input([5_i64]);
    hamming: HammingWindow::default() => input([5_i64]);
    hamming_v17: HammingWindowV17::default() => input([5]);
    blackman: BlackmanWindow { periodic: false, ..BlackmanWindow::default() } => input([1_i64]);
    mel: MelWeightMatrix::default() => input([4]).input([16]).input([8000]).input([0_f32]).input([4000_f32]);
}
