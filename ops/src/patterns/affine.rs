//! Moves constant factors and shifts into matrix products and convolutions. Batch normalisation is one of each.

use opweave::prelude::*;

use super::layout::{as_row, is_fixed_row};
use super::{ABSORB, SCALE};
use crate::compose::math::{binary, scalar_like};
use crate::compose::shape::reshape;
use crate::conv::ConvChannelsLast;
use crate::linear::Linear;
use crate::{Add, Div, Mul, Neg, Sub};

/// The product with its factor times or over a number, unless that would overflow or vanish.
fn rescaled(op: &Linear, factor: Option<f64>, divisor: Option<f64>) -> Option<Linear> {
    let alpha = (f64::from(op.alpha) * factor.unwrap_or(1.0) / divisor.unwrap_or(1.0)) as f32;
    alpha.is_normal().then_some(Linear { alpha })
}

#[pattern(Mul(product, factor) | Div(product, divisor), product = op @ Linear(a, b, bias?), priority = SCALE)]
fn scaled_product(
    g: &mut Graph,
    op: &Linear,
    a: Value,
    b: Value,
    bias: Option<Value<f32>>,
    factor: Option<f64>,
    divisor: Option<f64>,
) -> Result<Option<Value<f32>>> {
    let Some(op) = rescaled(op, factor, divisor) else { return Ok(None) };
    let scale = |bias: Value<f32>| {
        let factor = scalar_like(g, bias, factor.unwrap_or(1.0) / divisor.unwrap_or(1.0))?;
        Mul.apply(g, bias, factor)
    };
    let bias = bias.map(scale).transpose()?;
    op.apply(g, a, b, bias).map(Some)
}

#[pattern(
    op @ Linear(scaled, b, bias?) | op @ Linear(a, scaled, bias?),
    scaled = Mul(x, factor) | Div(x, divisor),
    priority = SCALE,
)]
fn product_of_scaled(
    g: &mut Graph,
    op: &Linear,
    x: Value<f32>,
    a: Option<Value>,
    b: Option<Value>,
    bias: Option<Value<f32>>,
    factor: Option<f64>,
    divisor: Option<f64>,
) -> Result<Option<Value<f32>>> {
    let Some(op) = rescaled(op, factor, divisor) else { return Ok(None) };
    op.apply(g, a.unwrap_or(x.erase()), b.unwrap_or(x.erase()), bias).map(Some)
}

#[pattern(
    Add(y, shift) | minus @ Sub(y, shift),
    y = op @ (Linear(x, w, bias?) | ConvChannelsLast(x, w, bias?)),
    priority = ABSORB,
)]
fn shift_into_bias(
    g: &mut Graph,
    y: Value,
    op: &Operator,
    x: Value,
    w: Value,
    bias: Option<Value>,
    shift: Value,
    minus: Option<Value>,
) -> Result<Option<Value>> {
    if !is_fixed_row(g, shift, y)? {
        return Ok(None);
    }
    let shift = if minus.is_some() { Neg.apply(g, shift)? } else { shift };
    let shift = as_row(g, shift, y)?;
    let bias = bias.map_or(Ok(shift), |bias| Add.apply(g, bias, shift))?;
    Ok(Some(g.apply(op.clone(), &[Some(x), Some(w), Some(bias)], 1)?[0]))
}

/// This copies the weights. Where that is too dear, the multiplication stays, as an epilogue.
#[pattern(
    scale @ (Mul(y, factors) | Div(y, factors)),
    y = op @ (Linear(x, w, bias?) | ConvChannelsLast(x, w, bias?)),
    priority = ABSORB,
)]
fn scale_into_weights(
    g: &mut Graph,
    site: &mut Site,
    scale: &Operator,
    y: Value,
    op: &Operator,
    x: Value,
    w: Value<f32>,
    bias: Option<Value>,
    factors: Value,
) -> Result<Option<Value>> {
    let is_cheap = !site.memory_is_limited() && g.is_fixed(w) && g.is_read_once(w);
    if !is_cheap
        || !is_fixed_row(g, factors, y)?
        || !are_harmless(g, factors, scale.downcast::<Div>().is_some())
    {
        return Ok(None);
    }
    // A single factor is not spread into a row: that would be a new tensor in each plan, and so would the weights.
    let len = g.info(factors)?.len();
    let factors = reshape(g, factors, &[len])?;
    let bias = bias.map(|bias| binary(g, scale.clone(), bias, factors)).transpose()?;
    let factors = if op.downcast::<Linear>().is_some() { factors } else { reshape(g, factors, &[len, 1])? };
    let w = binary(g, scale.clone(), w.erase(), factors)?;
    Ok(Some(g.apply(op.clone(), &[Some(x), Some(w), bias], 1)?[0]))
}

/// Whether the factors leave weights finite. Infinite terms of both signs would make a sum NaN.
fn are_harmless(g: &Graph, factors: Value, divide: bool) -> bool {
    let is_harmless = |&factor: &f32| if divide { factor.is_normal() } else { factor.is_finite() };
    g.constant_of(factors).and_then(Tensor::data::<f32>).is_ok_and(|factors| factors.iter().all(is_harmless))
}
