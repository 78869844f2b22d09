//! Exact products of matrices of bytes with zero points.
//!
//! The instructions multiply unsigned by signed bytes, so an operand of the other kind is moved by
//! 128 as it is packed. Zero points are applied afterwards, through the sums of rows and columns.

mod dot;
mod outliers;
#[cfg(test)]
mod tests;
mod weights;

use bytemuck::{cast_slice, cast_slice_mut};
use dot::Dot;
use outliers::Outlier;
pub use weights::{ByteMatrix, IntRight, PackedBytes};
use weights::{pack_panel, panel_len};

use super::micro::BURST;
use super::{GemmShape, TILE_ROWS, WIDEST_PANEL};
use crate::kernel::tiles::{Cpu, LINE_BYTES, Parts, Rect, Tile, Tiling, scratch_for, shares, steps};
use crate::kernel::{Epilogue, Simd, dispatch};

/// The most words of the left operand that a thread holds, unless a few rows are longer.
const LEFT_BLOCK: usize = 32 * 1024;
const MOST_ROWS: usize = 22 * TILE_ROWS;
const MOST_COLS: usize = 2 * WIDEST_PANEL;
const SIGN: u8 = 0x80;
/// Columns that are corrected together. It divides the width of every panel.
const RUN: usize = 8;

/// `c = epilogue((a - a_zero) * (b - b_zero))`, wrapping on overflow.
#[derive(Clone, Copy)]
pub struct IntGemm<'a> {
    /// `[m, k]`.
    pub a: ByteMatrix<'a>,
    /// No zero point, one, or one for each row, in the type of `a`.
    pub a_zero: &'a [u8],
    /// `[k, n]`.
    pub b: IntRight<'a>,
    /// No zero point, one, or one for each column, in the type of `b`.
    pub b_zero: &'a [u8],
    /// It is given positions in the slice that [`run`](Self::run) writes.
    pub epilogue: Epilogue<'a, i32>,
}

/// What a row's products are corrected with: its zero point, and the sum of its elements less that.
#[derive(Clone, Copy, Default)]
struct RowTerms {
    zero: i32,
    sum: i32,
}

impl RowTerms {
    /// Applies both zero points to the sums of products in a run of columns.
    #[inline(always)]
    fn correct(self, mut sums: [i32; RUN], column_sums: [i32; RUN], zeros: [i32; RUN]) -> [i32; RUN] {
        for i in 0..RUN {
            let excess = self.zero.wrapping_mul(column_sums[i]).wrapping_add(self.sum.wrapping_mul(zeros[i]));
            sums[i] = sums[i].wrapping_sub(excess);
        }
        sums
    }
}

impl<'a> IntGemm<'a> {
    /// The plain product of two matrices. Set the other fields for more.
    pub fn new(a: ByteMatrix<'a>, b: impl Into<IntRight<'a>>) -> Self {
        Self { a, a_zero: &[], b: b.into(), b_zero: &[], epilogue: Epilogue::NONE }
    }

    /// The elements of scratch for one product of the shape's batch.
    pub fn scratch_len(shape: GemmShape, threads: usize) -> usize {
        scratch_for(threads, spare(shape.m, shape.k).iter().sum())
    }

    /// Writes the rows of the result `stride` apart. `scratch` is sized by [`scratch_len`](Self::scratch_len).
    pub fn run(&self, cpu: Cpu<'_>, c: &mut [i32], stride: usize, scratch: &mut [f32]) {
        let [m, k] = self.a.shape;
        let ([depth, n], b_signed) = (self.b.shape(), self.b.is_signed());
        let dot = if let IntRight::Packed(b) = self.b { b.dot } else { Dot::new(cpu.backend) };
        assert!(depth == k && n <= stride, "the operands must agree with each other and the output");
        if m == 0 || n == 0 {
            return;
        }
        let Cpu { backend, pool } = cpu.for_work(&[m.max(TILE_ROWS), n, k]);
        let rows = row_blocks(m, k);
        let cols = Parts::new(
            n,
            WIDEST_PANEL,
            if n < 4 * MOST_COLS * pool.threads() { WIDEST_PANEL } else { MOST_COLS },
        );
        let (spare, words, panel_len) = (spare(m, k), k.div_ceil(dot.group), panel_len(dot, k));

        let tiling = Tiling::new(rows, cols);
        // A thread remembers which rows it has packed: its next task most often has the same.
        let states =
            shares(scratch, spare.iter().sum()).map(|share| (share, None, [RowTerms::default(); MOST_ROWS]));
        tiling.for_each(pool, (c, [0, 0, stride]), states, |(share, held, terms), _, block, mut tile| {
            let Rect { rows, cols, .. } = block;
            let (right, left) = cast_slice_mut::<f32, u32>(share).split_at_mut(spare[0]);
            if held.replace(rows.start) != Some(rows.start) {
                dispatch!(backend, |_simd| {
                    for (i, row) in rows.clone().enumerate() {
                        terms[i] = self.pack_row(dot, row, &mut left[i * words..][..words]);
                    }
                });
            }
            for part in steps(cols.clone(), dot.width) {
                let (panel, outliers) = match self.b {
                    IntRight::Packed(b) => b.panel(part.start / dot.width),
                    b => {
                        let panel = &mut cast_slice_mut(right)[..panel_len];
                        pack_panel(backend, dot, b, part.clone(), panel);
                        (&*panel, &[][..])
                    }
                };
                let mut zeros = [0; WIDEST_PANEL];
                for (zero, col) in zeros.iter_mut().zip(part.clone()) {
                    *zero =
                        (zero_point(self.b_zero, col) ^ if b_signed { 0 } else { SIGN }).cast_signed().into();
                }
                let tile = tile.block(0..rows.len(), part.start - cols.start..part.end - cols.start);
                dispatch!(backend, |simd| multiply_panel(
                    simd,
                    dot,
                    (left, &terms[..]),
                    (panel, outliers, &zeros),
                    tile
                ));
            }
            tile.finish(self.epilogue);
        });
    }

    /// Writes a row of `a` as the words that `dot` takes.
    #[inline(always)]
    fn pack_row(&self, dot: Dot, row: usize, words: &mut [u32]) -> RowTerms {
        let ByteMatrix { bytes, signed, shape: [_, depth], strides: [down, across] } = self.a;
        let (from, flip) = (bytes.get(row * down..).unwrap_or_default(), if signed { SIGN } else { 0 });
        if let Some(last) = words.last_mut() {
            *last = 0;
        }
        let sum = match dot.group {
            2 => widen(from, across, flip, &mut cast_slice_mut::<u32, u16>(words)[..depth]),
            _ => widen(from, across, flip, &mut cast_slice_mut::<u32, u8>(words)[..depth]),
        };
        let zero = i32::from(zero_point(self.a_zero, row) ^ flip);
        RowTerms { zero, sum: sum.wrapping_sub(zero.wrapping_mul(depth as i32)) }
    }
}

fn row_blocks(m: usize, k: usize) -> Parts {
    Parts::new(m, TILE_ROWS, MOST_ROWS.min(LEFT_BLOCK / k.div_ceil(2).max(1)))
}

/// A thread's words for a panel of the right operand and for rows of the left, with any [`Dot`].
fn spare(m: usize, k: usize) -> [usize; 2] {
    [(k.div_ceil(4) + 1) * WIDEST_PANEL, row_blocks(m, k).longest() * k.div_ceil(2)]
}

fn zero_point(points: &[u8], index: usize) -> u8 {
    match points {
        [] => 0,
        [all] => *all,
        each => each[index],
    }
}

/// Fills `to` from every `stride`th byte, and returns their sum.
#[inline(always)]
fn widen<T: From<u8>>(from: &[u8], stride: usize, flip: u8, to: &mut [T]) -> i32 {
    let mut sum = 0i32;
    let mut put = |to: &mut T, byte: u8| {
        *to = (byte ^ flip).into();
        sum = sum.wrapping_add((byte ^ flip).into());
    };
    if stride == 1 {
        for (&byte, to) in from[..to.len()].iter().zip(to) {
            put(to, byte);
        }
    } else {
        to.iter_mut().enumerate().for_each(|(i, to)| put(to, from[i * stride]));
    }
    sum
}

#[inline(always)]
fn multiply_panel<S: Simd>(
    simd: S,
    dot: Dot,
    (words, terms): (&[u32], &[RowTerms]),
    (panel, outliers, zeros): (&[u8], &[Outlier], &[i32; WIDEST_PANEL]),
    mut c: Tile<'_, i32>,
) {
    let (column_sums, bytes) = panel.split_at(dot.width * size_of::<i32>());
    let (column_sums, [rows, cols]): (&[[i32; RUN]], _) = (cast_slice(column_sums), c.shape());
    let row_len = bytes.len() / (dot.width * dot.group);
    let mut sums = [[0; WIDEST_PANEL]; TILE_ROWS];
    // Each tile fetches its share of the next panel, which follows this one if the weights are packed.
    let (mut ahead, lines) =
        (panel.as_ptr_range().end, panel.len().div_ceil(LINE_BYTES * rows.div_ceil(TILE_ROWS)));
    for part in steps(0..rows, TILE_ROWS) {
        for _ in 0..lines.min(BURST) {
            simd.prefetch(ahead);
            ahead = ahead.wrapping_add(LINE_BYTES);
        }
        let words = &words[part.start * row_len..];
        dot.multiply(part.len(), words, bytes, &mut sums);
        if !outliers.is_empty() {
            for (a, sums) in words.chunks(row_len).zip(&mut sums[..part.len()]) {
                outliers::add_products(outliers, cast_slice(a), sums);
            }
        }
        for ((c, sums), row) in c.block(part.clone(), 0..cols).rows().zip(&sums).zip(&terms[part]) {
            // A row is too short for a loop of unknown length to reach its vector code.
            let (runs, rest) = c.as_chunks_mut::<RUN>();
            let (sums, zeros) = (sums.as_chunks().0, zeros.as_chunks().0);
            for (i, c) in runs.iter_mut().enumerate() {
                *c = row.correct(sums[i], column_sums[i], zeros[i]);
            }
            if !rest.is_empty() {
                let i = runs.len();
                rest.copy_from_slice(&row.correct(sums[i], column_sums[i], zeros[i])[..rest.len()]);
            }
        }
    }
}
