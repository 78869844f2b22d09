//! Pooling of channels-last images.

use opweave::kernel::tiles::Cpu;
use opweave::kernel::{Epilogue, Simd, Vector};

use super::ends::{Sink, Source};
use super::window::{Axis, Fold, Images, Slide, Window};

/// What a window is reduced to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pooling {
    /// The greatest number, passing over NaN; minus infinity if there is none.
    Max,
    /// The mean of the taps inside the image.
    Average,
    /// The mean of the taps inside the image or its padding, of which this much is below and to the right.
    AverageWithPads([usize; 2]),
}

impl Pooling {
    pub(crate) fn run<I: Source, K: Sink>(
        self,
        cpu: Cpu<'_>,
        (window, images): (&Window, &Images),
        channels: usize,
        (source, x): (&I, &[I::Element]),
        (sink, y): (&K, &mut [K::Element]),
    ) {
        let mut counted = Axis::both(window, images);
        match self {
            Self::Max => {
                return Slide { window, images, channels, x, source, fold: Max }.run(
                    cpu,
                    sink,
                    y,
                    Epilogue::NONE,
                );
            }
            Self::Average => {}
            Self::AverageWithPads(after) => {
                for (axis, after) in counted.iter_mut().zip(after) {
                    *axis = Axis { input: axis.pad + axis.input + after, pad: 0, ..*axis };
                }
            }
        }
        Slide { window, images, channels, x, source, fold: Mean { counted } }.run(
            cpu,
            sink,
            y,
            Epilogue::NONE,
        );
    }
}

struct Max;

impl Fold for Max {
    const START: f32 = f32::NEG_INFINITY;

    #[inline(always)]
    fn step<S: Simd>(&self, _: S, so_far: Vector<f32, S>, x: Vector<f32, S>, _: &[f32]) -> Vector<f32, S> {
        so_far.max(x)
    }
}

struct Mean {
    /// The taps inside these make the divisor.
    counted: [Axis; 2],
}

impl Fold for Mean {
    #[inline(always)]
    fn step<S: Simd>(&self, _: S, so_far: Vector<f32, S>, x: Vector<f32, S>, _: &[f32]) -> Vector<f32, S> {
        so_far + x
    }

    fn factor(&self, [row, col]: [usize; 2]) -> f32 {
        1.0 / (self.counted[0].inside(row).len() * self.counted[1].inside(col).len()) as f32
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::Floats;
    use crate::kernels::testing::{assert_close, on_every_cpu, poisoned, random, sources};

    #[test]
    fn pooling_matches_its_definition() {
        let window = Window { size: [3, 2], strides: [2, 1], dilations: [1, 2] };
        // The last row of windows hangs over even the padding, as with `ceil_mode`.
        let images = Images { count: 2, input: [6, 9], output: [4, 9], pads: [1, 1] };
        for channels in [1, 19, 150] {
            let x = random(1, images.input_pixels() * channels);
            for pooling in [Pooling::Max, Pooling::Average, Pooling::AverageWithPads([1, 1])] {
                let want = (0..images.output_pixels() * channels).map(|position| {
                    let (pixel, channel) = (position / channels, position % channels);
                    let taps: Vec<f64> = sources(&window, &images, pixel)
                        .map(|(_, from)| x[from * channels + channel].into())
                        .collect();
                    let counted = match pooling {
                        Pooling::Max => return taps.into_iter().fold(f64::MIN, f64::max),
                        Pooling::Average => taps.len(),
                        Pooling::AverageWithPads(_) => [6, 6, 6, 4][pixel / 9 % 4],
                    };
                    taps.iter().sum::<f64>() / counted as f64
                });
                let want: Vec<_> = want.collect();
                on_every_cpu(|cpu| {
                    let mut y = poisoned(want.len());
                    pooling.run(cpu, (&window, &images), channels, (&Floats, &x), (&Floats, &mut y));
                    assert_close(&y, &want, 1e-6, (pooling, channels, cpu));
                });
            }
        }
    }
}
