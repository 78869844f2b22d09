//! Convolution in which each channel has its own window of weights.

use super::{Conv, Filter};
use crate::kernels::cpu::Cpu;
use crate::kernels::matrix::Matrix;
use crate::kernels::simd::Simd;
use crate::kernels::tile::Tile;
use crate::kernels::window::{Fold, Slide};

pub(super) fn weights_len(filter: &Filter) -> usize {
    filter.groups * filter.window.taps()
}

/// Writes the weights as `[tap, channel]`.
pub(super) fn arrange(cpu: Cpu<'_>, weights: Matrix<'_>, to: &mut [f32]) {
    let by_tap = weights.transposed();
    by_tap.copy_to(cpu.backend, Tile::new(to, by_tap.shape(), by_tap.cols()));
}

pub(super) fn run(cpu: Cpu<'_>, conv: &Conv<'_>, weights: &[f32], y: &mut [f32]) {
    let channels = conv.filter.groups;
    let fold = WeightedSum { weights, bias: conv.bias };
    Slide { window: &conv.filter.window, images: &conv.images, channels, x: conv.x, fold }.run(
        cpu,
        y,
        conv.epilogue,
    );
}

struct WeightedSum<'a> {
    weights: &'a [f32],
    bias: Option<&'a [f32]>,
}

impl Fold for WeightedSum<'_> {
    #[inline(always)]
    fn finish<S: Simd>(&self, simd: S, sum: S::V, channel: usize) -> S::V {
        match self.bias {
            Some(bias) => simd.add(sum, simd.load(&bias[channel..])),
            None => sum,
        }
    }

    #[inline(always)]
    fn weights(&self, first: usize, len: usize) -> &[f32] {
        &self.weights[first..first + len]
    }

    #[inline(always)]
    fn step<S: Simd>(&self, simd: S, so_far: S::V, x: S::V, weights: &[f32]) -> S::V {
        simd.fma(x, simd.load(weights), so_far)
    }
}
