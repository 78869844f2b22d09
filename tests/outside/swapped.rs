//! An author's attention and weight format, put into a language model. The integration tests and the book take them from here.

use opweave::eval_all;
use opweave::ir::Retain;
use opweave_ops::prelude::*;
use opweave_ops::{Attention, GroupQueryAttention, MatMul, RotaryEmbedding, concat};

const DOMAIN: &str = "org.swapped";

// ANCHOR: attention
/// Attention to the first four tokens and the latest `window`. It also returns the keys and the values with their past.
#[op(domain = DOMAIN, composite)]
pub fn anchored_attention(
    #[shape(batch, _, _)] qkv: Expr<f32>,
    #[shape(batch, shared, past, size)] past_key: Expr<f32>,
    #[shape(batch, shared, past, size)] past_value: Expr<f32>,
    cos: Expr<f32>,
    sin: Expr<f32>,
    #[attr] window: i64,
    #[dim] shared: usize,
    #[dim] size: usize,
) -> (Expr<f32>, Expr<f32>, Expr<f32>) {
    let (all, shared) = (qkv.unflatten(-1, [-1, size as i64]).transpose(1, 2), shared as i64);
    let positions = (past_key.size(2) + qkv.positions(1)).reshape([1, -1]);
    let turned = RotaryEmbedding::default().of(all.slice(1, ..-shared), cos, sin, Some(positions));
    let keys = concat(&[past_key, turned.slice(1, -shared..)], 2);
    let values = concat(&[past_value, all.slice(1, -shared..)], 2);

    let key = keys.positions(2).reshape([-1]);
    let distance = positions.t() - key;
    let seen = distance.ge(0) & (distance.lt(window) | key.lt(4));
    let queries = turned.slice(1, ..-shared);
    let (y, ..) = Attention::default().of(queries, keys, values, Some(seen.erase()), None, None, None);
    (y.transpose(1, 2).flatten(2, 3), keys, values)
}
// ANCHOR_END: attention

// ANCHOR: format
/// A byte for each weight, on a scale that is finer near zero, and the greatest magnitude in each column.
#[op(domain = DOMAIN, composite)]
pub fn to_roots(#[shape(_, _)] w: Expr<f32>) -> (Expr<i8>, Expr<f32>) {
    let scales = w.abs().max(0).maximum(f32::MIN_POSITIVE);
    ((w.sign() * (w.abs() / scales).sqrt() * 127.0).round().cast(), scales)
}

/// Undoes `ToRoots`.
#[op(domain = DOMAIN, composite)]
pub fn from_roots(#[shape(_, n)] codes: Expr<i8>, #[shape(1, n)] scales: Expr<f32>) -> Expr<f32> {
    let root = codes.cast::<f32>() / 127.0;
    root * root.abs() * scales
}
// ANCHOR_END: format

// ANCHOR: swap
pub fn swap(g: &mut Graph, window: i64) -> Result<()> {
    let nodes: Vec<_> =
        g.nodes().map(|node| (node.id(), node.op().clone(), node.inputs(), node.outputs())).collect();
    for (id, op, inputs, outputs) in nodes {
        if op.downcast::<GroupQueryAttention>().is_some() {
            let inputs = [0, 3, 4, 7, 8].map(|index| g.node(id).ok()?.input(index));
            let new = g.apply(AnchoredAttention { window }, &inputs, 3)?;
            for (old, new) in outputs.into_iter().flatten().zip(new) {
                g.replace_value(old, new)?;
            }
            g.erase_node(id)?;
        } else if let (Some(MatMul), &[_, Some(w)]) = (op.downcast(), &inputs[..])
            && let Ok(weight) = g.constant_of(w)
        {
            let encoded = eval_all(ToRoots, &[Some(weight.clone())], 2)?;
            let [codes, scales] = [0, 1].map(|index| g.constant(encoded[index].clone()));
            let decoded = FromRoots.apply(g, codes, scales)?;
            g.replace_value(w, decoded)?;
        }
    }
    g.remove_isolated(Retain::default());
    Ok(())
}
// ANCHOR_END: swap
