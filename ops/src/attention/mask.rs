//! Masks, as amounts to add to the scores: zero keeps a key and minus infinity removes it.

use opweave::prelude::*;
use opweave::tensor::broadcast_shapes;

use super::plain::masked;
use crate::compose::math::{scalar_like, to_real};
use crate::compose::shape::{concat, expand};
use crate::{OPWEAVE, Where};

/// A mask that keeps, for each item, the keys before its length that are near enough to each query.
#[op(domain = OPWEAVE, private, grad = none, samples = samples)]
pub(super) fn band(
    #[shape(batch)] lengths: In<i64>,
    #[attr] queries: usize,
    #[attr] keys: usize,
    /// The key at which the first query stands. Without it, the last query stands at the item's last key.
    #[attr]
    offset: Option<i64>,
    /// How many earlier keys a query sees.
    #[attr]
    left: Option<i64>,
    /// How many later keys a query sees.
    #[attr]
    right: Option<i64>,
    #[shape(batch, 1, queries, keys)] mut mask: Out<f32>,
) {
    mask.fill(f32::NEG_INFINITY);
    for (at, row) in mask.chunks_exact_mut(keys.max(1)).enumerate() {
        let length = i128::from(lengths[at / queries]);
        let position = offset.map_or(length - queries as i128, i128::from) + (at % queries) as i128;
        let start = left.map_or(0, |left| position - i128::from(left));
        let end = right.map_or(length, |right| length.min(position + i128::from(right) + 1));
        let [start, end] = [start.min(end), end].map(|edge| edge.clamp(0, keys as i128) as usize);
        row[start..end].fill(0.0);
    }
}

impl Band {
    /// This band added to `mask`. Without `lengths`, every item has all the keys.
    pub(super) fn add_to(
        &self,
        g: &mut Graph,
        mask: Option<Value>,
        lengths: Option<Value<i64>>,
    ) -> Result<Value> {
        let lengths = lengths.unwrap_or_else(|| g.vector([self.keys as i64]));
        let band = self.apply(g, lengths)?.erase();
        mask.map_or(Ok(band), |mask| masked(g, mask, Some(band)))
    }
}

/// A user's mask of numbers, or of `bool`s that say what to keep. Keys beyond its last axis are removed.
pub(super) fn additive(g: &mut Graph, mask: Value, scores: [usize; 4]) -> Result<Value> {
    let mut mask = if g.dtype(mask)? == DataType::Bool {
        let (keep, remove) = (g.scalar(0.0_f32), g.scalar(f32::NEG_INFINITY));
        Where.apply(g, mask, keep, remove)?.erase()
    } else {
        to_real(g, mask)?
    };
    let mut shape = g.shape(mask)?;
    if let Some(covered) = shape.pop().filter(|&covered| covered < scores[3]) {
        shape.push(scores[3] - covered);
        let remove = scalar_like(g, mask, f64::NEG_INFINITY)?;
        let rest = expand(g, remove, &shape)?;
        mask = concat(g, &[mask, rest], shape.len() - 1)?;
    }
    check_shape(&g.shape(mask)?, scores)?;
    Ok(mask)
}

pub(super) fn check_shape(mask: &[usize], scores: [usize; 4]) -> Result<()> {
    let fits = broadcast_shapes(mask, &scores).is_ok_and(|both| *both == scores);
    ensure!(fits, Shape: "the mask has the shape {mask:?}, which does not broadcast to the scores' {scores:?}");
    Ok(())
}

fn samples() -> Result<Vec<Sample>> {
    let op = Band { queries: 2, keys: 4, offset: None, left: Some(1), right: Some(0) };
    Ok(vec![Sample::new(op).input([3, 0, i64::MAX, i64::MIN])])
}
