//! How a loop that computes in `f32` reads and writes its tensors, which may be quantised.

use std::marker::PhantomData;

use opweave::kernel::product::{IntOutput, Rescale};
use opweave::kernel::{Backend, Simd, Vector, dispatch};
use opweave::tensor::Element;
use smallvec::{SmallVec, smallvec};

/// The floats that are computed before they are quantised, unless a few pixels have more. They stay in the L1 cache.
const BATCH: usize = 4096;

/// How the input becomes floats. The loop is compiled for each of these, but not for each type of output.
pub(crate) trait Source: Sync {
    type Element: Sync;

    fn load<S: Simd>(&self, simd: S, from: &[Self::Element]) -> Vector<f32, S>;
}

/// Computes the floats of some pixels, given the number of the first.
type Compute<'a> = &'a dyn Fn(usize, &mut [f32]);

/// How floats become the output.
pub(crate) trait Sink: Sync {
    type Element: Element;

    /// Fills `y`, which has whole pixels. `compute` is given a multiple of `group` pixels wherever that many are left.
    fn write(
        &self,
        backend: Backend,
        y: &mut [Self::Element],
        channels: usize,
        group: usize,
        compute: Compute<'_>,
    );
}

pub(crate) struct Floats;

impl Source for Floats {
    type Element = f32;

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, from: &[f32]) -> Vector<f32, S> {
        simd.load(from)
    }
}

impl Sink for Floats {
    type Element = f32;

    fn write(&self, _: Backend, y: &mut [f32], _: usize, _: usize, compute: Compute<'_>) {
        compute(0, y);
    }
}

/// Bytes less their zero point.
pub(crate) struct Centred {
    /// Signed bytes are read as unsigned ones that are greater by 128, and so is their zero point.
    flip: i32,
    zero: i32,
}

impl Centred {
    pub(crate) fn new(is_signed: bool, zero: i32) -> Self {
        let flip = if is_signed { 128 } else { 0 };
        Self { flip, zero: zero + flip }
    }
}

impl Source for Centred {
    type Element = u8;

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, from: &[u8]) -> Vector<f32, S> {
        ((simd.load_bytes(from) ^ self.flip) - self.zero).cast()
    }
}

/// Results that become `Y`s as a product's sums do.
pub(crate) struct Rescaled<'a, Y> {
    rescale: Rescale<'a>,
    is_whole: bool,
    output: PhantomData<Y>,
}

impl<'a, Y> Rescaled<'a, Y> {
    /// A sum of this many products of bytes less their zero points is small enough for [`whole`](Self::whole).
    pub(super) const MOST_PRODUCTS: usize = (1 << 22) / (255 * 255);

    /// For results that need not be whole numbers, and so take no bias.
    pub(crate) fn new(rescale: Rescale<'a>) -> Self {
        Self { rescale, is_whole: false, output: PhantomData }
    }

    /// For results that are whole numbers below 2^22.
    pub(super) fn whole(rescale: Rescale<'a>) -> Self {
        Self { is_whole: true, ..Self::new(rescale) }
    }
}

impl<Y: IntOutput> Sink for Rescaled<'_, Y> {
    type Element = Y;

    fn write(&self, backend: Backend, y: &mut [Y], channels: usize, group: usize, compute: Compute<'_>) {
        let pixels = (BATCH / channels / group).max(1) * group;
        let mut floats: SmallVec<[f32; BATCH]> = smallvec![0.0; y.len().min(pixels * channels)];
        for (batch, y) in y.chunks_mut(pixels * channels).enumerate() {
            let floats = &mut floats[..y.len()];
            compute(batch * pixels, floats);
            dispatch!(backend, |simd| self.rescale_pixels(simd, y, floats, channels));
        }
    }
}

impl<Y: IntOutput> Rescaled<'_, Y> {
    #[inline(always)]
    fn rescale_pixels<S: Simd>(&self, simd: S, y: &mut [Y], floats: &[f32], channels: usize) {
        for channel in (0..channels).step_by(S::LANES) {
            let rescaling = self.rescale.at::<S, Y>(simd, channel);
            for (y, floats) in y.chunks_exact_mut(channels).zip(floats.chunks_exact(channels)) {
                let (to, values) = (&mut y[channel..], simd.load(&floats[channel..]));
                if self.is_whole {
                    rescaling.store(simd, to, values.round_small());
                } else {
                    rescaling.store_floats(simd, to, values);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_batch_of_pixels_is_rescaled_in_its_place() {
        for channels in [1, 19, 1500, BATCH + 3] {
            let pixels = 2 * BATCH / channels + 5;
            let factors: Vec<_> = (0..channels).map(|channel| (1 + channel % 2) as f32).collect();
            let sink = Rescaled::<i8>::new(Rescale { factors: &factors, ..Rescale::default() });
            let value = |position: usize| (position % 101) as f32 - 50.0;
            let compute = |pixel: usize, floats: &mut [f32]| {
                for (position, float) in (pixel * channels..).zip(floats) {
                    *float = value(position);
                }
            };
            let want: Vec<_> =
                (0..pixels * channels).map(|at| (value(at) * factors[at % channels]) as i8).collect();
            for backend in Backend::all() {
                let mut y = vec![i8::MIN; want.len()];
                sink.write(backend, &mut y, channels, 4, &compute);
                assert_eq!(y, want, "{channels} channels on {backend:?}");
            }
        }
    }
}
