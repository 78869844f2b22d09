//! `of`, which applies the op to expressions in a formula.
//!
//! No macro can name the type of an expression, which is in another crate. So `of` takes it from its first required
//! input, as `AnExpr`, and names the others as `AnExpr::Of<T>`.

use proc_macro2::TokenStream;
use quote::format_ident;

use super::builder::{output_count, result_element, static_type, table_generics};
use super::fields::field_name;
use super::struct_name;
use crate::op::model::{Arity, Op};

pub(super) fn method(op: &Op) -> TokenStream {
    let first = op.inputs().position(|(_, port)| port.arity != Arity::Optional);
    let mut generics = table_generics(op);
    let mut own_element = None;
    let mut params = Vec::new();
    let mut operands = Vec::new();
    for (number, (param, port)) in op.inputs().enumerate() {
        let element = match static_type(op, &port.elem) {
            Some(known) => known,
            // Otherwise a bare `None` would have no type.
            None if port.arity == Arity::Optional => code!(__rt::Any),
            None => {
                let free = format_ident!("Held{number}");
                generics.push(code!(#free));
                code!(#free)
            }
        };
        let mut ty = code!(AnExpr::Of<#element>);
        if first == Some(number) {
            own_element = Some(code!(<Element = #element>));
            ty = code!(AnExpr);
        }
        let name = field_name(param);
        let (ty, operand) = match port.arity {
            Arity::Required => (ty, code!(.one(#name))),
            Arity::Optional => (code!(__rt::Option<#ty>), code!(.optional(#name))),
            Arity::Variadic => (code!(&[#ty]), code!(.many(#name))),
        };
        params.push(code!(#name: #ty));
        operands.push(operand);
    }

    let held = |number: usize| {
        let name = format_ident!("Held{number}");
        code!(#name)
    };
    let mut results = Vec::new();
    let mut taken = Vec::new();
    for (_, port) in op.shown_outputs() {
        let element = result_element(op, port, held);
        if port.arity == Arity::Variadic {
            results.push(code!(__rt::Vec<AnExpr::Of<#element>>));
            taken.push(code!(outputs.many(count)));
        } else {
            results.push(code!(AnExpr::Of<#element>));
            taken.push(code!(outputs.one()));
        }
    }
    let (single, count_param, count) = output_count(op);
    let name = struct_name(op);
    code! {
        impl #name {
            /// Applies the op to expressions, in a formula.
            #[track_caller]
            #[allow(unused_parens)]
            pub fn of<AnExpr: __rt::Expression #own_element, #(#generics),*>(
                &self,
                #(#params,)*
                #count_param
            ) -> (#(#results),*) {
                let operands = <__rt::Expressions as ::core::default::Default>::default() #(#operands)*;
                let mut outputs = operands.apply::<AnExpr>(__rt::operator(self), #single, #count);
                (#(#taken),*)
            }
        }
    }
}
