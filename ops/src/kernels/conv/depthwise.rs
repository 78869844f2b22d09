//! Convolution in which each channel has its own window of weights, or a group has so few channels that a vector holds
//! it whole. A product would leave most of its lanes idle.

use opweave::kernel::product::Matrix;
use opweave::kernel::tiles::{Cpu, Tile};
use opweave::kernel::{Backend, Simd, Vector, dispatch};

use super::{Conv, Filter, square};
use crate::kernels::Floats;
use crate::kernels::window::{Fold, Slide};

/// How the weights are arranged: as `[tap, run of channels, input of the group, channel of the run]`.
#[derive(Clone, Copy)]
pub(super) struct Depthwise {
    group: usize,
    run: usize,
}

/// The arranged weights of a filter that this method may suit, and otherwise 0.
pub(super) fn weights_len(filter: &Filter) -> usize {
    let may_suit = filter.inputs == filter.outputs && matches!(filter.inputs, 1 | 4 | 8);
    if may_suit && !filter.window.is_vast() { filter.weights_shape().iter().product() } else { 0 }
}

impl Depthwise {
    pub(super) fn suiting(filter: &Filter, backend: Backend) -> Option<Self> {
        let (group, channels) = (filter.inputs, filter.groups * filter.inputs);
        let run = if group == 1 { channels } else { dispatch!(backend, |simd| simd.lanes()) };
        (weights_len(filter) > 0 && run.is_multiple_of(group) && channels.is_multiple_of(run))
            .then_some(Self { group, run })
    }

    pub(super) fn arrange(self, backend: Backend, weights: Matrix<'_>, to: &mut [f32]) {
        let (Self { group, run }, [channels, row]) = (self, weights.shape());
        let [per_channel, per_weight] = weights.strides();
        let taps = row / group;
        for first in (0..channels).step_by(run) {
            for input in 0..group {
                let from = first * per_channel + input * taps * per_weight;
                let to = Tile::new(&mut to[first * group + input * run..], [taps, run], channels * group);
                weights.view(from, [taps, run], [per_weight, per_channel]).copy_to(backend, to);
            }
        }
    }

    /// Where a weight is among the arranged ones, from where it is among the plain ones.
    pub(super) fn position(self, filter: &Filter, plain: usize) -> usize {
        let (Self { group, run }, [channels, row]) = (self, filter.weights_shape());
        let (channel, input, tap) = (plain / row, plain % row / (row / group), plain % (row / group));
        (tap * channels + channel - channel % run) * group + input * run + channel % run
    }

    pub(super) fn run(self, cpu: Cpu<'_>, conv: &Conv<'_>, weights: &[f32], y: &mut [f32]) {
        let (bias, limits) = (conv.bias, conv.limits);
        match self.group {
            1 if square::suits(conv) => square::run(cpu, conv, &WeightedSum { weights, bias, limits }, y),
            1 => slide(cpu, conv, WeightedSum::<1> { weights, bias, limits }, y),
            4 => slide(cpu, conv, WeightedSum::<4> { weights, bias, limits }, y),
            _ => slide(cpu, conv, WeightedSum::<8> { weights, bias, limits }, y),
        }
    }
}

fn slide(cpu: Cpu<'_>, conv: &Conv<'_>, fold: impl Fold, y: &mut [f32]) {
    let (window, channels) = (&conv.filter.window, conv.filter.groups * conv.filter.inputs);
    Slide { window, images: &conv.images, channels, x: conv.x, source: &Floats, fold }.run(
        cpu,
        &Floats,
        y,
        conv.epilogue,
    );
}

pub(super) struct WeightedSum<'a, const GROUP: usize> {
    pub(super) weights: &'a [f32],
    pub(super) bias: Option<&'a [f32]>,
    pub(super) limits: Option<[f32; 2]>,
}

impl<const GROUP: usize> Fold for WeightedSum<'_, GROUP> {
    const WEIGHTS: usize = GROUP;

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
        mut so_far: Vector<f32, S>,
        x: Vector<f32, S>,
        weights: &[f32],
    ) -> Vector<f32, S> {
        if GROUP == 1 {
            return x.mul_add(simd.load(weights), so_far);
        }
        for input in 0..GROUP {
            let x = x.pick(simd.vector(|lane| (lane - lane % GROUP + input) as i32));
            so_far = x.mul_add(simd.load(&weights[input * S::LANES..][..S::LANES]), so_far);
        }
        so_far
    }
}
