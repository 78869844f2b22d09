//! The return type, which declares the outputs of every form but a kernel or an intrinsic.

use quote::ToTokens;
use syn::{ReturnType, Signature, Type};

use super::param::Scope;
use crate::mistakes::mistake;
use crate::op::model::{Arity, Elem, Form, Kind, Port};
use crate::syntax::{is_named, path_type, peel, wrapped};

/// The outputs that it declares, and whether it is a `Result`.
pub(super) fn parse(signature: &Signature, scope: Scope<'_>) -> syn::Result<(Vec<Port>, bool)> {
    let unit = syn::parse_quote!(());
    let (whole, place) = match &signature.output {
        ReturnType::Default => (&unit, signature.ident.to_token_stream()),
        ReturnType::Type(_, ty) => (&**ty, ty.to_token_stream()),
    };
    let success = wrapped(whole, "Result");
    let ty = peel(success.unwrap_or(whole));
    let is_unit = matches!(ty, Type::Tuple(tuple) if tuple.elems.is_empty());
    let refuse = |what, help| Err(mistake(&place, format!("{} returns {what}", scope.form.noun()), help));
    let output = |elem, arity| Port::new(Kind::Out, elem, arity);

    let outputs = match scope.form {
        Form::Kernel | Form::Intrinsic if is_unit => Vec::new(),
        Form::Kernel | Form::Intrinsic => {
            // Scalars in and out are reported at the parameters, as a missing `elementwise`.
            let takes_scalars = signature.inputs.iter().any(|input| match input {
                syn::FnArg::Typed(input) => matches!(scope.elem(&input.ty), Ok(Elem::Param(_))),
                syn::FnArg::Receiver(_) => false,
            });
            // So are expressions, as a missing `composite`.
            if !takes_scalars && !is_named(ty, "Expr") {
                return refuse("nothing, or `Result<()>`", "write results to a parameter: `mut y: Out<T>`");
            }
            Vec::new()
        }
        Form::Elementwise if success.is_some() => {
            return refuse("a plain scalar", "it cannot fail; to refuse some values, write a kernel");
        }
        Form::Elementwise if matches!(ty, Type::Tuple(_)) => {
            return refuse("one scalar", "write `-> T`; for any other number of outputs, write a kernel");
        }
        Form::Elementwise => vec![output(scope.elem(ty)?, Arity::Required)],
        Form::View => match wrapped(ty, "Vec") {
            Some(item) if is_named(item, "Layout") => vec![output(Elem::Any, Arity::Variadic)],
            None if is_named(ty, "Layout") => vec![output(Elem::Any, Arity::Required)],
            _ => return refuse("`Result<Layout>`", "for several outputs, return `Result<Vec<Layout>>`"),
        },
        Form::Composite => {
            let items = match ty {
                Type::Tuple(tuple) => tuple.elems.iter().collect(),
                one => vec![one],
            };
            let help = "return `Expr<T>`, or with a graph parameter `Result<Value<T>>`; or a tuple or a `Vec` of them";
            let mut outputs = Vec::new();
            for item in items {
                let (arity, value) = match (wrapped(item, "Option"), wrapped(item, "Vec")) {
                    (Some(value), _) => (Arity::Optional, value),
                    (_, Some(value)) => (Arity::Variadic, value),
                    _ => (Arity::Required, item),
                };
                let named = path_type(value).filter(|(name, _)| *name == "Value" || *name == "Expr");
                let Some((name, arguments)) = named else {
                    return Err(mistake(value, "a composite returns values of its graph", help));
                };
                let expression = (name == "Expr").then(|| Box::new(value.clone()));
                outputs.push(Port {
                    expression,
                    ..output(scope.port_elem(Kind::Value, name, &arguments)?, arity)
                });
            }
            if outputs.is_empty() {
                return refuse("values of its graph", help);
            }
            outputs
        }
    };
    Ok((outputs, success.is_some()))
}
