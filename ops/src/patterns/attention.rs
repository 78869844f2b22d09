//! Attention from its two products and its softmax. A scale of the scores is in the first product by now.

use opweave::Size;
use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::ATTEND;
use super::layout::{padded, stored_constant};
use crate::attention::ScaledDotProduct;
use crate::compose::layers::transposed;
use crate::compose::math::widen;
use crate::compose::shape::{expand_to, reshape_to, transpose};
use crate::kernels::Cleared;
use crate::linear::{Linear, scaled};
use crate::{Add, Div, Expand, IsNan, Mul, Reshape, Softmax, Where};

/// The kernel takes each step on the scores as it is written, and in its order.
#[pattern(
    y @ second @ Linear(guard @ Where(IsNan(weights), 0, weights) | weights, v),
    weights = softmax @ Softmax(Add?(chosen, mask)),
    chosen = Where(keep, biased, fill) | Where(hide, fill, biased) | biased,
    biased = Add?(scores, bias),
    scores = first @ Linear(left, right),
    left = Mul(q, q_factor) | Div(q, q_divisor) | q,
    right = Mul(kt, k_factor) | Div(kt, k_divisor) | kt,
    priority = ATTEND,
)]
fn attention(
    g: &mut Graph,
    q: Value,
    q_factor: Option<f64>,
    q_divisor: Option<f64>,
    kt: Value,
    k_factor: Option<f64>,
    k_divisor: Option<f64>,
    v: Value,
    first: &Linear,
    scores: Value,
    bias: Option<Value>,
    keep: Option<Value>,
    hide: Option<Value>,
    fill: Option<f64>,
    mask: Option<Value>,
    softmax: &Softmax,
    weights: Value,
    guard: Option<Value>,
    second: &Linear,
    y: Value,
) -> Result<Option<Value>> {
    let (shape, result) = (g.sizes(scores)?, g.sizes(y)?);
    let rank = shape.len();
    let is_plain =
        g.sizes(weights)? == shape && result.len() == rank && result[..rank - 1] == shape[..rank - 1];
    let is_empty = g.count(scores)? == 0 || g.count(y)? == 0 || g.count(q)? == 0;
    // A product with a weight has it packed once, which the attention kernel would do in every run.
    let has_weights = g.is_fixed(kt) || g.is_fixed(v);
    if !is_plain || is_empty || has_weights || rank > 4 || normalize_axis(softmax.axis, rank)? != rank - 1 {
        return Ok(None);
    }
    let of_queries = q_factor.unwrap_or(1.0) / q_divisor.unwrap_or(1.0);
    let of_keys = k_factor.unwrap_or(1.0) / k_divisor.unwrap_or(1.0);
    let query_scale = (of_queries * of_keys) as f32;
    // The keys' factor moves to the queries. One that shrinks cannot overflow there, and what vanishes is too
    // little of a score to change a weight.
    if of_queries.abs() > 1.0 || of_keys.abs() > 1.0 || !query_scale.is_normal() {
        return Ok(None);
    }
    let [bias, mask] = [bias, mask].map(|term| term.filter(|&term| !is_zero(g, term)));

    let (mut q, mut kt, mut v) = (q, kt, v);
    if g.dtype(q)? != g.dtype(kt)? || g.dtype(q)? != g.dtype(v)? {
        (q, kt, v) = (widen(g, q)?, widen(g, kt)?, widen(g, v)?);
    }
    let (whole, k) = (padded(&shape, 4), transposed(g, kt)?);
    let (key_heads, value_heads) = (padded(&g.sizes(k)?, 4)[1], padded(&g.sizes(v)?, 4)[1]);
    let key_heads = if key_heads == 1 { value_heads } else { key_heads };
    let mut with_heads = |x: Value, heads| {
        let own = padded(&g.sizes(x)?, 4);
        let x = reshape_to(g, x, &own)?;
        expand_to(g, x, &[whole[0], heads, own[2], own[3]])
    };
    let (q, k, v) = (with_heads(q, whole[1])?, with_heads(k, key_heads)?, with_heads(v, key_heads)?);
    let op = ScaledDotProduct {
        query_scale,
        scale: first.alpha,
        kept_if: hide.is_none(),
        fill: fill.unwrap_or(f64::NEG_INFINITY) as f32,
        causal: None,
        aligns_ends: false,
        cleared: if guard.is_some() { Cleared::Undefined } else { Cleared::None },
    };
    let y = g.apply(op, &[Some(q), Some(k), Some(v), bias, keep.or(hide), mask], 1)?[0];
    let y = scaled(g, y, second.alpha)?;
    let y = transpose(g, y, &[0, 2, 1, 3])?;
    reshape_to(g, y, &result).map(Some)
}

fn is_zero(g: &Graph, x: Value) -> bool {
    let stored = stored_constant(g, x).and_then(|tensor| tensor.data::<f32>().ok());
    stored.is_some_and(|values| values.iter().all(|&value| value == 0.0))
}

/// The kernel can share a head of keys and values among neighbouring heads of queries, with no copy.
#[pattern(
    op @ ScaledDotProduct(q, all_k, all_v, bias?, flags?, mask?),
    all_k = Reshape(wide_k @ Expand(k, _), _),
    all_v = Reshape(wide_v @ Expand(v, _), _),
    priority = ATTEND,
)]
fn repeated_heads(
    g: &mut Graph,
    op: &ScaledDotProduct,
    q: Value,
    k: Value,
    wide_k: Value,
    all_k: Value,
    v: Value,
    wide_v: Value,
    all_v: Value,
    bias: Option<Value<f32>>,
    flags: Option<Value<bool>>,
    mask: Option<Value<f32>>,
) -> Result<Option<Value<f32>>> {
    let (Some(keys), Some(values)) = (unrepeated(g, [k, wide_k, all_k])?, unrepeated(g, [v, wide_v, all_v])?)
    else {
        return Ok(None);
    };
    if keys[1] != values[1] {
        return Ok(None);
    }
    let (k, v) = (reshape_to(g, k, &keys)?, reshape_to(g, v, &values)?);
    op.clone().apply(g, q, k, v, bias, flags, mask).map(Some)
}

/// The shape with each head once, if the three steps repeat each head and then join the repeats to the heads.
fn unrepeated(g: &Graph, [own, wide, all]: [Value; 3]) -> Result<Option<[Size; 4]>> {
    let (&[batch, heads, once, len, depth], &[_, _, times, _, _]) = (&g.sizes(own)?[..], &g.sizes(wide)?[..])
    else {
        return Ok(None);
    };
    let fits = once == 1
        && g.sizes(wide)? == [batch, heads, times, len, depth]
        && g.sizes(all)? == [batch, heads * times, len, depth];
    Ok((fits && times > 0).then_some([batch, heads, len, depth]))
}
