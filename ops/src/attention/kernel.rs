//! The op that attention comes to when no score has to be seen or changed, and its gradient.

use opweave::prelude::*;

use super::mask::{Band, check_shape};
use super::plain::{HEADS_AND_LENGTH, repeat_heads, repeats, sum_repeats, weights};
use crate::compose::layers::{multiply_adds, transposed};
use crate::compose::math::{cast_like, sum};
use crate::compose::shape::transpose;
use crate::kernels::{Attention, AttentionShape, Cpu, Heads};
use crate::linear::{Operand, product, scaled_product};
use crate::{Mul, OPWEAVE, Sub};

/// `softmax(scale * q * kᵀ + mask) * v`, without ever holding all the scores.
///
/// The inputs have their heads before their length, and the output after. Neighbouring heads of `q` share
/// one of `k` and `v` if those have fewer.
#[op(
    domain = OPWEAVE, private, types(T = [f32, f16, bf16]),
    infer = infer, grad = gradient, samples = samples,
    checks_first,
)]
pub(crate) fn scaled_dot_product<T: Float>(
    #[shape(batch, heads, queries, depth)] q: Strided<T>,
    #[shape(batch, key_heads, keys, depth)] k: Strided<T>,
    #[shape(batch, key_heads, keys, value_depth)] v: Strided<T>,
    /// It broadcasts to `[batch, heads, queries, keys]`.
    mask: Option<Strided<f32>>,
    #[attr(default = 1.0)] scale: f32,
    /// If given, query `i` sees only the keys up to `i` plus this.
    #[attr]
    causal: Option<isize>,
    /// Whether a query that is masked from every key gives zeros, rather than NaN.
    #[attr(default = false)]
    zero_if_all_masked: bool,
    #[per_thread] mut scratch: Scratch<f32>,
    #[shape(batch, queries, heads, value_depth)] mut y: Out<f32>,
    pool: &Pool,
) -> Result<()> {
    if y.is_empty() {
        return Ok(());
    }
    let shape = shape_of(q.shape(), v.shape());
    let (q, k, v, mask) =
        (Operand::new(q)?, Operand::new(k)?, Operand::new(v)?, mask.map(Operand::new).transpose()?);
    let mask = mask
        .as_ref()
        .map(|mask| Heads { first: mask.broadcast_matrix([shape.queries, shape.keys]), ..heads(mask) });
    let attention = Attention {
        shape,
        q: heads(&q),
        k: heads(&k),
        v: heads(&v),
        mask,
        causal,
        scale,
        zero_if_all_masked,
    };
    let row = shape.heads * shape.value_depth;
    attention.run(Cpu::new(pool), &mut y, [shape.queries * row, shape.value_depth, row], &mut scratch);
    Ok(())
}

fn heads<'a>(operand: &'a Operand<'_>) -> Heads<'a> {
    Heads { first: operand.matrix(), strides: [operand.stride(3), operand.stride(2)] }
}

fn shape_of(q: &[usize], v: &[usize]) -> AttentionShape {
    AttentionShape {
        batch: q[0],
        heads: q[1],
        queries: q[2],
        depth: q[3],
        key_heads: v[1],
        keys: v[2],
        value_depth: v[3],
    }
}

fn infer(_: &ScaledDotProduct, infer: &mut Infer) -> Result<()> {
    let shape = shape_of(infer.shape("q")?, infer.shape("v")?);
    let AttentionShape { batch, heads, key_heads, queries, keys, depth, value_depth } = shape;
    repeats(heads, key_heads)?;
    if let Some(mask) = infer.optional("mask")? {
        check_shape(mask.shape(), [batch, heads, queries, keys])?;
    }
    ensure!(depth.max(value_depth) <= u32::MAX as usize, Limit: "heads of {depth} and {value_depth} elements are too long");
    infer.set_flops(multiply_adds(&[batch, heads, queries, keys, depth + value_depth]));
    infer.set_shape("scratch", [shape.scratch_len(1)])
}

/// The weights are computed again, so the forward pass keeps nothing of the size of the scores.
fn gradient(op: &ScaledDotProduct, g: &mut Graph, backward: &mut Backward) -> Result<()> {
    let (q, k, v) = (backward.input("q")?, backward.input("k")?, backward.input("v")?);
    let AttentionShape { heads, key_heads, queries, keys, .. } = shape_of(&g.shape(q)?, &g.shape(v)?);
    let (all_k, all_v) = (repeat_heads(g, k, heads)?, repeat_heads(g, v, heads)?);
    let mut mask = backward.optional_input("mask")?;
    if let Some(offset) = op.causal {
        let band = Band { queries, keys, offset: Some(offset as i64), left: None, right: Some(0) };
        mask = Some(band.add_to(g, mask, None)?);
    }
    let (kt, vt) = (transposed(g, all_k)?, transposed(g, all_v)?);
    let scores = scaled_product(g, q, kt, op.scale)?;
    let p = weights(g, scores, mask, op.zero_if_all_masked)?;

    // The weighted mean of a query's weight gradients is also the dot product of its output with its gradient.
    let dy = backward.gradient("y")?;
    let terms = Mul.apply(g, dy, backward.output("y")?)?;
    let level = sum(g, terms, &[3], true)?;
    let (dy, level) = (transpose(g, dy, &HEADS_AND_LENGTH)?, transpose(g, level, &HEADS_AND_LENGTH)?);
    let dp = product(g, dy, vt)?;
    let excess = Sub.apply(g, dp, level)?;
    let dscores = Mul.apply(g, excess, p)?;
    if backward.wants("mask") {
        backward.set("mask", dscores)?;
    }
    let dq = scaled_product(g, dscores, all_k, op.scale)?;
    backward.set("q", cast_like(g, dq, q)?)?;
    for (name, left, right, scale) in [("k", dscores, q, op.scale), ("v", p, dy, 1.0)] {
        let left = transposed(g, left)?;
        let gradient = scaled_product(g, left, right, scale)?;
        let gradient = sum_repeats(g, gradient, key_heads)?;
        backward.set(name, cast_like(g, gradient, q)?)?;
    }
    Ok(())
}

fn samples() -> Result<Vec<Sample>> {
    let sample = |causal, zero_if_all_masked| {
        let op = ScaledDotProduct { scale: 0.5, causal, zero_if_all_masked };
        Sample::new(op).random([2, 4, 3, 2]).random([2, 2, 4, 2]).random([2, 2, 4, 3])
    };
    Ok(vec![sample(None, false).random([2, 1, 1, 4]), sample(Some(-1), true).absent()])
}
