//! Products with a weight that is quantised in blocks. They read it as files store it, so nothing is packed, and a
//! weight that is streamed is as quick as one that stays.

mod decode;
mod dots;
mod floats;
mod levels;
mod panels;
mod rounded;
mod rounded_dots;
mod rounded_tiles;
mod sums;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use self::dots::Arranged;
use self::floats::SmallFloats;
pub use self::rounded::RoundedRows;
use crate::kernel::MAX_LANES;
use crate::{Result, ensure};

/// How the codes of a line lie in its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packing {
    /// The bits of a code: 1, 2, 4 or 8.
    pub bits: usize,
    /// So many codes fill one field of as many bytes, before the next field of those bytes is filled. It is 1 where
    /// neighbours share a byte, as in ONNX, and otherwise a multiple of 16, as in GGUF.
    pub run: usize,
    /// Whether the first field is the highest, as in bitsandbytes.
    pub high_first: bool,
}

impl Packing {
    /// Neighbours share a byte, and the first has its lowest bits.
    pub fn low_first(bits: usize) -> Self {
        Self { bits, run: 1, high_first: false }
    }

    /// The codes in a byte.
    #[inline]
    pub fn fields(self) -> usize {
        8 / self.bits
    }

    /// The bit at which a field starts.
    #[inline]
    pub fn shift(self, field: usize) -> usize {
        self.bits * if self.high_first { self.fields() - 1 - field } else { field }
    }
}

/// What the codes of a weight are: how they are packed, and the number that each stands for, which is its *level*.
#[derive(Clone, Debug)]
pub struct CodeFormat {
    packing: Packing,
    /// The level of a byte's lowest field.
    table: [f32; 256],
    /// How many codes have a level.
    count: usize,
    /// Set if a level is `(code ^ flip) - zero`, with the flip for every field of a word.
    linear: Option<(i32, f32)>,
    floats: Option<SmallFloats>,
    /// The greatest magnitude of a level that is finite.
    largest: f32,
}

impl CodeFormat {
    /// `levels` has one for each code. With 8 bits it may stop early, if no weight has a greater code.
    pub fn new(packing: Packing, levels: &[f32]) -> Result<Self> {
        let Packing { bits, run, .. } = packing;
        ensure!(matches!(bits, 1 | 2 | 4 | 8), "a code has 1, 2, 4 or 8 bits, not {bits}");
        ensure!(
            run == 1 || (run > 0 && run.is_multiple_of(16)),
            "a run has 1 byte or a multiple of 16, not {run}"
        );
        let (count, all) = (levels.len(), 1 << bits);
        ensure!(
            count == all || (bits == 8 && (1..all).contains(&count)),
            "codes of {bits} bits cannot have {count} levels"
        );
        let is_linear = |&flip: &usize| {
            let zero = levels.get(flip).map(|level| -level)?;
            let holds = levels.iter().enumerate().all(|(code, &level)| level == (code ^ flip) as f32 - zero);
            let flips = (0..32).step_by(bits).fold(0, |word, shift| word | (flip as u32) << shift);
            (holds && zero.is_finite()).then_some((flips.cast_signed(), zero))
        };
        let linear = [0, all / 2].iter().find_map(is_linear);
        let finite = levels.iter().filter(|level| level.is_finite());
        Ok(Self {
            packing,
            table: std::array::from_fn(|byte| levels.get(byte % all).copied().unwrap_or(0.0)),
            count,
            linear,
            floats: SmallFloats::of(levels).filter(|_| linear.is_none()),
            largest: finite.fold(0.0, |largest, level| level.abs().max(largest)),
        })
    }

    /// How its codes are packed.
    pub fn packing(&self) -> Packing {
        self.packing
    }

    /// The level of each code.
    pub fn levels(&self) -> &[f32] {
        &self.table[..self.count]
    }

    /// The codes in a 32-bit word.
    fn per_word(&self) -> usize {
        32 / self.packing.bits
    }
}

/// The lines of a tensor, each of which starts `stride` elements after the one before.
#[derive(Clone, Copy, Debug)]
pub struct Lines<'a, T> {
    /// From the start of the first line on.
    pub data: &'a [T],
    /// With zero, all share one.
    pub stride: usize,
}

impl<'a, T: Copy> Lines<'a, T> {
    /// A line, and all that follows it.
    #[inline(always)]
    fn from(self, line: usize) -> &'a [T] {
        &self.data[line * self.stride..]
    }

    fn skip(self, lines: usize) -> Self {
        Self { data: self.from(lines), ..self }
    }
}

/// What a block has beside its scale.
#[derive(Clone, Copy, Debug)]
pub enum Shifts<'a> {
    /// A weight is `level * scale`.
    None,
    /// It is `(level - zero) * scale`.
    Zeros(Lines<'a, f32>),
    /// It is `level * scale + offset`.
    Offsets(Lines<'a, f32>),
}

/// A matrix of codes, whose lines are cut into blocks that each have a scale.
#[derive(Clone, Copy, Debug)]
pub struct Codes<'a> {
    /// What the codes are.
    pub format: &'a CodeFormat,
    /// The number of lines, and of codes in each.
    pub shape: [usize; 2],
    /// The codes.
    pub bytes: Lines<'a, u8>,
    /// The codes in a block, for which [`has_block`](Self::has_block) must hold.
    pub block: usize,
    /// One for each block.
    pub scales: Lines<'a, f32>,
    /// Likewise.
    pub shifts: Shifts<'a>,
}

impl Codes<'_> {
    /// Whether lines of `len` codes can have blocks of this many: one, a multiple of 16, or all.
    pub fn has_block(block: usize, len: usize) -> bool {
        block == 1 || (block > 0 && (block.is_multiple_of(MAX_LANES) || block >= len))
    }

    /// Some of its lines.
    pub fn lines(self, lines: Range<usize>) -> Self {
        assert!(
            lines.start < lines.end && lines.end <= self.shape[0],
            "some lines must lie inside their matrix"
        );
        let shifts = match self.shifts {
            Shifts::None => Shifts::None,
            Shifts::Zeros(zeros) => Shifts::Zeros(zeros.skip(lines.start)),
            Shifts::Offsets(offsets) => Shifts::Offsets(offsets.skip(lines.start)),
        };
        let (bytes, scales) = (self.bytes.skip(lines.start), self.scales.skip(lines.start));
        Self { shape: [lines.len(), self.shape[1]], bytes, scales, shifts, ..self }
    }

    /// The first code that has no level, if there is one.
    pub fn invalid_code(&self) -> Option<u8> {
        let last = u8::try_from(self.format.count - 1).ok().filter(|_| self.format.packing.bits == 8)?;
        if last == u8::MAX {
            return None;
        }
        let lines = (0..self.shape[0]).map(|line| &self.bytes.from(line)[..self.shape[1]]);
        let greatest = |line: &[u8]| line.iter().fold(0, |greatest, &code| code.max(greatest));
        crate::kernel::vectorize(
            #[inline(always)]
            || lines.map(greatest).find(|&code| code > last),
        )
    }

    /// The shift that takes the number of a word in a line to that of its block, if every word is within one.
    fn block_of_word(&self) -> Option<u32> {
        let Packing { run, .. } = self.format.packing;
        let (per_word, group) = (self.format.per_word(), run * self.format.packing.fields());
        if self.block >= self.shape[1] {
            return Some(31);
        }
        let is_aligned = self.block.is_multiple_of(per_word) && self.block.is_multiple_of(group);
        (is_aligned && self.block.is_power_of_two()).then(|| (self.block / per_word).ilog2())
    }
}
