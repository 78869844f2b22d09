//! Normalisation with nothing to learn: by a norm, by moments, or by neighbouring channels.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::moments::Moments;
use crate::compose::arguments::distinct_axes;
use crate::compose::layers::{narrow, transposed};
use crate::compose::math::{sum, widen};
use crate::compose::shape::reshape;
use crate::conv::WindowAttributes;
use crate::elementwise::NormRoot;
use crate::pool::{p_norm, window_sums};
use crate::{Abs, Expr, Mul, ONNX, ReduceMax, formula};

/// Divides by the `p`-norm along `axis`. Zeros stay zeros.
#[op(domain = ONNX, since = [1, 22], composite)]
pub fn lp_normalization<T: Float>(
    g: &mut Graph,
    input: Value<T>,
    #[attr(default = -1)] axis: i64,
    #[attr(default = 2)] p: u32,
) -> Result<Value<T>> {
    let (x, axis) = (widen(g, input)?, normalize_axis(axis, g.info(input)?.rank())?);
    // Dividing by the greatest magnitude first keeps the powers in range.
    let (magnitudes, axes) = (Abs.apply(g, x)?, g.vector([axis as i64]));
    let greatest = ReduceMax::default().apply(g, magnitudes, axes)?;
    let x = divide_unless_zero(g, x, greatest)?;
    let norm = p_norm(g, x, p, &|g, powers| sum(g, powers, &[axis], true))?;
    let y = divide_unless_zero(g, x, norm)?;
    narrow(g, y)
}

fn divide_unless_zero(g: &mut Graph, x: Value, divisor: Value) -> Result<Value> {
    let [x, divisor] = [x, divisor].map(Expr::from);
    formula(g, || x / divisor.eq(0).select(1, divisor))
}

/// `(x - mean) / (standard deviation + epsilon)` over `axes`; over all of them if the list is empty.
#[op(domain = ONNX, since = [9, 13, 29], composite, samples = moment_samples, opsets = super::export::moment_opsets)]
pub fn mean_variance_normalization<T: Float>(
    g: &mut Graph,
    x: Value<T>,
    #[attr(default = &[0, 2, 3])] axes: &[i64],
    #[attr(default = 1e-9)] epsilon: f32,
) -> Result<Value<T>> {
    let (x, axes) = (widen(g, x)?, distinct_axes((!axes.is_empty()).then_some(axes), g.info(x)?.rank())?);
    let moments = Moments::of(g, x, &axes, true)?;
    let [deviations, variance] = [moments.deviations, moments.variance].map(Expr::from);
    let y = formula(g, || deviations / (NormRoot { p: 2 }.of(variance) + epsilon))?;
    narrow(g, y)
}

/// Divides by `(bias + alpha * m) ^ beta`, where `m` is the mean square of the `size` nearest channels.
#[op(domain = ONNX, name = "LRN", since = [1, 13], composite, samples = lrn_samples)]
pub fn lrn<T: Float>(
    g: &mut Graph,
    #[shape(batch, channels, ..pixels)] x: Value<T>,
    #[attr(default = 1e-4)] alpha: f32,
    #[attr(default = 0.75)] beta: f32,
    #[attr(default = 1.0)] bias: f32,
    #[attr] size: usize,
    #[dim] batch: usize,
    #[dim] channels: usize,
    #[dim] pixels: usize,
) -> Result<Value<T>> {
    let (shape, x, pads) = (g.shape(x)?, widen(g, x)?, [size.saturating_sub(1) / 2, size / 2]);
    let window = WindowAttributes { pads: Some(&pads), ..Default::default() }.explicit(&[size])?;
    // The window slides along the channels, so for the pooling the pixels play their part.
    let squares = Mul.apply(g, x, x)?;
    let squares = reshape(g, squares, &[batch, channels, pixels])?;
    let squares = transposed(g, squares)?;
    let sums = window_sums(g, squares, &window)?;
    let sums = transposed(g, sums)?;
    let sums = reshape(g, sums, &shape)?;
    let [x, sums] = [x, sums].map(Expr::from);
    let y = formula(g, || x / (sums * (alpha / size as f32) + bias).pow(beta))?;
    narrow(g, y)
}

fn moment_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(MeanVarianceNormalization::default()).random([2, 2, 1, 3])])
}

fn lrn_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(Lrn { alpha: 0.5, beta: 0.75, bias: 2.0, size: 2 }).random([2, 3, 2])])
}
