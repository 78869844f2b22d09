//! Joins the products that share a left factor, such as the projections to queries, keys and values.

use opweave::prelude::*;

use super::MERGE;
use super::layout::viewed;
use crate::Split;
use crate::compose::shape::{concat, signed, zeros};
use crate::linear::Linear;

/// A product with larger weights fills its tiles and its threads alone, so joining it would only copy them.
const MOST_WEIGHTS: usize = 1 << 16;
/// How many of the left factor's readers are looked at.
const MOST_READERS: usize = 16;

struct Projection {
    w: Value,
    bias: Option<Value>,
    columns: usize,
}

/// What computes `y`, if it is a product of `x` and small weights, with no affine steps, that only views read.
/// Any other reader could be its epilogue, or need a copy of its part of the joint result.
fn projection(g: &Graph, y: Value, x: Value, like: &Linear) -> Option<Projection> {
    let node = g.writer(y).filter(|node| {
        node.op().downcast::<Linear>().is_some_and(|op| op.alpha == like.alpha) && node.input(0) == Some(x)
    })?;
    if node.input(3).is_some() {
        return None;
    }
    let (w, bias) = (node.input(1)?, node.input(2));
    if !g.is_fixed(w) {
        return None;
    }
    let info = g.info(w).ok().filter(|info| info.rank() == 2 && (1..=MOST_WEIGHTS).contains(&info.len()))?;
    let is_viewed = g.is_read_once(y)
        && g.readers(y).all(|reader| reader.output(0).is_some_and(|view| viewed(g, view) == Some(y)));
    let is_fixed = g.is_read_once(w) && bias.is_none_or(|bias| g.is_fixed(bias));
    (is_viewed && is_fixed).then(|| Projection { w, bias, columns: info.shape()[1] })
}

#[pattern(y @ op @ Linear(x, w, _), priority = MERGE)]
fn merge_projections(
    g: &mut Graph,
    site: &mut Site,
    y: Value,
    op: &Linear,
    x: Value,
    w: Value,
) -> Result<Option<Value>> {
    let Some(own) = projection(g, y, x, op).filter(|_| !site.memory_is_limited()) else { return Ok(None) };
    let others =
        g.readers(x).take(MOST_READERS).filter_map(|reader| reader.output(0)).filter(|&other| other != y);
    let others = others.filter_map(|other| Some((other, projection(g, other, x, op)?)));
    let (others, mut parts): (Vec<_>, Vec<_>) =
        others.filter(|(_, part)| g.dtype(part.w).ok() == g.dtype(w).ok()).unzip();
    if others.is_empty() {
        return Ok(None);
    }
    parts.push(own);

    let w = concat(g, &parts.iter().map(|part| part.w).collect::<Vec<_>>(), 1)?;
    let mut bias = None;
    if parts.iter().any(|part| part.bias.is_some()) {
        let biases = parts
            .iter()
            .map(|part| part.bias.map_or_else(|| zeros(g, y, &[part.columns]), Ok))
            .collect::<Result<Vec<_>>>()?;
        bias = Some(concat(g, &biases, 0)?);
    }
    let joint = op.clone().apply(g, x, w, Maybe::from(bias), None)?.erase();
    let sizes = g.vector(signed(&parts.iter().map(|part| part.columns).collect::<Vec<_>>())?).erase();
    let mut results =
        g.apply(Split { axis: -1, num_outputs: None }, &[Some(joint), Some(sizes)], parts.len())?;
    others.into_iter().zip(&results).for_each(|(old, &new)| site.replace(old, new));
    Ok(results.pop())
}
