//! A table of 16 floats that is held in registers, for 4-bit codes.

use super::{Simd, Vector};

/// How the 32 codes of a group of 16 bytes are arranged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Nibbles {
    /// Each byte holds two neighbours, the first in its low half, as in ONNX.
    LowFirst,
    /// The first is in its high half, as in bitsandbytes.
    HighFirst,
    /// The low halves hold the first 16, and the high halves the rest, as in GGUF.
    Split,
}

/// The value of each 4-bit code, from [`Simd::table`].
#[derive(Clone, Copy)]
pub struct Table<S: Simd> {
    simd: S,
    lookup: S::Lookup,
}

impl<S: Simd> Table<S> {
    pub(super) fn new(simd: S, values: &[f32], nibbles: Nibbles) -> Self {
        let Ok(values) = values.try_into() else { panic!("a table has 16 values, not {}", values.len()) };
        let order = std::array::from_fn(|element| match nibbles {
            Nibbles::LowFirst => element,
            Nibbles::HighFirst => element ^ 1,
            Nibbles::Split => element % 16 * 2 + element / 16,
        } as u8);
        Self { simd, lookup: simd.lookup(values, &order) }
    }

    /// The value of the low four bits of each lane.
    #[inline(always)]
    pub fn get(&self, codes: Vector<i32, S>) -> Vector<f32, S> {
        Vector::of_floats(self.simd, self.simd.look_up(&self.lookup, codes.ints()))
    }

    /// The values of each nibble of each lane, from the lowest.
    #[inline(always)]
    pub(in crate::kernel) fn get_nibbles(&self, words: Vector<i32, S>) -> [Vector<f32, S>; 8] {
        let quick = self.simd.look_up_nibbles(&self.lookup, words.ints());
        let mut values = [self.simd.splat(0.0); 8];
        for (nibble, values) in values.iter_mut().enumerate() {
            *values = match &quick {
                Some(quick) => Vector::of_floats(self.simd, quick[nibble]),
                None => self.get(words >> (4 * nibble as u32)),
            };
        }
        values
    }

    /// Fills `to` with the values of codes that are below 16, and have a byte each.
    #[inline(always)]
    pub(in crate::kernel) fn look_up_bytes(&self, codes: &[u8], to: &mut [f32]) {
        let (whole, rest) = to.as_chunks_mut();
        let (groups, last) = codes.split_at(32 * whole.len());
        for (to, codes) in whole.iter_mut().zip(groups.as_chunks().0) {
            self.simd.expand_bytes(&self.lookup, codes, to);
        }
        for (to, codes) in rest.chunks_mut(S::LANES).zip(last.chunks(S::LANES)) {
            self.simd.store(to, self.get(self.simd.load_bytes(codes)));
        }
    }

    /// Fills `to` with the values of the codes at the start of `bytes`. On AVX2 this is quicker
    /// than [`get`](Self::get).
    ///
    /// # Panics
    /// If `bytes` is less than half as long as `to`.
    #[inline(always)]
    pub fn decode(&self, bytes: &[u8], to: &mut [f32]) {
        let (whole, rest) = to.as_chunks_mut();
        let (groups, last) = bytes.split_at(16 * whole.len());
        for (to, bytes) in whole.iter_mut().zip(groups.as_chunks().0) {
            self.simd.expand(&self.lookup, bytes, to);
        }
        if !rest.is_empty() {
            assert!(2 * last.len() >= rest.len(), "the bytes must hold a code for each value");
            let last = &last[..last.len().min(16)];
            let (mut bytes, mut values) = ([0; 16], [0.0; 32]);
            bytes[..last.len()].copy_from_slice(last);
            self.simd.expand(&self.lookup, &bytes, &mut values);
            rest.copy_from_slice(&values[..rest.len()]);
        }
    }
}
