//! AVX2, with FMA and F16C, and with AVX-VNNI where there is that.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use half::f16;

use super::instructions::{Binary, Format, Instructions, intrinsics};
use super::{Backend, MAX_LANES};
use crate::kernel::Number;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Avx2 {
    has_vnni: bool,
}

impl Avx2 {
    /// # Safety
    /// The processor must have AVX2, FMA and F16C, and with `has_vnni`, AVX-VNNI.
    #[inline(always)]
    pub(super) const unsafe fn new(has_vnni: bool) -> Self {
        Self { has_vnni }
    }

    /// Writes the values of 32 codes, whose groups of four are in the order 0, 2, 4, 6, 1, 3, 5, 7.
    #[inline(always)]
    fn write_values(self, lookup: &Lookup, codes: __m256i, to: &mut [f32; 32]) {
        // SAFETY: `self` proves the instructions, and the array holds what is written.
        unsafe {
            let [a, b, c, d] = lookup.planes;
            let (a, b) = (_mm256_shuffle_epi8(a, codes), _mm256_shuffle_epi8(b, codes));
            let (c, d) = (_mm256_shuffle_epi8(c, codes), _mm256_shuffle_epi8(d, codes));
            let (ab_low, ab_high) = (_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_epi8(c, d), _mm256_unpackhi_epi8(c, d));
            let values = [
                _mm256_unpacklo_epi16(ab_low, cd_low),
                _mm256_unpackhi_epi16(ab_low, cd_low),
                _mm256_unpacklo_epi16(ab_high, cd_high),
                _mm256_unpackhi_epi16(ab_high, cd_high),
            ];
            for (i, values) in values.into_iter().enumerate() {
                self.write_floats(to.as_mut_ptr().add(8 * i), _mm256_castsi256_ps(values));
            }
        }
    }

    /// All ones in the first `len` lanes.
    #[inline(always)]
    fn mask(self, len: usize) -> __m256i {
        // SAFETY: `self` proves the instructions.
        unsafe {
            _mm256_cmpgt_epi32(self.splat_int(len.min(8) as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
        }
    }
}

/// VNNI's product. As an intrinsic it could not be inlined into code that also has to run without VNNI.
///
/// # Safety
/// The processor must have AVX-VNNI.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn vpdpbusd(mut sums: __m256i, a: __m256i, b: __m256i) -> __m256i {
    // SAFETY: the caller's promise. It is not marked `pure`, so that it stays behind the test for VNNI.
    unsafe {
        asm!(
            "{{vex}} vpdpbusd {}, {}, {}", inout(ymm_reg) sums, in(ymm_reg) a, in(ymm_reg) b,
            options(nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// A byte shuffle looks up 32 codes at once, where a shuffle of floats takes three steps for eight.
#[derive(Clone, Copy)]
pub struct Lookup {
    /// The first eight values, and the last.
    halves: [__m256; 2],
    /// Byte `i` of every value, in both halves of `planes[i]`.
    planes: [__m256i; 4],
    /// For each code, the byte that holds it.
    sources: __m256i,
    /// For each code, 15 in the first if it is the low half of that byte, and in the second if it is the high.
    nibbles: [__m256i; 2],
}

impl Instructions for Avx2 {
    type Floats = __m256;
    type Ints = __m256i;
    type Lanes<T: Number> = [T; 8];
    type Lookup = Lookup;

    const WIDTH: usize = 8;
    const TILE_VECTORS: usize = 2;
    const FUSES: bool = true;

    #[inline(always)]
    unsafe fn assume() -> Self {
        Self { has_vnni: false }
    }

    #[inline(always)]
    fn to_backend(self) -> Backend {
        Backend::Avx2(self)
    }

    #[inline(always)]
    fn enable<R>(self, f: impl FnOnce() -> R) -> R {
        crate::__compiled_for! { avx2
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
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    intrinsics! {
        splat_float(value: f32) -> Floats = _mm256_set1_ps(value);
        add_floats(a: __m256, b: __m256) -> Floats = _mm256_add_ps(a, b);
        sub_floats(a: __m256, b: __m256) -> Floats = _mm256_sub_ps(a, b);
        mul_floats(a: __m256, b: __m256) -> Floats = _mm256_mul_ps(a, b);
        div_floats(a: __m256, b: __m256) -> Floats = _mm256_div_ps(a, b);
        mul_add_floats(a: __m256, b: __m256, c: __m256) -> Floats = _mm256_fmadd_ps(a, b, c);
        max_floats(a: __m256, b: __m256) -> Floats = _mm256_max_ps(a, b);
        min_floats(a: __m256, b: __m256) -> Floats = _mm256_min_ps(a, b);
        pass_nan(a: __m256, b: __m256) -> Floats = _mm256_or_ps(a, _mm256_cmp_ps::<_CMP_UNORD_Q>(b, b));
        swap_floats(a: __m256, distance: usize) -> Floats = match distance {
            4 => _mm256_permute2f128_ps::<1>(a, a),
            2 => _mm256_permute_ps::<0b01_00_11_10>(a),
            _ => _mm256_permute_ps::<0b10_11_00_01>(a),
        };
        pick_floats(a: __m256, lanes: __m256i) -> Floats = _mm256_permutevar8x32_ps(a, lanes);

        splat_int(value: i32) -> Ints = _mm256_set1_epi32(value);
        add_ints(a: __m256i, b: __m256i) -> Ints = _mm256_add_epi32(a, b);
        sub_ints(a: __m256i, b: __m256i) -> Ints = _mm256_sub_epi32(a, b);
        mul_ints(a: __m256i, b: __m256i) -> Ints = _mm256_mullo_epi32(a, b);
        and_ints(a: __m256i, b: __m256i) -> Ints = _mm256_and_si256(a, b);
        or_ints(a: __m256i, b: __m256i) -> Ints = _mm256_or_si256(a, b);
        xor_ints(a: __m256i, b: __m256i) -> Ints = _mm256_xor_si256(a, b);
        shift_ints_left(a: __m256i, count: u32) -> Ints = _mm256_sll_epi32(a, _mm_cvtsi32_si128(count as i32));
        shift_each_right(a: __m256i, counts: __m256i) -> Ints = _mm256_srav_epi32(a, counts);
        shift_ints_right(a: __m256i, count: u32) -> Ints = _mm256_sra_epi32(a, _mm_cvtsi32_si128(count as i32));
        convert_ints(a: __m256i) -> Floats = _mm256_cvtepi32_ps(a);

        dot_small_quads(sums: __m256i, a: __m256i, b: __m256i) -> Ints =
            _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_maddubs_epi16(a, b), _mm256_set1_epi16(1)));
        dot_halves(halves: __m256i, a: __m256i, b: __m256i) -> Ints = in_order(_mm256_add_epi16(halves, _mm256_maddubs_epi16(a, b)));
        sum_fours(halves: [__m256i; 4]) -> Ints = {
            let [a, b, c, d] = halves;
            let ab = _mm256_add_epi16(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
            let cd = _mm256_add_epi16(_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
            _mm256_add_epi16(_mm256_unpacklo_epi64(ab, cd), _mm256_unpackhi_epi64(ab, cd))
        };
        widen_pairs(a: __m256i, is_odd: bool) -> Ints =
            _mm256_srai_epi16::<8>(if is_odd { a } else { _mm256_slli_epi16::<8>(a) });
        dot_pairs(sums: __m256i, a: __m256i, b: __m256i) -> Ints = _mm256_add_epi32(sums, _mm256_madd_epi16(a, b));
        // The fourth bit of a code, moved to the sign, picks the half.
        look_up(lookup: &Lookup, codes: __m256i) -> Floats = _mm256_blendv_ps(
            _mm256_permutevar8x32_ps(lookup.halves[0], codes),
            _mm256_permutevar8x32_ps(lookup.halves[1], codes),
            _mm256_castsi256_ps(_mm256_slli_epi32::<28>(codes)),
        );
    }

    #[inline(always)]
    fn join_floats(self, count: usize, a: __m256, b: __m256) -> __m256 {
        // SAFETY: `self` proves the instructions.
        unsafe { _mm256_blendv_ps(b, a, _mm256_castsi256_ps(self.mask(count))) }
    }

    #[inline(always)]
    fn doubles(self, operation: Binary, a: [f64; 8], b: [f64; 8]) -> [f64; 8] {
        // SAFETY: `self` proves the instructions. The sizes are equal, and any bits are valid.
        unsafe {
            let [mut ours, theirs] = transmute::<[[f64; 8]; 2], [[__m256d; 2]; 2]>([a, b]);
            for half in 0..2 {
                let (a, b) = (ours[half], theirs[half]);
                ours[half] = match operation {
                    Binary::Add => _mm256_add_pd(a, b),
                    Binary::Sub => _mm256_sub_pd(a, b),
                    Binary::Mul => _mm256_mul_pd(a, b),
                    Binary::Div => _mm256_div_pd(a, b),
                    Binary::Max => _mm256_max_pd(a, b),
                    Binary::Min => _mm256_min_pd(a, b),
                    Binary::PassNan => _mm256_or_pd(a, _mm256_cmp_pd::<_CMP_UNORD_Q>(b, b)),
                };
            }
            transmute::<[__m256d; 2], [f64; 8]>(ours)
        }
    }

    #[inline(always)]
    fn has_dot(self) -> bool {
        self.has_vnni
    }

    #[inline(always)]
    fn dot_quads(self, sums: __m256i, a: __m256i, b: __m256i) -> __m256i {
        if self.has_vnni {
            // SAFETY: `self` proves the instructions.
            return unsafe { vpdpbusd(sums, a, b) };
        }
        // With every other byte cleared, a pair has one product and cannot saturate.
        let even = self.and_ints(a, self.splat_int(0x00ff_00ff));
        self.dot_small_quads(self.dot_small_quads(sums, even, b), self.sub_ints(a, even), b)
    }

    fn lookup(self, values: &[f32; 16], order: &[u8; 32]) -> Lookup {
        let mut planes = [[0_u8; 32]; 4];
        let mut sources = [0_u8; 32];
        let mut nibbles = [[0_u8; 32]; 2];
        for place in 0..32 {
            for (plane, byte) in planes.iter_mut().zip(values[place % 16].to_le_bytes()) {
                plane[place] = byte;
            }
            // Interleaving works within each half of a vector, which takes the code at `place` to `element`.
            let element = place % 16 / 4 * 8 + place / 16 * 4 + place % 4;
            sources[place] = order[element] / 2;
            nibbles[usize::from(order[element] % 2)][place] = 15;
        }
        Lookup {
            halves: bytemuck::cast(*values),
            planes: bytemuck::cast(planes),
            sources: bytemuck::cast(sources),
            nibbles: bytemuck::cast(nibbles),
        }
    }

    #[inline(always)]
    fn look_up_nibbles(self, lookup: &Lookup, words: __m256i) -> Option<[__m256; 8]> {
        let [mut low, mut high] = [[0.0; 32]; 2];
        // SAFETY: `self` proves the instructions.
        unsafe {
            // The first bytes of a half's four words come first, then their second bytes, and so on.
            let by_byte = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
            let bytes = _mm256_shuffle_epi8(words, _mm256_broadcastsi128_si256(by_byte));
            let mask = _mm256_set1_epi8(15);
            self.write_values(lookup, _mm256_and_si256(bytes, mask), &mut low);
            self.write_values(lookup, _mm256_and_si256(_mm256_srli_epi16::<4>(bytes), mask), &mut high);
        }
        let [low, high]: [[__m256; 4]; 2] = bytemuck::cast([low, high]);
        Some([low[0], high[0], low[1], high[1], low[2], high[2], low[3], high[3]])
    }

    #[inline(always)]
    fn look_up_byte(self, values: &[f32; 256], codes: __m256i) -> __m256 {
        // SAFETY: `self` proves the instructions, and each index is below 256.
        unsafe { _mm256_i32gather_ps::<4>(values.as_ptr(), self.and_ints(codes, self.splat_int(255))) }
    }

    #[inline(always)]
    fn expand(self, lookup: &Lookup, bytes: &[u8; 16], to: &mut [f32; 32]) {
        // SAFETY: `self` proves the instructions, and the arrays hold what is read and written.
        unsafe {
            let bytes = _mm256_broadcastsi128_si256(_mm_loadu_si128(bytes.as_ptr().cast()));
            let bytes = _mm256_shuffle_epi8(bytes, lookup.sources);
            let low = _mm256_and_si256(bytes, lookup.nibbles[0]);
            let codes =
                _mm256_or_si256(low, _mm256_and_si256(_mm256_srli_epi16::<4>(bytes), lookup.nibbles[1]));
            self.write_values(lookup, codes, to);
        }
    }

    #[inline(always)]
    fn expand_bytes(self, lookup: &Lookup, codes: &[u8; 32], to: &mut [f32; 32]) {
        // SAFETY: `self` proves the instructions, and the array holds what is read.
        let codes = unsafe {
            _mm256_permutevar8x32_epi32(
                self.read_quads(codes.as_ptr()),
                _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7),
            )
        };
        self.write_values(lookup, codes, to);
    }

    #[inline(always)]
    fn read_some_floats(self, from: &[f32], fill: f32) -> __m256 {
        // SAFETY: `self` proves the instructions, and the mask keeps the load inside the slice.
        let some = unsafe { _mm256_maskload_ps(from.as_ptr(), self.mask(from.len())) };
        self.join_floats(from.len(), some, self.splat_float(fill))
    }

    #[inline(always)]
    fn write_some_floats(self, to: &mut [f32], value: __m256) {
        let (len, mut to) = (to.len(), to.as_mut_ptr());
        // SAFETY: `self` proves the instructions. The stores follow each other, and take the bits of `len` between them.
        unsafe {
            let mut rest = _mm256_castps256_ps128(value);
            if len & 4 != 0 {
                _mm_storeu_ps(to, rest);
                (to, rest) = (to.add(4), _mm256_extractf128_ps::<1>(value));
            }
            if len & 2 != 0 {
                _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
                (to, rest) = (to.add(2), _mm_movehl_ps(rest, rest));
            }
            if len & 1 != 0 {
                _mm_store_ss(to, rest);
            }
        }
    }

    #[inline(always)]
    unsafe fn read_floats(self, format: Format, from: *const u8) -> __m256 {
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
    unsafe fn write_floats(self, to: *mut f32, value: __m256) {
        // SAFETY: `self` proves the instructions, and the caller the memory.
        unsafe { _mm256_storeu_ps(to, value) }
    }

    #[inline(always)]
    unsafe fn write_halves(self, to: *mut f16, value: __m256) {
        // SAFETY: `self` proves the instructions, and the caller the memory.
        unsafe { _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value)) }
    }

    #[inline(always)]
    unsafe fn read_bytes(self, from: *const u8) -> __m256i {
        // SAFETY: `self` proves the instructions, and the caller the memory.
        unsafe { _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(from.cast::<i64>().read_unaligned())) }
    }

    #[inline(always)]
    unsafe fn read_signed_bytes(self, from: *const u8) -> __m256i {
        // SAFETY: `self` proves the instructions, and the caller the memory.
        unsafe { _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(from.cast::<i64>().read_unaligned())) }
    }

    #[inline(always)]
    unsafe fn write_bytes(self, to: *mut u8, value: __m256i) {
        // SAFETY: `self` proves the instructions, and the caller the memory.
        unsafe {
            let lows = _mm256_shuffle_epi8(value, self.splat_int(0x0c08_0400));
            let both = _mm_unpacklo_epi32(_mm256_castsi256_si128(lows), _mm256_extracti128_si256::<1>(lows));
            _mm_storeu_si64(to, both);
        }
    }

    #[inline(always)]
    fn transpose_floats(self, rows: &mut [__m256; MAX_LANES]) {
        // SAFETY: `self` proves the instructions.
        unsafe {
            // Transposes the four quarters where they are, then swaps two of them.
            for four in rows[..8].as_chunks_mut::<4>().0 {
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
                let (upper, lower) = (rows[i], rows[i + 4]);
                rows[i] = _mm256_permute2f128_ps::<0x20>(upper, lower);
                rows[i + 4] = _mm256_permute2f128_ps::<0x31>(upper, lower);
            }
        }
    }
}

/// Keeps the compiler from regrouping a sum of integers, for which it would run out of registers.
#[inline]
#[target_feature(enable = "avx2")]
fn in_order(mut sum: __m256i) -> __m256i {
    // SAFETY: it is no instruction.
    unsafe { asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}
