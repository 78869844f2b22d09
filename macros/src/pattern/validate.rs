//! Checks that the subgraph makes sense, and that it can supply every parameter.

use std::ops::Deref;

use syn::Ident;
use syn::ext::IdentExt;

use super::model::{Binding, Head, Kind, Param, Pattern, Takes, Term};
use crate::mistakes::{Mistakes, listed, suggest};
use crate::syntax::{plain_name, pretty};

/// A pattern with no mistake that the macro can see.
pub(super) struct Valid(Pattern);

impl Deref for Valid {
    type Target = Pattern;
    fn deref(&self) -> &Pattern {
        &self.0
    }
}

pub(super) fn pattern(pattern: Pattern) -> syn::Result<Valid> {
    let mut mistakes = Mistakes::default();
    check_root(&pattern.term, &mut mistakes);
    pattern.term.walk().into_iter().for_each(|term| check_inputs(term, &mut mistakes));
    mistakes.finish()?;

    let mut mistakes = Mistakes::default();
    let bindings: Vec<_> = bindings(&pattern).collect();
    bindings.iter().for_each(|binding| check_binding(binding, &pattern.term, &mut mistakes));
    mistakes.finish()?;

    // A name that is written once and is no parameter's is most likely a misspelling of another.
    let mut mistakes = Mistakes::default();
    let names: Vec<_> = pattern.term.names().map(|(name, _)| name).collect();
    for &name in &names {
        let is_taken =
            bindings.iter().any(|binding| same(&binding.ident, name)) || pattern.parts.contains(name);
        if !is_taken && names.iter().filter(|other| same(other, name)).count() == 1 {
            let others = names.iter().filter(|other| !same(other, name)).map(ToString::to_string);
            let help = suggest(
                name,
                others,
                format!("add a parameter `{name}`, or write `_` for an input that does not matter"),
            );
            mistakes.add(name, format!("the name `{name}` is never used"), help);
        }
    }
    mistakes.finish().map(|()| Valid(pattern))
}

pub(super) fn bindings(pattern: &Pattern) -> impl Iterator<Item = &Binding> {
    pattern
        .params
        .iter()
        .filter_map(|param| if let Param::Bound(binding) = param { Some(&**binding) } else { None })
}

pub(super) fn same(one: &Ident, other: &Ident) -> bool {
    plain_name(one) == plain_name(other)
}

fn check_root(term: &Term, mistakes: &mut Mistakes) {
    match &term.kind {
        Kind::Op { skippable: false, .. } => {}
        Kind::Op { inputs, .. } => inputs.iter().take(1).for_each(|first| check_root(first, mistakes)),
        Kind::Named(_, Some(_)) | Kind::Either(_) => {
            term.children().iter().for_each(|term| check_root(term, mistakes))
        }
        _ => mistakes.add(
            &term.tokens,
            "a pattern starts with the op whose output it replaces",
            "write it like `Relu(x)`",
        ),
    }
}

fn check_inputs(term: &Term, mistakes: &mut Mistakes) {
    let children = term.children();
    let may_be_rest = match term.kind {
        Kind::Op { skippable, .. } => usize::from(children.len() > usize::from(skippable)),
        Kind::Named(..) => usize::from(term.is_rest()),
        _ => 0,
    };
    for rest in children[..children.len() - may_be_rest].iter().filter(|child| child.is_rest()) {
        let help = "put it last among an op's inputs, and write `_` for a single input";
        mistakes.add(&rest.tokens, "`..` cannot stand here", help);
    }
    if matches!(term.kind, Kind::Op { skippable: true, .. }) && children.is_empty() {
        let help = "give it a first input, which is what matches when the op is not there";
        mistakes.add(&term.tokens, "an op that may be missing needs an input", help);
    }
}

fn check_binding(binding: &Binding, term: &Term, mistakes: &mut Mistakes) {
    let Binding { ident, ty, .. } = binding;
    let places: Vec<_> = term.names().filter(|(name, _)| same(name, ident)).map(|(_, inner)| inner).collect();
    if places.is_empty() {
        let mut names: Vec<_> = term.names().map(|(name, _)| name.unraw().to_string()).collect();
        names.sort();
        names.dedup();
        let known = if names.is_empty() {
            format!("write `{ident}` in it")
        } else {
            format!("it names {}", listed(&names))
        };
        return mistakes.add(
            ident,
            format!("the pattern does not name `{ident}`"),
            suggest(ident, &names, known),
        );
    }
    let is_list = |inner: &Option<&Term>| inner.is_some_and(|inner| matches!(inner.kind, Kind::Rest));
    let heads: Option<Vec<_>> = places.iter().flatten().map(|inner| heads(inner)).collect();
    let heads = heads.map(|heads| heads.concat()).filter(|heads| !heads.is_empty());
    let is_struct = |head: &&Head, name: &Ident| matches!(head, Head::Struct(path) if path.segments.last().is_some_and(|last| last.ident == *name));
    match (&binding.takes, heads) {
        (Takes::List, _) if !places.iter().all(is_list) => {
            mistakes.add(
                ty,
                format!("`{ident}` is not a list"),
                format!("write `{ident} @ ..` for the rest of an op's inputs"),
            );
        }
        (takes, _) if !matches!(takes, Takes::List) && places.iter().any(is_list) => {
            mistakes.add(ty, format!("`{ident}` is a list of inputs"), "take it as `&[Value]`")
        }
        (Takes::Operator | Takes::Struct(_), None) => {
            mistakes.add(
                ty,
                format!("`{ident}` does not name an op"),
                format!("write `{ident} @ Op(..)` in the pattern, or take a `Value`"),
            );
        }
        (Takes::Struct(name), Some(heads)) if !heads.iter().all(|head| is_struct(head, name)) => {
            let help = match heads[..] {
                [Head::Struct(path)] => format!("take it as `&{}`", pretty(path)),
                _ => "take it as `&Operator`, which can be any op".to_owned(),
            };
            mistakes.add(ty, format!("`{ident}` names an op other than `{name}`"), help);
        }
        _ if !binding.optional && !always_binds(term, binding) => {
            mistakes.add(
                ty,
                format!("the pattern can match without `{ident}`"),
                format!("take it as `Option<{}>`", pretty(ty)),
            );
        }
        _ => {}
    }
}

/// The ops that a term can be; `None` if it can be something else.
fn heads(term: &Term) -> Option<Vec<&Head>> {
    match &term.kind {
        Kind::Op { head, .. } => Some(vec![head]),
        _ if term.children().is_empty() => None,
        _ => Some(term.children().iter().map(heads).collect::<Option<Vec<_>>>()?.concat()),
    }
}

fn always_binds(term: &Term, binding: &Binding) -> bool {
    let binds = |term| always_binds(term, binding);
    let takes_op = matches!(binding.takes, Takes::Operator | Takes::Struct(_));
    match &term.kind {
        Kind::Named(name, inner) if same(name, &binding.ident) => match inner {
            Some(inner) => !may_be_missing(inner, takes_op),
            None => !takes_op,
        },
        Kind::Optional(_) => false,
        Kind::Either(options) => options.iter().all(binds),
        Kind::Op { inputs, skippable: true, .. } => inputs.first().is_some_and(binds),
        _ => term.children().iter().any(binds),
    }
}

/// Whether a term can match with no value or, if `op`, with no op of its own.
fn may_be_missing(term: &Term, op: bool) -> bool {
    match term.kind {
        Kind::Absent | Kind::Optional(_) => true,
        Kind::Op { skippable, .. } => skippable && op,
        _ => term.children().iter().any(|term| may_be_missing(term, op)),
    }
}
