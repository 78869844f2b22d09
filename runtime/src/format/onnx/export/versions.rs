//! The versions of its op at which a node can be written as it is.

use std::ops::RangeInclusive;

use super::draft::Draft;
use super::schemas::{Operands, Schema, Standards};
use super::{bodies, calls};
use crate::error::guard;
use crate::ir::{
    Arity, AttrDefinition, AttrValue, Entry, Node, ONNX_DOMAIN, OpDefinition, Opsets, Registry, ValueId,
    canonical_domain,
};
use crate::tensor::DataType;
use crate::{Error, Result, bail, ensure, error};

/// From here on, axes and indices may be negative.
const NEGATIVE_AXES: u32 = 11;

/// What a model must keep to.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    /// The newest opset of the standard domain.
    pub ceiling: u32,
    /// Whether every node must keep to the standard. Otherwise one may stay as the model that it came from had it.
    pub is_strict: bool,
}

/// The versions that serve a node.
pub(super) struct Versions {
    /// The opsets of each, in ascending order.
    pub spans: Vec<RangeInclusive<u32>>,
    /// Why the newest version that does not serve does not.
    pub objection: Option<Error>,
}

impl Versions {
    pub fn of(draft: &Draft, node: &Node, rules: Rules) -> Result<Self> {
        let definition = node.definition();
        let entries = Registry::global()?.versions(definition.domain, definition.name);
        if !entries.iter().any(|entry| std::ptr::eq(entry.definition, definition)) {
            let error = error!(Registry: "its op is not registered, so no model could refer to it");
            return Err(error.with_help("submit a `Registration` of its definition"));
        }
        let opsets = match guard(|| node.op.opsets(&draft.graph, &draft.exported(node)))? {
            _ if calls::can_inline(node) => Opsets::Never,
            // Another op in its place would not make its write.
            Opsets::Never if node.op.is_inplace() => Opsets::Own,
            opsets => opsets,
        };
        let mut versions = Self { spans: Vec::new(), objection: None };
        for (index, &entry) in entries.iter().enumerate() {
            let next = entries.get(index + 1).map_or(u32::MAX, |next| next.since - 1);
            let span = entry.since..=next.min(entry.definition.until.unwrap_or(u32::MAX));
            let is_own = std::ptr::eq(entry.definition, definition);
            if !rules.is_strict && imported_version(node) == Some(entry.since) {
                versions.spans.push(span);
                continue;
            }
            let allowed = match &opsets {
                Opsets::Own if is_own => &span,
                Opsets::Within(range) if is_own => range,
                Opsets::All => &span,
                _ => continue,
            };
            let first = entry.since.max(*allowed.start()).max(oldest_trusted(node, rules));
            let last = *span.end().min(allowed.end());
            if first > last {
                continue;
            }
            match check(draft, node, entry, rules) {
                Ok(()) => versions.spans.push(first..=last),
                Err(objection) => versions.objection = Some(objection),
            }
        }
        Ok(versions)
    }

    /// The oldest opset that serves, from this one on.
    pub fn first_from(&self, opset: u32) -> Option<u32> {
        self.spans.iter().find(|span| *span.end() >= opset).map(|span| opset.max(*span.start()))
    }
}

/// The version that a node had in the model that it came from.
pub(super) fn imported_version(node: &Node) -> Option<u32> {
    let entry = node.label.imported?;
    std::ptr::eq(entry.definition, node.definition()).then_some(entry.since)
}

/// Before opset 11, many ops lack negative indices or broadcasting, which a node may meet only when it runs. So a
/// node goes back further only if it came from there, or the ceiling forces it to.
fn oldest_trusted(node: &Node, rules: Rules) -> u32 {
    let definition = node.definition();
    if !rules.is_strict || canonical_domain(definition.domain) != ONNX_DOMAIN {
        return 0;
    }
    let limit = NEGATIVE_AXES.min(rules.ceiling).min(imported_version(node).unwrap_or(u32::MAX));
    let registered = Registry::global().map(|registry| registry.versions(ONNX_DOMAIN, definition.name));
    let starts = registered.unwrap_or_default().iter().map(|entry| entry.since);
    starts.filter(|&since| since <= limit && since <= newest(definition)).max().unwrap_or(0)
}

fn newest(definition: &OpDefinition) -> u32 {
    definition.since.last().copied().unwrap_or(1)
}

/// Checks that other runtimes allow a node at one version of its op.
fn check(draft: &Draft, node: &Node, entry: Entry, rules: Rules) -> Result<()> {
    let standards = Standards::global()?;
    let Some(schema) = standards.of(entry) else {
        ensure!(!rules.is_strict || !standards.covers(entry.definition.domain), Unsupported: "{entry} is not in the standard");
        return Ok(());
    };
    let mut bound = vec![None; schema.types.len()];
    let operands =
        [("input", &schema.inputs, bodies::split(node)?.0), ("output", &schema.outputs, &node.outputs[..])];
    for (what, allowed, given) in operands {
        check_presence(allowed, given).map_err(|index| match given.get(index) {
            Some(Some(_)) => error!(Unsupported: "{entry} has no {what} {index}"),
            _ => error!(Unsupported: "{entry} needs {what} {index}"),
        })?;
        for (index, value) in given.iter().enumerate() {
            let Some(dtype) = value.and_then(|value| draft.graph[value].dtype) else { continue };
            if !takes(schema, allowed, index, dtype, &mut bound) {
                let error = error!(Type: "{entry} does not allow {} for {what} {index}", dtype.rust_name());
                return Err(error.with_help("cast it to a type that the standard allows there"));
            }
        }
    }
    check_attributes(node, entry, schema)
}

/// Fails with the index of an operand that is needed and left out, or given and unknown.
fn check_presence(allowed: &Operands, given: &[Option<ValueId>]) -> Result<(), usize> {
    for index in 0..given.len().max(allowed.0.len()) {
        let is_given = given.get(index).is_some_and(Option::is_some);
        match allowed.at(index) {
            None if is_given => return Err(index),
            Some(operand) if operand.arity == Arity::Required && !is_given => return Err(index),
            _ => {}
        }
    }
    Ok(())
}

/// `bound` holds the type that earlier operands gave each parameter.
fn takes(
    schema: &Schema,
    operands: &Operands,
    index: usize,
    dtype: DataType,
    bound: &mut [Option<DataType>],
) -> bool {
    let Some(operand) = operands.at(index) else { return false };
    // The values that a loop carries, for one, may differ in type.
    let agrees = operand.arity == Arity::Variadic || *bound[operand.parameter].get_or_insert(dtype) == dtype;
    agrees && schema.types[operand.parameter].contains(&dtype)
}

fn check_attributes(node: &Node, entry: Entry, schema: &Schema) -> Result<()> {
    let attributes = node.op.attributes();
    for declared in node.definition().attributes {
        let Some(value) = attributes.get(declared.name) else { continue };
        let name = declared.name;
        if !schema.attributes.contains(&name) {
            ensure!(is_default(declared, value), Unsupported: "{entry} has no attribute `{name}`");
        } else if is_negative_axis(name, value) && lacks_negative_axes(node, entry)? {
            bail!(Unsupported: "{entry} does not allow a negative `{name}`");
        }
    }
    Ok(())
}

pub(super) fn is_default(declared: &AttrDefinition, value: &AttrValue) -> bool {
    declared.default.and_then(|default| default()).as_ref() == Some(value)
}

fn is_negative_axis(name: &str, value: &AttrValue) -> bool {
    match (name, value) {
        ("axis", AttrValue::Int(axis)) => *axis < 0,
        ("axes", AttrValue::Ints(axes)) => axes.iter().any(|&axis| axis < 0),
        _ => false,
    }
}

/// A model that had a negative axis too early was read by the runtimes that it was made for.
fn lacks_negative_axes(node: &Node, entry: Entry) -> Result<bool> {
    let OpDefinition { domain, name, .. } = entry.definition;
    let gained_them = Registry::global()?.exact(domain, name, NEGATIVE_AXES).is_some();
    Ok(gained_them && entry.since < NEGATIVE_AXES && imported_version(node) != Some(entry.since))
}
