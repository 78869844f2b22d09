//! Shape contracts: `#[shape(..batch, s, 2 * h)]`.

use proc_macro2::TokenStream;
use syn::{BinOp, Expr, Lit, RangeLimits};

use crate::keys;
use crate::mistakes::{Mistakes, mistake};
use crate::op::model::{Contract, Size, Term};

const GRAMMAR: &str = "a contract holds names, one `..name`, `_`, integers, and `+ - * / %` over names and \
                       integers; for anything else, use `infer = path`";

pub(super) fn parse(tokens: TokenStream) -> syn::Result<Contract> {
    let mut mistakes = Mistakes::default();
    let mut terms = Vec::new();
    for piece in keys::split(tokens.clone()) {
        let piece: TokenStream = piece.into_iter().collect();
        let Some(term) = mistakes.keep(term(&piece)) else { continue };
        if matches!(term, Term::Rest(..)) && terms.iter().any(|term| matches!(term, Term::Rest(..))) {
            let help = "there would be no telling where the first ends; use `infer = path`";
            mistakes.add(piece, "a contract has at most one `..`", help);
        }
        terms.push(term);
    }
    mistakes.finish_with(Ok(Contract { terms, tokens }))
}

fn term(tokens: &TokenStream) -> syn::Result<Term> {
    match syn::parse2(tokens.clone()).map_err(|_| not_a_size(tokens))? {
        Expr::Infer(any) => Ok(Term::Any(any.underscore_token)),
        Expr::Range(syn::ExprRange { start: None, limits: RangeLimits::HalfOpen(_), end, .. }) => {
            match end.as_deref().map(size).transpose()? {
                Some(Size::Name(name)) => Ok(Term::Rest(name)),
                _ => Err(mistake(tokens, "a name must follow `..`", "write it like `..batch`")),
            }
        }
        other => size(&other).map(Term::Size),
    }
}

fn size(expr: &Expr) -> syn::Result<Size> {
    match expr {
        Expr::Paren(inner) => size(&inner.expr),
        Expr::Group(inner) => size(&inner.expr),
        Expr::Lit(syn::ExprLit { lit: Lit::Int(literal), .. }) => literal.base10_parse().map(Size::Literal),
        Expr::Path(path) => path.path.get_ident().cloned().map(Size::Name).ok_or_else(|| not_a_size(expr)),
        Expr::Unary(negated) if matches!(negated.op, syn::UnOp::Neg(_)) => {
            Err(mistake(expr, "a size cannot be negative", "write `_` for an axis of any size"))
        }
        Expr::Binary(binary) => {
            let operator = match binary.op {
                BinOp::Add(_) => '+',
                BinOp::Sub(_) => '-',
                BinOp::Mul(_) => '*',
                BinOp::Div(_) => '/',
                BinOp::Rem(_) => '%',
                other => return Err(mistake(other, "this operator cannot be used in a contract", GRAMMAR)),
            };
            let operands = [size(&binary.left)?, size(&binary.right)?];
            if matches!((operator, &operands[1]), ('/' | '%', Size::Literal(0))) {
                return Err(mistake(&binary.right, "this divides by zero", "divide by a positive number"));
            }
            Ok(Size::Binary(operator, Box::new(operands)))
        }
        _ => Err(not_a_size(expr)),
    }
}

fn not_a_size(tokens: impl quote::ToTokens) -> syn::Error {
    mistake(tokens, "this is not the size of an axis", GRAMMAR)
}
