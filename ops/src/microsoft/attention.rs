//! The attention of encoders and of older decoders, whose masks are added to the scores.

use opweave::prelude::*;

use super::{MICROSOFT, MatMulIntegerToFloat, refuse};
use crate::attention::{join_heads, split_heads};
use crate::compose::math::cast;
use crate::compose::shape::{concat, reshape, slice, transpose};
use crate::sampling::samples;
use crate::{Add, Attention, Expr, MatMul, RotaryEmbedding, formula};

/// What the two ops share, once they have their heads.
struct Masked {
    padding: Option<Value<i32>>,
    bias: Option<Value>,
    fill: f32,
    scale: f32,
    is_causal: bool,
}

impl Masked {
    /// The result, and the keys and the values with their past. With `ends`, the last query stands at that many keys.
    fn attend(
        &self,
        g: &mut Graph,
        [q, k, v]: [Value; 3],
        past: Option<[Value; 2]>,
        ends: Option<Value>,
    ) -> Result<[Value; 3]> {
        let keys = g.shape(k)?[2] + past.map_or(Ok(0), |[key, _]| g.info(key)?.dim(2))?;
        let mut bias = self.bias.map(|bias| cast(g, bias, DataType::F32)).transpose()?;
        if let Some(padding) = self.padding {
            let amounts = self.amounts(g, padding, g.shape(q)?[0], keys)?;
            bias = Some(bias.map_or(Ok(amounts), |bias| Add.apply(g, bias, amounts))?);
        }
        let scale = Some(self.scale).filter(|&scale| scale != 0.0);
        let inputs =
            [Some(q), Some(k), Some(v), bias, past.map(|past| past[0]), past.map(|past| past[1]), ends];
        let outputs =
            g.apply(Attention { is_causal: self.is_causal, scale, ..Default::default() }, &inputs, 3)?;
        Ok([join_heads(g, outputs[0])?, outputs[1], outputs[2]])
    }

    /// What a mask of padding adds to the scores. It has ones for the keys that count, or else where each item's end
    /// and then perhaps where they start.
    fn amounts(&self, g: &mut Graph, padding: Value<i32>, batch: usize, keys: usize) -> Result<Value> {
        let shape = g.shape(padding)?;
        let (positions, padding) = (crate::compose::shape::zeros(g, padding, &[keys])?, Expr::from(padding));
        let is_kept: &dyn Fn() -> Expr<bool> = match *shape {
            [len] if len == batch || len == 2 * batch => &move || {
                let (keys, limits) = (
                    Expr::from(positions).positions(0),
                    padding.cast::<i64>().reshape([-1, batch as i64, 1, 1, 1]),
                );
                let is_before_end = keys.lt(limits.slice(0, ..1).squeeze(0));
                if len == batch {
                    is_before_end
                } else {
                    is_before_end & keys.ge(limits.slice(0, 1..).squeeze(0))
                }
            },
            [_, len] if len == keys => &|| padding.gt(0).unsqueeze(1).unsqueeze(1),
            [_, _, len] if len == keys => &|| padding.gt(0).unsqueeze(1),
            _ => {
                bail!(Unsupported: "a mask of the shape {shape} is not implemented, for {batch} items of {keys} keys")
            }
        };
        formula(g, || is_kept().select(Expr::<f32>::scalar(0.0), self.fill).erase())
    }
}

/// Attention on queries, keys and values that are projected already, but for their `bias`.
///
/// Keys and values are `[batch, length, heads * size]`, or `[batch, heads, length, size]` with their bias in them. A key or a
/// query of five axes packs the later inputs along its fourth. `key_padding_mask` has ones for the keys that count, or each
/// item's length, and the others get `mask_filter_value` added.
#[op(domain = MICROSOFT, composite, overridable, types(T = [f32, f16, bf16]), samples = multi_head_samples)]
pub fn multi_head_attention<T: Float>(
    g: &mut Graph,
    query: Value<T>,
    key: Option<Value<T>>,
    value: Option<Value<T>>,
    #[shape(_)] bias: Option<Value<T>>,
    key_padding_mask: Option<Value<i32>>,
    attention_bias: Option<Value<T>>,
    past_key: Option<Value<T>>,
    past_value: Option<Value<T>>,
    past_sequence_length: Option<Value>,
    cache_indirection: Option<Value>,
    #[attr] num_heads: usize,
    #[attr(default = -10000.0)] mask_filter_value: f32,
    /// With 0, one over the root of a head's size.
    #[attr(default = 0.0)]
    scale: f32,
    #[attr(default = false)] unidirectional: bool,
) -> Result<(Value<T>, Option<Value<T>>, Option<Value<T>>)> {
    refuse(&[
        ("past_sequence_length", past_sequence_length.is_some()),
        ("cache_indirection", cache_indirection.is_some()),
    ])?;
    ensure!(past_key.is_some() == past_value.is_some(), "`past_key` and `past_value` must be given together");
    let mut parts = Vec::new();
    for (name, given) in [("query", Some(query)), ("key", key), ("value", value)] {
        let Some(x) = given.map(Value::erase) else { continue };
        match *g.shape(x)? {
            [batch, length, heads, packed @ 2..=3, size] => {
                for part in 0..packed {
                    let part = slice(g, x, 3, part..part + 1)?;
                    let part = reshape(g, part, &[batch, length, heads, size])?;
                    parts.push((transpose(g, part, &[0, 2, 1, 3])?, true));
                }
            }
            [_, _, _, _] if name != "query" => parts.push((x, false)),
            _ => parts.push((split_heads(g, name, x, num_heads)?, true)),
        }
    }
    let Ok(mut parts) = <[_; 3]>::try_from(parts) else {
        bail!("it needs one query, one key and one value, packed or apart")
    };
    let mut start = 0;
    for (x, lacks_bias) in parts.iter_mut().filter(|_| bias.is_some()) {
        let shape = g.shape(*x)?;
        let own = start..start + shape[1] * shape[3];
        start = own.end;
        if let Some(bias) = bias.filter(|_| *lacks_bias) {
            let own = slice(g, bias.erase(), 0, own)?;
            let own = reshape(g, own, &[shape[1], 1, shape[3]])?;
            *x = Add.apply(g, *x, own)?;
        }
    }
    let masked = Masked {
        padding: key_padding_mask,
        bias: attention_bias.map(Value::erase),
        fill: mask_filter_value,
        scale,
        is_causal: unidirectional,
    };
    let past = past_key.zip(past_value).map(|(key, value)| [key.erase(), value.erase()]);
    let [y, keys, values] = masked.attend(g, parts.map(|(x, _)| x), past, None)?;
    Ok((y.assume(), Some(keys.assume()), Some(values.assume())))
}

/// `MultiHeadAttention` with the projection before it. The past and the present have their keys and values along a first axis.
#[op(domain = MICROSOFT, name = "Attention", composite, overridable, private, types(T = [f32, f16, bf16]), samples = projected_samples)]
fn microsoft_attention<T: Float>(
    g: &mut Graph,
    #[shape(_, _, width)] input: Value<T>,
    #[shape(width, all)] weights: Value<T>,
    #[shape(all)] bias: Option<Value<T>>,
    mask_index: Option<Value<i32>>,
    #[shape(2, _, _, _, _)] past: Option<Value<T>>,
    attention_bias: Option<Value<T>>,
    past_sequence_length: Option<Value>,
    #[attr] num_heads: usize,
    #[attr(default = -10000.0)] mask_filter_value: f32,
    #[attr] qkv_hidden_sizes: Option<&[usize]>,
    #[attr(default = 0.0)] scale: f32,
    #[attr(default = false)] unidirectional: bool,
    #[attr(default = false)] do_rotary: bool,
    #[attr(default = 0)] rotary_embedding_dim: usize,
    #[attr(default = false)] past_present_share_buffer: bool,
    #[outputs] count: usize,
) -> Result<(Value<T>, Option<Value<T>>)> {
    refuse(&[
        ("do_rotary", do_rotary),
        ("rotary_embedding_dim", rotary_embedding_dim != 0),
        ("past_present_share_buffer", past_present_share_buffer),
        ("past_sequence_length", past_sequence_length.is_some()),
    ])?;
    let projected = MatMul.apply(g, input, weights)?;
    let projected = bias.map_or(Ok(projected), |bias| Add.apply(g, projected, bias))?.erase();
    let masked = Masked {
        padding: mask_index,
        bias: attention_bias.map(Value::erase),
        fill: mask_filter_value,
        scale,
        is_causal: unidirectional,
    };
    let (y, present) = attend_projected(
        g,
        &masked,
        (projected, qkv_hidden_sizes),
        num_heads,
        (past.map(Value::erase), count > 1),
    )?;
    Ok((y.assume(), present.map(Value::assume)))
}

/// `Attention`, whose projection is a product of bytes.
#[op(domain = MICROSOFT, composite, overridable, private, types(A = [u8, i8], B = [u8, i8]), samples = quantized_samples)]
fn q_attention<A: Int, B: Int>(
    g: &mut Graph,
    #[shape(_, _, width)] input: Value<A>,
    #[shape(width, all)] weight: Value<B>,
    #[shape(all)] bias: Value<f32>,
    input_scale: Value<f32>,
    weight_scale: Value<f32>,
    mask_index: Option<Value<i32>>,
    input_zero_point: Option<Value<A>>,
    weight_zero_point: Option<Value<B>>,
    #[shape(2, _, _, _, _)] past: Option<Value<f32>>,
    #[attr] num_heads: usize,
    #[attr(default = -10000.0)] mask_filter_value: f32,
    #[attr(default = 0.0)] scale: f32,
    #[attr(default = false)] unidirectional: bool,
    #[attr(default = false)] do_rotary: bool,
    #[attr(default = false)] past_present_share_buffer: bool,
    #[outputs] count: usize,
) -> Result<(Value<f32>, Option<Value<f32>>)> {
    refuse(&[("do_rotary", do_rotary), ("past_present_share_buffer", past_present_share_buffer)])?;
    let factors = [input.erase(), weight.erase(), input_scale.erase(), weight_scale.erase()].map(Some);
    let others =
        [input_zero_point.map(Value::erase), weight_zero_point.map(Value::erase), Some(bias.erase())];
    let projected = g.apply(MatMulIntegerToFloat, &[&factors[..], &others].concat(), 1)?[0];
    let masked =
        Masked { padding: mask_index, bias: None, fill: mask_filter_value, scale, is_causal: unidirectional };
    let (y, present) =
        attend_projected(g, &masked, (projected, None), num_heads, (past.map(Value::erase), count > 1))?;
    Ok((y.assume(), present.map(Value::assume)))
}

/// Attention on queries, keys and values that lie side by side. With a past, or if it is wanted, there is a present too.
fn attend_projected(
    g: &mut Graph,
    masked: &Masked,
    (projected, widths): (Value, Option<&[usize]>),
    heads: usize,
    (past, wants_present): (Option<Value>, bool),
) -> Result<(Value, Option<Value>)> {
    let all = g.shape(projected)?[2];
    let widths = widths.map_or(vec![all / 3; 3], <[_]>::to_vec);
    let &[q, k, v] = &widths[..] else { bail!(Attribute: "`qkv_hidden_sizes` must have three sizes") };
    ensure!(q.saturating_add(k).saturating_add(v) == all, Shape: "the weights have {all} columns, which are not those of {widths:?}");
    let mut part = |range| slice(g, projected, 2, range).and_then(|x| split_heads(g, "weights", x, heads));
    let [q, mut k, mut v] = [part(0..q)?, part(q..q + k)?, part(q + k..all)?];
    if past.is_none() && !wants_present {
        return Ok((masked.attend(g, [q, k, v], None, None)?[0], None));
    }
    let new = formula(g, || crate::expr::concat(&[k, v].map(|x| Expr::from(x).unsqueeze(0)), 0))?;
    let present = past.map_or(Ok(new), |past| concat(g, &[past, new], 3))?;
    let shape = g.shape(present)?;
    for (which, x) in [&mut k, &mut v].into_iter().enumerate() {
        *x = slice(g, present, 0, which..which + 1).and_then(|x| reshape(g, x, &shape[1..]))?;
    }
    // The queries stand at the last keys.
    let ends = masked.is_causal.then(|| g.vector(vec![shape[3] as i64; shape[1]]).erase());
    Ok((masked.attend(g, [q, k, v], None, ends)?[0], Some(present)))
}

/// The standard `RotaryEmbedding`, with the positions second. A single position is that of the first token.
#[op(domain = MICROSOFT, name = "RotaryEmbedding", composite, overridable, private, types(T = [f32, f16, bf16]), samples = rotary_samples)]
fn microsoft_rotary_embedding<T: Float>(
    g: &mut Graph,
    input: Value<T>,
    position_ids: Value<i64>,
    #[shape(positions, pairs)] cos_cache: Value<T>,
    #[shape(positions, pairs)] sin_cache: Value<T>,
    #[attr(default = false)] interleaved: bool,
    #[attr(default = 0)] num_heads: usize,
    #[attr(default = 0)] rotary_embedding_dim: usize,
    #[attr(default = false)] is_packed_batching: bool,
    #[attr(default = 1.0)] scale: f32,
    #[dim] pairs: usize,
) -> Result<Value<T>> {
    refuse(&[("is_packed_batching", is_packed_batching), ("scale", scale != 1.0)])?;
    let (length_axis, heads) = match *g.shape(input)? {
        [_, _, width] => (1, Some(if num_heads > 0 { num_heads } else { width / (2 * pairs).max(1) })),
        _ => (2, None),
    };
    let mut positions = position_ids;
    if g.rank(positions)? < 2 {
        ensure!(g.info(positions)?.len() == 1, Shape: "`position_ids` must have two axes, or one element");
        positions = formula(g, || {
            Expr::from(position_ids) + Expr::from(input).positions(length_axis).reshape([1, -1])
        })?;
    }
    let op = RotaryEmbedding { interleaved, num_heads: heads, rotary_embedding_dim };
    Ok(op.apply(g, input.erase(), cos_cache.erase(), sin_cache.erase(), positions)?.assume())
}

fn multi_head() -> MultiHeadAttention {
    MultiHeadAttention { num_heads: 2, mask_filter_value: -10000.0, scale: 0.0, unidirectional: false }
}

fn projected() -> MicrosoftAttention {
    MicrosoftAttention {
        num_heads: 2,
        mask_filter_value: -10000.0,
        qkv_hidden_sizes: None,
        scale: 0.0,
        unidirectional: true,
        do_rotary: false,
        rotary_embedding_dim: 0,
        past_present_share_buffer: false,
    }
}

fn quantized() -> QAttention {
    QAttention {
        num_heads: 2,
        mask_filter_value: -10000.0,
        scale: 0.0,
        unidirectional: false,
        do_rotary: false,
        past_present_share_buffer: false,
    }
}

samples! {
    quantized_samples: quantized() => random([1, 2, 3]).random([3, 6]).random([6]).input([0.25_f32]).input([0.125_f32]).input([1_i32])
        .random([1]).absent().absent().outputs(2);
    multi_head_samples:
        multi_head() => random([1, 2, 4]).random([1, 3, 4]).random([1, 3, 2]).random([10]).input([2_i32]).outputs(3),
        multi_head() => random([1, 2, 2, 3, 2]).outputs(1);
    projected_samples: projected() => random([1, 2, 3]).random([3, 6]).random([6]).input([[1_i32, 0, 1]]).random([2, 1, 2, 1, 1]).outputs(2);
    rotary_samples: MicrosoftRotaryEmbedding::default() => random([1, 2, 8]).input([1_i64]).random([3, 2]).random([3, 2]);
}
