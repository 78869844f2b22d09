//! The composite that `same_as` names. A macro sees one item, so constant evaluation compares the two ops.

use proc_macro2::{Span, TokenStream};
use quote::quote_spanned;
use syn::spanned::Spanned;

use crate::op::model::Op;
use crate::syntax::pretty;

/// A condition on `kernel` and `formula`, and the mistake that is reported if it does not hold.
struct Check {
    span: Span,
    condition: TokenStream,
    message: String,
    help: &'static str,
}

/// The constant `__FORMULA`, and the checks of it. They are one constant, so only the first failure is reported.
pub(super) fn checked(op: &Op) -> TokenStream {
    let Some(path) = &op.header.same_as else { return TokenStream::new() };
    let formula =
        quote_spanned!(path.span()=> __rt::formula::of_formula::<__Formula>(__Formula::__DEFINITION));
    let assertions = checks(op, &pretty(path), path.span()).into_iter().map(|check| {
        let Check { span, condition, message, help } = check;
        let text = format!("{message}\nhelp: {help}");
        quote_spanned!(span=> ::core::assert!(#condition, "{}", #text);)
    });
    code! {
        #[allow(unused_imports)]
        use ::opweave::__pattern::Undeclared as _;
        type __Formula = #path;
        const __FORMULA: __rt::Option<&__rt::OpDefinition> = #formula;
        const _: () = {
            let pair = __rt::formula::Pair::new(&__DEFINITION, __FORMULA);
            #(#assertions)*
        };
    }
}

fn checks(op: &Op, formula: &str, key: Span) -> Vec<Check> {
    let mut checks = Vec::new();
    let mut add = |span, condition, message, help| checks.push(Check { span, condition, message, help });
    add(
        key,
        code!(pair.is_composite()),
        format!("`{formula}` is not a composite"),
        "declare a composite that applies it, and name that",
    );
    let inputs: Vec<_> = op.inputs().map(|(param, _)| param).collect();
    let outputs: Vec<_> = op.shown_outputs().filter_map(|(param, _)| param).collect();
    for (what, ports, params) in [("input", code!(inputs), inputs), ("output", code!(outputs), outputs)] {
        for (index, param) in params.iter().enumerate() {
            let (span, name) = (param.ident.span(), param.name());
            add(
                span,
                code!(pair.#ports().has_place(#index)),
                format!("`{formula}` has no {what} for `{name}`"),
                "tensors go across by position; give both ops the same, in the same order",
            );
            add(
                span,
                code!(pair.#ports().arities_agree(#index)),
                format!("`{name}` is optional or variadic, but not in both this op and `{formula}`"),
                "declare it alike in both",
            );
            add(
                span,
                code!(pair.#ports().types_agree(#index)),
                format!("`{name}` can hold a type that `{formula}` does not allow there"),
                "widen the composite's types, or narrow the kernel's",
            );
        }
        add(
            key,
            code!(pair.#ports().rest_is_optional()),
            format!("`{formula}` has a required {what} that this op lacks"),
            "give both ops the same, or make the composite's optional",
        );
    }
    for (index, (param, attr)) in op.attrs().enumerate() {
        let (span, name) = (param.ident.span(), attr.outside_name(param));
        add(
            span,
            code!(pair.has_attribute(#index)),
            format!("`{formula}` has no attribute `{name}`"),
            "attributes go across by name; declare it in the composite too",
        );
        add(
            span,
            code!(pair.attributes_agree(#index)),
            format!("the attribute `{name}` has another type in `{formula}`"),
            "declare it alike in both",
        );
    }
    add(
        key,
        code!(pair.other_attributes_are_optional()),
        format!("`{formula}` has a required attribute that this op lacks"),
        "attributes go across by name; declare it here too, or give it a default there",
    );
    checks
}
