//! The element types, by the names an op gives them, and the bounds that admit them.

use proc_macro2::TokenStream;
use quote::quote;

use super::model::Form;

/// A type that a tensor can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Scalar(&'static str);

/// Every type, ordered so that each bound admits one run of them. The first of a run is its usual type.
#[rustfmt::skip]
const NAMES: [&str; 28] = [
    "f32", "f16", "bf16", "f64",
    "i64", "i32", "i16", "i8", "u64", "u32", "u16", "u8",
    "bool", "Complex64", "Complex128",
    "F8E4M3Fn", "F8E4M3Fnuz", "F8E5M2", "F8E5M2Fnuz", "F8E8M0", "F6E2M3", "F6E3M2", "F4E2M1",
    "I4", "U4", "I2", "U2",
    "String",
];

impl Scalar {
    pub(super) const STRING: Self = Self("String");

    pub(super) fn all() -> impl Iterator<Item = Self> {
        NAMES.into_iter().map(Self)
    }

    pub(super) fn named(name: &syn::Ident) -> Option<Self> {
        Self::all().find(|scalar| name == scalar.0)
    }

    pub(super) fn name(self) -> &'static str {
        self.0
    }

    pub(super) fn is_half(self) -> bool {
        matches!(self.0, "f16" | "bf16")
    }

    /// Whether loops over it are worth compiling once for each instruction set.
    pub(super) fn is_common(self) -> bool {
        matches!(self.0, "f32" | "i32" | "i64" | "u32" | "u8" | "i8" | "bool")
    }

    /// The Rust type, whatever the op's module has imported.
    pub(super) fn path(self) -> TokenStream {
        let name = quote::format_ident!("{}", self.0);
        quote!(__rt::types::#name)
    }

    /// Its `DataType`.
    pub(super) fn data_type(self) -> TokenStream {
        let variant = match self.0 {
            "bool" => "Bool".to_owned(),
            name if name.starts_with(char::is_lowercase) => name.to_uppercase(),
            name => name.to_owned(),
        };
        let variant = quote::format_ident!("{variant}");
        quote!(__rt::DataType::#variant)
    }

    /// The type that an op of this form is compiled for, to handle this one.
    pub(super) fn compiled_as(self, form: Form) -> Self {
        match self {
            Self::STRING => Self("u64"),
            half if half.is_half() && form == Form::Elementwise => Self("f32"),
            other => other,
        }
    }

    pub(super) fn is_float(self) -> bool {
        Bound::Float.admits(self)
    }
}

/// One of the runtime's bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bound {
    Element,
    Arith,
    Number,
    Int,
    Real,
    Float,
}

impl Bound {
    pub(super) const ALL: [Self; 6] =
        [Self::Element, Self::Arith, Self::Number, Self::Int, Self::Real, Self::Float];

    pub(super) fn named(name: &syn::Ident) -> Option<Self> {
        Self::ALL.into_iter().find(|bound| name == bound.name())
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Element => "Element",
            Self::Arith => "Arith",
            Self::Number => "Number",
            Self::Int => "Int",
            Self::Real => "Real",
            Self::Float => "Float",
        }
    }

    /// The types that it admits.
    pub(super) fn types(self) -> impl Iterator<Item = Scalar> {
        let run = match self {
            Self::Element => 0..NAMES.len() - 1,
            Self::Arith | Self::Number => 0..12,
            Self::Int => 4..12,
            Self::Real | Self::Float => 0..4,
        };
        NAMES[run].iter().copied().map(Scalar)
    }

    pub(super) fn admits(self, scalar: Scalar) -> bool {
        // Strings reach a kernel as interned numbers, which it may move and compare but not compute with.
        self.types().any(|admitted| admitted == scalar) || (self == Self::Element && scalar == Scalar::STRING)
    }

    /// Whether it gives `T::Acc`.
    pub(super) fn has_accumulator(self) -> bool {
        matches!(self, Self::Number | Self::Int | Self::Float)
    }

    /// Whether dual numbers satisfy it.
    pub(super) fn admits_duals(self) -> bool {
        matches!(self, Self::Arith | Self::Real)
    }
}
