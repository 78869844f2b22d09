//! Layer and RMS normalisation from their parts. The division is found first, and then takes in its neighbours.

use opweave::prelude::*;

use super::RECOGNISE;
use super::layout::{as_row, fixed_columns, is_fixed_row};
use crate::elementwise::HalfPower;
use crate::norm::RowNorm;
use crate::reduce::{Fold, ReduceRun};
use crate::{Add, Div, Mul, Reciprocal, Sqrt, Sub};

/// The kernel needs a scale for each element of a row, and gives a whole row to one thread.
const LONGEST_ROW: usize = 1 << 16;

/// Whether an op is the mean of each row of `x`, kept so that it broadcasts back.
fn is_row_mean(g: &Graph, op: &ReduceRun, x: Value<f32>) -> Result<bool> {
    let rank = g.rank(x)?;
    Ok(op.how == Fold::Mean && op.keepdims && (op.start + 1, op.end) == (rank, rank) && g.count(x)? != 0)
}

#[pattern(
    Div(x, root) | Mul(x, Reciprocal(root) | Div(1, root)),
    root = Sqrt(power) | HalfPower(power),
    power = Add?(mean @ ReduceRun(Mul(x, x)), epsilon),
    priority = RECOGNISE,
)]
fn rms_norm(
    g: &mut Graph,
    x: Value<f32>,
    mean: &ReduceRun,
    epsilon: Option<f64>,
) -> Result<Option<Value<f32>>> {
    let columns = fixed_columns(g, x.erase()).filter(|&columns| columns <= LONGEST_ROW);
    let (true, Some(columns)) = (is_row_mean(g, mean, x)?, columns) else { return Ok(None) };
    let ones = g.vector(vec![1.0_f32; columns]);
    RowNorm { centred: false, epsilon: epsilon.unwrap_or(0.0) as f32 }.apply(g, x, ones, None).map(Some)
}

#[pattern(op @ RowNorm(Sub(x, mean @ ReduceRun(x)), scale, bias?), priority = RECOGNISE)]
fn layer_norm(
    g: &mut Graph,
    op: &RowNorm,
    x: Value<f32>,
    mean: &ReduceRun,
    scale: Value,
    bias: Option<Value<f32>>,
) -> Result<Option<Value<f32>>> {
    if !is_row_mean(g, mean, x)? {
        return Ok(None);
    }
    RowNorm { centred: true, ..*op }.apply(g, x, scale, bias).map(Some)
}

#[pattern(Mul(op @ RowNorm(x, own), scale), priority = RECOGNISE)]
fn scale_into_norm(
    g: &mut Graph,
    op: &RowNorm,
    x: Value,
    own: &Tensor,
    scale: Value,
) -> Result<Option<Value<f32>>> {
    // A row that is computed in the run must need no copy.
    let is_row = is_fixed_row(g, scale, x)? || g.sizes(scale)?[..] == [opweave::Size::from(own.len())];
    if !is_row || own.data::<f32>()?.iter().any(|&factor| factor != 1.0) {
        return Ok(None);
    }
    let scale = as_row(g, scale, x)?;
    op.clone().apply(g, x, scale, None).map(Some)
}

#[pattern(Add(op @ RowNorm(x, scale), bias), priority = RECOGNISE)]
fn shift_into_norm(
    g: &mut Graph,
    op: &RowNorm,
    x: Value,
    scale: Value,
    bias: Value,
) -> Result<Option<Value<f32>>> {
    if !is_fixed_row(g, bias, x)? {
        return Ok(None);
    }
    let bias = as_row(g, bias, x)?;
    op.clone().apply(g, x, scale, bias).map(Some)
}
