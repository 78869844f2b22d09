//! Keeps [`Dot::saturating`](super::dot::Dot::saturating) exact, by taking out of a panel the few weights that could
//! saturate it.

use super::QUAD;

/// The greatest sum of two weights whose products with any unsigned bytes fit 16 bits together.
const PAIR_LIMIT: u16 = i16::MAX as u16 / u8::MAX as u16;
/// Outliers are multiplied one at a time, which pays only if there are this many weights to each.
const WEIGHTS_PER_OUTLIER: usize = 512;

/// A weight that its panel holds as zero.
pub(super) struct Outlier {
    pub row: u32,
    /// Counted from the panel's first column.
    pub col: u8,
    pub weight: i8,
}

/// One weight from each pair that could saturate, unless there are too many.
pub(super) fn find(width: usize, weights: &[u8]) -> Option<Box<[Outlier]>> {
    let saturates = |pair: &[u8; 2]| {
        (i16::from(pair[0].cast_signed()) + i16::from(pair[1].cast_signed())).unsigned_abs() > PAIR_LIMIT
    };
    let (mut outliers, most) = (Vec::new(), weights.len() / WEIGHTS_PER_OUTLIER);
    for (step, weights) in weights.chunks(width * QUAD).enumerate() {
        let pairs = weights.as_chunks().0;
        // Unlike `any`, this vectorises.
        if !pairs.iter().fold(false, |any, pair| any | saturates(pair)) {
            continue;
        }
        for (place, pair) in (0..).step_by(2).zip(pairs).filter(|(_, pair)| saturates(pair)) {
            outliers.push(Outlier {
                row: (step * QUAD + place % QUAD).try_into().ok()?,
                col: (place / QUAD).try_into().ok()?,
                weight: pair[0].cast_signed(),
            });
        }
        if outliers.len() > most {
            return None;
        }
    }
    Some(outliers.into())
}

/// Adds to a row of sums what the outliers would have, given that row of the left operand.
pub(super) fn add_products(outliers: &[Outlier], a: &[u8], sums: &mut [i32]) {
    for &Outlier { row, col, weight } in outliers {
        let sum = &mut sums[usize::from(col)];
        *sum = sum.wrapping_add(i32::from(a[row as usize]) * i32::from(weight));
    }
}
