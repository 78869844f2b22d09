//! What the tuned kernels mean, in plain ops. The self-test holds each kernel to its formula.
//!
//! They compute in `f64`, whose products have a plain loop, so that a formula shares no code with its kernel.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use crate::compose::layers::{narrow, regroup};
use crate::compose::math::{cast, mean, scalar_like, sum};
use crate::compose::shape::{reshape, signed, slice};
use crate::conv::{Unfold, Window, spatial};
use crate::linear::{product, scaled};
use crate::reduce::{Fold, reduce};
use crate::{Add, Div, Exp, Gather, Log, Mul, OPWEAVE, Sqrt, Sub};

fn exact<T>(g: &mut Graph, x: Value<T>) -> Result<Value> {
    cast(g, x, DataType::F64)
}

/// The formula of `Softmax`.
#[op(domain = OPWEAVE, private, composite)]
pub(crate) fn softmax_formula<T: Float>(g: &mut Graph, x: Value<T>, #[attr] axis: i64) -> Result<Value<T>> {
    let logarithm = log_probabilities(g, x.erase(), axis)?;
    let y = Exp.apply(g, logarithm)?;
    narrow(g, y)
}

/// The formula of `LogSoftmax`.
#[op(domain = OPWEAVE, private, composite)]
pub(crate) fn log_softmax_formula<T: Float>(
    g: &mut Graph,
    x: Value<T>,
    #[attr] axis: i64,
) -> Result<Value<T>> {
    let y = log_probabilities(g, x.erase(), axis)?;
    narrow(g, y)
}

fn log_probabilities(g: &mut Graph, x: Value, axis: i64) -> Result<Value> {
    let axes = [normalize_axis(axis, g.rank(x)?)?];
    let x = exact(g, x)?;
    let top = reduce(g, Fold::Max, x, &axes, true)?;
    let gaps = Sub.apply(g, x, top)?;
    let powers = Exp.apply(g, gaps)?;
    let total = sum(g, powers, &axes, true)?;
    let level = Log.apply(g, total)?;
    Sub.apply(g, gaps, level)
}

/// The formula of `RowNorm`.
#[op(domain = OPWEAVE, private, composite)]
pub(crate) fn row_norm_formula(
    g: &mut Graph,
    #[shape(..rows, d)] x: Value<f32>,
    #[shape(d)] scale: Value<f32>,
    #[shape(d)] bias: Option<Value<f32>>,
    #[attr] centred: bool,
    #[attr] epsilon: f32,
) -> Result<Value<f32>> {
    let last = [g.rank(x)? - 1];
    let mut x = exact(g, x)?;
    if centred {
        let centre = mean(g, x, &last, true)?;
        x = Sub.apply(g, x, centre)?;
    }
    let squares = Mul.apply(g, x, x)?;
    let power = mean(g, squares, &last, true)?;
    let epsilon = scalar_like(g, x, epsilon.into())?;
    let power = Add.apply(g, power, epsilon)?;
    let root = Sqrt.apply(g, power)?;
    let normal = Div.apply(g, x, root)?;
    let scale = exact(g, scale)?;
    let y = Mul.apply(g, normal, scale)?;
    finished(g, y, bias, None)
}

/// The formula of `Linear`.
#[op(domain = OPWEAVE, private, composite)]
pub(crate) fn linear_formula(
    g: &mut Graph,
    a: Value,
    b: Value,
    bias: Option<Value<f32>>,
    affine: Option<Value<f32>>,
    #[attr] alpha: f32,
) -> Result<Value<f32>> {
    let (a, b) = (exact(g, a)?, exact(g, b)?);
    let y = product(g, a, b)?;
    let y = scaled(g, y, alpha)?;
    finished(g, y, bias, affine)
}

/// The formula of `ChosenProduct`.
#[op(domain = OPWEAVE, private, composite)]
pub(crate) fn chosen_product_formula(
    g: &mut Graph,
    #[shape(m, k)] x: Value<f32>,
    #[shape(_, k, n)] weights: Value,
    #[shape(m, chosen)] indices: Value<i64>,
    #[dim] m: usize,
    #[dim] k: usize,
    #[dim] n: usize,
    #[dim] chosen: usize,
) -> Result<Value<f32>> {
    // This one gives its kernel a gradient, so it stays in `f32`.
    let rows = reshape(g, x.erase(), &[m, 1, 1, k])?;
    let weights = Gather { axis: 0 }.apply(g, weights, indices)?;
    let y = product(g, rows, weights)?;
    reshape(g, y, &[m, chosen, n])?.typed(g)
}

/// The formula of `ConvChannelsLast`.
#[op(domain = OPWEAVE, private, composite)]
pub(crate) fn conv_formula(
    g: &mut Graph,
    x: Value<f32>,
    #[shape(outputs, row)] w: Value,
    bias: Option<Value<f32>>,
    affine: Option<Value<f32>>,
    limits: Option<Value<f32>>,
    #[attr] window: &Window,
    #[attr] groups: usize,
    #[attr] _variable: bool,
    #[dim] outputs: usize,
    #[dim] row: usize,
) -> Result<Value<f32>> {
    ensure!(groups > 0, Attribute: "there must be at least one group");
    let mut shape = window.slide(&g.shape(x)?)?;
    let positions = g.vector(signed(spatial(&shape))?);
    shape.pop();
    let (pixels, taps) = (shape.iter().product(), window.taps());
    let (x, w) = (exact(g, x)?, exact(g, w)?);
    let columns = Unfold { window: window.clone() }.apply(g, x, positions)?;
    let columns =
        regroup(g, columns, &[pixels, taps, groups, row / taps], &[2, 0, 3, 1], &[groups, pixels, row])?;
    let each = outputs / groups;
    let w = regroup(g, w, &[groups, each, row], &[0, 2, 1], &[groups, row, each])?;
    let y = product(g, columns, w)?;
    shape.push(outputs);
    let y = regroup(g, y, &[groups, pixels, each], &[1, 0, 2], &shape)?;
    let y = finished(g, y, bias, affine)?;
    let Some(limits) = limits else { return Ok(y) };
    let (low, high) = (slice(g, limits, 0, 0..1)?, slice(g, limits, 0, 1..2)?);
    crate::Clip.apply(g, y.erase(), low.erase(), high.erase())?.typed(g)
}

/// Adds the bias to sums in `f64`, takes the affine steps, and rounds.
fn finished(
    g: &mut Graph,
    mut y: Value,
    bias: Option<Value<f32>>,
    affine: Option<Value<f32>>,
) -> Result<Value<f32>> {
    if let Some(bias) = bias {
        let bias = exact(g, bias)?;
        y = Add.apply(g, y, bias)?;
    }
    if let Some(affine) = affine {
        let affine = exact(g, affine)?;
        let [before, factor, after] = [0, 1, 2].map(|step| slice(g, affine, 0, step..step + 1));
        y = Add.apply(g, y, before?)?;
        y = Mul.apply(g, y, factor?)?;
        y = Add.apply(g, y, after?)?;
    }
    narrow(g, y)
}
