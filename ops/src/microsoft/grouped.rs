//! The attention of most language models: the standard `Attention` and `RotaryEmbedding`, around a cache.

use opweave::prelude::*;

use super::{MICROSOFT, refuse};
use crate::attention::{join_heads, split_heads};
use crate::compose::arguments::{known_ints, known_size, with_dim};
use crate::compose::shape::{expand, pad, reshape, slice, zeros};
use crate::sampling::samples;
use crate::{Attention, Expr, RmsNormalization, RotaryEmbedding, TensorScatter, formula};

/// Attention in which several heads of queries share one of keys and values, which are added to a cache.
///
/// Without `key` and `value`, `query` holds all three side by side. `seqlens_k` is each item's length, new tokens
/// included, less 1. If `total_sequence_length` is the number of new tokens they start the cache, and shorter items are
/// padded at their ends. A past that is longer than that keeps its shape. A window counts the query's own token.
#[op(domain = MICROSOFT, composite, overridable, types(T = [f32, f16, bf16]), samples = samples)]
pub fn group_query_attention<T: Float>(
    g: &mut Graph,
    #[shape(batch, length, _)] query: Value<T>,
    key: Option<Value<T>>,
    value: Option<Value<T>>,
    past_key: Option<Value<T>>,
    past_value: Option<Value<T>>,
    #[known] seqlens_k: Value<i32>,
    #[known] total_sequence_length: Value<i32>,
    cos_cache: Option<Value<T>>,
    sin_cache: Option<Value<T>>,
    position_ids: Option<Value<i64>>,
    attention_bias: Option<Value<T>>,
    head_sink: Option<Value>,
    k_scale: Option<Value>,
    v_scale: Option<Value>,
    q_norm_weight: Option<Value<T>>,
    k_norm_weight: Option<Value<T>>,
    query_seqlens: Option<Value>,
    #[attr] num_heads: usize,
    #[attr] kv_num_heads: usize,
    #[attr(default = true)] causal: bool,
    #[attr(default = false)] do_rotary: bool,
    #[attr(default = false)] rotary_interleaved: bool,
    #[attr(default = -1)] local_window_size: i64,
    /// With 0, one over the root of a head's size.
    #[attr(default = 0.0)]
    scale: f32,
    #[attr(default = 0.0)] softcap: f32,
    #[attr(default = 1e-6)] qk_norm_epsilon: f32,
    #[attr] q_norm_epsilon: Option<f32>,
    #[attr] k_norm_epsilon: Option<f32>,
    #[attr(default = -1)] smooth_softmax: i64,
    #[attr(default = 0)] qk_output: i64,
    #[attr(default = false)] sliding_window_cache: bool,
    #[attr(default = 0)] kv_cache_bit_width: i64,
    #[attr] k_quant_type: Option<&str>,
    #[attr] v_quant_type: Option<&str>,
    #[dim] batch: usize,
    #[dim] length: usize,
) -> Result<(Value<T>, Option<Value<T>>, Option<Value<T>>)> {
    let quantises = |kind: Option<&str>| kind.is_some_and(|kind| kind != "NONE");
    refuse(&[
        ("head_sink", head_sink.is_some()),
        ("k_scale", k_scale.is_some()),
        ("v_scale", v_scale.is_some()),
        ("query_seqlens", query_seqlens.is_some()),
        ("smooth_softmax", smooth_softmax == 1),
        ("qk_output", qk_output != 0),
        ("sliding_window_cache", sliding_window_cache),
        ("kv_cache_bit_width", kv_cache_bit_width != 0),
        ("k_quant_type", quantises(k_quant_type)),
        ("v_quant_type", quantises(v_quant_type)),
    ])?;
    ensure!(local_window_size != 0, Attribute: "`local_window_size` must be positive, or -1 for no window");
    ensure!(past_key.is_some() == past_value.is_some(), "`past_key` and `past_value` must be given together");
    let past = past_key.zip(past_value).map(|(key, value)| [key.erase(), value.erase()]);
    let held = past.map_or(Ok(0), |[key, _]| g.info(key)?.dim(2))?;
    let total = known_size(g, "total_sequence_length", total_sequence_length)?;
    let lengths = Lengths::new(known_ints(g, seqlens_k)?, [batch, length, held, total])?;

    let (mut parts, v) =
        split(g, query.erase(), [key, value].map(|x| x.map(Value::erase)), [num_heads, kv_num_heads])?;
    if let Some(weights) = q_norm_weight.zip(k_norm_weight) {
        parts = queries_and_keys(g, &parts, num_heads)?.to_vec();
        for (x, (weight, epsilon)) in
            parts.iter_mut().zip([(weights.0, q_norm_epsilon), (weights.1, k_norm_epsilon)])
        {
            let norm = RmsNormalization { epsilon: epsilon.unwrap_or(qk_norm_epsilon), ..Default::default() };
            *x = norm.apply(g, *x, weight.erase())?;
        }
    }
    ensure!(
        q_norm_weight.is_some() == k_norm_weight.is_some(),
        "`q_norm_weight` and `k_norm_weight` must be given together"
    );
    if do_rotary {
        let Some((cos, sin)) = cos_cache.zip(sin_cache) else {
            bail!("`do_rotary` needs `cos_cache` and `sin_cache`")
        };
        let (positions, pairs) = (lengths.positions(g, query.erase(), position_ids)?, g.info(cos)?.dim(1)?);
        for x in &mut parts {
            let rotary = RotaryEmbedding {
                interleaved: rotary_interleaved,
                num_heads: None,
                rotary_embedding_dim: 2 * pairs,
            };
            *x = rotary.apply(g, *x, cos.erase(), sin.erase(), positions)?;
        }
    }
    let [q, k] = queries_and_keys(g, &parts, num_heads)?;

    let attention = Attention {
        is_causal: causal,
        left_window_size: local_window_size.max(0) - 1,
        scale: Some(scale).filter(|&scale| scale != 0.0),
        softcap,
        ..Default::default()
    };
    let bias = attention_bias.map(Value::erase);
    let inputs = if lengths.only_appends() {
        [Some(q), Some(k), Some(v), bias, past.map(|past| past[0]), past.map(|past| past[1]), None]
    } else {
        let [k, v] = [(k, 0), (v, 1)].map(|(new, which)| lengths.write(g, past.map(|past| past[which]), new));
        // The first tokens stand at the start of the keys, and all later ones at their item's end.
        let ends = (!(lengths.is_first() && causal)).then(|| g.vector(&lengths.ends).erase());
        [Some(q), Some(k?), Some(v?), bias, None, None, ends]
    };
    let outputs = g.apply(attention, &inputs, 3)?;
    Ok((join_heads(g, outputs[0])?.assume(), Some(outputs[1].assume()), Some(outputs[2].assume())))
}

/// The queries and the keys, and the values, as `[batch, heads, length, size]`. Queries and keys that lie side by side
/// stay so, to be rotated in one step.
fn split(
    g: &mut Graph,
    query: Value,
    others: [Option<Value>; 2],
    [heads, shared]: [usize; 2],
) -> Result<(Vec<Value>, Value)> {
    match others {
        [Some(k), Some(v)] => Ok((
            vec![split_heads(g, "query", query, heads)?, split_heads(g, "key", k, shared)?],
            split_heads(g, "value", v, shared)?,
        )),
        [None, None] => {
            let both = heads.saturating_add(shared);
            let all = split_heads(g, "query", query, both.saturating_add(shared))?;
            Ok((vec![slice(g, all, 1, 0..both)?], slice(g, all, 1, both..both + shared)?))
        }
        _ => bail!("`key` and `value` must be given together"),
    }
}

fn queries_and_keys(g: &mut Graph, parts: &[Value], heads: usize) -> Result<[Value; 2]> {
    match *parts {
        [both] => Ok([slice(g, both, 1, 0..heads)?, slice(g, both, 1, heads..g.shape(both)?[1])?]),
        _ => Ok([parts[0], parts[1]]),
    }
}

/// Where each item's new tokens go in the cache.
struct Lengths {
    starts: Vec<i64>,
    ends: Vec<i64>,
    /// The lengths of the new tokens, of the past, and of the longest item.
    new: usize,
    held: usize,
    total: usize,
}

impl Lengths {
    fn new(last_positions: Vec<i64>, [batch, new, held, total]: [usize; 4]) -> Result<Self> {
        ensure!(last_positions.len() == batch, Shape: "`seqlens_k` must have a length for each of the {batch} items");
        ensure!(new <= total, "`total_sequence_length` is {total}, but there are {new} new tokens");
        let ends: Vec<_> = last_positions.iter().map(|last| last + 1).collect();
        let starts: Vec<_> = ends.iter().map(|end| if new == total { 0 } else { end - new as i64 }).collect();
        let fits = |(&start, &end): (&i64, &i64)| {
            (0..=held as i64).contains(&start) && (0..=total.max(held) as i64).contains(&end)
        };
        ensure!(
            starts.iter().zip(&ends).all(fits),
            "`seqlens_k` is {last_positions:?}, which does not fit {new} new tokens, a past of {held} and a total of {total}"
        );
        Ok(Self { starts, ends, new, held, total })
    }

    fn is_first(&self) -> bool {
        self.new == self.total
    }

    /// Whether the cache is just the past followed by the new tokens, and every item has all of it.
    fn only_appends(&self) -> bool {
        self.held + self.new == self.total && self.ends.iter().all(|&end| end == self.total as i64)
    }

    /// The position of each new token, `[batch, new]`.
    fn positions(&self, g: &mut Graph, query: Value, given: Option<Value<i64>>) -> Result<Value<i64>> {
        let shape = [self.starts.len(), self.new];
        let starts = match given {
            Some(given) if !self.is_first() => return reshape(g, given, &shape),
            // Of the first tokens' positions, onnxruntime reads only the very first.
            Some(given) => {
                reshape(g, given, &[g.info(given)?.len()]).and_then(|all| slice(g, all, 0, 0..1))?
            }
            None => g.constant(Tensor::new([shape[0], 1], &self.starts)?).assume(),
        };
        if self.new == 1 {
            return expand(g, starts, &shape);
        }
        let positions = formula(g, || Expr::from(starts) + Expr::from(query).positions(1).reshape([1, -1]))?;
        expand(g, positions, &shape)
    }

    /// The cache with the new entries after each item's own past, and zeros beyond them.
    fn write(&self, g: &mut Graph, past: Option<Value>, new: Value) -> Result<Value> {
        let (len, starts) = (self.total.max(self.held), g.vector(&self.starts));
        let cache = match past.filter(|_| !self.is_first()) {
            None => zeros(g, new, &with_dim(&g.shape(new)?, 2, len))?,
            Some(past) => {
                let past = Expr::from(if len > self.held {
                    pad(g, past, 2, [0, len - self.held], None)?
                } else {
                    past
                });
                formula(g, || {
                    past.positions(2).lt(Expr::from(starts).reshape([-1, 1, 1, 1])).select(past, 0)
                })?
            }
        };
        TensorScatter::default().apply(g, cache, new, starts)
    }
}

fn op() -> GroupQueryAttention {
    GroupQueryAttention {
        num_heads: 2,
        kv_num_heads: 1,
        causal: true,
        do_rotary: true,
        rotary_interleaved: false,
        local_window_size: -1,
        scale: 0.0,
        softcap: 0.0,
        qk_norm_epsilon: 1e-6,
        q_norm_epsilon: None,
        k_norm_epsilon: None,
        smooth_softmax: -1,
        qk_output: 0,
        sliding_window_cache: false,
        kv_cache_bit_width: 0,
        k_quant_type: None,
        v_quant_type: None,
    }
}

samples! {
    samples:
        op() => random([1, 2, 8]).absent().absent().random([1, 1, 1, 2]).random([1, 1, 1, 2]).input([2_i32]).input([3_i32])
            .random([4, 1]).random([4, 1]).outputs(3),
        GroupQueryAttention { do_rotary: false, local_window_size: 2, softcap: 3.0, ..op() } => random([2, 1, 4]).random([2, 1, 2])
            .random([2, 1, 2]).random([2, 1, 4, 2]).random([2, 1, 4, 2]).input([2_i32, 1]).input([3_i32]).outputs(3);
}
