//! The forms that our private ops have in stored models, where a later opset of our domain has changed them.
//!
//! A graph with a backward pass holds such ops, and can be exported.

use opweave::prelude::*;

use crate::attention::{Band, Mask, ScaledDotProduct};
use crate::compose::shape::{reshape, signed};
use crate::conv::{Fold, Unfold, Window};
use crate::integer::Quantize;
use crate::kernels::Cleared;
use crate::norm::RowNormBackward;
use crate::sampling::samples;
use crate::{OPWEAVE, Where};

/// Attention with one mask, which is added.
#[op(
    domain = OPWEAVE, name = "ScaledDotProduct", composite, private,
    types(T = [f32, f16, bf16]), samples = attention_samples,
)]
fn scaled_dot_product_1<T: Float>(
    g: &mut Graph,
    #[shape(_, _, queries, _)] q: Value<T>,
    #[shape(_, _, keys, _)] k: Value<T>,
    v: Value<T>,
    mask: Option<Value<f32>>,
    #[attr(default = 1.0)] scale: f32,
    #[attr] causal: Option<isize>,
    #[attr(default = false)] zero_if_all_masked: bool,
    #[dim] queries: usize,
    #[dim] keys: usize,
) -> Result<Value<f32>> {
    let cleared = if zero_if_all_masked { Cleared::Masked } else { Cleared::None };
    let mut mask = Mask { bias: mask.map(Value::erase), ..Mask::default() };
    if let Some(offset) = causal {
        mask.restrict(
            g,
            Band { queries, keys, offset: Some(offset as i64), left: None, right: Some(0) },
            None,
        )?;
    }
    let scoring = mask.scoring(g, 0.0)?;
    let op = ScaledDotProduct { scale, cleared, ..Default::default() };
    op.apply_with(g, [q, k, v].map(Value::erase), scoring)?.typed(g)
}

/// A band as amounts to add to the scores.
#[op(domain = OPWEAVE, name = "Band", composite, private, grad = none, samples = band_samples)]
fn band_1(
    g: &mut Graph,
    lengths: Value<i64>,
    #[attr] queries: usize,
    #[attr] keys: usize,
    #[attr] offset: Option<i64>,
    #[attr] left: Option<i64>,
    #[attr] right: Option<i64>,
) -> Result<Value<f32>> {
    let keep = Band { queries, keys, offset, left, right }.apply(g, lengths)?;
    let [kept, hidden] = [0.0, f32::NEG_INFINITY].map(|amount| g.scalar(amount));
    Where.apply(g, keep, kept, hidden)
}

/// `RowNormBackward`, with the gradient of the scale as a matrix whose rows are yet to be summed.
#[op(domain = OPWEAVE, name = "RowNormGradient", composite, private)]
fn row_norm_gradient_1(
    g: &mut Graph,
    #[shape(..rows, d)] x: Value<f32>,
    #[shape(d)] scale: Value<f32>,
    #[shape(..rows, d)] dy: Value<f32>,
    #[attr] centred: bool,
    #[attr] epsilon: f32,
    #[dim] rows: usize,
    #[dim] d: usize,
) -> Result<(Value<f32>, Value<f32>)> {
    let inputs = [x, scale, dy].map(|input| Some(input.erase()));
    let gradients = g.apply(RowNormBackward { centred, epsilon }, &inputs, 2)?;
    Ok((gradients[0].typed(g)?, reshape(g, gradients[1], &[rows, d])?.typed(g)?))
}

/// `Unfold`, with its positions as an attribute.
#[op(domain = OPWEAVE, name = "Unfold", composite, private, samples = unfold_samples)]
fn unfold_1(g: &mut Graph, x: Value, #[attr] window: &Window, #[attr] positions: &[usize]) -> Result<Value> {
    let positions = g.vector(signed(positions)?);
    Unfold { window: window.clone() }.apply(g, x, positions)
}

/// `Fold`, with its size as an attribute.
#[op(domain = OPWEAVE, name = "Fold", composite, private, samples = fold_samples)]
fn fold_1(g: &mut Graph, columns: Value, #[attr] window: &Window, #[attr] size: &[usize]) -> Result<Value> {
    let size = g.vector(signed(size)?);
    Fold { window: window.clone() }.apply(g, columns, size)
}

/// `Reshaped`, with its shape as an attribute.
#[op(domain = OPWEAVE, name = "Reshaped", composite, private, samples = reshaped_samples)]
fn reshaped_1(g: &mut Graph, x: Value, #[attr] shape: &[usize]) -> Result<Value> {
    reshape(g, x, shape)
}

/// `Quantize`, of a number that has been divided already.
#[op(domain = OPWEAVE, name = "RoundInto", composite, private, samples = round_samples)]
fn round_into_1(
    g: &mut Graph,
    x: Value<f32>,
    zero: Value<f32>,
    #[attr] to: DataType,
    #[attr] low: f32,
    #[attr] high: f32,
) -> Result<Value> {
    let one = g.scalar(1.0_f32);
    Quantize { to, low, high }.apply(g, x, one, zero)
}

samples! {
    round_samples: RoundInto1 { to: DataType::U8, low: 0.0, high: 255.0 } => random([3]).input([7.0_f32]);
    attention_samples: ScaledDotProduct1 { scale: 0.5, causal: Some(0), zero_if_all_masked: true }
        => random([1, 2, 3, 2]).random([1, 1, 3, 2]).random([1, 1, 3, 2]).absent();
    band_samples: Band1 { queries: 2, keys: 3, offset: None, left: Some(1), right: None } => input([3_i64]);
    unfold_samples: Unfold1 { window: Window::square(1, 2, 1, 0)?, positions: vec![2] } => input(Tensor::new([1, 3, 1], [1.0_f32, 2.0, 4.0])?);
    fold_samples: Fold1 { window: Window::square(1, 2, 1, 0)?, size: vec![3] } => random([1, 2, 2, 2]);
    reshaped_samples: Reshaped1 { shape: vec![3, 2] } => random([6]);
}
