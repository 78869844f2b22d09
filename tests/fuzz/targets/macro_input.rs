//! The macros, on an item such as `#[op(..)] fn ..`. A crate of macros cannot be linked, so its source is included.

#![no_main]

#[path = "../../../macros/src/attr.rs"]
mod attr;
#[path = "../../../macros/src/keys.rs"]
mod keys;
#[path = "../../../macros/src/mistakes.rs"]
mod mistakes;
#[path = "../../../macros/src/op/mod.rs"]
mod op;
#[path = "../../../macros/src/pattern/mod.rs"]
mod pattern;
#[path = "../../../macros/src/syntax.rs"]
mod syntax;

use proc_macro2::{TokenStream, TokenTree};

/// The arguments of the first attribute, and the item without it.
fn split(text: &str) -> Option<(String, TokenStream, TokenStream)> {
    let mut tokens = text.parse::<TokenStream>().ok()?.into_iter();
    let TokenTree::Group(attribute) = tokens.nth(1)? else { return None };
    let mut parts = attribute.stream().into_iter();
    let (name, TokenTree::Group(arguments)) = (parts.next()?, parts.next()?) else { return None };
    Some((name.to_string(), arguments.stream(), tokens.collect()))
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some((name, arguments, item)) = split(text) else { return };
    // The compiler gives a macro nothing else.
    if syn::parse2::<syn::Item>(item.clone()).is_err() {
        return;
    }
    let expansion = match name.as_str() {
        "op" => op::op(arguments, item),
        "pattern" => pattern::pattern(arguments, item),
        _ => attr::derive(item),
    };
    // Where the macro saw no mistake, the compiler must not find one in its syntax.
    let text = expansion.to_string();
    if !text.contains("compile_error") {
        syn::parse2::<syn::File>(expansion).unwrap_or_else(|fault| panic!("{fault}: {text}"));
    }
});
