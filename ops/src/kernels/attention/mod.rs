//! Attention that holds only a strip of the scores at a time.
//!
//! Keys are taken a tile at a time. Each query keeps the greatest score and the sum of the weights
//! so far, and rescales what it has gathered when the greatest score rises. That can overflow, and lets a
//! NaN in from a value that has no weight. So a query whose result is not finite is done again by [`careful`].

mod careful;
mod masks;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub(crate) use masks::{Flags, Masks};
use opweave::kernel::product::{
    Addend, Matrix, Panels, TILE_ROWS, WIDEST_PANEL, add_product, multiply, pack_rows,
};
use opweave::kernel::tiles::{Cpu, LINE, Parts, Tile, Tiling, scratch_for, shares};
use opweave::kernel::{Backend, Simd, dispatch};
use opweave::prelude::Attr;

use super::add_to;

/// The most queries in a task. They share the packing of the keys and values.
const MOST_QUERIES: usize = 43 * TILE_ROWS;
/// Queries whose scores are held at once.
const STRIP: usize = 4 * TILE_ROWS;
const MOST_KEYS: usize = 256;
/// The most elements in a packed tile of keys or of values, unless the heads are very wide.
const PACKED_TILE: usize = 16 * 1024;
/// A key whose mask is this low has no weight beside one whose mask is higher, if no score passes [`MODEST`].
const MASKED: f32 = -1e30;
const MODEST: f32 = 1e18;
/// A score this far below the greatest has a weight of exactly zero.
const WEIGHTLESS: f32 = 104.0;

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

    fn key_tiles(&self) -> Parts {
        Parts::new(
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

/// Which queries give zeros in place of NaN.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cleared {
    None,
    /// Those that the masks hide from every key.
    Masked,
    /// All whose weights are NaN, for whatever reason.
    Undefined,
}

/// `softmax(masks(scale * ((query_scale * q) * kᵀ))) * v`, for each head. A value whose weight is zero is left out.
#[derive(Clone, Copy)]
pub(crate) struct Attention<'a> {
    pub(crate) shape: AttentionShape,
    /// `[queries, depth]`.
    pub(crate) q: Heads<'a>,
    /// `[keys, depth]`.
    pub(crate) k: Heads<'a>,
    /// `[keys, value_depth]`.
    pub(crate) v: Heads<'a>,
    pub(crate) masks: Masks<'a>,
    pub(crate) query_scale: f32,
    pub(crate) scale: f32,
    pub(crate) cleared: Cleared,
}

/// One head of one item.
struct Head<'a> {
    attention: &'a Attention<'a>,
    backend: Backend,
    q: Matrix<'a>,
    k: Matrix<'a>,
    v: Matrix<'a>,
    masks: Masks<'a>,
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
        let Cpu { backend, pool } =
            cpu.for_work(&[batch, heads, queries.max(TILE_ROWS), keys, depth + value_depth]);
        let mut blocks = Parts::new(queries, TILE_ROWS, MOST_QUERIES);
        while batch * heads * blocks.count() < 4 * (pool.threads() - 1)
            && let Some(finer) = blocks.finer(STRIP)
        {
            blocks = finer;
        }

        let cols = Parts::new(value_depth, 1, value_depth);
        let tiling = Tiling { matrices: [batch, heads], rows: blocks, cols, shares_rows: true };
        let spare = shares(scratch, self.shape.spare().iter().sum());
        tiling.for_each(pool, (y, strides), spare, |spare, _, block, y| {
            let item = block.matrix / heads;
            let head = block.matrix % heads;
            let key_head = head / (heads / key_heads);
            let head = Head {
                attention: self,
                backend,
                q: self.q.get(item, head),
                k: self.k.get(item, key_head),
                v: self.v.get(item, key_head),
                masks: self.masks.of_head(item, head),
            };
            head.attend(block.rows, y, spare);
        });
    }
}

impl Head<'_> {
    fn attend(&self, queries: Range<usize>, mut y: Tile<'_>, mut spare: &mut [f32]) {
        let shape = self.attention.shape;
        let [key_spare, value_spare, scores, query_spare] =
            shape.spare().map(|len| spare.split_off_mut(..len).expect("the share holds these parts"));
        y.rows().for_each(|row| row.fill(0.0));
        // With no keys at all, the output is an empty sum.
        if shape.keys == 0 {
            return;
        }
        let mut running = [Running { top: f32::NEG_INFINITY, sum: 0.0 }; MOST_QUERIES];
        for keys in shape.key_tiles().iter() {
            // One query reads each key and value once, so packing them would not pay.
            if queries.len() == 1 {
                let spare = [&mut *value_spare, scores, query_spare];
                self.gather_one(queries.start, keys, &mut running[..1], &mut y, spare);
            } else {
                let spare = [&mut *key_spare, value_spare, scores, query_spare];
                self.gather_many(queries.clone(), keys, &mut running, &mut y, spare);
            }
        }
        dispatch!(self.backend, |_simd| {
            for ((row, running), query) in y.rows().zip(&running).zip(queries) {
                scale(1.0 / running.sum, row);
                if !row.iter().fold(true, |all, y| all & y.is_finite()) {
                    careful::attend(self, query, row, scores, query_spare);
                }
            }
        });
    }

    /// Some queries, times their scale.
    fn scaled_queries<'s>(&self, queries: Range<usize>, spare: &'s mut [f32]) -> &'s [f32] {
        let q = self.q.block(queries, 0..self.q.cols());
        let copy = &mut spare[..q.rows() * q.cols()];
        q.copy_to(self.backend, Tile::new(copy, q.shape(), q.cols()));
        dispatch!(self.backend, |_simd| scale(self.attention.query_scale, copy));
        copy
    }

    /// Writes the masked scores of the query `q`, whose number is `query`.
    fn score(&self, q: &[f32], query: usize, keys: Range<usize>, scores: &mut [f32]) {
        scores.fill(0.0);
        add_product(self.backend, q, self.k.block(keys.clone(), 0..q.len()).transposed(), scores);
        scale(self.attention.scale, scores);
        self.masks.apply(self.backend, query, keys.start, scores);
    }

    /// Adds a tile of keys to what one query has gathered.
    fn gather_one(
        &self,
        query: usize,
        keys: Range<usize>,
        running: &mut [Running],
        y: &mut Tile<'_>,
        [value_spare, scores, query_spare]: [&mut [f32]; 3],
    ) {
        let backend = self.backend;
        let scores = &mut scores[..self.masks.reach(query..query + 1, keys.clone())];
        if scores.is_empty() {
            return;
        }
        let q = self.scaled_queries(query..query + 1, query_spare);
        self.score(q, query, keys.start..keys.start + scores.len(), scores);

        let least = dispatch!(backend, |simd| simd.max(scores)).max(running[0].top) - WEIGHTLESS;
        let live = scores.len() - scores.iter().rev().take_while(|&&score| score < least).count();
        let weights = &mut scores[..live];
        weigh(backend, &mut Tile::new(weights, [1, live], live), running, y);
        // Each tile is summed apart first, which keeps the rounding error of many keys small.
        let sum = &mut value_spare[..self.v.cols()];
        sum.fill(0.0);
        add_product(backend, weights, self.v.block(keys.start..keys.start + live, 0..sum.len()), sum);
        for row in y.rows() {
            add_to(row, sum);
        }
    }

    /// Adds a tile of keys to what each query has gathered.
    fn gather_many(
        &self,
        queries: Range<usize>,
        keys: Range<usize>,
        running: &mut [Running],
        y: &mut Tile<'_>,
        [key_spare, value_spare, scores, query_spare]: [&mut [f32]; 4],
    ) {
        let Self { attention, backend, masks, .. } = *self;
        let AttentionShape { depth, value_depth, .. } = attention.shape;
        let width = backend.panel_width();
        let stride = keys.len().next_multiple_of(LINE);
        let mut is_packed = false;
        let mut key_norm = None;
        for strip in Parts::new(queries.len(), TILE_ROWS, STRIP).iter() {
            let rows = queries.start + strip.start..queries.start + strip.end;
            let running = &mut running[strip.clone()];
            let mut live = masks.reach(rows.clone(), keys.clone());
            if live == 0 {
                continue;
            }
            if !is_packed {
                pack_rows(backend, self.k.block(keys.clone(), 0..depth).transposed(), 0, depth, key_spare);
                pack_rows(backend, self.v.block(keys.clone(), 0..value_depth), 0, keys.len(), value_spare);
                is_packed = true;
            }
            let q = self.scaled_queries(rows.clone(), query_spare);
            let mut tile = Tile::new(scores, [rows.len(), live], stride);
            if masks.has_amounts() {
                masks.write(backend, rows.start, keys.start, &mut tile);
                let needed = needed_keys(&mut tile, running);
                // A low mask does not hide a score that is huge or NaN, but no score exceeds the two norms' product.
                if needed < live {
                    let packed = &key_spare[..keys.len().next_multiple_of(width) * depth];
                    let key_norm = *key_norm.get_or_insert_with(|| norm(backend, packed));
                    if attention.scale.abs() * norm(backend, q) * key_norm < MODEST {
                        live = needed;
                    }
                }
            }
            if live == 0 {
                continue;
            }

            let mut tile = tile.block(0..rows.len(), 0..live);
            let addend = if masks.is_one_addend() { Addend::Output } else { Addend::Nothing };
            let q = Matrix::row_major(q, [rows.len(), depth]);
            let k = Panels::new(key_spare, depth * width);
            multiply(backend, attention.scale, q, k, addend, tile.block(0..rows.len(), 0..live));
            for (row, query) in tile.rows().zip(rows.clone()) {
                if masks.is_one_addend() {
                    masks.hide_later_keys(query, keys.start, row);
                } else {
                    masks.apply(backend, query, keys.start, row);
                }
            }
            let mut y = y.block(strip, 0..value_depth);
            weigh(backend, &mut tile, running, &mut y);
            let weights = Matrix::new(scores, [rows.len(), live], [stride, 1]);
            multiply(backend, 1.0, weights, Panels::new(value_spare, keys.len() * width), Addend::Output, y);
        }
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

/// How many of the first keys can have any weight, given modest scores and what the masks make of zeros.
fn needed_keys(masks: &mut Tile<'_>, running: &[Running]) -> usize {
    let mut most = 0;
    for (row, running) in masks.rows().zip(running) {
        let needed = live_len(row);
        // A finite mask on every key cancels out, so a query that has met no other keeps them all.
        most = most.max(if needed == 0 && running.top <= MASKED / 2.0 { row.len() } else { needed });
    }
    most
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
            let top = simd.max(scores);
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
            let top = running.top.max(f32::MIN);
            running.sum += simd.update_and_sum(
                scores,
                #[inline(always)]
                |score| (score - top).exp(),
            );
        }
    });
}
