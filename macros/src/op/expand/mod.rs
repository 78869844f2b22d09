//! From a valid op to code: its function, its struct, a static definition, and calls into the runtime.
//!
//! Local names are hygienic. Items cannot be, so they start with two underscores, inside a `const _`.

/// `quote!`, with local names that cannot meet the author's. In it, `__rt` is the runtime's support module.
macro_rules! code {
    ($($tokens:tt)*) => { quote::quote_spanned!(proc_macro2::Span::mixed_site()=> $($tokens)*) };
}

mod builder;
mod contract;
mod cost;
mod definition;
mod dispatch;
mod docs;
mod elementwise;
mod fields;
mod formula;
mod methods;
mod of;
mod vectorized;

use proc_macro2::{Span, TokenStream};
use syn::{FnArg, Ident, parse_quote};

use super::model::{Form, Function, Kind, Op, Param, Passing, Role, Size, Term};
use super::validate::Valid;
use super::{literals, parse};
use crate::syntax::upper_camel_case;

pub(super) fn op(op: &Valid) -> TokenStream {
    let function = function(op);
    let structs = fields::structs(op);
    let parts = [
        fields::impls(op),
        definition::definition(op),
        contract::axis_checks(op),
        formula::checked(op),
        methods::op_impl(op),
        builder::builders(op),
        of::method(op),
    ];
    code! {
        #function
        #structs
        #[allow(non_snake_case, dead_code, unused_variables, unused_mut, clippy::all)]
        const _: () = {
            use ::opweave::__private as __rt;
            #(#parts)*
        };
    }
}

/// The author's function, without the marks that only the macro understands.
fn function(op: &Op) -> TokenStream {
    let Function { mut attributes, visibility, mut signature, body } = op.function.clone();
    for (input, param) in signature.inputs.iter_mut().zip(&op.params) {
        if let FnArg::Typed(input) = input {
            input.attrs.retain(parse::is_for_compiler);
            if serves_inference(op, param) {
                input.attrs.push(parse_quote!(#[allow(unused_variables)]));
            }
        }
    }
    attributes.push(parse_quote!(#[allow(clippy::too_many_arguments, clippy::type_complexity, clippy::needless_pass_by_value)]));
    if op.header.form == Form::Intrinsic {
        // Nothing calls it, but its parameters' types are still checked, and their imports used.
        signature.output = syn::ReturnType::Default;
        return code!(#(#attributes)* #[allow(dead_code, unused_variables, unused_mut)] #signature {});
    }
    if op.is_vectorized() {
        let function = vectorized::function(op, &signature, body.as_ref());
        return code!(#(#attributes)* #visibility #function);
    }
    let body = if op.is_formula() { body.map(literals::typed) } else { body };
    // Only code that is inlined gets its caller's instruction set.
    if op.header.form == Form::Elementwise
        && !attributes.iter().any(|attribute| attribute.path().is_ident("inline"))
    {
        attributes.push(parse_quote!(#[inline(always)]));
    }
    code!(#(#attributes)* #visibility #signature #body)
}

/// Whether a parameter can do its job by deciding a shape or a type, though the body never reads it.
fn serves_inference(op: &Op, param: &Param) -> bool {
    let has_hook = op.header.infer.is_some();
    let is_it = |leaf: &Size| matches!(leaf, Size::Name(name) if param.is(name));
    let names_it = |term: &Term| matches!(term, Term::Size(size) if size.leaves().into_iter().any(is_it));
    match &param.role {
        Role::Attr(attr) if matches!(attr.passing, Passing::TypeOf(_)) => true,
        Role::Attr(_) => has_hook || op.ports().any(|(_, port)| port.terms().iter().any(names_it)),
        Role::Port(port) => port.kind == Kind::Meta || (port.kind == Kind::Known && has_hook),
        _ => false,
    }
}

fn struct_name(op: &Op) -> Ident {
    let function = &op.function.signature.ident;
    Ident::new(&upper_camel_case(function), function.span())
}

/// The name of the struct of the inplace variant, if there is one.
fn inplace_name(op: &Op) -> Option<Ident> {
    (!op.inplace_pairs().is_empty()).then(|| quote::format_ident!("{}Inplace", struct_name(op)))
}

/// The name by which graphs and files know the op.
fn outside_name(op: &Op) -> String {
    op.header.name.as_ref().map_or_else(|| struct_name(op).to_string(), syn::LitStr::value)
}

/// A hygienic name with a number in it.
fn numbered(stem: &str, number: usize) -> Ident {
    Ident::new(&format!("{stem}{number}"), Span::mixed_site())
}
