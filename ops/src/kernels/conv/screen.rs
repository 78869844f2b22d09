//! Finds what Winograd's method would get wrong by more than rounding, and computes it as plain sums.
//!
//! The method mixes all the pixels of a patch, and relies on those outside an output's window to cancel. So its
//! error is a small share of the whole patch, where that of a plain sum is a share of the sum's own terms.

use std::ops::Range;

use opweave::kernel::product::{Matrix, add_product};
use opweave::kernel::tiles::{Tile, steps};
use opweave::kernel::{Backend, Simd, dispatch};

use super::Conv;
use crate::kernels::add_to;

const TAPS: usize = 9;
/// Input channels whose taps are handled at once.
const INPUTS: usize = 64;

/// Weights up to this size leave room for the transform.
const LARGEST_WEIGHT: f32 = 1e30;
/// An input channel counts as if it had a weight this large, so that one which no output reads is watched too.
const LEAST_GAIN: f32 = 1e-9;
/// The energies at which nothing overflows in the transforms, and the energy itself does not underflow.
const ENERGIES: Range<f32> = 1e-30..1e30;
/// How many times a window's energy its patch may have. Were all pixels alike, that would be 4 at most.
const MOST_CONTRAST: f32 = 256.0;
/// The share of its patch's energy that one pixel may have.
const MOST_SHARE: f32 = 0.99;

/// Whether the method may be used with these weights, which have a row for each output channel.
pub(super) fn admits(backend: Backend, weights: Matrix<'_>) -> bool {
    let mut buffer = [0.0; INPUTS * TAPS];
    for output in 0..weights.rows() {
        let mut survey = Survey { zeros: 0, largest: 0, total: 0.0, unit: f64::INFINITY };
        for cols in steps(0..weights.cols(), buffer.len()) {
            survey.add(backend, read(backend, weights, output, cols, &mut buffer));
        }
        let is_unused = survey.zeros == weights.cols();
        // Such an output ignores part of its window, as in a masked or a block-diagonal filter.
        let is_sparse = survey.zeros > weights.cols() / 4;
        if !is_unused && (is_sparse || survey.is_exact() || survey.largest > LARGEST_WEIGHT.to_bits()) {
            return false;
        }
    }
    true
}

/// What is known of the weights of one output.
struct Survey {
    zeros: usize,
    /// The [`magnitude`] of the largest.
    largest: u32,
    /// The sum of their magnitudes, and the greatest power of two that divides them all. Both stop once
    /// [`is_exact`](Self::is_exact) fails, which for trained weights is almost at once.
    total: f64,
    unit: f64,
}

impl Survey {
    fn add(&mut self, backend: Backend, weights: &[f32]) {
        dispatch!(backend, |_simd| {
            let mut zeros = 0_u32;
            let mut largest = self.largest;
            for &weight in weights {
                zeros += u32::from(weight == 0.0);
                largest = largest.max(magnitude(weight));
            }
            self.zeros += zeros as usize;
            self.largest = largest;
        });
        for &weight in weights {
            if !self.is_exact() {
                break;
            }
            if weight != 0.0 {
                self.total += f64::from(weight.abs());
                self.unit = self.unit.min(lowest_bit(weight));
            }
        }
    }

    /// Whether plain sums of these weights times small integers are exact, as counts and stencils must be.
    fn is_exact(&self) -> bool {
        self.total <= self.unit * f64::from(1 << 20)
    }
}

/// The value of the lowest bit that is set in a number other than zero.
fn lowest_bit(x: f32) -> f64 {
    const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    let bits = f64::from(x.abs()).to_bits();
    let highest = f64::from_bits(bits >> FRACTION_BITS << FRACTION_BITS);
    highest / (1_u64 << FRACTION_BITS.saturating_sub(bits.trailing_zeros())) as f64
}

/// The bits of the absolute value. They are ordered as it is, with NaN above infinity.
#[inline(always)]
fn magnitude(x: f32) -> u32 {
    x.abs().to_bits()
}

/// Part of a row of the weights, as `f32`.
fn read<'a>(
    backend: Backend,
    weights: Matrix<'_>,
    row: usize,
    cols: Range<usize>,
    buffer: &'a mut [f32],
) -> &'a [f32] {
    let len = cols.len();
    weights.block(row..row + 1, cols).copy_to(backend, Tile::new(buffer, [1, len], len));
    &buffer[..len]
}

/// Writes the gain of each input channel: the largest weight that it meets.
pub(super) fn measure_gains(backend: Backend, weights: Matrix<'_>, gains: &mut [f32]) {
    let mut buffer = [0.0; INPUTS * TAPS];
    for (cols, gains) in steps(0..weights.cols(), buffer.len()).zip(gains.chunks_mut(INPUTS)) {
        let mut peaks = [magnitude(LEAST_GAIN); INPUTS * TAPS];
        for output in 0..weights.rows() {
            let row = read(backend, weights, output, cols.clone(), &mut buffer);
            dispatch!(backend, |_simd| {
                for (peak, &weight) in peaks.iter_mut().zip(row) {
                    *peak = magnitude(weight).max(*peak);
                }
            });
        }
        for (gain, taps) in gains.iter_mut().zip(peaks.chunks_exact(TAPS)) {
            *gain = f32::from_bits(taps.iter().copied().fold(0, u32::max));
        }
    }
}

/// Each pixel's energy: the sum of the squares of its channels, each times its gain.
#[inline(always)]
pub(super) fn energies<S: Simd, const N: usize>(simd: S, pixels: [&[f32]; N], gains: &[f32]) -> [f32; N] {
    let mut sums = [simd.splat(0.0_f32); N];
    for first in (0..gains.len() / S::LANES).map(|vector| vector * S::LANES) {
        let gain = simd.load(&gains[first..first + S::LANES]);
        for (sum, pixel) in sums.iter_mut().zip(pixels) {
            let term = simd.load(&pixel[first..first + S::LANES]) * gain;
            *sum = term.mul_add(term, *sum);
        }
    }
    let mut energies = [0.0; N];
    for (energy, sum) in energies.iter_mut().zip(sums) {
        *energy = sum.sum();
    }
    energies
}

/// Whether the outputs of a patch need plain sums, given the energies of each column of its pixels. Only the first
/// `rows` and `cols` of the outputs are inside the image.
#[inline(always)]
pub(super) fn is_doubtful<const N: usize>(energies: &[[f32; N]; N], rows: usize, cols: usize) -> bool {
    let mut total = 0.0;
    for column in energies {
        total += column.iter().sum::<f32>();
    }
    let mut has_faint_window = false;
    for col in 0..N - 2 {
        let lines: [f32; N] =
            std::array::from_fn(|row| energies[col][row] + energies[col + 1][row] + energies[col + 2][row]);
        for row in 0..N - 2 {
            let window = lines[row] + lines[row + 1] + lines[row + 2];
            has_faint_window |= (row < rows) & (col < cols) & (window * MOST_CONTRAST < total);
        }
    }
    // Even if every window holds such a pixel, its weight there may be small.
    let has_odd_pixel =
        energies.as_flattened().iter().fold(false, |any, &pixel| any | (pixel > total * MOST_SHARE));
    // NaN is outside every range.
    has_faint_window || has_odd_pixel || !ENERGIES.contains(&total)
}

/// Writes some channels of the output pixel at `[image, row, column]`, as plain sums.
pub(super) fn recompute(
    backend: Backend,
    conv: &Conv<'_>,
    [image, row, col]: [usize; 3],
    channels: Range<usize>,
    y: &mut [f32],
) {
    let pixels: [_; TAPS] = std::array::from_fn(|tap| conv.pixel(image, row + tap / 3, col + tap % 3));
    y.fill(0.0);
    for inputs in steps(0..conv.filter.inputs, INPUTS) {
        // Blank regions are the usual reason to be here. Admitted weights are finite, so zeros add nothing.
        let is_blank =
            |pixel: &&[f32]| pixel[inputs.clone()].iter().fold(0, |all, &x| all | magnitude(x)) == 0;
        if pixels.iter().flatten().all(is_blank) {
            continue;
        }
        let window = &mut [0.0; INPUTS * TAPS][..inputs.len() * TAPS];
        for (tap, pixel) in pixels.iter().enumerate() {
            let Some(pixel) = pixel else { continue };
            for (taps, &x) in window.chunks_exact_mut(TAPS).zip(&pixel[inputs.clone()]) {
                taps[tap] = x;
            }
        }
        let weights = conv.plain().block(channels.clone(), inputs.start * TAPS..inputs.end * TAPS);
        add_product(backend, window, weights.transposed(), y);
    }
    add_to(y, conv.bias.map_or(&[], |bias| &bias[channels]));
}
