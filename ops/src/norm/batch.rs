//! Normalisation of each channel over a whole batch.

use opweave::prelude::*;

use super::export::{batch_opsets, batch_v6_opsets, convert_batch, convert_batch_v6};
use super::moments::{ChannelMoments, inverse_deviation};
use crate::compose::layers::{channels_first, channels_last, narrow};
use crate::compose::math::{cast_like, widen};
use crate::compose::shape::reshape;
use crate::{Add, Expr, Mul, ONNX, Sub, formula};

/// Normalises each channel of `[batch, channels, ..]` by the given statistics, then scales and shifts it.
///
/// In training it uses the batch's own statistics, and can also return the given ones moved towards those.
#[op(domain = ONNX, since = [14, 15], composite, samples = samples, opsets = batch_opsets, convert = convert_batch)]
pub fn batch_normalization<T: Float, S: Float, M: Float>(
    g: &mut Graph,
    x: Value<T>,
    #[shape(channels)] scale: Value<S>,
    #[shape(channels)] b: Value<S>,
    #[shape(channels)] input_mean: Value<M>,
    #[shape(channels)] input_var: Value<M>,
    #[attr(default = 1e-5)] epsilon: f32,
    #[attr(default = 0.9)] momentum: f32,
    #[attr(default = false)] training_mode: bool,
) -> Result<(Value<T>, Option<Value<M>>, Option<Value<M>>)> {
    let inputs = [x.erase(), scale.erase(), b.erase(), input_mean.erase(), input_var.erase()];
    let outputs = normalise(g, inputs, epsilon, training_mode.then_some(momentum))?;
    let mut running = |index| outputs.get(index).map(|&value| narrow(g, value)).transpose();
    let (mean, variance) = (running(1)?, running(2)?);
    Ok((narrow(g, outputs[0])?, mean, variance))
}

/// `BatchNormalization` from when asking for statistics was what chose training.
#[op(
    domain = ONNX, name = "BatchNormalization", since = [6, 7, 9], composite, types(T = [f32, f16, f64]), samples = v6_samples,
    opsets = batch_v6_opsets, convert = convert_batch_v6,
)]
pub(super) fn batch_normalization_v6<T: Float>(
    g: &mut Graph,
    x: Value<T>,
    #[shape(..channels)] scale: Value<T>,
    #[shape(..channels)] b: Value<T>,
    #[shape(..channels)] mean: Value<T>,
    #[shape(..channels)] var: Value<T>,
    #[attr(default = 1e-5)] epsilon: f32,
    #[attr(default = false)] is_test: bool,
    #[attr(default = 0.9)] momentum: f32,
    #[attr(default = true)] spatial: bool,
    #[dim] channels: usize,
    #[outputs] count: usize,
) -> Result<Vec<Value<T>>> {
    let (shape, statistics) = (g.shape(x)?, g.shape(scale)?);
    let mut inputs = [x, scale, b, mean, var].map(Value::erase);
    if !spatial {
        // Every element of an item is then a channel of its own.
        let fits = shape.get(1..).is_some_and(|item| item.iter().product::<usize>() == channels);
        ensure!(fits, Shape: "the statistics {statistics} must have a value for each element of an item of {shape}");
        inputs[0] = reshape(g, inputs[0], &[shape[0], channels])?;
    }
    for input in &mut inputs[1..] {
        *input = reshape(g, *input, &[channels])?;
    }
    let outputs = normalise(g, inputs, epsilon, (count > 1 && !is_test).then_some(momentum))?;
    let finish = |(index, output)| {
        let output = reshape(g, output, if index == 0 { &shape } else { &statistics })?;
        narrow(g, output)
    };
    outputs.into_iter().take(count).enumerate().map(finish).collect()
}

/// The output and, given a momentum, the running mean and variance and those of the batch.
fn normalise(g: &mut Graph, inputs: [Value; 5], epsilon: f32, momentum: Option<f32>) -> Result<Vec<Value>> {
    let [x, scale, bias, mean, variance] = inputs;
    let (shape, wanted) = (g.shape(x)?, g.shape(scale)?[0]);
    ensure!(!shape.is_empty() && shape.get(1).unwrap_or(&1) == &wanted, Shape: "the input {shape} does not have the {wanted} channels that the scale has");
    let x = widen(g, x)?;
    let x = if shape.len() == 1 { reshape(g, x, &[shape[0], 1])? } else { x };
    let mut wide = |value| cast_like(g, value, x);
    let (scale, bias, mean, variance) = (wide(scale)?, wide(bias)?, wide(mean)?, wide(variance)?);
    let factor = |g: &mut Graph, variance| {
        let inverse = inverse_deviation(g, variance, epsilon)?;
        Mul.apply(g, scale, inverse)
    };

    let Some(momentum) = momentum else {
        // The mean goes first. Joined to the bias, it would cancel with `x` only after both were rounded.
        let factor = factor(g, variance)?;
        let mean = along_channels(g, mean, x)?;
        let deviations = Sub.apply(g, x, mean)?;
        let y = per_channel(g, deviations, factor, bias)?;
        return Ok(vec![reshape(g, y, &shape)?]);
    };
    let x = channels_last(g, x)?;
    let (own_mean, own_variance) = ChannelMoments.apply(g, x)?;
    let (deviations, factor) = (Sub.apply(g, x, own_mean)?, factor(g, own_variance)?);
    let y = Mul.apply(g, deviations, factor)?;
    let y = Add.apply(g, y, bias)?;
    let y = channels_first(g, y)?;
    let mut running =
        |old, new| formula(g, || Expr::from(old) * momentum + Expr::from(new) * (1.0 - momentum));
    let (mean, variance) = (running(mean, own_mean)?, running(variance, own_variance)?);
    Ok(vec![reshape(g, y, &shape)?, mean, variance, own_mean, own_variance])
}

/// `x * factor + shift`, with a factor and a shift for each channel of `[batch, channels, ..]`.
pub(super) fn per_channel(g: &mut Graph, x: Value, factor: Value, shift: Value) -> Result<Value> {
    let factor = along_channels(g, factor, x)?;
    let shift = along_channels(g, shift, x)?;
    let y = Mul.apply(g, x, factor)?;
    Add.apply(g, y, shift)
}

/// A value for each channel, in a shape and a type that broadcast with `x`.
fn along_channels(g: &mut Graph, values: Value, x: Value) -> Result<Value> {
    let mut shape = Shape::from(&g.shape(x)?[1..]);
    shape[1..].fill(1);
    let values = cast_like(g, values, x)?;
    reshape(g, values, &shape)
}

fn sample(op: Sample, statistics: &[usize]) -> Sample {
    (0..4).fold(op.random([3, 2, 2]), |sample, _| sample.random(statistics))
}

// The large epsilon keeps a random variance positive.
fn samples() -> Result<Vec<Sample>> {
    let op = |training_mode| Sample::new(BatchNormalization { epsilon: 16.0, momentum: 0.75, training_mode });
    Ok(vec![sample(op(false), &[2]).outputs(1), sample(op(true), &[2])])
}

fn v6_samples() -> Result<Vec<Sample>> {
    let op = |spatial| Sample::new(BatchNormalizationV6 { epsilon: 16.0, spatial, ..Default::default() });
    Ok(vec![sample(op(false), &[2, 2]).outputs(1), sample(op(true), &[2]).outputs(5)])
}
