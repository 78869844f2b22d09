//! Shape contracts: `#[shape(..batch, s, 2 * h)]`.

use proc_macro2::TokenStream;
use syn::{BinOp, Expr, Lit, RangeLimits};

use crate::keys;
use crate::mistakes::{Mistakes, mistake, suggest};
use crate::op::model::{Contract, Size, Term};
use crate::syntax::pretty;

const GRAMMAR: &str = "a contract holds names, one `..name`, `_`, integers, constants, `+ - * / %`, `min(a, b)` \
                       and `max(a, b)`; for anything else, use `infer = path`";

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
        Expr::Path(path) => match path.path.get_ident() {
            Some(name) if path.qself.is_none() => Ok(Size::Name(name.clone())),
            _ => Ok(Size::Path(path.clone())),
        },
        Expr::Call(call) => extreme(call),
        Expr::MethodCall(call) if call.method == "min" || call.method == "max" => {
            let help = format!("write `{}({}, {})`", call.method, pretty(&call.receiver), pretty(&call.args));
            Err(mistake(expr, "a contract cannot call a method", help))
        }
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

/// `min(a, b)` or `max(a, b)`.
fn extreme(call: &syn::ExprCall) -> syn::Result<Size> {
    let name = pretty(&call.func);
    let variant = match name.as_str() {
        "min" => Size::Min,
        "max" => Size::Max,
        _ => {
            let help = suggest(&name, ["min", "max"], GRAMMAR);
            return Err(mistake(&call.func, format!("a contract cannot call `{name}`"), help));
        }
    };
    if call.args.len() != 2 {
        let help = format!("write `{name}(a, b)`, or for three, `{name}(a, {name}(b, c))`");
        return Err(mistake(call, format!("`{name}` takes two sizes"), help));
    }
    Ok(variant(Box::new([size(&call.args[0])?, size(&call.args[1])?])))
}

fn not_a_size(tokens: impl quote::ToTokens) -> syn::Error {
    mistake(tokens, "this is not the size of an axis", GRAMMAR)
}
