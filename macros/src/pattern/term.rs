//! The grammar of the subgraph that a pattern matches.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::quote;
use syn::{Lit, Path};

use super::model::{Head, Kind, Term};
use crate::keys::split;
use crate::mistakes::{Mistakes, mistake, suggest};

const TERMS: &str =
    "an input is `Op(..)`, a name, `name @ ..`, a number, `_`, `None`, or several with `|` between";

fn parse(tokens: &[TokenTree]) -> syn::Result<Term> {
    let whole: TokenStream = tokens.iter().cloned().collect();
    let options: Vec<_> = tokens.split(|token| is(token, '|')).collect();
    let kind = match tokens {
        _ if options.len() > 1 => {
            if options.iter().any(|option| option.is_empty()) {
                let bar = tokens.iter().rfind(|token| is(token, '|'));
                return Err(mistake(
                    bar,
                    "`|` needs something on each side",
                    "remove it, or add an alternative",
                ));
            }
            Kind::Either(all(options)?)
        }
        [TokenTree::Ident(name), at, rest @ ..] if is(at, '@') && name != "_" => {
            if rest.is_empty() {
                return Err(mistake(
                    at,
                    "`@` needs something to name",
                    format!("write it like `{name} @ Relu(x)`"),
                ));
            }
            Kind::Named(name.clone(), Some(Box::new(parse(rest)?)))
        }
        [inner @ .., mark] if is(mark, '?') && !inner.is_empty() => Kind::Optional(Box::new(parse(inner)?)),
        [first, second] if is(first, '.') && is(second, '.') => Kind::Rest,
        [TokenTree::Ident(name)] if name == "_" => Kind::Any,
        [TokenTree::Ident(name)] if name == "None" => Kind::Absent,
        [TokenTree::Ident(name)] if name.to_string().starts_with(char::is_uppercase) => {
            let help = format!("write an op as `{name}(..)`, and a constant as `{{ {name} }}`");
            return Err(mistake(name, format!("`{name}` is neither a name nor an op with its inputs"), help));
        }
        [TokenTree::Ident(name)] => Kind::Named(name.clone(), None),
        [TokenTree::Literal(_)] => number(tokens, &whole)?,
        [sign, TokenTree::Literal(_)] if is(sign, '-') => number(&tokens[1..], &whole)?,
        [TokenTree::Group(group)] if group.delimiter() == Delimiter::Brace => Kind::Number(group.stream()),
        [TokenTree::Group(group)]
            if group.delimiter() != Delimiter::Bracket && !group.stream().is_empty() =>
        {
            return parse(&Vec::from_iter(group.stream()));
        }
        [path @ .., TokenTree::Group(inputs)]
            if !path.is_empty() && inputs.delimiter() == Delimiter::Parenthesis =>
        {
            let skippable = path.len() > 1 && path.last().is_some_and(|last| is(last, '?'));
            let head = head(&path[..path.len() - usize::from(skippable)])?;
            Kind::Op { head, inputs: all(split(inputs.stream()).iter().map(Vec::as_slice))?, skippable }
        }
        _ => return Err(mistake(whole, "this is not something that a pattern can match", TERMS)),
    };
    Ok(Term { kind, tokens: whole })
}

pub(super) fn all<'a>(pieces: impl IntoIterator<Item = &'a [TokenTree]>) -> syn::Result<Vec<Term>> {
    let mut mistakes = Mistakes::default();
    let terms = pieces.into_iter().filter_map(|piece| mistakes.keep(parse(piece))).collect();
    mistakes.finish_with(Ok(terms))
}

fn number(literal: &[TokenTree], signed: &TokenStream) -> syn::Result<Kind> {
    match syn::parse2(literal.iter().cloned().collect()) {
        Ok(Lit::Float(float)) if float.suffix().is_empty() => Ok(Kind::Number(signed.clone())),
        Ok(Lit::Int(int)) if int.suffix().is_empty() => Ok(Kind::Number(quote!(#signed as i128 as f64))),
        _ => Err(mistake(
            signed,
            "a literal in a pattern is a plain number",
            "write it like `2` or `-0.5`; it matches any type",
        )),
    }
}

fn head(tokens: &[TokenTree]) -> syn::Result<Head> {
    let whole: TokenStream = tokens.iter().cloned().collect();
    let Ok(path) = syn::parse2::<Path>(whole.clone()) else {
        return Err(mistake(
            whole,
            "this is not the path of an op's struct",
            "is a comma or an `@` missing?",
        ));
    };
    match path.get_ident().map(ToString::to_string).as_deref() {
        Some("elementwise") => Ok(Head::Elementwise),
        Some("view") => Ok(Head::View),
        Some(name) if name.starts_with(char::is_lowercase) => {
            let by_struct = format!(
                "name the op by its struct, `{}`",
                crate::syntax::upper_camel_case(&path.segments[0].ident)
            );
            Err(mistake(
                &path,
                format!("`{name}` is not an op's struct or a form"),
                suggest(name, ["elementwise", "view"], by_struct),
            ))
        }
        _ => Ok(Head::Struct(path)),
    }
}

pub(super) fn is(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}
