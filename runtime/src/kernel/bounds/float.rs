//! The bounds, for the floating-point types. The 16-bit ones compute in `f32` and round once.

use half::{bf16, f16};

use super::int::native_number;
use super::sealed::Sealed;
use super::{Arith, Float, Number, Primitive, Real};
use crate::kernel::math;

/// Methods of one argument, each as the function that computes it.
macro_rules! unary {
    ($($name:ident = $function:expr),+ $(,)?) => {$(
        #[inline(always)]
        fn $name(self) -> Self {
            $function(self)
        }
    )+};
}

/// Methods of one argument that go through the accumulator type.
macro_rules! widened {
    ($($name:ident)+) => {$(
        #[inline(always)]
        fn $name(self) -> Self {
            Self::narrow(Real::$name(self.widen()))
        }
    )+};
}

macro_rules! float {
    ($type:ty, zero = $zero:expr, one = $one:expr, acc = $acc:ty, Real { $($real:tt)* }) => {
        impl Arith for $type {
            const ZERO: Self = $zero;
            const ONE: Self = $one;

            #[inline(always)]
            fn of(value: impl Primitive) -> Self {
                value.to_number()
            }

            #[inline(always)]
            fn abs(self) -> Self {
                self.copysign($one)
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                self.is_nan()
            }

            unary!(wrapping_neg = std::ops::Neg::neg);
        }

        impl Real for $type {
            const INFINITY: Self = <$type>::INFINITY;
            const NEG_INFINITY: Self = <$type>::NEG_INFINITY;
            const NAN: Self = <$type>::NAN;

            $($real)*
        }

        impl Float for $type {
            type FloatAcc = $acc;

            const EPSILON: Self = <$type>::EPSILON;
        }
    };
}

macro_rules! native_float {
    ($type:ty: $($functions:tt)+) => {
        impl Number for $type {
            native_number!();
        }

        float!($type, zero = 0.0, one = 1.0, acc = Self, Real {
            unary!($($functions)+);
            unary!(
                sqrt = Self::sqrt, floor = Self::floor, ceil = Self::ceil, trunc = Self::trunc,
                round_ties_even = Self::round_ties_even, tan = Self::tan, sinh = Self::sinh, cosh = Self::cosh,
            );

            #[inline(always)]
            fn powf(self, exponent: Self) -> Self {
                self.powf(exponent)
            }

            #[inline(always)]
            fn powi(self, exponent: i32) -> Self {
                self.powi(exponent)
            }
        });
    };
}

native_float!(f32:
    exp = math::exp, exp_m1 = math::exp_m1, ln = math::ln, ln_1p = math::ln_1p,
    tanh = math::tanh, sigmoid = math::sigmoid, erf = math::erf, normal_cdf = math::normal_cdf,
    sin = math::sin, cos = math::cos, asin = math::asin, acos = math::acos, atan = math::atan,
    asinh = libm::asinhf, acosh = acosh_f32, atanh = libm::atanhf,
);
native_float!(f64:
    exp = Self::exp, exp_m1 = Self::exp_m1, ln = Self::ln, ln_1p = Self::ln_1p,
    tanh = Self::tanh, sigmoid = sigmoid_f64, erf = libm::erf, normal_cdf = normal_cdf_f64,
    sin = Self::sin, cos = Self::cos, asin = Self::asin, acos = Self::acos, atan = Self::atan,
    asinh = libm::asinh, acosh = acosh_f64, atanh = libm::atanh,
);

#[inline(always)]
fn sigmoid_f64(x: f64) -> f64 {
    let small = (-x.abs()).exp();
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

#[inline(always)]
fn normal_cdf_f64(x: f64) -> f64 {
    0.5 * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2)
}

/// `libm` picks its formula by magnitude alone, so the domain is checked here.
#[inline(always)]
fn acosh_f64(x: f64) -> f64 {
    if x < 1.0 { f64::NAN } else { libm::acosh(x) }
}

#[inline(always)]
fn acosh_f32(x: f32) -> f32 {
    acosh_f64(x.into()) as f32
}

macro_rules! half_float {
    ($type:ty, $widen:path, $narrow:path) => {
        impl Sealed for $type {}

        impl Primitive for $type {
            #[inline(always)]
            fn to_number<U: Number>(self) -> U {
                U::from_f32($widen(self))
            }
        }

        impl Number for $type {
            type Acc = f32;

            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = Self::MAX;

            #[inline(always)]
            fn widen(self) -> f32 {
                $widen(self)
            }

            #[inline(always)]
            fn narrow(wide: f32) -> Self {
                $narrow(wide)
            }

            #[inline(always)]
            fn from_f32(value: f32) -> Self {
                $narrow(value)
            }

            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                $narrow(math::round_to_odd(value))
            }

            #[inline(always)]
            fn from_i64(value: i64) -> Self {
                Number::from_f64(value as f64)
            }

            #[inline(always)]
            fn from_u64(value: u64) -> Self {
                Number::from_f64(value as f64)
            }
        }

        float!($type, zero = <$type>::ZERO, one = <$type>::ONE, acc = f32, Real {
            widened!(sqrt exp exp_m1 ln ln_1p sigmoid erf normal_cdf floor ceil trunc round_ties_even);
            widened!(sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh);

            #[inline(always)]
            fn powf(self, exponent: Self) -> Self {
                Self::narrow(self.widen().powf(exponent.widen()))
            }

            #[inline(always)]
            fn powi(self, exponent: i32) -> Self {
                Self::narrow(self.widen().powi(exponent))
            }
        });
    };
}

half_float!(f16, math::f16_to_f32, math::f16_from_f32);
half_float!(bf16, math::bf16_to_f32, math::bf16_from_f32);
