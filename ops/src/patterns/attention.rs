//! Attention from its two products and its softmax. Its scales are in the first product by now.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::ATTEND;
use super::layout::{padded, stored_constant};
use crate::attention::ScaledDotProduct;
use crate::compose::layers::transposed;
use crate::compose::shape::{expand, reshape, transpose};
use crate::linear::{Linear, scaled};
use crate::{Add, Expand, IsNan, Reshape, Softmax, Where};

/// A score plus a number this low rounds to that number, so adding it is as good as choosing it.
const HIDDEN: f64 = -1e20;

/// The guard against NaN is there for a query that is masked from every key, and the kernel takes it as that.
#[pattern(
    y @ second @ Linear(guard @ Where(IsNan(weights), 0, weights) | weights, v),
    weights = softmax @ Softmax(Add?(Add?(chosen, bias), mask)),
    chosen = Where(keep, scores, fill) | Where(hide, fill, scores) | scores,
    scores = first @ Linear(q, kt),
    priority = ATTEND,
)]
fn attention(
    g: &mut Graph,
    q: Value<f32>,
    kt: Value<f32>,
    v: Value<f32>,
    first: &Linear,
    scores: Value,
    keep: Option<Value>,
    hide: Option<Value>,
    fill: Option<f64>,
    bias: Option<Value>,
    mask: Option<Value>,
    softmax: &Softmax,
    weights: Value,
    guard: Option<Value>,
    second: &Linear,
    y: Value,
) -> Result<Option<Value>> {
    let (shape, result) = (g.shape(scores)?, g.shape(y)?);
    let rank = shape.len();
    let is_plain =
        g.shape(weights)? == shape && result.len() == rank && result[..rank - 1] == shape[..rank - 1];
    let is_empty = shape.contains(&0) || result.contains(&0) || g.info(q)?.is_empty();
    // A product with a weight has it packed once, which the attention kernel would do in every run.
    let has_weights = g.is_fixed(kt) || g.is_fixed(v);
    if !is_plain || is_empty || has_weights || rank > 4 || normalize_axis(softmax.axis, rank)? != rank - 1 {
        return Ok(None);
    }
    let mut terms = [bias, mask, None].map(|term| term.filter(|&term| !is_zero(g, term)));
    if let Some((fill, condition)) = fill.zip(keep.or(hide)) {
        if fill > HIDDEN || fill.is_nan() {
            return Ok(None);
        }
        let [then, otherwise] =
            if keep.is_some() { [0.0, fill] } else { [fill, 0.0] }.map(|value| g.scalar(value as f32));
        terms[2] = Some(Where.apply(g, condition, then, otherwise)?.erase());
    }
    let mut terms = terms.into_iter().flatten();
    let mask =
        terms.next().map(|first| terms.try_fold(first, |sum, term| Add.apply(g, sum, term))).transpose()?;

    let (whole, k) = (padded(&shape, 4), transposed(g, kt.erase())?);
    let key_heads = padded(&g.shape(k)?, 4)[1].max(padded(&g.shape(v)?, 4)[1]);
    let mut with_heads = |x: Value, heads| {
        let own = padded(&g.shape(x)?, 4);
        let x = reshape(g, x, &own)?;
        expand(g, x, &[whole[0], heads, own[2], own[3]])
    };
    let (q, k, v) =
        (with_heads(q.erase(), whole[1])?, with_heads(k, key_heads)?, with_heads(v.erase(), key_heads)?);
    let op = ScaledDotProduct { scale: first.alpha, causal: None, zero_if_all_masked: guard.is_some() };
    let y = op.apply(g, q, k, v, Maybe::from(mask))?.erase();
    let y = scaled(g, y, second.alpha)?;
    let y = transpose(g, y, &[0, 2, 1, 3])?;
    reshape(g, y, &result).map(Some)
}

fn is_zero(g: &Graph, x: Value) -> bool {
    let stored = stored_constant(g, x).and_then(|tensor| tensor.data::<f32>().ok());
    stored.is_some_and(|values| values.iter().all(|&value| value == 0.0))
}

/// The kernel can share a head of keys and values among neighbouring heads of queries, with no copy.
#[pattern(
    op @ ScaledDotProduct(q, all_k @ Reshape(wide_k @ Expand(k, _), _), all_v @ Reshape(wide_v @ Expand(v, _), _), mask?),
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
    mask: Option<Value<f32>>,
) -> Result<Option<Value<f32>>> {
    let (Some(keys), Some(values)) = (unrepeated(g, [k, wide_k, all_k])?, unrepeated(g, [v, wide_v, all_v])?)
    else {
        return Ok(None);
    };
    if keys[1] != values[1] {
        return Ok(None);
    }
    let (k, v) = (reshape(g, k, &keys)?, reshape(g, v, &values)?);
    op.clone().apply(g, q, k, v, mask).map(Some)
}

/// The shape with each head once, if the three steps repeat each head and then join the repeats to the heads.
fn unrepeated(g: &Graph, [own, wide, all]: [Value; 3]) -> Result<Option<[usize; 4]>> {
    let (&[batch, heads, 1, len, depth], &[_, _, times, _, _]) =
        (g.info(own)?.shape(), g.info(wide)?.shape())
    else {
        return Ok(None);
    };
    let fits = g.info(wide)?.shape() == [batch, heads, times, len, depth]
        && g.info(all)?.shape() == [batch, heads * times, len, depth];
    Ok((fits && times > 0).then_some([batch, heads, len, depth]))
}
