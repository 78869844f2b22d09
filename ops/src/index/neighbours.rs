//! Picks from each row at indices that move by at most one, as those that enlarge or pad an image do.
//!
//! A vector of results then comes from one vector of the row, with its lanes rearranged.

use opweave::kernel::tiles::steps;
use opweave::kernel::{Backend, MAX_LANES, dispatch};
use opweave::prelude::*;

/// The vectors whose lanes are worked out together, for all the rows.
const VECTORS: usize = 32;
/// Fewer rows do not repay that.
const LEAST_ROWS: usize = 8;

/// The same picks from several rows. Any words of 32 bits can pass as floats, since they are only moved.
pub(super) struct Neighbours<'a> {
    pub words: &'a [f32],
    /// Where each row starts.
    pub starts: &'a Layout,
    pub row_len: usize,
    pub count: usize,
    /// Each of the `count` positions in a row.
    pub position: &'a (dyn Fn(usize) -> usize + Sync),
}

impl Neighbours<'_> {
    pub(super) fn suits(&self) -> bool {
        self.starts.len() >= LEAST_ROWS
            && self.count.min(self.row_len) >= MAX_LANES
            && (1..self.count).all(|at| (self.position)(at).abs_diff((self.position)(at - 1)) <= 1)
    }

    /// Fills whole rows of the result, from number `first` on.
    pub(super) fn pick(&self, first: usize, y: &mut [f32]) {
        dispatch!(Backend::current(), |simd| self.pick_with(simd, first, y));
    }

    #[inline(always)]
    fn pick_with<S: Simd>(&self, simd: S, first: usize, y: &mut [f32]) {
        for part in steps(0..self.count.div_ceil(S::LANES), VECTORS) {
            let moves = &mut [(0, 0, simd.splat(0)); VECTORS][..part.len()];
            for (one, vector) in moves.iter_mut().zip(part) {
                // The last vectors step back to fit.
                let to = (vector * S::LANES).min(self.count - S::LANES);
                let from = (to..to + S::LANES).map(self.position).fold(self.row_len - S::LANES, usize::min);
                *one = (to, from, simd.vector(|lane| ((self.position)(to + lane) - from) as i32));
            }
            for (y, start) in y.chunks_exact_mut(self.count).zip(self.starts.offsets().skip(first)) {
                let row = &self.words[start..][..self.row_len];
                for &(to, from, lanes) in &*moves {
                    simd.store(&mut y[to..][..S::LANES], simd.load(&row[from..][..S::LANES]).pick(lanes));
                }
            }
        }
    }
}
