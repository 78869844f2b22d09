//! Levels that are floats of 8 bits. They are worked out from a code's bits, which is far quicker than a look-up.

use std::ops::Range;

use super::Codes;
use crate::kernel::{Simd, Vector, vectorize};

/// A sign, an exponent and a mantissa, with subnormal numbers.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SmallFloats {
    mantissa_bits: u32,
    least_normal: f32,
    /// A code is no number if `(code & mask) - first` is below `count`.
    mask: u8,
    first: u8,
    count: u8,
}

impl SmallFloats {
    /// The format that has these levels, if there is one.
    pub(super) fn of(levels: &[f32]) -> Option<Self> {
        let levels: &[f32; 256] = levels.try_into().ok()?;
        let first = levels.iter().position(|level| !level.is_finite()).unwrap_or(0) as u8;
        let mask = if first < 0x80 { 0x7f } else { 0xff };
        let count = (first..=mask).take_while(|&code| !levels[usize::from(code)].is_finite()).count() as u8;
        let with = |mantissa_bits: u32| Self {
            mantissa_bits,
            least_normal: levels[1 << mantissa_bits],
            mask,
            first,
            count,
        };
        (1..7).map(with).find(|format| {
            let simd = crate::kernel::Portable;
            let holds =
                |code: u8| format.levels(simd.splat(code.into())).as_slice()[0] == levels[usize::from(code)];
            (0..=u8::MAX).all(|code| format.distance(code) < count || holds(code))
        })
    }

    #[inline(always)]
    fn distance(&self, code: u8) -> u8 {
        (code & self.mask).wrapping_sub(self.first)
    }

    /// The levels of the codes in the low bits of each lane, which must be numbers.
    #[inline(always)]
    pub(super) fn levels<S: Simd>(&self, codes: Vector<i32, S>) -> Vector<f32, S> {
        let top = codes << 24;
        let start = (self.least_normal / 2.0).to_bits().cast_signed();
        let normal = Vector::from_bits(((top & i32::MAX) >> (self.mantissa_bits + 1)) + start);
        // With an exponent of zero there is no leading one, which this takes off. With any other it is the greater.
        let magnitude = normal.min(normal.mul_add(2.0, -self.least_normal));
        Vector::from_bits(magnitude.to_bits() | top & i32::MIN)
    }
}

impl Codes<'_> {
    /// Whether its levels are such floats, and these of its codes are all numbers.
    pub(super) fn are_floats(&self, lines: Range<usize>, positions: Range<usize>) -> bool {
        let Some(format) = self.format.floats else { return false };
        vectorize(
            #[inline(always)]
            || {
                let mut least = u8::MAX;
                for line in lines {
                    for &code in &self.bytes.from(line)[positions.clone()] {
                        least = least.min(format.distance(code));
                    }
                }
                least >= format.count
            },
        )
    }

    /// Its lines in parts that stay in the cache, if they have to be searched for codes that are no numbers.
    pub(super) fn searched_parts(&self, lines: usize) -> impl Iterator<Item = Range<usize>> {
        let step = if self.format.floats.is_some() { lines } else { self.shape[0].max(1) };
        crate::kernel::tiles::steps(0..self.shape[0], step)
    }
}
