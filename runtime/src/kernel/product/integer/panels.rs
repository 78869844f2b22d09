//! Packs the right operand of a product of bytes.
//!
//! A panel holds the sum of each of its columns, and then a row of words for each four steps of the inner axis. A word
//! has those four signed bytes of one column. Last come its [`Runs`], if the instructions need them.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::runs::{Runs, sort_by_weights};
use super::{ByteMatrix, IntRight, QUAD, SIGN};
use crate::kernel::tiles::{LINE_BYTES, steps};
use crate::kernel::{Backend, MAX_LANES, Simd, Vector, dispatch};

const DECODED_AT_ONCE: usize = 256;

/// The bytes of a panel's sums and words.
pub(super) fn weights_len(width: usize, depth: usize) -> usize {
    depth.next_multiple_of(QUAD).saturating_add(size_of::<i32>()).saturating_mul(width)
}

/// The bytes of its runs.
pub(super) fn runs_len(depth: usize) -> usize {
    (Runs::room(depth.div_ceil(QUAD)) * size_of::<u16>()).next_multiple_of(LINE_BYTES)
}

pub(super) fn panel_len(backend: Backend, depth: usize) -> usize {
    let runs = if backend.sums_halves() { runs_len(depth) } else { 0 };
    weights_len(backend.panel_width(), depth).saturating_add(runs)
}

/// The working memory that [`pack_panel`] needs.
pub(super) fn spare_len(depth: usize) -> usize {
    depth.next_multiple_of(QUAD).saturating_mul(MAX_LANES)
}

/// Where in a panel the byte of a row and one of its columns is.
pub(super) fn place(width: usize, row: usize, col: usize) -> usize {
    ((1 + row / QUAD) * width + col) * QUAD + row % QUAD
}

/// Both `panel` and `spare` are aligned for words.
pub(super) fn pack_panel(
    backend: Backend,
    b: IntRight<'_>,
    cols: Range<usize>,
    panel: &mut [u8],
    spare: &mut [u8],
) {
    let width = backend.panel_width();
    let (panel, runs) = panel.split_at_mut(weights_len(width, b.shape()[0]));
    let (panel, spare): (&mut [i32], &mut [i32]) = (cast_slice_mut(panel), cast_slice_mut(spare));
    if cols.len() < width {
        panel.fill(0);
    }
    dispatch!(backend, |simd| {
        for part in steps(cols.clone(), simd.lanes()) {
            let (sums, words) = panel[part.start - cols.start..].split_at_mut(simd.lanes());
            let words = words.get_mut(width - simd.lanes()..).unwrap_or_default();
            let mut strip = Strip { simd, cols: part, depth: b.shape()[0], words, stride: width };
            strip.fill(b, spare);
            simd.store(sums, strip.finish(b.is_signed()));
        }
        if backend.sums_halves() {
            sort_by_weights(simd, &panel[width..], cast_slice_mut(runs));
        }
    });
}

/// A vector's worth of columns, as a vector of words for each four steps.
struct Strip<'a, S> {
    simd: S,
    cols: Range<usize>,
    depth: usize,
    words: &'a mut [i32],
    stride: usize,
}

impl<S: Simd> Strip<'_, S> {
    #[inline(always)]
    fn get(&self, step: usize) -> Vector<i32, S> {
        self.simd.load(&self.words[step * self.stride..][..S::LANES])
    }

    #[inline(always)]
    fn set(&mut self, step: usize, words: Vector<i32, S>) {
        self.simd.store(&mut self.words[step * self.stride..][..S::LANES], words);
    }

    #[inline(always)]
    fn fill(&mut self, b: IntRight<'_>, spare: &mut [i32]) {
        match b {
            IntRight::Plain(b) | IntRight::Filter { weights: b, taps: 1 } => self.copy(b),
            IntRight::Filter { weights, taps } => {
                let mut source = Strip { cols: self.cols.clone(), words: spare, stride: S::LANES, ..*self };
                source.copy(weights);
                self.reorder(&source, taps);
            }
            IntRight::Decoded { decode, .. } => {
                let mut lines = [[0; DECODED_AT_ONCE]; MAX_LANES];
                for rows in steps(0..self.depth, DECODED_AT_ONCE) {
                    for (col, line) in self.cols.clone().zip(&mut lines) {
                        decode(col, rows.start, &mut line[..rows.len()]);
                    }
                    self.turn(cast_slice(lines.as_flattened()), DECODED_AT_ONCE, rows);
                }
            }
            IntRight::Packed(_) => unreachable!("a packed weight has its panels"),
        }
    }

    #[inline(always)]
    fn copy(&mut self, b: ByteMatrix<'_>) {
        let (simd, [down, across]) = (self.simd, b.strides);
        let bytes = b.bytes.get(self.cols.start * across..).unwrap_or_default();
        if down == 1 {
            return self.turn(bytes, across, 0..self.depth);
        }
        let count = self.cols.len();
        for (step, rows) in steps(0..self.depth, QUAD).enumerate() {
            let mut words = simd.splat(0);
            for row in rows {
                let row_bytes = match across {
                    1 => simd.load_bytes(&bytes[row * down..]),
                    _ => simd.vector(
                        |lane| if lane < count { bytes[row * down + lane * across].into() } else { 0 },
                    ),
                };
                words = words | row_bytes << (row % QUAD * 8) as u32;
            }
            self.set(step, words);
        }
    }

    /// Takes some rows from lines that each hold those of one column, and start `stride` apart.
    #[inline(always)]
    fn turn(&mut self, lines: &[u8], stride: usize, rows: Range<usize>) {
        let (simd, last) = (self.simd, self.cols.len() - 1);
        for part in steps(0..rows.len(), QUAD * S::LANES) {
            let mut square = [simd.splat(0.0); MAX_LANES];
            for (line, words) in square[..S::LANES].iter_mut().enumerate() {
                *words = Vector::from_bits(simd.load_quads(&lines[line.min(last) * stride + part.start..]));
            }
            simd.transpose(&mut square);
            let (first, count) = ((rows.start + part.start) / QUAD, part.len().div_ceil(QUAD));
            for (step, words) in square[..S::LANES].iter().enumerate() {
                if step < count {
                    self.set(first + step, words.to_bits());
                }
            }
        }
    }

    /// Takes rows that run over channels and, within each, over taps, in the other order.
    #[inline(always)]
    fn reorder(&mut self, source: &Strip<'_, S>, taps: usize) {
        let (mut tap, mut from) = (0, 0);
        for (step, rows) in steps(0..self.depth, QUAD).enumerate() {
            let mut words = self.simd.splat(0);
            for place in 0..rows.len() {
                let bytes = source.get(from / QUAD) >> (from % QUAD * 8) as u32 & 0xff;
                words = words | bytes << (place * 8) as u32;
                from += taps;
                if from >= self.depth {
                    tap += 1;
                    from = tap;
                }
            }
            self.set(step, words);
        }
    }

    /// Makes the bytes signed, clears those beyond the matrix, and returns the sum of each column.
    #[inline(always)]
    fn finish(&mut self, is_signed: bool) -> Vector<i32, S> {
        let simd = self.simd;
        let flip = if is_signed { 0 } else { i32::from_ne_bytes([SIGN; QUAD]) };
        let inside = simd.splat(-1).first(self.cols.len(), simd.splat(0));
        let mut sums = simd.splat(0);
        for (step, rows) in steps(0..self.depth, QUAD).enumerate() {
            let kept = (u32::MAX >> (8 * (QUAD - rows.len()))).cast_signed();
            let words = (self.get(step) ^ flip) & inside & kept;
            self.set(step, words);
            sums += simd.add_small_dots(simd.splat(0), simd.splat(0x0101_0101), words);
        }
        sums
    }
}
