//! The op that attention comes to when no score has to be seen or changed, and its gradient.

use opweave::kernel::tiles::Cpu;
use opweave::prelude::*;

use super::mask::{Band, Mask, check_shape};
use super::plain::{HEADS_AND_LENGTH, repeat_heads, repeats, scores, sum_repeats, weights};
use crate::compose::layers::{multiply_adds, transposed};
use crate::compose::math::{cast_like, sum};
use crate::compose::shape::transpose;
use crate::elementwise::{FiniteOrZero, Weigh};
use crate::kernels::{Attention, AttentionShape, Cleared, Flags, Heads, Masks};
use crate::linear::{Operand, product, scaled_product};
use crate::{Mul, OPWEAVE, Sub};

/// `softmax(where(flags, scale * ((query_scale * q) * kᵀ) + bias, fill) + mask) * v`, without ever holding all
/// the scores. A value whose weight is zero is left out.
///
/// The inputs have their heads before their length, and the output after. Neighbouring heads of `q` share
/// one of `k` and `v` if those have fewer. `bias`, `flags` and `mask` broadcast to `[batch, heads, queries, keys]`.
#[op(
    domain = OPWEAVE, since = 2, private, types(T = [f32, f16, bf16]),
    infer = infer, grad = gradient, samples = samples,
    checks_first, same_as = super::formula::AttentionFormula,
)]
pub(crate) fn scaled_dot_product<T: Float>(
    #[shape(batch, heads, queries, depth)] q: Strided<T>,
    #[shape(batch, key_heads, keys, depth)] k: Strided<T>,
    #[shape(batch, key_heads, keys, value_depth)] v: Strided<T>,
    bias: Option<Strided<f32>>,
    flags: Option<Strided<bool>>,
    mask: Option<Strided<f32>>,
    #[attr(default = 1.0)] query_scale: f32,
    #[attr(default = 1.0)] scale: f32,
    /// The flag that keeps a score.
    #[attr(default = true)]
    kept_if: bool,
    #[attr(default = f32::NEG_INFINITY)] fill: f32,
    /// If given, query `i` sees only the keys up to `i` plus this.
    #[attr]
    causal: Option<isize>,
    /// Whether `causal` counts from the last query and the last key, so that it need not hold a cache's length.
    #[attr(default = false)]
    aligns_ends: bool,
    #[attr(default = Cleared::None)] cleared: Cleared,
    #[per_thread] mut scratch: Scratch<f32>,
    #[shape(batch, queries, heads, value_depth)] mut y: Out<f32>,
    pool: &Pool,
) -> Result<()> {
    if y.is_empty() {
        return Ok(());
    }
    let shape = shape_of(q.shape(), v.shape());
    let (q, k, v) = (Operand::new(q)?, Operand::new(k)?, Operand::new(v)?);
    let bias = bias.map(Operand::new).transpose()?;
    let mask = mask.map(Operand::new).transpose()?;
    let masks = Masks {
        bias: bias.as_ref().map(|bias| addend(bias, shape)),
        flags: flags.map(|flags| Flags {
            data: flags.storage(),
            offset: flags.layout().offset(),
            strides: broadcast_strides(flags.layout()),
            kept_if,
            fill,
        }),
        mask: mask.as_ref().map(|mask| addend(mask, shape)),
        causal: from_start(causal, aligns_ends, shape),
    };
    let attention =
        Attention { shape, q: heads(&q), k: heads(&k), v: heads(&v), masks, query_scale, scale, cleared };
    let row = shape.heads * shape.value_depth;
    attention.run(Cpu::new(pool), &mut y, [shape.queries * row, shape.value_depth, row], &mut scratch);
    Ok(())
}

/// `causal`, counted from the first query and the first key.
fn from_start(causal: Option<isize>, aligns_ends: bool, shape: AttentionShape) -> Option<isize> {
    let (queries, keys) = (shape.queries as isize, shape.keys as isize);
    causal.map(|offset| {
        offset.saturating_add(if aligns_ends { keys - queries } else { 0 }).clamp(-queries, keys)
    })
}

/// The strides along the four axes of the scores, with zero where the layout broadcasts.
fn broadcast_strides(layout: &Layout) -> [isize; 4] {
    let mut strides = [0; 4];
    let axes = layout.shape().iter().zip(layout.strides());
    for (slot, (&dim, &stride)) in strides.iter_mut().rev().zip(axes.rev()) {
        if dim > 1 {
            *slot = stride;
        }
    }
    strides
}

fn addend<'a>(operand: &'a Operand<'_>, shape: AttentionShape) -> Heads<'a> {
    Heads { first: operand.broadcast_matrix([shape.queries, shape.keys]), ..heads(operand) }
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
    for name in ["bias", "flags", "mask"] {
        if let Some(mask) = infer.optional(name)? {
            check_shape(mask.shape(), [batch, heads, queries, keys])?;
        }
    }
    ensure!(depth.max(value_depth) <= u32::MAX as usize, Limit: "heads of {depth} and {value_depth} elements are too long");
    infer.set_flops(multiply_adds(&[batch, heads, queries, keys, depth + value_depth]));
    infer.set_shape("scratch", [shape.scratch_len(1)])
}

/// The weights are computed again, so the forward pass keeps nothing of the size of the scores.
fn gradient(op: &ScaledDotProduct, g: &mut Graph, backward: &mut Backward) -> Result<()> {
    // Patterns build the other forms, and they run after differentiation.
    let is_standard = op.kept_if
        && op.fill == f32::NEG_INFINITY
        && op.cleared != Cleared::Undefined
        && backward.optional_input("mask")?.is_none();
    ensure!(is_standard, Unsupported: "only the forms that `Attention` builds have a gradient");
    let (q, k, v) = (backward.input("q")?, backward.input("k")?, backward.input("v")?);
    let shape = shape_of(&g.shape(q)?, &g.shape(v)?);
    let AttentionShape { heads, key_heads, queries, keys, .. } = shape;
    let (all_k, all_v) = (repeat_heads(g, k, heads)?, repeat_heads(g, v, heads)?);
    let mut mask = Mask { bias: backward.optional_input("bias")?, keep: backward.optional_input("flags")? };
    if let Some(offset) = from_start(op.causal, op.aligns_ends, shape) {
        let band = Band { queries, keys, offset: Some(offset as i64), left: None, right: Some(0) };
        mask.restrict(g, band, None)?;
    }
    let vt = transposed(g, all_v)?;
    let scores = scores(g, q, all_k, op.query_scale, op.scale)?;
    let p = weights(g, scores, mask, op.cleared == Cleared::Masked)?;

    // The weighted mean of a query's weight gradients is also the dot product of its output with its gradient.
    let dy = backward.gradient("y")?;
    let terms = Mul.apply(g, dy, backward.output("y")?)?;
    let level = sum(g, terms, &[3], true)?;
    let (dy, level) = (transpose(g, dy, &HEADS_AND_LENGTH)?, transpose(g, level, &HEADS_AND_LENGTH)?);
    let dp = product(g, dy, vt)?;
    let excess = Sub.apply(g, dp, level)?;
    let dscores = Weigh.apply(g, excess, p)?;
    if backward.wants("bias") {
        backward.set("bias", dscores)?;
    }
    // A hidden score has a gradient of zero, which must not meet a NaN. One that is seen has spoilt `dscores`.
    let mut screened = |x| if mask.keep.is_some() { FiniteOrZero.apply(g, x) } else { Ok(x) };
    let (q, all_k) = (screened(q)?, screened(all_k)?);
    let scale = op.query_scale * op.scale;
    let dq = scaled_product(g, dscores, all_k, scale)?;
    backward.set("q", cast_like(g, dq, q)?)?;
    for (name, left, right, scale) in [("k", dscores, q, scale), ("v", p, dy, 1.0)] {
        let left = transposed(g, left)?;
        let gradient = scaled_product(g, left, right, scale)?;
        let gradient = sum_repeats(g, gradient, key_heads)?;
        backward.set(name, cast_like(g, gradient, q)?)?;
    }
    Ok(())
}

fn samples() -> Result<Vec<Sample>> {
    let sample = |causal, cleared| {
        let op = ScaledDotProduct { query_scale: 0.25, scale: 2.0, causal, cleared, ..Default::default() };
        Sample::new(op).random([2, 4, 3, 2]).random([2, 2, 4, 2]).random([2, 2, 4, 3])
    };
    Ok(vec![
        sample(None, Cleared::None).random([2, 1, 1, 4]).absent().absent(),
        sample(Some(-1), Cleared::Masked).absent().input([true, false, true, true]).absent(),
    ])
}
