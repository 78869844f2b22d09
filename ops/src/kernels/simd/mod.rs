//! The vector operations that every kernel is written in, once for all instruction sets.
//!
//! A value of a type that implements [`Simd`] is the proof that its instructions exist here. Generic
//! code reaches them only if it is inlined into [`dispatch!`], so it is all `#[inline(always)]`.

#![allow(unsafe_code)]

mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use half::{bf16, f16};
use opweave::kernel::Isa;

use super::format::Format;

/// The most lanes that any [`Simd`] has.
pub(super) const MAX_LANES: usize = 16;
/// The side of the square that [`Simd::transpose`] turns.
pub(super) const SQUARE: usize = 8;

impl Format {
    /// Loads and widens one element.
    ///
    /// # Safety
    /// It must be readable. It need not be aligned.
    #[inline(always)]
    pub(super) unsafe fn read(self, from: *const u8) -> f32 {
        // SAFETY: the caller's promise; all bit patterns are valid.
        unsafe {
            match self {
                Self::F32 => from.cast::<f32>().read_unaligned(),
                Self::F16 => from.cast::<f16>().read_unaligned().to_f32_const(),
                Self::Bf16 => from.cast::<bf16>().read_unaligned().to_f32_const(),
            }
        }
    }
}

pub(super) trait Simd: Copy {
    /// A vector of `f32`.
    type V: Copy;
    const LANES: usize;
    /// How many vectors wide a six-row tile of sums can be and stay in registers.
    const TILE_VECTORS: usize;

    /// Runs `f` in a function of its own that is compiled for these instructions.
    fn enable<R>(self, f: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::V;
    fn add(self, a: Self::V, b: Self::V) -> Self::V;
    fn sub(self, a: Self::V, b: Self::V) -> Self::V;
    fn mul(self, a: Self::V, b: Self::V) -> Self::V;
    /// `a * b + c`, fused where the processor can.
    fn fma(self, a: Self::V, b: Self::V, c: Self::V) -> Self::V;
    /// The greater, or `b` if either is NaN.
    fn max(self, a: Self::V, b: Self::V) -> Self::V;
    /// Moves each lane's low nine bits to where the sign and the exponent are.
    fn shift_to_exponent(self, a: Self::V) -> Self::V;

    /// Loads and widens `LANES` elements.
    ///
    /// # Safety
    /// They must be readable. They need not be aligned.
    unsafe fn read_as(self, format: Format, from: *const u8) -> Self::V;
    /// # Safety
    /// `LANES` elements must be writable.
    unsafe fn write(self, to: *mut f32, value: Self::V);
    /// Loads up to `LANES` elements, as many as `from` has, and takes the rest from `fill`.
    fn load_partial(self, from: &[f32], fill: f32) -> Self::V;
    /// Stores up to `LANES` elements, as many as `to` has.
    fn store_partial(self, to: &mut [f32], value: Self::V);

    /// Widens and transposes a square of [`SQUARE`] rows. Strides count elements.
    ///
    /// # Safety
    /// The one square must be readable and the other writable.
    #[inline(always)]
    unsafe fn transpose(self, format: Format, from: (*const u8, usize), to: (*mut f32, usize)) {
        for i in 0..SQUARE {
            for j in 0..SQUARE {
                // SAFETY: both elements are inside the caller's squares.
                unsafe {
                    *to.0.add(j * to.1 + i) = format.read(from.0.add((i * from.1 + j) * format.size()))
                };
            }
        }
    }

    /// Hints that the line at `address`, which may be anything, will be needed in a while.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}

    /// # Safety
    /// As for [`read_as`](Self::read_as).
    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> Self::V {
        // SAFETY: the caller's promise.
        unsafe { self.read_as(Format::F32, from.cast()) }
    }

    /// Loads the start of `from`, with zeros for what it lacks.
    #[inline(always)]
    fn load(self, from: &[f32]) -> Self::V {
        self.load_or(from, 0.0)
    }

    /// Loads the start of `from`, with `fill` for what it lacks.
    #[inline(always)]
    fn load_or(self, from: &[f32], fill: f32) -> Self::V {
        if from.len() < Self::LANES {
            return self.load_partial(from, fill);
        }
        // SAFETY: the slice holds a whole vector.
        unsafe { self.read(from.as_ptr()) }
    }

    /// Stores as many lanes as `to` has room for.
    #[inline(always)]
    fn store(self, to: &mut [f32], value: Self::V) {
        if to.len() < Self::LANES {
            return self.store_partial(to, value);
        }
        // SAFETY: the slice holds a whole vector.
        unsafe { self.write(to.as_mut_ptr(), value) }
    }

    #[inline(always)]
    fn lanes(self) -> usize {
        Self::LANES
    }

    #[inline(always)]
    fn zero(self) -> Self::V {
        self.splat(0.0)
    }

    /// Combines the lanes pairwise.
    #[inline(always)]
    fn reduce(self, a: Self::V, combine: impl Fn(f32, f32) -> f32) -> f32 {
        let mut lanes = [0.0; MAX_LANES];
        self.store(&mut lanes, a);
        let mut half = Self::LANES / 2;
        while half > 0 {
            for i in 0..half {
                lanes[i] = combine(lanes[i], lanes[i + half]);
            }
            half /= 2;
        }
        lanes[0]
    }

    #[inline(always)]
    fn sum(self, a: Self::V) -> f32 {
        self.reduce(a, |a, b| a + b)
    }
}

/// What the compilation target guarantees. AArch64 has twice the registers of x86-64.
type Baseline = portable::Lanes<4, { if cfg!(target_arch = "aarch64") { 4 } else { 2 } }>;

/// One of the implementations of [`Simd`], chosen at run time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Backend {
    Portable(Baseline),
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512),
    /// The shapes of AVX-512 on any processor.
    #[cfg(test)]
    Wide(portable::Lanes<16, 4>),
}

/// Evaluates `$body` with `$simd` bound to the backend's [`Simd`], compiled for its instructions.
macro_rules! dispatch {
    ($backend:expr, |$simd:ident| $body:expr) => {
        $crate::kernels::simd::select!($backend, |$simd| $simd.enable(
            #[inline(always)]
            || $body
        ))
    };
}

/// Like [`dispatch!`], for a body that calls [`Simd::enable`] itself or needs no vector code.
macro_rules! select {
    ($backend:expr, |$simd:ident| $body:expr) => {
        match $backend {
            $crate::kernels::simd::Backend::Portable($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::kernels::simd::Backend::Avx2($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::kernels::simd::Backend::Avx512($simd) => $body,
            #[cfg(test)]
            $crate::kernels::simd::Backend::Wide($simd) => $body,
        }
    };
}

pub(super) use {dispatch, select};

impl Backend {
    /// The backend for `isa`, or the portable one if the processor lacks it.
    pub(super) fn new(isa: Isa) -> Self {
        let vector = match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => x86::Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => x86::Avx512::detect().map(Self::Avx512),
            _ => None,
        };
        vector.unwrap_or(Self::Portable(portable::Lanes))
    }

    #[cfg(test)]
    pub(super) fn all() -> impl Iterator<Item = Self> {
        Isa::available().iter().map(|&isa| Self::new(isa)).chain([Self::Wide(portable::Lanes)])
    }

    /// The columns in a tile of sums, and so in a panel of a packed matrix.
    pub(super) fn panel_width(self) -> usize {
        fn of<S: Simd>(_: S) -> usize {
            S::LANES * S::TILE_VECTORS
        }
        select!(self, |simd| of(simd))
    }
}
