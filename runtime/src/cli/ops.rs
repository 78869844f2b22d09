//! `opweave ops`.

use clap::Args;
use serde_json::json;

use super::print;
use crate::ir::listing::{form, gradient, signature, type_name, variants};
use crate::ir::{Arity, Entry, OpDefinition, Port, Registry, canonical_domain, written};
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
