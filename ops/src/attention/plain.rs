//! The steps of attention as ordinary ops, for what the tiled kernel does not do.

use opweave::prelude::*;

use crate::compose::layers::regroup;
use crate::compose::math::{cast_like, scalar_like, sum};
use crate::compose::shape::{expand, reshape, transpose};
use crate::{Add, Equal, ReduceMax, Softmax, Where};

/// Swaps the second and third of four axes.
pub(super) const HEADS_AND_LENGTH: [usize; 4] = [0, 2, 1, 3];

/// The length of each of `heads` equal parts of `width`.
pub(super) fn head_size(name: &str, width: usize, heads: usize) -> Result<usize> {
    ensure!(heads > 0 && width.is_multiple_of(heads), Shape: "the last axis of `{name}` is {width}, which {heads} heads cannot share");
    Ok(width / heads)
}

/// `[batch, length, heads * size]` as `[batch, heads, length, size]`.
pub(super) fn split_heads(g: &mut Graph, name: &str, x: Value, heads: usize) -> Result<Value> {
    let [batch, length, width] = *g.shape(x)? else {
        bail!(Shape: "`{name}` has the shape {}, but must have three axes", g.shape(x)?);
    };
    let x = reshape(g, x, &[batch, length, heads, head_size(name, width, heads)?])?;
    transpose(g, x, &HEADS_AND_LENGTH)
}

/// Undoes [`split_heads`].
pub(super) fn join_heads(g: &mut Graph, x: Value) -> Result<Value> {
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

/// `scores + mask`.
pub(super) fn masked(g: &mut Graph, scores: Value, mask: Option<Value>) -> Result<Value> {
    let Some(mask) = mask else { return Ok(scores) };
    let mask = cast_like(g, mask, scores)?;
    Add.apply(g, scores, mask)
}

/// The softmax of each row of `scores + mask`; or, if asked, zeros for a row that is wholly masked.
pub(super) fn weights(
    g: &mut Graph,
    scores: Value,
    mask: Option<Value>,
    zero_if_all_masked: bool,
) -> Result<Value> {
    let scores = masked(g, scores, mask)?;
    let Some(mask) = mask.filter(|_| zero_if_all_masked) else { return Softmax::default().apply(g, scores) };
    let last = g.vector([-1_i64]);
    let greatest =
        if g.info(mask)?.rank() == 0 { mask } else { ReduceMax::default().apply(g, mask, last)? };
    let (lowest, zero) = (scalar_like(g, mask, f64::NEG_INFINITY)?, scalar_like(g, scores, 0.0)?);
    let is_blind = Equal.apply(g, greatest, lowest)?;
    // Such rows are cleared before the softmax too, or its gradient would be NaN.
    let scores = Where.apply(g, is_blind, zero, scores)?;
    let weights = Softmax::default().apply(g, scores)?;
    Where.apply(g, is_blind, zero, weights)
}
