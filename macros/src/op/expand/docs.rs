//! The documentation of the generated structs.

use proc_macro2::TokenStream;
use syn::{Attribute, Meta};

use super::{outside_name, struct_name};
use crate::mistakes::listed;
use crate::op::model::{Arity, Attr, Elem, Form, Kind, Op, Param, Port};
use crate::syntax::{doc_text, pretty};

fn written(op: &Op) -> impl Iterator<Item = &Attribute> + Clone {
    op.function.attributes.iter().filter(|a| a.path().is_ident("doc") && matches!(a.meta, Meta::NameValue(_)))
}

/// An expression for the function's documentation.
pub(super) fn text(op: &Op) -> TokenStream {
    let values = written(op).filter_map(|attribute| Some(&attribute.meta.require_name_value().ok()?.value));
    if values.clone().all(|value| matches!(value, syn::Expr::Lit(_))) {
        let text = doc_text(&op.function.attributes);
        code!(#text)
    } else {
        code!(::core::concat!(#(#values, "\n"),*).trim_ascii())
    }
}

/// The function's documentation, then the signature, the type table and the attributes.
pub(super) fn op(op: &Op) -> TokenStream {
    let (name, form) = (outside_name(op), op.header.form.noun());
    let summary = if written(op).next().is_none() { format!("The op `{name}`.\n") } else { String::new() };
    let since = op.header.since.first().map_or(1, |&(since, _)| since);
    let until = op.header.until.as_ref().map_or_else(String::new, |(until, _)| format!(" to {until}"));
    let mut text = format!("{summary}\n# Signature\n\n`{name}` is {form}, from opset {since}{until}.\n");

    let named = |what, param: &Param, port| port_row(op, what, &param.name(), port, &param.docs);
    let inputs = op.inputs().map(|(param, port)| named("input", param, port));
    let outputs = op.outputs().enumerate().map(|(number, (param, port))| match param {
        Some(param) => named("output", param, port),
        None => port_row(op, "output", &returned_name(op, number), port, ""),
    });
    let scratch = op.ports().filter(|(_, port)| port.kind == Kind::Scratch);
    let ports = inputs.chain(outputs).chain(scratch.map(|(param, port)| named("scratch", param, port)));
    text += &table(&["Tensor", "Role", "Type", "Shape", "Meaning"], ports);

    let types = op.type_params.iter().map(|param| {
        vec![format!("`{}`", param.name), listed(op.table(param).into_iter().map(|scalar| scalar.name()))]
    });
    text += &table(&["Type parameter", "Types"], types);

    let attributes = op.attrs().map(|(param, attr)| {
        let default = attr.default.as_ref().map(|default| format!("`{}`", pretty(default)));
        let default = default.unwrap_or_else(|| if attr.optional { "`None`" } else { "required" }.to_owned());
        vec![
            format!("`{}`", attr.outside_name(param)),
            format!("`{}`", pretty(&param.ty)),
            default,
            param.docs.clone(),
        ]
    });
    text += &table(&["Attribute", "Type", "Default", "Meaning"], attributes);

    // The space matches that of a doc comment, so that rustdoc removes the same indent from both.
    let lines = text.lines().map(|line| format!(" {line}"));
    let written = written(op);
    code!(#(#written)* #(#[doc = #lines])*)
}

pub(super) fn inplace(op: &Op) -> TokenStream {
    let effect = if op.header.form == Form::View { "aliases" } else { "overwrites" };
    let text = format!("The variant of [`{}`] that {effect} its input for certain.", struct_name(op));
    code!(#[doc = #text])
}

pub(super) fn field(param: &Param, attr: &Attr) -> String {
    if param.docs.is_empty() {
        format!("The attribute `{}`.", attr.outside_name(param))
    } else {
        param.docs.clone()
    }
}

/// The name of an output that has no parameter.
pub(super) fn returned_name(op: &Op, number: usize) -> String {
    if op.returned.len() == 1 { "output".to_owned() } else { format!("output_{number}") }
}

fn port_row(op: &Op, what: &str, name: &str, port: &Port, docs: &str) -> Vec<String> {
    let role = match port.arity {
        _ if port.saved => "saved for the gradient".to_owned(),
        Arity::Required => what.to_owned(),
        Arity::Optional => format!("optional {what}"),
        Arity::Variadic => format!("variadic {what}"),
    };
    let ty = match &port.elem {
        Elem::Param(position) => format!("`{}`", op.type_params[*position].name),
        Elem::Accumulator(position) => format!("`{}::Acc`", op.type_params[*position].name),
        Elem::Fixed(scalar) => format!("`{}`", scalar.name()),
        Elem::Host(value) => format!("`{value}`"),
        Elem::Any => "any".to_owned(),
    };
    let shape = port
        .contract
        .as_ref()
        .map_or_else(String::new, |contract| format!("`[{}]`", pretty(&contract.tokens)));
    vec![format!("`{name}`"), role, ty, shape, docs.to_owned()]
}

/// A Markdown table, or nothing if it has no rows.
fn table(heads: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| {
        let cells: Vec<_> = cells.iter().map(|cell| cell.replace('\n', " ").replace('|', "\\|")).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    let body: String = rows.map(line).collect();
    if body.is_empty() {
        body
    } else {
        format!("\n| {} |\n|{}\n{body}", heads.join(" | "), "---|".repeat(heads.len()))
    }
}
