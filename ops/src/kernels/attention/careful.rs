//! Attention for one query, step by step as it is defined, for when a number is huge, infinite or NaN.

use opweave::kernel::product::add_product;

use super::{Cleared, Head, Statistics};

/// Writes the result of a query. Its scores are computed twice, since there is room for only a tile of them.
#[cold]
pub(super) fn attend(
    head: &Head<'_>,
    query: usize,
    y: &mut [f32],
    scores: &mut [f32],
    query_spare: &mut [f32],
) -> Statistics {
    let [top, factor] = statistics(head, query, scores, query_spare);
    if factor == 0.0 || factor.is_nan() {
        y.fill(factor);
        return [top, factor];
    }
    y.fill(0.0);
    let q = head.scaled_queries(query..query + 1, query_spare);
    for keys in head.attention.shape.key_tiles().iter() {
        let weights = &mut scores[..keys.len()];
        head.score(q, query, keys.clone(), weights);
        for weight in &mut *weights {
            *weight = (*weight - top).exp() * factor;
        }
        let mut first = keys.start;
        for run in weights.split(|&weight| weight == 0.0) {
            if !run.is_empty() {
                add_product(head.backend, run, head.v.block(first..first + run.len(), 0..y.len()), y);
            }
            first += run.len() + 1;
        }
    }
    [top, factor]
}

pub(super) fn statistics(
    head: &Head<'_>,
    query: usize,
    scores: &mut [f32],
    query_spare: &mut [f32],
) -> Statistics {
    let cleared = head.attention.cleared;
    if cleared == Cleared::Masked && is_masked(head, query, scores) {
        return [0.0, 0.0];
    }
    let q = head.scaled_queries(query..query + 1, query_spare);
    let mut top = f32::MIN;
    let mut sum = 0.0;
    for keys in head.attention.shape.key_tiles().iter() {
        let scores = &mut scores[..keys.len()];
        head.score(q, query, keys, scores);
        let new_top = scores.iter().copied().fold(top, f32::max);
        sum *= f64::from((top - new_top).exp());
        top = new_top;
        sum += scores.iter().map(|score| f64::from((score - top).exp())).sum::<f64>();
    }
    // A score is NaN or infinity, or all are minus infinity. Then every weight is NaN.
    if sum.is_nan() || sum == 0.0 {
        return [0.0, if cleared == Cleared::Undefined { 0.0 } else { f32::NAN }];
    }
    [top, sum.recip() as f32]
}

/// Whether the masks hide a query from every key.
fn is_masked(head: &Head<'_>, query: usize, spare: &mut [f32]) -> bool {
    let Some(masks) = head.attention.scoring.masks else { return false };
    head.attention.shape.key_tiles().iter().all(|keys| {
        let amounts = &mut spare[..keys.len()];
        amounts.fill(0.0);
        masks.apply(&head.corner(&(query..query + 1), &keys), keys.len(), amounts, &[], &mut []);
        amounts.iter().all(|&amount| amount == f32::NEG_INFINITY)
    })
}
