//! What the tiled kernel means, with all the scores at once and in `f64`.

use opweave::prelude::*;

use super::mask::Band;
use super::plain::{HEADS_AND_LENGTH, repeat_heads, scores};
use crate::compose::layers::narrow;
use crate::compose::math::cast;
use crate::compose::shape::transpose;
use crate::kernels::Cleared;
use crate::linear::product;
use crate::{Add, IsNan, OPWEAVE, Softmax, Where};

/// The formula of `ScaledDotProduct`, for finite queries, keys and values.
#[op(domain = OPWEAVE, private, composite)]
pub(super) fn attention_formula(
    g: &mut Graph,
    #[shape(_, heads, queries, _)] q: Value,
    #[shape(_, _, keys, _)] k: Value,
    #[shape(_, _, keys, _)] v: Value,
    bias: Option<Value<f32>>,
    flags: Option<Value<bool>>,
    mask: Option<Value<f32>>,
    #[attr] query_scale: f32,
    #[attr] scale: f32,
    #[attr] kept_if: bool,
    #[attr] fill: f32,
    #[attr] causal: Option<isize>,
    #[attr] aligns_ends: bool,
    #[attr] cleared: Cleared,
    #[dim] heads: usize,
    #[dim] queries: usize,
    #[dim] keys: usize,
) -> Result<Value<f32>> {
    let [q, k, v] = [q, k, v].map(|x| cast(g, x, DataType::F64));
    let (k, v) = (repeat_heads(g, k?, heads)?, repeat_heads(g, v?, heads)?);
    let mut scores = scores(g, q?, k, query_scale, scale)?;
    scores = plus(g, scores, bias)?;
    if let Some(flags) = flags {
        let fill = g.scalar(f64::from(fill)).erase();
        let (then, otherwise) = if kept_if { (scores, fill) } else { (fill, scores) };
        scores = Where.apply(g, flags, then, otherwise)?;
    }
    scores = plus(g, scores, mask)?;
    if let Some(causal) = causal {
        let origin = if aligns_ends { keys as i64 - queries as i64 } else { 0 };
        let offset = Some(origin.saturating_add(causal as i64));
        let lengths = g.vector([keys as i64]);
        let is_seen = Band { queries, keys, offset, left: None, right: Some(0) }.apply(g, lengths)?;
        let hidden = g.scalar(f64::NEG_INFINITY);
        scores = Where.apply(g, is_seen, scores, hidden)?;
    }
    let mut weights = Softmax::default().apply(g, scores)?;
    if cleared != Cleared::None {
        let is_undefined = IsNan.apply(g, weights)?;
        let zero = g.scalar(0.0_f64).erase();
        weights = Where.apply(g, is_undefined, zero, weights)?;
    }
    let y = product(g, weights, v)?;
    let y = transpose(g, y, &HEADS_AND_LENGTH)?;
    narrow(g, y)
}

fn plus(g: &mut Graph, scores: Value, amounts: Option<Value<f32>>) -> Result<Value> {
    let Some(amounts) = amounts else { return Ok(scores) };
    let amounts = cast(g, amounts, DataType::F64)?;
    Add.apply(g, scores, amounts)
}
