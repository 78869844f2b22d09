//! What onnxruntime's optimiser makes of a transformer's norms, activations and products.

use opweave::prelude::*;

use super::MICROSOFT;
use crate::compose::layers::{narrow, transposed};
use crate::compose::shape::move_axis;
use crate::linear::{as_matrices, scaled_product};
use crate::sampling::samples;
use crate::{Expr, Gelu, GeluApproximation, LayerNormalization, RmsNormalization};

fn plus<T: Float>(x: Expr<T>, bias: Option<Expr<T>>) -> Expr<T> {
    bias.map_or(x, |bias| x + bias)
}

/// `LayerNormalization` of `input + skip + bias`. It also returns the mean, one over the deviation, and that sum.
#[op(domain = MICROSOFT, composite, overridable, types(T = [f32, f16, bf16]), samples = skip_samples)]
pub fn skip_layer_normalization<T: Float>(
    #[shape(..rows, width)] input: Expr<T>,
    skip: Expr<T>,
    #[shape(width)] gamma: Expr<T>,
    #[shape(width)] beta: Option<Expr<T>>,
    #[shape(width)] bias: Option<Expr<T>>,
    #[attr(default = 1e-12)] epsilon: f32,
) -> (Expr<T>, Option<Expr<f32>>, Option<Expr<f32>>, Option<Expr<T>>) {
    let sum = plus(input, bias) + skip;
    let (y, ..) = LayerNormalization { epsilon, ..Default::default() }.of(sum, gamma, beta);
    let wide = sum.cast::<f32>();
    (y, Some(wide.mean(-1)), Some((wide.var(-1) + epsilon).rsqrt()), Some(sum))
}

/// `RMSNormalization` of `input + skip + bias`. The mean that it returns is zero.
#[op(domain = MICROSOFT, composite, overridable, types(T = [f32, f16, bf16]), samples = simplified_samples)]
pub fn skip_simplified_layer_normalization<T: Float>(
    #[shape(..rows, width)] input: Expr<T>,
    skip: Expr<T>,
    #[shape(width)] gamma: Expr<T>,
    #[shape(width)] bias: Option<Expr<T>>,
    #[attr(default = 1e-12)] epsilon: f32,
) -> (Expr<T>, Option<Expr<f32>>, Option<Expr<f32>>, Option<Expr<T>>) {
    let sum = plus(input, bias) + skip;
    let y = RmsNormalization { epsilon, ..Default::default() }.of(sum, gamma);
    let inverse = (sum.cast::<f32>().square().mean(-1) + epsilon).rsqrt();
    (y, Some(Expr::<f32>::scalar(0.0).expand_like(inverse)), Some(inverse), Some(sum))
}

/// The sum of each token's embeddings, normalised; the number of ones in each item's `mask`; and that sum.
#[op(domain = MICROSOFT, composite, overridable, types(T = [f32, f16, bf16]), samples = embed_samples)]
pub fn embed_layer_normalization<T: Float>(
    #[shape(batch, length)] input_ids: Expr<i32>,
    #[shape(batch, length)] segment_ids: Option<Expr<i32>>,
    #[shape(_, width)] word_embedding: Expr<T>,
    #[shape(_, width)] position_embedding: Expr<T>,
    #[shape(_, width)] segment_embedding: Option<Expr<T>>,
    #[shape(width)] gamma: Expr<T>,
    #[shape(width)] beta: Expr<T>,
    #[shape(batch, length)] mask: Option<Expr<i32>>,
    #[shape(_, length)] position_ids: Option<Expr<i32>>,
    #[attr(default = 1e-12)] epsilon: f32,
    /// It changes nothing.
    #[attr(default = 1)]
    mask_index_type: i64,
) -> Result<(Expr<T>, Option<Expr<i32>>, Option<Expr<T>>)> {
    let _ = mask_index_type;
    ensure!(
        segment_ids.is_some() == segment_embedding.is_some(),
        "`segment_ids` and `segment_embedding` must be given together"
    );
    let positions = position_ids.map_or_else(|| input_ids.positions(1), |ids| ids.cast());
    let segments = segment_embedding.zip(segment_ids).map(|(table, ids)| table.take(0, ids));
    let sum = plus(word_embedding.take(0, input_ids) + position_embedding.take(0, positions), segments);
    let (y, ..) = LayerNormalization { epsilon, ..Default::default() }.of(sum, gamma, Some(beta));
    #[expect(clippy::erasing_op, reason = "the zeros take their shape from it")]
    let ones = mask.map_or_else(|| input_ids * 0, |mask| mask.eq(1).cast());
    Ok((y, Some(ones.sum(1).squeeze(1)), Some(sum)))
}

/// The standard `Gelu`.
#[op(domain = MICROSOFT, name = "Gelu", composite, overridable, private)]
fn microsoft_gelu<T: Float>(x: Expr<T>) -> Expr<T> {
    x.gelu()
}

/// `Gelu` of `a + b`.
#[op(domain = MICROSOFT, composite, overridable)]
pub fn bias_gelu<T: Float>(#[shape(..rows, width)] a: Expr<T>, #[shape(width)] b: Expr<T>) -> Expr<T> {
    (a + b).gelu()
}

/// `Gelu` of `x + bias`, by its approximation through `tanh`.
#[op(domain = MICROSOFT, composite, overridable)]
pub fn fast_gelu<T: Float>(x: Expr<T>, #[shape(_)] bias: Option<Expr<T>>) -> Expr<T> {
    Gelu { approximate: GeluApproximation::Tanh }.of(plus(x, bias))
}

/// `x * sigmoid(alpha * x)`.
#[op(domain = MICROSOFT, composite, overridable)]
pub fn quick_gelu<T: Float>(x: Expr<T>, #[attr(default = 1.702)] alpha: f32) -> Expr<T> {
    if alpha == 1.0 { x.silu() } else { x * (x * alpha).sigmoid() }
}

/// `alpha` times the `MatMul` of two tensors. `transBatch` first moves a tensor's first axis to be its last but one, and
/// `trans` then swaps its last two.
#[op(domain = MICROSOFT, composite, overridable, samples = product_samples)]
pub fn fused_mat_mul<T: Float>(
    g: &mut Graph,
    a: Value<T>,
    b: Value<T>,
    #[attr(default = 1.0)] alpha: f32,
    #[attr(name = "transA", default = false)] trans_a: bool,
    #[attr(name = "transB", default = false)] trans_b: bool,
    #[attr(name = "transBatchA", default = false)] trans_batch_a: bool,
    #[attr(name = "transBatchB", default = false)] trans_batch_b: bool,
) -> Result<Value<T>> {
    let mut turned = |x: Value<T>, moves_batch: bool, swaps: bool| {
        let rank = g.rank(x)?;
        ensure!(!moves_batch || rank > 2, Shape: "`transBatch` needs three axes or more, but there are {rank}");
        let x = if moves_batch { move_axis(g, x.erase(), 0, rank - 2)? } else { x.erase() };
        if swaps && rank > 1 { transposed(g, x) } else { Ok(x) }
    };
    let (a, b) = (turned(a, trans_batch_a, trans_a)?, turned(b, trans_batch_b, trans_b)?);
    let y = as_matrices(g, a, b, &|g, a, b| scaled_product(g, a, b, alpha))?;
    narrow(g, y)
}

samples! {
    skip_samples: SkipLayerNormalization { epsilon: 1e-3 } => random([2, 2, 4]).random([2, 4]).random([4]).random([4]).random([4]);
    simplified_samples: SkipSimplifiedLayerNormalization { epsilon: 1e-3 } => random([2, 4]).random([2, 4]).random([4]).absent();
    embed_samples: EmbedLayerNormalization { epsilon: 1e-3, mask_index_type: 1 } => input([[2_i32, 0]]).input([[0_i32, 1]]).random([3, 4])
        .random([2, 4]).random([2, 4]).random([4]).random([4]).input([[1_i32, 0]]).absent();
    product_samples: FusedMatMul { alpha: 0.5, trans_a: true, trans_batch_b: true, ..Default::default() } => random([2, 3, 4]).random([3, 2, 5]);
}
