//! A pattern as its author wrote it.

use proc_macro2::TokenStream;
use syn::{Expr, Ident, ItemFn, Path, Type};

pub(super) struct Pattern {
    /// With each part written out wherever its name is.
    pub term: Term,
    /// The names that `name = part` defines.
    pub parts: Vec<Ident>,
    pub priority: Option<Expr>,
    pub shared: bool,
    pub function: ItemFn,
    /// Those after the graph.
    pub params: Vec<Param>,
}

#[derive(Clone)]
pub(super) struct Term {
    pub kind: Kind,
    /// For pointing at.
    pub tokens: TokenStream,
}

#[derive(Clone)]
pub(super) enum Kind {
    /// `_`.
    Any,
    /// `None`.
    Absent,
    /// `..`.
    Rest,
    /// A literal, or `{ EXPRESSION }`.
    Number(TokenStream),
    /// `name`, or `name @ term`.
    Named(Ident, Option<Box<Term>>),
    /// `term?`.
    Optional(Box<Term>),
    /// `one | other`.
    Either(Vec<Term>),
    /// `Head(inputs)`, or if it may be skipped, `Head?(inputs)`.
    Op { head: Head, inputs: Vec<Term>, skippable: bool },
}

#[derive(Clone)]
pub(super) enum Head {
    Struct(Path),
    Elementwise,
    View,
}

pub(super) enum Param {
    /// `&mut Site`.
    Site,
    Bound(Box<Binding>),
}

pub(super) struct Binding {
    pub ident: Ident,
    pub optional: bool,
    /// Without the `Option`.
    pub ty: Type,
    pub takes: Takes,
}

/// What a parameter takes from the part of the graph that has its name.
pub(super) enum Takes {
    /// A value, or a constant's contents.
    Value,
    List,
    Operator,
    Struct(Ident),
}

impl Term {
    pub(super) fn children(&self) -> &[Term] {
        match &self.kind {
            Kind::Named(_, Some(term)) | Kind::Optional(term) => std::slice::from_ref(term),
            Kind::Either(terms) | Kind::Op { inputs: terms, .. } => terms,
            _ => &[],
        }
    }

    /// This term and all within it, in the order in which they are written.
    pub(super) fn walk(&self) -> Vec<&Term> {
        std::iter::once(self).chain(self.children().iter().flat_map(Term::walk)).collect()
    }

    /// The most ops on a path through it.
    pub(super) fn depth(&self) -> usize {
        let below = self.children().iter().map(Self::depth).max().unwrap_or(0);
        below + usize::from(matches!(self.kind, Kind::Op { .. }))
    }

    /// Each place where a name is written, with what follows its `@`.
    pub(super) fn names(&self) -> impl Iterator<Item = (&Ident, Option<&Term>)> {
        self.walk().into_iter().filter_map(|term| match &term.kind {
            Kind::Named(name, inner) => Some((name, inner.as_deref())),
            _ => None,
        })
    }

    /// Makes each bare `name` into `name @ part`.
    pub(super) fn define(&mut self, name: &Ident, part: &Term) {
        match &mut self.kind {
            Kind::Named(own, inner @ None) if own == name => *inner = Some(Box::new(part.clone())),
            Kind::Named(_, Some(term)) | Kind::Optional(term) => term.define(name, part),
            Kind::Either(terms) | Kind::Op { inputs: terms, .. } => {
                terms.iter_mut().for_each(|term| term.define(name, part))
            }
            _ => {}
        }
    }

    /// Whether it is `..`, with or without a name.
    pub(super) fn is_rest(&self) -> bool {
        match &self.kind {
            Kind::Named(_, Some(inner)) => matches!(inner.kind, Kind::Rest),
            kind => matches!(kind, Kind::Rest),
        }
    }
}
