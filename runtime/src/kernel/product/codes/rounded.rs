//! Rows of floats that are rounded to bytes in blocks, and their products with lines of codes, in integers.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::{CodeFormat, Codes, Packing, Shifts};
use crate::kernel::product::Matrix;
use crate::kernel::tiles::{Cpu, LINE, Tile, scratch_for, shares, steps};
use crate::kernel::{Backend, MAX_LANES, Simd, Vector, dispatch};

/// With more rows than this, turning the codes into panels pays.
const MOST_VECTORS: usize = 5;
/// The longest block, and so much of a row is rounded at a time.
pub(super) const CHUNK: usize = 512;

/// Rows in which each block is a scale times whole numbers from -127 to 127.
///
/// A row holds three lists with an entry for each block, and then a plane of bytes for each field of the codes' bytes.
pub struct RoundedRows<'a> {
    pub(super) data: &'a [f32],
    pub(super) shape: [usize; 2],
    pub(super) block: usize,
    pub(super) fields: usize,
    /// How many times a block's scale and sum are repeated: for few rows, once for each lane of their sums.
    pub(super) repeats: usize,
    /// The words of codes that such a lane sums: 1 or 4.
    pub(super) group: usize,
    /// The whole part of the zero point that all blocks have.
    pub(super) zero: i32,
    are_few: bool,
    pub(super) backend: Backend,
}

/// Where the parts of a row start in it, and so where any row's do, for some position on.
#[derive(Clone, Copy)]
pub(super) struct Parts {
    /// In elements.
    pub scales: usize,
    pub sums: usize,
    /// Each sum times minus the whole part of the zero point that all blocks have, as an `i32`.
    pub starts: usize,
    /// In bytes. The planes are a row's length over their number apart.
    pub bytes: usize,
}

impl CodeFormat {
    /// Whether such codes, in blocks of this length, can be multiplied with [`RoundedRows`].
    pub fn takes_rounded(&self, block: usize) -> bool {
        let is_usual =
            self.packing == Packing::low_first(self.packing.bits) && self.count == 1 << self.packing.bits;
        is_usual
            && self.packing.bits > 1
            && self.linear.is_some()
            && block.is_power_of_two()
            && (MAX_LANES..=CHUNK).contains(&block)
    }
}

impl<'a> RoundedRows<'a> {
    /// The elements of scratch for rows of this shape, with any codes and blocks.
    pub fn scratch_len([rows, len]: [usize; 2]) -> usize {
        let entries = len / if rows <= MOST_VECTORS { 4 } else { MAX_LANES };
        scratch_for(1, rows.saturating_mul(row_len(len, entries)))
    }

    /// Rounds each block of `x` to the nearest multiples of its greatest magnitude over 127.
    ///
    /// # Panics
    /// Unless the format [takes](CodeFormat::takes_rounded) such blocks, `x` has [`f32_rows`](Matrix::f32_rows) of
    /// whole ones, and `scratch` is sized by [`scratch_len`](Self::scratch_len).
    pub fn new(
        cpu: Cpu<'_>,
        x: Matrix<'_>,
        format: &CodeFormat,
        block: usize,
        scratch: &'a mut [f32],
    ) -> Self {
        let (shape @ [rows, len], fields) = (x.shape(), format.packing.fields());
        assert!(
            format.takes_rounded(block) && len.is_multiple_of(block),
            "the blocks must suit the codes and the rows"
        );
        // Scaling is half of the work where it follows each word, and four words of 4 bits still fit 16-bit sums.
        let is_grouped =
            cpu.backend.sums_halves() && format.packing.bits == 4 && block >= 4 * format.per_word();
        let group = if is_grouped { 4 } else { 1 };
        let repeats = if rows <= MOST_VECTORS { block / (group * format.per_word()) } else { 1 };
        let zero = format.linear.map_or(0.0, |(_, zero)| zero.clamp(0.0, 255.0)) as i32;
        let mut rounded = Self {
            data: &[],
            shape,
            block,
            fields,
            repeats,
            group,
            zero,
            are_few: rows <= MOST_VECTORS,
            backend: cpu.backend,
        };
        let stride = rounded.stride();
        let data = shares(scratch, rows * stride).next().unwrap_or_default();
        cpu.pool.rows(data, stride, |first, run| {
            let x = x.block(first..first + run.len() / stride, 0..len);
            dispatch!(cpu.backend, |simd| {
                for (x, to) in x.f32_rows().zip(run.chunks_exact_mut(stride)) {
                    rounded.round_row(simd, x, to);
                }
            });
        });
        rounded.data = data;
        rounded
    }

    /// Some of its rows.
    pub fn rows(&self, rows: Range<usize>) -> Self {
        let data = &self.data[rows.start * self.stride()..rows.end * self.stride()];
        Self { data, shape: [rows.len(), self.shape[1]], ..*self }
    }

    fn entries(&self) -> usize {
        self.shape[1] / self.block * self.repeats
    }

    pub(super) fn stride(&self) -> usize {
        row_len(self.shape[1], self.entries())
    }

    pub(super) fn parts(&self, position: usize) -> Parts {
        let (list, entry) = (self.entries().next_multiple_of(LINE), position / self.block * self.repeats);
        let bytes = 3 * list * size_of::<f32>() + position / self.fields;
        Parts { scales: entry, sums: list + entry, starts: 2 * list + entry, bytes }
    }

    #[inline(always)]
    fn round_row<S: Simd>(&self, simd: S, x: &[f32], to: &mut [f32]) {
        let (lists, planes) = to.split_at_mut(3 * self.entries().next_multiple_of(LINE));
        let planes = &mut cast_slice_mut::<f32, u8>(planes)[..x.len()];
        let (mut bytes, plane_len) = ([0_u8; CHUNK], x.len() / self.fields);
        let mut entry = 0;
        for (chunk, x) in x.chunks(CHUNK).enumerate() {
            for (x, to) in x.chunks(S::LANES * self.block).zip(bytes.chunks_mut(S::LANES * self.block)) {
                let (count, [scales, sums]) =
                    (x.len() / self.block * self.repeats, round_blocks(simd, x, self.block, to));
                self.write_entries(simd, [scales, sums], entry..entry + count, lists);
                entry += count;
            }
            let (bytes, planes) = (&bytes[..x.len()], &mut planes[chunk * CHUNK / self.fields..]);
            match self.fields {
                1 => planes[..bytes.len()].copy_from_slice(bytes),
                2 => separate::<u16>(bytes, planes, plane_len),
                _ => separate::<u32>(bytes, planes, plane_len),
            }
        }
    }

    /// Writes some entries of the three lists, from a lane for each block.
    #[inline(always)]
    fn write_entries<S: Simd>(
        &self,
        simd: S,
        [scales, sums]: [Vector<f32, S>; 2],
        entries: Range<usize>,
        lists: &mut [f32],
    ) {
        let (list, shift) = (lists.len() / 3, self.repeats.ilog2());
        // Each repeat has an equal part of the sum, but only the first has the start, which is a whole number.
        let (parts, starts) = (sums / self.repeats as f32, sums.round_small() * -self.zero);
        for some in steps(0..entries.len(), S::LANES) {
            let numbers = simd.vector(|lane| lane as i32) + some.start as i32;
            let blocks = numbers >> shift;
            let is_first = ((numbers - (blocks << shift)) - 1) >> 31;
            let starts = Vector::from_bits(Vector::from_bits(starts).pick(blocks).to_bits() & is_first);
            for (place, vector) in [scales.pick(blocks), parts.pick(blocks), starts].into_iter().enumerate() {
                simd.store(&mut lists[place * list + entries.start..][some.clone()], vector);
            }
        }
    }

    /// Adds to `y` the product of each row, from position `first` on, with each line of codes.
    ///
    /// # Panics
    /// Unless the codes have the format and the blocks that it was made for, no offsets, and fit the rows and `y`.
    pub fn add_product(&self, first: usize, codes: &Codes<'_>, y: Tile<'_>) {
        let [lines, len] = codes.shape;
        let is_like = codes.format.takes_rounded(self.block)
            && (codes.block, codes.format.packing.fields()) == (self.block, self.fields)
            && !matches!(codes.shifts, Shifts::Offsets(_));
        assert!(is_like, "the codes must be of the kind that the rows were rounded for");
        let is_inside = first.is_multiple_of(self.block)
            && len.is_multiple_of(self.block)
            && first + len <= self.shape[1];
        assert!(is_inside && y.shape() == [self.shape[0], lines], "the operands must agree");
        if self.shape[0] == 0 {
            return;
        }
        if self.are_few { self.add_dots(first, codes, y) } else { self.add_tiles(first, codes, y) }
    }

    /// What is left of the zero point that all blocks have, once the sums start from [`Parts::starts`]. It is `None` if
    /// that is nothing, and the blocks have none of their own.
    pub(super) fn rest_of_zero(&self, codes: &Codes<'_>) -> Option<f32> {
        let rest = codes.format.linear.unwrap_or_default().1 - self.zero as f32;
        (rest != 0.0 || !matches!(codes.shifts, Shifts::None)).then_some(rest)
    }
}

/// The extra lines let the last vectors reach beyond the bytes.
fn row_len(len: usize, entries: usize) -> usize {
    3 * entries.next_multiple_of(LINE) + (len / 4).next_multiple_of(LINE) + 4 * LINE
}

/// Without an instruction for four products at once, those of codes of up to 4 bits are summed in halves of 16 bits, which
/// takes half the multiplications. This many steps cannot overflow one.
pub(super) const SHORT_STEPS: usize = i16::MAX as usize / (2 * 15 * 127);

/// Adds the two halves of each lane to a sum.
#[inline(always)]
pub(super) fn add_halves<S: Simd>(simd: S, sums: S::Ints, halves: S::Ints) -> S::Ints {
    simd.dot_pairs(sums, halves, simd.splat_int(0x0001_0001))
}

/// One field of each byte, in its low bits.
#[inline(always)]
pub(super) fn field_of<S: Simd, const BITS: u32>(words: Vector<i32, S>, field: u32) -> Vector<i32, S> {
    if BITS == 8 { words } else { words >> (field * BITS) & i32::from_ne_bytes([((1 << BITS) - 1) as u8; 4]) }
}

/// Writes blocks as signed bytes, and returns their scales and their sums, with a lane for each. A block with NaN or
/// infinity has the scale NaN.
///
/// With a vector for each block, one transposition takes the place of a reduction across the lanes of each.
#[inline(always)]
fn round_blocks<S: Simd>(simd: S, x: &[f32], block: usize, to: &mut [u8]) -> [Vector<f32, S>; 2] {
    let zero = simd.splat(0.0_f32);
    let mut square = [zero; MAX_LANES];
    for (largest, x) in square.iter_mut().zip(x.chunks_exact(block)) {
        for x in x.chunks_exact(S::LANES) {
            *largest = largest.maximum(simd.load(x).abs());
        }
    }
    simd.transpose(&mut square);
    let mut largest = zero;
    for &vector in &square[..S::LANES] {
        largest = largest.maximum(vector);
    }
    let factors =
        largest.map(|largest| Some(127.0 / largest).filter(|factor| factor.is_finite()).unwrap_or(0.0));

    let blocks = x.chunks_exact(block).zip(to.chunks_exact_mut(block)).zip(factors.as_slice());
    for (sum, ((x, to), &factor)) in square.iter_mut().zip(blocks) {
        let mut total = simd.splat(0);
        for (x, to) in x.chunks_exact(S::LANES).zip(to.chunks_exact_mut(S::LANES)) {
            let steps = (simd.load(x) * factor).round_small();
            simd.store_bytes(to, steps);
            total += steps;
        }
        *sum = total.cast();
    }
    simd.transpose(&mut square);
    let mut sums = zero;
    for &vector in &square[..S::LANES] {
        sums += vector;
    }
    [largest.map(|largest| if largest.is_finite() { largest / 127.0 } else { f32::NAN }), sums]
}

/// Deals bytes out to as many planes as a `W` has bytes.
#[inline(always)]
fn separate<W: bytemuck::Pod + Into<u32>>(bytes: &[u8], planes: &mut [u8], plane_len: usize) {
    for plane in 0..size_of::<W>() {
        for (to, group) in planes[plane * plane_len..].iter_mut().zip(bytes.chunks_exact(size_of::<W>())) {
            *to = (bytemuck::pod_read_unaligned::<W>(group).into() >> (8 * plane)) as u8;
        }
    }
}
