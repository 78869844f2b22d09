//! Attention that holds only a strip of the scores at a time.
//!
//! Keys are taken a tile at a time. Each query keeps the greatest score and the sum of the weights
//! so far, and rescales what it has gathered when the greatest score rises.

#[cfg(test)]
mod tests;

use std::ops::Range;

use super::cpu::{Cpu, LINE, Split, scratch_for, shares};
use super::gemm::micro::{Addend, TILE_ROWS, multiply};
use super::gemm::pack::{Panels, WIDEST_PANEL, pack_rows};
use super::gemm::vector::add_product;
use super::matrix::Matrix;
use super::rows::{exp_below, maximum, scale};
use super::simd::{Backend, Simd, dispatch};
use super::tile::{Tile, Tiling};

/// The most queries in a task. They share the packing of the keys and values.
const MOST_QUERIES: usize = 43 * TILE_ROWS;
/// Queries whose scores are held at once.
const STRIP: usize = 4 * TILE_ROWS;
const MOST_KEYS: usize = 256;
/// The most elements in a packed tile of keys or of values, unless the heads are very wide.
const PACKED_TILE: usize = 16 * 1024;
/// A key whose mask is this low has no weight beside one whose mask is higher.
const MASKED: f32 = -1e30;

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
    pub(crate) fn scratch_len(&self, threads: usize) -> usize {
        scratch_for(threads, self.spare().iter().sum())
    }

    fn key_tiles(&self) -> Split {
        Split::new(
            self.keys,
            WIDEST_PANEL,
            MOST_KEYS.min(PACKED_TILE / self.depth.max(self.value_depth).max(1)),
        )
    }

    /// A thread's memory for packed keys, packed values, scores and queries.
    fn spare(&self) -> [usize; 4] {
        let keys = self.key_tiles().longest();
        [
            keys * self.depth,
            keys * self.value_depth.next_multiple_of(WIDEST_PANEL),
            STRIP * keys,
            STRIP * self.depth,
        ]
    }
}

/// `softmax(scale * q * kᵀ + mask) * v`, for each head.
#[derive(Clone, Copy)]
pub(crate) struct Attention<'a> {
    pub(crate) shape: AttentionShape,
    /// `[queries, depth]`.
    pub(crate) q: Heads<'a>,
    /// `[keys, depth]`.
    pub(crate) k: Heads<'a>,
    /// `[keys, value_depth]`.
    pub(crate) v: Heads<'a>,
    /// `[queries, keys]`. Keys that it removes from the end of a tile, for a whole strip, are not read.
    pub(crate) mask: Option<Heads<'a>>,
    /// If given, query `i` sees only the keys up to `i` plus this.
    pub(crate) causal: Option<isize>,
    pub(crate) scale: f32,
    /// Whether a query whose every score is minus infinity gives zeros, rather than NaN.
    pub(crate) zero_if_all_masked: bool,
}

/// A query's softmax so far.
#[derive(Clone, Copy)]
struct Running {
    top: f32,
    sum: f32,
}

impl Attention<'_> {
    /// Writes rows of `value_depth` elements. `strides` are those of `y` by item, head and query.
    pub(crate) fn run(&self, cpu: Cpu<'_>, y: &mut [f32], strides: [usize; 3], scratch: &mut [f32]) {
        let AttentionShape { batch, heads, key_heads, queries, keys, depth, value_depth } = self.shape;
        if [batch, heads, queries, value_depth].contains(&0) {
            return;
        }
        assert!(heads.is_multiple_of(key_heads), "heads must share keys evenly");
        let Cpu { backend, pool, .. } =
            cpu.for_work(&[batch, heads, queries.max(TILE_ROWS), keys, depth + value_depth]);
        let mut blocks = Split::new(queries, TILE_ROWS, MOST_QUERIES);
        while batch * heads * blocks.parts() < 4 * (pool.threads() - 1)
            && let Some(finer) = blocks.finer(STRIP)
        {
            blocks = finer;
        }

        let cols = Split::new(value_depth, 1, value_depth);
        let tiling = Tiling { matrices: [batch, heads], rows: blocks, cols, shares_rows: true };
        let spare = shares(scratch, self.shape.spare().iter().sum());
        tiling.for_each(pool, (y, strides), spare, |spare, _, block, y| {
            self.attend(backend, block.matrix / heads, block.matrix % heads, block.rows, y, spare);
        });
    }

    fn attend(
        &self,
        backend: Backend,
        item: usize,
        head: usize,
        queries: Range<usize>,
        mut y: Tile<'_>,
        mut spare: &mut [f32],
    ) {
        let AttentionShape { heads, key_heads, depth, value_depth, .. } = self.shape;
        let key_head = head / (heads / key_heads);
        let (q, k, v) = (self.q.get(item, head), self.k.get(item, key_head), self.v.get(item, key_head));
        let mask = self.mask.map(|mask| mask.get(item, head));
        let [key_spare, value_spare, scores, query_spare] =
            self.shape.spare().map(|len| spare.split_off_mut(..len).expect("the share holds these parts"));
        let mut running = [Running { top: f32::NEG_INFINITY, sum: 0.0 }; MOST_QUERIES];
        y.rows().for_each(|row| row.fill(0.0));

        for keys in self.shape.key_tiles().iter() {
            let (k, v) =
                (k.block(keys.clone(), 0..depth).transposed(), v.block(keys.clone(), 0..value_depth));
            let (stride, mut packed) = (keys.len().next_multiple_of(LINE), false);
            for strip in Split::new(queries.len(), TILE_ROWS, STRIP).iter() {
                let rows = queries.start + strip.start..queries.start + strip.end;
                let (q, running) = (q.block(rows.clone(), 0..depth), &mut running[strip.clone()]);
                let mut tile = Tile::new(scores, [rows.len(), keys.len()], stride);
                let (live, addend) =
                    self.start_scores(backend, mask, [rows, keys.clone()], running, &mut tile);
                if live == 0 {
                    continue;
                }
                let (mut tile, mut y) = (tile.block(0..q.rows(), 0..live), y.block(strip, 0..value_depth));

                // One query reads each key and value once, so packing them would not pay.
                if queries.len() == 1 {
                    let (query, scores) = (&mut query_spare[..depth], &mut scores[..live]);
                    q.copy_to(backend, Tile::new(query, [1, depth], depth));
                    if matches!(addend, Addend::Nothing) {
                        scores.fill(0.0);
                    }
                    add_product(backend, self.scale, query, k.block(0..depth, 0..live), scores);
                    weigh(backend, &mut Tile::new(scores, [1, live], live), running, &mut y);
                    y.rows()
                        .for_each(|y| add_product(backend, 1.0, scores, v.block(0..live, 0..value_depth), y));
                    continue;
                }

                if !std::mem::replace(&mut packed, true) {
                    pack_rows(backend, k, 0, depth, key_spare);
                    pack_rows(backend, v, 0, keys.len(), value_spare);
                }
                let (q, width) = (q.as_f32_rows(backend, query_spare), backend.panel_width());
                let (k, v) =
                    (Panels::new(key_spare, depth * width), Panels::new(value_spare, keys.len() * width));
                multiply(backend, self.scale, q, k, addend, tile.block(0..q.rows(), 0..live));
                weigh(backend, &mut tile, running, &mut y);
                multiply(
                    backend,
                    1.0,
                    Matrix::new(scores, [q.rows(), live], [stride, 1]),
                    v,
                    Addend::Output,
                    y,
                );
            }
        }

        // With no keys at all, the output is an empty sum.
        let zero_if_weightless = self.zero_if_all_masked || self.shape.keys == 0;
        dispatch!(backend, |_simd| {
            for (row, Running { sum, .. }) in y.rows().zip(running) {
                scale(if sum == 0.0 && zero_if_weightless { 0.0 } else { 1.0 / sum }, row);
            }
        });
    }

    /// Writes the masks, if any, into `scores`. Returns how many of the keys can matter, and what
    /// their products are to be added to.
    fn start_scores(
        &self,
        backend: Backend,
        mask: Option<Matrix<'_>>,
        [queries, keys]: [Range<usize>; 2],
        running: &[Running],
        scores: &mut Tile<'_>,
    ) -> (usize, Addend<'static>) {
        let visible = |query: usize| match self.causal {
            Some(offset) => {
                (query + 1).saturating_add_signed(offset).saturating_sub(keys.start).min(keys.len())
            }
            None => keys.len(),
        };
        let (fewest, most) = (visible(queries.start), visible(queries.end - 1));
        if most == 0 || mask.is_none() && fewest == most {
            return (most, Addend::Nothing);
        }
        let mut scores = scores.block(0..queries.len(), 0..most);
        match mask {
            Some(mask) => mask
                .block(queries.clone(), keys.start..keys.start + most)
                .copy_to(backend, scores.block(0..queries.len(), 0..most)),
            None => scores.rows().for_each(|row| row.fill(0.0)),
        }
        let mut live = 0;
        for ((row, query), running) in scores.rows().zip(queries).zip(running) {
            row[visible(query)..].fill(f32::NEG_INFINITY);
            // A finite mask on every key cancels out, so a query that has met no other keeps them all.
            let needed = live_len(row);
            live = live.max(if needed == 0 && running.top <= MASKED / 2.0 { most } else { needed });
        }
        (live, Addend::Output)
    }
}

/// The length of a row of the mask without the runs at its end that are wholly masked.
fn live_len(mask: &[f32]) -> usize {
    let masked = |run: &[f32]| run.iter().fold(true, |all, &mask| all & (mask <= MASKED));
    mask.chunks(LINE).rposition(|run| !masked(run)).map_or(0, |run| mask.len().min((run + 1) * LINE))
}

/// Turns scores into weights, and brings what `y` has gathered to the same scale.
fn weigh(backend: Backend, scores: &mut Tile<'_>, running: &mut [Running], y: &mut Tile<'_>) {
    dispatch!(backend, |simd| {
        // Two passes, so that one row's maximum is not awaited before the next is begun.
        for ((scores, running), y) in scores.rows().zip(&mut *running).zip(y.rows()) {
            let top = maximum(simd, scores);
            if top > running.top {
                if running.sum != 0.0 {
                    let fading = (running.top - top).exp();
                    running.sum *= fading;
                    scale(fading, y);
                }
                running.top = top;
            }
        }
        for (scores, running) in scores.rows().zip(&mut *running) {
            running.sum += exp_below(simd, running.top.max(f32::MIN), scores);
        }
    });
}
