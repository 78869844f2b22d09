//! What a broken op expands to: its mistakes, and stand-ins that keep the compiler quiet about its uses.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::Ident;

use super::model::Function;
use super::{literals, parse};
use crate::syntax::{pretty, upper_camel_case};

pub(super) fn item_and_stubs(function: Function, mistakes: syn::Error) -> TokenStream {
    let mut errors = mistakes.into_iter().map(syn::Error::into_compile_error);
    let first = errors.next();
    // A type that is itself an error accepts any field, method or value with no further complaint. The first
    // mistake is spent on making one: as an array's length, it spoils the projection from that array.
    let broken = format_ident!("__Broken{}", upper_camel_case(&function.signature.ident));

    let Function { attributes, visibility, mut signature, body } = function;
    parse::mend(&mut signature, &syn::parse_quote!(#broken));

    let is_formula = pretty(&signature).contains("Expr");
    let body = if is_formula { body.map(literals::typed) } else { body };
    let body = body
        .filter(|body| !body.stream().is_empty())
        .map_or_else(|| quote!({ loop {} }), |body| quote!(#body));
    let name = upper_camel_case(&signature.ident);
    let names = [format!("{name}Inplace"), name].map(|name| syn::parse_str::<Ident>(&name).ok());
    let names = names.iter().flatten().filter(|&name| *name != signature.ident);
    quote! {
        #[allow(warnings)]
        type #broken = <[(); #first] as ::opweave::__private::Broken>::Type;
        #(#errors)*

        #(#attributes)*
        #[allow(warnings)]
        #visibility #signature #body

        #(
            #[allow(warnings)]
            #visibility type #names = #broken;
            #[allow(warnings)]
            #visibility const #names: #broken = ::core::unreachable!();
        )*
    }
}
