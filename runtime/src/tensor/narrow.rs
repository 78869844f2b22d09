//! The element types of a byte or less that Rust lacks. They are for storing and converting, not for arithmetic,
//! and compare equal when their bits do.

use std::fmt::{self, Debug};

use bytemuck::{Pod, Zeroable};

use super::minifloat::{Minifloat, Specials, exponent_of, power_of_two};
use crate::{Result, ensure};

/// Checks the scale of a scaled conversion, which must be at least -32 and below 32.
pub fn check_log2_scale(log2_scale: i32) -> Result<()> {
    ensure!((-32..32).contains(&log2_scale), "the log2 scale is {log2_scale}, but must be from -32 to 31");
    Ok(())
}

/// Declares a type and what follows from its `from_f64`, `from_f64_saturating` and `to_f64`.
macro_rules! narrow_type {
    ($(#[$doc:meta])* $name:ident($repr:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name($repr);

        impl $name {
            /// As [`from_f64`](Self::from_f64).
            #[inline]
            pub fn from_f32(value: f32) -> Self {
                Self::from_f64(value.into())
            }

            /// As [`from_f64_saturating`](Self::from_f64_saturating).
            #[inline]
            pub fn from_f32_saturating(value: f32) -> Self {
                Self::from_f64_saturating(value.into())
            }

            /// The exact value.
            #[inline]
            pub fn to_f32(self) -> f32 {
                self.to_f64() as f32
            }

            /// The byte that holds it in memory.
            #[inline]
            pub const fn to_bits(self) -> u8 {
                self.0 as u8
            }
        }

        impl Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.to_f32(), f)
            }
        }
    };
}

macro_rules! minifloats {
    ($($(#[$doc:meta])* $name:ident: $exponent:literal, $mantissa:literal, $bias:literal, $specials:ident;)*) => {$(
        narrow_type!($(#[$doc])* $name(u8));

        impl $name {
            const FORMAT: Minifloat = Minifloat {
                exponent_bits: $exponent,
                mantissa_bits: $mantissa,
                bias: $bias,
                specials: Specials::$specials,
            };

            /// The largest finite value.
            pub const MAX: Self = Self(Self::FORMAT.largest());

            /// The value with these low bits.
            #[inline]
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits & Self::FORMAT.mask())
            }

            /// Rounds to nearest, ties to even. Overflow gives the first that the type has of infinity, NaN
            /// and the largest value.
            #[inline]
            pub fn from_f64(value: f64) -> Self {
                Self(Self::FORMAT.encode(value, false))
            }

            /// Rounds to nearest, ties to even. Overflow gives the largest value of that sign, and so does
            /// infinity, except in the two `Fnuz` types, where it gives NaN.
            #[inline]
            pub fn from_f64_saturating(value: f64) -> Self {
                Self(Self::FORMAT.encode(value, true))
            }

            /// The exact value.
            #[inline]
            pub fn to_f64(self) -> f64 {
                Self::FORMAT.decode(self.0)
            }
        }
    )*};
}

minifloats! {
    /// An 8-bit float up to 240, with one NaN and neither infinity nor negative zero: `FLOAT8_143`.
    F8E4M3Fnuz: 4, 3, 8, NanAtNegativeZero;
    /// An 8-bit float up to 57344, with one NaN and neither infinity nor negative zero: `FLOAT8_152`.
    F8E5M2Fnuz: 5, 2, 16, NanAtNegativeZero;
    /// An 8-bit float up to 448, with NaN but no infinity.
    F8E4M3Fn: 4, 3, 7, NanAtTop;
    /// An 8-bit float up to 57344, with NaN and infinity: the upper half of an `f16`.
    F8E5M2: 5, 2, 15, Ieee;
    /// A 6-bit float up to 7.5, with neither NaN nor infinity.
    F6E2M3: 2, 3, 1, None;
    /// A 6-bit float up to 28, with neither NaN nor infinity.
    F6E3M2: 3, 2, 3, None;
    /// A 4-bit float up to 6, with neither NaN nor infinity.
    F4E2M1: 2, 1, 1, None;
}

macro_rules! scaled {
    ($($name:ident),*) => {$(
        impl $name {
            /// Multiplies by 2 to the power `log2_scale`, then rounds once. Overflow gives NaN or else the
            /// largest value. The scale should have passed [`check_log2_scale`].
            #[inline]
            pub fn encode_scaled(value: f64, log2_scale: i32, nan_on_overflow: bool) -> Self {
                // A finite value must overflow as one, and not by becoming infinite.
                let scaled = libm::scalbn(value, log2_scale);
                let scaled = if value.is_finite() { scaled.clamp(f64::MIN, f64::MAX) } else { value };
                Self(Self::FORMAT.encode(scaled, !nan_on_overflow))
            }

            /// The value times 2 to the power `log2_scale`, which is exact for a scale that passed
            /// [`check_log2_scale`].
            #[inline]
            pub fn decode_scaled(self, log2_scale: i32) -> f32 {
                libm::scalbnf(self.to_f32(), log2_scale)
            }
        }
    )*};
}

scaled!(F8E4M3Fnuz, F8E5M2Fnuz);

/// Which power of two stands for a number that lies between two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rounding {
    /// The larger.
    Up,
    /// The smaller.
    Down,
    /// The nearer, or the larger of two that are equally near.
    Nearest,
}

narrow_type! {
    /// A power of two from 2⁻¹²⁷ to 2¹²⁷, or NaN: the shared scale of a block of narrow floats.
    F8E8M0(u8)
}

impl F8E8M0 {
    const BIAS: i32 = 127;
    const NAN: Self = Self(0xFF);

    /// The largest value.
    pub const MAX: Self = Self(0xFE);

    /// The value with these bits.
    #[inline]
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits)
    }

    /// Rounds the magnitude. What is out of range, zero included, gives the nearest value if `saturate` is
    /// set, and otherwise NaN.
    #[inline]
    pub fn from_f64_rounded(value: f64, rounding: Rounding, saturate: bool) -> Self {
        let fraction = value.to_bits() & ((1 << 52) - 1);
        let carry = match rounding {
            Rounding::Up => fraction != 0,
            Rounding::Down => false,
            Rounding::Nearest => fraction >= 1 << 51,
        };
        let code = exponent_of(value.abs()) + i32::from(carry) + Self::BIAS;
        let nearest = code.clamp(0, Self::MAX.0.into());
        if value.is_nan() || code != nearest && !saturate { Self::NAN } else { Self(nearest as u8) }
    }

    /// Rounds the magnitude up. What is out of range gives NaN.
    #[inline]
    pub fn from_f64(value: f64) -> Self {
        Self::from_f64_rounded(value, Rounding::Up, false)
    }

    /// Rounds the magnitude up. What is out of range gives the nearest value.
    #[inline]
    pub fn from_f64_saturating(value: f64) -> Self {
        Self::from_f64_rounded(value, Rounding::Up, true)
    }

    /// The exact value.
    #[inline]
    pub fn to_f64(self) -> f64 {
        if self == Self::NAN { f64::NAN } else { power_of_two(i32::from(self.0) - Self::BIAS) }
    }
}

macro_rules! integers {
    ($($(#[$doc:meta])* $name:ident($repr:ty): $bits:literal;)*) => {$(
        narrow_type!($(#[$doc])* $name($repr));

        impl $name {
            const SPARE_BITS: u32 = 8 - $bits;

            /// The smallest value.
            pub const MIN: Self = Self(<$repr>::MIN >> Self::SPARE_BITS);
            /// The largest value.
            pub const MAX: Self = Self(<$repr>::MAX >> Self::SPARE_BITS);

            /// The value with these low bits.
            #[inline]
            pub const fn from_bits(bits: u8) -> Self {
                Self((bits << Self::SPARE_BITS) as $repr >> Self::SPARE_BITS)
            }

            /// Keeps the low bits, as `as` does.
            #[inline]
            pub const fn from_i64(value: i64) -> Self {
                Self::from_bits(value as u8)
            }

            /// The exact value.
            #[inline]
            pub const fn to_i64(self) -> i64 {
                Self::from_bits(self.to_bits()).0 as i64
            }

            /// Rounds to nearest, ties to even, and keeps the low bits. NaN gives 0.
            #[inline]
            pub fn from_f64(value: f64) -> Self {
                Self::from_i64(value.round_ties_even() as i64)
            }

            /// Rounds to nearest, ties to even, within the type's range. NaN gives 0.
            #[inline]
            pub fn from_f64_saturating(value: f64) -> Self {
                Self::from_f64(value.clamp(Self::MIN.to_f64(), Self::MAX.to_f64()))
            }

            /// The exact value.
            #[inline]
            pub fn to_f64(self) -> f64 {
                self.to_i64() as f64
            }
        }
    )*};
}

integers! {
    /// An integer from -8 to 7.
    I4(i8): 4;
    /// An integer from 0 to 15.
    U4(u8): 4;
    /// An integer from -2 to 1.
    I2(i8): 2;
    /// An integer from 0 to 3.
    U2(u8): 2;
}
