//! The ops that sum gradients over micro-batches, and decide whether and how strongly they are applied.

use opweave::prelude::*;

use super::update::BLOCK;
use crate::OPWEAVE;

/// The updates in a row that must succeed before an automatic loss scale doubles.
const GROWTH_INTERVAL: u32 = 2000;

/// Adds a micro-batch's gradient to those before it. Micro-batch 0 starts the sum afresh.
#[op(domain = OPWEAVE, private, elementwise, types(T = [f32, f64]))]
pub(super) fn add_micro_batch<T: Float>(sum: T, gradient: T, counter: u32) -> T {
    if counter == 0 { gradient } else { sum + gradient }
}

/// The sum of the squares, in parts that are yet to be added. The parts are fixed, and so is the result.
/// The padding of a gradient's shard is zero, and adds nothing.
#[op(domain = OPWEAVE, private, types(T = [f32, f64]), flops = 2 * n)]
pub(super) fn partial_squares<T: Float>(
    #[shape(..n)]
    #[sharded]
    x: In<T>,
    #[shape(32)] mut parts: Out<f32>,
    pool: &Pool,
) {
    const LANES: usize = 32;
    parts.fill(0.0);
    let len = x.len().div_ceil(parts.len()).max(BLOCK);
    pool.for_each(parts.iter_mut().zip(x.chunks(len)), |(part, x)| {
        vectorize(
            #[inline(always)]
            || {
                let (mut lanes, (runs, rest)) = ([T::ZERO; LANES], x.as_chunks::<LANES>());
                for run in runs {
                    lanes.iter_mut().zip(run).for_each(|(sum, &x)| *sum += x * x);
                }
                lanes.iter_mut().zip(rest).for_each(|(sum, &x)| *sum += x * x);
                *part = lanes.iter().map(|sum| sum.to_f32()).sum();
            },
        );
    });
}

/// What gradients are multiplied by: `share`, less if their norm would then exceed `max_norm`, and zero if
/// a gradient is not finite.
#[op(domain = OPWEAVE, private, elementwise)]
pub(super) fn gradient_factor(share: f32, squares: f32, max_norm: f32) -> f32 {
    let norm = squares.sqrt() * share;
    match (norm.is_finite(), norm > max_norm) {
        (false, _) => 0.0,
        (true, false) => share,
        (true, true) => share * max_norm / norm,
    }
}

/// Counts the updates that are not skipped.
#[op(domain = OPWEAVE, private, elementwise)]
pub(super) fn count_update(step: u32, factor: f32) -> u32 {
    step.saturating_add(u32::from(factor != 0.0))
}

/// Halves the loss scale when an update is skipped, and doubles it after a long streak of others.
#[op(domain = OPWEAVE, private)]
pub(super) fn adapt_loss_scale(
    #[shape()] mut scale: InOut<f32>,
    #[shape()] mut streak: InOut<u32>,
    #[shape()] factor: In<f32>,
) {
    if factor[0] == 0.0 {
        scale[0] = f32::max(scale[0] / 2.0, 1.0);
        streak[0] = 0;
    } else if streak[0] >= GROWTH_INTERVAL - 1 {
        scale[0] = f32::min(scale[0] * 2.0, f32::MAX);
        streak[0] = 0;
    } else {
        streak[0] += 1;
    }
}
