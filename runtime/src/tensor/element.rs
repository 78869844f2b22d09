//! The Rust types that stand for the data types of fixed size.

use std::fmt::Debug;

use half::{bf16, f16};

use super::narrow::{
    F4E2M1, F6E2M3, F6E3M2, F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F8E8M0, I2, I4, U2, U4,
};
use super::{DataType, bools};

/// A complex number of two `f32`.
pub type Complex64 = num_complex::Complex<f32>;
/// A complex number of two `f64`.
pub type Complex128 = num_complex::Complex<f64>;

mod sealed {
    pub trait Sealed {}
}

/// A type of fixed size that a tensor can hold. It cannot be implemented outside opweave.
#[diagnostic::on_unimplemented(
    message = "a tensor cannot hold `{Self}`",
    note = "use a sized integer such as `i64`, a float such as `f32` or `f16`, or `bool`"
)]
pub trait Element:
    sealed::Sealed + Copy + Default + PartialEq + Debug + Send + Sync + 'static + bytemuck::NoUninit
{
    /// The data type that it stands for.
    const DATA_TYPE: DataType;

    /// Sees bytes as elements, unless they are misaligned, end within an element or are not valid `bool`s.
    fn from_bytes(bytes: &[u8]) -> Option<&[Self]>;

    /// As [`from_bytes`](Self::from_bytes), for writing.
    fn from_bytes_mut(bytes: &mut [u8]) -> Option<&mut [Self]>;

    /// A type that holds it and has no invalid values, so that memory is seen as that with no check.
    #[doc(hidden)]
    type Plain: Element;

    #[doc(hidden)]
    fn from_plain(plain: Self::Plain) -> Self;

    #[doc(hidden)]
    fn into_plain(self) -> Self::Plain;
}

macro_rules! elements {
    ($($rust:ty => $variant:ident),*) => {$(
        impl sealed::Sealed for $rust {}

        impl Element for $rust {
            const DATA_TYPE: DataType = DataType::$variant;

            // An empty slice may have any address, so it is not asked to be aligned.
            #[inline]
            fn from_bytes(bytes: &[u8]) -> Option<&[Self]> {
                if bytes.is_empty() { Some(&[]) } else { bytemuck::try_cast_slice(bytes).ok() }
            }

            #[inline]
            fn from_bytes_mut(bytes: &mut [u8]) -> Option<&mut [Self]> {
                if bytes.is_empty() { Some(&mut []) } else { bytemuck::try_cast_slice_mut(bytes).ok() }
            }

            type Plain = Self;

            #[inline(always)]
            fn from_plain(plain: Self) -> Self {
                plain
            }

            #[inline(always)]
            fn into_plain(self) -> Self {
                self
            }
        }
    )*};
}

elements! {
    u8 => U8, i8 => I8, u16 => U16, i16 => I16, i32 => I32, u32 => U32, i64 => I64, u64 => U64,
    f32 => F32, f16 => F16, bf16 => BF16, f64 => F64, Complex64 => Complex64, Complex128 => Complex128,
    F8E4M3Fnuz => F8E4M3Fnuz, F8E5M2Fnuz => F8E5M2Fnuz, F8E4M3Fn => F8E4M3Fn, F8E5M2 => F8E5M2,
    F8E8M0 => F8E8M0, F6E2M3 => F6E2M3, F6E3M2 => F6E3M2, F4E2M1 => F4E2M1,
    I4 => I4, U4 => U4, I2 => I2, U2 => U2
}

impl sealed::Sealed for bool {}

impl Element for bool {
    const DATA_TYPE: DataType = DataType::Bool;

    #[inline]
    fn from_bytes(bytes: &[u8]) -> Option<&[Self]> {
        bools::from_bytes(bytes)
    }

    #[inline]
    fn from_bytes_mut(bytes: &mut [u8]) -> Option<&mut [Self]> {
        bools::from_bytes_mut(bytes)
    }

    type Plain = u8;

    #[inline(always)]
    fn from_plain(plain: u8) -> Self {
        plain != 0
    }

    #[inline(always)]
    fn into_plain(self) -> u8 {
        self.into()
    }
}
