//! The optimizers' updates. Each reads and writes a weight and its state once.
//!
//! Each multiplies the gradient by `factor` first. A factor of zero skips the update, whatever the gradient is.

use opweave::prelude::*;

use crate::OPWEAVE;

/// The elements that a thread takes at a time.
pub(super) const BLOCK: usize = 16 * 1024;

/// One step of gradient descent.
#[op(domain = OPWEAVE, types(T = [f32, f64]), flops = 5 * n)]
pub fn sgd_update<T: Float>(
    #[shape(..n)]
    #[sharded]
    mut weight: InOut<T>,
    #[shape(..n)]
    #[sharded]
    gradient: In<T>,
    /// It multiplies the gradient. Zero skips the update.
    #[shape()]
    factor: In<f32>,
    #[shape()] learning_rate: In<f32>,
    /// This much of the weight is added to the gradient.
    #[shape()]
    weight_decay: In<f32>,
    pool: &Pool,
) {
    if factor[0] == 0.0 {
        return;
    }
    let [factor, rate, decay] = [factor[0], learning_rate[0], weight_decay[0]].map(T::of);
    pool.for_each(weight.chunks_mut(BLOCK).zip(gradient.chunks(BLOCK)), |(weight, gradient)| {
        vectorize(
            #[inline(always)]
            move || {
                for (w, &gradient) in weight.iter_mut().zip(gradient) {
                    *w -= rate * (factor * gradient + decay * *w);
                }
            },
        );
    });
}

/// One step of gradient descent along a velocity, which keeps `momentum` of itself and gains the gradient.
#[op(domain = OPWEAVE, types(T = [f32, f64]), flops = 7 * n, samples = momentum_samples)]
pub fn momentum_update<T: Float>(
    #[shape(..n)]
    #[sharded]
    mut weight: InOut<T>,
    #[shape(..n)]
    #[sharded]
    mut velocity: InOut<T>,
    #[shape(..n)]
    #[sharded]
    gradient: In<T>,
    /// It multiplies the gradient. Zero skips the update.
    #[shape()]
    factor: In<f32>,
    #[shape()] learning_rate: In<f32>,
    /// This much of the weight is added to the gradient.
    #[shape()]
    weight_decay: In<f32>,
    #[shape()] momentum: In<f32>,
    pool: &Pool,
) {
    if factor[0] == 0.0 {
        return;
    }
    let [factor, rate, decay, momentum] =
        [factor[0], learning_rate[0], weight_decay[0], momentum[0]].map(T::of);
    let blocks = weight.chunks_mut(BLOCK).zip(velocity.chunks_mut(BLOCK)).zip(gradient.chunks(BLOCK));
    pool.for_each(blocks, |((weight, velocity), gradient)| {
        vectorize(
            #[inline(always)]
            move || {
                for ((w, v), &gradient) in weight.iter_mut().zip(velocity).zip(gradient) {
                    *v = momentum * *v + (factor * gradient + decay * *w);
                    *w -= rate * *v;
                }
            },
        );
    });
}

/// One step of Adam or AdamW.
#[op(domain = OPWEAVE, types(T = [f32, f64]), flops = 16 * n, samples = adam_samples)]
pub fn adam_update<T: Float>(
    #[shape(..n)]
    #[sharded]
    mut weight: InOut<T>,
    /// The running mean of the gradient.
    #[shape(..n)]
    #[sharded]
    mut mean: InOut<T>,
    /// The running mean of its square.
    #[shape(..n)]
    #[sharded]
    mut square: InOut<T>,
    #[shape(..n)]
    #[sharded]
    gradient: In<T>,
    /// It multiplies the gradient. Zero skips the update.
    #[shape()]
    factor: In<f32>,
    #[shape()] learning_rate: In<f32>,
    #[shape()] weight_decay: In<f32>,
    #[shape()] beta1: In<f32>,
    #[shape()] beta2: In<f32>,
    #[shape()] epsilon: In<f32>,
    /// The number of this update, from 1.
    #[shape()]
    step: In<u32>,
    /// Whether decay shrinks the weight directly, as in AdamW, and is not added to the gradient.
    #[attr(default = false)]
    decoupled: bool,
    pool: &Pool,
) {
    if factor[0] == 0.0 {
        return;
    }
    let [factor, rate, decay, beta1, beta2, epsilon] =
        [factor[0], learning_rate[0], weight_decay[0], beta1[0], beta2[0], epsilon[0]].map(f64::from);
    // The means started at zero, so this is the share of them that is made of gradients.
    let filled = |beta| 1.0 - libm::pow(beta, step[0].max(1).into());
    let (keep, decay) = if decoupled { (1.0 - rate * decay, 0.0) } else { (1.0, decay) };
    let [rate, correction, gain1, gain2] =
        [rate / filled(beta1), filled(beta2).sqrt().recip(), 1.0 - beta1, 1.0 - beta2].map(T::of);
    let [factor, keep, decay, beta1, beta2, epsilon] =
        [factor, keep, decay, beta1, beta2, epsilon].map(T::of);
    let state = mean.chunks_mut(BLOCK).zip(square.chunks_mut(BLOCK));
    let blocks = weight.chunks_mut(BLOCK).zip(gradient.chunks(BLOCK)).zip(state);
    pool.for_each(blocks, |((weight, gradient), (mean, square))| {
        vectorize(
            #[inline(always)]
            move || {
                for (((w, &gradient), m), s) in weight.iter_mut().zip(gradient).zip(mean).zip(square) {
                    let gradient = factor * gradient + decay * *w;
                    *m = beta1 * *m + gain1 * gradient;
                    *s = beta2 * *s + gain2 * gradient * gradient;
                    *w = keep * *w - rate * *m / (s.sqrt() * correction + epsilon);
                }
            },
        );
    });
}

fn with_scalars(sample: Sample, scalars: &[f32]) -> Sample {
    scalars.iter().fold(sample, |sample, &scalar| sample.input(Tensor::scalar(scalar)))
}

fn momentum_samples() -> Result<Vec<Sample>> {
    let tensors = Sample::new(MomentumUpdate).random([3]).random([3]).random([3]);
    Ok(vec![with_scalars(tensors, &[0.5, 0.1, 0.01, 0.9])])
}

fn adam_samples() -> Result<Vec<Sample>> {
    let sample = |decoupled| {
        let tensors = Sample::new(AdamUpdate { decoupled }).random([2]).random([2]).input([0.5_f32, 2.0]);
        with_scalars(tensors.random([2]), &[0.5, 0.1, 0.01, 0.9, 0.99, 1e-8]).input(Tensor::scalar(3_u32))
    };
    Ok(vec![sample(false), sample(true)])
}
