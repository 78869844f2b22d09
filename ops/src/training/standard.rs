//! Optimizer steps as pure functions: each takes a rate, a step count, and `n` tensors of each of several
//! kinds (weights, gradients, states), and gives the `n` new weights followed by the new states.

use opweave::prelude::*;

use crate::{Mul, OPWEAVE};

const TRAINING: &str = "ai.onnx.preview.training";

/// One step of Adagrad, on weights, gradients and sums of squared gradients.
#[op(domain = TRAINING, composite, types(R = [f32, f64], T = [f32, f64]), samples = adagrad_steps)]
fn adagrad<R: Float, T: Float>(
    g: &mut Graph,
    rate: Value<R>,
    count: Value<i64>,
    tensors: &[Value<T>],
    #[attr(default = 0.0)] decay_factor: f32,
    #[attr(default = 1e-6)] epsilon: f32,
    #[attr(default = 0.0)] norm_coefficient: f32,
) -> Result<Vec<Value<T>>> {
    let step = StepSize { decay: decay_factor, ..StepSize::default() }.apply(g, rate.erase(), count)?;
    each_weight(tensors, |[x, gradient, squares]| {
        let gradient = mix(g, norm_coefficient, x, 1.0, gradient)?;
        let square = Mul.apply(g, gradient, gradient)?;
        let squares = mix(g, 1.0, squares, 1.0, square)?;
        let direction = OverRoot { epsilon }.apply(g, gradient, squares)?;
        Ok([WeightedPair { keep: 1.0 }.apply(g, x, step, direction)?, squares])
    })
}

/// One step of Adam, on weights, gradients, and averages of the gradients and of their squares.
#[op(domain = TRAINING, composite, types(R = [f32, f64], T = [f32, f64]), samples = adam_steps)]
fn adam<R: Float, T: Float>(
    g: &mut Graph,
    rate: Value<R>,
    count: Value<i64>,
    tensors: &[Value<T>],
    #[attr(default = 0.9)] alpha: f32,
    #[attr(default = 0.999)] beta: f32,
    #[attr(default = 1e-6)] epsilon: f32,
    #[attr(default = 0.0)] norm_coefficient: f32,
    #[attr(default = 0.0)] norm_coefficient_post: f32,
) -> Result<Vec<Value<T>>> {
    let keep = 1.0 - norm_coefficient_post;
    let step = StepSize { scale: keep, alpha, beta, decay: 0.0 }.apply(g, rate.erase(), count)?;
    each_weight(tensors, |[x, gradient, mean, squares]| {
        let gradient = mix(g, norm_coefficient, x, 1.0, gradient)?;
        let square = Mul.apply(g, gradient, gradient)?;
        let mean = mix(g, alpha, mean, 1.0 - alpha, gradient)?;
        let squares = mix(g, beta, squares, 1.0 - beta, square)?;
        let direction = OverRoot { epsilon }.apply(g, mean, squares)?;
        Ok([WeightedPair { keep }.apply(g, x, step, direction)?, mean, squares])
    })
}

#[derive(Attr, Clone, Copy, Debug, PartialEq)]
enum Mode {
    Standard,
    Nesterov,
}

/// One step of gradient descent with momentum, on weights, gradients and velocities.
#[op(domain = TRAINING, composite, types(R = [f32, f64], T = [f32, f64]), samples = momentum_steps)]
fn momentum<R: Float, T: Float>(
    g: &mut Graph,
    rate: Value<R>,
    count: Value<i64>,
    tensors: &[Value<T>],
    #[attr] alpha: f32,
    #[attr] beta: f32,
    #[attr] mode: Mode,
    #[attr] norm_coefficient: f32,
) -> Result<Vec<Value<T>>> {
    let step = StepSize::default().apply(g, rate.erase(), count)?;
    let share = AfterFirstStep { later: beta }.apply(g, count)?;
    each_weight(tensors, |[x, gradient, velocity]| {
        let gradient = mix(g, norm_coefficient, x, 1.0, gradient)?;
        let velocity = WeightedPair { keep: alpha }.apply(g, velocity, share, gradient)?;
        let direction =
            if mode == Mode::Nesterov { mix(g, alpha, velocity, 1.0, gradient)? } else { velocity };
        Ok([WeightedPair { keep: 1.0 }.apply(g, x, step, direction)?, velocity])
    })
}

/// Calls `step` with one tensor of each kind, for every weight, and lists the results kind by kind.
fn each_weight<T, const IN: usize, const OUT: usize>(
    tensors: &[Value<T>],
    step: impl FnMut([Value; IN]) -> Result<[Value; OUT]>,
) -> Result<Vec<Value<T>>> {
    let count = tensors.len() / IN;
    ensure!(count * IN == tensors.len(), Graph: "it takes {IN} tensors for each weight, but has {}", tensors.len());
    let of_weight = |weight: usize| std::array::from_fn(|kind| tensors[kind * count + weight].erase());
    let results = (0..count).map(of_weight).map(step).collect::<Result<Vec<_>>>()?;
    Ok((0..OUT).flat_map(|kind| results.iter().map(move |result| result[kind].assume())).collect())
}

fn mix(g: &mut Graph, keep: f32, old: Value, share: f32, new: Value) -> Result<Value> {
    let share = g.scalar(f64::from(share));
    WeightedPair { keep }.apply(g, old, share, new)
}

/// `keep * old + share * new`.
#[op(domain = OPWEAVE, private, elementwise, types(T = [f32, f64]))]
fn weighted_pair<T: Float>(old: T, share: f64, new: T, #[attr] keep: f32) -> T {
    T::of(keep) * old + T::of(share) * new
}

/// `x` over the root of `squares`, which `epsilon` keeps from zero.
#[op(domain = OPWEAVE, private, elementwise, types(T = [f32, f64]))]
fn over_root<T: Float>(x: T, squares: T, #[attr] epsilon: f32) -> T {
    x / (squares.sqrt() + T::of(epsilon))
}

/// The negated learning rate at a step: decayed, and corrected for averages that started at zero.
#[op(domain = OPWEAVE, private, elementwise, types(R = [f32, f64]))]
fn step_size<R: Float>(
    rate: R,
    count: i64,
    #[attr(default = 1.0)] scale: f32,
    #[attr(default = 0.0)] decay: f32,
    #[attr(default = 0.0)] alpha: f32,
    #[attr(default = 0.0)] beta: f32,
) -> f64 {
    let filled = |factor: f32| if count > 0 { 1.0 - f64::from(factor).powf(count as f64) } else { 1.0 };
    let decayed = rate.to_f64() / (1.0 + count as f64 * f64::from(decay));
    -decayed * f64::from(scale) * filled(beta).sqrt() / filled(alpha)
}

/// One at step 0, and `later` from then on.
#[op(domain = OPWEAVE, private, elementwise, grad = none)]
fn after_first_step(count: i64, #[attr] later: f32) -> f64 {
    if count > 0 { later.into() } else { 1.0 }
}

fn steps(op: impl Into<opweave::ir::Operator>, kinds: usize) -> Result<Vec<Sample>> {
    let start = Sample::new(op).input(Tensor::scalar(0.1_f32)).input(Tensor::scalar(2_i64));
    Ok(vec![(0..kinds).fold(start, |sample, _| sample.input([0.5_f32, 2.0])).outputs(kinds - 1)])
}

fn adagrad_steps() -> Result<Vec<Sample>> {
    steps(Adagrad::default(), 3)
}

fn adam_steps() -> Result<Vec<Sample>> {
    steps(Adam::default(), 4)
}

fn momentum_steps() -> Result<Vec<Sample>> {
    steps(Momentum { alpha: 0.9, beta: 0.5, mode: Mode::Nesterov, norm_coefficient: 0.1 }, 3)
}
