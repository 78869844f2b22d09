//! Attention whose whole past is one matrix for each head.

use opweave::prelude::*;

use super::plain::{join_heads, repeat_heads, repeats, split_heads};
use crate::compose::layers::narrow;
use crate::compose::math::{cast_like, widen};
use crate::compose::shape::{expand, transpose, zeros};
use crate::{Exp, ONNX, OPWEAVE};

/// How [`LinearAttention`] takes each token into its state.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UpdateRule {
    /// Adds the outer product of the key and the value.
    Linear,
    /// As `Linear`, after the state has decayed.
    Gated,
    /// Moves what the state gives for the key towards the value, at the rate `beta`.
    Delta,
    /// As `Delta`, after the state has decayed.
    GatedDelta,
}

/// Recurrent attention over `[batch, length, heads * size]`. `decay` holds logarithms.
///
/// It returns the result, the last state and the state after each token.
#[op(domain = ONNX, since = [27, 29], composite, types(T = [f32, f16, bf16]), samples = samples)]
pub fn linear_attention<T: Float>(
    g: &mut Graph,
    #[shape(batch, length, _)] query: Value<T>,
    #[shape(batch, length, _)] key: Value<T>,
    #[shape(batch, length, _)] value: Value<T>,
    past_state: Option<Value>,
    #[shape(batch, length, _)] decay: Option<Value<T>>,
    #[shape(batch, length, _)] beta: Option<Value<T>>,
    /// A hint, which changes nothing.
    #[attr(default = 64)]
    _chunk_size: i64,
    #[attr] kv_num_heads: usize,
    #[attr] q_num_heads: usize,
    /// 0 stands for one over the root of the size of a key.
    #[attr(default = 0.0)]
    scale: f32,
    #[attr(default = UpdateRule::GatedDelta)] update_rule: UpdateRule,
    #[attr(default = 0)] v_num_heads: usize,
    #[outputs] count: usize,
) -> Result<(Value<T>, Value, Option<Value>)> {
    let is_gated = matches!(update_rule, UpdateRule::Gated | UpdateRule::GatedDelta);
    let is_delta = matches!(update_rule, UpdateRule::Delta | UpdateRule::GatedDelta);
    ensure!(
        is_gated == decay.is_some() && is_delta == beta.is_some(),
        "`decay` goes with the gated rules and `beta` with the delta ones, but the rule is {update_rule:?}"
    );
    ensure!(v_num_heads == 0 || q_num_heads == kv_num_heads, Attribute: "with `v_num_heads`, the queries and the keys must have as many heads");
    let heads = if v_num_heads == 0 { kv_num_heads } else { v_num_heads };
    let mut split = |name, x, own, wanted| {
        let x = widen(g, x)?;
        let x = split_heads(g, name, x, own)?;
        repeat_heads(g, x, wanted)
    };
    let q = split("query", query, q_num_heads, if v_num_heads == 0 { q_num_heads } else { heads })?;
    let (k, v) = (split("key", key, kv_num_heads, heads)?, split("value", value, heads, heads)?);
    let (keys, value_size) = (g.shape(k)?, g.shape(v)?[3]);
    let mut per_head = |name, x: Value<T>, shape: &[usize]| {
        let (x, width) = (widen(g, x)?, g.shape(x)?[2]);
        let x = split_heads(g, name, x, if width == 1 { 1 } else { heads })?;
        expand(g, x, shape)
    };
    let decay = decay.map(|decay| per_head("decay", decay, &keys)).transpose()?;
    let beta = beta.map(|beta| per_head("beta", beta, &[keys[0], heads, keys[2], 1])).transpose()?;
    let kept = decay.map(|decay| Exp.apply(g, decay)).transpose()?;

    let past =
        past_state.map_or_else(|| zeros(g, query.erase(), &[keys[0], heads, keys[3], value_size]), Ok)?;
    ensure!(g.dtype(past)?.is_float(), Type: "`past_state` must hold floats, but holds {}", g.dtype(past)?);
    let (state, scale) =
        (narrow::<f32>(g, past)?, if scale == 0.0 { (keys[3] as f32).sqrt().recip() } else { scale });
    let inputs = [q, k, v, state.erase()].map(Some).into_iter().chain([kept, beta]).collect::<Vec<_>>();
    let outputs = g.apply(LinearRecurrence { scale }, &inputs, count.clamp(2, 3))?;
    let (y, state) = (join_heads(g, outputs[1])?, cast_like(g, outputs[0], past)?);
    let mut by_token =
        |&states| transpose(g, states, &[0, 2, 1, 3, 4]).and_then(|states| cast_like(g, states, past));
    let states = outputs.get(2).map(&mut by_token).transpose()?;
    Ok((narrow(g, y)?, state, states))
}

/// Takes each token into its head's state, and reads the state with the queries that share that head.
#[op(
    domain = OPWEAVE, private, infer = infer, samples = recurrence_samples,
    same_as = super::linear_formula::LinearRecurrenceFormula,
    flops = 2 * batch * length * (readers + 3 * heads) * depth * width,
)]
fn linear_recurrence(
    #[shape(batch, readers, length, depth)] q: In<f32>,
    #[shape(batch, heads, length, depth)] k: In<f32>,
    #[shape(batch, heads, length, width)] v: In<f32>,
    #[shape(batch, heads, depth, width)] mut state: InOut<f32>,
    /// What each row of the state is multiplied by before a token.
    #[shape(batch, heads, length, depth)]
    kept: Option<In<f32>>,
    #[shape(batch, heads, length, 1)] beta: Option<In<f32>>,
    #[attr] scale: f32,
    #[dim] length: usize,
    #[dim] depth: usize,
    #[dim] width: usize,
    #[per_thread]
    #[shape(width)]
    mut written: Scratch<f32>,
    #[shape(batch, readers, length, width)] mut y: Out<f32>,
    #[shape(batch, heads, length, depth, width)] mut states: Option<Out<f32>>,
    pool: &Pool,
) {
    if y.is_empty() {
        return;
    }
    let (sharing, size) = (q.shape()[1] / k.shape()[1], depth * width);
    let mut histories = states.as_deref_mut().map(|states| states.chunks_mut(length * size));
    let tasks = state.chunks_mut(size).zip(y.chunks_mut(sharing * length * width)).enumerate();
    let tasks = tasks.map(|task| (task, histories.as_mut().and_then(Iterator::next)));
    pool.for_each_with(written.per_thread(), tasks, |written, ((head, (state, y)), mut history)| {
        for step in interruptible(0..length) {
            let token = head * length + step;
            let key = &k[token * depth..][..depth];
            if let Some(kept) = kept {
                for (row, kept) in state.chunks_exact_mut(width).zip(&kept[token * depth..]) {
                    row.iter_mut().for_each(|element| *element *= kept);
                }
            }
            let rate = beta.map_or(1.0, |beta| beta[token]);
            written.iter_mut().zip(&v[token * width..][..width]).for_each(|(written, v)| *written = rate * v);
            if beta.is_some() {
                add_reading(-rate, key, state, written);
            }
            state.chunks_exact_mut(width).zip(key).for_each(|(row, &key)| add_scaled(key, written, row));
            if let Some(history) = &mut history {
                history[step * size..][..size].copy_from_slice(state);
            }
            for reader in 0..sharing {
                let y = &mut y[(reader * length + step) * width..][..width];
                y.fill(0.0);
                add_reading(
                    scale,
                    &q[((head * sharing + reader) * length + step) * depth..][..depth],
                    state,
                    y,
                );
            }
        }
    });
}

/// Adds `factor * probe * state` to `sum`.
fn add_reading(factor: f32, probe: &[f32], state: &[f32], sum: &mut [f32]) {
    let rows = state.chunks_exact(state.len() / probe.len());
    rows.zip(probe).for_each(|(row, &probe)| add_scaled(factor * probe, row, sum));
}

#[inline]
fn add_scaled(factor: f32, x: &[f32], sum: &mut [f32]) {
    sum.iter_mut().zip(x).for_each(|(sum, x)| *sum += factor * x);
}

fn infer(_: &LinearRecurrence, infer: &mut Infer) -> Result<()> {
    let (readers, state) = (infer.shape("q")?[1], infer.shape("state")?);
    ensure!(readers > 0 && !state[1..].contains(&0), Shape: "there must be heads, and their keys and values cannot be empty");
    repeats(readers, state[1]).map(drop)
}

fn samples() -> Result<Vec<Sample>> {
    let update_rule = UpdateRule::GatedDelta;
    let op = LinearAttention {
        chunk_size: 64,
        kv_num_heads: 2,
        q_num_heads: 4,
        scale: 0.0,
        update_rule,
        v_num_heads: 0,
    };
    let sample = Sample::new(op).random([1, 2, 8]).random([1, 2, 4]).random([1, 2, 6]);
    Ok(vec![sample.absent().random([1, 2, 2]).random([1, 2, 1])])
}

fn recurrence_samples() -> Result<Vec<Sample>> {
    let sample = Sample::new(LinearRecurrence { scale: 0.5 }).random([2, 2, 3, 2]).random([2, 1, 3, 2]);
    Ok(vec![sample.random([2, 1, 3, 4]).random([2, 1, 2, 4]).random([2, 1, 3, 2]).random([2, 1, 3, 1])])
}
