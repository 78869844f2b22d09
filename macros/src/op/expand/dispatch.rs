//! From the data types of a call to the instantiation of a generic function.

use proc_macro2::TokenStream;
use quote::quote_spanned;
use syn::spanned::Spanned;
use syn::{Generics, Ident, parse_quote};

use super::struct_name;
use crate::op::model::{Op, TypeParam};
use crate::op::types::Scalar;

/// Every way to pick one type from each list.
pub(super) fn combinations(lists: &[Vec<Scalar>]) -> Vec<Vec<Scalar>> {
    lists.iter().fold(vec![Vec::new()], |heads, list| {
        heads
            .iter()
            .flat_map(|head| list.iter().map(move |&last| [head.as_slice(), &[last]].concat()))
            .collect()
    })
}

/// The pattern that matches a call's `types()`.
pub(super) fn pattern(types: &[Scalar]) -> TokenStream {
    let types = types.iter().map(|scalar| scalar.data_type());
    code!([#(#types),*])
}

/// The type arguments. One that fails a bound of the author's own is reported where the table lists it.
pub(super) fn arguments(op: &Op, types: &[Scalar]) -> Vec<TokenStream> {
    let argument = |(param, &scalar): (&TypeParam, &Scalar)| {
        let mut listed = op.header.table(&param.name).into_iter().flat_map(|table| &table.types);
        match listed.find(|(listed, _)| listed.compiled_as(op.header.form) == scalar) {
            Some((_, written)) => {
                let name = Ident::new(scalar.name(), written.span());
                quote_spanned!(written.span()=> __rt::types::#name)
            }
            None => scalar.path(),
        }
    };
    op.type_params.iter().zip(types).map(argument).collect()
}

/// The function's generics, with one more bound on each type parameter.
pub(super) fn generics(op: &Op, bound: impl Fn(usize) -> TokenStream) -> Generics {
    let mut generics = op.function.signature.generics.clone();
    for (position, param) in op.type_params.iter().enumerate() {
        let (name, bound) = (&param.name, bound(position));
        generics.make_where_clause().predicates.push(parse_quote!(#name: #bound));
    }
    generics
}

/// The author's function, with the type parameters passed on.
pub(super) fn callee(op: &Op) -> TokenStream {
    let (function, params) = (&op.function.signature.ident, op.type_params.iter().map(|param| &param.name));
    code!(#function::<#(#params),*>)
}

/// A method of `Op`, apart from its body.
pub(super) struct Method {
    pub name: TokenStream,
    /// The name and type of each parameter after `self`.
    pub params: Vec<[TokenStream; 2]>,
    /// What its `Result` holds.
    pub result: TokenStream,
}

impl Method {
    /// The method, handing over by the types in its parameter `frame` to a generic function with this body.
    /// In that, `op` stands for `self`.
    pub(super) fn by_types(self, op: &Op, body: TokenStream) -> TokenStream {
        let Self { name, params, result } = self;
        let (names, types): (Vec<_>, Vec<_>) = params.into_iter().map(|[name, ty]| (name, ty)).unzip();
        let generics = generics(op, |_| code!(__rt::Element));
        let (type_params, _, where_clause) = generics.split_for_impl();
        let arms = combinations(&op.compiled_types()).into_iter().map(|types| {
            let (pattern, arguments) = (pattern(&types), arguments(op, &types));
            code!(#pattern => __typed::<#(#arguments),*>(self, #(#names),*),)
        });
        let owner = struct_name(op);
        code! {
            fn #name(&self, #(#names: #types),*) -> __rt::Result<#result> {
                fn __typed #type_params (op: &#owner, #(#names: #types),*) -> __rt::Result<#result> #where_clause {
                    #body
                }
                match frame.types() {
                    #(#arms)*
                    _ => __rt::Err(frame.unsupported_types()),
                }
            }
        }
    }

    /// The method, calling a hook. It goes through a function pointer, so that a wrong signature is one
    /// error that shows the right one.
    pub(super) fn by_hook(self, op: &Op, hook: &syn::Path) -> TokenStream {
        let Self { name, params, result } = self;
        let (names, types): (Vec<_>, Vec<_>) = params.into_iter().map(|[name, ty]| (name, ty)).unzip();
        let owner = struct_name(op);
        code! {
            fn #name(&self, #(#names: #types),*) -> __rt::Result<#result> {
                let hook: fn(&#owner, #(#types),*) -> __rt::Result<#result> = #hook;
                hook(self, #(#names),*)
            }
        }
    }
}
