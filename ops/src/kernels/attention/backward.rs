//! The backward pass. It computes each strip of the weights again, from two numbers for each query.
//!
//! A task has one head, or one part of its keys, and adds up all that it writes in one order. Tasks share nothing
//! that they write, so each has its own gradient of the queries and of the operands, for the graph to sum.

use std::ops::Range;

use opweave::ir::TileMap;
use opweave::kernel::product::{Addend, Matrix, Panels, WIDEST_PANEL, multiply, pack_rows};
use opweave::kernel::tiles::{Cpu, LINE, Tile, scratch_for, shares, steps};
use opweave::kernel::{Backend, Simd, dispatch};
use smallvec::SmallVec;

use super::{Attention, AttentionShape, Head, Heads, Kind, MASKED, Statistics, careful, norm};
use crate::kernels::add_to;

/// Queries whose scores are held at once. Two products sum over them, so there are more than in the forward pass.
const STRIP: usize = 2 * super::STRIP;

pub(crate) struct Gradient<'a> {
    pub(crate) attention: Attention<'a>,
    /// `[queries, value_depth]`.
    pub(crate) dy: Heads<'a>,
    /// For each query of each head, the mean of its weights' gradients under those weights.
    pub(crate) levels: &'a [f32],
    /// As the forward pass wrote them. Without them, they are computed query by query.
    pub(crate) statistics: Option<&'a [f32]>,
    /// From the gradient of a score and the product that it came from, the gradients of that product and of the operands.
    pub(crate) slopes: Option<&'a TileMap<'a>>,
    /// How many parts the keys of a head are cut into.
    pub(crate) parts: usize,
}

/// The gradient of an operand: a matrix for each task, in which an axis of length 1 is summed over.
pub(crate) struct OperandGradient<'a> {
    pub(crate) data: &'a mut [f32],
    pub(crate) shape: [usize; 2],
}

struct Task<'a> {
    matrix: usize,
    tiles: Range<usize>,
    dq: &'a mut [f32],
    /// From the first key of the first tile on.
    dk: &'a mut [f32],
    dv: &'a mut [f32],
    operands: SmallVec<[OperandGradient<'a>; 2]>,
}

/// A thread's memory.
struct Spare<'a> {
    /// A tile of keys as columns and as rows, and its values as columns, all in panels.
    kt: &'a mut [f32],
    k: &'a mut [f32],
    vt: &'a mut [f32],
    /// The transposed gradients of those keys and values.
    dkt: &'a mut [f32],
    dvt: &'a mut [f32],
    /// A strip of queries, one of the output's gradient, and either of them transposed.
    q: &'a mut [f32],
    dy: &'a mut [f32],
    transposed: &'a mut [f32],
    /// The rest have the size of a strip of scores.
    products: &'a mut [f32],
    weights: &'a mut [f32],
    gradients: &'a mut [f32],
    panels: &'a mut [f32],
    /// One for each operand.
    results: &'a mut [f32],
}

impl AttentionShape {
    pub(crate) fn gradient_scratch_len(&self, threads: usize, operands: usize) -> usize {
        scratch_for(threads, self.gradient_spare(operands).iter().sum())
    }

    /// The lengths of the fields of a [`Spare`].
    fn gradient_spare(&self, operands: usize) -> [usize; 13] {
        let Self { depth, value_depth, .. } = *self;
        let keys = self.key_tiles().longest();
        let (scores, strip) = (STRIP * keys, STRIP.next_multiple_of(LINE));
        [
            keys * depth,
            keys * depth.next_multiple_of(WIDEST_PANEL),
            keys * value_depth,
            keys * depth,
            keys * value_depth,
            strip * depth,
            strip * value_depth,
            strip * depth.max(value_depth),
            scores,
            scores,
            scores,
            scores,
            scores * operands,
        ]
    }

    /// The keys in one of so many parts.
    pub(crate) fn part_of_keys(&self, part: usize, parts: usize) -> Range<usize> {
        let (tiles, own) = (self.key_tiles(), self.part_of_tiles(part, parts));
        tiles.part(own.start).start..tiles.part(own.end).start
    }

    fn part_of_tiles(&self, part: usize, parts: usize) -> Range<usize> {
        let count = self.key_tiles().count();
        count * part / parts..count * (part + 1) / parts
    }
}

fn take<'a>(rest: &mut &'a mut [f32], len: usize) -> &'a mut [f32] {
    rest.split_off_mut(..len).expect("the memory must hold every part")
}

impl Gradient<'_> {
    /// `dq` is `[batch, heads, parts, queries, depth]`. `dk` and `dv` have a matrix for each head of the queries.
    pub(crate) fn run<'a>(
        &self,
        cpu: Cpu<'_>,
        [mut dq, mut dk, mut dv]: [&'a mut [f32]; 3],
        mut operands: SmallVec<[OperandGradient<'a>; 2]>,
        scratch: &mut [f32],
    ) {
        let shape @ AttentionShape { batch, heads, queries, keys, depth, value_depth, .. } =
            self.attention.shape;
        if [batch, heads, queries, keys, value_depth].contains(&0) {
            for gradient in [dq, dk, dv].into_iter().chain(operands.into_iter().map(|operand| operand.data)) {
                gradient.fill(0.0);
            }
            return;
        }
        let Cpu { backend, pool } = cpu.for_work(&[batch, heads, queries, keys, depth + value_depth]);
        let lens = shape.gradient_spare(operands.len());
        let tasks = (0..batch * heads * self.parts).map(|task| {
            let part = task % self.parts;
            let own_keys = shape.part_of_keys(part, self.parts).len();
            let own = |all: &mut OperandGradient<'a>| OperandGradient {
                data: take(&mut all.data, all.shape[0] * all.shape[1]),
                shape: all.shape,
            };
            Task {
                matrix: task / self.parts,
                tiles: shape.part_of_tiles(part, self.parts),
                dq: take(&mut dq, queries * depth),
                dk: take(&mut dk, own_keys * depth),
                dv: take(&mut dv, own_keys * value_depth),
                operands: operands.iter_mut().map(own).collect(),
            }
        });
        pool.for_each_with(shares(scratch, lens.iter().sum()), tasks, |share, task| {
            let mut share = &mut **share;
            let [kt, k, vt, dkt, dvt, q, dy, transposed, products, weights, gradients, panels, results] =
                lens.map(|len| take(&mut share, len));
            let mut spare = Spare {
                kt,
                k,
                vt,
                dkt,
                dvt,
                q,
                dy,
                transposed,
                products,
                weights,
                gradients,
                panels,
                results,
            };
            self.run_task(backend, task, &mut spare);
        });
    }

    fn run_task(&self, backend: Backend, mut task: Task<'_>, spare: &mut Spare<'_>) {
        let shape @ AttentionShape { queries, depth, value_depth, .. } = self.attention.shape;
        let head = self.attention.head(backend, task.matrix);
        let computed: Vec<Statistics>;
        let statistics = match self.statistics {
            Some(all) => &all.as_chunks().0[task.matrix * queries..][..queries],
            None => {
                computed = (0..queries)
                    .map(|query| careful::statistics(&head, query, spare.weights, spare.q))
                    .collect();
                &computed
            }
        };
        task.dq.fill(0.0);
        for operand in &mut task.operands {
            operand.data.fill(0.0);
        }
        for tile in task.tiles.clone().map(|tile| shape.key_tiles().part(tile)) {
            spare.dkt.fill(0.0);
            spare.dvt.fill(0.0);
            self.run_tile(&head, &tile, statistics, &mut task, spare);
            for (transposed, rest, depth) in
                [(&*spare.dkt, &mut task.dk, depth), (&*spare.dvt, &mut task.dv, value_depth)]
            {
                let gradient = Tile::new(take(rest, tile.len() * depth), [tile.len(), depth], depth);
                Matrix::row_major(transposed, [depth, tile.len()]).transposed().copy_to(backend, gradient);
            }
        }
    }

    fn run_tile(
        &self,
        head: &Head<'_>,
        tile: &Range<usize>,
        statistics: &[Statistics],
        task: &mut Task<'_>,
        spare: &mut Spare<'_>,
    ) {
        let AttentionShape { queries, depth, value_depth, .. } = self.attention.shape;
        let backend = head.backend;
        let mut is_packed = false;
        let mut key_norm = None;
        for rows in steps(0..queries, STRIP) {
            let mut keys = head.blocks.needed(&rows, tile, Kind::Hidden);
            if keys.is_empty() {
                continue;
            }
            if !std::mem::replace(&mut is_packed, true) {
                let k = head.k.block(tile.clone(), 0..depth);
                pack_rows(backend, k.transposed(), 0, depth, spare.kt);
                pack_rows(backend, k, 0, tile.len(), spare.k);
                self.screen(
                    backend,
                    &mut spare.k[..tile.len() * depth.next_multiple_of(backend.panel_width())],
                );
                pack_rows(
                    backend,
                    head.v.block(tile.clone(), 0..value_depth).transposed(),
                    0,
                    value_depth,
                    spare.vt,
                );
            }
            let q = head.scaled_queries(rows.clone(), spare.q);
            let statistics = &statistics[rows.clone()];
            if statistics.iter().all(|&[top, _]| top > MASKED / 2.0) {
                let packed = &spare.kt[..tile.len().next_multiple_of(backend.panel_width()) * depth];
                let norms = || norm(backend, q) * *key_norm.get_or_insert_with(|| norm(backend, packed));
                keys = head.weighty_keys(&rows, tile, norms);
            }
            if !keys.is_empty() {
                let strip = Strip { head, keys: head.in_whole_panels(keys, tile), tile: tile.clone(), rows };
                self.weights(&strip, statistics, spare);
                self.score_gradients(&strip, task, spare);
                self.add_gradients(&strip, task, spare);
            }
        }
    }

    /// A hidden score has a gradient of zero, which must not meet a NaN. One that is seen has spoilt the gradients.
    fn screen(&self, backend: Backend, values: &mut [f32]) {
        if self.attention.scoring.masks.is_some() {
            dispatch!(backend, |_simd| {
                for value in values {
                    *value = if value.is_finite() { *value } else { 0.0 };
                }
            });
        }
    }

    /// Computes `weights` from `q`, and keeps the `products` if the slopes need them.
    fn weights(&self, strip: &Strip<'_>, statistics: &[Statistics], spare: &mut Spare<'_>) {
        let Strip { head, rows, keys, .. } = strip;
        let (backend, depth) = (head.backend, self.attention.shape.depth);
        let weights = &mut spare.weights[..strip.len()];
        let q = Matrix::row_major(spare.q, [rows.len(), depth]);
        multiply(
            backend,
            self.attention.scale,
            q,
            strip.columns(spare.kt, depth),
            Addend::Nothing,
            strip.tile(weights),
        );
        if self.slopes.is_some() {
            spare.products[..strip.len()].copy_from_slice(weights);
        }
        head.finish_scores(rows, keys, weights);
        dispatch!(backend, |simd| {
            for (row, &[top, factor]) in weights.chunks_exact_mut(keys.len()).zip(statistics) {
                if factor == 0.0 {
                    row.fill(0.0);
                } else {
                    simd.update(
                        row,
                        #[inline(always)]
                        |score| (score - top).exp() * factor,
                    );
                }
            }
        });
    }

    /// Computes the `gradients` of the products, and adds to those of the operands. It leaves the strip's `dy`.
    fn score_gradients(&self, strip: &Strip<'_>, task: &mut Task<'_>, spare: &mut Spare<'_>) {
        let Strip { head, rows, keys, .. } = strip;
        let AttentionShape { queries, value_depth, .. } = self.attention.shape;
        let (backend, shape) = (head.backend, [rows.len(), value_depth]);
        let dy = self.dy.get(head.place[0], head.place[1]).block(rows.clone(), 0..value_depth);
        dy.copy_to(backend, Tile::new(spare.dy, shape, value_depth));
        let gradients = &mut spare.gradients[..strip.len()];
        let vt = strip.columns(spare.vt, value_depth);
        multiply(
            backend,
            1.0,
            Matrix::row_major(spare.dy, shape),
            vt,
            Addend::Nothing,
            strip.tile(gradients),
        );

        let levels = &self.levels[task.matrix * queries..][rows.clone()];
        let weights = spare.weights.chunks_exact(keys.len());
        dispatch!(backend, |_simd| {
            for ((row, weights), level) in gradients.chunks_exact_mut(keys.len()).zip(weights).zip(levels) {
                for (gradient, &weight) in row.iter_mut().zip(weights) {
                    let excess = *gradient - level;
                    *gradient = if (weight == 0.0) | (excess == 0.0) { 0.0 } else { excess * weight };
                }
            }
        });

        let Some(slopes) = self.slopes else { return };
        let mut results: SmallVec<[_; 2]> = spare.results.chunks_exact_mut(spare.products.len()).collect();
        slopes.apply(&head.corner(rows, keys), keys.len(), gradients, &[spare.products], &mut results);
        for (operand, result) in task.operands.iter_mut().zip(results) {
            operand.add(backend, strip, result);
        }
    }

    fn add_gradients(&self, strip: &Strip<'_>, task: &mut Task<'_>, spare: &mut Spare<'_>) {
        let Strip { head, rows, keys, tile } = strip;
        let Attention { shape: AttentionShape { depth, value_depth, .. }, scale, query_scale, .. } =
            self.attention;
        let (backend, width) = (head.backend, head.backend.panel_width());
        let skipped = keys.start - tile.start;

        let gradients = Matrix::row_major(spare.gradients, [rows.len(), keys.len()]);
        let k = Panels::new(spare.k, tile.len() * width).skip(skipped * width);
        let dq = Tile::new(&mut task.dq[rows.start * depth..], [rows.len(), depth], depth);
        multiply(backend, scale * query_scale, gradients, k, Addend::Output, dq);

        // The other two are found transposed, which spares transposing a strip of scores.
        self.screen(backend, &mut spare.q[..rows.len() * depth]);
        for (left, depth, scores, factor, sums) in [
            (&*spare.q, depth, &*spare.gradients, scale, &mut *spare.dkt),
            (&*spare.dy, value_depth, &*spare.weights, 1.0, &mut *spare.dvt),
        ] {
            let shape = [depth, rows.len()];
            let transposed = Matrix::row_major(left, [rows.len(), depth]).transposed();
            transposed.copy_to(backend, Tile::new(spare.transposed, shape, rows.len()));
            pack_rows(
                backend,
                Matrix::row_major(scores, [rows.len(), keys.len()]),
                0,
                rows.len(),
                spare.panels,
            );
            let mut sums = Tile::new(sums, [depth, tile.len()], tile.len());
            let sums = sums.block(0..depth, skipped..skipped + keys.len());
            let scores = Panels::new(spare.panels, rows.len() * width);
            multiply(
                backend,
                factor,
                Matrix::row_major(spare.transposed, shape),
                scores,
                Addend::Output,
                sums,
            );
        }
    }
}

/// The scores of some queries with some keys of a tile.
struct Strip<'a> {
    head: &'a Head<'a>,
    rows: Range<usize>,
    keys: Range<usize>,
    tile: Range<usize>,
}

impl Strip<'_> {
    fn len(&self) -> usize {
        self.rows.len() * self.keys.len()
    }

    fn tile<'s>(&self, scores: &'s mut [f32]) -> Tile<'s> {
        Tile::new(scores, [self.rows.len(), self.keys.len()], self.keys.len())
    }

    /// Its part of panels of this depth that have a column for each key of the tile.
    fn columns<'s>(&self, packed: &'s [f32], depth: usize) -> Panels<'s> {
        Panels::new(packed, depth * self.head.backend.panel_width())
            .skip((self.keys.start - self.tile.start) * depth)
    }
}

impl OperandGradient<'_> {
    fn add(&mut self, backend: Backend, strip: &Strip<'_>, gradients: &[f32]) {
        let [height, width] = self.shape;
        dispatch!(backend, |simd| {
            for (query, row) in strip.rows.clone().zip(gradients.chunks_exact(strip.keys.len())) {
                let sums = &mut self.data[query % height * width..][..width];
                match sums {
                    [sum] => *sum += simd.sum(row),
                    _ => add_to(&mut sums[strip.keys.clone()], row),
                }
            }
        });
    }
}
