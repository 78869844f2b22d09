//! Keeps a weight that is made from smaller constants as those, and decodes it a piece at a time where it is used.

mod codes;
mod found;
mod memo;
mod outline;
mod terms;

use opweave::Size;
use opweave::kernel::tiles::steps;
use opweave::prelude::*;

use self::found::Lines;
use self::memo::Formula;
use self::outline::Outline;
use super::DECODE;
use super::layout::{view_chain, with_views_of};
use crate::compose::arguments::product;
use crate::compose::layers::transposed;
use crate::compose::math::{cast, cast_like};
use crate::compose::shape::{concat, reshape, reshape_to, slice};
use crate::compose::table::table;
use crate::conv::ConvChannelsLast;
use crate::decode::{Decode, DecodedProduct, RoundBlocks};
use crate::linear::Linear;
use crate::{Add, Gather};

/// The most elements of a filter that exist as floats at one time, unless a few of its outputs have more.
const FILTER_PIECE: usize = 256 << 10;

/// The formula of a weight that is one matrix, whatever axes of length 1 lead its shape, unless it is applied to a constant.
fn matrix_formula(g: &Graph, site: &mut Site, w: Value, x: Value, lines: Lines) -> Result<Option<Formula>> {
    let Some(outline) = (!g.is_fixed(x)).then(|| Outline::of(g, w)).flatten() else { return Ok(None) };
    let info = g.info(w)?;
    match *info.shape() {
        [.., rows, columns] if rows * columns == info.len() => {
            Formula::of(g, site, outline, [rows, columns], lines)
        }
        _ => Ok(None),
    }
}

/// `x` times the matrix of a formula, or if `is_turned`, times its transpose.
fn multiply(
    g: &mut Graph,
    alpha: f32,
    x: Value,
    (formula, is_turned): (Formula, bool),
    finish: [Option<Value>; 2],
) -> Result<Value> {
    let decoding = &*formula.decoding;
    let (recipe, by_outputs) = (decoding.recipe.clone(), decoding.by_columns != is_turned);
    let mut op = DecodedProduct { recipe, line_axes: decoding.line_axes, by_outputs, rounds: false, alpha };
    let mut x = cast(g, x, DataType::F32)?;
    let chain = view_chain(g, x);
    let rounding = g
        .writer(chain[chain.len() - 1])
        .and_then(|node| Some((node.op().downcast::<RoundBlocks>()?, node.input(0)?)));
    if let Some((_, exact)) =
        rounding.filter(|(rounding, _)| op.integer_block(&decoding.shape) == Some(rounding.block))
        && super::layout::keeps_order(g, &chain)
    {
        (op.rounds, x) = (true, with_views_of(g, &chain, exact)?);
    }
    let operands = formula.operands(g, 0..decoding.shape[0])?.into_iter().map(|(operand, _)| Some(operand));
    let inputs: Vec<_> = [Some(x)].into_iter().chain(finish).chain(operands).collect();
    Ok(g.apply(op, &inputs, 1)?[0])
}

#[pattern(y @ op @ Linear(x, w, bias?, affine?), priority = DECODE)]
fn decoded_on_the_right(
    g: &mut Graph,
    site: &mut Site,
    y: Value,
    op: &Linear,
    x: Value,
    w: Value,
    bias: Option<Value>,
    affine: Option<Value>,
) -> Result<Option<Value>> {
    let Some(formula) = matrix_formula(g, site, w, x, Lines::AsStored)? else { return Ok(None) };
    let product = match formula.narrow_matrix(g)? {
        Some(narrow) => g.apply(op.clone(), &[Some(x), Some(narrow), bias, affine], 1)?[0],
        None => multiply(g, op.alpha, x, (formula, false), [bias, affine])?,
    };
    reshape_to(g, product, &g.sizes(y)?).map(Some)
}

#[pattern(y @ op @ Linear(w, x, bias?), priority = DECODE)]
fn decoded_on_the_left(
    g: &mut Graph,
    site: &mut Site,
    y: Value,
    op: &Linear,
    w: Value,
    x: Value,
    bias: Option<Value>,
) -> Result<Option<Value>> {
    let Some(formula) = matrix_formula(g, site, w, x, Lines::AsStored)? else { return Ok(None) };
    let product = match formula.narrow_matrix(g)? {
        Some(narrow) => g.apply(op.clone(), &[Some(narrow), Some(x)], 1)?[0],
        None => {
            let rows = transposed(g, x)?;
            let turned = multiply(g, op.alpha, rows, (formula, true), [None; 2])?;
            transposed(g, turned)?
        }
    };
    let product = reshape_to(g, product, &g.sizes(y)?)?;
    bias.map_or(Ok(product), |bias| Add.apply(g, product, bias)).map(Some)
}

/// The rows are picked from each operand, and only those are decoded.
#[pattern(y @ op @ Gather(data, indices), priority = DECODE)]
fn decoded_rows(
    g: &mut Graph,
    site: &mut Site,
    y: Value,
    op: &Gather,
    data: Value,
    indices: Value,
) -> Result<Option<Value>> {
    let Some(outline) = (!g.is_fixed(indices)).then(|| Outline::of(g, data)).flatten() else {
        return Ok(None);
    };
    let shape = g.shape(data)?;
    if op.axis.rem_euclid(shape.len() as i64) != 0 {
        return Ok(None);
    }
    let Some(formula) = Formula::of(g, site, outline, [shape[0], product(&shape[1..])], Lines::Rows)? else {
        return Ok(None);
    };
    let decoding = &*formula.decoding;
    if decoding.shape[0] == 1 {
        return Ok(None);
    }
    let mut picks = reshape_to(g, indices, &[g.count(indices)?])?;
    // Where rows share bytes or scales, so that they have several axes, those rows are decoded together.
    let together = decoding.lines_in_step();
    let mut within = None;
    if together > 1 {
        let outer = table(g, &shape[..1], |row| (row / together) as i64)?.erase();
        let inner = table(g, &shape[..1], |row| (row % together) as i64)?.erase();
        within = Some(Gather { axis: 0 }.apply(g, inner, picks)?);
        picks = Gather { axis: 0 }.apply(g, outer, picks)?;
    }
    let mut operands = Vec::new();
    for (operand, varies) in formula.operands(g, 0..decoding.shape[0])? {
        operands.push(Some(if varies { Gather { axis: 0 }.apply(g, operand, picks)? } else { operand }));
    }
    let mut rows =
        g.apply(Decode { recipe: decoding.recipe.clone(), line_axes: decoding.line_axes }, &operands, 1)?[0];
    if let Some(within) = within {
        let count = g.count(picks)?;
        let groups = reshape_to(g, rows, &[count, together.into(), product(&shape[1..]).into()])?;
        let within = reshape_to(g, within, &[count, Size::from(1)])?;
        rows = crate::GatherNd { batch_dims: 1 }.apply(g, groups, within)?;
    }
    let rows = cast_like(g, rows, y)?;
    reshape_to(g, rows, &g.sizes(y)?).map(Some)
}

/// A filter is decoded for some of its outputs at a time, each just before a convolution of its own.
#[pattern(op @ ConvChannelsLast(x, w, bias?, affine?), priority = DECODE)]
fn decoded_filter(
    g: &mut Graph,
    site: &mut Site,
    op: &ConvChannelsLast,
    x: Value,
    w: Value,
    bias: Option<Value>,
    affine: Option<Value>,
) -> Result<Option<Value>> {
    let Some(formula) = matrix_formula(g, site, w, x, Lines::Rows)? else { return Ok(None) };
    if let Some(narrow) = formula.narrow_matrix(g)? {
        return Ok(Some(g.apply(op.clone(), &[Some(x), Some(narrow), bias, affine], 1)?[0]));
    }
    let decoding = &*formula.decoding;
    let (count, lines, row) =
        (decoding.shape[0], decoding.lines_in_step(), product(&decoding.shape[decoding.line_axes..]));
    let outputs = (FILTER_PIECE / row).max(1).next_multiple_of(opweave::kernel::product::WIDEST_PANEL);
    let mut parts = Vec::new();
    for range in steps(0..count, if op.groups == 1 { outputs.div_ceil(lines) } else { count }) {
        let operands: Vec<_> =
            formula.operands(g, range.clone())?.into_iter().map(|(operand, _)| Some(operand)).collect();
        let piece =
            g.apply(Decode { recipe: decoding.recipe.clone(), line_axes: decoding.line_axes }, &operands, 1)?
                [0];
        let channels = range.start * lines..range.end * lines;
        let piece = reshape(g, piece, &[channels.len(), row])?;
        let bias = bias.map(|bias| slice(g, bias, 0, channels.clone())).transpose()?;
        let affine = affine.map(|affine| slice(g, affine, 1, channels.clone())).transpose()?;
        let conv = ConvChannelsLast { variable: true, ..op.clone() };
        parts.push(g.apply(conv, &[Some(x), Some(piece), bias, affine], 1)?[0]);
    }
    concat(g, &parts, g.rank(x)? - 1).map(Some)
}
