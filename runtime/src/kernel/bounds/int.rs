//! The bounds, for the integer types.

use super::sealed::Sealed;
use super::{Arith, Int, Number, Primitive};

/// The items of [`Number`] that are the same for every type that `as` converts to.
macro_rules! native_number {
    () => {
        type Acc = Self;

        const LOWEST: Self = Self::MIN;
        const HIGHEST: Self = Self::MAX;

        #[inline(always)]
        fn widen(self) -> Self {
            self
        }

        #[inline(always)]
        fn narrow(wide: Self) -> Self {
            wide
        }

        native_number!(from_f32: f32, from_f64: f64, from_i64: i64, from_u64: u64);
    };
    ($($name:ident: $source:ty),+) => {$(
        #[inline(always)]
        fn $name(value: $source) -> Self {
            value as Self
        }
    )+};
}
pub(super) use native_number;

macro_rules! primitives {
    ($convert:ident: $($type:ty),+) => {$(
        impl Sealed for $type {}

        impl Primitive for $type {
            #[inline(always)]
            fn to_number<U: Number>(self) -> U {
                U::$convert(self as _)
            }
        }
    )+};
}

primitives!(from_i64: i8, i16, i32, i64, isize, u8, u16, u32);
primitives!(from_u64: u64, usize);
primitives!(from_f32: f32);
primitives!(from_f64: f64);

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Arith for $type {
            const ZERO: Self = 0;
            const ONE: Self = 1;

            #[inline(always)]
            fn of(value: impl Primitive) -> Self {
                value.to_number()
            }

            #[inline(always)]
            fn abs(self) -> Self {
                self.abs_diff(0) as Self
            }

            #[inline(always)]
            fn wrapping_add(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn wrapping_sub(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }

            #[inline(always)]
            fn wrapping_mul(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }

            #[inline(always)]
            fn wrapping_neg(self) -> Self {
                self.wrapping_neg()
            }

            #[inline(always)]
            fn quotient(self, other: Self) -> Self {
                if other == 0 { 0 } else { self.wrapping_div(other) }
            }

            #[inline(always)]
            fn remainder(self, other: Self) -> Self {
                if other == 0 { 0 } else { self.wrapping_rem(other) }
            }
        }

        impl Number for $type {
            native_number!();
        }

        impl Int for $type {
            const BITS: u32 = <$type>::BITS;

            #[inline(always)]
            fn to_i64(self) -> i64 {
                i64::try_from(self).unwrap_or(i64::MAX)
            }

            #[inline(always)]
            fn shift_left(self, count: Self) -> Self {
                self.unbounded_shl(u32::try_from(count).unwrap_or(u32::MAX))
            }

            #[inline(always)]
            fn shift_right(self, count: Self) -> Self {
                self.unbounded_shr(u32::try_from(count).unwrap_or(u32::MAX))
            }
        }
    )+};
}

integers!(i8, i16, i32, i64, u8, u16, u32, u64);
