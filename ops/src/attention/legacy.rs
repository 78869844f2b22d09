//! `Attention` at opset 23.

use opweave::prelude::*;

use super::Attention;
use crate::compose::shape::expand;
use crate::{Add, Expand, ONNX};

/// The form in which a mask whose last axis has size 1 is broadcast over the keys, and not padded.
#[op(domain = ONNX, name = "Attention", since = 23, composite, samples = samples, convert = convert)]
fn attention_v23(
    g: &mut Graph,
    q: Value,
    k: Value,
    v: Value,
    mut attn_mask: Option<Value>,
    past_key: Option<Value>,
    past_value: Option<Value>,
    #[attr(default = false)] is_causal: bool,
    #[attr] kv_num_heads: Option<usize>,
    #[attr] q_num_heads: Option<usize>,
    #[attr(default = 0)] qk_matmul_output_mode: u8,
    #[attr] scale: Option<f32>,
    #[attr(default = 0.0)] softcap: f32,
    #[attr] softmax_precision: Option<DataType>,
    #[outputs] count: usize,
) -> Result<(Value, Option<Value>, Option<Value>, Option<Value>)> {
    if let Some(mask) = attn_mask {
        let mut shape = g.shape(mask)?;
        if let Some(last @ 1) = shape.last_mut() {
            *last = length(g, Some(k))?.saturating_add(length(g, past_key)?);
            attn_mask = Some(expand(g, mask, &shape)?);
        }
    }
    let old = AttentionV23 {
        is_causal,
        kv_num_heads,
        q_num_heads,
        qk_matmul_output_mode,
        scale,
        softcap,
        softmax_precision,
    };
    let op = old.present_form();
    let outputs = g.apply(op, &[Some(q), Some(k), Some(v), attn_mask, past_key, past_value], count)?;
    let output = |index: usize| outputs.get(index).copied();
    Ok((outputs[0], output(1), output(2), output(3)))
}

impl AttentionV23 {
    fn present_form(&self) -> Attention {
        Attention {
            is_causal: self.is_causal,
            kv_num_heads: self.kv_num_heads,
            q_num_heads: self.q_num_heads,
            qk_matmul_output_mode: self.qk_matmul_output_mode,
            scale: self.scale,
            softcap: self.softcap,
            softmax_precision: self.softmax_precision,
            ..Attention::default()
        }
    }
}

/// Broadcasts the mask over the keys, whose number may be open.
fn convert(op: &AttentionV23, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    let mut inputs = node.inputs().to_vec();
    if let Some(mask) = node.optional_input("attn_mask")? {
        let length = crate::Shape { start: -2, end: Some(-1) };
        let mut keys = length.apply(g, node.input("k")?)?;
        if let Some(past) = node.optional_input("past_key")? {
            let earlier = length.apply(g, past)?;
            keys = Add.apply(g, keys, earlier)?;
        }
        inputs[3] = Some(Expand.apply(g, mask, keys)?);
    }
    Ok(g.apply(op.present_form(), &inputs, node.output_count())?.into_vec())
}

/// The forms of `Attention` differ only in what a short mask means.
pub(super) fn attention_opsets(_: &Attention, _: &Graph, node: &Exported) -> Result<Opsets> {
    Ok(if node.optional_input("attn_mask")?.is_none() { Opsets::All } else { Opsets::Own })
}

/// The number of keys, which is the last axis but one in both layouts.
fn length(g: &Graph, keys: Option<Value>) -> Result<usize> {
    let Some(keys) = keys else { return Ok(0) };
    let info = g.info(keys)?;
    info.dim(info.rank().saturating_sub(2))
}

fn samples() -> Result<Vec<Sample>> {
    let sample = Sample::new(AttentionV23::default()).random([1, 1, 2, 2]);
    Ok(vec![sample.random([1, 1, 3, 2]).random([1, 1, 3, 2]).random([2, 1]).absent().absent().outputs(1)])
}
