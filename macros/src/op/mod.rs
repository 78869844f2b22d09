//! `#[op]`: parse, validate, expand; or, after a mistake, recover.

mod expand;
mod literals;
mod model;
mod parse;
mod recover;
mod reduction;
#[cfg(test)]
mod tests;
mod types;
mod validate;

use proc_macro2::TokenStream;

use self::model::Function;

pub(crate) fn op(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let function: Function = match syn::parse2(item.clone()) {
        Ok(function) => function,
        Err(error) => return TokenStream::from_iter([error.into_compile_error(), item]),
    };
    if reduction::is_asked_for(&arguments) {
        return reduction::op(arguments, &function)
            .unwrap_or_else(|mistakes| recover::item_and_stubs(function, mistakes));
    }
    match parse::op(arguments, function.clone()).and_then(validate::op) {
        Ok(op) => expand::op(&op),
        Err(mistakes) => recover::item_and_stubs(function, mistakes),
    }
}
