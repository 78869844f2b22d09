//! What onnxruntime's dynamic quantiser makes of whole layers.

use opweave::prelude::*;

use super::{EmbedLayerNormalization, MICROSOFT};
use crate::sampling::samples;
use crate::{Expr, Lstm, SequenceDirection};

fn floats(codes: Expr, scale: Expr<f32>, zero: Expr) -> Expr<f32> {
    (codes.cast::<f32>() - zero.cast::<f32>()) * scale
}

/// `LSTM`, whose weights are bytes with the gates along their last axis. They have a scale for each direction, or for each
/// column. onnxruntime also rounds the inputs and states to bytes; here they keep their precision.
#[op(domain = MICROSOFT, name = "DynamicQuantizeLSTM", composite, overridable, private, types(W = [u8, i8]), samples = lstm_samples)]
fn dynamic_quantize_lstm<W: Int>(
    x: Expr<f32>,
    #[shape(directions, _, gates)] w: Expr<W>,
    #[shape(directions, _, gates)] r: Expr<W>,
    b: Option<Expr<f32>>,
    sequence_lens: Option<Expr<i32>>,
    initial_h: Option<Expr<f32>>,
    initial_c: Option<Expr<f32>>,
    p: Option<Expr<f32>>,
    w_scale: Expr<f32>,
    w_zero_point: Expr<W>,
    r_scale: Expr<f32>,
    r_zero_point: Expr<W>,
    #[attr(default = &[])] activation_alpha: &[f32],
    #[attr(default = &[])] activation_beta: &[f32],
    #[attr] activations: Option<&[String]>,
    #[attr] clip: Option<f32>,
    #[attr(default = SequenceDirection::Forward)] direction: SequenceDirection,
    #[attr] hidden_size: Option<usize>,
    #[attr(default = false)] input_forget: bool,
    #[dim] directions: usize,
) -> (Option<Expr<f32>>, Option<Expr<f32>>, Option<Expr<f32>>) {
    let by_column = [directions as i64, 1, -1];
    let weights = |codes: Expr<W>, scale: Expr<f32>, zero: Expr<W>| {
        floats(codes.erase(), scale.reshape(by_column), zero.reshape(by_column).erase()).t()
    };
    let layer = Lstm {
        activation_alpha: activation_alpha.to_vec(),
        activation_beta: activation_beta.to_vec(),
        activations: activations.map(<[_]>::to_vec),
        clip,
        direction,
        hidden_size,
        input_forget,
        ..Lstm::default()
    };
    let (w, r) = (weights(w, w_scale, w_zero_point), weights(r, r_scale, r_zero_point));
    let (y, hidden, memory) = layer.of(x, w, r, b, sequence_lens, initial_h, initial_c, p);
    (Some(y), Some(hidden), Some(memory))
}

/// `EmbedLayerNormalization`, whose tables, scale and bias are bytes.
#[op(domain = MICROSOFT, composite, overridable, private, types(W = [u8, i8]), samples = embed_samples)]
fn q_embed_layer_normalization<W: Int>(
    input_ids: Expr<i32>,
    segment_ids: Option<Expr<i32>>,
    word_embedding: Expr<W>,
    position_embedding: Expr<W>,
    segment_embedding: Option<Expr<W>>,
    gamma: Expr<W>,
    beta: Expr<W>,
    mask: Option<Expr<i32>>,
    word_scale: Expr<f32>,
    position_scale: Expr<f32>,
    segment_scale: Option<Expr<f32>>,
    gamma_scale: Expr<f32>,
    beta_scale: Expr<f32>,
    word_zero_point: Expr<W>,
    position_zero_point: Expr<W>,
    segment_zero_point: Option<Expr<W>>,
    gamma_zero_point: Expr<W>,
    beta_zero_point: Expr<W>,
    #[attr(default = 1e-12)] epsilon: f32,
) -> Result<(Expr<f32>, Expr<i32>)> {
    let table = |codes: Expr<W>, scale: Expr<f32>, zero: Expr<W>| floats(codes.erase(), scale, zero.erase());
    let segments = match (segment_embedding, segment_scale, segment_zero_point) {
        (Some(codes), Some(scale), Some(zero)) => Some(table(codes, scale, zero)),
        (None, ..) => None,
        _ => bail!("`segment_embedding` needs its scale and its zero point"),
    };
    let (y, ones, _) = EmbedLayerNormalization { epsilon, mask_index_type: 1 }.of(
        input_ids,
        segment_ids,
        table(word_embedding, word_scale, word_zero_point),
        table(position_embedding, position_scale, position_zero_point),
        segments,
        table(gamma, gamma_scale, gamma_zero_point),
        table(beta, beta_scale, beta_zero_point),
        mask,
        None,
    );
    Ok((y, ones))
}

samples! {
    lstm_samples: DynamicQuantizeLstm::default() => random([2, 1, 3]).random([1, 3, 8]).random([1, 2, 8]).random([1, 16]).absent()
        .absent().absent().absent().input([0.125_f32]).random([1]).input([[0.25_f32; 8]]).random([1, 8]);
    embed_samples: QEmbedLayerNormalization { epsilon: 1e-3 } => input([[2_i32, 0]]).absent().random([3, 4]).random([2, 4]).absent()
        .random([4]).random([4]).absent().input([0.5_f32]).input([0.25_f32]).absent().input([0.5_f32]).input([0.25_f32])
        .random([1]).random([1]).absent().random([1]).random([1]);
}
