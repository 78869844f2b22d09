//! The types that a tensor's elements can have, and the facts about each.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::{Error, Result, bail, error};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Signed,
    Unsigned,
    Float,
    Other,
}

struct Facts {
    name: &'static str,
    lower_name: &'static str,
    rust_name: &'static str,
    /// Zero for a type without a fixed size.
    bits: usize,
    onnx_code: i32,
    class: Class,
}

macro_rules! data_types {
    ($(#[$doc:meta] $variant:ident $name:literal $lower:literal $rust:literal $bits:literal $code:literal $class:ident)*) => {
        /// The type of a tensor's elements.
        ///
        /// It displays in lower case (`float32`) and parses from its upper-case [`name`](Self::name) (`FLOAT`).
        /// Types narrower than a byte take a whole byte in a tensor, and are packed in files and in a model's weights.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum DataType {
            $(#[$doc] $variant,)*
        }

        impl DataType {
            /// Every data type, in order.
            pub const ALL: &'static [DataType] = &[$(Self::$variant),*];
        }

        const FACTS: &[Facts] = &[$(Facts {
            name: $name,
            lower_name: $lower,
            rust_name: $rust,
            bits: $bits,
            onnx_code: $code,
            class: Class::$class,
        }),*];
    };
}

data_types! {
    /// An unsigned integer of 8 bits.
    U8 "UINT8" "uint8" "u8" 8 2 Unsigned
    /// A signed integer of 8 bits.
    I8 "INT8" "int8" "i8" 8 3 Signed
    /// An unsigned integer of 16 bits.
    U16 "UINT16" "uint16" "u16" 16 4 Unsigned
    /// A signed integer of 16 bits.
    I16 "INT16" "int16" "i16" 16 5 Signed
    /// A signed integer of 32 bits.
    I32 "INT32" "int32" "i32" 32 6 Signed
    /// An unsigned integer of 32 bits.
    U32 "UINT32" "uint32" "u32" 32 12 Unsigned
    /// A signed integer of 64 bits.
    I64 "INT64" "int64" "i64" 64 7 Signed
    /// An unsigned integer of 64 bits.
    U64 "UINT64" "uint64" "u64" 64 13 Unsigned
    /// A byte that is 0 or 1.
    Bool "BOOL" "bool" "bool" 8 9 Other
    /// IEEE single precision.
    F32 "FLOAT" "float32" "f32" 32 1 Float
    /// IEEE half precision.
    F16 "FLOAT16" "float16" "f16" 16 10 Float
    /// The upper half of an `f32`.
    BF16 "BFLOAT16" "bfloat16" "bf16" 16 16 Float
    /// IEEE double precision.
    F64 "DOUBLE" "float64" "f64" 64 11 Float
    /// See [`F8E4M3Fnuz`](super::F8E4M3Fnuz).
    F8E4M3Fnuz "FLOAT8_143" "float8_143" "F8E4M3Fnuz" 8 18 Float
    /// See [`F8E5M2Fnuz`](super::F8E5M2Fnuz).
    F8E5M2Fnuz "FLOAT8_152" "float8_152" "F8E5M2Fnuz" 8 20 Float
    /// A pair of `f32`.
    Complex64 "COMPLEX64" "complex64" "Complex64" 64 14 Other
    /// A pair of `f64`.
    Complex128 "COMPLEX128" "complex128" "Complex128" 128 15 Other
    /// Text, held on the host.
    String "STRING" "string" "String" 0 8 Other
    /// No type.
    Undefined "UNDEFINED" "undefined" "Undefined" 0 0 Other
    /// See [`F8E4M3Fn`](super::F8E4M3Fn).
    F8E4M3Fn "FLOAT8E4M3FN" "float8e4m3fn" "F8E4M3Fn" 8 17 Float
    /// See [`F8E5M2`](super::F8E5M2).
    F8E5M2 "FLOAT8E5M2" "float8e5m2" "F8E5M2" 8 19 Float
    /// See [`F8E8M0`](super::F8E8M0).
    F8E8M0 "FLOAT8E8M0" "float8e8m0" "F8E8M0" 8 24 Float
    /// See [`F4E2M1`](super::F4E2M1).
    F4E2M1 "FLOAT4E2M1" "float4e2m1" "F4E2M1" 4 23 Float
    /// A signed integer of 4 bits.
    I4 "INT4" "int4" "I4" 4 22 Signed
    /// An unsigned integer of 4 bits.
    U4 "UINT4" "uint4" "U4" 4 21 Unsigned
    /// A signed integer of 2 bits.
    I2 "INT2" "int2" "I2" 2 26 Signed
    /// An unsigned integer of 2 bits.
    U2 "UINT2" "uint2" "U2" 2 25 Unsigned
    /// See [`F6E2M3`](super::F6E2M3).
    F6E2M3 "FLOAT6E2M3" "float6e2m3" "F6E2M3" 6 27 Float
    /// See [`F6E3M2`](super::F6E3M2).
    F6E3M2 "FLOAT6E3M2" "float6e3m2" "F6E3M2" 6 28 Float
    /// A list of tensors, held on the host. Its shape is always `[]`.
    Sequence "SEQUENCE" "sequence" "Sequence" 0 0 Other
    /// A value that may be absent, held on the host. Its shape is always `[]`.
    Optional "OPTIONAL" "optional" "Optional" 0 0 Other
    /// Keys, each with a value, held on the host. Its shape is always `[]`.
    Map "MAP" "map" "Map" 0 0 Other
}

impl DataType {
    const fn facts(self) -> &'static Facts {
        &FACTS[self as usize]
    }

    /// The bytes that an element takes in memory, or `None` if that is not fixed.
    #[inline]
    pub const fn size(self) -> Option<usize> {
        match self.facts().bits {
            0 => None,
            bits => Some(bits.div_ceil(8)),
        }
    }

    /// The bits that an element takes in a file, or `None` if that is not fixed.
    pub const fn bits(self) -> Option<usize> {
        match self.facts().bits {
            0 => None,
            bits => Some(bits),
        }
    }

    /// The size of the numbers that an element is made of, to which its address must be aligned.
    pub(crate) const fn alignment(self) -> usize {
        match (self, self.size()) {
            (Self::Complex64 | Self::Complex128, Some(size)) => size / 2,
            (_, Some(size)) => size,
            (_, None) => 1,
        }
    }

    /// Whether it is a real floating-point type, of any width.
    pub const fn is_float(self) -> bool {
        matches!(self.facts().class, Class::Float)
    }

    /// Whether it is an integer type, signed or not. `Bool` is not.
    pub const fn is_int(self) -> bool {
        matches!(self.facts().class, Class::Signed | Class::Unsigned)
    }

    /// Whether it is a signed integer type.
    pub const fn is_signed_int(self) -> bool {
        matches!(self.facts().class, Class::Signed)
    }

    /// Whether it is an integer type or `Bool`.
    pub const fn is_fixed_point(self) -> bool {
        self.is_int() || matches!(self, Self::Bool)
    }

    /// Whether it is a sequence, an optional or a map, which hold tensors.
    pub const fn is_container(self) -> bool {
        matches!(self, Self::Sequence | Self::Optional | Self::Map)
    }

    /// The type to keep a long sum in: `f32` for the 16-bit floats, and otherwise the same.
    pub const fn accumulator(self) -> Self {
        match self {
            Self::F16 | Self::BF16 => Self::F32,
            other => other,
        }
    }

    /// Its number in ONNX files. Containers have none, and give 0 as `Undefined` does.
    pub const fn onnx_code(self) -> i32 {
        self.facts().onnx_code
    }

    /// The type that has this number in ONNX files.
    pub fn from_onnx_code(code: i64) -> Result<Self> {
        let found = Self::ALL.iter().find(|dtype| i64::from(dtype.onnx_code()) == code);
        found.copied().ok_or_else(|| error!(Type: "{code} is not the number of an ONNX data type"))
    }

    /// The upper-case name, which [`FromStr`] reads: `FLOAT`, `INT32`.
    pub const fn name(self) -> &'static str {
        self.facts().name
    }

    /// The name of the Rust type of its elements: `f32`, `bool`, `F8E4M3Fnuz`.
    pub const fn rust_name(self) -> &'static str {
        self.facts().rust_name
    }

    /// The type as which a device without 64-bit integers holds it.
    pub fn device_compatible(self) -> Result<Self> {
        match self {
            Self::I64 => Ok(Self::I32),
            Self::U64 => Ok(Self::U32),
            _ if self.size().is_none() || matches!(self, Self::Complex64 | Self::Complex128) => {
                bail!(Type: "{self} has no counterpart on the device")
            }
            _ => Ok(self),
        }
    }
}

impl Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.facts().lower_name)
    }
}

impl FromStr for DataType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name).ok_or_else(|| {
            let mut names: Vec<_> = Self::ALL.iter().map(|dtype| dtype.name()).collect();
            names.sort_unstable();
            error!(Type: "`{name}` is not a data type; the names are {}", names.join(", "))
        })
    }
}
