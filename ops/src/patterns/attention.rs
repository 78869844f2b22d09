//! Attention from its two products and its softmax, with any elementwise ops between the first product and the
//! softmax. A scale of the scores is in that product by now.

use opweave::Size;
use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::ATTEND;
use super::layout::padded;
use super::scores::ScoreRegion;
use crate::attention::{ScaledDotProduct, is};
use crate::compose::layers::transposed;
use crate::compose::math::{single_constant, widen};
use crate::compose::shape::{expand_to, reshape_to, transpose};
use crate::kernels::Cleared;
use crate::linear::{Linear, scaled};
use crate::{Div, Expand, IsNan, Mul, Reshape, Softmax, Where};

/// The kernel takes each step on the scores as it is written, and in its order.
#[pattern(
    y @ second @ Linear(guard @ Where(IsNan(weights), 0, weights) | weights, v),
    weights = softmax @ Softmax(scores),
    priority = ATTEND,
)]
fn attention(
    g: &mut Graph,
    scores: Value,
    softmax: &Softmax,
    guard: Option<Value>,
    second: &Linear,
    v: Value,
    y: Value,
) -> Result<Option<Value>> {
    let (shape, result) = (g.sizes(scores)?, g.sizes(y)?);
    let rank = shape.len();
    let is_plain = (2..=4).contains(&rank) && result.len() == rank && result[..rank - 1] == shape[..rank - 1];
    if !is_plain
        || g.count(scores)? == 0
        || g.count(y)? == 0
        || normalize_axis(softmax.axis, rank)? != rank - 1
    {
        return Ok(None);
    }
    let Some(region) = ScoreRegion::find(g, scores, y)? else { return Ok(None) };
    let (mut q, of_queries) = without_factor(g, region.queries);
    let (mut kt, of_keys) = without_factor(g, region.keys);
    let query_scale = (of_queries * of_keys) as f32;
    // A product with a weight has it packed once, which the attention kernel would do in every run.
    if g.count(q)? == 0 || g.is_fixed(kt) || g.is_fixed(v) || !query_scale.is_normal() {
        return Ok(None);
    }
    let scoring = region.scoring(g)?;

    let mut v = v;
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
    let inputs = [with_heads(q, whole[1])?, with_heads(k, key_heads)?, with_heads(v, key_heads)?];
    let cleared = if guard.is_some() { Cleared::Undefined } else { Cleared::None };
    let op = ScaledDotProduct { query_scale, scale: region.scale, cleared, ..Default::default() };
    let y = op.apply_with(g, inputs, scoring)?;
    let y = scaled(g, y, second.alpha)?;
    let y = transpose(g, y, &[0, 2, 1, 3])?;
    reshape_to(g, y, &result).map(Some)
}

/// The queries or the keys before a constant shrinks them, and that factor. The kernel applies both factors to the
/// queries. One that shrinks cannot overflow there, and what vanishes is too little of a score to change a weight.
fn without_factor(g: &Graph, x: Value) -> (Value, f64) {
    let Some(node) = g.writer(x).filter(|_| g.is_read_once(x)) else { return (x, 1.0) };
    let constant = |index| {
        node.input(index).filter(|&input| g.is_fixed(input)).and_then(|input| single_constant(g, input))
    };
    let (source, factor) = match (constant(0), constant(1)) {
        (_, Some(factor)) if is::<Mul>(node) => (node.input(0), factor),
        (Some(factor), _) if is::<Mul>(node) => (node.input(1), factor),
        (_, Some(divisor)) if is::<Div>(node) => (node.input(0), divisor.recip()),
        _ => (None, 1.0),
    };
    let fits = |&source: &Value| factor.abs() <= 1.0 && g.rank(source).ok() == g.rank(x).ok();
    source.filter(fits).map_or((x, 1.0), |source| (source, factor))
}

/// The kernel can share a head of keys and values among neighbouring heads of queries, with no copy.
#[pattern(
    op @ ScaledDotProduct(q, all_k, all_v, rest @ ..),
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
    rest: &[Value],
) -> Result<Option<Value<f32>>> {
    let (Some(keys), Some(values)) = (unrepeated(g, [k, wide_k, all_k])?, unrepeated(g, [v, wide_v, all_v])?)
    else {
        return Ok(None);
    };
    if keys[1] != values[1] {
        return Ok(None);
    }
    let (k, v) = (reshape_to(g, k, &keys)?, reshape_to(g, v, &values)?);
    op.clone().apply(g, q, k, v, rest).map(Some)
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
