//! The struct that holds the attributes, and the ways into and out of its fields.

use proc_macro2::TokenStream;
use quote::quote_spanned;
use syn::spanned::Spanned;
use syn::{Expr, Ident};

use super::{docs, inplace_name, numbered, struct_name};
use crate::op::model::{Attr, Op, Param, Passing};
use crate::op::types::Scalar;
use crate::syntax::is_named;

/// The op's struct and that of its inplace variant.
pub(super) fn structs(op: &Op) -> TokenStream {
    let visibility = &op.function.visibility;
    let fields = op.attrs().map(|(param, attr)| {
        let (doc, name, ty) = (docs::field(param, attr), field_name(param), field_type(attr));
        code!(#[doc = #doc] pub #name: #ty)
    });
    let is_unit = op.attrs().next().is_none();
    let body = if is_unit { code!(;) } else { code!({ #(#fields),* }) };
    let copy = is_unit.then(|| code!(#[derive(::core::clone::Clone, ::core::marker::Copy)]));
    let declare = |name, docs| code!(#docs #copy #[allow(dead_code)] #visibility struct #name #body);
    let inplace = inplace_name(op).map(|name| declare(name, docs::inplace(op)));
    let plain = declare(struct_name(op), docs::op(op));
    code!(#plain #inplace)
}

/// A `Field` constant for each attribute, and the standard traits in terms of those.
///
/// Nothing else asks for the `Attr` trait, so a type that lacks it causes one error.
pub(super) fn impls(op: &Op) -> TokenStream {
    let name = struct_name(op);
    let constants = op.attrs().enumerate().map(|(number, (param, attr))| {
        let (constant, ty, outside) = (constant(number), field_type(attr), attr.outside_name(param));
        let default = attr.default.as_ref().map(|default| owned_default(default, attr));
        let default = default.map(|default| code!(.or(|| #default)));
        code!(const #constant: __rt::Field<#ty> = __rt::field::<#ty>(#outside) #default;)
    });
    let common =
        [Some(name.clone()), inplace_name(op)].into_iter().flatten().map(|name| standard_traits(op, &name));
    let conversion = inplace_name(op).map(|inplace| {
        let fields = op.attrs().map(|(param, _)| field_name(param));
        code! {
            impl ::core::convert::From<#inplace> for __rt::Operator {
                fn from(op: #inplace) -> Self {
                    Self::inplace(#name { #(#fields: op.#fields),* })
                }
            }
        }
    });
    code!(#(#constants)* #(#common)* #conversion)
}

fn standard_traits(op: &Op, name: &Ident) -> TokenStream {
    let (fields, constants) = fields_and_constants(op);
    let clone = (!fields.is_empty()).then(|| {
        code! {
            impl ::core::clone::Clone for #name {
                fn clone(&self) -> Self {
                    Self { #(#fields: #constants.copy(&self.#fields)),* }
                }
            }
        }
    });
    let default = op.attrs().all(|(_, attr)| attr.optional || attr.default.is_some()).then(|| {
        code! {
            impl ::core::default::Default for #name {
                fn default() -> Self {
                    Self { #(#fields: #constants.fallback()),* }
                }
            }
        }
    });
    code! {
        #clone
        #default
        impl ::core::fmt::Debug for #name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                ::core::fmt::Debug::fmt(&__rt::operator(self), f)
            }
        }
    }
}

pub(super) fn fields_and_constants(op: &Op) -> (Vec<Ident>, Vec<Ident>) {
    op.attrs().enumerate().map(|(number, (param, _))| (field_name(param), constant(number))).unzip()
}

pub(super) fn constant(number: usize) -> Ident {
    numbered("__FIELD", number)
}

/// The parameter's name without its leading underscores.
pub(super) fn field_name(param: &Param) -> Ident {
    let (name, span) = (param.name(), param.ident.span());
    let is_keyword = name == "gen" || syn::parse_str::<Ident>(&name).is_err();
    if is_keyword { Ident::new_raw(&name, span) } else { Ident::new(&name, span) }
}

fn field_type(attr: &Attr) -> TokenStream {
    let owned = match &attr.passing {
        Passing::Value(ty) | Passing::Reference(ty) => code!(#ty),
        Passing::Slice(item) => quote_spanned!(item.span()=> ::std::vec::Vec<#item>),
        Passing::Str => code!(::std::string::String),
        Passing::TypeOf(_) => code!(::opweave::tensor::DataType),
    };
    if attr.optional { quote_spanned!(owned.span()=> ::core::option::Option<#owned>) } else { owned }
}

/// A default, which is written as the parameter's type, as the field's.
fn owned_default(default: &Expr, attr: &Attr) -> TokenStream {
    match (&attr.passing, default) {
        (Passing::TypeOf(_), Expr::Path(path))
            if let Some(scalar) = path.path.get_ident().and_then(Scalar::named) =>
        {
            scalar.data_type()
        }
        (Passing::Value(_) | Passing::TypeOf(_), _) => code!(#default),
        (Passing::Slice(item), _) if is_named(item, "String") => code!(__rt::strings(#default)),
        (Passing::Slice(item), _) => code!(<[#item]>::to_vec(#default)),
        (Passing::Str, _) => code!(<str as ::std::borrow::ToOwned>::to_owned(#default)),
        (Passing::Reference(ty), _) => code!(<#ty as ::core::clone::Clone>::clone(#default)),
    }
}

/// The argument for an attribute's parameter, from the struct `op`.
pub(super) fn argument(op: &Op, param: &Param, attr: &Attr) -> TokenStream {
    let field = field_name(param);
    let constant = constant(op.attrs().take_while(|(earlier, _)| earlier.ident != param.ident).count());
    match (&attr.passing, attr.optional) {
        (Passing::Value(_), _) => code!(#constant.copy(&op.#field)),
        (Passing::Reference(_), false) => code!(&op.#field),
        (Passing::Reference(_), true) => code!(op.#field.as_ref()),
        (Passing::Slice(_) | Passing::Str, false) => code!(&*op.#field),
        (Passing::Slice(_) | Passing::Str, true) => code!(op.#field.as_deref()),
        (Passing::TypeOf(_), false) => code!(__rt::TypeOf::new()),
        (Passing::TypeOf(_), true) => code!(op.#field.map(|_| __rt::TypeOf::new())),
    }
}
