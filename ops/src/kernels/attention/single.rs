//! One query for each head, as in a decoder, where the time goes in reading the keys and the values.
//!
//! A task takes some of the keys through all the heads, a tile at a time. So heads that share their keys read them from
//! memory once, and threads share a long context however few heads there are. The tasks' results are then merged.

use std::ops::Range;

use opweave::kernel::product::Matrix;
use opweave::kernel::tiles::{Cpu, LINE, Parts, Tile, shares, steps};
use smallvec::SmallVec;

use super::forward::Running;
use super::{Attention, AttentionShape};

/// The keys and values of so many positions stay in the cache from one head to the next.
const TILE: usize = 64;
const LEAST_KEYS: usize = 64;
/// It does not follow the threads, so that the result does not.
const TASKS: usize = 8;
/// A partial result is a [`Running`] and then what has been gathered.
const HEADER: usize = 3;

impl AttentionShape {
    fn key_parts(&self) -> Parts {
        Parts::new(
            self.keys,
            LINE,
            LEAST_KEYS.max(self.keys.div_ceil(self.most_parts()).next_multiple_of(LINE)),
        )
    }

    fn most_parts(&self) -> usize {
        TASKS.div_ceil(self.batch.max(1))
    }

    /// The elements that all tasks' results take, or zero if this is not for one query.
    pub(crate) fn partials_len(&self) -> usize {
        let factors = [self.batch, self.most_parts(), self.heads, HEADER.saturating_add(self.value_depth)];
        factors.into_iter().fold(usize::from(self.queries == 1 && self.keys > 0), usize::saturating_mul)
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
        let AttentionShape { batch, heads, key_heads, value_depth, .. } = self.shape;
        let group = heads / key_heads.max(1);
        let (parts, lens, row) = (self.shape.key_parts(), self.shape.spare(), HEADER + value_depth);
        let (tile, share) = (TILE.min(self.shape.key_tiles().longest()), lens.iter().sum());
        let partials = &mut partials[..batch * parts.count() * heads * row];
        let tasks = partials.chunks_exact_mut(heads * row).enumerate();
        pool.for_each_with(shares(scratch, share), tasks, |spare, (task, partials)| {
            let (item, mut spare) = (task / parts.count(), &mut **spare);
            let [_, values, scores, queries] = lens.map(|len| spare.split_off_mut(..len).unwrap_or_default());
            let mut own: SmallVec<[_; 16]> =
                (0..heads).map(|head| (self.head(backend, item * heads + head), [Running::START])).collect();
            partials.fill(0.0);
            let all = parts.part(task % parts.count());
            // Memory is far quicker when it is read in order, so heads that lie side by side are asked for together.
            let joined = self.k.side_by_side(item, key_heads).zip(self.v.side_by_side(item, key_heads));
            if let Some(joined) = joined {
                prefetch(joined, all.start..all.end.min(all.start + tile), (0, 1));
            }
            for keys in steps(all.clone(), tile) {
                let later = keys.end..all.end.min(keys.end + tile);
                for (number, partial) in partials.chunks_exact_mut(row).enumerate() {
                    // Each head asks for its share of the next tile, or of what the next group reads.
                    let of_head = |head: usize| (own[head].0.k, own[head].0.v);
                    match joined {
                        Some(joined) => prefetch(joined, later.clone(), (number, heads)),
                        None if number + group < heads => {
                            prefetch(of_head(number + group), keys.clone(), (number % group, group))
                        }
                        None => prefetch(of_head(0), later.clone(), (number % group, group)),
                    }
                    let (head, running) = &mut own[number];
                    let mut gathered = Tile::new(&mut partial[HEADER..], [1, value_depth], value_depth);
                    head.gather_one(0, keys.clone(), running, &mut gathered, [values, scores, queries]);
                }
            }
            for ((_, [running]), partial) in own.iter().zip(partials.chunks_exact_mut(row)) {
                partial[..HEADER].copy_from_slice(&[
                    running.top,
                    running.sum,
                    f32::from(running.has_skipped),
                ]);
            }
        });

        let mut spare = shares(scratch, share).next().unwrap_or_default();
        let [_, _, scores, queries] = lens.map(|len| spare.split_off_mut(..len).unwrap_or_default());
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
}

/// Asks for one of some equal shares of a range of keys and values.
fn prefetch((k, v): (Matrix<'_>, Matrix<'_>), keys: Range<usize>, (share, shares): (usize, usize)) {
    let edge = |share: usize| keys.start + keys.len() * share / shares;
    for matrix in [k, v] {
        matrix.block(edge(share)..edge(share + 1), 0..matrix.cols()).prefetch();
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
