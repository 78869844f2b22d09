//! An op's declaration in words, for the front ends to show.

use crate::ir::{Arity, Form, Gradient, OpDefinition, Port, PortKind, PortType, written};

pub(crate) fn variants(definition: &OpDefinition) -> Vec<String> {
    definition.inplace.iter().take(1).map(|_| format!("{}Inplace", definition.name)).collect()
}

pub(crate) fn form(definition: &OpDefinition) -> String {
    format!("{:?}", definition.form).to_lowercase()
}

pub(crate) fn gradient(definition: &OpDefinition) -> &'static str {
    match (definition.gradient, definition.form) {
        (Gradient::Auto, _) => "derived",
        (Gradient::Custom, _) => "written",
        (Gradient::SameAs, _) => "that of its formula",
        (Gradient::Zero, _) => "zero",
        (_, Form::Composite | Form::Intrinsic) => "that of its parts",
        _ => "none",
    }
}

pub(crate) fn type_name(definition: &OpDefinition, port: &Port) -> String {
    let name = |index: usize| definition.types.get(index).map_or("?", |parameter| parameter.name);
    match port.ty {
        PortType::Parameter(index) => name(index).to_owned(),
        PortType::Accumulator(index) => format!("{}::Acc", name(index)),
        PortType::Fixed(dtype) => dtype.rust_name().to_owned(),
        PortType::Any => "Any".to_owned(),
    }
}

/// The ports, attributes, types and variants, as a table.
pub(crate) fn signature(definition: &OpDefinition) -> String {
    let port = |heading: &'static str| {
        move |port: &Port| {
            let kind = if matches!(port.kind, PortKind::In | PortKind::Out) {
                String::new()
            } else {
                format!(", {:?}", port.kind)
            };
            let arity = if port.arity == Arity::Required {
                String::new()
            } else {
                format!(", {:?}", port.arity).to_lowercase()
            };
            let shape = port.shape.map(written).unwrap_or_default();
            (heading, format!("{}: {}{shape}{kind}{arity}", port.name, type_name(definition, port)), port.doc)
        }
    };
    let until = definition.until.map(|last| format!(", until {last}")).unwrap_or_default();
    let since = definition.since.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
    let mut rows = vec![("opsets", since + &until, ""), ("form", form(definition), "")];
    rows.extend(
        definition.inputs.iter().map(port("input")).chain(definition.outputs.iter().map(port("output"))),
    );
    rows.extend(definition.attributes.iter().map(|attribute| {
        let default =
            attribute.default.and_then(|default| default()).map(|value| format!(", default {value:?}"));
        let need = default
            .unwrap_or_else(|| if attribute.required { ", required" } else { ", optional" }.to_owned());
        ("attribute", format!("{}: {}{need}", attribute.name, attribute.kind), attribute.doc)
    }));
    rows.extend(definition.types.iter().map(|parameter| {
        let allowed = parameter.allowed.iter().map(|dtype| dtype.rust_name()).collect::<Vec<_>>();
        ("type", format!("{}: {}", parameter.name, allowed.join(", ")), "")
    }));
    rows.extend(variants(definition).into_iter().map(|variant| ("variant", variant, "")));
    let formula = definition.same_as.filter(|formula| !formula.private);
    rows.extend(formula.map(|formula| ("same as", formula.name.to_owned(), "")));
    rows.push(("gradient", gradient(definition).to_owned(), ""));
    let row = |(heading, text, doc): (&str, String, &str)| {
        let doc = doc.lines().map(|line| format!("{:14}{}\n", "", line.trim())).collect::<String>();
        format!("  {heading:10}{text}\n{doc}")
    };
    rows.into_iter().map(row).collect()
}
