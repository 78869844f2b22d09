//! Finds the steps of a product of bytes whose sums cannot overflow 16 bits.
//!
//! Without VNNI, the quick instruction sums each pair of products in 16 bits, and saturates. It is exact wherever the
//! bytes on one side are small enough for any on the other, and most are: activations after a ReLU are near zero, and so
//! are weights. If they are smaller still, a *run* of steps can be summed before it is widened, which is quicker again.
//! Sums of integers do not depend on their order, so the steps are sorted by how they can be taken.

use super::QUAD;
use crate::kernel::{Simd, Vector};

/// The steps in the longest run.
const GROUP: usize = 4;
/// The counts of the four lists.
const HEADER: usize = 4;
const MOST_SORTED: usize = u16::MAX as usize / GROUP * GROUP;

/// The greatest sum of unsigned bytes whose products with any signed ones fit 16 bits together.
const ROW_LIMIT: i32 = 256;
/// The same for the signed bytes of each sign.
const WEIGHT_LIMIT: i32 = 128;

const ONES: i32 = 0x0101_0101;
const HALVES: i32 = 0x0001_0001;

// What could overflow: a step alone, its run of two, or its run of four.
const ONE: i32 = 1;
const TWO: i32 = 2;
const FOUR: i32 = 4;

/// The steps of a product, by how they are taken.
#[derive(Clone, Copy, Default)]
pub(super) struct Runs<'a> {
    /// The first step of each run of four.
    pub fours: &'a [u16],
    /// Likewise, of two.
    pub twos: &'a [u16],
    pub ones: &'a [u16],
    /// Steps whose bytes are widened first.
    pub wide: &'a [u16],
}

impl<'a> Runs<'a> {
    /// The numbers that the runs of so many steps are kept in.
    pub fn room(steps: usize) -> usize {
        let sorted = sorted_of(steps);
        HEADER + sorted / 2 + sorted
    }

    /// Those that a [`Sorter`] has left in its room.
    pub fn read(room: &'a [u16], steps: usize) -> Self {
        let [fours, twos, ones, wide] = [0, 1, 2, 3].map(|list| usize::from(room[list]));
        let (long, short) = room[HEADER..Self::room(steps)].split_at(sorted_of(steps) / 2);
        Self {
            fours: &long[..fours],
            twos: &long[long.len() - twos..],
            ones: &short[..ones],
            wide: &short[short.len() - wide..],
        }
    }

    /// How many steps the lists hold. Those after them are widened too.
    pub fn sorted(&self) -> usize {
        4 * self.fours.len() + 2 * self.twos.len() + self.ones.len() + self.wide.len()
    }

    /// The time that they save against widening every step, in units of about a 26th of such a step.
    pub fn saving(&self) -> usize {
        48 * self.fours.len() + 22 * self.twos.len() + 8 * self.ones.len()
    }
}

fn sorted_of(steps: usize) -> usize {
    steps.min(MOST_SORTED) / GROUP * GROUP
}

/// Fills a room. Two lists share each part of it, from either end.
struct Sorter<'a> {
    counts: &'a mut [u16],
    long: &'a mut [u16],
    short: &'a mut [u16],
}

impl<'a> Sorter<'a> {
    #[inline(always)]
    fn new(room: &'a mut [u16], steps: usize) -> Self {
        let (counts, lists) = room[..Runs::room(steps)].split_at_mut(HEADER);
        let (long, short) = lists.split_at_mut(sorted_of(steps) / 2);
        counts.fill(0);
        Self { counts, long, short }
    }

    #[inline(always)]
    fn push(&mut self, list: usize, step: usize) {
        let part = if list < 2 { &mut *self.long } else { &mut *self.short };
        let count = usize::from(self.counts[list]);
        part[if list.is_multiple_of(2) { count } else { part.len() - 1 - count }] = step as u16;
        self.counts[list] += 1;
    }

    /// Sorts the steps from `first` on, given what could overflow in each.
    #[inline(always)]
    fn sort(&mut self, first: usize, overflows: &[i32; GROUP]) {
        if overflows[0] & FOUR == 0 {
            return self.push(0, first);
        }
        for pair in [0, 2] {
            if overflows[pair] & TWO == 0 {
                self.push(1, first + pair);
                continue;
            }
            for step in [pair, pair + 1] {
                self.push(if overflows[step] & ONE == 0 { 2 } else { 3 }, first + step);
            }
        }
    }
}

/// Sets the top bit of each 16-bit half that is above the limit.
#[inline(always)]
fn above<S: Simd>(halves: Vector<i32, S>, limit: i32) -> Vector<i32, S> {
    halves + (0x7fff - limit) * HALVES
}

/// `flag` in each lane in which the top bit of either half is set.
#[inline(always)]
fn flagged<S: Simd>(tops: Vector<i32, S>, flag: i32) -> Vector<i32, S> {
    (tops | tops << 16) >> 31 & flag
}

#[inline(always)]
fn pair_sums<S: Simd>(
    simd: S,
    start: i32,
    unsigned: Vector<i32, S>,
    signed: Vector<i32, S>,
) -> Vector<i32, S> {
    Vector::of_ints(simd, simd.dot_halves(simd.splat_int(start), unsigned.ints(), signed.ints()))
}

/// Sorts the steps by some rows of unsigned bytes, which start `stride` apart.
#[inline(always)]
pub(super) fn sort_by_rows<S: Simd>(
    simd: S,
    (bytes, stride): (&[u8], usize),
    [rows, steps]: [usize; 2],
    room: &mut [u16],
) {
    let mut sorter = Sorter::new(room, steps);
    let sorted = sorted_of(steps);
    for first in (0..sorted).step_by(S::LANES) {
        let mut tops = [simd.splat(0); 3];
        for row in 0..rows {
            let words = simd.load_quads(&bytes[row * stride + first * QUAD..]);
            let mut sums = pair_sums(simd, 0, words, simd.splat(ONES));
            tops[0] = tops[0] | above(sums, ROW_LIMIT);
            sums += sums.swapped(1);
            tops[1] = tops[1] | above(sums, ROW_LIMIT);
            sums += sums.swapped(2);
            tops[2] = tops[2] | above(sums, ROW_LIMIT);
        }
        let overflows = flagged(tops[0], ONE) | flagged(tops[1], TWO) | flagged(tops[2], FOUR);
        for (step, overflows) in (first..sorted).step_by(GROUP).zip(overflows.as_slice().as_chunks().0) {
            sorter.sort(step, overflows);
        }
    }
}

/// Sorts the steps by a panel's words of signed bytes.
#[inline(always)]
pub(super) fn sort_by_weights<S: Simd>(simd: S, words: &[i32], room: &mut [u16]) {
    let width = S::LANES * S::TILE_VECTORS;
    let steps = words.len() / width;
    let mut sorter = Sorter::new(room, steps);
    for (group, words) in words[..sorted_of(steps) * width].chunks_exact(GROUP * width).enumerate() {
        // Those of each step, of each two, and of all four.
        let mut tops = [simd.splat(0); GROUP + 3];
        for column in (0..width).step_by(S::LANES) {
            for sign in [0, ONES] {
                let mut sums = [simd.splat(0); GROUP + 3];
                for step in 0..GROUP {
                    sums[step] = magnitudes(simd, simd.load(&words[step * width + column..]), sign);
                }
                sums[4] = sums[0] + sums[1];
                sums[5] = sums[2] + sums[3];
                sums[6] = sums[4] + sums[5];
                for (top, sum) in tops.iter_mut().zip(sums) {
                    *top = *top | above(sum, WEIGHT_LIMIT);
                }
            }
        }
        let mut bits = simd.splat(0);
        for (index, top) in tops.into_iter().enumerate() {
            bits = bits | flagged(top, 1 << index);
        }
        let bits = bits.reduce(
            #[inline(always)]
            |a, b| a | b,
        );
        let flag = |index: usize, flag: i32| (bits >> index & 1) * flag;
        let overflows = [0, 1, 2, 3].map(|step| flag(step, ONE) | flag(4 + step / 2, TWO) | flag(6, FOUR));
        sorter.sort(group * GROUP, &overflows);
    }
}

/// For each pair of bytes, the summed magnitudes of the negative ones if `sign` is [`ONES`], and else of the others.
#[inline(always)]
fn magnitudes<S: Simd>(simd: S, words: Vector<i32, S>, sign: i32) -> Vector<i32, S> {
    // Starting from this keeps both halves positive, so that they can be subtracted as one number.
    const START: i32 = 256 * HALVES;
    let chosen = (words >> 7 & ONES) ^ (sign ^ ONES);
    if sign == 0 { pair_sums(simd, 0, chosen, words) } else { START - pair_sums(simd, START, chosen, words) }
}
