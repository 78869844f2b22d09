//! Tells from its body whether an elementwise op is a few instructions. In doubt it is not, which only means that
//! its result is stored where it could have been computed again.

use proc_macro2::{Delimiter, TokenStream, TokenTree};

use crate::op::model::{Form, Op};

/// The functions that are about one instruction, and the keywords that a bracket may follow.
const CHEAP: &[&str] = &[
    "abs",
    "cast",
    "ceil",
    "clamp",
    "copysign",
    "else",
    "filter",
    "floor",
    "from",
    "if",
    "in",
    "into",
    "is_finite",
    "is_infinite",
    "is_nan",
    "let",
    "map_or",
    "match",
    "max",
    "maximum",
    "min",
    "minimum",
    "mul_add",
    "of",
    "quotient",
    "recip",
    "return",
    "round",
    "round_ties_even",
    "signum",
    "Some",
    "sqrt",
    "trunc",
    "unwrap_or",
    "wrapping_add",
    "wrapping_mul",
    "wrapping_neg",
    "wrapping_sub",
];

pub(super) fn is_cheap_op(op: &Op) -> bool {
    op.header.form == Form::Elementwise
        && op.function.body.as_ref().is_some_and(|body| is_cheap(body.stream()))
}

fn is_cheap(body: TokenStream) -> bool {
    let tokens: Vec<_> = body.into_iter().collect();
    tokens.iter().enumerate().all(|(index, token)| {
        match (token, index.checked_sub(1).map(|before| &tokens[before])) {
            (TokenTree::Ident(word), _) => !["for", "loop", "while"].iter().any(|keyword| word == keyword),
            (TokenTree::Punct(mark), _) => mark.as_char() != '%',
            (TokenTree::Group(group), before) => {
                let is_costly_call = match before {
                    _ if group.delimiter() != Delimiter::Parenthesis => false,
                    Some(TokenTree::Ident(name)) => !CHEAP.iter().any(|cheap| name == cheap),
                    // The end of a `::<..>`, a macro's mark, or a function that a macro was given.
                    Some(TokenTree::Punct(mark)) => matches!(mark.as_char(), '>' | '!'),
                    Some(TokenTree::Group(callee)) => callee.delimiter() == Delimiter::None,
                    _ => false,
                };
                !is_costly_call && is_cheap(group.stream())
            }
            (TokenTree::Literal(_), _) => true,
        }
    })
}

#[cfg(test)]
mod tests {
    use quote::quote;

    use super::is_cheap;

    #[test]
    fn only_arithmetic_and_choices_are_cheap() {
        assert!(is_cheap(quote!(if (a == T::ZERO) | (b < a) { a.abs() } else { (a * b).max(T::of(2)) })));
        for costly in [
            quote!(x * x.exp()),
            quote!(helper::<T>(x)),
            quote!(a % b),
            quote!({
                while x > 1 {
                    x /= 2
                }
                x
            }),
        ] {
            assert!(!is_cheap(costly.clone()), "{costly}");
        }
    }
}
