//! Exact products of matrices of bytes with zero points.
//!
//! The instructions multiply unsigned by signed bytes, so an operand of the other kind is moved by
//! 128 as it is packed. Zero points are applied afterwards, through the sums of rows and columns.

mod dot;
mod outliers;
#[cfg(test)]
mod tests;

use std::ops::{BitOrAssign, Range, Shl};

use bytemuck::{cast_slice, cast_slice_mut};
use dot::Dot;
use opweave::Result;
use outliers::Outlier;

use super::buffer::Buffer;
use super::cpu::{Cpu, LINE_BYTES, Split, scratch_for, shares, steps};
use super::gemm::blocked::GemmShape;
use super::gemm::micro::{BURST, TILE_ROWS};
use super::gemm::pack::WIDEST_PANEL;
use super::simd::{Backend, Simd, dispatch};
use super::tile::{Block, Epilogue, Tile, Tiling};

/// The most words of the left operand that a thread holds, unless a few rows are longer.
const LEFT_BLOCK: usize = 32 * 1024;
const MOST_ROWS: usize = 22 * TILE_ROWS;
const MOST_COLS: usize = 2 * WIDEST_PANEL;
const SIGN: u8 = 0x80;
/// Columns that are corrected together. It divides the width of every panel.
const RUN: usize = 8;

/// A strided matrix of `u8` or `i8`.
#[derive(Clone, Copy)]
pub(crate) struct ByteMatrix<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) signed: bool,
    pub(crate) shape: [usize; 2],
    pub(crate) strides: [usize; 2],
}

/// The right operand of an [`IntGemm`], packed once.
pub(crate) struct PackedBytes {
    buffer: Buffer,
    signed: bool,
    shape: [usize; 2],
    dot: Dot,
    /// Those of each panel, if `dot` saturates.
    outliers: Vec<Box<[Outlier]>>,
}

impl PackedBytes {
    pub(crate) fn new(cpu: Cpu<'_>, b: ByteMatrix<'_>) -> Result<Self> {
        if let Some(dot) = Dot::saturating(cpu) {
            let mut packed = Self::for_dot(cpu, dot, b)?;
            let panels = packed.buffer.as_mut_slice().chunks_mut(panel_len(dot, b.shape[0]));
            let outliers =
                panels.map(|panel| outliers::take(dot, &mut panel[dot.width * size_of::<i32>()..]));
            if let Some(outliers) = outliers.collect() {
                return Ok(Self { outliers, ..packed });
            }
        }
        Self::for_dot(cpu, Dot::new(cpu), b)
    }

    fn for_dot(cpu: Cpu<'_>, dot: Dot, b: ByteMatrix<'_>) -> Result<Self> {
        let [depth, cols] = b.shape;
        let panel_len = panel_len(dot, depth);
        let mut buffer = Buffer::zeroed(&[cols.div_ceil(dot.width), panel_len])?;
        let panels = steps(0..cols, dot.width).zip(buffer.as_mut_slice().chunks_mut(panel_len));
        cpu.for_work(&b.shape)
            .pool
            .for_each(panels, |(cols, panel)| pack_panel(cpu.backend, dot, b, cols, panel));
        Ok(Self { buffer, signed: b.signed, shape: b.shape, dot, outliers: Vec::new() })
    }

    pub(crate) fn size_in_bytes(&self) -> usize {
        let outliers = self.outliers.iter().map(|panel| size_of_val(panel) + size_of_val(&**panel));
        self.buffer.size_in_bytes() + outliers.sum::<usize>()
    }

    fn panel(&self, index: usize) -> (&[u8], &[Outlier]) {
        let len = panel_len(self.dot, self.shape[0]);
        (&self.buffer.as_slice()[index * len..][..len], self.outliers.get(index).map_or(&[], |panel| panel))
    }
}

/// A panel holds the sum of each of its columns, and then its signed bytes.
fn panel_len(dot: Dot, depth: usize) -> usize {
    depth.next_multiple_of(dot.group).saturating_add(size_of::<i32>()).saturating_mul(dot.width)
}

fn pack_panel(backend: Backend, dot: Dot, b: ByteMatrix<'_>, cols: Range<usize>, panel: &mut [u8]) {
    panel.fill(0);
    let (sums, bytes) = panel.split_at_mut(dot.width * size_of::<i32>());
    let sums = &mut cast_slice_mut(sums)[..cols.len()];
    dispatch!(backend, |_simd| match dot.group {
        2 => interleave::<u16>(b, cols.start, dot.width, sums, cast_slice_mut(bytes)),
        _ => interleave::<u32>(b, cols.start, dot.width, sums, cast_slice_mut(bytes)),
    });
}

/// Gathers each column's bytes, from column `first` on, into zeroed groups of the size of `G`.
#[inline(always)]
fn interleave<G>(b: ByteMatrix<'_>, first: usize, width: usize, sums: &mut [i32], groups: &mut [G])
where
    G: From<u8> + Shl<usize, Output = G> + BitOrAssign,
{
    let (flip, [down, across]) = (if b.signed { 0 } else { SIGN }, b.strides);
    let mut bytes = [0u8; WIDEST_PANEL];
    for row in 0..b.shape[0] {
        widen(&b.bytes[row * down + first * across..], across, flip, &mut bytes[..sums.len()]);
        let (step, place) = (row / size_of::<G>(), row % size_of::<G>());
        let shift = 8 * if cfg!(target_endian = "little") { place } else { size_of::<G>() - 1 - place };
        for ((group, sum), &byte) in groups[step * width..].iter_mut().zip(&mut *sums).zip(&bytes) {
            *group |= G::from(byte) << shift;
            *sum = sum.wrapping_add(byte.cast_signed().into());
        }
    }
}

/// The right operand of an [`IntGemm`].
#[derive(Clone, Copy)]
pub(crate) enum IntRhs<'a> {
    Plain(ByteMatrix<'a>),
    Packed(&'a PackedBytes),
}

/// `c = epilogue((a - a_zero) * (b - b_zero))`, wrapping on overflow.
#[derive(Clone, Copy)]
pub(crate) struct IntGemm<'a> {
    pub(crate) a: ByteMatrix<'a>,
    /// No zero point, one, or one for each row, in the type of `a`.
    pub(crate) a_zero: &'a [u8],
    pub(crate) b: IntRhs<'a>,
    /// No zero point, one, or one for each column, in the type of `b`.
    pub(crate) b_zero: &'a [u8],
    pub(crate) epilogue: Option<Epilogue<'a, i32>>,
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

impl IntGemm<'_> {
    /// The scratch for one product of the shape's batch.
    pub(crate) fn scratch_len(shape: GemmShape, threads: usize) -> usize {
        scratch_for(threads, spare(shape.m, shape.k).iter().sum())
    }

    /// Writes the rows of the result `stride` apart.
    pub(crate) fn run(&self, cpu: Cpu<'_>, c: &mut [i32], stride: usize, scratch: &mut [f32]) {
        let [m, k] = self.a.shape;
        let (dot, [depth, n], b_signed) = match self.b {
            IntRhs::Plain(b) => (Dot::new(cpu), b.shape, b.signed),
            IntRhs::Packed(b) => (b.dot, b.shape, b.signed),
        };
        assert!(depth == k && n <= stride, "the operands must agree with each other and the output");
        if m == 0 || n == 0 {
            return;
        }
        let Cpu { backend, pool, .. } = cpu.for_work(&[m.max(TILE_ROWS), n, k]);
        let rows = row_blocks(m, k);
        let cols = Split::new(
            n,
            WIDEST_PANEL,
            if n < 4 * MOST_COLS * pool.threads() { WIDEST_PANEL } else { MOST_COLS },
        );
        let (spare, words, panel_len) = (spare(m, k), k.div_ceil(dot.group), panel_len(dot, k));

        let tiling = Tiling { matrices: [1, 1], rows, cols, shares_rows: true };
        // A thread remembers which rows it has packed: its next task most often has the same.
        let states =
            shares(scratch, spare.iter().sum()).map(|share| (share, None, [RowTerms::default(); MOST_ROWS]));
        tiling.for_each(pool, (c, [0, 0, stride]), states, |(share, held, terms), _, block, mut tile| {
            let Block { rows, cols, .. } = block;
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
                    IntRhs::Packed(b) => b.panel(part.start / dot.width),
                    IntRhs::Plain(b) => {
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

fn row_blocks(m: usize, k: usize) -> Split {
    Split::new(m, TILE_ROWS, MOST_ROWS.min(LEFT_BLOCK / k.div_ceil(2).max(1)))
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
