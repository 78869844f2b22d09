//! Vectors as plain arrays, which the compiler maps to SSE2, NEON or whatever the target has.

use bytemuck::cast;
use half::f16;

use super::instructions::{Binary, Format, Instructions};
use super::{Backend, MAX_LANES};
use crate::kernel::Number;

/// What the compilation target guarantees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Portable;

/// The widths of AVX-512 on any processor, for tests.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Wide;

#[inline(always)]
fn lanewise<T: Copy + Default, const N: usize>(lane: impl Fn(usize) -> T) -> [T; N] {
    let mut lanes = [T::default(); N];
    let mut i = 0;
    // Unlike an iterator, this loop is also quick in an unoptimised build.
    while i < N {
        lanes[i] = lane(i);
        i += 1;
    }
    lanes
}

#[inline(always)]
fn dot_quad(a: i32, b: i32) -> i32 {
    let (a, b) = (cast::<i32, [u8; 4]>(a), cast::<i32, [i8; 4]>(b));
    let product = |i: usize| i32::from(a[i]) * i32::from(b[i]);
    product(0) + product(1) + product(2) + product(3)
}

#[inline(always)]
fn dot_halves(halves: i32, a: i32, b: i32) -> i32 {
    let [low, high] = cast::<i32, [i16; 2]>(halves);
    let half = |mask: u32| dot_quad(a & mask.cast_signed(), b) as i16;
    cast([low.wrapping_add(half(0x0000_ffff)), high.wrapping_add(half(0xffff_0000))])
}

#[inline(always)]
fn sum_halves(lanes: &[i32]) -> i32 {
    let halves = lanes.iter().map(|&lane| cast::<i32, [i16; 2]>(lane));
    cast(halves.fold([0_i16; 2], |[low, high], [a, b]| [low.wrapping_add(a), high.wrapping_add(b)]))
}

#[inline(always)]
fn dot_pair(a: i32, b: i32) -> i32 {
    let (a, b) = (cast::<i32, [i16; 2]>(a), cast::<i32, [i16; 2]>(b));
    (i32::from(a[0]) * i32::from(b[0])).wrapping_add(i32::from(a[1]) * i32::from(b[1]))
}

/// Methods that work lane by lane, each as its formula for lane `$i`.
macro_rules! lanewise_methods {
    ($i:ident; $($name:ident($($arg:ident: $type:ty),+) -> $result:ident = $formula:expr;)+) => {$(
        #[inline]
        fn $name(self, $($arg: $type),+) -> Self::$result {
            lanewise(|$i| $formula)
        }
    )+};
}

macro_rules! arrays {
    ($name:ident, width = $width:literal, tile_vectors = $tile_vectors:expr, has_dot = $has_dot:literal) => {
        impl Instructions for $name {
            type Floats = [f32; $width];
            type Ints = [i32; $width];
            type Lanes<T: Number> = [T; $width];
            type Lookup = ([f32; 16], [u8; 32]);

            const WIDTH: usize = $width;
            const TILE_VECTORS: usize = $tile_vectors;
            const HAS_DOT: Option<bool> = Some($has_dot);
            // Without the instruction, `mul_add` is a slow library call.
            const FUSES: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));

            #[inline(always)]
            unsafe fn assume() -> Self {
                Self {}
            }

            #[inline(always)]
            fn to_backend(self) -> Backend {
                Backend::$name(self)
            }

            #[inline(never)]
            fn enable<R>(self, f: impl FnOnce() -> R) -> R {
                f()
            }

            #[inline(always)]
            fn splat_float(self, value: f32) -> Self::Floats {
                [value; $width]
            }

            #[inline(always)]
            fn splat_int(self, value: i32) -> Self::Ints {
                [value; $width]
            }

            lanewise_methods! {
                i;
                add_floats(a: Self::Floats, b: Self::Floats) -> Floats = a[i] + b[i];
                sub_floats(a: Self::Floats, b: Self::Floats) -> Floats = a[i] - b[i];
                mul_floats(a: Self::Floats, b: Self::Floats) -> Floats = a[i] * b[i];
                div_floats(a: Self::Floats, b: Self::Floats) -> Floats = a[i] / b[i];
                mul_add_floats(a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Floats =
                    if Self::FUSES { a[i].mul_add(b[i], c[i]) } else { a[i] * b[i] + c[i] };
                max_floats(a: Self::Floats, b: Self::Floats) -> Floats = if a[i] > b[i] { a[i] } else { b[i] };
                min_floats(a: Self::Floats, b: Self::Floats) -> Floats = if a[i] < b[i] { a[i] } else { b[i] };
                pass_nan(a: Self::Floats, b: Self::Floats) -> Floats = if b[i].is_nan() { b[i] } else { a[i] };
                join_floats(count: usize, a: Self::Floats, b: Self::Floats) -> Floats =
                    if i < count { a[i] } else { b[i] };
                swap_floats(a: Self::Floats, distance: usize) -> Floats = a[i ^ distance];
                pick_floats(a: Self::Floats, lanes: Self::Ints) -> Floats = a[lanes[i] as usize % $width];
                read_some_floats(from: &[f32], fill: f32) -> Floats = if i < from.len() { from[i] } else { fill };

                add_ints(a: Self::Ints, b: Self::Ints) -> Ints = a[i].wrapping_add(b[i]);
                sub_ints(a: Self::Ints, b: Self::Ints) -> Ints = a[i].wrapping_sub(b[i]);
                mul_ints(a: Self::Ints, b: Self::Ints) -> Ints = a[i].wrapping_mul(b[i]);
                and_ints(a: Self::Ints, b: Self::Ints) -> Ints = a[i] & b[i];
                or_ints(a: Self::Ints, b: Self::Ints) -> Ints = a[i] | b[i];
                xor_ints(a: Self::Ints, b: Self::Ints) -> Ints = a[i] ^ b[i];
                shift_ints_left(a: Self::Ints, count: u32) -> Ints = a[i] << count;
                shift_each_right(a: Self::Ints, counts: Self::Ints) -> Ints = a[i] >> counts[i];
                shift_ints_right(a: Self::Ints, count: u32) -> Ints = a[i] >> count;
                convert_ints(a: Self::Ints) -> Floats = a[i] as f32;

                dot_quads(sums: Self::Ints, a: Self::Ints, b: Self::Ints) -> Ints =
                    sums[i].wrapping_add(dot_quad(a[i], b[i]));
                dot_small_quads(sums: Self::Ints, a: Self::Ints, b: Self::Ints) -> Ints =
                    sums[i].wrapping_add(dot_quad(a[i], b[i]));
                dot_halves(halves: Self::Ints, a: Self::Ints, b: Self::Ints) -> Ints = dot_halves(halves[i], a[i], b[i]);
                sum_fours(halves: [Self::Ints; 4]) -> Ints = sum_halves(&halves[i % 4][i - i % 4..][..4]);
                widen_pairs(a: Self::Ints, is_odd: bool) -> Ints =
                    cast(cast::<i32, [i16; 2]>(a[i]).map(|pair| if is_odd { pair >> 8 } else { pair << 8 >> 8 }));
                dot_pairs(sums: Self::Ints, a: Self::Ints, b: Self::Ints) -> Ints =
                    sums[i].wrapping_add(dot_pair(a[i], b[i]));
                look_up(lookup: &Self::Lookup, codes: Self::Ints) -> Floats = lookup.0[codes[i] as usize & 15];
                look_up_byte(values: &[f32; 256], codes: Self::Ints) -> Floats = values[codes[i] as usize & 255];
            }

            #[inline]
            fn transpose_floats(self, rows: &mut [Self::Floats; MAX_LANES]) {
                let square = *rows;
                for (column, row) in rows[..$width].iter_mut().enumerate() {
                    *row = lanewise(|i| square[i][column]);
                }
            }

            #[inline(always)]
            fn doubles(self, operation: Binary, a: [f64; $width], b: [f64; $width]) -> [f64; $width] {
                lanewise(|i| match operation {
                    Binary::Add => a[i] + b[i],
                    Binary::Sub => a[i] - b[i],
                    Binary::Mul => a[i] * b[i],
                    Binary::Div => a[i] / b[i],
                    Binary::Max if a[i] > b[i] => a[i],
                    Binary::Min if a[i] < b[i] => a[i],
                    Binary::PassNan if !b[i].is_nan() => a[i],
                    Binary::Max | Binary::Min | Binary::PassNan => b[i],
                })
            }

            #[inline(always)]
            fn has_dot(self) -> bool {
                $has_dot
            }

            fn lookup(self, values: &[f32; 16], order: &[u8; 32]) -> Self::Lookup {
                (*values, *order)
            }

            #[inline]
            fn expand(self, (values, order): &Self::Lookup, bytes: &[u8; 16], to: &mut [f32; 32]) {
                let nibbles = u128::from_le_bytes(*bytes);
                *to = lanewise(|i| values[(nibbles >> (4 * (order[i] & 31))) as usize & 15]);
            }

            #[inline]
            fn write_some_floats(self, to: &mut [f32], value: Self::Floats) {
                for (to, lane) in to.iter_mut().zip(value) {
                    *to = lane;
                }
            }

            #[inline(always)]
            unsafe fn read_floats(self, format: Format, from: *const u8) -> Self::Floats {
                // SAFETY: the caller promises a vector's readable elements.
                unsafe {
                    match format {
                        Format::F32 => from.cast::<Self::Floats>().read_unaligned(),
                        _ => lanewise(|i| format.read(from.add(i * format.size()))),
                    }
                }
            }

            #[inline(always)]
            unsafe fn write_floats(self, to: *mut f32, value: Self::Floats) {
                // SAFETY: the caller promises a vector's writable elements.
                unsafe { to.cast::<Self::Floats>().write_unaligned(value) }
            }

            #[inline]
            unsafe fn write_halves(self, to: *mut f16, value: Self::Floats) {
                // SAFETY: as above.
                unsafe { to.cast::<[f16; $width]>().write_unaligned(lanewise(|i| f16::narrow(value[i]))) }
            }

            #[inline]
            unsafe fn read_bytes(self, from: *const u8) -> Self::Ints {
                // SAFETY: the caller promises these bytes.
                let bytes = unsafe { from.cast::<[u8; $width]>().read() };
                lanewise(|i| bytes[i].into())
            }

            #[inline]
            unsafe fn read_signed_bytes(self, from: *const u8) -> Self::Ints {
                // SAFETY: the caller promises these bytes.
                let bytes = unsafe { from.cast::<[i8; $width]>().read() };
                lanewise(|i| bytes[i].into())
            }

            #[inline]
            unsafe fn write_bytes(self, to: *mut u8, value: Self::Ints) {
                // SAFETY: the caller promises these bytes.
                unsafe { to.cast::<[u8; $width]>().write(lanewise(|i| value[i] as u8)) }
            }
        }
    };
}

// AArch64 has twice the registers of x86-64.
arrays!(
    Portable,
    width = 4,
    tile_vectors = if cfg!(target_arch = "aarch64") { 4 } else { 2 },
    has_dot = false
);
arrays!(Wide, width = 16, tile_vectors = 4, has_dot = true);
