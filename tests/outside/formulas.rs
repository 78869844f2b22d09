//! A norm, a loss and a kind of attention, each written as its formula.
//!
//! check.py builds them in a crate outside the workspace. The integration tests and the book take them from here too.

// ANCHOR: norm
use opweave_ops::prelude::*;

const DOMAIN: &str = "org.formulas";

/// An RMS norm whose scale starts at one.
#[op(domain = DOMAIN, composite)]
pub fn gemma_norm<T: Float>(x: Expr<T>, w: Expr<T>, #[attr(default = 1e-6)] epsilon: f32) -> Expr<T> {
    x * ((x * x).mean(-1) + epsilon).rsqrt() * (1.0 + w)
}
// ANCHOR_END: norm

// ANCHOR: loss
/// Each row's cross-entropy with its label, of which the share `smoothing` is spread over all the classes.
#[op(domain = DOMAIN, composite)]
pub fn smoothed_cross_entropy<T: Float>(
    #[shape(..rows, _)] logits: Expr<T>,
    #[shape(..rows)] labels: Expr<i64>,
    #[attr(default = 0.1)] smoothing: f32,
) -> Expr<T> {
    let surprise = -logits.log_softmax(-1);
    ((1.0 - smoothing) * surprise.pick(-1, labels) + smoothing * surprise.mean(-1)).squeeze(-1)
}
// ANCHOR_END: loss

// ANCHOR: attention
/// Attention to the latest `window` keys, with a penalty for distance whose slope differs by head.
#[op(domain = DOMAIN, composite)]
pub fn alibi_attention<T: Float>(
    #[shape(batch, heads, queries, d)] q: Expr<T>,
    #[shape(batch, heads, keys, d)] k: Expr<T>,
    #[shape(batch, heads, keys, _)] v: Expr<T>,
    #[attr(default = 256)] window: i64,
) -> Expr<T> {
    let scores = q.matmul(k.t()) / q.size(-1).cast::<T>().sqrt();
    let distance = scores.positions(-2) + (k.size(-2) - q.size(-2)) - scores.positions(-1);
    let slopes = (-8.0 * (q.positions(1) + 1).cast::<T>() / q.size(1).cast::<T>()).exp2();
    let seen = distance.ge(0) & distance.lt(window);
    seen.select(scores - slopes * distance.cast::<T>(), f32::NEG_INFINITY).softmax(-1).matmul(v)
}
// ANCHOR_END: attention
