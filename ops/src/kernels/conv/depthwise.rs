//! Convolution in which each channel has its own window of weights.

use opweave::kernel::product::Matrix;
use opweave::kernel::tiles::{Cpu, Tile};
use opweave::kernel::{Simd, Vector};

use super::{Conv, Filter, square};
use crate::kernels::Floats;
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
    let fold = WeightedSum { weights, bias: conv.bias, limits: conv.limits };
    if square::suits(conv) {
        return square::run(cpu, conv, &fold, y);
    }
    Slide { window: &conv.filter.window, images: &conv.images, channels, x: conv.x, ends: Floats, fold }.run(
        cpu,
        y,
        conv.epilogue,
    );
}

pub(super) struct WeightedSum<'a> {
    /// `[tap, channel]`.
    pub(super) weights: &'a [f32],
    pub(super) bias: Option<&'a [f32]>,
    pub(super) limits: Option<[f32; 2]>,
}

impl Fold for WeightedSum<'_> {
    const HAS_WEIGHTS: bool = true;

    #[inline(always)]
    fn finish<S: Simd>(&self, simd: S, sum: Vector<f32, S>, channel: usize) -> Vector<f32, S> {
        let sum = match self.bias {
            Some(bias) => sum + simd.load(&bias[channel..]),
            None => sum,
        };
        sum.within(self.limits)
    }

    #[inline(always)]
    fn weights(&self, first: usize, len: usize) -> &[f32] {
        &self.weights[first..first + len]
    }

    #[inline(always)]
    fn step<S: Simd>(
        &self,
        simd: S,
        so_far: Vector<f32, S>,
        x: Vector<f32, S>,
        weights: &[f32],
    ) -> Vector<f32, S> {
        x.mul_add(simd.load(weights), so_far)
    }
}
