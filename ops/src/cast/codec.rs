//! Reads and writes one element of any real type, so that every pair of types shares one loop.

use bytemuck::{bytes_of, pod_read_unaligned};
use opweave::prelude::*;
use opweave::tensor::{
    F4E2M1, F6E2M3, F6E3M2, F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F8E8M0, I2, I4, Rounding, U2, U4,
};

/// An element of any real type, exactly.
#[derive(Clone, Copy, Debug)]
pub(super) enum Exact {
    Int(i128),
    Float(f64),
}

impl Exact {
    /// An `f64` that rounds to any narrower float as the exact value does: bits that do not fit leave
    /// the last one set, so that rounding twice cannot meet a false tie.
    fn for_narrowing(self) -> f64 {
        match self {
            Self::Float(value) => value,
            Self::Int(value) => {
                let size = value.unsigned_abs();
                let excess = (u128::BITS - size.leading_zeros()).saturating_sub(f64::MANTISSA_DIGITS);
                let kept = size >> excess | u128::from(size.trailing_zeros() < excess);
                (kept << excess) as f64 * value.signum() as f64
            }
        }
    }

    fn to_number<T: Number>(self) -> T {
        match self {
            Self::Float(value) => T::of(value),
            Self::Int(value) if !T::DATA_TYPE.is_float() => T::of(value as i64),
            Self::Int(value) if T::DATA_TYPE == DataType::F64 => T::of(value as f64),
            Self::Int(_) => T::of(self.for_narrowing()),
        }
    }
}

/// What a value too large for an 8-bit float becomes.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Overflow {
    /// Infinity if the type has it, and otherwise NaN.
    Special,
    /// The largest value.
    Saturate,
    /// The largest value, except that infinity becomes NaN in the types without negative zero.
    SaturateFinite,
}

impl Overflow {
    pub(super) fn new(saturate: bool) -> Self {
        if saturate { Self::Saturate } else { Self::Special }
    }
}

/// Which power of two a number becomes in `F8E8M0`.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RoundMode {
    /// The one above.
    Up,
    /// The one below.
    Down,
    /// The nearer, or the one above if they are equally near.
    Nearest,
}

pub(super) type Reader = fn(&[u8]) -> Exact;
pub(super) type Writer = fn(Exact, Overflow, RoundMode, &mut [u8]);

/// The functions that decode and encode the bytes of one element.
pub(super) fn codec(dtype: DataType) -> Result<(Reader, Writer)> {
    macro_rules! pair {
        ($type:ty, |$x:ident| $read:expr, |$value:ident, $overflow:pat_param, $mode:pat_param| $write:expr) => {
            (
                |bytes| {
                    let $x: $type = pod_read_unaligned(bytes);
                    $read
                },
                |$value, $overflow, $mode, bytes| bytes.copy_from_slice(bytes_of::<$type>(&$write)),
            )
        };
    }
    macro_rules! codec {
        (int $type:ty) => {
            pair!($type, |x| Exact::Int(x.into()), |value, _, _| value.to_number())
        };
        (float $type:ty) => {
            pair!($type, |x| Exact::Float(x.into()), |value, _, _| value.to_number())
        };
        (narrow_int $type:ty) => {
            pair!($type, |x| Exact::Int(x.to_i64().into()), |value, _, _| match value {
                Exact::Int(value) => <$type>::from_i64(value as i64),
                // The standard leaves a float out of range undefined; its reference gives zero.
                Exact::Float(value) => {
                    let range = <$type>::MIN.to_f64()..=<$type>::MAX.to_f64();
                    <$type>::from_i64(if range.contains(&value.trunc()) { value as i64 } else { 0 })
                }
            })
        };
        (narrow_float $type:ty) => {
            pair!($type, |x| Exact::Float(x.to_f64()), |value, overflow, _| {
                let value = value.for_narrowing();
                match overflow {
                    Overflow::Special => <$type>::from_f64(value),
                    Overflow::Saturate => <$type>::from_f64_saturating(value.clamp(f64::MIN, f64::MAX)),
                    Overflow::SaturateFinite => <$type>::from_f64_saturating(value),
                }
            })
        };
    }
    Ok(match dtype {
        DataType::Bool => {
            pair!(u8, |x| Exact::Int(x.into()), |value, _, _| (value.for_narrowing() != 0.0).into())
        }
        DataType::U8 => codec!(int u8),
        DataType::I8 => codec!(int i8),
        DataType::U16 => codec!(int u16),
        DataType::I16 => codec!(int i16),
        DataType::U32 => codec!(int u32),
        DataType::I32 => codec!(int i32),
        DataType::U64 => codec!(int u64),
        DataType::I64 => codec!(int i64),
        DataType::F16 => codec!(float f16),
        DataType::BF16 => codec!(float bf16),
        DataType::F32 => codec!(float f32),
        DataType::F64 => codec!(float f64),
        DataType::I4 => codec!(narrow_int I4),
        DataType::U4 => codec!(narrow_int U4),
        DataType::I2 => codec!(narrow_int I2),
        DataType::U2 => codec!(narrow_int U2),
        DataType::F8E4M3Fn => codec!(narrow_float F8E4M3Fn),
        DataType::F8E4M3Fnuz => codec!(narrow_float F8E4M3Fnuz),
        DataType::F8E5M2 => codec!(narrow_float F8E5M2),
        DataType::F8E5M2Fnuz => codec!(narrow_float F8E5M2Fnuz),
        DataType::F6E2M3 => codec!(narrow_float F6E2M3),
        DataType::F6E3M2 => codec!(narrow_float F6E3M2),
        DataType::F4E2M1 => codec!(narrow_float F4E2M1),
        DataType::F8E8M0 => pair!(F8E8M0, |x| Exact::Float(x.to_f64()), |value, overflow, mode| {
            let rounding = match mode {
                RoundMode::Up => Rounding::Up,
                RoundMode::Down => Rounding::Down,
                RoundMode::Nearest => Rounding::Nearest,
            };
            F8E8M0::from_f64_rounded(value.for_narrowing(), rounding, overflow != Overflow::Special)
        }),
        _ => bail!(Type: "{dtype} is not a type of real numbers, so it cannot be converted"),
    })
}

/// A tensor of rank 0 that holds `value` as this type.
pub(crate) fn scalar_of(dtype: DataType, value: f64) -> Result<Tensor> {
    let (_, write) = codec(dtype)?;
    let mut tensor = Tensor::zeros(TensorInfo::new(dtype, Shape::new()))?;
    write(Exact::Float(value), Overflow::Saturate, RoundMode::Up, tensor.bytes_mut()?);
    Ok(tensor)
}
