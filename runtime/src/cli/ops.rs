//! `opweave ops`.

use clap::Args;
use serde_json::json;

use super::print;
use crate::ir::{
    Arity, Entry, Form, Gradient, OpDefinition, Port, PortKind, PortType, Registry, canonical_domain, written,
};
use crate::onnxruntime::selection::{crate_of, exported, is_standard};
use crate::{Result, error};

#[derive(Args)]
pub(super) struct Ops {
    /// The op to describe, as Name or domain.Name
    name: Option<String>,
    /// Print a JSON list, with an entry for each version
    #[arg(long, group = "form")]
    json: bool,
    /// Print the whole reference in Markdown
    #[arg(long, group = "form")]
    markdown: bool,
    /// List each op's crate, and whether it can be exported to onnxruntime or why not
    #[arg(long, group = "form")]
    onnxruntime: bool,
}

impl Ops {
    pub(super) fn execute(self) -> Result<()> {
        let public = || {
            Registry::global().map(|registry| registry.entries().filter(|entry| !entry.definition.private))
        };
        let mut entries: Vec<_> = public()?.collect();
        if let Some(name) = &self.name {
            let plain = name.strip_suffix("Inplace").unwrap_or(name);
            entries.retain(|entry| {
                [name, plain]
                    .iter()
                    .any(|name| entry.definition.name == *name || full_name(entry.definition) == *name)
            });
            if entries.is_empty() {
                let error = error!(Registry: "there is no op `{name}`").with_help("`opweave ops` lists them");
                return Err(error.suggest(name, public()?.map(|entry| entry.definition.name)));
            }
        }
        if self.onnxruntime && self.name.is_none() {
            entries.retain(|entry| !is_standard(entry.definition));
        }
        if self.json {
            return print(format_args!("{:#}\n", entries.iter().map(as_json).collect::<serde_json::Value>()));
        }
        let by_name = entries.chunk_by(|one, other| full_name(one.definition) == full_name(other.definition));
        let show = if self.markdown {
            markdown
        } else if self.onnxruntime {
            export_line
        } else if self.name.is_some() {
            description
        } else {
            line
        };
        print(by_name.map(show).collect::<String>())
    }
}

fn full_name(definition: &OpDefinition) -> String {
    format!("{}.{}", canonical_domain(definition.domain), definition.name)
}

fn variants(definition: &OpDefinition) -> Vec<String> {
    definition.inplace.iter().take(1).map(|_| format!("{}Inplace", definition.name)).collect()
}

fn form(definition: &OpDefinition) -> String {
    format!("{:?}", definition.form).to_lowercase()
}

fn gradient(definition: &OpDefinition) -> &'static str {
    match (definition.gradient, definition.form) {
        (Gradient::Auto, _) => "derived",
        (Gradient::Custom, _) => "written",
        (Gradient::Zero, _) => "zero",
        (_, Form::Composite | Form::Intrinsic) => "that of its parts",
        _ => "none",
    }
}

fn type_name(definition: &OpDefinition, port: &Port) -> &'static str {
    match port.ty {
        PortType::Parameter(index) => definition.types.get(index).map_or("?", |parameter| parameter.name),
        PortType::Fixed(dtype) => dtype.rust_name(),
        PortType::Any => "Any",
    }
}

fn as_json(entry: &Entry) -> serde_json::Value {
    let definition = entry.definition;
    let port = |port: &Port| {
        let (optional, variadic) = (port.arity == Arity::Optional, port.arity == Arity::Variadic);
        json!({ "name": port.name, "type": type_name(definition, port), "optional": optional, "variadic": variadic, "shape": port.shape.map(written) })
    };
    let attributes = definition.attributes.iter().map(|attribute| {
        let default = attribute.default.and_then(|default| default()).map(|value| format!("{value:?}"));
        json!({ "name": attribute.name, "type": attribute.kind.to_string(), "required": attribute.required, "default": default })
    });
    let types = definition.types.iter().map(|parameter| {
        (parameter.name.to_owned(), parameter.allowed.iter().map(ToString::to_string).collect())
    });
    json!({
        "domain": canonical_domain(definition.domain),
        "name": definition.name,
        "since": entry.since,
        "until": definition.until,
        "form": form(definition),
        "inputs": definition.inputs.iter().map(port).collect::<Vec<_>>(),
        "outputs": definition.outputs.iter().map(port).collect::<Vec<_>>(),
        "attributes": attributes.collect::<Vec<_>>(),
        "types": types.collect::<serde_json::Map<_, _>>(),
        "inplace": variants(definition),
        "gradient": gradient(definition),
        "doc": definition.doc,
    })
}

/// One line for all the versions of an op.
fn line(versions: &[Entry]) -> String {
    let newest = versions[versions.len() - 1].definition;
    let summary =
        newest.doc.split("\n\n").next().unwrap_or("").split_whitespace().collect::<Vec<_>>().join(" ");
    format!("{:40} {summary}\n", full_name(newest))
}

fn export_line(versions: &[Entry]) -> String {
    let newest = versions[versions.len() - 1].definition;
    format!("{:40} {:16} {}\n", full_name(newest), crate_of(newest.module), export_verdict(versions))
}

/// Whether an op can go to onnxruntime, and what stays behind.
fn export_verdict(versions: &[Entry]) -> String {
    match exported(versions) {
        Ok(entry) if entry.since == versions[0].since => format!("yes, from opset {}", entry.since),
        Ok(entry) => format!("yes, from opset {}; not before, as onnxruntime takes one version", entry.since),
        Err(reason) => format!("no: {reason}"),
    }
}

/// Each declaration of an op once, newest first.
fn declarations(versions: &[Entry]) -> impl Iterator<Item = &'static OpDefinition> {
    versions
        .chunk_by(|one, other| std::ptr::eq(one.definition, other.definition))
        .rev()
        .map(|same| same[0].definition)
}

fn description(versions: &[Entry]) -> String {
    let describe = |definition| {
        format!("{}\n\n{}\n\n{}\n", full_name(definition), definition.doc.trim(), signature(definition))
    };
    let described: String = declarations(versions).map(describe).collect();
    format!("{described}Exported to onnxruntime: {}\n", export_verdict(versions))
}

fn markdown(versions: &[Entry]) -> String {
    let describe = |definition: &OpDefinition| {
        format!("{}\n\n```text\n{}```\n\n", definition.doc.trim(), signature(definition))
    };
    format!(
        "## {}\n\n{}",
        full_name(versions[0].definition),
        declarations(versions).map(describe).collect::<String>()
    )
}

/// The ports, attributes, types and variants, as a table.
fn signature(definition: &OpDefinition) -> String {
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
    rows.push(("gradient", gradient(definition).to_owned(), ""));
    let row = |(heading, text, doc): (&str, String, &str)| {
        let doc = doc.lines().map(|line| format!("{:14}{}\n", "", line.trim())).collect::<String>();
        format!("  {heading:10}{text}\n{doc}")
    };
    rows.into_iter().map(row).collect()
}
