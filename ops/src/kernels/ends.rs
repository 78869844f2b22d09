//! How a loop that computes in `f32` reads and writes its tensors, which may be quantised.

use std::marker::PhantomData;

use opweave::kernel::product::{IntOutput, Rescale};
use opweave::kernel::{Simd, Vector};
use opweave::tensor::Element;

pub(crate) trait Ends: Sync {
    type Input: Sync;
    type Output: Element;

    fn load<S: Simd>(&self, simd: S, from: &[Self::Input]) -> Vector<f32, S>;
    /// `channel` is that of the first lane.
    fn store<S: Simd>(&self, simd: S, to: &mut [Self::Output], values: Vector<f32, S>, channel: usize);
}

pub(crate) struct Floats;

impl Ends for Floats {
    type Input = f32;
    type Output = f32;

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, from: &[f32]) -> Vector<f32, S> {
        simd.load(from)
    }

    #[inline(always)]
    fn store<S: Simd>(&self, simd: S, to: &mut [f32], values: Vector<f32, S>, _: usize) {
        simd.store(to, values);
    }
}

/// From bytes less their zero point, to `Y`s.
pub(crate) struct Bytes<'a, Y> {
    /// Signed bytes are read as unsigned ones that are greater by 128, and so is their zero point.
    flip: i32,
    zero: i32,
    rescale: Rescale<'a>,
    is_whole: bool,
    output: PhantomData<Y>,
}

impl<'a, Y> Bytes<'a, Y> {
    /// A sum of this many products of bytes less their zero points is small enough for [`whole`](Self::whole).
    pub(super) const MOST_PRODUCTS: usize = (1 << 22) / (255 * 255);

    /// For results that need not be whole numbers, and so take no bias.
    pub(crate) fn new(is_signed: bool, zero: i32, rescale: Rescale<'a>) -> Self {
        let flip = if is_signed { 128 } else { 0 };
        Self { flip, zero: zero + flip, rescale, is_whole: false, output: PhantomData }
    }

    /// For results that are whole numbers below 2^22.
    pub(super) fn whole(is_signed: bool, zero: i32, rescale: Rescale<'a>) -> Self {
        Self { is_whole: true, ..Self::new(is_signed, zero, rescale) }
    }
}

impl<Y: IntOutput> Ends for Bytes<'_, Y> {
    type Input = u8;
    type Output = Y;

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, from: &[u8]) -> Vector<f32, S> {
        ((simd.load_bytes(from) ^ self.flip) - self.zero).cast()
    }

    #[inline(always)]
    fn store<S: Simd>(&self, simd: S, to: &mut [Y], values: Vector<f32, S>, channel: usize) {
        let rescaling = self.rescale.at::<S, Y>(simd, channel);
        if self.is_whole {
            rescaling.store(simd, to, values.round_small());
        } else {
            rescaling.store_floats(simd, to, values);
        }
    }
}
