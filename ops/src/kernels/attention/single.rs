//! One query for each head, as in a decoder, where the time goes in reading the keys and the values.
//!
//! A task takes some of the keys through all the heads, a few positions at a time. So heads that share their keys read
//! them from memory once, and threads share a long context however few heads there are. The tasks' results are then merged.

use std::ops::Range;

use opweave::kernel::product::{Matrix, add_product};
use opweave::kernel::tiles::{Cpu, LINE, Parts, Tile, shares, steps};
use opweave::kernel::{Backend, Simd, dispatch};
use smallvec::SmallVec;

use super::forward::{Running, weigh};
use super::{Attention, AttentionShape, Head, Kind, scale};
use crate::kernels::add_to;

/// The keys or values of so many positions stay in the cache from one head to the next, while the following ones arrive.
const RUN: usize = 16;
const LEAST_KEYS: usize = 48;
/// It does not follow the threads, so that the result does not.
const TASKS: usize = 8;
/// A partial result is a [`Running`] and then what has been gathered.
const HEADER: usize = 3;
/// A score this far below the greatest has a weight of exactly zero.
const WEIGHTLESS: f32 = 104.0;

impl AttentionShape {
    /// Their number is a power of two, which threads share evenly.
    fn key_parts(&self) -> Parts {
        let count = self.most_parts().min(1 << (self.keys / LEAST_KEYS).max(1).ilog2());
        Parts::new(self.keys, LINE, self.keys.div_ceil(count).next_multiple_of(LINE))
    }

    fn most_parts(&self) -> usize {
        TASKS.div_ceil(self.batch.max(1))
    }

    /// The elements that all tasks' results take, or zero if this is not for one query.
    pub(crate) fn partials_len(&self) -> usize {
        let factors = [self.batch, self.most_parts(), self.heads, HEADER.saturating_add(self.value_depth)];
        factors.into_iter().fold(usize::from(self.queries == 1 && self.keys > 0), usize::saturating_mul)
    }

    /// A thread's memory for the queries, the scores and the sums of values of all the heads.
    pub(super) fn single_spare(&self) -> [usize; 3] {
        [self.depth, self.key_tiles().longest(), self.value_depth]
            .map(|len| len.next_multiple_of(LINE).saturating_mul(self.heads))
    }
}

/// One head's part in a task.
struct Reader<'a> {
    head: Head<'a>,
    sides: [Side<'a>; 2],
    running: Running,
    /// The keys of the tile that can have any weight.
    keys: Range<usize>,
    query: &'a [f32],
    /// One for each of those keys.
    scores: &'a mut [f32],
    /// Each tile is summed apart first, which keeps the rounding error of many keys small.
    sum: &'a mut [f32],
}

const KEYS: usize = 0;
const VALUES: usize = 1;

/// A head's keys or its values.
struct Side<'a> {
    own: Matrix<'a>,
    /// What it helps to fetch: that of its group or, since memory is far quicker in order, all that lie side by side.
    shared: Matrix<'a>,
    /// Its rows of each run of that.
    share: Range<usize>,
}

impl Side<'_> {
    /// Asks for its share of the first run of some positions.
    #[inline]
    fn prefetch(&self, positions: &Range<usize>) {
        let edge = |row: usize| positions.end.min(positions.start + row);
        self.shared.block(edge(self.share.start)..edge(self.share.end), 0..self.shared.cols()).prefetch();
    }
}

impl Attention<'_> {
    pub(super) fn run_single(
        &self,
        Cpu { backend, pool }: Cpu<'_>,
        (y, strides): (&mut [f32], [usize; 3]),
        mut statistics: Option<&mut [f32]>,
        [scratch, partials]: [&mut [f32]; 2],
    ) {
        let AttentionShape { batch, heads, value_depth, .. } = self.shape;
        let (parts, lens, row) = (self.shape.key_parts(), self.shape.single_spare(), HEADER + value_depth);
        let partials = &mut partials[..batch * parts.count() * heads * row];
        let tasks = partials.chunks_exact_mut(heads * row).enumerate();
        pool.for_each_with(shares(scratch, lens.iter().sum()), tasks, |spare, (task, partials)| {
            self.gather(backend, task / parts.count(), parts.part(task % parts.count()), partials, spare);
        });

        let (queries, scores) = scratch.split_at_mut(lens[0]);
        for matrix in 0..batch * heads {
            let (item, head) = (matrix / heads, matrix % heads);
            let own = (0..parts.count())
                .map(|part| &partials[((item * parts.count() + part) * heads + head) * row..][..row]);
            let y = &mut y[item * strides[0] + head * strides[1]..][..value_depth];
            let running = merge(own, y);
            let found = self.head(backend, matrix).finish(0, &running, y, [scores, queries]);
            statistics.iter_mut().for_each(|all| all[2 * matrix..][..2].copy_from_slice(&found));
        }
    }

    /// Writes a partial result for each head of an item.
    fn gather(
        &self,
        backend: Backend,
        item: usize,
        all: Range<usize>,
        partials: &mut [f32],
        mut spare: &mut [f32],
    ) {
        let AttentionShape { heads, key_heads, value_depth, .. } = self.shape;
        let mut spare = self
            .shape
            .single_spare()
            .map(|len| (spare.split_off_mut(..len).unwrap_or_default(), len / heads));
        let mut readers: SmallVec<[_; 16]> = SmallVec::new();
        for number in 0..heads {
            let [query, scores, sum] =
                spare.each_mut().map(|(rest, len)| rest.split_off_mut(..*len).unwrap_or_default());
            let head = self.head(backend, item * heads + number);
            let sides = [(self.k, head.k), (self.v, head.v)].map(|(all, own)| {
                let (shared, shares) =
                    all.side_by_side(item, key_heads).map_or((own, heads / key_heads), |all| (all, heads));
                let edge = |share: usize| RUN * share / shares;
                Side { own, shared, share: edge(number % shares)..edge(number % shares + 1) }
            });
            // The first keys arrive while the heads are made ready.
            sides[KEYS].prefetch(&all);
            let (query, sum) = (head.scaled_queries(0..1, query), &mut sum[..value_depth]);
            readers.push(Reader { head, sides, running: Running::START, keys: 0..0, query, scores, sum });
        }

        partials.fill(0.0);
        for tile in steps(all.clone(), self.shape.key_tiles().longest()) {
            readers.iter_mut().for_each(|reader| reader.begin(&tile));
            read(&mut readers, KEYS, (VALUES, None), Reader::add_scores);
            for (reader, partial) in readers.iter_mut().zip(partials.chunks_exact_mut(HEADER + value_depth)) {
                reader.weigh(&mut partial[HEADER..]);
            }
            read(&mut readers, VALUES, (KEYS, Some(tile.end..all.end)), Reader::add_values);
            for (reader, partial) in readers.iter().zip(partials.chunks_exact_mut(HEADER + value_depth)) {
                let Running { top, sum, has_skipped } = reader.running;
                partial[..HEADER].copy_from_slice(&[top, sum, f32::from(has_skipped)]);
                add_to(&mut partial[HEADER..], reader.sum);
            }
        }
    }
}

/// Lends each reader one of its sides a run at a time, with their place among its scores. `next` is the side that is
/// read afterwards, and its positions if they are others.
fn read<'a>(
    readers: &mut [Reader<'a>],
    side: usize,
    next: (usize, Option<Range<usize>>),
    take: impl Fn(&mut Reader<'a>, Matrix<'_>, Range<usize>),
) {
    let wanted = readers.iter().map(|reader| reader.keys.clone()).filter(|keys| !keys.is_empty());
    let Some(all) = wanted.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)) else { return };
    let next = (next.0, next.1.unwrap_or(all.clone()));
    for run in steps(all.clone(), RUN) {
        let (later_side, later) = if run.end < all.end { (side, run.end..all.end) } else { next.clone() };
        for reader in &mut *readers {
            reader.sides[later_side].prefetch(&later);
            let (matrix, Range { start, end }) = (reader.sides[side].own, reader.keys.clone());
            let own = run.start.max(start)..run.end.min(end);
            if !own.is_empty() {
                take(reader, matrix.block(own.clone(), 0..matrix.cols()), own.start - start..own.end - start);
            }
        }
    }
}

impl Reader<'_> {
    fn begin(&mut self, tile: &Range<usize>) {
        // The norm of the keys would take as long as their scores, so faint ones are not skipped.
        self.keys = self.head.blocks.needed(&(0..1), tile, Kind::Filled);
        self.running.has_skipped |=
            self.keys.len() < self.head.blocks.needed(&(0..1), tile, Kind::Hidden).len();
        self.scores[..self.keys.len()].fill(0.0);
        self.sum.fill(0.0);
    }

    fn add_scores(&mut self, keys: Matrix<'_>, place: Range<usize>) {
        add_product(self.head.backend, self.query, keys.transposed(), &mut self.scores[place]);
    }

    /// Turns the products into weights, and drops the last keys if they have none.
    fn weigh(&mut self, gathered: &mut [f32]) {
        let Self { head, running, keys, .. } = self;
        if Range::is_empty(keys) {
            return;
        }
        let scores = &mut self.scores[..keys.len()];
        dispatch!(head.backend, |_simd| scale(head.attention.scale, scores));
        head.finish_scores(&(0..1), keys, scores);
        let least = dispatch!(head.backend, |simd| simd.max(scores)).max(running.top) - WEIGHTLESS;
        keys.end -= scores.iter().rev().take_while(|&&score| score < least).count();
        let (live, depth) = (keys.len(), gathered.len());
        let (mut weights, mut gathered) =
            (Tile::new(scores, [1, live], live), Tile::new(gathered, [1, depth], depth));
        weigh(head.backend, &mut weights, std::slice::from_mut(running), &mut gathered);
    }

    fn add_values(&mut self, values: Matrix<'_>, place: Range<usize>) {
        add_product(self.head.backend, &self.scores[place], values, self.sum);
    }
}

/// Brings partial results to one scale, and adds them up.
fn merge<'a>(partials: impl Iterator<Item = &'a [f32]> + Clone, y: &mut [f32]) -> Running {
    let mut all = Running {
        top: partials.clone().fold(f32::NEG_INFINITY, |top, own| top.max(own[0])),
        ..Running::START
    };
    y.fill(0.0);
    for partial in partials {
        let fading = if partial[0] == all.top { 1.0 } else { (partial[0] - all.top).exp() };
        all.sum += fading * partial[1];
        all.has_skipped |= partial[2] != 0.0;
        y.iter_mut().zip(&partial[HEADER..]).for_each(|(y, own)| *y += fading * own);
    }
    all
}
