//! A vector of numbers, with its operators and its maths.
//!
//! Those of `f32`, `f64` and `i32` are the instruction set's own. Any other is an array, which the compiler vectorises
//! where it can.

use std::fmt::{self, Debug};
use std::mem::MaybeUninit;
use std::ops::{
    Add, AddAssign, BitAnd, BitOr, BitXor, Div, DivAssign, Mul, MulAssign, Neg, Shl, Shr, Sub, SubAssign,
};

use super::Simd;
use super::instructions::{Binary, Format};
use crate::kernel::{Arith, Float, Number, Real, math};
use crate::tensor::{DataType, Element};

/// [`Simd::LANES`] numbers, which [`Simd::load`] and [`Simd::splat`] make.
///
/// The operators work lane by lane, with any [`VectorOperand`] on the right. Integers wrap.
#[derive(Clone, Copy)]
pub struct Vector<T: Number, S: Simd> {
    bits: Bits<T, S>,
}

/// `lanes` is always valid. The other two are the same bytes if `T` has 32 bits, and are used for no other type.
#[derive(Clone, Copy)]
#[repr(C)]
union Bits<T: Number, S: Simd> {
    lanes: S::Lanes<T>,
    floats: S::Floats,
    ints: S::Ints,
}

/// What a [`Vector`] is combined with: another, or a number that stands for every lane.
#[diagnostic::on_unimplemented(
    message = "a vector of `{T}` cannot be combined with `{Self}`",
    note = "convert a number with `T::Acc::of(..)`, and a vector with `.cast()`"
)]
pub trait VectorOperand<T: Number, S: Simd>: Copy {
    #[doc(hidden)]
    fn beside(self, vector: Vector<T, S>) -> Vector<T, S>;
}

impl<T: Number, S: Simd> VectorOperand<T, S> for T {
    #[inline(always)]
    fn beside(self, vector: Vector<T, S>) -> Vector<T, S> {
        Vector::splat(vector.simd(), self)
    }
}

impl<T: Number, S: Simd> VectorOperand<T, S> for Vector<T, S> {
    #[inline(always)]
    fn beside(self, _: Self) -> Self {
        self
    }
}

const fn is<T: Element>(dtype: DataType) -> bool {
    T::DATA_TYPE as u8 == dtype as u8
}

/// Two vectors combined: by an instruction for `f32` or for `f64`, or else by a function of each pair of lanes.
macro_rules! combine {
    ($a:expr, $b:expr, $floats:ident, $doubles:ident, $lanes:expr) => {
        if const { is::<T>(DataType::F32) } {
            Self::of_floats($a.simd(), $a.simd().$floats($a.floats(), $b.floats()))
        } else if const { is::<T>(DataType::F64) } {
            $a.doubles(Binary::$doubles, $b)
        } else {
            $a.zip($b, $lanes)
        }
    };
}

/// An expression for a vector of `f32`, and one for any other. The one that is not taken is not compiled.
macro_rules! if_f32 {
    ($type:ty, $then:expr, $otherwise:expr) => {
        if const { is::<$type>(DataType::F32) } { $then } else { $otherwise }
    };
}

impl<T: Number, S: Simd> Vector<T, S> {
    #[inline(always)]
    pub(in crate::kernel) fn floats(self) -> S::Floats {
        debug_assert!(size_of::<T>() == 4);
        // SAFETY: the lanes fill these bytes, and any bits are valid floats.
        unsafe { self.bits.floats }
    }

    #[inline(always)]
    pub(in crate::kernel) fn ints(self) -> S::Ints {
        debug_assert!(size_of::<T>() == 4);
        // SAFETY: the lanes fill these bytes, and any bits are valid integers.
        unsafe { self.bits.ints }
    }

    #[inline(always)]
    pub(in crate::kernel) fn of_floats(_proof: S, floats: S::Floats) -> Self {
        debug_assert!(size_of::<T>() == 4);
        Self { bits: Bits { floats } }
    }

    #[inline(always)]
    pub(in crate::kernel) fn of_ints(_proof: S, ints: S::Ints) -> Self {
        debug_assert!(size_of::<T>() == 4);
        Self { bits: Bits { ints } }
    }

    #[inline(always)]
    fn doubles(self, operation: Binary, other: Self) -> Self {
        assert!(const { is::<T>(DataType::F64) });
        // SAFETY: `T` is `f64`, so these are casts between a type and itself.
        unsafe {
            let ours = std::ptr::from_ref(&self.bits.lanes).cast::<S::Lanes<f64>>().read();
            let theirs = std::ptr::from_ref(&other.bits.lanes).cast::<S::Lanes<f64>>().read();
            let lanes = self.simd().doubles(operation, ours, theirs);
            Self { bits: Bits { lanes: std::ptr::from_ref(&lanes).cast::<S::Lanes<T>>().read() } }
        }
    }

    #[inline(always)]
    pub(super) fn from_fn(_proof: S, mut lane: impl FnMut(usize) -> T) -> Self {
        let mut lanes = MaybeUninit::<S::Lanes<T>>::uninit();
        let mut i = 0;
        // Unlike an iterator, this loop is also quick in an unoptimised build.
        while i < S::WIDTH {
            // SAFETY: `Lanes` is an array of `WIDTH` elements.
            unsafe { lanes.as_mut_ptr().cast::<T>().add(i).write(lane(i)) };
            i += 1;
        }
        // SAFETY: each element has been written.
        Self { bits: Bits { lanes: unsafe { lanes.assume_init() } } }
    }

    #[inline(always)]
    pub(super) fn splat(simd: S, value: T) -> Self {
        if const { is::<T>(DataType::I32) } {
            return Self::of_ints(simd, simd.splat_int(value.cast()));
        }
        if_f32!(T, Self::of_floats(simd, simd.splat_float(value.to_f32())), Self::from_fn(simd, |_| value))
    }

    /// The start of `from`, widened, with `fill` for what it lacks.
    #[inline(always)]
    pub(super) fn load<U: Number<Acc = T>>(simd: S, from: &[U], fill: T) -> Self {
        if from.len() < S::WIDTH {
            return if_f32!(
                U,
                Self::of_floats(simd, simd.read_some_floats(bytemuck::cast_slice(from), fill.to_f32())),
                Self::load_some(simd, from, fill)
            );
        }
        let start = from.as_ptr();
        // SAFETY: the slice holds a whole vector.
        unsafe {
            if const { is::<T>(DataType::F32) } {
                let format = const {
                    match U::DATA_TYPE {
                        DataType::F16 => Format::F16,
                        DataType::BF16 => Format::Bf16,
                        _ => Format::F32,
                    }
                };
                Self::of_floats(simd, simd.read_floats(format, start.cast()))
            } else {
                // Only the 16-bit floats have an accumulator of another type, so these lanes are `U`s.
                Self { bits: Bits { lanes: start.cast::<S::Lanes<T>>().read_unaligned() } }
            }
        }
    }

    #[inline]
    fn load_some<U: Number<Acc = T>>(simd: S, from: &[U], fill: T) -> Self {
        Self::from_fn(simd, |i| from.get(i).map_or(fill, |element| element.widen()))
    }

    /// Rounds and writes as many lanes as `to` has room for.
    #[inline(always)]
    pub(super) fn store<U: Number<Acc = T>>(self, to: &mut [U]) {
        let (simd, len, start) = (self.simd(), to.len(), to.as_mut_ptr());
        // SAFETY: each cast is to the type that `U` is, and no more than `len` elements are written.
        unsafe {
            if const { is::<U>(DataType::F32) } {
                if len < S::WIDTH {
                    simd.write_some_floats(std::slice::from_raw_parts_mut(start.cast(), len), self.floats());
                } else {
                    simd.write_floats(start.cast(), self.floats());
                }
            } else if len < S::WIDTH {
                for (to, lane) in to.iter_mut().zip(self.as_slice()) {
                    *to = U::narrow(*lane);
                }
            } else if const { is::<U>(DataType::F16) } {
                simd.write_halves(start.cast(), self.floats());
            } else {
                start.cast::<S::Lanes<U>>().write_unaligned(self.map(U::narrow).bits.lanes);
            }
        }
    }

    /// A vector exists only where its instructions do. It does not hold the proof, so that it is just a register.
    #[inline(always)]
    fn simd(self) -> S {
        // SAFETY: each way to make a vector takes an `S`.
        unsafe { S::assume() }
    }

    /// The lanes.
    #[inline(always)]
    pub fn as_slice(&self) -> &[T] {
        // SAFETY: the union starts with an array of `WIDTH` elements.
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(&self.bits).cast(), S::WIDTH) }
    }

    /// Applies a function of one number to each lane. If that has no loops and no calls, it vectorises.
    #[inline(always)]
    pub fn map<U: Number>(self, f: impl Fn(T) -> U) -> Vector<U, S> {
        let lanes = self.as_slice();
        Vector::from_fn(
            self.simd(),
            #[inline(always)]
            |i| f(lanes[i]),
        )
    }

    /// As [`map`](Self::map), for the lanes of two vectors. For a running value, the operators are much quicker.
    #[inline(always)]
    pub fn zip<U: Number, R: Number>(self, other: Vector<U, S>, f: impl Fn(T, U) -> R) -> Vector<R, S> {
        let (ours, theirs) = (self.as_slice(), other.as_slice());
        Vector::from_fn(
            self.simd(),
            #[inline(always)]
            |i| f(ours[i], theirs[i]),
        )
    }

    /// Converts each lane, as [`Number::cast`] does.
    #[inline(always)]
    pub fn cast<U: Number>(self) -> Vector<U, S> {
        if const { is::<T>(DataType::I32) && is::<U>(DataType::F32) } {
            Vector::of_floats(self.simd(), self.simd().convert_ints(self.ints()))
        } else {
            self.map(T::cast)
        }
    }

    /// `self * factor + addend`, with one rounding where the processor can.
    #[inline(always)]
    pub fn mul_add(self, factor: impl VectorOperand<T, S>, addend: impl VectorOperand<T, S>) -> Self {
        let (factor, addend) = (factor.beside(self), addend.beside(self));
        if_f32!(
            T,
            Self::of_floats(
                self.simd(),
                self.simd().mul_add_floats(self.floats(), factor.floats(), addend.floats())
            ),
            self * factor + addend
        )
    }

    /// The greater of each pair of lanes, or that of `self` if either is NaN.
    #[inline(always)]
    pub fn max(self, other: impl VectorOperand<T, S>) -> Self {
        let other = other.beside(self);
        combine!(other, self, max_floats, Max, |theirs, ours| if theirs > ours { theirs } else { ours })
    }

    /// The lesser of each pair of lanes, or that of `self` if either is NaN.
    #[inline(always)]
    pub fn min(self, other: impl VectorOperand<T, S>) -> Self {
        let other = other.beside(self);
        combine!(other, self, min_floats, Min, |theirs, ours| if theirs < ours { theirs } else { ours })
    }

    /// As [`max`](Self::max), but NaN if either is.
    #[inline(always)]
    pub fn maximum(self, other: impl VectorOperand<T, S>) -> Self {
        let other = other.beside(self);
        self.max(other).with_nan_of(other)
    }

    /// As [`min`](Self::min), but NaN if either is.
    #[inline(always)]
    pub fn minimum(self, other: impl VectorOperand<T, S>) -> Self {
        let other = other.beside(self);
        self.min(other).with_nan_of(other)
    }

    #[inline(always)]
    fn with_nan_of(self, other: Self) -> Self {
        combine!(self, other, pass_nan, PassNan, |ours, theirs| if theirs.is_nan() { theirs } else { ours })
    }

    /// Raised to the first limit and then lowered to the second, if there are any. NaN stays.
    #[inline(always)]
    pub fn within(self, limits: Option<[T; 2]>) -> Self {
        match limits {
            Some([low, high]) => self.max(low).min(high),
            None => self,
        }
    }

    /// The absolute values.
    #[inline(always)]
    pub fn abs(self) -> Self {
        self.map(Arith::abs)
    }

    /// Its first `count` lanes, and the others of `rest`.
    #[inline(always)]
    pub fn first(self, count: usize, rest: Self) -> Self {
        if const { size_of::<T>() == 4 } {
            Self::of_floats(self.simd(), self.simd().join_floats(count, self.floats(), rest.floats()))
        } else {
            Self::from_fn(self.simd(), |i| if i < count { self.as_slice()[i] } else { rest.as_slice()[i] })
        }
    }

    /// Combines the lanes in pairs, until one is left.
    #[inline(always)]
    pub fn reduce(self, combine: impl Fn(Self, Self) -> Self) -> T {
        self.reduce_to_every_lane(combine).as_slice()[0]
    }

    #[inline(always)]
    pub(super) fn reduce_to_every_lane(mut self, combine: impl Fn(Self, Self) -> Self) -> Self {
        // The steps are written out, since the compiler does not always unroll a loop of them.
        if const { S::WIDTH > 8 } {
            self = combine(self, self.swapped(8));
        }
        if const { S::WIDTH > 4 } {
            self = combine(self, self.swapped(4));
        }
        self = combine(self, self.swapped(2));
        combine(self, self.swapped(1))
    }

    /// Lane `i` becomes lane `i ^ distance`.
    #[inline(always)]
    pub(in crate::kernel) fn swapped(self, distance: usize) -> Self {
        if const { size_of::<T>() == 4 } {
            Self::of_floats(self.simd(), self.simd().swap_floats(self.floats(), distance))
        } else {
            Self::from_fn(self.simd(), |i| self.as_slice()[i ^ distance])
        }
    }

    /// The sum of the lanes.
    #[inline(always)]
    pub fn sum(self) -> T {
        self.reduce(
            #[inline(always)]
            |a, b| a + b,
        )
    }
}

impl<S: Simd> Vector<f32, S> {
    /// The bits of each lane.
    #[inline(always)]
    pub fn to_bits(self) -> Vector<i32, S> {
        Vector::of_ints(self.simd(), self.ints())
    }

    /// The floats that have these bits.
    #[inline(always)]
    pub fn from_bits(bits: Vector<i32, S>) -> Self {
        Self::of_floats(bits.simd(), bits.floats())
    }

    /// The nearest integers, with ties to even, of numbers that are below 2^22 in magnitude. It is quicker than a
    /// [`cast`](Self::cast), which has to check the range.
    #[inline(always)]
    pub fn round_small(self) -> Vector<i32, S> {
        /// Adding this rounds a small number to an integer, and leaves that in the low bits.
        const ROUNDER: f32 = (3 << 22) as f32;
        (self + ROUNDER).to_bits() - ROUNDER.to_bits().cast_signed()
    }

    /// Lane `i` becomes the lane that `lanes[i]` names, modulo their number.
    #[inline(always)]
    pub fn pick(self, lanes: Vector<i32, S>) -> Self {
        Self::of_floats(self.simd(), self.simd().pick_floats(self.floats(), lanes.ints()))
    }
}

/// Functions of one float, for each lane.
macro_rules! functions {
    ($($name:ident)+) => {$(
        #[doc = concat!("[`Real::", stringify!($name), "`] of each lane.")]
        #[inline(always)]
        pub fn $name(self) -> Self {
            self.map(
                #[inline(always)]
                |lane| Real::$name(lane),
            )
        }
    )+};
}

impl<T: Float, S: Simd> Vector<T, S> {
    functions!(sqrt recip exp_m1 ln ln_1p tanh sigmoid erf normal_cdf floor ceil round_ties_even);

    /// [`Real::exp`] of each lane. For `f32` it gives zero in place of a result below 2e-38, which is quicker.
    #[inline(always)]
    pub fn exp(self) -> Self {
        if const { is::<T>(DataType::F32) } {
            self.max(T::of(math::EXP_RANGE.start)).min(T::of(math::EXP_RANGE.end)).map(
                #[inline(always)]
                |x| {
                    T::of(if S::FUSES { math::exp_of_lane::<true> } else { math::exp_of_lane::<false> }(
                        x.to_f32(),
                    ))
                },
            )
        } else {
            self.map(Real::exp)
        }
    }
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident, $assign:ident $assign_method:ident: $scalar:ident, $floats:ident $(, $ints:ident)?;)+) => {$(
        impl<T: Number, S: Simd, Right: VectorOperand<T, S>> $operator<Right> for Vector<T, S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, right: Right) -> Self {
                let other = right.beside(self);
                $(if const { is::<T>(DataType::I32) } {
                    return Self::of_ints(self.simd(), self.simd().$ints(self.ints(), other.ints()));
                })?
                combine!(self, other, $floats, $operator, Arith::$scalar)
            }
        }

        impl<T: Number, S: Simd, Right: VectorOperand<T, S>> $assign<Right> for Vector<T, S> {
            #[inline(always)]
            fn $assign_method(&mut self, right: Right) {
                *self = $operator::$method(*self, right);
            }
        }

        number_on_the_left!($operator $method: f32 f64 i32);
    )+};
}

macro_rules! number_on_the_left {
    ($operator:ident $method:ident: $($number:ty)+) => {$(
        impl<S: Simd> $operator<Vector<$number, S>> for $number {
            type Output = Vector<$number, S>;

            #[inline(always)]
            fn $method(self, vector: Self::Output) -> Self::Output {
                $operator::$method(self.beside(vector), vector)
            }
        }
    )+};
}

arithmetic! {
    Add add, AddAssign add_assign: wrapping_add, add_floats, add_ints;
    Sub sub, SubAssign sub_assign: wrapping_sub, sub_floats, sub_ints;
    Mul mul, MulAssign mul_assign: wrapping_mul, mul_floats, mul_ints;
    Div div, DivAssign div_assign: quotient, div_floats;
}

impl<T: Number, S: Simd> Neg for Vector<T, S> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self.map(Arith::wrapping_neg)
    }
}

macro_rules! bitwise {
    ($($operator:ident<$right:ty> $method:ident: |$simd:ident, $ints:ident, $other:ident| $result:expr;)+) => {$(
        impl<S: Simd> $operator<$right> for Vector<i32, S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, $other: $right) -> Self {
                let ($simd, $ints) = (self.simd(), self.ints());
                Self::of_ints($simd, $result)
            }
        }
    )+};
}

bitwise! {
    BitAnd<Self> bitand: |simd, ints, other| simd.and_ints(ints, other.ints());
    BitAnd<i32> bitand: |simd, ints, other| simd.and_ints(ints, simd.splat_int(other));
    BitOr<Self> bitor: |simd, ints, other| simd.or_ints(ints, other.ints());
    BitOr<i32> bitor: |simd, ints, other| simd.or_ints(ints, simd.splat_int(other));
    BitXor<i32> bitxor: |simd, ints, other| simd.xor_ints(ints, simd.splat_int(other));
    Shl<u32> shl: |simd, ints, count| simd.shift_ints_left(ints, count.rem_euclid(32));
    Shr<Self> shr: |simd, ints, counts| simd.shift_each_right(ints, simd.and_ints(counts.ints(), simd.splat_int(31)));
    Shr<u32> shr: |simd, ints, count| simd.shift_ints_right(ints, count.rem_euclid(32));
}

impl<T: Number, S: Simd> Debug for Vector<T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_slice().fmt(f)
    }
}
