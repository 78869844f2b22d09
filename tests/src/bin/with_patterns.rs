//! The command line with an author's patterns on `RMSNormalization` and `Attention`. They change how every norm and
//! every attention is compiled, so they cannot be in the program that tests the standard patterns.

use opweave::prelude::*;
use opweave_ops::{Add, Attention, Div, Mul, ReduceMean, RmsNormalization, Sqrt};

const DOMAIN: &str = "test.author";

#[op(domain = DOMAIN, same_as = RmsNormalization)]
fn my_norm(#[shape(..rows, d)] mut x: InOut<f32>, #[shape(d)] w: In<f32>, #[attr] epsilon: f32) {
    for row in x.chunks_mut(w.len().max(1)) {
        let squares: f32 = row.iter().map(|x| x * x).sum();
        let inverse = (squares / w.len() as f32 + epsilon).sqrt().recip();
        for (x, w) in row.iter_mut().zip(w.iter()) {
            *x *= inverse * w;
        }
    }
}

// ANCHOR: norm
#[pattern(op @ RmsNormalization(x, w))]
fn use_my_norm(
    g: &mut Graph,
    op: &RmsNormalization,
    x: Value<f32>,
    w: Value<f32>,
) -> Result<Option<Value<f32>>> {
    let is_row = g.sizes(x)?.last().is_some_and(|&d| g.sizes(w).is_ok_and(|shape| shape == [d]));
    if op.axis != -1 || !is_row || op.epsilon > 0.1 {
        return Ok(None);
    }
    MyNorm { epsilon: op.epsilon }.apply(g, x, w).map(Some)
}
// ANCHOR_END: norm

/// The parts are recognised again, and must not be offered to this pattern again.
#[pattern(op @ RmsNormalization(x, w))]
fn take_apart(
    g: &mut Graph,
    op: &RmsNormalization,
    x: Value<f32>,
    w: Value<f32>,
) -> Result<Option<Value<f32>>> {
    if op.axis != -1 || op.epsilon != 0.5 {
        return Ok(None);
    }
    let (last, epsilon) = (g.vector([-1_i64]), g.scalar(op.epsilon));
    let squares = Mul.apply(g, x, x)?;
    let mean = ReduceMean::default().apply(g, squares, last)?;
    let power = Add.apply(g, mean, epsilon)?;
    let root = Sqrt.apply(g, power)?;
    let normal = Div.apply(g, x, root)?;
    Mul.apply(g, normal, w).map(Some)
}

#[op(domain = DOMAIN)]
fn my_attention(
    #[shape(batch, heads, queries, depth)] q: In<f32>,
    #[shape(batch, key_heads, keys, depth)] k: In<f32>,
    #[shape(batch, key_heads, keys, value_depth)] v: In<f32>,
    mask: Option<In<f32>>,
    #[attr] scale: Option<f32>,
    #[shape(batch, heads, queries, value_depth)] mut y: Out<f32>,
) -> Result<()> {
    let mut inputs = Vec::new();
    for input in [Some(q), Some(k), Some(v), mask] {
        inputs.push(input.map(|input| Tensor::new(input.shape(), &*input)).transpose()?);
    }
    let outputs = opweave::eval_all(Attention { scale, ..Default::default() }, &inputs, 1)?;
    y.copy_from_slice(outputs[0].data()?);
    Ok(())
}

#[pattern(op @ Attention(q, k, v, mask?))]
fn use_my_attention(
    g: &mut Graph,
    op: &Attention,
    q: Value<f32>,
    k: Value<f32>,
    v: Value<f32>,
    mask: Option<Value<f32>>,
) -> Result<Option<Value<f32>>> {
    let has_window = op.is_causal || op.left_window_size >= 0 || op.right_window_size >= 0;
    if g.rank(q)? != 4 || has_window || op.softcap != 0.0 {
        return Ok(None);
    }
    MyAttention { scale: op.scale }.apply(g, q, k, v, mask).map(Some)
}

fn main() -> std::process::ExitCode {
    opweave::cli::main()
}
