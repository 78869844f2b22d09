//! Exact products of matrices of bytes with zero points.
//!
//! The instructions multiply unsigned by signed bytes, so an operand of the other kind is moved by
//! 128 as it is packed. Zero points are applied afterwards, through the sums of rows and columns.

mod dot;
mod left;
mod panels;
mod rescale;
mod runs;
#[cfg(test)]
mod tests;
mod weights;

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use self::dot::{Ahead, Sums, Target};
use self::left::Rows;
pub use self::left::{ByteMatrix, ByteRows};
use self::panels::{pack_panel, panel_len, runs_len, spare_len, weights_len};
use self::rescale::Columns;
pub use self::rescale::{Grid, IntOutput, Rescale, Rescaling};
use self::runs::Runs;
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
/// Rows with a greater zero point have too few small bytes to be worth searching for runs.
const SMALL_ZERO: i32 = 32;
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

/// A thread's bytes for a panel of the right operand, for packing that, for rows of the left, and for their runs.
fn spare(m: usize, k: usize) -> [usize; 4] {
    let rows = m.next_multiple_of(TILE_ROWS).min(most_rows(k));
    let panel = weights_len(WIDEST_PANEL, k).saturating_add(runs_len(k));
    let left = rows.saturating_mul(k.next_multiple_of(QUAD));
    [panel, spare_len(k), left, rows / TILE_ROWS * runs_len(k)]
        .map(|bytes| bytes.next_multiple_of(LINE_BYTES))
}

/// The most rows of a task: whole tiles, and at least one.
fn most_rows(k: usize) -> usize {
    (LEFT_BLOCK / k.max(1)).clamp(TILE_ROWS, MOST_ROWS) / TILE_ROWS * TILE_ROWS
}

/// How the rows and the columns of the result are shared among tasks.
fn tasks([m, n, k]: [usize; 3], threads: usize) -> Tiling {
    let is_small = k.saturating_mul(n) <= SMALL_WEIGHTS;
    let most_rows = most_rows(k);
    let short = (SHORT_BLOCK / k.max(1)).clamp(4 * TILE_ROWS, 16 * TILE_ROWS).min(most_rows);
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
        let backend = if let IntRight::Packed(b) = self.b { b.backend } else { backend };
        let has_row_runs = backend.sums_halves() && self.row_zero(0) <= SMALL_ZERO;
        let (tiling, spare) = (tasks([m, n, k], pool.threads()), spare(m, k));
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
                let (packing, rest) = rest.split_at_mut(spare[1]);
                let (left, rest) = rest.split_at_mut(spare[2]);
                let row_runs = if has_row_runs { cast_slice_mut(&mut rest[..spare[3]]) } else { &mut [][..] };
                let is_new = held.replace(rows.start) != Some(rows.start);
                let left = Rows::new(backend, self.a, rows, left, is_new);
                if is_new && needs_row_sums {
                    left.sum_into(backend, row_sums);
                }
                if is_new {
                    left.find_runs(backend, row_runs);
                }
                for part in steps(cols.clone(), backend.panel_width()) {
                    let bytes = match self.b {
                        IntRight::Packed(b) => b.panel(part.start),
                        b => {
                            let panel = &mut right[..panel_len(backend, k)];
                            pack_panel(backend, b, part.clone(), panel, packing);
                            panel
                        }
                    };
                    let next = if part.end < cols.end { part.end } else { tiling.after(task).cols.start };
                    let next = if let IntRight::Packed(b) = self.b { b.panel(next) } else { &[] };
                    let c = tile.block(0..left.range.len(), part.start - cols.start..part.end - cols.start);
                    let row_sums = needs_row_sums.then_some(&row_sums[..]);
                    self.multiply_panel(
                        backend,
                        (&left, row_runs),
                        row_sums,
                        &Panel { cols: part, bytes, next },
                        c,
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
        (left, row_runs): (&Rows<'_>, &[u16]),
        row_sums: Option<&[i32]>,
        panel: &Panel<'_>,
        mut c: Tile<'_, T>,
    ) {
        let (width, cols, steps) = (backend.panel_width(), c.shape()[1], left.depth.div_ceil(QUAD));
        let (weights, own_runs) = panel.bytes.split_at(weights_len(width, left.depth));
        let (column_sums, words) = weights.split_at(width * size_of::<i32>());
        let own_runs =
            if own_runs.is_empty() { Runs::default() } else { Runs::read(cast_slice(own_runs), steps) };
        let mut row_runs = row_runs.chunks_exact(Runs::room(steps)).map(|room| Runs::read(room, steps));
        let mut next_runs =
            || row_runs.next().filter(|runs| runs.saving() > own_runs.saving()).unwrap_or(own_runs);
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

        let tiles = left.tiles();
        let mut ahead = Ahead::over(panel.next, tiles.count() * steps);
        let first = panel.cols.start;
        let columns = dispatch!(backend, |simd| Columns::new::<_, T>(
            simd,
            &self.rescale,
            first,
            &column_sums[..cols],
            shared_zero
        ));
        let needs_no_mending = !is_by_row && row_sums.is_none();
        if needs_no_mending && cols == width && T::DATA_TYPE != DataType::I32 {
            for tile in tiles.iter() {
                let (a, c) = (&left.bytes[tile.start * left.stride..], c.block(tile.clone(), 0..cols));
                let mut target = if size_of::<T>() == 1 {
                    Target::Bytes(&columns, c.cast())
                } else {
                    Target::Floats(&columns, c.cast())
                };
                dot::multiply(
                    backend,
                    [tile.len(), cols],
                    (a, left.stride),
                    (words, next_runs()),
                    &mut ahead,
                    &mut target,
                );
            }
            return;
        }
        let mut sums = Sums::default();
        for tile in tiles.iter() {
            let a = &left.bytes[tile.start * left.stride..];
            let target = &mut Target::Sums(&mut sums);
            dot::multiply(
                backend,
                [tile.len(), cols],
                (a, left.stride),
                (words, next_runs()),
                &mut ahead,
                target,
            );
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
