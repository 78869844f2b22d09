//! The forward pass.
//!
//! Keys are taken a tile at a time. Each query keeps the greatest score and the sum of the weights
//! so far, and rescales what it has gathered when the greatest score rises. That can overflow, and lets a
//! NaN in from a value that has no weight. So a query whose result is not finite is done again by [`careful`].

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use opweave::kernel::product::{Addend, Matrix, Panels, TILE_ROWS, WIDEST_PANEL, multiply, pack_rows};
use opweave::kernel::tiles::{Cpu, Parts, Tile, Tiling, scratch_for, shares, steps};
use opweave::kernel::{Backend, Simd, dispatch};

use super::{Attention, AttentionShape, Head, Kind, MASKED, STRIP, Statistics, careful, norm, scale};

/// The most queries in a task. They share the packing of the keys and values.
const MOST_QUERIES: usize = 11 * STRIP;

impl AttentionShape {
    pub(crate) fn scratch_len(&self, threads: usize) -> usize {
        let each: &[usize] = if self.partials_len() > 0 { &self.single_spare() } else { &self.spare() };
        scratch_for(threads, each.iter().copied().fold(0, usize::saturating_add))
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

/// A query's softmax so far.
#[derive(Clone, Copy)]
pub(super) struct Running {
    pub top: f32,
    pub sum: f32,
    /// Whether keys were left out whose scores are very low, but not minus infinity.
    pub has_skipped: bool,
}

impl Running {
    pub(super) const START: Self = Self { top: f32::NEG_INFINITY, sum: 0.0, has_skipped: false };
}

impl Attention<'_> {
    /// Writes rows of `value_depth` elements. `strides` are those of `y` by item, head and query. `statistics` gets two
    /// numbers for each query of each head, for the backward pass.
    pub(crate) fn run(
        &self,
        cpu: Cpu<'_>,
        y: &mut [f32],
        strides: [usize; 3],
        statistics: Option<&mut [f32]>,
        [scratch, partials]: [&mut [f32]; 2],
    ) {
        let AttentionShape { batch, heads, queries, keys, depth, value_depth, .. } = self.shape;
        if [batch, heads, queries, value_depth].contains(&0) {
            return;
        }
        let cpu @ Cpu { backend, pool } =
            cpu.for_work(&[batch, heads, queries.max(TILE_ROWS), keys, depth + value_depth]);
        if self.shape.partials_len() > 0 {
            return self.run_single(cpu, (y, strides), statistics, [scratch, partials]);
        }
        let mut blocks = Parts::new(queries, STRIP, MOST_QUERIES);
        while batch * heads * blocks.count() < 4 * (pool.threads() - 1)
            && let Some(finer) = blocks.finer(STRIP)
        {
            blocks = finer;
        }

        let cols = Parts::new(value_depth, 1, value_depth);
        let tiling = Tiling { matrices: [batch, heads], rows: blocks, cols, shares_rows: true };
        let spare = shares(scratch, self.shape.spare().iter().sum());
        let statistics = statistics.map(|all| Mutex::new(all.as_chunks_mut().0));
        tiling.for_each(pool, (y, strides), spare, |spare, _, block, y| {
            let own = &mut [[0.0; 2]; MOST_QUERIES][..block.rows.len()];
            self.head(backend, block.matrix).attend(block.rows.clone(), y, own, spare);
            if let Some(all) = &statistics {
                let mut all = all.lock().unwrap_or_else(PoisonError::into_inner);
                all[block.matrix * queries..][block.rows].copy_from_slice(own);
            }
        });
    }
}

impl Head<'_> {
    fn attend(
        &self,
        queries: Range<usize>,
        mut y: Tile<'_>,
        statistics: &mut [Statistics],
        mut spare: &mut [f32],
    ) {
        let shape = self.attention.shape;
        let [key_spare, value_spare, scores, query_spare] =
            shape.spare().map(|len| spare.split_off_mut(..len).expect("the share holds these parts"));
        y.rows().for_each(|row| row.fill(0.0));
        // With no keys at all, the output is an empty sum.
        if shape.keys == 0 {
            return;
        }
        let mut running = [Running::START; MOST_QUERIES];
        for keys in shape.key_tiles().iter() {
            let spare = [&mut *key_spare, value_spare, scores, query_spare];
            self.gather(queries.clone(), keys, &mut running, &mut y, spare);
        }
        dispatch!(self.backend, |_simd| {
            for (((row, running), query), statistics) in y.rows().zip(&running).zip(queries).zip(statistics) {
                *statistics = self.finish(query, running, row, [scores, query_spare]);
            }
        });
    }

    /// Normalises what a query has gathered.
    #[inline(always)]
    pub(super) fn finish(
        &self,
        query: usize,
        running: &Running,
        row: &mut [f32],
        [scores, query_spare]: [&mut [f32]; 2],
    ) -> Statistics {
        scale(1.0 / running.sum, row);
        let skipped_too_much = running.has_skipped && running.top <= MASKED / 2.0;
        if skipped_too_much || !row.iter().fold(true, |all, y| all & y.is_finite()) {
            return careful::attend(self, query, row, scores, query_spare);
        }
        [running.top, 1.0 / running.sum]
    }

    /// Adds a tile of keys to what each query has gathered.
    fn gather(
        &self,
        queries: Range<usize>,
        tile: Range<usize>,
        running: &mut [Running],
        y: &mut Tile<'_>,
        [key_spare, value_spare, scores, query_spare]: [&mut [f32]; 4],
    ) {
        let Self { attention, backend, .. } = *self;
        let AttentionShape { depth, value_depth, .. } = attention.shape;
        let width = backend.panel_width();
        let (mut has_keys, mut has_values) = (false, false);
        let mut key_norm = None;
        for rows in steps(queries.clone(), STRIP) {
            let strip = rows.start - queries.start..rows.end - queries.start;
            let visible = self.blocks.needed(&rows, &tile, Kind::Hidden);
            if visible.is_empty() {
                continue;
            }
            if !std::mem::replace(&mut has_keys, true) {
                pack_rows(backend, self.k.block(tile.clone(), 0..depth).transposed(), 0, depth, key_spare);
            }
            let packed = &key_spare[..tile.len().next_multiple_of(width) * depth];
            let q = self.scaled_queries(rows.clone(), query_spare);
            let norms = || norm(backend, q) * *key_norm.get_or_insert_with(|| norm(backend, packed));
            let keys = self.weighty_keys(&rows, &tile, norms);
            let running = &mut running[strip.clone()];
            for running in &mut *running {
                running.has_skipped |= keys.len() < visible.len();
            }
            if keys.is_empty() {
                continue;
            }
            if !std::mem::replace(&mut has_values, true) {
                pack_rows(backend, self.v.block(tile.clone(), 0..value_depth), 0, tile.len(), value_spare);
            }

            let keys = self.in_whole_panels(keys, &tile);
            let (shape, skipped) = ([rows.len(), keys.len()], keys.start - tile.start);
            let scores = &mut scores[..rows.len() * keys.len()];
            let q = Matrix::row_major(q, [rows.len(), depth]);
            let k = Panels::new(packed, depth * width).skip(skipped * depth);
            multiply(backend, attention.scale, q, k, Addend::Nothing, Tile::new(scores, shape, keys.len()));
            self.finish_scores(&rows, &keys, scores);
            let mut y = y.block(strip, 0..value_depth);
            weigh(backend, &mut Tile::new(scores, shape, keys.len()), running, &mut y);
            let v = Panels::new(value_spare, tile.len() * width).skip(skipped * width);
            multiply(backend, 1.0, Matrix::row_major(scores, shape), v, Addend::Output, y);
        }
    }
}

/// Turns scores into weights, and brings what `y` has gathered to the same scale.
pub(super) fn weigh(backend: Backend, scores: &mut Tile<'_>, running: &mut [Running], y: &mut Tile<'_>) {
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
