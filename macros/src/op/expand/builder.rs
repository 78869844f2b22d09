//! `apply`, which adds a node, with the type table checked by the compiler.

use proc_macro2::TokenStream;
use quote::format_ident;
use syn::Ident;

use super::fields::field_name;
use super::{inplace_name, outside_name, struct_name};
use crate::mistakes::listed;
use crate::op::model::{Arity, Elem, Form, Op, Port};
use crate::op::types::{Bound, Scalar};

pub(super) fn builders(op: &Op) -> TokenStream {
    let tables = checked(op).map(|position| table_trait(op, position));
    let mut generics = table_generics(op);
    generics.extend(leader(op, &Elem::Any).map(|_| code!(Held)));

    let params = op.inputs().enumerate().map(|(number, (param, port))| {
        let (name, ty) = (field_name(param), operand_type(op, number, port));
        code!(#name: #ty)
    });
    let operands = op.inputs().map(|(param, port)| {
        let name = field_name(param);
        match port.arity {
            Arity::Required | Arity::Optional => code!(.one(#name)),
            Arity::Variadic => code!(.many(#name)),
        }
    });
    let results = op.shown_outputs().map(|(_, port)| result_type(op, port));
    let taken = op.shown_outputs().map(|(_, port)| match port.arity {
        Arity::Variadic => code!(outputs.rest()),
        Arity::Required | Arity::Optional => code!(outputs.one()?),
    });
    let (single, count_param, count) = output_count(op);
    let apply = code! {
        /// Adds a node to the graph, and returns its outputs.
        #[track_caller]
        #[allow(unused_parens)]
        pub fn apply<#(#generics),*>(
            &self,
            g: &mut __rt::Graph,
            #(#params,)*
            #count_param
        ) -> __rt::Result<(#(#results),*)> {
            let operands = <__rt::Operands as ::core::default::Default>::default() #(#operands)*;
            let mut outputs = operands.apply(g, __rt::operator(self), #single, #count)?;
            __rt::Ok((#(#taken),*))
        }
    };
    let names = [Some(struct_name(op)), inplace_name(op)].into_iter().flatten();
    code!(#(#tables)* #(impl #names { #apply })*)
}

/// The positions of the type parameters that a caller's inputs decide.
fn checked(op: &Op) -> impl Iterator<Item = usize> {
    (0..op.type_params.len()).filter(|&position| leader(op, &Elem::Param(position)).is_some())
}

/// Those type parameters, each bound by its table.
pub(super) fn table_generics(op: &Op) -> Vec<TokenStream> {
    let generic = |position: usize| {
        let (name, table) = (&op.type_params[position].name, table_name(op, position));
        let class = format_ident!("{name}Class");
        code!(#name: #table<#class>, #class)
    };
    checked(op).map(generic).collect()
}

/// The number of single outputs; and for a variadic one, the parameter that gives its count, and that count.
pub(super) fn output_count(op: &Op) -> (usize, TokenStream, TokenStream) {
    let single = op.shown_outputs().filter(|(_, port)| port.arity != Arity::Variadic).count();
    if single < op.shown_outputs().count() {
        (single, code!(count: usize), code!(count))
    } else {
        (single, code!(), code!(0))
    }
}

/// The input whose static type is taken as that of `elem`: the first that is always there.
fn leader(op: &Op, elem: &Elem) -> Option<usize> {
    op.inputs().position(|(_, port)| port.elem == *elem && port.arity != Arity::Optional)
}

/// The static type of what a port holds, if a caller can know it.
pub(super) fn static_type(op: &Op, elem: &Elem) -> Option<TokenStream> {
    match elem {
        Elem::Param(position) => {
            let name = &op.type_params[*position].name;
            leader(op, elem).map(|_| code!(#name))
        }
        Elem::Fixed(scalar) if *scalar != Scalar::STRING => Some(scalar.path()),
        _ => None,
    }
}

fn operand_type(op: &Op, number: usize, port: &Port) -> TokenStream {
    let leads = leader(op, &port.elem) == Some(number);
    let one = match (&port.elem, static_type(op, &port.elem)) {
        (_, known) if port.arity == Arity::Optional => {
            let held = known.unwrap_or(code!(__rt::Any));
            code!(impl __rt::OptionalOperand<#held>)
        }
        (Elem::Param(_), Some(held)) if leads => code!(__rt::Value<#held>),
        (Elem::Any, _) if leads => code!(__rt::Value<Held>),
        (_, Some(held)) => code!(impl __rt::Operand<#held>),
        (_, None) => code!(__rt::Value<impl ::core::marker::Sized>),
    };
    if port.arity == Arity::Variadic { code!(&[#one]) } else { one }
}

/// The static type of what an output holds. `held` gives that of the `Any` input with some number.
pub(super) fn result_element(op: &Op, port: &Port, held: impl Fn(usize) -> TokenStream) -> TokenStream {
    // An `Any` output has the type of the first `Any` input, unless `infer` or a subgraph decides.
    let untyped = || op.inputs().map(|(_, input)| input).filter(|input| input.elem == Elem::Any);
    let follows_input = port.elem == Elem::Any
        && op.header.infer.is_none()
        && op.header.form != Form::Composite
        && untyped().next().is_some_and(|first| {
            first.arity != Arity::Optional && (!port.kind.is_inplace() || std::ptr::eq(first, port))
        });
    match leader(op, &Elem::Any).filter(|_| follows_input) {
        Some(number) => held(number),
        None => static_type(op, &port.elem).unwrap_or(code!(__rt::Any)),
    }
}

fn result_type(op: &Op, port: &Port) -> TokenStream {
    let held = result_element(op, port, |_| code!(Held));
    match port.arity {
        Arity::Variadic => code!(__rt::Vec<__rt::Value<#held>>),
        Arity::Required | Arity::Optional => code!(__rt::Value<#held>),
    }
}

fn table_name(op: &Op, position: usize) -> Ident {
    format_ident!("{}Takes{}", struct_name(op), op.type_params[position].name)
}

/// A trait that the types in one table implement.
///
/// Whole classes are admitted by a blanket impl, so that generic callers pass. The trait's parameter keeps
/// those impls from overlapping, and is inferred because each type is admitted only once.
fn table_trait(op: &Op, position: usize) -> TokenStream {
    let (name, param) = (table_name(op, position), &op.type_params[position]);
    let table = op.table(param);
    let mut left: Vec<_> = table.iter().copied().filter(|&scalar| scalar != Scalar::STRING).collect();
    let mut impls = Vec::new();
    for class in [Bound::Element, Bound::Arith, Bound::Real, Bound::Int] {
        if class.types().all(|scalar| left.contains(&scalar)) {
            left.retain(|&scalar| !class.admits(scalar));
            let (bound, marker) = (format_ident!("{}", class.name()), format_ident!("{}Class", class.name()));
            impls.push(code!(impl<T: __rt::#bound> #name<__rt::#marker> for T {}));
        }
    }
    let singles = left.into_iter().map(Scalar::path).chain([code!(__rt::Any)]);
    impls.extend(singles.map(|single| code!(impl #name<__rt::Listed> for #single {})));

    let escaped = outside_name(op).replace('{', "{{").replace('}', "}}");
    let message = format!("{escaped} does not take `{{Self}}`");
    let note = format!("`{}` is one of {}", param.name, listed(table.iter().map(|scalar| scalar.name())));
    code! {
        #[diagnostic::on_unimplemented(message = #message, label = "not in the op's type table", note = #note)]
        pub trait #name<Class> {}
        #(#[diagnostic::do_not_recommend] #impls)*
    }
}
