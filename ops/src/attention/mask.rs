//! Masks. One of numbers is added to the scores; one of `bool`s selects, so a hidden score may be anything.

use std::collections::HashSet;

use opweave::prelude::*;
use opweave::tensor::broadcast_shapes;

use super::scoring::{ScoreOps, Scoring, is};
use crate::compose::arguments::sizes;
use crate::compose::math::{cast, cast_like, scalar_like, to_real};
use crate::compose::shape::{pad, signed};
use crate::linear::scaled;
use crate::{Add, And, GreaterOrEqual, Less, OPWEAVE, Tanh, Where};

/// A mask that keeps, for each item, the keys before its length that are near enough to each query.
#[derive(Clone, Copy)]
pub(crate) struct Band {
    pub queries: usize,
    pub keys: usize,
    /// The key at which the first query stands. Without it, the last query stands at the item's last key.
    pub offset: Option<i64>,
    /// How many earlier keys a query sees.
    pub left: Option<i64>,
    /// How many later keys a query sees.
    pub right: Option<i64>,
}

impl Band {
    /// The mask, `[batch, 1, queries, keys]`, as comparisons of positions.
    pub(crate) fn apply(self, g: &mut Graph, lengths: Value<i64>) -> Result<Value<bool>> {
        let size = g.vector(signed(&[self.queries, self.keys])?);
        let offset = self.offset.map(|offset| g.scalar(offset));
        let (starts, ends, keys) =
            BandEdges { left: self.left, right: self.right }.apply(g, lengths, size, offset)?;
        let is_before_end = Less.apply(g, keys, ends)?;
        if self.left.is_none() {
            return Ok(is_before_end);
        }
        let is_from_start = GreaterOrEqual.apply(g, keys, starts)?;
        And.apply(g, is_from_start, is_before_end)
    }
}

/// The keys that each query of a [`Band`] sees. What differs from length to length is in its inputs.
#[op(domain = OPWEAVE, private, infer = infer, grad = none, samples = samples)]
fn band_edges(
    #[shape(batch)] lengths: In<i64>,
    /// The numbers of queries and of keys.
    #[shape(2)]
    size: Known<i64>,
    #[shape()] offset: Option<In<i64>>,
    #[attr] left: Option<i64>,
    #[attr] right: Option<i64>,
    /// `[batch, 1, queries, 1]`.
    mut starts: Out<i32>,
    mut ends: Out<i32>,
    /// The position of each key.
    mut positions: Out<i32>,
) {
    let (queries, keys, offset) = (size[0] as usize, size[1], offset.map(|offset| offset[0]));
    for (at, (first, last)) in starts.iter_mut().zip(ends.iter_mut()).enumerate() {
        let length = i128::from(lengths[at / queries]);
        let position = offset.map_or(length - queries as i128, i128::from) + (at % queries) as i128;
        let start = left.map_or(0, |left| position - i128::from(left));
        let end = right.map_or(length, |right| length.min(position + i128::from(right) + 1));
        [*first, *last] = [start, end].map(|edge| edge.clamp(0, keys.into()) as i32);
    }
    for (position, key) in positions.iter_mut().zip(0..) {
        *position = key;
    }
}

fn infer(_: &BandEdges, infer: &mut Infer) -> Result<()> {
    let size = sizes("size", infer.known("size")?)?;
    ensure!(size[1] <= i32::MAX as usize, Limit: "{} keys are too many to mask by their positions", size[1]);
    let edges = [infer.shape("lengths")?[0], 1, size[0], 1];
    infer.set_shape("starts", edges)?;
    infer.set_shape("ends", edges)?;
    infer.set_shape("positions", [size[1]])
}

/// All that masks one attention. Each part broadcasts to the scores.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mask {
    /// Amounts to add.
    pub(crate) bias: Option<Value>,
    /// Which scores stay. The others become minus infinity.
    pub(crate) keep: Option<Value>,
    /// Whether `keep` ends with the comparisons of a band.
    pub(crate) has_band: bool,
}

impl Mask {
    /// A user's mask of numbers, or of `bool`s that say what to keep. Keys beyond its last axis are hidden.
    pub(super) fn new(g: &mut Graph, given: Value, scores: [usize; 4]) -> Result<Self> {
        let is_boolean = g.dtype(given)? == DataType::Bool;
        let mut whole = if is_boolean { given } else { to_real(g, given)? };
        let mut mask = Self::default();
        let shape = g.shape(given)?;
        if let Some(&covered) = shape.last().filter(|&&covered| covered < scores[3]) {
            whole = pad(g, whole, shape.len() - 1, [0, scores[3] - covered], None)?;
            if !is_boolean {
                let band = Band { queries: 1, keys: scores[3], offset: Some(0), left: None, right: None };
                let lengths = g.vector([covered as i64]);
                mask.restrict(g, band, Some(lengths))?;
            }
        }
        check_shape(&g.shape(whole)?, scores)?;
        Ok(if is_boolean { Self { keep: Some(whole), ..mask } } else { Self { bias: Some(whole), ..mask } })
    }

    /// Also hides what lies outside a band. Without `lengths`, every item has all the keys.
    pub(crate) fn restrict(&mut self, g: &mut Graph, band: Band, lengths: Option<Value<i64>>) -> Result<()> {
        let lengths = lengths.unwrap_or_else(|| g.vector([band.keys as i64]));
        let band = band.apply(g, lengths)?;
        self.has_band = true;
        self.keep = Some(match self.keep {
            Some(keep) => And.apply(g, keep, band)?.erase(),
            None => band.erase(),
        });
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bias.is_none() && self.keep.is_none()
    }

    pub(super) fn apply(&self, g: &mut Graph, mut scores: Value) -> Result<Value> {
        if let Some(bias) = self.bias {
            let bias = cast_like(g, bias, scores)?;
            scores = Add.apply(g, scores, bias)?;
        }
        if let Some(keep) = self.keep {
            let hidden = scalar_like(g, scores, f64::NEG_INFINITY)?;
            scores = Where.apply(g, keep, scores, hidden)?;
        }
        Ok(scores)
    }

    /// The cap, if it is above zero, and then the masks, for the tiled kernel. That must divide its products by the cap.
    pub(crate) fn scoring(&self, g: &mut Graph, softcap: f32) -> Result<Scoring> {
        let bias = self.bias.map(|bias| cast(g, bias, DataType::F32)).transpose()?;
        // The ops are built on a stand-in for the scores, and nothing here will read them.
        let products = g.scalar(0.0_f32).erase();
        let unmasked = if softcap <= 0.0 { products } else { capped_ratio(g, products, softcap)? };
        let scores = Self { bias, ..*self }.apply(g, unmasked)?;
        let mut own = HashSet::new();
        let mut pending = vec![scores];
        while let Some(value) = pending.pop() {
            let Some(node) = g.writer(value).filter(|_| Some(value) != bias) else { continue };
            let is_comparison = is::<And>(node) || is::<Less>(node) || is::<GreaterOrEqual>(node);
            if (self.has_band && is_comparison) || g.dtype(value)? == DataType::F32 {
                own.insert(value);
                pending.extend(node.inputs().into_iter().flatten());
            }
        }
        let takes_in = &|value| own.contains(&value);
        Scoring::new(g, &ScoreOps { products, unmasked, scores, takes_in, unexpanded: &|_, value| value })
    }
}

/// `softcap * tanh(scores / softcap)`, if the cap is above zero.
pub(super) fn capped(g: &mut Graph, scores: Value, softcap: f32) -> Result<Value> {
    if softcap <= 0.0 {
        return Ok(scores);
    }
    let ratio = scaled(g, scores, softcap.recip())?;
    capped_ratio(g, ratio, softcap)
}

fn capped_ratio(g: &mut Graph, ratio: Value, softcap: f32) -> Result<Value> {
    let capped = Tanh.apply(g, ratio)?;
    scaled(g, capped, softcap)
}

pub(super) fn check_shape(mask: &[usize], scores: [usize; 4]) -> Result<()> {
    let fits = broadcast_shapes(mask, &scores).is_ok_and(|both| *both == scores);
    ensure!(fits, Shape: "the mask has the shape {mask:?}, which does not broadcast to the scores' {scores:?}");
    Ok(())
}

fn samples() -> Result<Vec<Sample>> {
    let op = BandEdges { left: Some(1), right: Some(0) };
    Ok(vec![Sample::new(op).input([3, 0, i64::MAX, i64::MIN]).input([2_i64, 4]).absent()])
}
