//! From a valid pattern to code: its function, and a static that describes it to the runtime.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::Ident;
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use super::model::{Head, Kind, Param, Term};
use super::validate::{Valid, bindings, same};
use crate::syntax::pretty;

struct Expander<'a> {
    /// A name's position is its number at run time.
    names: Vec<&'a Ident>,
    /// An alias and a check for each op, so that a wrong path is one error.
    items: Vec<TokenStream>,
}

pub(super) fn pattern(pattern: &Valid) -> TokenStream {
    let mut expander = Expander { names: Vec::new(), items: Vec::new() };
    for (name, _) in pattern.term.names() {
        if !expander.names.iter().any(|earlier| same(earlier, name)) {
            expander.names.push(name);
        }
    }
    let term = expander.term(&pattern.term);
    let demands = expander.names.iter().map(|name| {
        match bindings(pattern).find(|binding| same(&binding.ident, name)) {
            Some(binding) => {
                let ty = &binding.ty;
                quote_spanned!(ty.span()=> __rt::demand::<#ty>())
            }
            None => quote!(__rt::Demand::Nothing),
        }
    });
    let [graph, site, bound] = ["graph", "site", "bound"].map(|name| Ident::new(name, Span::mixed_site()));
    let arguments = pattern.params.iter().map(|param| {
        let Param::Bound(binding) = param else { return quote!(#site) };
        let (number, ty) = (expander.number(&binding.ident), &binding.ty);
        let take = format_ident!("{}", if binding.optional { "optional" } else { "required" });
        quote_spanned!(ty.span()=> #bound[#number].#take::<#ty>()?)
    });
    let (function, ident, items) = (&pattern.function, &pattern.function.sig.ident, &expander.items);
    let (name, shared, depth) = (ident.unraw().to_string(), pattern.shared, pattern.term.depth());
    let priority = pattern.priority.as_ref().map_or(quote!(0), |priority| quote!(#priority));
    quote! {
        #[allow(clippy::too_many_arguments, clippy::unnecessary_wraps)]
        #function
        #[allow(unused_variables, unused_imports, clippy::all, clippy::pedantic)]
        const _: () = {
            use ::opweave::__pattern as __rt;
            use __rt::Undeclared as _;
            #(#items)*
            static __PATTERN: __rt::Pattern = __rt::Pattern {
                name: #name,
                module: ::core::module_path!(),
                priority: #priority,
                shared: #shared,
                term: #term,
                depth: #depth,
                demands: &[#(#demands),*],
                rewrite: |#graph, #site, #bound| __rt::erased(#ident(#graph, #(#arguments),*)),
            };
            ::opweave::inventory::submit!(__rt::Registered(&__PATTERN));
        };
    }
}

impl Expander<'_> {
    fn number(&self, name: &Ident) -> usize {
        self.names.iter().take_while(|other| !same(other, name)).count()
    }

    fn term(&mut self, term: &Term) -> TokenStream {
        let children: Vec<_> = term.children().iter().map(|child| self.term(child)).collect();
        match &term.kind {
            Kind::Any => quote!(__rt::Term::Any),
            Kind::Absent => quote!(__rt::Term::Absent),
            Kind::Rest => quote!(__rt::Term::Rest),
            Kind::Number(number) => quote!(__rt::Term::Number(#number)),
            Kind::Named(name, _) => {
                let (number, inner) =
                    (self.number(name), children.first().cloned().unwrap_or(quote!(__rt::Term::Present)));
                quote!(__rt::Term::Named(#number, &#inner))
            }
            Kind::Optional(_) => quote!(__rt::Term::Either(&[#(#children,)* __rt::Term::Absent])),
            Kind::Either(_) => quote!(__rt::Term::Either(&[#(#children),*])),
            Kind::Op { head, inputs, skippable } => {
                let head = self.head(head, inputs);
                quote!(__rt::Term::Op { head: #head, inputs: &[#(#children),*], skippable: #skippable })
            }
        }
    }

    fn head(&mut self, head: &Head, inputs: &[Term]) -> TokenStream {
        let path = match head {
            Head::Struct(path) => path,
            Head::Elementwise => return quote!(__rt::Head::Form(__rt::Form::Elementwise)),
            Head::View => return quote!(__rt::Head::Form(__rt::Form::View)),
        };
        let (span, name) = (path.span(), pretty(path));
        let [alias, head] =
            ["__Op", "__HEAD"].map(|stem| format_ident!("{stem}{}", self.items.len(), span = span));
        let open = inputs.last().is_some_and(Term::is_rest);
        let count = inputs.len() - usize::from(open);
        let too_many = format!(
            "`{name}` has fewer inputs than the {count} written here\nhelp: attributes are not written; name the op, as in `op @ {name}(..)`, to read them"
        );
        let too_few = format!(
            "`{name}` needs more inputs than the {count} written here\nhelp: write `_` for an input that does not matter, or end with `..`"
        );
        self.items.push(quote_spanned! {span=>
            type #alias = #path;
            const #head: __rt::Head = {
                ::core::assert!(__rt::has_room(#alias::__DEFINITION, #count), #too_many);
                ::core::assert!(#open || __rt::is_enough(#alias::__DEFINITION, #count), #too_few);
                __rt::head::<#alias>().declared_as(#alias::__DEFINITION)
            };
        });
        quote!(#head)
    }
}
