//! Attention that holds only a strip of the scores at a time, forwards and backwards.
//!
//! Whatever happens to the scores between their product and the softmax is a [`TileMap`] of elementwise ops, which
//! runs on each strip. `blocks` tells which parts of the scores the masks among those ops leave no weight.

mod backward;
mod blocks;
mod careful;
mod forward;
mod single;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub(crate) use backward::{Gradient, OperandGradient};
pub(crate) use blocks::{Blocks, Kind, classify, table_len};
use opweave::ir::TileMap;
use opweave::kernel::product::{Matrix, TILE_ROWS, WIDEST_PANEL, add_product};
use opweave::kernel::tiles::{Parts, Tile};
use opweave::kernel::{Backend, Simd, dispatch};
use opweave::prelude::Attr;

/// Queries whose scores are held at once.
const STRIP: usize = 4 * TILE_ROWS;
const MOST_KEYS: usize = 256;
/// The most elements in a packed tile of keys or of values, unless the heads are very wide.
const PACKED_TILE: usize = 16 * 1024;
/// A key whose mask is this low has no weight beside one whose mask is higher, if no score passes [`MODEST`].
const MASKED: f32 = -1e30;
const MODEST: f32 = 1e18;

/// A matrix for each head of each item of a batch.
#[derive(Clone, Copy)]
pub(crate) struct Heads<'a> {
    pub(crate) first: Matrix<'a>,
    /// Elements from one item of the batch, and from one head, to the next. Zero broadcasts.
    pub(crate) strides: [usize; 2],
}

impl<'a> Heads<'a> {
    fn get(&self, item: usize, head: usize) -> Matrix<'a> {
        self.first.offset(item * self.strides[0] + head * self.strides[1])
    }

    /// An item's heads as one matrix, if their rows lie side by side, as they do in a cache.
    fn side_by_side(&self, item: usize, heads: usize) -> Option<Matrix<'a>> {
        let (first, cols) = (self.get(item, 0), self.first.cols());
        let are_joined = first.strides()[1] == 1 && self.strides[1] == cols;
        are_joined.then(|| first.view(0, [first.rows(), heads * cols], first.strides()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AttentionShape {
    pub(crate) batch: usize,
    pub(crate) heads: usize,
    /// A divisor of `heads`: neighbouring heads share their keys and values.
    pub(crate) key_heads: usize,
    pub(crate) queries: usize,
    pub(crate) keys: usize,
    /// The length of a query or a key.
    pub(crate) depth: usize,
    pub(crate) value_depth: usize,
}

impl AttentionShape {
    pub(crate) fn scores(&self) -> [usize; 4] {
        [self.batch, self.heads, self.queries, self.keys]
    }

    fn key_tiles(&self) -> Parts {
        let most = MOST_KEYS.min(PACKED_TILE / self.depth.max(self.value_depth).max(1));
        Parts::new(self.keys, WIDEST_PANEL, most)
    }
}

/// Which queries give zeros in place of NaN.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cleared {
    None,
    /// Those that the masks hide from every key.
    Masked,
    /// All whose weights are NaN, for whatever reason.
    Undefined,
}

/// What happens to the scores before the softmax: first `formula`, and then `masks`.
#[derive(Clone, Copy)]
pub(crate) struct Scoring<'a> {
    pub(crate) formula: Option<&'a TileMap<'a>>,
    /// Whether the formula keeps a modest score far from [`MASKED`], and from NaN.
    pub(crate) is_bounded: bool,
    pub(crate) masks: Option<&'a TileMap<'a>>,
    /// The tables of the masks' blocks, and their shape: `[batch, heads, length]`, in which the first two may be 1.
    pub(crate) tables: (&'a [u8], [usize; 3]),
}

/// `softmax(scoring(scale * ((query_scale * q) * kᵀ))) * v`, for each head. A value whose weight is zero is left out.
#[derive(Clone, Copy)]
pub(crate) struct Attention<'a> {
    pub(crate) shape: AttentionShape,
    /// `[queries, depth]`.
    pub(crate) q: Heads<'a>,
    /// `[keys, depth]`.
    pub(crate) k: Heads<'a>,
    /// `[keys, value_depth]`.
    pub(crate) v: Heads<'a>,
    pub(crate) scoring: Scoring<'a>,
    pub(crate) query_scale: f32,
    pub(crate) scale: f32,
    pub(crate) cleared: Cleared,
}

/// What the weights of a query follow from: each is `exp(score - top) * factor`. With a factor of 0 they are all 0.
type Statistics = [f32; 2];

/// One head of one item.
struct Head<'a> {
    attention: &'a Attention<'a>,
    backend: Backend,
    /// The numbers of the item and of the head.
    place: [usize; 2],
    q: Matrix<'a>,
    k: Matrix<'a>,
    v: Matrix<'a>,
    blocks: Blocks<'a>,
}

impl Attention<'_> {
    /// `matrix` counts through the heads of all the items.
    fn head(&self, backend: Backend, matrix: usize) -> Head<'_> {
        let AttentionShape { heads, key_heads, queries, keys, .. } = self.shape;
        assert!(heads.is_multiple_of(key_heads), "heads must share keys evenly");
        let (item, head) = (matrix / heads, matrix % heads);
        let key_head = head / (heads / key_heads);
        let (tables, [items, own_heads, len]) = self.scoring.tables;
        let table = &tables[(item % items * own_heads + head % own_heads) * len..][..len];
        Head {
            attention: self,
            backend,
            place: [item, head],
            q: self.q.get(item, head),
            k: self.k.get(item, key_head),
            v: self.v.get(item, key_head),
            blocks: Blocks::new(table, [queries, keys]).expect("a table must cover the scores"),
        }
    }
}

impl Head<'_> {
    /// Some queries, times their scale.
    fn scaled_queries<'s>(&self, queries: Range<usize>, spare: &'s mut [f32]) -> &'s [f32] {
        let q = self.q.block(queries, 0..self.q.cols());
        let copy = &mut spare[..q.rows() * q.cols()];
        q.copy_to(self.backend, Tile::new(copy, q.shape(), q.cols()));
        dispatch!(self.backend, |_simd| scale(self.attention.query_scale, copy));
        copy
    }

    fn corner(&self, queries: &Range<usize>, keys: &Range<usize>) -> [usize; 4] {
        [self.place[0], self.place[1], queries.start, keys.start]
    }

    /// Turns the products of some queries and keys, whose rows follow each other, into their scores.
    fn finish_scores(&self, queries: &Range<usize>, keys: &Range<usize>, scores: &mut [f32]) {
        let Scoring { formula, masks, .. } = self.attention.scoring;
        let masks = masks.filter(|_| !self.blocks.is_plain(queries, keys));
        for map in formula.into_iter().chain(masks) {
            map.apply(&self.corner(queries, keys), keys.len(), scores, &[], &mut []);
        }
    }

    /// Writes the scores of the query `q`, whose number is `query`.
    fn score(&self, q: &[f32], query: usize, keys: Range<usize>, scores: &mut [f32]) {
        scores.fill(0.0);
        add_product(self.backend, q, self.k.block(keys.clone(), 0..q.len()).transposed(), scores);
        scale(self.attention.scale, scores);
        self.finish_scores(&(query..query + 1), &keys, scores);
    }

    /// The keys of a tile that can have any weight for some queries, if each has a key that is not masked. `norms`
    /// gives the product of the norms of those queries and of the keys.
    fn weighty_keys(
        &self,
        queries: &Range<usize>,
        tile: &Range<usize>,
        norms: impl FnOnce() -> f32,
    ) -> Range<usize> {
        let unfilled = self.blocks.needed(queries, tile, Kind::Filled);
        let strong = self.blocks.needed(queries, tile, Kind::Faint);
        // A low mask does not hide a score that is huge or NaN, but no score exceeds the two norms' product.
        let Attention { scoring, scale, .. } = self.attention;
        let may_skip = strong.len() < unfilled.len() && scoring.is_bounded && scale.abs() * norms() < MODEST;
        if may_skip { strong } else { unfilled }
    }

    /// Moves the start of some keys back to that of a panel of their tile.
    fn in_whole_panels(&self, keys: Range<usize>, tile: &Range<usize>) -> Range<usize> {
        if keys.is_empty() {
            return keys;
        }
        keys.start - (keys.start - tile.start) % self.backend.panel_width()..keys.end
    }
}

#[inline(always)]
fn scale(factor: f32, row: &mut [f32]) {
    for x in row {
        *x *= factor;
    }
}

fn norm(backend: Backend, values: &[f32]) -> f32 {
    dispatch!(backend, |simd| simd.dot(values, values)).sqrt()
}
