//! Rows of floats that are rounded to bytes in blocks, and their products with lines of codes, in integers.

use bytemuck::cast_slice_mut;

use super::{CodeFormat, Codes, Packing, Shifts};
use crate::kernel::product::Matrix;
use crate::kernel::tiles::{Cpu, LINE, Tile, scratch_for, shares};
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
    pub fn rows(&self, rows: std::ops::Range<usize>) -> Self {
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
        let entries = self.entries().next_multiple_of(LINE);
        let (scales, rest) = to.split_at_mut(entries);
        let (sums, rest) = rest.split_at_mut(entries);
        let (starts, planes) = rest.split_at_mut(entries);
        let [scales, sums, starts] = [scales, sums, starts].map(|list| list.chunks_exact_mut(self.repeats));
        let mut entries = scales.zip(sums).zip(starts);
        let planes = &mut cast_slice_mut::<f32, u8>(planes)[..x.len()];
        let (mut bytes, plane_len) = ([0_u8; CHUNK], x.len() / self.fields);
        for (chunk, x) in x.chunks(CHUNK).enumerate() {
            for ((x, to), ((scales, sums), starts)) in
                x.chunks_exact(self.block).zip(bytes.chunks_exact_mut(self.block)).zip(&mut entries)
            {
                let (scale, sum) = round_block(simd, x, to);
                scales.fill(scale);
                sums.fill(sum as f32 / self.repeats as f32);
                starts.fill(0.0);
                starts[0] = f32::from_bits((-self.zero * sum).cast_unsigned());
            }
            let (bytes, planes) = (&bytes[..x.len()], &mut planes[chunk * CHUNK / self.fields..]);
            match self.fields {
                1 => planes[..bytes.len()].copy_from_slice(bytes),
                2 => separate::<u16>(bytes, planes, plane_len),
                _ => separate::<u32>(bytes, planes, plane_len),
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

/// Writes a block as signed bytes, and returns its scale and their sum. A block with NaN or infinity has the scale NaN.
#[inline(always)]
fn round_block<S: Simd>(simd: S, x: &[f32], to: &mut [u8]) -> (f32, i32) {
    let mut largest = simd.splat(0.0_f32);
    for x in x.chunks_exact(S::LANES) {
        largest = largest.maximum(simd.load(x).abs());
    }
    let largest = largest.reduce(
        #[inline(always)]
        |a, b| a.maximum(b),
    );
    let factor = 127.0 / largest;
    let factor = if factor.is_finite() { factor } else { 0.0 };
    let mut sums = simd.splat(0);
    for (x, to) in x.chunks_exact(S::LANES).zip(to.chunks_exact_mut(S::LANES)) {
        let steps = (simd.load(x) * factor).round_small();
        simd.store_bytes(to, steps);
        sums += steps;
    }
    (if largest.is_finite() { largest / 127.0 } else { f32::NAN }, sums.sum())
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
