//! Codes in 32-bit words that run across the lines, as GPTQ stores them: a word has one position of several lines.
//!
//! A vector of words is then a vector of neighbouring weights for each of its fields, with nothing to put in order.

use std::ops::Range;

use opweave::kernel::product::{Lines, Matrix, Shifts};
use opweave::kernel::tiles::{Tile, steps};
use opweave::kernel::{Backend, Vector, dispatch};
use opweave::prelude::*;

/// The lines of words that are read side by side.
const STREAMS: usize = 8;

/// A piece of a weight. Its lists have an entry for each position, and a line for each line of words.
#[derive(Clone, Copy)]
pub(super) struct Words<'a> {
    pub bits: usize,
    /// A level is its code less this.
    pub zero: f32,
    pub words: Lines<'a, u32>,
    pub scales: Lines<'a, f32>,
    pub shifts: Shifts<'a>,
}

/// The code whose level is zero, if each level is one more than the last.
pub(crate) fn zero_of_levels(levels: &[f32]) -> Option<f32> {
    let zero = -levels.first()?;
    levels.iter().enumerate().all(|(code, &level)| level == code as f32 - zero).then_some(zero)
}

/// What turns the codes of a vector of positions into weights.
struct Scaling<S: Simd> {
    mask: i32,
    zeros: Vector<f32, S>,
    scales: Vector<f32, S>,
    offsets: Vector<f32, S>,
}

impl<S: Simd> Scaling<S> {
    /// For the codes in the low bits of each lane.
    #[inline(always)]
    fn weights(&self, codes: Vector<i32, S>) -> Vector<f32, S> {
        ((codes & self.mask).cast::<f32>() - self.zeros).mul_add(self.scales, self.offsets)
    }
}

impl Words<'_> {
    fn fields(&self) -> usize {
        32 / self.bits
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, line: usize, position: usize) -> Vector<i32, S> {
        simd.load_quads(bytemuck::cast_slice::<u32, u8>(
            &self.words.data[line * self.words.stride + position..],
        ))
    }

    #[inline(always)]
    fn scaling<S: Simd>(&self, simd: S, line: usize, position: usize) -> Scaling<S> {
        let load = {
            #[inline(always)]
            |list: Lines<'_, f32>| simd.load(&list.data[line * list.stride + position..])
        };
        let (zeros, offsets) = match self.shifts {
            Shifts::None => (simd.splat(self.zero), simd.splat(0.0)),
            Shifts::Zeros(zeros) => (load(zeros) + self.zero, simd.splat(0.0)),
            Shifts::Offsets(offsets) => (simd.splat(self.zero), load(offsets)),
        };
        Scaling { mask: (1 << self.bits) - 1, zeros, scales: load(self.scales), offsets }
    }

    /// Writes the weights of some positions of some lines into a tile of that shape.
    pub(super) fn decode(
        &self,
        backend: Backend,
        lines: Range<usize>,
        positions: Range<usize>,
        mut to: Tile<'_>,
    ) {
        dispatch!(backend, |simd| {
            for (line, to) in lines.zip(to.rows()) {
                let (of_words, shift) = (line / self.fields(), (line % self.fields() * self.bits) as u32);
                for (position, to) in positions.clone().step_by(simd.lanes()).zip(to.chunks_mut(simd.lanes()))
                {
                    let codes = self.load(simd, of_words, position) >> shift;
                    simd.store(to, self.scaling(simd, of_words, position).weights(codes));
                }
            }
        });
    }

    /// Adds to `y` the product of `x` and the lines from `first` on. It returns false, and does nothing, unless those are
    /// whole words that share their lists.
    pub(super) fn add_lines(&self, backend: Backend, x: Matrix<'_>, first: usize, mut y: Tile<'_>) -> bool {
        let fields = self.fields();
        let shifts_vary =
            matches!(self.shifts, Shifts::Zeros(list) | Shifts::Offsets(list) if list.stride > 0);
        if self.scales.stride > 0
            || shifts_vary
            || !first.is_multiple_of(fields)
            || !x.cols().is_multiple_of(fields)
        {
            return false;
        }
        for part in steps(0..x.cols(), STREAMS * fields) {
            for (x, y) in x.f32_rows().zip(y.rows()) {
                let (x, line) = (&x[part.clone()], (first + part.start) / fields);
                dispatch!(backend, |simd| self.add_to_row(simd, x, line, y));
            }
        }
        true
    }

    #[inline(always)]
    fn add_to_row<S: Simd>(&self, simd: S, x: &[f32], first_line: usize, y: &mut [f32]) {
        let (lanes, last) = (simd.lanes(), y.len() - 1);
        for (pair, y) in y.chunks_mut(2 * lanes).enumerate() {
            // The second vector of the last pair may have no place in `y`.
            let positions = [2 * pair * lanes, last.min((2 * pair + 1) * lanes)];
            let scalings = [self.scaling(simd, 0, positions[0]), self.scaling(simd, 0, positions[1])];
            let mut sums = [simd.splat(0.0_f32); 4];
            for (line, x) in (first_line..).zip(x.chunks_exact(self.fields())) {
                let mut words = [self.load(simd, line, positions[0]), self.load(simd, line, positions[1])];
                for &x in x {
                    let weights = [scalings[0].weights(words[0]), scalings[1].weights(words[1])];
                    // Two pairs of sums take turns, to hide the latency of each step.
                    sums = [sums[2], sums[3], weights[0].mul_add(x, sums[0]), weights[1].mul_add(x, sums[1])];
                    words = [words[0] >> self.bits as u32, words[1] >> self.bits as u32];
                }
            }
            for (half, y) in y.chunks_mut(lanes).enumerate() {
                simd.store(y, simd.load(y) + (sums[half] + sums[half + 2]));
            }
        }
    }
}
