//! Positions as rotations.

use opweave::prelude::*;

use super::plain::head_size;
use crate::compose::layers::narrow;
use crate::compose::math::widen;
use crate::compose::shape::{concat, gather, reshape, slice, slice_by};
use crate::{Expr, ONNX, Slice, formula};

/// Rotates pairs of each head's elements by angles that depend on the position.
///
/// `x` is `[batch, heads, length, size]` or `[batch, length, heads * size]`. The caches have a row for each
/// position that `position_ids` can name; without those, they are `[batch, length, pairs]`.
#[op(domain = ONNX, since = 23, composite, types(T = [f32, f16, bf16]), samples = samples)]
pub fn rotary_embedding<T: Float>(
    g: &mut Graph,
    x: Value<T>,
    #[shape(..positions, pairs)] cos_cache: Value<T>,
    #[shape(..positions, pairs)] sin_cache: Value<T>,
    position_ids: Option<Value<i64>>,
    /// Whether a pair is two neighbours, not an element from each half.
    #[attr(default = false)]
    interleaved: bool,
    #[attr] num_heads: Option<usize>,
    /// How many of a head's elements are rotated; 0 for all.
    #[attr(default = 0)]
    rotary_embedding_dim: usize,
    #[dim] pairs: usize,
) -> Result<Value<T>> {
    let given = g.shape(x)?;
    let (shape, heads_axis) = match (&*given, num_heads) {
        (&[batch, heads, length, size], _) => ([batch, heads, length, size], 1),
        (&[batch, length, width], Some(heads)) => ([batch, length, heads, head_size("x", width, heads)?], 2),
        _ => bail!(Shape: "`x` has the shape {given}, but must have four axes, or three and `num_heads`"),
    };
    let rotated = if rotary_embedding_dim == 0 { shape[3] } else { rotary_embedding_dim };
    ensure!(rotated == 2 * pairs && rotated <= shape[3], Shape: "caches of {pairs} angles cannot rotate {rotated} of a head's {} elements", shape[3]);
    let mut table = |cache: Value<T>| {
        let rows = position_ids.map_or(Ok(cache), |ids| gather(g, cache, 0, ids))?;
        let (mut found, length) = (g.shape(rows)?, shape[3 - heads_axis]);
        let fits = matches!(*found, [batch, len, _] if (batch == shape[0] || batch == 1) && len == length);
        ensure!(fits, Shape: "the angles have the shape {found}, but must have [{}, {length}, {pairs}]", shape[0]);
        found.insert(heads_axis, 1);
        reshape(g, rows, &found).and_then(|rows| widen(g, rows))
    };
    let angles = [table(cos_cache)?, table(sin_cache)?];
    let x = widen(g, x)?;
    let x = reshape(g, x, &shape)?;
    let y = rotate(g, x, angles, pairs, interleaved)?;
    let y = reshape(g, y, &given)?;
    narrow(g, y)
}

fn rotate(g: &mut Graph, x: Value, [cos, sin]: [Value; 2], pairs: usize, interleaved: bool) -> Result<Value> {
    let (shape, end) = (g.shape(x)?, 2 * pairs);
    if !interleaved && end == shape[3] {
        return rotate_halves(g, x, [cos, sin], pairs);
    }
    let (real, imaginary) = match interleaved {
        true => (slice_by(g, x, 3, 0..end, 2)?, slice_by(g, x, 3, 1..end, 2)?),
        false => (slice(g, x, 3, 0..pairs)?, slice(g, x, 3, pairs..end)?),
    };
    let [real, imaginary, cos, sin] = [real, imaginary, cos, sin].map(Expr::from);
    let mut parts = formula(g, || vec![real * cos - imaginary * sin, real * sin + imaginary * cos])?;
    if interleaved {
        let column = [&shape[..3], &[pairs, 1]].concat();
        let columns = [reshape(g, parts[0], &column)?, reshape(g, parts[1], &column)?];
        let paired = concat(g, &columns, 4)?;
        parts = vec![reshape(g, paired, &[&shape[..3], &[end]].concat())?];
    }
    if end < shape[3] {
        parts.push(slice(g, x, 3, end..shape[3])?);
    }
    concat(g, &parts, 3)
}

/// The usual case, in one step: each half meets the other through a view that has them swapped.
fn rotate_halves(g: &mut Graph, x: Value, angles: [Value; 2], pairs: usize) -> Result<Value> {
    let shape = g.shape(x)?;
    let halves = reshape(g, x, &[&shape[..3], &[2, pairs]].concat())?;
    let [start, end, axis, step] = [1, i64::MIN, 3, -1].map(|number| g.vector([number]));
    let swapped = Slice.apply(g, halves, start, end, axis, step)?;
    let [halves, swapped, cos, sin] = [halves, swapped, angles[0], angles[1]].map(Expr::from);
    let signs = || Expr::<f32>::constant(Tensor::from([[-1.0_f32], [1.0]])).erase();
    let y = formula(g, || halves * cos.unsqueeze(3) + swapped * (sin.unsqueeze(3) * signs()))?;
    reshape(g, y, &shape)
}

fn samples() -> Result<Vec<Sample>> {
    let partial = RotaryEmbedding { interleaved: true, num_heads: Some(2), rotary_embedding_dim: 4 };
    let ids = Tensor::new([1, 2], [2_i64, 0])?;
    Ok(vec![
        Sample::new(RotaryEmbedding::default()).random([1, 2, 2, 4]).random([1, 2, 2]).random([1, 2, 2]),
        Sample::new(partial).random([1, 2, 10]).random([3, 2]).random([3, 2]).input(ids),
    ])
}
