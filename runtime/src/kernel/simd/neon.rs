//! NEON, with the dot products of Armv8.2.

use std::arch::aarch64::*;
use std::arch::asm;
use std::mem::transmute;

use half::f16;

use super::instructions::{Binary, Format, Instructions, intrinsics};
use super::{Backend, MAX_LANES, Portable};
use crate::kernel::Number;

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Neon;

impl Neon {
    /// For each lane, the four bytes of a table that are the word with its number.
    #[inline(always)]
    fn bytes_of_words(self, numbers: int32x4_t) -> uint8x16_t {
        // SAFETY: `self` proves the instructions.
        unsafe { vreinterpretq_u8_s32(vmlaq_n_s32(vdupq_n_s32(0x0302_0100), numbers, 0x0404_0404)) }
    }

    /// The values of 16 codes, each below 16.
    #[inline(always)]
    fn values_of(self, lookup: &Lookup, codes: uint8x16_t) -> [float32x4_t; 4] {
        // SAFETY: `self` proves the instructions.
        unsafe {
            let [a, b, c, d] = lookup.planes;
            let (a, b) = (vqtbl1q_u8(a, codes), vqtbl1q_u8(b, codes));
            let (c, d) = (vqtbl1q_u8(c, codes), vqtbl1q_u8(d, codes));
            let (ab_low, ab_high) =
                (vreinterpretq_u16_u8(vzip1q_u8(a, b)), vreinterpretq_u16_u8(vzip2q_u8(a, b)));
            let (cd_low, cd_high) =
                (vreinterpretq_u16_u8(vzip1q_u8(c, d)), vreinterpretq_u16_u8(vzip2q_u8(c, d)));
            [
                vreinterpretq_f32_u16(vzip1q_u16(ab_low, cd_low)),
                vreinterpretq_f32_u16(vzip2q_u16(ab_low, cd_low)),
                vreinterpretq_f32_u16(vzip1q_u16(ab_high, cd_high)),
                vreinterpretq_f32_u16(vzip2q_u16(ab_high, cd_high)),
            ]
        }
    }

    #[inline(always)]
    fn write_values(self, lookup: &Lookup, codes: uint8x16_t, to: &mut [f32; 16]) {
        *to = bytemuck::cast(self.values_of(lookup, codes));
    }
}

/// The product of signed bytes, which has no stable intrinsic.
///
/// It is not `pure`, so it stays where a kernel puts it. The compiler would first load all the operands of a tile, and
/// run out of registers.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: the function has the instruction, which touches only these registers.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) a, in(vreg) b,
            options(nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// A byte shuffle looks up 16 codes at once.
#[derive(Clone, Copy)]
pub struct Lookup {
    /// The bytes of all the values.
    values: uint8x16x4_t,
    /// Byte `i` of every value is in `planes[i]`.
    planes: [uint8x16_t; 4],
    /// For each of 32 codes, the byte that holds it, and how far left that is shifted to bring the code down.
    sources: [uint8x16_t; 2],
    shifts: [int8x16_t; 2],
}

impl Instructions for Neon {
    type Floats = float32x4_t;
    type Ints = int32x4_t;
    type Lanes<T: Number> = [T; 4];
    type Lookup = Lookup;

    const WIDTH: usize = 4;
    const TILE_VECTORS: usize = 4;
    const FUSES: bool = true;
    const HAS_DOT: Option<bool> = Some(true);
    const DOT_IS_SIGNED: bool = true;

    #[inline(always)]
    unsafe fn assume() -> Self {
        Self
    }

    #[inline(always)]
    fn to_backend(self) -> Backend {
        Backend::Neon(self)
    }

    #[inline(always)]
    fn enable<R>(self, f: impl FnOnce() -> R) -> R {
        crate::__compiled_for! { neon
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
        unsafe { asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags)) }
    }

    intrinsics! {
        splat_float(value: f32) -> Floats = vdupq_n_f32(value);
        add_floats(a: float32x4_t, b: float32x4_t) -> Floats = vaddq_f32(a, b);
        sub_floats(a: float32x4_t, b: float32x4_t) -> Floats = vsubq_f32(a, b);
        mul_floats(a: float32x4_t, b: float32x4_t) -> Floats = vmulq_f32(a, b);
        div_floats(a: float32x4_t, b: float32x4_t) -> Floats = vdivq_f32(a, b);
        mul_add_floats(a: float32x4_t, b: float32x4_t, c: float32x4_t) -> Floats = vfmaq_f32(c, a, b);
        // NEON's own maxima treat NaN in other ways.
        max_floats(a: float32x4_t, b: float32x4_t) -> Floats = vbslq_f32(vcgtq_f32(a, b), a, b);
        min_floats(a: float32x4_t, b: float32x4_t) -> Floats = vbslq_f32(vcltq_f32(a, b), a, b);
        pass_nan(a: float32x4_t, b: float32x4_t) -> Floats = vbslq_f32(vceqq_f32(b, b), a, b);
        join_floats(count: usize, a: float32x4_t, b: float32x4_t) -> Floats =
            vbslq_f32(vcltq_u32(bytemuck::cast([0_u32, 1, 2, 3]), vdupq_n_u32(count.min(4) as u32)), a, b);
        swap_floats(a: float32x4_t, distance: usize) -> Floats =
            if distance == 2 { vextq_f32::<2>(a, a) } else { vrev64q_f32(a) };
        pick_floats(a: float32x4_t, lanes: int32x4_t) -> Floats = vreinterpretq_f32_u8(
            vqtbl1q_u8(vreinterpretq_u8_f32(a), Neon.bytes_of_words(vandq_s32(lanes, vdupq_n_s32(3))))
        );

        splat_int(value: i32) -> Ints = vdupq_n_s32(value);
        add_ints(a: int32x4_t, b: int32x4_t) -> Ints = vaddq_s32(a, b);
        sub_ints(a: int32x4_t, b: int32x4_t) -> Ints = vsubq_s32(a, b);
        mul_ints(a: int32x4_t, b: int32x4_t) -> Ints = vmulq_s32(a, b);
        and_ints(a: int32x4_t, b: int32x4_t) -> Ints = vandq_s32(a, b);
        or_ints(a: int32x4_t, b: int32x4_t) -> Ints = vorrq_s32(a, b);
        xor_ints(a: int32x4_t, b: int32x4_t) -> Ints = veorq_s32(a, b);
        shift_ints_left(a: int32x4_t, count: u32) -> Ints = vshlq_s32(a, vdupq_n_s32(count as i32));
        shift_ints_right(a: int32x4_t, count: u32) -> Ints = vshlq_s32(a, vdupq_n_s32(-(count as i32)));
        shift_each_right(a: int32x4_t, counts: int32x4_t) -> Ints = vshlq_s32(a, vnegq_s32(counts));
        convert_ints(a: int32x4_t) -> Floats = vcvtq_f32_s32(a);

        dot_once(sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> Ints = sdot(sums, a, b);
        // With its top bit flipped, a byte is 128 less as a signed one.
        dot_quads(sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> Ints = {
            let tops = vreinterpretq_s32_u8(vdupq_n_u8(0x80));
            let sum_of_b = vpaddlq_s16(vpaddlq_s8(vreinterpretq_s8_s32(b)));
            vaddq_s32(sdot(sums, veorq_s32(a, tops), b), vshlq_n_s32::<7>(sum_of_b))
        };
        look_up(lookup: &Lookup, codes: int32x4_t) -> Floats =
            vreinterpretq_f32_u8(vqtbl4q_u8(lookup.values, Neon.bytes_of_words(vandq_s32(codes, vdupq_n_s32(15)))));
    }

    // These serve the sets that have no dot product, and so are in no loop here.
    fn dot_small_quads(self, sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        self.dot_quads(sums, a, b)
    }

    fn dot_halves(self, halves: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        let [halves, a, b] = bytemuck::cast([halves, a, b]);
        bytemuck::cast(Portable.dot_halves(halves, a, b))
    }

    fn sum_fours(self, halves: [int32x4_t; 4]) -> int32x4_t {
        bytemuck::cast(Portable.sum_fours(bytemuck::cast(halves)))
    }

    fn widen_pairs(self, a: int32x4_t, is_odd: bool) -> int32x4_t {
        bytemuck::cast(Portable.widen_pairs(bytemuck::cast(a), is_odd))
    }

    fn dot_pairs(self, sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        let [sums, a, b] = bytemuck::cast([sums, a, b]);
        bytemuck::cast(Portable.dot_pairs(sums, a, b))
    }

    #[inline(always)]
    fn has_dot(self) -> bool {
        true
    }

    #[inline(always)]
    fn doubles(self, operation: Binary, a: [f64; 4], b: [f64; 4]) -> [f64; 4] {
        let [mut ours, theirs]: [[float64x2_t; 2]; 2] = bytemuck::cast([a, b]);
        for half in 0..2 {
            let (a, b) = (ours[half], theirs[half]);
            // SAFETY: `self` proves the instructions.
            ours[half] = unsafe {
                match operation {
                    Binary::Add => vaddq_f64(a, b),
                    Binary::Sub => vsubq_f64(a, b),
                    Binary::Mul => vmulq_f64(a, b),
                    Binary::Div => vdivq_f64(a, b),
                    Binary::Max => vbslq_f64(vcgtq_f64(a, b), a, b),
                    Binary::Min => vbslq_f64(vcltq_f64(a, b), a, b),
                    Binary::PassNan => vbslq_f64(vceqq_f64(b, b), a, b),
                }
            };
        }
        bytemuck::cast(ours)
    }

    #[inline(always)]
    fn transpose_floats(self, rows: &mut [float32x4_t; MAX_LANES]) {
        // SAFETY: `self` proves the instructions.
        unsafe {
            let (ac_low, ac_high) = (vzip1q_f32(rows[0], rows[2]), vzip2q_f32(rows[0], rows[2]));
            let (bd_low, bd_high) = (vzip1q_f32(rows[1], rows[3]), vzip2q_f32(rows[1], rows[3]));
            (rows[0], rows[1]) = (vzip1q_f32(ac_low, bd_low), vzip2q_f32(ac_low, bd_low));
            (rows[2], rows[3]) = (vzip1q_f32(ac_high, bd_high), vzip2q_f32(ac_high, bd_high));
        }
    }

    fn lookup(self, values: &[f32; 16], order: &[u8; 32]) -> Lookup {
        let planes: [[u8; 16]; 4] = std::array::from_fn(|byte| values.map(|value| value.to_le_bytes()[byte]));
        Lookup {
            // SAFETY: the sizes are equal, and any bits are valid.
            values: unsafe { transmute::<[f32; 16], uint8x16x4_t>(*values) },
            planes: bytemuck::cast(planes),
            sources: bytemuck::cast(order.map(|nibble| nibble / 2)),
            shifts: bytemuck::cast(order.map(|nibble| if nibble % 2 == 0 { 0_i8 } else { -4 })),
        }
    }

    #[inline(always)]
    fn look_up_nibbles(self, lookup: &Lookup, words: int32x4_t) -> Option<[float32x4_t; 8]> {
        // The first bytes of the four words come first, then their second bytes, and so on.
        const BY_BYTE: [u8; 16] = [0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15];
        // SAFETY: `self` proves the instructions.
        let [low, high] = unsafe {
            let bytes = vqtbl1q_u8(vreinterpretq_u8_s32(words), bytemuck::cast(BY_BYTE));
            [
                self.values_of(lookup, vandq_u8(bytes, vdupq_n_u8(15))),
                self.values_of(lookup, vshrq_n_u8::<4>(bytes)),
            ]
        };
        Some([low[0], high[0], low[1], high[1], low[2], high[2], low[3], high[3]])
    }

    #[inline(always)]
    fn look_up_byte(self, values: &[f32; 256], codes: int32x4_t) -> float32x4_t {
        bytemuck::cast(Portable.look_up_byte(values, bytemuck::cast(codes)))
    }

    #[inline(always)]
    fn expand(self, lookup: &Lookup, bytes: &[u8; 16], to: &mut [f32; 32]) {
        for (half, to) in to.as_chunks_mut().0.iter_mut().enumerate() {
            // SAFETY: `self` proves the instructions.
            let codes = unsafe {
                let bytes = vqtbl1q_u8(bytemuck::cast(*bytes), lookup.sources[half]);
                vandq_u8(vshlq_u8(bytes, lookup.shifts[half]), vdupq_n_u8(15))
            };
            self.write_values(lookup, codes, to);
        }
    }

    #[inline(always)]
    fn expand_bytes(self, lookup: &Lookup, codes: &[u8; 32], to: &mut [f32; 32]) {
        for (&codes, to) in codes.as_chunks::<16>().0.iter().zip(to.as_chunks_mut().0) {
            self.write_values(lookup, bytemuck::cast(codes), to);
        }
    }

    #[inline(always)]
    fn read_some_floats(self, from: &[f32], fill: f32) -> float32x4_t {
        bytemuck::cast(Portable.read_some_floats(from, fill))
    }

    #[inline(always)]
    fn write_some_floats(self, to: &mut [f32], value: float32x4_t) {
        Portable.write_some_floats(to, bytemuck::cast(value));
    }

    #[inline(always)]
    unsafe fn read_floats(self, format: Format, from: *const u8) -> float32x4_t {
        // SAFETY: `self` proves the instructions, and the caller the memory.
        unsafe {
            if format == Format::F32 {
                return from.cast::<float32x4_t>().read_unaligned();
            }
            let halves = from.cast::<uint16x4_t>().read_unaligned();
            if format == Format::Bf16 {
                return vreinterpretq_f32_u32(vshll_n_u16::<16>(halves));
            }
            let floats;
            asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack));
            floats
        }
    }

    #[inline(always)]
    unsafe fn write_floats(self, to: *mut f32, value: float32x4_t) {
        // SAFETY: the caller proves the memory.
        unsafe { to.cast::<float32x4_t>().write_unaligned(value) }
    }

    #[inline(always)]
    unsafe fn write_halves(self, to: *mut f16, value: float32x4_t) {
        let halves: uint16x4_t;
        // SAFETY: `self` proves the instruction, and the caller the memory.
        unsafe {
            asm!("fcvtn {:v}.4h, {:v}.4s", lateout(vreg) halves, in(vreg) value, options(pure, nomem, nostack));
            to.cast::<uint16x4_t>().write_unaligned(halves);
        }
    }

    #[inline(always)]
    unsafe fn read_bytes(self, from: *const u8) -> int32x4_t {
        // SAFETY: `self` proves the instructions, and the caller the memory.
        unsafe {
            let bytes = vreinterpret_u8_u32(vdup_n_u32(from.cast::<u32>().read_unaligned()));
            vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes))))
        }
    }

    #[inline(always)]
    unsafe fn read_signed_bytes(self, from: *const u8) -> int32x4_t {
        // SAFETY: `self` proves the instructions, and the caller the memory.
        unsafe {
            let bytes = vreinterpret_s8_u32(vdup_n_u32(from.cast::<u32>().read_unaligned()));
            vmovl_s16(vget_low_s16(vmovl_s8(bytes)))
        }
    }

    #[inline(always)]
    unsafe fn write_bytes(self, to: *mut u8, value: int32x4_t) {
        // SAFETY: `self` proves the instructions, and the caller the memory.
        unsafe {
            let lows =
                vqtbl1q_u8(vreinterpretq_u8_s32(value), vreinterpretq_u8_u32(vdupq_n_u32(0x0c08_0400)));
            to.cast::<u32>().write_unaligned(vgetq_lane_u32::<0>(vreinterpretq_u32_u8(lows)));
        }
    }
}
