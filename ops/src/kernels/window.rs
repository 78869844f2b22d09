//! A window that slides over channels-last images, as in convolution and pooling.
//!
//! Pairs are `[height, width]`. Data with one spatial axis has a height of 1.

use std::ops::Range;

use opweave::kernel::tiles::{Cpu, Parts, Tiling, image_rows};
use opweave::kernel::{Backend, Epilogue, Pool, Simd, Vector, dispatch};

use super::ends::{Sink, Source};

/// The positions, or taps, that one output pixel reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub(crate) size: [usize; 2],
    pub(crate) strides: [usize; 2],
    pub(crate) dilations: [usize; 2],
}

impl Window {
    pub(super) fn taps(&self) -> usize {
        self.size[0] * self.size[1]
    }

    /// Whether a running sum of all the taps in `f32` would lose precision.
    pub(crate) fn is_vast(&self) -> bool {
        self.taps() > USUAL_TAPS
    }
}

/// The images that a [`Window`] crosses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Images {
    pub(crate) count: usize,
    pub(crate) input: [usize; 2],
    pub(crate) output: [usize; 2],
    /// The padding above and to the left. The output's size implies the rest.
    pub(crate) pads: [usize; 2],
}

impl Images {
    pub(super) fn input_pixels(&self) -> usize {
        self.count * self.input[0] * self.input[1]
    }

    pub(super) fn output_pixels(&self) -> usize {
        self.count * self.output[0] * self.output[1]
    }
}

/// A window's movement along one axis.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub(super) input: usize,
    pub(super) size: usize,
    pub(super) stride: usize,
    pub(super) dilation: usize,
    pub(super) pad: usize,
}

impl Axis {
    pub(super) fn both(window: &Window, images: &Images) -> [Self; 2] {
        [0, 1].map(|axis| Self {
            input: images.input[axis],
            size: window.size[axis],
            stride: window.strides[axis],
            dilation: window.dilations[axis],
            pad: images.pads[axis],
        })
    }

    /// The input position of a tap that is inside the image.
    #[inline]
    pub(super) fn source(&self, output: usize, tap: usize) -> usize {
        output * self.stride + tap * self.dilation - self.pad
    }

    /// The taps of an output position that are inside the image.
    pub(super) fn inside(&self, output: usize) -> Range<usize> {
        let reaching =
            |edge: usize| edge.saturating_sub(output * self.stride).div_ceil(self.dilation).min(self.size);
        reaching(self.pad)..reaching(self.pad + self.input)
    }

    /// Cuts `outputs` into runs that have the same taps inside the image, and gives those with each.
    pub(super) fn runs(
        self,
        mut outputs: Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        std::iter::from_fn(move || {
            let start = outputs.clone().next()?;
            let taps = self.inside(start);
            // A run ends where the tap before these enters the image, or the last of these leaves.
            let reaches = |edge: usize, after: usize| match after {
                0 => usize::MAX,
                _ => (edge - (after - 1) * self.dilation).div_ceil(self.stride),
            };
            outputs.start =
                outputs.end.min(reaches(self.pad, taps.start)).min(reaches(self.pad + self.input, taps.end));
            Some((start..outputs.start, taps))
        })
    }
}

/// Folds each channel's window on its own. `channel` is the first of a vector of them.
pub(super) trait Fold: Sync {
    const START: f32 = 0.0;
    /// The weights that each tap has for each channel.
    const WEIGHTS: usize = 0;

    /// Some of the weights, which are in the order of the taps and then of the channels.
    #[inline(always)]
    fn weights(&self, _first: usize, _len: usize) -> &[f32] {
        &[]
    }
    fn step<S: Simd>(
        &self,
        simd: S,
        so_far: Vector<f32, S>,
        x: Vector<f32, S>,
        weights: &[f32],
    ) -> Vector<f32, S>;
    /// The last step, after all the taps.
    #[inline(always)]
    fn finish<S: Simd>(&self, _simd: S, folded: Vector<f32, S>, _channel: usize) -> Vector<f32, S> {
        folded
    }
    /// What the result at `[row, column]` is multiplied by.
    fn factor(&self, _output: [usize; 2]) -> f32 {
        1.0
    }
}

/// A [`Fold`] of every window of `x`.
pub(super) struct Slide<'a, I: Source, F> {
    pub(super) window: &'a Window,
    pub(super) images: &'a Images,
    pub(super) channels: usize,
    pub(super) x: &'a [I::Element],
    pub(super) source: &'a I,
    pub(super) fold: F,
}

/// Vectors of channels that are folded side by side, to hide the latency of each step.
const CHAINS: usize = 4;
/// Neighbouring pixels that are folded side by side. They share their weights, and the work of finding each tap.
const PIXELS: usize = 4;
/// Output elements in a task.
const TASK: usize = 8 * 1024;
const USUAL_TAPS: usize = 1024;

/// Calls `f` with each part of `y`, and where that starts. A thread takes neighbouring parts, as it does in the products
/// before and after, so that most pixels stay in one core's cache.
pub(super) fn for_each_part<T: Copy + Send>(
    pool: &Pool,
    y: &mut [T],
    parts: Parts,
    f: impl Fn(usize, &mut [T]) + Sync,
) {
    Tiling::new(Parts::new(1, 1, 1), parts)
        .for_each_tile(pool, y, |rect, mut tile| f(rect.cols.start, tile.row(0)));
}

impl<I: Source, F: Fold> Slide<'_, I, F> {
    pub(super) fn run<K: Sink>(
        &self,
        cpu: Cpu<'_>,
        sink: &K,
        y: &mut [K::Element],
        epilogue: Epilogue<'_, K::Element>,
    ) {
        let (channels, pixels) = (self.channels, self.images.output_pixels());
        assert_eq!((self.x.len(), y.len()), (self.images.input_pixels() * channels, pixels * channels));
        if y.is_empty() {
            return;
        }
        let cpu = cpu.for_work(&[y.len(), self.window.taps(), CHAINS]);
        // A task of vast windows is shorter, so that a deadline need not wait for it.
        let task = TASK / self.window.taps().div_ceil(USUAL_TAPS).max(1);
        let each = (task / channels).max(if self.window.is_vast() { 1 } else { 8 * PIXELS });
        for_each_part(cpu.pool, y, Parts::new(y.len(), channels, each * channels), |first, y| {
            let compute = |pixel: usize, floats: &mut [f32]| {
                self.compute(cpu.backend, first / channels + pixel, floats)
            };
            sink.write(cpu.backend, y, channels, PIXELS, &compute);
            epilogue.apply(first, y);
        });
    }

    fn compute(&self, backend: Backend, first: usize, y: &mut [f32]) {
        dispatch!(backend, |simd| self.fold_pixels(simd, first, y));
    }

    #[inline(always)]
    fn fold_pixels<S: Simd>(&self, simd: S, first: usize, mut y: &mut [f32]) {
        let [down, across] = Axis::both(self.window, self.images);
        let pixels = first..first + y.len() / self.channels;
        // A step that overflows leaves the image, so it is never taken.
        let steps = [down.dilation.wrapping_mul(across.input), across.dilation, across.stride]
            .map(|step| step.wrapping_mul(self.channels));
        for (image, row, cols) in image_rows(self.images.output, pixels) {
            let row_taps = down.inside(row);
            for (mut cols, col_taps) in across.runs(cols) {
                let taps = [row_taps.len(), col_taps.len()];
                let first_weight = (row_taps.start * across.size + col_taps.start) * self.channels;
                while !cols.is_empty() {
                    let source = || {
                        (image * down.input + down.source(row, row_taps.start)) * across.input
                            + across.source(cols.start, col_taps.start)
                    };
                    let first = if taps.contains(&0) { 0 } else { source() * self.channels };
                    let windows = Windows { output: [row, cols.start], first, first_weight, taps, steps };
                    let count = if cols.len() >= PIXELS { PIXELS } else { 1 };
                    let own = y.split_off_mut(..count * self.channels).unwrap_or_default();
                    if count == PIXELS {
                        self.fold_windows::<S, PIXELS, 2>(simd, &windows, own);
                    } else {
                        self.fold_windows::<S, 1, CHAINS>(simd, &windows, own);
                    }
                    cols.start += count;
                }
            }
        }
    }

    /// Folds all the channels of `P` pixels, `N` vectors at a time.
    #[inline(always)]
    fn fold_windows<S: Simd, const P: usize, const N: usize>(
        &self,
        simd: S,
        windows: &Windows,
        y: &mut [f32],
    ) {
        let [row, col] = windows.output;
        let mut factors = [1.0; P];
        for (pixel, factor) in factors.iter_mut().enumerate() {
            *factor = self.fold.factor([row, col + pixel]);
        }
        let mut channel = 0;
        while channel + N * S::LANES <= self.channels {
            self.fold_channels::<S, P, N>(simd, windows, factors, (channel, N * S::LANES), y);
            channel += N * S::LANES;
        }
        while channel < self.channels {
            self.fold_channels::<S, P, 1>(
                simd,
                windows,
                factors,
                (channel, S::LANES.min(self.channels - channel)),
                y,
            );
            channel += S::LANES;
        }
    }

    #[inline(always)]
    fn fold_channels<S: Simd, const P: usize, const N: usize>(
        &self,
        simd: S,
        windows: &Windows,
        factors: [f32; P],
        (channel, len): (usize, usize),
        y: &mut [f32],
    ) {
        let mut folded = [[simd.splat(F::START); N]; P];
        let [down, across, onward] = windows.steps;
        let span = (P - 1).wrapping_mul(onward).wrapping_add(len);
        let (mut line, mut line_of_weights) = (windows.first + channel, windows.first_weight + channel);
        let cols = windows.taps[1];
        for _ in 0..if cols == 0 { 0 } else { windows.taps[0] } {
            // These have the same lengths in every line, so what is cut from them is checked once.
            let x = &self.x[line..][..(cols - 1) * across + span];
            let weights = self
                .fold
                .weights(line_of_weights * F::WEIGHTS, ((cols - 1) * self.channels + len) * F::WEIGHTS);
            for col in 0..cols {
                let x = &x[col * across..][..span];
                let weights = &weights[col * self.channels * F::WEIGHTS..][..len * F::WEIGHTS];
                for pixel in 0..P {
                    let x = &x[pixel * onward..][..len];
                    for i in 0..N {
                        let weights = &weights[i * S::LANES * F::WEIGHTS..];
                        let x = self.source.load(simd, &x[i * S::LANES..]);
                        folded[pixel][i] = self.fold.step(simd, folded[pixel][i], x, weights);
                    }
                }
            }
            line = line.wrapping_add(down);
            line_of_weights += self.window.size[1] * self.channels;
        }
        for pixel in 0..P {
            let y = &mut y[pixel * self.channels + channel..][..len];
            for i in 0..N {
                let channel = channel + i * S::LANES;
                let folded = self.fold.finish(simd, folded[pixel][i], channel);
                simd.store(&mut y[i * S::LANES..], folded * factors[pixel]);
            }
        }
    }
}

/// The taps that are inside the image, for some neighbouring output pixels that have the same.
struct Windows {
    /// The row and the column of the first pixel.
    output: [usize; 2],
    /// Where its first tap is, in the input and in the weights.
    first: usize,
    first_weight: usize,
    /// How many there are, down and across.
    taps: [usize; 2],
    /// How far apart in the input are the taps down and across, and the pixels.
    steps: [usize; 3],
}
