//! A few rows of floats times lines of codes, which go from registers into the sums.
//!
//! A vector of words is loaded once, and gives a vector of codes for each of its fields. Those are not neighbours, so
//! the rows are arranged to match, which costs far less than putting the codes in order would.

use super::levels::{FLOATS, LINEAR, LOOKED_UP, Levels, PICKED, WRITTEN};
use super::{Codes, Shifts};
use crate::kernel::isa::prefetch;
use crate::kernel::product::Matrix;
use crate::kernel::tiles::{LINE, LINE_BYTES, Tile};
use crate::kernel::{Backend, MAX_LANES, Nibbles, Simd, Table, Vector, dispatch};

/// How far ahead the codes are asked for. The processor's own guesses stop at the end of each page, and reach half of
/// the memory's rate.
pub(super) const AHEAD: usize = 8192;
/// How far ahead the scales are asked for. That keeps step with codes of 4 bits in blocks of 32.
pub(super) const SCALES_AHEAD: usize = AHEAD / 4;
/// A few products of a level and an element are summed before they are scaled. Below this, that cannot overflow.
pub(super) const MOST_PRODUCT: f32 = 1e36;

/// Says that some memory has rows of floats in the order in which [`Codes::add_dots`] takes them.
pub struct Arranged {
    shape: [usize; 2],
    stride: usize,
    backend: Backend,
}

impl Codes<'_> {
    /// The elements that [`arrange`](Self::arrange) needs for each row.
    pub fn arranged_len(&self) -> usize {
        let per_word = self.format.per_word();
        self.shape[1].div_ceil(MAX_LANES * per_word) * MAX_LANES * (per_word + 1)
    }

    /// Arranges rows that are as long as its lines, for any matrix of its format and blocks. Returns `None` if it is
    /// quicker to [`decode`](Self::decode) the lines, or if the rows hold numbers that only that is right for.
    ///
    /// # Panics
    /// Unless `x` has [`f32_rows`](Matrix::f32_rows) of that length, and `spare` has room for them.
    pub fn arrange(&self, backend: Backend, x: Matrix<'_>, spare: &mut [f32]) -> Option<Arranged> {
        let (format, stride) = (self.format, self.arranged_len());
        assert_eq!(x.cols(), self.shape[1], "the rows must be as long as the lines");
        self.block_of_word().filter(|_| x.cols() > 0 && x.cols().is_multiple_of(format.per_word()))?;
        let values = &mut spare[..x.rows() * stride];
        let is_done = dispatch!(backend, |simd| {
            let is_short_table =
                format.packing.bits == 8 && (simd.lanes() + 1..=MAX_LANES).contains(&format.count);
            let mut is_done = !is_short_table || format.linear.is_some();
            // An iterator's method would not be inlined, and so not be compiled for these instructions.
            for (x, to) in x.f32_rows().zip(values.chunks_exact_mut(stride)) {
                is_done = is_done && self.arrange_row(simd, x, to);
            }
            is_done
        });
        is_done.then_some(Arranged { shape: x.shape(), stride, backend })
    }

    #[inline(always)]
    fn arrange_row<S: Simd>(&self, simd: S, x: &[f32], to: &mut [f32]) -> bool {
        // After the vectors for the fields of a vector of words comes their sum, which the blocks' shifts are multiplied by.
        let (packing, per_word) = (self.format.packing, self.format.per_word());
        let (fields, unit) = (packing.fields(), S::LANES * (per_word + 1));
        to[x.len() / (S::LANES * per_word) * unit..].fill(0.0);
        let mut put = |byte: usize, field: usize, x: f32| {
            let vector = byte % 4 * fields + if packing.high_first { fields - 1 - field } else { field };
            to[byte / (4 * S::LANES) * unit + vector * S::LANES + byte / 4 % S::LANES] = x;
        };
        for (group, x) in x.chunks_exact(packing.run * fields).enumerate() {
            for field in 0..fields {
                for within in 0..packing.run {
                    put(group * packing.run + within, field, x[field * packing.run + within]);
                }
            }
        }
        for unit in to.chunks_exact_mut(unit) {
            let (vectors, sum) = unit.split_at_mut(S::LANES * per_word);
            let mut total = simd.splat(0.0_f32);
            for vector in vectors.chunks_exact(S::LANES) {
                total += simd.load(vector);
            }
            simd.store(sum, total);
        }
        let largest = simd.max_of(
            x,
            #[inline(always)]
            |x| x.abs(),
        );
        largest * (self.format.largest + 256.0) < MOST_PRODUCT
    }

    /// Adds to `y` the product of each row with each line.
    ///
    /// # Panics
    /// Unless `values` are what `x` was arranged in, for such a matrix, and `y` has a row for each of its own and a column for each line.
    pub fn add_dots(&self, x: &Arranged, values: &[f32], mut y: Tile<'_>) {
        assert!(
            x.shape[1] == self.shape[1] && y.shape() == [x.shape[0], self.shape[0]],
            "the operands must agree"
        );
        self.prefetch_start();
        for lines in self.searched_parts(AHEAD.div_ceil(self.shape[1])) {
            self.lines(lines.clone()).add_dots_of_part(x, values, y.block(0..x.shape[0], lines));
        }
    }

    fn add_dots_of_part(&self, x: &Arranged, values: &[f32], y: Tile<'_>) {
        let is_shifted = !matches!(self.shifts, Shifts::None);
        let are_floats = self.are_floats(0..self.shape[0], 0..self.shape[1]);
        macro_rules! with {
            ($simd:ident, $levels:ident, $is_shifted:literal, [$($bits:literal)*]) => {
                match self.format.packing.bits {
                    $($bits => $simd.enable(#[inline(always)] || self.dots::<_, $bits, $levels, $is_shifted>($simd, (values, x.stride), y)),)*
                    _ => unreachable!("no other codes have such levels"),
                }
            };
        }
        use crate::kernel::simd::Instructions;
        crate::__select!(x.backend, |simd| match (self.format.count <= simd.lanes(), self.format.linear) {
            _ if are_floats => with!(simd, FLOATS, true, [8]),
            (true, _) if is_shifted => with!(simd, PICKED, true, [1 2 4 8]),
            (true, _) => with!(simd, PICKED, false, [1 2 4 8]),
            (false, Some(_)) => with!(simd, LINEAR, true, [4 8]),
            (false, None) if self.format.packing.bits == 4 && is_shifted => with!(simd, WRITTEN, true, [4]),
            (false, None) if self.format.packing.bits == 4 => with!(simd, WRITTEN, false, [4]),
            (false, None) if is_shifted => with!(simd, LOOKED_UP, true, [8]),
            (false, None) => with!(simd, LOOKED_UP, false, [8]),
        });
    }

    /// Asks for what the loops, which ask for what is far ahead, would pass over.
    pub(super) fn prefetch_start(&self) {
        let scales: &[u8] = bytemuck::cast_slice(self.scales.data);
        for (bytes, len) in [(self.bytes.data, AHEAD), (scales, SCALES_AHEAD)] {
            bytes.iter().take(len).step_by(LINE_BYTES).for_each(|byte| prefetch(byte));
        }
    }

    /// Asks for as many scales as a line has, far ahead of its own.
    #[inline(always)]
    fn prefetch_scales(&self, scales: &[f32]) {
        let ahead = scales.as_ptr().cast::<u8>().wrapping_add(SCALES_AHEAD);
        for line in 0..self.scales.stride.min(AHEAD).div_ceil(LINE) {
            prefetch(ahead.wrapping_add(line * LINE_BYTES));
        }
    }

    #[inline(always)]
    fn dots<S: Simd, const BITS: u32, const LEVELS: u8, const IS_SHIFTED: bool>(
        &self,
        simd: S,
        (values, stride): (&[f32], usize),
        mut y: Tile<'_>,
    ) {
        let (flips, zero) = self.format.linear.filter(|_| LEVELS == LINEAR).unwrap_or_default();
        let blocks = BlockOfWord::new(simd, self.block_of_word().expect("the blocks allowed arranging"));
        let nibbles =
            (LEVELS == WRITTEN).then(|| simd.table(&self.format.table[..MAX_LANES], Nibbles::LowFirst));
        let levels = Levels::new(simd, self.format);
        let unit = Unit::<S, BITS, LEVELS, IS_SHIFTED> { simd, levels, nibbles, flips, zero, blocks };
        let (words, per_unit) = (self.shape[1] / (32 / BITS) as usize, S::LANES * (32 / BITS + 1) as usize);
        let whole = words / S::LANES;
        for line in 0..self.shape[0] {
            let (bytes, scales) = (self.bytes.from(line), self.scales.from(line));
            self.prefetch_scales(scales);
            let (shifts, is_zero) = match self.shifts {
                Shifts::None => (None, true),
                Shifts::Zeros(zeros) => (Some(zeros.from(line)), true),
                Shifts::Offsets(offsets) => (Some(offsets.from(line)), false),
            };
            for (x, y) in values.chunks_exact(stride).zip(y.rows()) {
                let mut sums = simd.splat(0.0_f32);
                let units =
                    bytes[..4 * S::LANES * whole].chunks_exact(4 * S::LANES).zip(x.chunks_exact(per_unit));
                for (index, (bytes, x)) in units.enumerate() {
                    prefetch(bytes.as_ptr().wrapping_add(AHEAD));
                    sums += unit.dot(index * S::LANES, bytes, x, scales, (shifts, is_zero));
                }
                if whole * S::LANES < words {
                    let (bytes, x) = (&bytes[4 * S::LANES * whole..], &x[whole * per_unit..][..per_unit]);
                    let last = unit.dot(whole * S::LANES, bytes, x, scales, (shifts, is_zero));
                    sums += last.first(words % S::LANES, simd.splat(0.0));
                }
                y[line] += sums.sum();
            }
        }
    }
}

/// Gives each lane the number of the block that its word is in.
#[derive(Clone, Copy)]
pub(super) struct BlockOfWord<S: Simd> {
    simd: S,
    shift: u32,
    lanes: Vector<i32, S>,
}

impl<S: Simd> BlockOfWord<S> {
    #[inline(always)]
    pub(super) fn new(simd: S, shift: u32) -> Self {
        Self { simd, shift, lanes: simd.vector(|lane| lane as i32 >> shift) }
    }

    /// `first` is the number of a vector's first word, and `list` has a number for each block.
    #[inline(always)]
    pub(super) fn spread(&self, list: &[f32], first: usize) -> Vector<f32, S> {
        self.simd.load(&list[first >> self.shift..]).pick(self.lanes)
    }
}

struct Unit<'a, S: Simd, const BITS: u32, const LEVELS: u8, const IS_SHIFTED: bool> {
    simd: S,
    levels: Levels<'a, S, LEVELS>,
    nibbles: Option<Table<S>>,
    flips: i32,
    zero: f32,
    blocks: BlockOfWord<S>,
}

impl<S: Simd, const BITS: u32, const LEVELS: u8, const IS_SHIFTED: bool>
    Unit<'_, S, BITS, LEVELS, IS_SHIFTED>
{
    /// The products of one vector of words, which starts at word `first` of its line.
    #[inline(always)]
    fn dot(
        &self,
        first: usize,
        bytes: &[u8],
        x: &[f32],
        scales: &[f32],
        (shifts, is_zero): (Option<&[f32]>, bool),
    ) -> Vector<f32, S> {
        let (simd, scales) = (self.simd, self.blocks.spread(scales, first));
        let words =
            if LEVELS == LINEAR { simd.load_quads(bytes) ^ self.flips } else { simd.load_quads(bytes) };
        let written = match &self.nibbles {
            Some(table) if LEVELS == WRITTEN => table.get_nibbles(words),
            _ => [simd.splat(0.0); 8],
        };
        // Two sums take turns, to hide the latency of each step.
        let mut sums = [simd.splat(0.0_f32); 2];
        for field in 0..32 / BITS {
            let codes = words >> (field * BITS);
            let levels = match LEVELS {
                LINEAR => (codes & ((1 << BITS) - 1)).cast::<f32>() - self.zero,
                WRITTEN => written[field as usize],
                _ => self.levels.of(codes),
            };
            let x = simd.load(&x[field as usize * S::LANES..][..S::LANES]);
            sums = [sums[1], if field < 2 { levels * x } else { levels.mul_add(x, sums[0]) }];
        }
        let (sum, of_x) = (sums[0] + sums[1], simd.load(&x[32 / BITS as usize * S::LANES..][..S::LANES]));
        match shifts {
            Some(zeros) if IS_SHIFTED && is_zero => (sum - self.blocks.spread(zeros, first) * of_x) * scales,
            Some(offsets) if IS_SHIFTED => sum.mul_add(scales, self.blocks.spread(offsets, first) * of_x),
            _ => sum * scales,
        }
    }
}
