//! `#[derive(Attr)]`: an enum of unit variants as a string attribute.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Fields, Ident, Variant};

use crate::keys::{self, Key};
use crate::mistakes::{Mistakes, mistake};
use crate::syntax::snake_case;

pub(crate) fn derive(item: TokenStream) -> TokenStream {
    let input: DeriveInput = match syn::parse2(item) {
        Ok(input) => input,
        Err(error) => return error.into_compile_error(),
    };
    // After a mistake the trait is still implemented, so that the ops which use the type stay quiet.
    let (variants, errors) = match variants(&input) {
        Ok(variants) => (variants, None),
        Err(mistakes) => (Vec::new(), Some(mistakes.into_compile_error())),
    };
    let (idents, names): (Vec<_>, Vec<_>) = variants.into_iter().unzip();
    let name = &input.ident;
    let (params, arguments, where_clause) = input.generics.split_for_impl();
    quote! {
        #errors
        #[automatically_derived]
        impl #params ::opweave::__private::Attr for #name #arguments #where_clause {
            const KIND: ::opweave::__private::AttrKind = ::opweave::__private::AttrKind::Enum(&[#(#names),*]);

            fn from_value(value: &::opweave::__private::AttrValue) -> ::opweave::Result<Self> {
                ::opweave::__private::variant(value, &[#(#names),*], &[#(Self::#idents),*])
            }

            fn to_value(&self) -> ::core::option::Option<::opweave::__private::AttrValue> {
                ::opweave::__private::variant_name(self, &[#(#names),*], &[#(Self::#idents),*])
            }
        }
    }
}

/// Each variant, with its outside name.
fn variants(input: &DeriveInput) -> syn::Result<Vec<(&Ident, String)>> {
    let Data::Enum(data) = &input.data else {
        let help = "give the op one `#[attr]` parameter for each field";
        return Err(mistake(&input.ident, "only an enum can derive `Attr`", help));
    };
    let mut mistakes = Mistakes::default();
    if data.variants.is_empty() {
        mistakes.add(&input.ident, "an attribute needs a value to take", "add a variant");
    }
    let mut variants: Vec<(&Ident, String)> = Vec::new();
    for variant in &data.variants {
        if !matches!(variant.fields, Fields::Unit) {
            let help = "the attribute is one string; make the data another attribute";
            mistakes.add(&variant.fields, "a variant of an attribute cannot hold data", help);
        }
        let name = outside_name(variant, &mut mistakes);
        if variants.iter().any(|(_, earlier)| *earlier == name) {
            let help = "rename one with `#[attr(name = \"..\")]`";
            mistakes.add(&variant.ident, format!("two variants are spelt \"{name}\""), help);
        }
        variants.push((&variant.ident, name));
    }
    mistakes.finish_with(Ok(variants))
}

fn outside_name(variant: &Variant, mistakes: &mut Mistakes) -> String {
    const KEYS: &[Key] = &[Key::value("name", "\"NOTSET\"")];
    let mut name = snake_case(&variant.ident);
    for attribute in variant.attrs.iter().filter(|attribute| attribute.path().is_ident("attr")) {
        let Some(list) = mistakes.keep(attribute.meta.require_list()) else { continue };
        for entry in keys::parse(list.tokens.clone(), KEYS, "a variant's `#[attr]`", mistakes).0 {
            name = mistakes
                .keep(entry.parse::<syn::LitStr>("a string literal"))
                .map_or(name, |text| text.value());
        }
    }
    name
}
