//! Reads the header and the function's signature.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::quote;
use syn::{FnArg, ItemFn, Pat, ReturnType, Signature, Type};

use super::model::{Binding, Param, Pattern, Takes, Term};
use super::term;
use crate::keys::{self, Key};
use crate::mistakes::{Mistakes, mistake, nearest, suggest};
use crate::syntax::{is_named, path_type, pretty, referent, slice_item, wrapped};

const KEYS: &[Key] = &[Key::value("priority", "10"), Key::flag("shared")];

pub(super) fn pattern(arguments: TokenStream, function: ItemFn) -> syn::Result<Pattern> {
    let mut mistakes = Mistakes::default();
    let mut pieces = keys::split(arguments).into_iter();
    let Some(root) = pieces.next() else {
        let help = "write it like `#[pattern(Mul(x, Sigmoid(x)))]`";
        return Err(mistake(TokenStream::new(), "the pattern does not say what it matches", help));
    };
    let (definitions, rest): (Vec<_>, Vec<_>) = pieces.partition(|piece| is_definition(piece));
    let rest = quote!(#(#(#rest)*),*);
    let (entries, _) = keys::parse(rest, KEYS, "`#[pattern]`", &mut mistakes);
    let entry = |name: &str| entries.iter().find(|entry| entry.key == name);
    let priority = entry("priority").and_then(|entry| mistakes.keep(entry.parse("an integer")));
    let shared = entry("shared").is_some();

    check_signature(&function.sig, &mut mistakes);
    let inputs =
        function.sig.inputs.iter().skip(usize::from(function.sig.inputs.first().is_some_and(is_graph)));
    let params = inputs.filter_map(|input| mistakes.keep(param(input))).collect();
    let (term, parts) = mistakes.finish_with(subgraph(&root, &definitions))?;
    Ok(Pattern { term, parts, priority, shared, function, params })
}

/// Whether a piece of the header is `name = part`, and not a key or a misspelling of one.
fn is_definition(piece: &[TokenTree]) -> bool {
    let [TokenTree::Ident(name), equals, part @ ..] = piece else { return false };
    let has_op = part.iter().any(|token| matches!(token, TokenTree::Group(_)));
    let is_key = nearest(name, KEYS.iter().map(|key| key.name)).is_some_and(|key| name == key || !has_op);
    term::is(equals, '=') && !part.is_empty() && !is_key
}

/// The whole term, and the names of its parts.
fn subgraph(root: &[TokenTree], definitions: &[Vec<TokenTree>]) -> syn::Result<(Term, Vec<Ident>)> {
    let mut terms = term::all(std::iter::once(root).chain(definitions.iter().map(|piece| &piece[2..])))?;
    let (mut whole, mut names) = (terms.remove(0), Vec::new());
    for (piece, part) in definitions.iter().zip(&terms) {
        let name: Ident = syn::parse2(piece[0].clone().into())?;
        let open: Vec<_> =
            whole.names().filter(|(_, inner)| inner.is_none()).map(|(name, _)| name.to_string()).collect();
        if !open.contains(&name.to_string()) {
            let help = suggest(&name, &open, "define each part once, after all that uses it");
            return Err(mistake(&name, format!("nothing before this leaves `{name}` to be defined"), help));
        }
        whole.define(&name, part);
        names.push(name);
    }
    Ok((whole, names))
}

fn is_graph(input: &FnArg) -> bool {
    matches!(input, FnArg::Typed(input) if referent(&input.ty).is_some_and(|(ty, _)| is_named(ty, "Graph")))
}

fn check_signature(signature: &Signature, mistakes: &mut Mistakes) {
    if !signature.inputs.first().is_some_and(is_graph) {
        mistakes.add(&signature.ident, "a pattern's first parameter is the graph", "add `g: &mut Graph`");
    }
    if let Some(generic) = signature.generics.type_params().next() {
        let help = "take a plain `Value`, and ask for its type with `g.dtype(x)?`";
        mistakes.add(generic, "a pattern cannot be generic", help);
    }
    let returns = "a pattern returns `Result<Option<Value>>`";
    let help = "return `Ok(Some(replacement))`, or `Ok(None)` to leave the graph as it was";
    let is_right = |ty| {
        wrapped(ty, "Result").and_then(|ty| wrapped(ty, "Option")).is_some_and(|ty| is_named(ty, "Value"))
    };
    match &signature.output {
        ReturnType::Type(_, ty) if is_right(ty) => {}
        ReturnType::Type(_, ty) => mistakes.add(ty, returns, help),
        ReturnType::Default => mistakes.add(&signature.ident, returns, help),
    }
}

fn param(input: &FnArg) -> syn::Result<Param> {
    let FnArg::Typed(input) = input else {
        return Err(mistake(input, "a pattern is a free function", "remove `self`"));
    };
    if referent(&input.ty).is_some_and(|(ty, _)| is_named(ty, "Site")) {
        return Ok(Param::Site);
    }
    let Pat::Ident(name) = &*input.pat else {
        return Err(mistake(
            &input.pat,
            "a parameter needs a name from the pattern",
            "leave out the parameters that you do not need",
        ));
    };
    let inner = wrapped(&input.ty, "Option");
    let ty = inner.unwrap_or(&input.ty);
    let takes = takes(ty).ok_or_else(|| {
        let help = "take a `Value`, a constant as `f64`, `i64` or `&Tensor`, an op as `&ItsStruct` or `&Operator`, \
                    or what `name @ ..` matches as `&[Value]`";
        mistake(ty, format!("a pattern cannot give a `{}`", pretty(ty)), help)
    })?;
    Ok(Param::Bound(Box::new(Binding {
        ident: name.ident.clone(),
        optional: inner.is_some(),
        ty: ty.clone(),
        takes,
    })))
}

fn takes(ty: &Type) -> Option<Takes> {
    if let Some((item, mutable)) = slice_item(ty) {
        return (is_named(item, "Value") && !mutable).then_some(Takes::List);
    }
    match referent(ty) {
        Some((_, true)) => None,
        Some((ty, _)) if is_named(ty, "Tensor") => Some(Takes::Value),
        Some((ty, _)) if is_named(ty, "Operator") => Some(Takes::Operator),
        Some((ty, _)) if is_named(ty, "Value") || is_named(ty, "Graph") => None,
        Some((ty, _)) => Some(Takes::Struct(path_type(ty)?.0.clone())),
        None => ["Value", "f64", "i64"].iter().any(|name| is_named(ty, name)).then_some(Takes::Value),
    }
}
