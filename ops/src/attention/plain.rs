//! The steps of attention as ordinary ops, for what the tiled kernel does not do.

use opweave::prelude::*;

use super::mask::Mask;
use crate::compose::layers::{regroup, transposed};
use crate::compose::math::{scalar_like, sum, widen};
use crate::compose::shape::{expand, reshape, transpose};
use crate::linear::{scaled, scaled_product};
use crate::reduce::{Fold, reduce};
use crate::{Equal, ReduceMax, Softmax, Where};

/// Swaps the second and third of four axes.
pub(super) const HEADS_AND_LENGTH: [usize; 4] = [0, 2, 1, 3];

/// The length of each of `heads` equal parts of `width`.
pub(super) fn head_size(name: &str, width: usize, heads: usize) -> Result<usize> {
    ensure!(heads > 0 && width.is_multiple_of(heads), Shape: "the last axis of `{name}` is {width}, which {heads} heads cannot share");
    Ok(width / heads)
}

/// `[batch, length, heads * size]` as `[batch, heads, length, size]`.
pub(crate) fn split_heads(g: &mut Graph, name: &str, x: Value, heads: usize) -> Result<Value> {
    let [batch, length, width] = *g.shape(x)? else {
        bail!(Shape: "`{name}` has the shape {}, but must have three axes", g.shape(x)?);
    };
    let x = reshape(g, x, &[batch, length, heads, head_size(name, width, heads)?])?;
    transpose(g, x, &HEADS_AND_LENGTH)
}

/// Undoes [`split_heads`].
pub(crate) fn join_heads(g: &mut Graph, x: Value) -> Result<Value> {
    let shape = g.shape(x)?;
    regroup(g, x, &shape, &HEADS_AND_LENGTH, &[shape[0], shape[2], shape[1] * shape[3]])
}

/// How many of `heads` share each of `shared`.
pub(super) fn repeats(heads: usize, shared: usize) -> Result<usize> {
    ensure!(heads.is_multiple_of(shared), Shape: "{heads} heads cannot share {shared} heads evenly");
    Ok(heads.checked_div(shared).unwrap_or(1))
}

/// Repeats each head of `[batch, heads, length, size]`, so that there are `heads` of them.
pub(super) fn repeat_heads(g: &mut Graph, x: Value, heads: usize) -> Result<Value> {
    let shape = g.shape(x)?;
    if shape[1] == heads {
        return Ok(x);
    }
    let x = reshape(g, x, &[shape[0], shape[1], 1, shape[2], shape[3]])?;
    let x = expand(g, x, &[shape[0], shape[1], repeats(heads, shape[1])?, shape[2], shape[3]])?;
    reshape(g, x, &[shape[0], heads, shape[2], shape[3]])
}

/// The transpose of [`repeat_heads`].
pub(super) fn sum_repeats(g: &mut Graph, x: Value, heads: usize) -> Result<Value> {
    let shape = g.shape(x)?;
    if shape[1] == heads {
        return Ok(x);
    }
    let x = reshape(g, x, &[shape[0], heads, repeats(shape[1], heads)?, shape[2], shape[3]])?;
    sum(g, x, &[2], false)
}

/// A scale as a factor for the queries and one for their products with the keys. It goes where it cannot make a
/// score overflow that is itself in range.
pub(super) fn split_scale(scale: f32) -> (f32, f32) {
    if scale.abs() <= 1.0 { (scale, 1.0) } else { (1.0, scale) }
}

/// `scale * ((query_scale * q) * kᵀ)`, in `f32` at least.
pub(super) fn scores(g: &mut Graph, q: Value, k: Value, query_scale: f32, scale: f32) -> Result<Value> {
    let q = widen(g, q)?;
    let q = scaled(g, q, query_scale)?;
    let kt = transposed(g, k)?;
    scaled_product(g, q, kt, scale)
}

/// Keys or values, `[batch, heads, keys, size]`, with zeros for those that `keep` hides from every query.
pub(super) fn clear_unseen(g: &mut Graph, x: Value, keep: Value) -> Result<Value> {
    let mut shape = g.shape(keep)?;
    while shape.len() < 4 {
        shape.insert(0, 1);
    }
    let keep = reshape(g, keep, &shape)?;
    let is_seen = reduce(g, Fold::Max, keep, &[2], true)?;
    let is_seen = transposed(g, is_seen)?;
    let zero = scalar_like(g, x, 0.0)?;
    Where.apply(g, is_seen, x, zero)
}

/// The softmax of each row of the masked scores; or, if asked, zeros for a row that is wholly masked.
pub(super) fn weights(g: &mut Graph, scores: Value, mask: Mask, zero_if_all_masked: bool) -> Result<Value> {
    let scores = mask.apply(g, scores)?;
    let weights = Softmax::default().apply(g, scores)?;
    if mask.is_empty() || !zero_if_all_masked {
        return Ok(weights);
    }
    let zero = scalar_like(g, scores, 0.0)?;
    let amounts = mask.apply(g, zero)?;
    let last = g.vector([-1_i64]);
    let greatest =
        if g.info(amounts)?.rank() == 0 { amounts } else { ReduceMax::default().apply(g, amounts, last)? };
    let lowest = scalar_like(g, scores, f64::NEG_INFINITY)?;
    let is_blind = Equal.apply(g, greatest, lowest)?;
    Where.apply(g, is_blind, zero, weights)
}
