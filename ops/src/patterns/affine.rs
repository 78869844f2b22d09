//! Moves constant factors, shifts and limits into the product or the convolution before them, such as batch normalisation.
//!
//! Each is still applied to the finished sum, in its turn. Joined to the weights or to another constant, it could
//! overflow, vanish or cancel where the graph as written does not.

use opweave::prelude::*;

use super::layout::{as_row, fixed_columns, is_fixed_row};
use super::{ABSORB, LIMIT, SCALE};
use crate::conv::ConvChannelsLast;
use crate::linear::Linear;
use crate::{Add, Clip, Div, Mul, Neg, Relu, Sub};

/// The rows of a kernel's `affine` input, and what each holds while it does nothing. Adding -0 keeps both zeros.
const FIRST_SHIFT: usize = 0;
const FACTOR: usize = 1;
const LAST_SHIFT: usize = 2;
const NEUTRAL: [f32; 3] = [-0.0, 1.0, -0.0];

/// Two factors become one only if neither is above 1, so that the first cannot have overflowed or been undone.
#[pattern(Mul(product, factor) | Div(product, divisor), product = op @ Linear(a, b), priority = SCALE)]
fn scaled_product(
    g: &mut Graph,
    op: &Linear,
    a: Value,
    b: Value,
    factor: Option<f64>,
    divisor: Option<f64>,
) -> Result<Option<Value<f32>>> {
    let factor = factor.unwrap_or(1.0) / divisor.unwrap_or(1.0);
    let alpha = (f64::from(op.alpha) * factor) as f32;
    let can_join = op.alpha == 1.0 || (op.alpha.abs() <= 1.0 && factor.abs() <= 1.0);
    if !can_join || !alpha.is_normal() {
        return Ok(None);
    }
    Linear { alpha }.apply(g, a, b, None, None).map(Some)
}

#[pattern(
    Add(y, shift) | minus @ Sub(y, shift),
    y = op @ (Linear(x, w) | ConvChannelsLast(x, w)),
    priority = ABSORB,
)]
fn shift_into_bias(
    g: &mut Graph,
    y: Value,
    op: &Operator,
    x: Value,
    w: Value,
    shift: Value,
    minus: Option<Value>,
) -> Result<Option<Value>> {
    if !is_fixed_row(g, shift, y)? {
        return Ok(None);
    }
    let shift = if minus.is_some() { Neg.apply(g, shift)? } else { shift };
    let bias = as_row(g, shift, y)?;
    Ok(Some(g.apply(op.clone(), &[Some(x), Some(w), Some(bias)], 1)?[0]))
}

#[pattern(
    step @ (Add(y, row) | Sub(y, row) | Mul(y, row) | Div(y, row)),
    y = op @ (Linear(x, w, bias?, affine?) | ConvChannelsLast(x, w, bias?, affine?)),
    priority = ABSORB,
)]
fn step_into_kernel(
    g: &mut Graph,
    step: &Operator,
    y: Value,
    op: &Operator,
    x: Value,
    w: Value,
    bias: Option<Value>,
    affine: Option<&Tensor>,
    row: Value,
) -> Result<Option<Value>> {
    let is_shift = step.downcast::<Add>().is_some() || step.downcast::<Sub>().is_some();
    let can_be_bias = is_shift && bias.is_none() && affine.is_none();
    if can_be_bias || g.count(y)? == 0 || !is_fixed_row(g, row, y)? {
        return Ok(None);
    }
    let Some(numbers) = operands(g, step, row) else { return Ok(None) };

    let columns = fixed_columns(g, y).unwrap_or(1);
    let mut table = match affine {
        Some(affine) => affine.data::<f32>()?.to_vec(),
        None => NEUTRAL.map(|neutral| vec![neutral; columns]).concat(),
    };
    let is_free_from = |first: usize| {
        let mut rows = table.chunks(columns).zip(NEUTRAL).skip(first);
        rows.all(|(row, neutral)| row.iter().all(|number| number.to_bits() == neutral.to_bits()))
    };
    let places: &[usize] = if is_shift { &[FIRST_SHIFT, LAST_SHIFT] } else { &[FACTOR] };
    let Some(&place) = places.iter().find(|&&place| is_free_from(place)) else { return Ok(None) };
    for (slot, &number) in table[place * columns..][..columns].iter_mut().zip(numbers.iter().cycle()) {
        *slot = number;
    }
    let affine = g.constant(Tensor::new([NEUTRAL.len(), columns], table)?);
    Ok(Some(g.apply(op.clone(), &[Some(x), Some(w), bias, Some(affine)], 1)?[0]))
}

/// Limits cost a kernel nothing while its sums are in registers, where a fused op takes two more passes.
#[pattern(
    relu @ Relu(y) | Clip(y, low?, high?),
    y = op @ ConvChannelsLast(x, w, bias?),
    priority = LIMIT,
)]
fn limits_into_kernel(
    g: &mut Graph,
    relu: Option<Value>,
    op: &Operator,
    x: Value,
    w: Value,
    bias: Option<Value>,
    low: Option<&Tensor>,
    high: Option<&Tensor>,
) -> Result<Option<Value>> {
    let mut limits = [if relu.is_some() { 0.0 } else { f32::NEG_INFINITY }, f32::INFINITY];
    for (limit, given) in limits.iter_mut().zip([low, high]) {
        match given {
            Some(given) if given.shape().is_empty() => *limit = given.data::<f32>()?[0],
            Some(_) => return Ok(None),
            None => {}
        }
    }
    let limits = g.vector(limits).erase();
    Ok(Some(g.apply(op.clone(), &[Some(x), Some(w), bias, None, Some(limits)], 1)?[0]))
}

/// What to add, or to multiply by, in place of a step whose second operand is `row`.
fn operands(g: &Graph, step: &Operator, row: Value) -> Option<Vec<f32>> {
    let row = g.constant_of(row).and_then(Tensor::data::<f32>).ok()?;
    if step.downcast::<Sub>().is_some() {
        return Some(row.iter().map(|shift| -shift).collect());
    }
    if step.downcast::<Div>().is_some() {
        let factors: Vec<_> = row.iter().map(|divisor| divisor.recip()).collect();
        return factors.iter().all(|factor| factor.is_normal()).then_some(factors);
    }
    Some(row.to_vec())
}
