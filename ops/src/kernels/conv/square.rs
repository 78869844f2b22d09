//! Depthwise convolution with the windows of mobile networks: 3×3 or 5×5, with a stride of 1 or 2.
//!
//! A vector of channels moves along a row with its weights in registers, and each input is loaded once for all the
//! windows of the row that have it.

use opweave::kernel::tiles::{Cpu, Parts};
use opweave::kernel::{MAX_LANES, Simd, Vector, dispatch};

use super::Conv;
use super::depthwise::WeightedSum;
use crate::kernels::window::{Window, for_each_part};

/// Pixels that are done for all the channels before the next ones, so that their inputs stay in the level-1 cache.
const PIXELS: usize = 28;
/// Output elements in a task.
const TASK: usize = 8 * 1024;

pub(super) fn suits(conv: &Conv<'_>) -> bool {
    let Window { size, strides, dilations } = conv.filter.window;
    matches!((size, strides[1], dilations), ([3, 3] | [5, 5], 1 | 2, [1, 1]))
        && conv.filter.groups >= MAX_LANES
}

pub(super) fn run(cpu: Cpu<'_>, conv: &Conv<'_>, sum: &WeightedSum<'_, 1>, y: &mut [f32]) {
    let Window { size, strides, .. } = conv.filter.window;
    let row_len = conv.images.output[1] * conv.filter.groups;
    let pool = cpu.for_work(&[y.len(), size[0], size[1], 4]).pool;
    for_each_part(pool, y, Parts::new(y.len(), row_len, TASK), |first, y| {
        for (row, y) in (first / row_len..).zip(y.chunks_exact_mut(row_len)) {
            match (size[0], strides[1]) {
                (3, 1) => dispatch!(cpu.backend, |simd| sum_row::<_, 3, 1>(simd, conv, sum, row, y)),
                (3, _) => dispatch!(cpu.backend, |simd| sum_row::<_, 3, 2>(simd, conv, sum, row, y)),
                (_, 1) => dispatch!(cpu.backend, |simd| sum_row::<_, 5, 1>(simd, conv, sum, row, y)),
                _ => dispatch!(cpu.backend, |simd| sum_row::<_, 5, 2>(simd, conv, sum, row, y)),
            }
        }
        conv.epilogue.apply(first, y);
    });
}

/// Fills one row of the output. `row` counts those of all the images.
#[inline(always)]
fn sum_row<S: Simd, const SIZE: usize, const STRIDE: usize>(
    simd: S,
    conv: &Conv<'_>,
    sum: &WeightedSum<'_, 1>,
    row: usize,
    y: &mut [f32],
) {
    let (images, channels) = (conv.images, conv.filter.groups);
    let [height, width] = images.input;
    let (image, top) = (row / images.output[0], row % images.output[0] * conv.filter.window.strides[0]);
    let line_len = width * channels;
    let limits = sum.limits.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
    // A row of the padding is empty.
    let mut lines = [&conv.x[..0]; SIZE];
    for (tap, line) in lines.iter_mut().enumerate() {
        if let Some(row) = (top + tap).checked_sub(images.pads[0]).filter(|&row| row < height) {
            *line = &conv.x[(image * height + row) * line_len..][..line_len];
        }
    }
    for (group, y) in y.chunks_mut(PIXELS * channels).enumerate() {
        // A column of the padding wraps round, or passes the end of its line, and so is not found there.
        let left = (group * PIXELS * STRIDE).wrapping_sub(images.pads[1]).wrapping_mul(channels);
        for channel in (0..channels).step_by(S::LANES) {
            // The last vector steps back to fit.
            let channel = channel.min(channels - S::LANES);
            let bias = sum.bias.map_or(
                simd.splat(0.0),
                #[inline(always)]
                |bias| simd.load(&bias[channel..][..S::LANES]),
            );
            let (mut weights, mut sums) = ([[bias; SIZE]; SIZE], [bias; SIZE]);
            for (tap, weights) in weights.as_flattened_mut().iter_mut().enumerate() {
                *weights = simd.load(&sum.weights[tap * channels + channel..][..S::LANES]);
            }
            let (windows, mut at) = (Windows { lines, weights, bias, channels }, left.wrapping_add(channel));
            for _ in 1..SIZE.div_ceil(STRIDE) {
                windows.advance::<STRIDE>(simd, &mut sums, &mut at);
            }
            for y in y.chunks_exact_mut(channels) {
                let finished = windows.advance::<STRIDE>(simd, &mut sums, &mut at);
                simd.store(&mut y[channel..][..S::LANES], finished.within(Some(limits)));
            }
        }
    }
}

/// The windows of one row, for one vector of channels.
struct Windows<'a, S: Simd, const SIZE: usize> {
    lines: [&'a [f32]; SIZE],
    weights: [[Vector<f32, S>; SIZE]; SIZE],
    bias: Vector<f32, S>,
    channels: usize,
}

impl<S: Simd, const SIZE: usize> Windows<'_, S, SIZE> {
    /// Starts a window, adds the columns from `at` on to all that have them, and returns the sum of the earliest.
    /// `sums` has those of the windows that are unfinished, the latest first.
    #[inline(always)]
    fn advance<const STRIDE: usize>(
        &self,
        simd: S,
        sums: &mut [Vector<f32, S>; SIZE],
        at: &mut usize,
    ) -> Vector<f32, S> {
        let mut next = self.bias;
        for sum in &mut *sums {
            next = std::mem::replace(sum, next);
        }
        for column in 0..STRIDE {
            for (line, weights) in self.lines.iter().zip(&self.weights) {
                if let Some(x) = line.get(*at..at.wrapping_add(S::LANES)) {
                    let x = simd.load(x);
                    for window in 0..(SIZE - column).div_ceil(STRIDE) {
                        sums[window] = x.mul_add(weights[window * STRIDE + column], sums[window]);
                    }
                }
            }
            *at = at.wrapping_add(self.channels);
        }
        sums[(SIZE - 1) / STRIDE]
    }
}
