//! From tokens to the model. Each piece is judged alone here; `validate` judges how they fit together.

mod contract;
mod header;
mod marks;
mod mend;
mod misfit;
mod param;
mod returns;

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, GenericParam, Generics, Signature, Token, TypeParamBound, WherePredicate};

pub(super) use self::marks::is_for_compiler;
pub(super) use self::mend::mend;
use super::model::{Function, Op, TypeParam};
use super::types::Bound;
use crate::mistakes::{Mistakes, mistake};
use crate::syntax::is_named;

pub(super) fn op(arguments: TokenStream, function: Function) -> syn::Result<Op> {
    let mut mistakes = Mistakes::default();
    let (header, form_is_certain) = header::parse(arguments, &mut mistakes);
    let signature = &function.signature;
    check_qualifiers(signature, &mut mistakes);
    let type_params = type_params(&signature.generics, &mut mistakes);

    let (mut params, mut returns) = (Vec::new(), None);
    // What a parameter means depends on the form, so under the wrong one each would be a mistake.
    if form_is_certain {
        let scope = param::Scope { form: header.form, type_params: &type_params };
        params.extend(signature.inputs.iter().filter_map(|input| mistakes.keep(scope.param(input))));
        returns = mistakes.keep(returns::parse(signature, scope));
    }
    mistakes.finish()?;
    let (returned, fallible) = returns.unwrap_or_default();
    Ok(Op { header, function, type_params, params, returned, fallible })
}

impl Parse for Function {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        let visibility = input.parse()?;
        let qualified = input.peek(Token![const]) || input.peek(Token![async]) || input.peek(Token![unsafe]);
        if !(input.peek(Token![fn]) || input.peek(Token![extern]) || qualified) {
            return Err(input.error("`#[op]` goes on a function"));
        }
        let signature = input.parse()?;
        let body = match input.parse()? {
            TokenTree::Group(body) => Some(unwrap_block(body)),
            TokenTree::Punct(end) if end.as_char() == ';' => None,
            other => return Err(syn::Error::new_spanned(other, "expected the function's body")),
        };
        Ok(Self { attributes, visibility, signature, body })
    }
}

/// The braces inside the invisible group that `macro_rules!` puts around a `$body:block`.
fn unwrap_block(body: Group) -> Group {
    match (body.delimiter(), body.stream().into_iter().next()) {
        (Delimiter::None, Some(TokenTree::Group(inner))) => unwrap_block(inner),
        _ => body,
    }
}

fn check_qualifiers(signature: &Signature, mistakes: &mut Mistakes) {
    if let Some(token) = &signature.asyncness {
        mistakes.add(token, "an op cannot be `async`", "remove it; for threads, take `pool: &Pool`");
    }
    if let Some(token) = &signature.unsafety {
        let help = "the runtime cannot uphold its conditions; check them, then use an `unsafe` block";
        mistakes.add(token, "an op cannot be an `unsafe fn`", help);
    }
    if let Some(variadic) = &signature.variadic {
        mistakes.add(variadic, "an op cannot take `...`", "a variadic input is a slice: `parts: &[In<T>]`");
    }
    let name = crate::syntax::upper_camel_case(&signature.ident);
    if syn::parse_str::<syn::Ident>(&name).is_err() || signature.ident == name {
        let message = format!("the op's struct cannot be named `{name}`");
        mistakes.add(&signature.ident, message, "give the function another name, in snake_case");
    }
}

fn type_params(generics: &Generics, mistakes: &mut Mistakes) -> Vec<TypeParam> {
    let mut params = Vec::new();
    for param in &generics.params {
        match param {
            GenericParam::Type(param) => params.push(type_param(param, generics)),
            GenericParam::Lifetime(_) => {}
            GenericParam::Const(param) => {
                let help = format!(
                    "make it an attribute: `#[attr] {}: usize`",
                    crate::syntax::snake_case(&param.ident)
                );
                mistakes.push(mistake(param.const_token, "an op cannot have a const parameter", help));
            }
        }
    }
    params
}

fn type_param(param: &syn::TypeParam, generics: &Generics) -> TypeParam {
    let predicates = generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    let in_where_clause = predicates.filter_map(|predicate| match predicate {
        WherePredicate::Type(on) if is_named(&on.bounded_ty, &param.ident.to_string()) => Some(&on.bounds),
        _ => None,
    });
    let mut parsed = TypeParam { name: param.ident.clone(), bounds: Vec::new(), other_bounds: Vec::new() };
    for bound in param.bounds.iter().chain(in_where_clause.flatten()) {
        let TypeParamBound::Trait(bound) = bound else { continue };
        let Some(last) = bound.path.segments.last() else { continue };
        match Bound::named(&last.ident) {
            Some(known) => parsed.bounds.push((known, last.ident.clone())),
            None => parsed.other_bounds.push(bound.path.clone()),
        }
    }
    parsed
}
