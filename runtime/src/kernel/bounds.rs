//! The bounds that an op's type parameters take. They are sealed, so that they can gain methods.
//!
//! ```text
//! Arith ── Real ─────┬── Float
//!   └──┬── Number ───┤
//! Element            └── Int
//! ```
//!
//! On a concrete type, method syntax finds the standard library's function of the same name first. Write
//! `Real::exp(x)` to get the one that vectorises.

mod float;
mod int;

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::iter::{Product, Sum};
use std::ops::{
    Add, AddAssign, BitAnd, BitOr, BitXor, Div, DivAssign, Mul, MulAssign, Neg, Not, Rem, RemAssign, Shl,
    Shr, Sub, SubAssign,
};

use crate::tensor::Element;

pub(super) mod sealed {
    pub trait Sealed {}
}

/// A built-in number, `usize` and `isize` included: what [`Arith::of`] accepts.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a primitive number",
    note = "a `Real` or an `Arith` cannot be converted, which would drop its derivative; use `Float` or `Number`"
)]
pub trait Primitive: Copy + sealed::Sealed {
    #[doc(hidden)]
    fn to_number<U: Number>(self) -> U;
}

/// Anything with arithmetic and an order: the integers, the floats, and dual numbers.
#[diagnostic::on_unimplemented(message = "`{Self}` has no arithmetic, so it is outside the bound `Arith`")]
pub trait Arith:
    sealed::Sealed
    + Copy
    + Debug
    + PartialOrd
    + Send
    + Sync
    + 'static
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Rem<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
    + DivAssign
    + RemAssign
    + Sum
    + Product
{
    /// Zero.
    const ZERO: Self;
    /// One.
    const ONE: Self;

    /// Converts any primitive number, as `as` does.
    fn of(value: impl Primitive) -> Self;

    /// The absolute value. That of the lowest signed integer wraps to itself.
    fn abs(self) -> Self;

    /// Whether this is NaN, which an integer never is.
    #[inline(always)]
    fn is_nan(self) -> bool {
        false
    }

    /// The lesser of two: NaN if either is, and `other` if they are equal.
    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        if (self < other) | self.is_nan() { self } else { other }
    }

    /// The greater of two: NaN if either is, and `other` if they are equal.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        if (self > other) | self.is_nan() { self } else { other }
    }

    /// Raises to `low`, then lowers to `high`. NaN stays NaN, and a limit that is NaN has no effect.
    #[inline(always)]
    fn clip(self, low: Self, high: Self) -> Self {
        let raised = if self < low { low } else { self };
        if raised > high { high } else { raised }
    }

    /// `self + other`; integers wrap.
    #[inline(always)]
    fn wrapping_add(self, other: Self) -> Self {
        self + other
    }

    /// `self - other`; integers wrap.
    #[inline(always)]
    fn wrapping_sub(self, other: Self) -> Self {
        self - other
    }

    /// `self * other`; integers wrap.
    #[inline(always)]
    fn wrapping_mul(self, other: Self) -> Self {
        self * other
    }

    /// `-self`; integers wrap.
    fn wrapping_neg(self) -> Self;

    /// `self / other`, which never panics: integers wrap, and give zero when divided by zero.
    #[inline(always)]
    fn quotient(self, other: Self) -> Self {
        self / other
    }

    /// `self % other`, with the sign of `self`. It never panics: integers give zero when divided by zero.
    #[inline(always)]
    fn remainder(self, other: Self) -> Self {
        self % other
    }

    /// Like [`remainder`](Self::remainder), but with the sign of `other`.
    #[inline(always)]
    fn modulo(self, other: Self) -> Self {
        let rest = self.remainder(other);
        let opposed = rest != Self::ZERO && (rest < Self::ZERO) != (other < Self::ZERO);
        if opposed { rest + other } else { rest }
    }
}

/// A number that a tensor can hold: the eight integer types, `f16`, `bf16`, `f32` and `f64`.
#[diagnostic::on_unimplemented(message = "`{Self}` is outside the bound `Number`")]
pub trait Number: Arith + Element + Primitive + Default + Display {
    /// The type to keep a long sum in: `f32` for the 16-bit floats, and otherwise `Self`.
    type Acc: Number;

    /// The least finite value.
    const LOWEST: Self;
    /// The greatest finite value.
    const HIGHEST: Self;

    /// Converts to the accumulator type, exactly.
    fn widen(self) -> Self::Acc;
    /// Rounds an accumulator to this type.
    fn narrow(wide: Self::Acc) -> Self;

    /// Converts as `as` does.
    fn from_f32(value: f32) -> Self;
    /// Converts as `as` does.
    fn from_f64(value: f64) -> Self;
    /// Converts as `as` does.
    fn from_i64(value: i64) -> Self;
    /// Converts as `as` does.
    fn from_u64(value: u64) -> Self;

    /// Converts as `as` does: between integers it wraps; from a float to an integer it truncates and
    /// saturates; to a float it rounds.
    #[inline(always)]
    fn cast<U: Number>(self) -> U {
        self.to_number()
    }

    /// The nearest `f32`.
    #[inline(always)]
    fn to_f32(self) -> f32 {
        self.to_number()
    }

    /// The nearest `f64`.
    #[inline(always)]
    fn to_f64(self) -> f64 {
        self.to_number()
    }
}

/// The eight integer types.
#[diagnostic::on_unimplemented(message = "`{Self}` is outside the bound `Int`")]
pub trait Int:
    Number<Acc = Self>
    + Ord
    + Hash
    + Not<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
{
    /// The width in bits.
    const BITS: u32;

    /// The value as an `i64`. A `u64` too large for one saturates, so that it never reads as negative.
    fn to_i64(self) -> i64;

    /// `self << count`, which never panics: a count outside `0..BITS` shifts every bit out.
    fn shift_left(self, count: Self) -> Self;

    /// `self >> count`, which never panics: a count outside `0..BITS` shifts every bit out.
    fn shift_right(self, count: Self) -> Self;
}

/// A real number: a float, or a dual number that carries a derivative.
///
/// There is no way from here to a plain number, so a derivative cannot be dropped unseen. For `f32`, the
/// functions `exp`, `exp_m1`, `ln`, `ln_1p`, `tanh`, `sigmoid`, `erf`, `sin`, `cos`, `asin`, `acos` and `atan`
/// vectorise, and are tested to 2 ulp.
#[diagnostic::on_unimplemented(message = "`{Self}` is outside the bound `Real`")]
pub trait Real: Arith + Neg<Output = Self> {
    /// Positive infinity.
    const INFINITY: Self;
    /// Negative infinity.
    const NEG_INFINITY: Self;
    /// Not a number.
    const NAN: Self;

    /// Whether this is either infinity.
    #[inline(always)]
    fn is_infinite(self) -> bool {
        self.abs() == Self::INFINITY
    }

    /// Whether this is neither infinite nor NaN.
    #[inline(always)]
    fn is_finite(self) -> bool {
        self.abs() < Self::INFINITY
    }

    /// `1 / self`.
    #[inline(always)]
    fn recip(self) -> Self {
        Self::ONE / self
    }

    /// The square root.
    fn sqrt(self) -> Self;
    /// e to this power.
    fn exp(self) -> Self;
    /// `exp(self) - 1`, accurate near zero.
    fn exp_m1(self) -> Self;
    /// The natural logarithm.
    fn ln(self) -> Self;
    /// `ln(1 + self)`, accurate near zero.
    fn ln_1p(self) -> Self;
    /// The logistic function, `1 / (1 + exp(-self))`.
    fn sigmoid(self) -> Self;
    /// The error function.
    fn erf(self) -> Self;
    /// The probability that a standard normal variable is below this number. For `f32` it vectorises, is
    /// within 1.5e-7 of the true value, and is zero from -6 down.
    fn normal_cdf(self) -> Self;
    /// This number to a real power.
    fn powf(self, exponent: Self) -> Self;
    /// This number to an integer power.
    fn powi(self, exponent: i32) -> Self;

    /// The sine.
    fn sin(self) -> Self;
    /// The cosine.
    fn cos(self) -> Self;
    /// The tangent.
    fn tan(self) -> Self;
    /// The inverse sine.
    fn asin(self) -> Self;
    /// The inverse cosine.
    fn acos(self) -> Self;
    /// The inverse tangent.
    fn atan(self) -> Self;
    /// The hyperbolic sine.
    fn sinh(self) -> Self;
    /// The hyperbolic cosine.
    fn cosh(self) -> Self;
    /// The hyperbolic tangent.
    fn tanh(self) -> Self;
    /// The inverse hyperbolic sine.
    fn asinh(self) -> Self;
    /// The inverse hyperbolic cosine.
    fn acosh(self) -> Self;
    /// The inverse hyperbolic tangent.
    fn atanh(self) -> Self;

    /// Rounds down to an integer.
    fn floor(self) -> Self;
    /// Rounds up to an integer.
    fn ceil(self) -> Self;
    /// Rounds towards zero to an integer.
    fn trunc(self) -> Self;
    /// Rounds to the nearest integer, and halves to the even one.
    fn round_ties_even(self) -> Self;
}

/// `f16`, `bf16`, `f32` and `f64`. The accumulator, `T::Acc`, is a `Float` too.
#[diagnostic::on_unimplemented(message = "`{Self}` is outside the bound `Float`")]
pub trait Float: Real + Number<Acc = <Self as Float>::FloatAcc> {
    /// `Acc` under a second name, which is how a supertrait's type is given a bound.
    #[doc(hidden)]
    type FloatAcc: Float;

    /// The gap between one and the next greater value.
    const EPSILON: Self;
}

/// `u8` or `i8`.
pub trait Byte: Int + bytemuck::Pod {}

impl Byte for u8 {}
impl Byte for i8 {}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn integer_arithmetic_never_panics() {
        assert_eq!([7.quotient(0), 7.remainder(0), 7.modulo(0)], [0i32; 3]);
        assert_eq!([i8::MIN.quotient(-1), Arith::abs(i8::MIN), i8::MIN.remainder(-1)], [i8::MIN, i8::MIN, 0]);
        assert_eq!([(-7).remainder(3), (-7).modulo(3), 7.modulo(-3), 6.modulo(-3)], [-1i32, 2, -2, 0]);
        assert_eq!([1.shift_left(7), 1.shift_left(8), 128.shift_right(200)], [128u8, 0, 0]);
        assert_eq!([(-8).shift_right(1), (-8).shift_right(64), 1.shift_left(-1)], [-4i64, -1, 0]);
        assert_eq!(u64::MAX.to_i64(), i64::MAX);
    }

    #[test]
    fn extremes_keep_nan() {
        for (a, b) in [(f32::NAN, 1.0), (1.0, f32::NAN)] {
            assert!(Arith::minimum(a, b).is_nan() && Arith::maximum(a, b).is_nan());
        }
        assert!(f32::NAN.clip(0.0, 1.0).is_nan());
        assert_eq!([5.clip(0, 3), (-5).clip(0, 3), 1.clip(3, 2)], [3i32, 0, 2]);
    }

    #[test]
    fn casts_behave_like_as() {
        assert_eq!(
            [300i32.cast::<u8>(), 300.7f32.cast(), (-1.0f64).cast(), f32::NAN.cast()],
            [44u8, 255, 0, 0]
        );
        assert_eq!(u64::MAX.cast::<f32>(), u64::MAX as f32);
        assert_eq!(f16::of(3usize).cast::<bf16>(), bf16::from_f32(3.0));
        assert_eq!(f16::of(1e6), f16::INFINITY);
    }

    #[test]
    fn sums_of_halves_are_kept_wide() {
        fn norm<T: Float>(values: &[T]) -> T {
            T::narrow(values.iter().map(|v| v.widen().powi(2)).sum::<T::Acc>().sqrt())
        }
        assert_eq!(norm(&[f16::of(300), f16::of(400)]), f16::of(500));
    }
}
