//! Repairs the signature of a broken op, so that the compiler does not report its mistakes a second time.

use syn::{FnArg, ReturnType, Signature, Type, TypeParamBound, parse_quote};

use super::param::Scope;
use super::{is_for_compiler, returns, type_params};
use crate::mistakes::{Mistakes, nearest};
use crate::op::model::Form;
use crate::op::types::Bound;

/// Removes the marks, and puts `broken` for each type that makes sense in no form.
pub(in crate::op) fn mend(signature: &mut Signature, broken: &Type) {
    let type_params = type_params(&signature.generics, &mut Mistakes::default());
    let scopes = [Form::Kernel, Form::Elementwise, Form::View, Form::Composite]
        .map(|form| Scope { form, type_params: &type_params });

    if scopes.iter().all(|&scope| returns::parse(signature, scope).is_err()) {
        signature.output = ReturnType::Type(Default::default(), Box::new(broken.clone()));
    }
    signature.variadic = None;
    let inputs = std::mem::take(&mut signature.inputs).into_iter().filter_map(|input| {
        let makes_sense = scopes.iter().any(|scope| scope.param(&input).is_ok());
        let FnArg::Typed(mut input) = input else { return None };
        input.attrs.retain(is_for_compiler);
        if !makes_sense {
            *input.ty = broken.clone();
        }
        Some(FnArg::Typed(input))
    });
    signature.inputs = inputs.collect();

    for (param, parsed) in signature.generics.type_params_mut().zip(&type_params) {
        let has = |wanted| parsed.bounds.iter().any(|&(bound, _)| bound == wanted);
        if has(Bound::Int) && has(Bound::Float) {
            param.bounds = parse_quote!(::opweave::__private::Float);
        }
        for bound in &mut param.bounds {
            if let TypeParamBound::Trait(bound) = bound
                && let Some(name) = bound.path.get_ident().filter(|name| Bound::named(name).is_none())
                && let Some(near) = nearest(name, Bound::ALL.map(Bound::name))
            {
                let near = quote::format_ident!("{near}");
                bound.path = parse_quote!(::opweave::__private::#near);
            }
        }
        param.bounds.push(parse_quote!(::opweave::__private::Element));
    }
}
