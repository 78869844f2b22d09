//! Shape contracts, as the data that the runtime solves.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;

use crate::op::model::{Op, Size, Term};
use crate::syntax::{plain_name, pretty};

pub(super) fn term(op: &Op, term: &Term) -> TokenStream {
    match term {
        Term::Any(_) => code!(__rt::Dim::Any),
        Term::Rest(name) => {
            let name = plain_name(name);
            code!(__rt::Dim::Rest(#name))
        }
        Term::Size(value) => {
            let value = size(op, value);
            code!(__rt::Dim::Size(#value))
        }
    }
}

fn size(op: &Op, value: &Size) -> TokenStream {
    let both = |operands: &[Size; 2]| operands.each_ref().map(|operand| size(op, operand));
    match value {
        Size::Literal(value) => code!(__rt::Expr::Int(#value)),
        Size::Path(path) => constant(path),
        Size::Name(name) if op.is_constant(name) => constant(name),
        Size::Name(name) if let Some((param, attr)) = op.attr_named(name) => {
            let name = attr.outside_name(param);
            code!(__rt::Expr::Attr(#name))
        }
        Size::Name(name) => {
            let name = plain_name(name);
            code!(__rt::Expr::Name(#name))
        }
        Size::Binary(sign, operands) => {
            let [left, right] = both(operands);
            code!(__rt::Expr::Binary(&#left, #sign, &#right))
        }
        Size::Min(operands) => {
            let [left, right] = both(operands);
            code!(__rt::Expr::Min(&#left, &#right))
        }
        Size::Max(operands) => {
            let [left, right] = both(operands);
            code!(__rt::Expr::Max(&#left, &#right))
        }
    }
}

/// The compiler evaluates it, and reports a wrong type or value at the author's tokens.
fn constant(path: &impl ToTokens) -> TokenStream {
    let too_large = format!("`{}` is too large for a size", pretty(path));
    quote_spanned! {path.span()=>
        const {
            let __value = __rt::integer(#path) as i128;
            ::core::assert!(__value as i64 as i128 == __value, "{}", #too_large);
            __rt::Expr::Int(__value as i64)
        }
    }
}

/// Refuses an axis such as `K` where a constant has that name: its author would expect the size to be checked.
pub(super) fn axis_checks(op: &Op) -> TokenStream {
    let mut checked = Vec::new();
    let mut checks = TokenStream::new();
    for (name, term, _) in op.bindings() {
        let is_capital = plain_name(name).starts_with(char::is_uppercase);
        if !is_capital || matches!(term, Term::Rest(_)) || checked.contains(&name) {
            continue;
        }
        checked.push(name);
        let message = format!(
            "`{name}` is an axis here, and also a constant; write `self::{name}` for the constant, or rename the axis"
        );
        // As a pattern, a name matches every number, unless it is a constant's.
        checks.extend(quote_spanned! {name.span()=>
            #[allow(unreachable_patterns)]
            const _: () = ::core::assert!(::core::matches!(0, #name) && ::core::matches!(1, #name), #message);
        });
    }
    checks
}
