//! What an instruction set has to supply. All that an author sees is written once, over this.

use crate::kernel::Number;

use super::{Backend, MAX_LANES};

/// How floats are stored in memory. They are widened to `f32` as they are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F32,
    F16,
    Bf16,
}

impl Format {
    /// Bytes per element.
    #[inline(always)]
    pub(in crate::kernel) const fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }

    /// Loads and widens one element.
    ///
    /// # Safety
    /// It must be readable. It need not be aligned.
    #[inline(always)]
    pub(in crate::kernel) unsafe fn read(self, from: *const u8) -> f32 {
        // SAFETY: the caller's promise; all bit patterns are valid.
        unsafe {
            match self {
                Self::F32 => from.cast::<f32>().read_unaligned(),
                Self::F16 => from.cast::<half::f16>().read_unaligned().widen(),
                Self::Bf16 => from.cast::<half::bf16>().read_unaligned().widen(),
            }
        }
    }
}

/// What [`Instructions::doubles`] does. Each is as for floats.
#[derive(Clone, Copy)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Max,
    Min,
    PassNan,
}

/// Methods that are each an expression of intrinsics, and touch no memory.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($($name:ident($($arg:ident: $type:ty),+) -> $result:ident = $intrinsics:expr;)+) => {$(
        #[inline(always)]
        fn $name(self, $($arg: $type),+) -> Self::$result {
            // SAFETY: `self` proves the instructions.
            unsafe { $intrinsics }
        }
    )+};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) use intrinsics;

/// A value of such a type proves that its instructions exist here. Generic code reaches them only if it is inlined
/// into a function that is compiled for them, so it is all `#[inline(always)]`.
///
/// `Floats`, `Ints` and `Lanes<f32>` are the same bytes, in the same order.
pub trait Instructions: Copy + Send + Sync + 'static {
    type Floats: Copy + Send + Sync;
    type Ints: Copy + Send + Sync;
    /// `[T; WIDTH]`.
    type Lanes<T: Number>: Copy + Send + Sync;
    /// A table of 16 floats, in the form that is quickest to look up.
    type Lookup: Copy + Send + Sync;

    /// The lanes of a vector: 4, 8 or 16.
    const WIDTH: usize;
    /// How many vectors wide a tile of sums can be and stay in registers.
    const TILE_VECTORS: usize;
    /// Whether a multiplication and an addition can be one instruction, with one rounding.
    const FUSES: bool;
    /// What [`has_dot`](Self::has_dot) says, if that is the same on every processor. The other loops are then not compiled.
    const HAS_DOT: Option<bool> = None;
    /// Whether the instruction of [`dot_once`](Self::dot_once) takes signed bytes on both sides.
    const DOT_IS_SIGNED: bool = false;

    /// One that has nothing optional, such as VNNI.
    ///
    /// # Safety
    /// The processor must have the instructions.
    unsafe fn assume() -> Self;

    fn to_backend(self) -> Backend;

    /// Runs `f` in a function of its own that is compiled for these instructions.
    fn enable<R>(self, f: impl FnOnce() -> R) -> R;

    /// Hints that the line at `address`, which may be anything, will be needed in a while.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}

    fn splat_float(self, value: f32) -> Self::Floats;
    fn add_floats(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sub_floats(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul_floats(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div_floats(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`.
    fn mul_add_floats(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// The greater, or `b` if either is NaN.
    fn max_floats(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// The lesser, or `b` if either is NaN.
    fn min_floats(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a`, but NaN where `b` is.
    fn pass_nan(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// The first `count` lanes of `a`, and the others of `b`.
    fn join_floats(self, count: usize, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// Lane `i` becomes lane `i ^ distance`, for a power of two below the width.
    fn swap_floats(self, a: Self::Floats, distance: usize) -> Self::Floats;
    /// Lane `i` becomes lane `lanes[i] % WIDTH`.
    fn pick_floats(self, a: Self::Floats, lanes: Self::Ints) -> Self::Floats;
    /// Transposes the square that the first `WIDTH` vectors make. It keeps any bits as they are.
    fn transpose_floats(self, rows: &mut [Self::Floats; MAX_LANES]);

    /// For a constant `operation`.
    fn doubles(self, operation: Binary, a: Self::Lanes<f64>, b: Self::Lanes<f64>) -> Self::Lanes<f64>;

    fn splat_int(self, value: i32) -> Self::Ints;
    fn add_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn sub_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn mul_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn and_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn or_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn xor_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// For a count below 32.
    fn shift_ints_left(self, a: Self::Ints, count: u32) -> Self::Ints;
    /// For a count below 32. It keeps the sign.
    fn shift_ints_right(self, a: Self::Ints, count: u32) -> Self::Ints;
    /// Likewise, with a count for each lane.
    fn shift_each_right(self, a: Self::Ints, counts: Self::Ints) -> Self::Ints;
    fn convert_ints(self, a: Self::Ints) -> Self::Floats;

    /// Whether one instruction sums four products of bytes.
    fn has_dot(self) -> bool;
    /// That instruction, where there is one. It is [`dot_quads`](Self::dot_quads) for bytes of `a` below 128.
    #[inline(always)]
    fn dot_once(self, sums: Self::Ints, a: Self::Ints, b: Self::Ints) -> Self::Ints {
        self.dot_quads(sums, a, b)
    }
    /// Adds to each lane the four products of its unsigned bytes in `a` and its signed bytes in `b`.
    fn dot_quads(self, sums: Self::Ints, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// The same, where the sum of each pair of neighbouring products fits 16 bits. Otherwise it may saturate.
    fn dot_small_quads(self, sums: Self::Ints, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// Adds to each 16-bit half the two products of its unsigned bytes in `a` and its signed bytes in `b`. They must fit it.
    fn dot_halves(self, halves: Self::Ints, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// Sums the 16-bit halves of each four neighbouring lanes, lower with lower. Lane `4 * i + j` gets those of the `i`th
    /// four of vector `j`.
    fn sum_fours(self, halves: [Self::Ints; 4]) -> Self::Ints;
    /// The even or the odd signed bytes, each widened to 16 bits.
    fn widen_pairs(self, a: Self::Ints, is_odd: bool) -> Self::Ints;
    /// Adds to each lane the two products of its signed 16-bit halves.
    fn dot_pairs(self, sums: Self::Ints, a: Self::Ints, b: Self::Ints) -> Self::Ints;

    /// Element `i` of what [`expand`](Self::expand) writes comes from nibble `order[i]`, where the low half of a
    /// byte counts first.
    fn lookup(self, values: &[f32; 16], order: &[u8; 32]) -> Self::Lookup;
    /// The values of the low four bits of each lane.
    fn look_up(self, lookup: &Self::Lookup, codes: Self::Ints) -> Self::Floats;
    /// The values of each nibble of each lane, from the lowest, if there is a quicker way than eight look-ups.
    #[inline(always)]
    fn look_up_nibbles(self, _lookup: &Self::Lookup, _words: Self::Ints) -> Option<[Self::Floats; 8]> {
        None
    }
    /// The values of the low eight bits of each lane.
    fn look_up_byte(self, values: &[f32; 256], codes: Self::Ints) -> Self::Floats;
    /// The values of 32 nibbles.
    fn expand(self, lookup: &Self::Lookup, bytes: &[u8; 16], to: &mut [f32; 32]);
    /// The values of 32 bytes that are below 16.
    #[inline(always)]
    fn expand_bytes(self, lookup: &Self::Lookup, codes: &[u8; 32], to: &mut [f32; 32]) {
        for at in (0..32).step_by(Self::WIDTH) {
            // SAFETY: the width divides the length of both arrays.
            unsafe {
                let values = self.look_up(lookup, self.read_bytes(codes.as_ptr().add(at)));
                self.write_floats(to.as_mut_ptr().add(at), values);
            }
        }
    }

    /// Loads up to `WIDTH` elements, as many as `from` has, and takes the rest from `fill`.
    fn read_some_floats(self, from: &[f32], fill: f32) -> Self::Floats;
    /// Stores as many elements as `to` has, which are fewer than `WIDTH`.
    ///
    /// It is no masked store: a load of the next row would wait for that, as if it had written the whole vector.
    fn write_some_floats(self, to: &mut [f32], value: Self::Floats);

    /// Loads and widens `WIDTH` elements.
    ///
    /// # Safety
    /// They must be readable. Here and below, they need not be aligned.
    unsafe fn read_floats(self, format: Format, from: *const u8) -> Self::Floats;
    /// # Safety
    /// `WIDTH` elements must be writable.
    unsafe fn write_floats(self, to: *mut f32, value: Self::Floats);
    /// Rounds to `f16`.
    ///
    /// # Safety
    /// `WIDTH` elements must be writable.
    unsafe fn write_halves(self, to: *mut half::f16, value: Self::Floats);
    /// A byte for each lane, with zeros above it.
    ///
    /// # Safety
    /// `WIDTH` bytes must be readable.
    unsafe fn read_bytes(self, from: *const u8) -> Self::Ints;
    /// A signed byte for each lane.
    ///
    /// # Safety
    /// `WIDTH` bytes must be readable.
    unsafe fn read_signed_bytes(self, from: *const u8) -> Self::Ints;
    /// The low byte of each lane.
    ///
    /// # Safety
    /// `WIDTH` bytes must be writable.
    unsafe fn write_bytes(self, to: *mut u8, value: Self::Ints);

    /// Four bytes for each lane.
    ///
    /// # Safety
    /// `4 * WIDTH` bytes must be readable.
    #[inline(always)]
    unsafe fn read_quads(self, from: *const u8) -> Self::Ints {
        // SAFETY: the caller's promise; all bit patterns are valid.
        unsafe { from.cast::<Self::Ints>().read_unaligned() }
    }
}
