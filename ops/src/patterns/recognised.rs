//! Shows the norms and the attention that were found from their parts to patterns that name the standard op.
//!
//! Each rule follows those that build its kernel, so that the kernel has all its operands. It does nothing in a
//! program whose patterns do not name the op.

use opweave::prelude::*;

use super::layout::{ends_with, trimmed};
use super::{ATTEND, RECOGNISE};
use crate::attention::ScaledDotProduct;
use crate::compose::math::{cast_like, widen};
use crate::compose::shape::transpose;
use crate::norm::RowNorm;
use crate::{Add, Attention, LayerNormalization, Mul, Not, RmsNormalization};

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

#[pattern(op @ ScaledDotProduct(q, k, v, bias?, flags?, mask?), priority = ATTEND - 1)]
fn as_attention(
    g: &mut Graph,
    site: &mut Site,
    op: &ScaledDotProduct,
    q: Value,
    k: Value,
    v: Value,
    bias: Option<Value>,
    flags: Option<Value>,
    mask: Option<Value>,
) -> Result<Option<Value>> {
    if !site.is_sought::<Attention>() {
        return Ok(None);
    }
    // `Attention` has one mask, which it pads and does not broadcast along the keys.
    let masks: Vec<_> = [bias, flags, mask].into_iter().flatten().collect();
    let keys = g.sizes(k)?[2];
    let covers_keys = |&mask: &Value| g.sizes(mask).is_ok_and(|shape| ends_with(&shape, &[keys]));
    let hides = flags.is_none() || op.fill == f32::NEG_INFINITY;
    let scale = op.query_scale * op.scale;
    if masks.len() > 1
        || !masks.iter().all(covers_keys)
        || !hides
        || op.causal.is_some()
        || !scale.is_normal()
    {
        return Ok(None);
    }
    let keep = match flags {
        Some(hidden) if !op.kept_if => Some(Not.apply(g, hidden)?.erase()),
        keep => keep,
    };
    let kernel = ScaledDotProduct { kept_if: true, ..op.clone() };
    let y = g.apply(kernel, &[Some(q), Some(k), Some(v), bias, keep, mask], 1)?[0];

    // It has its heads before its length, and the type of its queries. If no pattern takes it, the transposes cancel.
    const HEADS_AND_LENGTH: [usize; 4] = [0, 2, 1, 3];
    let y = transpose(g, y, &HEADS_AND_LENGTH)?;
    let y = cast_like(g, y, q)?;
    let standard = Attention { scale: Some(scale), ..Default::default() };
    site.recognise(y, standard, &[Some(q), Some(k), Some(v), bias.or(keep).or(mask)]);
    let y = widen(g, y)?;
    transpose(g, y, &HEADS_AND_LENGTH).map(Some)
}
