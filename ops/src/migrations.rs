//! The forms that our private ops have in stored models, where a later opset of our domain has changed them.
//!
//! A graph with a backward pass holds such ops, and can be exported.

use opweave::prelude::*;

use crate::attention::{Band, ScaledDotProduct};
use crate::compose::shape::{reshape, signed};
use crate::conv::{Fold, Unfold, Window};
use crate::kernels::Cleared;
use crate::sampling::samples;
use crate::{OPWEAVE, Where};

/// Attention with one mask, which is added.
#[op(
    domain = OPWEAVE, name = "ScaledDotProduct", composite, private,
    types(T = [f32, f16, bf16]), samples = attention_samples,
)]
fn scaled_dot_product_1<T: Float>(
    g: &mut Graph,
    q: Value<T>,
    k: Value<T>,
    v: Value<T>,
    mask: Option<Value<f32>>,
    #[attr(default = 1.0)] scale: f32,
    #[attr] causal: Option<isize>,
    #[attr(default = false)] zero_if_all_masked: bool,
) -> Result<Value<f32>> {
    let cleared = if zero_if_all_masked { Cleared::Masked } else { Cleared::None };
    let op = ScaledDotProduct { scale, causal, cleared, ..Default::default() };
    op.apply(g, q.erase(), k.erase(), v.erase(), mask, None, None)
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

samples! {
    attention_samples: ScaledDotProduct1 { scale: 0.5, causal: Some(0), zero_if_all_masked: true }
        => random([1, 2, 3, 2]).random([1, 1, 3, 2]).random([1, 1, 3, 2]).absent();
    band_samples: Band1 { queries: 2, keys: 3, offset: None, left: Some(1), right: None } => input([3_i64]);
    unfold_samples: Unfold1 { window: Window::square(1, 2, 1, 0)?, positions: vec![2] } => input(Tensor::new([1, 3, 1], [1.0_f32, 2.0, 4.0])?);
    fold_samples: Fold1 { window: Window::square(1, 2, 1, 0)?, size: vec![3] } => random([1, 2, 2, 2]);
    reshaped_samples: Reshaped1 { shape: vec![3, 2] } => random([6]);
}
