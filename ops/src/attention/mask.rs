//! Masks. One of numbers is added to the scores; one of `bool`s selects, so a hidden score may be anything.

use opweave::prelude::*;
use opweave::tensor::broadcast_shapes;

use crate::compose::arguments::sizes;
use crate::compose::math::{cast_like, scalar_like, to_real};
use crate::compose::shape::{pad, signed};
use crate::{Add, And, OPWEAVE, Where};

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
    pub(crate) fn apply(self, g: &mut Graph, lengths: Value<i64>) -> Result<Value<bool>> {
        let size = g.vector(signed(&[self.queries, self.keys])?);
        let offset = self.offset.map(|offset| g.scalar(offset));
        BandMask { left: self.left, right: self.right }.apply(g, lengths, size, offset)
    }
}

/// A [`Band`], as `[batch, 1, queries, keys]`. What differs from length to length is in its inputs.
#[op(domain = OPWEAVE, private, infer = infer, grad = none, samples = samples)]
fn band_mask(
    #[shape(batch)] lengths: In<i64>,
    /// The numbers of queries and of keys.
    #[shape(2)]
    size: Known<i64>,
    #[shape()] offset: Option<In<i64>>,
    #[attr] left: Option<i64>,
    #[attr] right: Option<i64>,
    mut mask: Out<bool>,
) {
    let (queries, keys, offset) = (size[0] as usize, size[1] as usize, offset.map(|offset| offset[0]));
    mask.fill(false);
    for (at, row) in mask.chunks_exact_mut(keys.max(1)).enumerate() {
        let length = i128::from(lengths[at / queries]);
        let position = offset.map_or(length - queries as i128, i128::from) + (at % queries) as i128;
        let start = left.map_or(0, |left| position - i128::from(left));
        let end = right.map_or(length, |right| length.min(position + i128::from(right) + 1));
        let [start, end] = [start.min(end), end].map(|edge| edge.clamp(0, keys as i128) as usize);
        row[start..end].fill(true);
    }
}

fn infer(_: &BandMask, infer: &mut Infer) -> Result<()> {
    let size = sizes("size", infer.known("size")?)?;
    infer.set_shape("mask", [infer.shape("lengths")?[0], 1, size[0], size[1]])
}

/// All that masks one attention. Each part broadcasts to the scores.
#[derive(Clone, Copy, Default)]
pub(super) struct Mask {
    /// Amounts to add.
    pub(super) bias: Option<Value>,
    /// Which scores stay. The others become minus infinity.
    pub(super) keep: Option<Value>,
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
    pub(super) fn restrict(&mut self, g: &mut Graph, band: Band, lengths: Option<Value<i64>>) -> Result<()> {
        let lengths = lengths.unwrap_or_else(|| g.vector([band.keys as i64]));
        let band = band.apply(g, lengths)?;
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
}

pub(super) fn check_shape(mask: &[usize], scores: [usize; 4]) -> Result<()> {
    let fits = broadcast_shapes(mask, &scores).is_ok_and(|both| *both == scores);
    ensure!(fits, Shape: "the mask has the shape {mask:?}, which does not broadcast to the scores' {scores:?}");
    Ok(())
}

fn samples() -> Result<Vec<Sample>> {
    let op = BandMask { left: Some(1), right: Some(0) };
    Ok(vec![Sample::new(op).input([3, 0, i64::MAX, i64::MIN]).input([2_i64, 4]).absent()])
}
