//! Vectors as plain arrays, which the compiler maps to SSE2, NEON or whatever the target has.

use super::{Format, Simd};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::kernels) struct Lanes<const N: usize, const TILE_VECTORS: usize>;

#[inline(always)]
fn lanewise<const N: usize>(lane: impl Fn(usize) -> f32) -> [f32; N] {
    let mut lanes = [0.0; N];
    let mut i = 0;
    // Unlike an iterator, this loop is also quick in an unoptimised build.
    while i < N {
        lanes[i] = lane(i);
        i += 1;
    }
    lanes
}

impl<const N: usize, const TILE_VECTORS: usize> Simd for Lanes<N, TILE_VECTORS> {
    type V = [f32; N];
    const LANES: usize = N;
    const TILE_VECTORS: usize = TILE_VECTORS;

    #[inline(never)]
    fn enable<R>(self, f: impl FnOnce() -> R) -> R {
        f()
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::V {
        [value; N]
    }

    #[inline]
    fn add(self, a: Self::V, b: Self::V) -> Self::V {
        lanewise(|i| a[i] + b[i])
    }

    #[inline]
    fn sub(self, a: Self::V, b: Self::V) -> Self::V {
        lanewise(|i| a[i] - b[i])
    }

    #[inline]
    fn mul(self, a: Self::V, b: Self::V) -> Self::V {
        lanewise(|i| a[i] * b[i])
    }

    #[inline]
    fn fma(self, a: Self::V, b: Self::V, c: Self::V) -> Self::V {
        // Without the instruction, `mul_add` is a slow library call.
        const FUSED: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));
        lanewise(|i| if FUSED { a[i].mul_add(b[i], c[i]) } else { a[i] * b[i] + c[i] })
    }

    #[inline]
    fn max(self, a: Self::V, b: Self::V) -> Self::V {
        lanewise(|i| if a[i] > b[i] { a[i] } else { b[i] })
    }

    #[inline]
    fn shift_to_exponent(self, a: Self::V) -> Self::V {
        lanewise(|i| f32::from_bits(a[i].to_bits() << 23))
    }

    #[inline(always)]
    unsafe fn read_as(self, format: Format, from: *const u8) -> Self::V {
        // SAFETY: the caller promises `N` readable elements.
        unsafe {
            match format {
                Format::F32 => from.cast::<Self::V>().read_unaligned(),
                _ => lanewise(|i| format.read(from.add(i * format.size()))),
            }
        }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32, value: Self::V) {
        // SAFETY: the caller promises `N` writable elements.
        unsafe { to.cast::<Self::V>().write_unaligned(value) }
    }

    #[inline]
    fn load_partial(self, from: &[f32], fill: f32) -> Self::V {
        lanewise(|i| if i < from.len() { from[i] } else { fill })
    }

    #[inline]
    fn store_partial(self, to: &mut [f32], value: Self::V) {
        to.iter_mut().zip(value).for_each(|(to, lane)| *to = lane);
    }
}
