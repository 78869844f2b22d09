//! AVX2 and AVX-512.

use std::arch::x86_64::*;

use opweave::kernel::Isa;

use super::{Format, SQUARE, Simd};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::kernels) struct Avx2(());

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::kernels) struct Avx512(Avx2);

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        Isa::available().contains(&Isa::Avx2).then_some(Self(()))
    }

    /// All ones in the first `len` lanes.
    #[inline(always)]
    fn mask(self, len: usize) -> __m256i {
        // SAFETY: `self` proves the instructions.
        unsafe {
            _mm256_cmpgt_epi32(
                _mm256_set1_epi32(len.min(8) as i32),
                _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
            )
        }
    }
}

impl Avx512 {
    pub(super) fn detect() -> Option<Self> {
        Isa::available().contains(&Isa::Avx512).then_some(Self(Avx2(())))
    }

    #[inline(always)]
    fn mask(self, len: usize) -> __mmask16 {
        ((1u32 << len.min(16)) - 1) as __mmask16
    }
}

/// The methods that differ between the two only in their intrinsics.
macro_rules! arithmetic {
    ($features:literal; $($name:ident($($arg:ident: $type:ty),+) => $intrinsics:expr;)+) => {
        #[inline(always)]
        fn enable<R>(self, f: impl FnOnce() -> R) -> R {
            #[target_feature(enable = $features)]
            #[inline(never)]
            fn enabled<R>(f: impl FnOnce() -> R) -> R {
                f()
            }
            // SAFETY: `self` proves the instructions.
            unsafe { enabled(f) }
        }

        #[inline(always)]
        fn prefetch(self, address: *const u8) {
            // SAFETY: a prefetch never faults.
            unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
        }

        $(
            #[inline(always)]
            fn $name(self, $($arg: $type),+) -> Self::V {
                // SAFETY: `self` proves the instructions.
                unsafe { $intrinsics }
            }
        )+
    };
}

impl Simd for Avx2 {
    type V = __m256;
    const LANES: usize = 8;
    const TILE_VECTORS: usize = 2;

    arithmetic! {
        "avx2,fma,f16c";
        splat(value: f32) => _mm256_set1_ps(value);
        add(a: __m256, b: __m256) => _mm256_add_ps(a, b);
        sub(a: __m256, b: __m256) => _mm256_sub_ps(a, b);
        mul(a: __m256, b: __m256) => _mm256_mul_ps(a, b);
        max(a: __m256, b: __m256) => _mm256_max_ps(a, b);
        fma(a: __m256, b: __m256, c: __m256) => _mm256_fmadd_ps(a, b, c);
        shift_to_exponent(a: __m256) => _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(a)));
    }

    #[inline(always)]
    unsafe fn read_as(self, format: Format, from: *const u8) -> __m256 {
        // SAFETY: `self` proves the instructions, and the caller the memory.
        unsafe {
            match format {
                Format::F32 => _mm256_loadu_ps(from.cast()),
                Format::F16 => _mm256_cvtph_ps(_mm_loadu_si128(from.cast())),
                Format::Bf16 => {
                    let low = _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()));
                    _mm256_castsi256_ps(_mm256_slli_epi32::<16>(low))
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32, value: __m256) {
        // SAFETY: `self` proves the instructions, and the caller the memory.
        unsafe { _mm256_storeu_ps(to, value) }
    }

    #[inline(always)]
    fn load_partial(self, from: &[f32], fill: f32) -> __m256 {
        let mask = self.mask(from.len());
        // SAFETY: `self` proves the instructions, and the mask keeps the load inside the slice.
        unsafe {
            _mm256_blendv_ps(
                self.splat(fill),
                _mm256_maskload_ps(from.as_ptr(), mask),
                _mm256_castsi256_ps(mask),
            )
        }
    }

    #[inline(always)]
    fn store_partial(self, to: &mut [f32], value: __m256) {
        // SAFETY: `self` proves the instructions, and the mask keeps the store inside the slice.
        unsafe { _mm256_maskstore_ps(to.as_mut_ptr(), self.mask(to.len()), value) }
    }

    #[inline(always)]
    unsafe fn transpose(self, format: Format, from: (*const u8, usize), to: (*mut f32, usize)) {
        // SAFETY: `self` proves the instructions, and the caller both squares.
        unsafe {
            let mut rows = [self.zero(); SQUARE];
            for (i, row) in rows.iter_mut().enumerate() {
                *row = self.read_as(format, from.0.add(i * from.1 * format.size()));
            }
            // Transposes the four quarters where they are, then swaps two of them.
            for four in rows.as_chunks_mut::<4>().0 {
                let [a, b, c, d] = *four;
                let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                *four = [
                    _mm256_shuffle_ps::<0x44>(ab_low, cd_low),
                    _mm256_shuffle_ps::<0xee>(ab_low, cd_low),
                    _mm256_shuffle_ps::<0x44>(ab_high, cd_high),
                    _mm256_shuffle_ps::<0xee>(ab_high, cd_high),
                ];
            }
            for i in 0..4 {
                self.write(to.0.add(i * to.1), _mm256_permute2f128_ps::<0x20>(rows[i], rows[i + 4]));
                self.write(to.0.add((i + 4) * to.1), _mm256_permute2f128_ps::<0x31>(rows[i], rows[i + 4]));
            }
        }
    }
}

impl Simd for Avx512 {
    type V = __m512;
    const LANES: usize = 16;
    const TILE_VECTORS: usize = 4;

    arithmetic! {
        "avx2,fma,f16c,avx512f,avx512bw,avx512cd,avx512dq,avx512vl";
        splat(value: f32) => _mm512_set1_ps(value);
        add(a: __m512, b: __m512) => _mm512_add_ps(a, b);
        sub(a: __m512, b: __m512) => _mm512_sub_ps(a, b);
        mul(a: __m512, b: __m512) => _mm512_mul_ps(a, b);
        max(a: __m512, b: __m512) => _mm512_max_ps(a, b);
        fma(a: __m512, b: __m512, c: __m512) => _mm512_fmadd_ps(a, b, c);
        shift_to_exponent(a: __m512) => _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(a)));
    }

    #[inline(always)]
    unsafe fn read_as(self, format: Format, from: *const u8) -> __m512 {
        // SAFETY: `self` proves the instructions, and the caller the memory.
        unsafe {
            match format {
                Format::F32 => _mm512_loadu_ps(from.cast()),
                Format::F16 => _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())),
                Format::Bf16 => {
                    let low = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()));
                    _mm512_castsi512_ps(_mm512_slli_epi32::<16>(low))
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32, value: __m512) {
        // SAFETY: `self` proves the instructions, and the caller the memory.
        unsafe { _mm512_storeu_ps(to, value) }
    }

    #[inline(always)]
    fn load_partial(self, from: &[f32], fill: f32) -> __m512 {
        // SAFETY: `self` proves the instructions, and the mask keeps the load inside the slice.
        unsafe { _mm512_mask_loadu_ps(self.splat(fill), self.mask(from.len()), from.as_ptr()) }
    }

    #[inline(always)]
    fn store_partial(self, to: &mut [f32], value: __m512) {
        // SAFETY: `self` proves the instructions, and the mask keeps the store inside the slice.
        unsafe { _mm512_mask_storeu_ps(to.as_mut_ptr(), self.mask(to.len()), value) }
    }

    #[inline(always)]
    unsafe fn transpose(self, format: Format, from: (*const u8, usize), to: (*mut f32, usize)) {
        // SAFETY: the same contract.
        unsafe { self.0.transpose(format, from, to) }
    }
}
