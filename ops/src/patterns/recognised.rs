//! Shows the norms and the attention that were found from their parts to patterns that name the standard op.
//!
//! Each rule follows those that build its kernel, so that the kernel has all its operands. It does nothing in a
//! program whose patterns do not name the op.

use opweave::prelude::*;

use super::layout::{ends_with, trimmed};
use super::{ATTEND, RECOGNISE};
use crate::attention::{Mask, ScaledDotProduct, is};
use crate::compose::math::{cast_like, single_constant, widen};
use crate::compose::shape::transpose;
use crate::norm::RowNorm;
use crate::{Add, Attention, LayerNormalization, Mul, Not, RmsNormalization, Where};

/// A scale that changes between runs stays outside the kernel.
#[pattern(Mul(op @ RowNorm(x, own), scale), priority = RECOGNISE - 1)]
fn as_scaled_norm(
    g: &mut Graph,
    site: &mut Site,
    op: &RowNorm,
    x: Value,
    own: Value,
    scale: Value,
) -> Result<Option<Value>> {
    if !is_sought(site, op) {
        return Ok(None);
    }
    let (given, shape) = (g.sizes(scale)?, g.sizes(x)?);
    let is_row =
        given.len() <= shape.len() && trimmed(&given).len() == 1 && ends_with(&shape, trimmed(&given));
    let is_ones =
        |own: &Tensor| own.data::<f32>().is_ok_and(|factors| factors.iter().all(|&factor| factor == 1.0));
    if !is_row || !g.constant_of(own).is_ok_and(is_ones) {
        return Ok(None);
    }
    let normal = op.clone().apply(g, x, own, None)?;
    let y = Mul.apply(g, normal.erase(), scale)?;
    site.recognise(y, standard_norm(op), &[Some(x), Some(scale)]);
    Ok(Some(y))
}

#[pattern(op @ RowNorm(x, scale, bias?), priority = RECOGNISE - 2)]
fn as_norm(
    g: &mut Graph,
    site: &mut Site,
    op: &RowNorm,
    x: Value,
    scale: Value,
    bias: Option<Value>,
) -> Result<Option<Value>> {
    if !is_sought(site, op) {
        return Ok(None);
    }
    // `RMSNormalization` has no bias.
    let (within, after) = if op.centred { (bias, None) } else { (None, bias) };
    let y = op.clone().apply(g, x, scale, Maybe::from(within))?.erase();
    let inputs: Vec<_> = [x, scale].into_iter().chain(within).map(Some).collect();
    site.recognise(y, standard_norm(op), &inputs);
    after.map_or(Ok(y), |bias| Add.apply(g, y, bias)).map(Some)
}

fn is_sought(site: &Site, op: &RowNorm) -> bool {
    if op.centred { site.is_sought::<LayerNormalization>() } else { site.is_sought::<RmsNormalization>() }
}

fn standard_norm(&RowNorm { centred, epsilon }: &RowNorm) -> Operator {
    if centred {
        LayerNormalization { epsilon, ..Default::default() }.into()
    } else {
        RmsNormalization { epsilon, ..Default::default() }.into()
    }
}

#[pattern(op @ ScaledDotProduct(q, k, v, rest @ ..), priority = ATTEND - 1)]
fn as_attention(
    g: &mut Graph,
    site: &mut Site,
    op: &ScaledDotProduct,
    q: Value,
    k: Value,
    v: Value,
    rest: &[Value],
) -> Result<Option<Value>> {
    if !site.is_sought::<Attention>() {
        return Ok(None);
    }
    let scale = op.query_scale * op.scale;
    let Some(mask) = standard_mask(g, op, &rest[1..])?.filter(|_| op.formula.is_none() && scale.is_normal())
    else {
        return Ok(None);
    };
    // `Attention` pads its mask, and does not broadcast it along the keys.
    let given = mask.bias.or(mask.keep);
    if given.is_some_and(
        |mask| !matches!((g.sizes(mask), g.sizes(k)), (Ok(mask), Ok(k)) if ends_with(&mask, &[k[2]])),
    ) {
        return Ok(None);
    }
    let scoring = mask.scoring(g, 0.0)?;
    let y = op.clone().apply_with(g, [q, k, v], scoring)?;

    // It has its heads before its length, and the type of its queries. If no pattern takes it, the transposes cancel.
    const HEADS_AND_LENGTH: [usize; 4] = [0, 2, 1, 3];
    let y = transpose(g, y, &HEADS_AND_LENGTH)?;
    let y = cast_like(g, y, q)?;
    let standard = Attention { scale: Some(scale), ..Default::default() };
    site.recognise(y, standard, &[Some(q), Some(k), Some(v), given]);
    let y = widen(g, y)?;
    transpose(g, y, &HEADS_AND_LENGTH).map(Some)
}

/// The kernel's masks as `Attention` takes them, if they are one addition, one choice of minus infinity, or nothing.
fn standard_mask(g: &mut Graph, op: &ScaledDotProduct, operands: &[Value]) -> Result<Option<Mask>> {
    let Some(body) = op.masks.as_ref().map(Subgraph::graph) else { return Ok(Some(Mask::default())) };
    let mut nodes = body.nodes();
    let (Some(node), None) = (nodes.next(), nodes.next()) else { return Ok(None) };
    let inputs = body.inputs();
    // `None` stands for the scores.
    let outer =
        |inner| operands.get(inputs.iter().position(|&input| Some(input) == inner)?.checked_sub(1)?).copied();
    let hides = |g: &Graph, fill| single_constant(g, fill) == Some(f64::NEG_INFINITY);
    Ok(match node.inputs().into_iter().map(outer).collect::<Vec<_>>()[..] {
        [None, bias] | [bias, None] if is::<Add>(node) => Some(Mask { bias, ..Mask::default() }),
        [keep, None, Some(fill)] if is::<Where>(node) && hides(g, fill) => {
            Some(Mask { keep, ..Mask::default() })
        }
        [Some(hide), Some(fill), None] if is::<Where>(node) && hides(g, fill) => {
            Some(Mask { keep: Some(Not.apply(g, hide)?.erase()), ..Mask::default() })
        }
        _ => None,
    })
}
