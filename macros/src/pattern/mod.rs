//! `#[pattern]`: parse, validate, expand.

mod expand;
mod model;
mod parse;
mod term;
mod validate;

use proc_macro2::TokenStream;
use quote::quote;
use syn::ItemFn;

pub(crate) fn pattern(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let Ok(function) = syn::parse2::<ItemFn>(item.clone()) else {
        let first = item.clone().into_iter().next();
        let help = "write `fn name(g: &mut Graph, ..) -> Result<Option<Value>> { .. }` after it";
        let error = crate::mistakes::mistake(first, "`#[pattern]` needs a function with a body", help);
        return TokenStream::from_iter([error.into_compile_error(), item]);
    };
    match parse::pattern(arguments, function).and_then(validate::pattern) {
        Ok(pattern) => expand::pattern(&pattern),
        Err(mistakes) => {
            let errors = mistakes.into_compile_error();
            quote!(#errors #[allow(warnings)] #item)
        }
    }
}
