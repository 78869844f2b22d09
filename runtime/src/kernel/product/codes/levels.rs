//! The ways in which a vector of codes becomes its levels.

use super::CodeFormat;
use super::floats::SmallFloats;
use crate::kernel::{Simd, Vector};

// They are numbers so that they can be generic parameters.
pub(super) const LINEAR: u8 = 0;
/// The levels fit one vector.
pub(super) const PICKED: u8 = 1;
pub(super) const LOOKED_UP: u8 = 2;
/// They fit two, and a step of its own finds many at once.
pub(super) const WRITTEN: u8 = 3;
pub(super) const FLOATS: u8 = 4;

pub(super) struct Levels<'a, S: Simd, const LEVELS: u8> {
    simd: S,
    table: &'a [f32; 256],
    picks: Vector<f32, S>,
    floats: SmallFloats,
    mask: i32,
    flip: i32,
    /// What [`uncentred`](Self::uncentred) leaves to be subtracted.
    pub zero: f32,
}

impl<'a, S: Simd, const LEVELS: u8> Levels<'a, S, LEVELS> {
    #[inline(always)]
    pub(super) fn new(simd: S, format: &'a CodeFormat) -> Self {
        let (flips, zero) = format.linear.filter(|_| LEVELS == LINEAR).unwrap_or_default();
        let mask = (1 << format.packing.bits) - 1;
        let floats = format.floats.unwrap_or_default();
        Self {
            simd,
            table: &format.table,
            picks: simd.load(&format.table),
            floats,
            mask,
            flip: flips & mask,
            zero,
        }
    }

    /// The levels of the codes in the low bits of each lane, plus `zero`.
    #[inline(always)]
    pub(super) fn uncentred(&self, codes: Vector<i32, S>) -> Vector<f32, S> {
        match LEVELS {
            LINEAR => (codes & self.mask ^ self.flip).cast(),
            PICKED => self.picks.pick(codes),
            FLOATS => self.floats.levels(codes),
            _ => self.simd.look_up_bytes(self.table, codes),
        }
    }

    #[inline(always)]
    pub(super) fn of(&self, codes: Vector<i32, S>) -> Vector<f32, S> {
        if LEVELS == LINEAR { self.uncentred(codes) - self.zero } else { self.uncentred(codes) }
    }
}
