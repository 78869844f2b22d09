//! AVX-512, with its VNNI where there is that.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use half::f16;

use super::avx2::Avx2;
use super::instructions::{Binary, Format, Instructions, intrinsics};
use super::{Backend, MAX_LANES};
use crate::kernel::Number;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Avx512 {
    has_vnni: bool,
}

impl Avx512 {
    /// # Safety
    /// The processor must have all of [`Isa::Avx512`](crate::kernel::Isa::Avx512), and with `has_vnni`, AVX-512 VNNI.
    pub(super) const unsafe fn new(has_vnni: bool) -> Self {
        Self { has_vnni }
    }

    #[inline(always)]
    fn narrow(self) -> Avx2 {
        // SAFETY: each level includes those below it.
        unsafe { Avx2::new(false) }
    }
}

/// The first `len` lanes.
#[inline(always)]
fn mask(len: usize) -> __mmask16 {
    ((1_u32 << len.min(16)) - 1) as __mmask16
}

/// VNNI's product. As an intrinsic it could not be inlined into code that also has to run without VNNI.
///
/// # Safety
/// The processor must have AVX-512 VNNI.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn vpdpbusd(mut sums: __m512i, a: __m512i, b: __m512i) -> __m512i {
    // SAFETY: the caller's promise. It is not marked `pure`, so that it stays behind the test for VNNI.
    unsafe {
        asm!(
            "vpdpbusd {}, {}, {}", inout(zmm_reg) sums, in(zmm_reg) a, in(zmm_reg) b,
            options(nomem, nostack, preserves_flags),
        );
    }
    sums
}

#[derive(Clone, Copy)]
pub struct Lookup {
    values: __m512,
    /// For each of 32 codes, the 32-bit word that holds it, and the bit at which it starts there.
    words: [__m512i; 2],
    shifts: [__m512i; 2],
}

impl Instructions for Avx512 {
    type Floats = __m512;
    type Ints = __m512i;
    type Lanes<T: Number> = [T; 16];
    type Lookup = Lookup;

    const WIDTH: usize = 16;
    const TILE_VECTORS: usize = 4;
    const FUSES: bool = true;

    #[inline(always)]
    unsafe fn assume() -> Self {
        Self { has_vnni: false }
    }

    #[inline(always)]
    fn to_backend(self) -> Backend {
        Backend::Avx512(self)
    }

    #[inline(always)]
    fn enable<R>(self, f: impl FnOnce() -> R) -> R {
        crate::__compiled_for! { avx512
            #[inline(never)]
            fn enabled<R>(f: impl FnOnce() -> R) -> R {
                f()
            }
        }
        // SAFETY: `self` proves the instructions.
        unsafe { enabled(f) }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        self.narrow().prefetch(address);
    }

    intrinsics! {
        splat_float(value: f32) -> Floats = _mm512_set1_ps(value);
        add_floats(a: __m512, b: __m512) -> Floats = _mm512_add_ps(a, b);
        sub_floats(a: __m512, b: __m512) -> Floats = _mm512_sub_ps(a, b);
        mul_floats(a: __m512, b: __m512) -> Floats = _mm512_mul_ps(a, b);
        div_floats(a: __m512, b: __m512) -> Floats = _mm512_div_ps(a, b);
        mul_add_floats(a: __m512, b: __m512, c: __m512) -> Floats = _mm512_fmadd_ps(a, b, c);
        max_floats(a: __m512, b: __m512) -> Floats = _mm512_max_ps(a, b);
        min_floats(a: __m512, b: __m512) -> Floats = _mm512_min_ps(a, b);
        join_floats(count: usize, a: __m512, b: __m512) -> Floats = _mm512_mask_blend_ps(mask(count), b, a);
        pass_nan(a: __m512, b: __m512) -> Floats = _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_UNORD_Q>(b, b), a, b);
        swap_floats(a: __m512, distance: usize) -> Floats = match distance {
            8 => _mm512_shuffle_f32x4::<0b01_00_11_10>(a, a),
            4 => _mm512_shuffle_f32x4::<0b10_11_00_01>(a, a),
            2 => _mm512_permute_ps::<0b01_00_11_10>(a),
            _ => _mm512_permute_ps::<0b10_11_00_01>(a),
        };
        pick_floats(a: __m512, lanes: __m512i) -> Floats = _mm512_permutexvar_ps(lanes, a);

        splat_int(value: i32) -> Ints = _mm512_set1_epi32(value);
        add_ints(a: __m512i, b: __m512i) -> Ints = _mm512_add_epi32(a, b);
        sub_ints(a: __m512i, b: __m512i) -> Ints = _mm512_sub_epi32(a, b);
        mul_ints(a: __m512i, b: __m512i) -> Ints = _mm512_mullo_epi32(a, b);
        and_ints(a: __m512i, b: __m512i) -> Ints = _mm512_and_si512(a, b);
        or_ints(a: __m512i, b: __m512i) -> Ints = _mm512_or_si512(a, b);
        xor_ints(a: __m512i, b: __m512i) -> Ints = _mm512_xor_si512(a, b);
        shift_ints_left(a: __m512i, count: u32) -> Ints = _mm512_sll_epi32(a, _mm_cvtsi32_si128(count as i32));
        shift_each_right(a: __m512i, counts: __m512i) -> Ints = _mm512_srav_epi32(a, counts);
        shift_ints_right(a: __m512i, count: u32) -> Ints = _mm512_sra_epi32(a, _mm_cvtsi32_si128(count as i32));
        convert_ints(a: __m512i) -> Floats = _mm512_cvtepi32_ps(a);

        dot_small_quads(sums: __m512i, a: __m512i, b: __m512i) -> Ints =
            _mm512_add_epi32(sums, _mm512_madd_epi16(_mm512_maddubs_epi16(a, b), _mm512_set1_epi16(1)));
        dot_halves(halves: __m512i, a: __m512i, b: __m512i) -> Ints = in_order(_mm512_add_epi16(halves, _mm512_maddubs_epi16(a, b)));
        sum_fours(halves: [__m512i; 4]) -> Ints = {
            let [a, b, c, d] = halves;
            let ab = _mm512_add_epi16(_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
            let cd = _mm512_add_epi16(_mm512_unpacklo_epi32(c, d), _mm512_unpackhi_epi32(c, d));
            _mm512_add_epi16(_mm512_unpacklo_epi64(ab, cd), _mm512_unpackhi_epi64(ab, cd))
        };
        widen_pairs(a: __m512i, is_odd: bool) -> Ints =
            _mm512_srai_epi16::<8>(if is_odd { a } else { _mm512_slli_epi16::<8>(a) });
        dot_pairs(sums: __m512i, a: __m512i, b: __m512i) -> Ints = _mm512_add_epi32(sums, _mm512_madd_epi16(a, b));
        look_up(lookup: &Lookup, codes: __m512i) -> Floats = _mm512_permutexvar_ps(codes, lookup.values);
    }

    #[inline(always)]
    fn doubles(self, operation: Binary, a: [f64; 16], b: [f64; 16]) -> [f64; 16] {
        // SAFETY: `self` proves the instructions. The sizes are equal, and any bits are valid.
        unsafe {
            let [mut ours, theirs] = transmute::<[[f64; 16]; 2], [[__m512d; 2]; 2]>([a, b]);
            for half in 0..2 {
                let (a, b) = (ours[half], theirs[half]);
                ours[half] = match operation {
                    Binary::Add => _mm512_add_pd(a, b),
                    Binary::Sub => _mm512_sub_pd(a, b),
                    Binary::Mul => _mm512_mul_pd(a, b),
                    Binary::Div => _mm512_div_pd(a, b),
                    Binary::Max => _mm512_max_pd(a, b),
                    Binary::Min => _mm512_min_pd(a, b),
                    Binary::PassNan => _mm512_mask_blend_pd(_mm512_cmp_pd_mask::<_CMP_UNORD_Q>(b, b), a, b),
                };
            }
            transmute::<[__m512d; 2], [f64; 16]>(ours)
        }
    }

    #[inline(always)]
    fn has_dot(self) -> bool {
        self.has_vnni
    }

    #[inline(always)]
    fn dot_quads(self, sums: __m512i, a: __m512i, b: __m512i) -> __m512i {
        if self.has_vnni {
            // SAFETY: `self` proves the instructions.
            return unsafe { vpdpbusd(sums, a, b) };
        }
        // With every other byte cleared, a pair has one product and cannot saturate.
        let even = self.and_ints(a, self.splat_int(0x00ff_00ff));
        self.dot_small_quads(self.dot_small_quads(sums, even, b), self.sub_ints(a, even), b)
    }

    fn lookup(self, values: &[f32; 16], order: &[u8; 32]) -> Lookup {
        let words = order.map(|nibble| i32::from(nibble / 8));
        let shifts = order.map(|nibble| i32::from(nibble % 8 * 4));
        // SAFETY: the sizes are equal, and any bits are valid in a vector.
        unsafe {
            Lookup {
                values: transmute::<[f32; 16], __m512>(*values),
                words: transmute::<[i32; 32], [__m512i; 2]>(words),
                shifts: transmute::<[i32; 32], [__m512i; 2]>(shifts),
            }
        }
    }

    /// A gather takes several times as long on some processors.
    #[inline(always)]
    fn look_up_byte(self, values: &[f32; 256], codes: __m512i) -> __m512 {
        // SAFETY: `self` proves the instructions, and each vector is within the table.
        unsafe {
            let mut found = [self.splat_float(0.0); 8];
            for (i, found) in found.iter_mut().enumerate() {
                let first = values.as_ptr().add(32 * i);
                *found =
                    _mm512_permutex2var_ps(_mm512_loadu_ps(first), codes, _mm512_loadu_ps(first.add(16)));
            }
            for (count, bit) in [(4, 32), (2, 64), (1, 128)] {
                let is_set = _mm512_test_epi32_mask(codes, self.splat_int(bit));
                for i in 0..count {
                    found[i] = _mm512_mask_blend_ps(is_set, found[2 * i], found[2 * i + 1]);
                }
            }
            found[0]
        }
    }

    #[inline(always)]
    fn expand(self, lookup: &Lookup, bytes: &[u8; 16], to: &mut [f32; 32]) {
        // SAFETY: `self` proves the instructions, and the arrays hold what is read and written.
        unsafe {
            let words = _mm512_broadcast_i32x4(_mm_loadu_si128(bytes.as_ptr().cast()));
            for half in 0..2 {
                let codes = _mm512_srlv_epi32(
                    _mm512_permutexvar_epi32(lookup.words[half], words),
                    lookup.shifts[half],
                );
                self.write_floats(
                    to.as_mut_ptr().add(16 * half),
                    _mm512_permutexvar_ps(codes, lookup.values),
                );
            }
        }
    }

    #[inline(always)]
    fn read_some_floats(self, from: &[f32], fill: f32) -> __m512 {
        // SAFETY: `self` proves the instructions, and the mask keeps the load inside the slice.
        unsafe { _mm512_mask_loadu_ps(self.splat_float(fill), mask(from.len()), from.as_ptr()) }
    }

    #[inline(always)]
    fn write_some_floats(self, to: &mut [f32], value: __m512) {
        // SAFETY: `self` proves the instructions.
        let (low, high) = unsafe { (_mm512_castps512_ps256(value), _mm512_extractf32x8_ps::<1>(value)) };
        match to.split_first_chunk_mut::<8>() {
            Some((first, rest)) => {
                // SAFETY: the array holds the vector.
                unsafe { self.narrow().write_floats(first.as_mut_ptr(), low) };
                self.narrow().write_some_floats(rest, high);
            }
            None => self.narrow().write_some_floats(to, low),
        }
    }

    #[inline(always)]
    unsafe fn read_floats(self, format: Format, from: *const u8) -> __m512 {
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
    unsafe fn write_floats(self, to: *mut f32, value: __m512) {
        // SAFETY: `self` proves the instructions, and the caller the memory.
        unsafe { _mm512_storeu_ps(to, value) }
    }

    #[inline(always)]
    unsafe fn write_halves(self, to: *mut f16, value: __m512) {
        const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;
        // SAFETY: `self` proves the instructions, and the caller the memory.
        unsafe { _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<NEAREST>(value)) }
    }

    #[inline(always)]
    unsafe fn read_bytes(self, from: *const u8) -> __m512i {
        // SAFETY: `self` proves the instructions, and the caller the memory.
        unsafe { _mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn read_signed_bytes(self, from: *const u8) -> __m512i {
        // SAFETY: `self` proves the instructions, and the caller the memory.
        unsafe { _mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn write_bytes(self, to: *mut u8, value: __m512i) {
        // SAFETY: `self` proves the instructions, and the caller the memory.
        unsafe { _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(value)) }
    }

    #[inline(always)]
    fn transpose_floats(self, rows: &mut [__m512; MAX_LANES]) {
        // SAFETY: `self` proves the instructions.
        unsafe {
            // Transposes each square of four by four where it is, and then the squares.
            for four in rows.as_chunks_mut::<4>().0 {
                let [a, b, c, d] = *four;
                let (ab_low, ab_high) = (_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
                *four = [
                    _mm512_shuffle_ps::<0x44>(ab_low, cd_low),
                    _mm512_shuffle_ps::<0xee>(ab_low, cd_low),
                    _mm512_shuffle_ps::<0x44>(ab_high, cd_high),
                    _mm512_shuffle_ps::<0xee>(ab_high, cd_high),
                ];
            }
            for i in 0..4 {
                let (a, b, c, d) = (rows[i], rows[i + 4], rows[i + 8], rows[i + 12]);
                let (ab_low, ab_high) =
                    (_mm512_shuffle_f32x4::<0x44>(a, b), _mm512_shuffle_f32x4::<0xee>(a, b));
                let (cd_low, cd_high) =
                    (_mm512_shuffle_f32x4::<0x44>(c, d), _mm512_shuffle_f32x4::<0xee>(c, d));
                rows[i] = _mm512_shuffle_f32x4::<0x88>(ab_low, cd_low);
                rows[i + 4] = _mm512_shuffle_f32x4::<0xdd>(ab_low, cd_low);
                rows[i + 8] = _mm512_shuffle_f32x4::<0x88>(ab_high, cd_high);
                rows[i + 12] = _mm512_shuffle_f32x4::<0xdd>(ab_high, cd_high);
            }
        }
    }
}

/// Keeps the compiler from regrouping a sum of integers, for which it would run out of registers.
#[inline]
#[target_feature(enable = "avx512f")]
fn in_order(mut sum: __m512i) -> __m512i {
    // SAFETY: it is no instruction.
    unsafe { asm!("/* {0} */", inout(zmm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}
