//! Exact products of matrices of bytes with zero points.
//!
//! The instructions multiply unsigned by signed bytes, so an operand of the other kind is moved by
//! 128 as it is packed. Zero points are applied afterwards, through the sums of rows and columns.

mod dot;
mod left;
mod outliers;
mod panels;
mod rescale;
#[cfg(test)]
mod tests;
mod weights;

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use self::dot::{Ahead, Dot, Sums, Target};
use self::left::Rows;
pub use self::left::{ByteMatrix, ByteRows};
use self::outliers::Outlier;
use self::panels::{pack_panel, panel_len, spare_len};
use self::rescale::Columns;
pub use self::rescale::{Grid, IntOutput, Rescale, Rescaling};
pub use self::weights::{IntRight, PackedBytes};
use super::{GemmShape, TILE_ROWS, WIDEST_PANEL};
use crate::kernel::tiles::{Cpu, LINE_BYTES, Parts, Rect, Tile, Tiling, scratch_for, shares, steps};
use crate::kernel::{Backend, Epilogue, Simd, dispatch};
use crate::tensor::DataType;

/// The most bytes of the left operand that a thread holds, unless a few rows are longer.
const LEFT_BLOCK: usize = 256 << 10;
const MOST_ROWS: usize = 44 * TILE_ROWS;
/// Weights of up to this many bytes stay in cache, so that a task can be short and of full width.
const SMALL_WEIGHTS: usize = 256 << 10;
/// The bytes that the rows of such a task take, so that they stay in the level-1 cache.
const SHORT_BLOCK: usize = 24 << 10;
const TASKS_PER_THREAD: usize = 4;
const SIGN: u8 = 0x80;
/// Steps of the inner axis in a 32-bit word.
const QUAD: usize = 4;

/// `c = epilogue(rescale((a - a_zero) * (b - b_zero)))`. The sums wrap on overflow.
#[derive(Clone, Copy)]
pub struct IntGemm<'a, T> {
    /// `[m, k]`.
    pub a: &'a dyn ByteRows,
    /// No zero point, one, or one for each row, in the type of `a`.
    pub a_zero: &'a [u8],
    /// `[k, n]`.
    pub b: IntRight<'a>,
    /// No zero point, one, or one for each column, in the type of `b`.
    pub b_zero: &'a [u8],
    /// How a sum becomes a `T`.
    pub rescale: Rescale<'a>,
    /// It is given positions in the slice that [`run`](Self::run) writes.
    pub epilogue: Epilogue<'a, T>,
}

impl GemmShape {
    /// The elements of scratch that are enough for an [`IntGemm`] of one of the batch's products.
    pub fn int_scratch_len(&self, threads: usize) -> usize {
        scratch_for(threads, spare(self.m, self.k).iter().sum::<usize>() / size_of::<f32>())
    }
}

/// A thread's bytes for a panel of the right operand, for packing that, and for rows of the left, with any [`Dot`].
fn spare(m: usize, k: usize) -> [usize; 3] {
    let longest_row = k.next_multiple_of(QUAD).saturating_mul(2);
    let rows = m.next_multiple_of(TILE_ROWS).min(MOST_ROWS).saturating_mul(longest_row);
    let left = rows.min(LEFT_BLOCK.max(longest_row.saturating_mul(TILE_ROWS)));
    [panel_len(WIDEST_PANEL, k), spare_len(k), left].map(|bytes| bytes.next_multiple_of(LINE_BYTES))
}

/// How the rows and the columns of the result are shared among tasks.
fn tasks(dot: Dot, [m, n, k]: [usize; 3], threads: usize) -> Tiling {
    let is_small = k.saturating_mul(n) <= SMALL_WEIGHTS;
    let most_rows = (LEFT_BLOCK / dot.row_bytes(k).max(1)).min(MOST_ROWS);
    let short = (SHORT_BLOCK / dot.row_bytes(k).max(1)).clamp(4 * TILE_ROWS, 16 * TILE_ROWS).min(most_rows);
    let rows = Parts::new(m, TILE_ROWS, if is_small { short } else { most_rows });
    let is_enough = is_small && (threads == 1 || rows.count() >= TASKS_PER_THREAD * threads);
    Tiling::new(
        rows,
        Parts::new(n, WIDEST_PANEL, if is_enough { n.next_multiple_of(WIDEST_PANEL) } else { 0 }),
    )
}

impl<'a, T: IntOutput> IntGemm<'a, T> {
    /// The plain product of two matrices. Set the other fields for more.
    pub fn new(a: &'a dyn ByteRows, b: impl Into<IntRight<'a>>) -> Self {
        Self {
            a,
            a_zero: &[],
            b: b.into(),
            b_zero: &[],
            rescale: Rescale::default(),
            epilogue: Epilogue::NONE,
        }
    }

    /// Writes the rows of the result `stride` apart. `scratch` is sized by [`GemmShape::int_scratch_len`].
    pub fn run(&self, cpu: Cpu<'_>, c: &mut [T], stride: usize, scratch: &mut [f32]) {
        let ([m, k], [depth, n]) = (self.a.shape(), self.b.shape());
        assert!(depth == k && n <= stride, "the operands must agree with each other and the output");
        if m == 0 || n == 0 {
            return;
        }
        // A product of bytes takes about a quarter of the time of one of floats.
        let Cpu { backend, pool } = cpu.for_work(&[m.max(TILE_ROWS), n, k.div_ceil(QUAD)]);
        let dot = if let IntRight::Packed(b) = self.b { b.dot } else { Dot::new(backend) };
        let (tiling, spare) = (tasks(dot, [m, n, k], pool.threads()), spare(m, k));
        let needs_row_sums = (0..self.b_zero.len().max(1)).any(|col| self.column_zero(col) != 0);

        // A thread remembers which rows it has copied: its next task most often has the same.
        let shares = shares(scratch, spare.iter().sum::<usize>() / size_of::<f32>());
        let states = shares.map(|share| (share, None, [0; MOST_ROWS]));
        tiling.for_each(
            pool,
            (c, [0, 0, stride]),
            states,
            |(share, held, row_sums), task, rect, mut tile| {
                let Rect { rows, cols, .. } = rect;
                let (right, rest) = cast_slice_mut::<f32, u8>(share).split_at_mut(spare[0]);
                let (packing, left) = rest.split_at_mut(spare[1]);
                let is_new = held.replace(rows.start) != Some(rows.start);
                let left = Rows::new(backend, dot, self.a, rows, left, is_new);
                if is_new && needs_row_sums {
                    left.sum_into(backend, row_sums);
                }
                for part in steps(cols.clone(), dot.width) {
                    let (bytes, outliers) = match self.b {
                        IntRight::Packed(b) => b.panel(part.start),
                        b => {
                            let panel = &mut right[..panel_len(dot.width, k)];
                            pack_panel(backend, b, part.clone(), panel, packing);
                            (&*panel, &[][..])
                        }
                    };
                    let next = if part.end < cols.end { part.end } else { tiling.after(task).cols.start };
                    let next = if let IntRight::Packed(b) = self.b { b.panel(next).0 } else { &[] };
                    let within = part.start - cols.start..part.end - cols.start;
                    let panel = Panel { cols: part, bytes, outliers, next };
                    let row_sums = needs_row_sums.then_some(&row_sums[..]);
                    self.multiply_panel(
                        backend,
                        &left,
                        row_sums,
                        &panel,
                        tile.block(0..left.range.len(), within),
                    );
                }
                tile.finish(self.epilogue);
            },
        );
    }

    /// The zero point of a row, for its bytes as the instructions see them.
    #[inline]
    fn row_zero(&self, row: usize) -> i32 {
        (zero_point(self.a_zero, row) ^ if self.a.is_signed() { SIGN } else { 0 }).into()
    }

    /// The same for a column.
    #[inline]
    fn column_zero(&self, col: usize) -> i32 {
        (zero_point(self.b_zero, col) ^ if self.b.is_signed() { 0 } else { SIGN }).cast_signed().into()
    }

    fn multiply_panel(
        &self,
        backend: Backend,
        left: &Rows<'_>,
        row_sums: Option<&[i32]>,
        panel: &Panel<'_>,
        mut c: Tile<'_, T>,
    ) {
        let (dot, [rows, cols]) = (left.dot, c.shape());
        let (column_sums, words) = panel.bytes.split_at(dot.width * size_of::<i32>());
        let column_sums: &[i32] = cast_slice(column_sums);
        let mut column_zeros = [0; WIDEST_PANEL];
        if row_sums.is_some() {
            for (zero, col) in column_zeros.iter_mut().zip(panel.cols.clone()) {
                *zero = self.column_zero(col);
            }
        }
        // One zero point for all the rows takes the same from each, so it can go with the bias.
        let (is_by_row, first_zero) = (self.a_zero.len() > 1, self.row_zero(0));
        let shared_zero = if is_by_row { 0 } else { first_zero };

        // Tiles of nearly equal height: a last tile of one or two rows would wait on its own sums.
        let tiles = Parts::new(rows, 1, TILE_ROWS);
        let mut ahead = Ahead::over(panel.next, tiles.count() * left.depth.div_ceil(QUAD));
        let first = panel.cols.start;
        let columns = dispatch!(backend, |simd| Columns::new::<_, T>(
            simd,
            &self.rescale,
            first,
            &column_sums[..cols],
            shared_zero
        ));
        let needs_no_mending = panel.outliers.is_empty() && !is_by_row && row_sums.is_none();
        if needs_no_mending && cols == dot.width && T::DATA_TYPE != DataType::I32 {
            for tile in tiles.iter() {
                let (a, c) = (&left.bytes[tile.start * left.stride..], c.block(tile.clone(), 0..cols));
                let mut target = if size_of::<T>() == 1 {
                    Target::Bytes(&columns, c.cast())
                } else {
                    Target::Floats(&columns, c.cast())
                };
                dot.multiply([tile.len(), cols], (a, left.stride), words, &mut ahead, &mut target);
            }
            return;
        }
        let mut sums = Sums::default();
        for tile in tiles.iter() {
            let a = &left.bytes[tile.start * left.stride..];
            dot.multiply(
                [tile.len(), cols],
                (a, left.stride),
                words,
                &mut ahead,
                &mut Target::Sums(&mut sums),
            );
            if !panel.outliers.is_empty() {
                for (row, sums) in sums.0[..tile.len()].iter_mut().enumerate() {
                    outliers::add_products(panel.outliers, &a[row * left.stride..], sums);
                }
            }
            let mut c = c.block(tile.clone(), 0..cols);
            dispatch!(backend, |simd| {
                if is_by_row || row_sums.is_some() {
                    for (row, sums) in tile.clone().zip(&mut sums.0) {
                        let zero = if is_by_row { self.row_zero(left.range.start + row) } else { first_zero };
                        let sum = row_sums
                            .map_or(0, |sums| sums[row])
                            .wrapping_sub(zero.wrapping_mul(left.depth as i32));
                        simd.update_with(&mut sums[..cols], [&column_sums[..cols], &column_zeros[..cols]], {
                            #[inline(always)]
                            |sums, [column_sums, zeros]| {
                                sums - column_sums * (zero - shared_zero) - zeros * sum
                            }
                        });
                    }
                }
                for col in (0..cols).step_by(simd.lanes()) {
                    let rescaling = columns.at(simd, col);
                    for (row, sums) in c.rows().zip(&sums.0) {
                        rescaling.store(simd, &mut row[col..], simd.load(&sums[col..]));
                    }
                }
            });
        }
    }
}

/// Some columns of the right operand, packed.
struct Panel<'a> {
    cols: Range<usize>,
    bytes: &'a [u8],
    outliers: &'a [Outlier],
    /// The panel that is needed after it, to be fetched meanwhile.
    next: &'a [u8],
}

#[inline]
fn zero_point(points: &[u8], index: usize) -> u8 {
    match points {
        [] => 0,
        [all] => *all,
        each => each[index],
    }
}
