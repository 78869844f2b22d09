//! Chooses for each domain an opset in which every node's name means that node's op.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::format::onnx::proto::OperatorSetIdProto;
use crate::ir::{Node, ONNX_DOMAIN, OpDefinition, Registry, canonical_domain};
use crate::{Result, error};

/// The oldest opset that other runtimes read in full.
const USUAL_FLOOR: u32 = 7;

/// From here on, `Identity` takes sequences and optionals too.
const IDENTITY_FLOOR: u32 = 16;

/// An op, and the first node that has it.
struct Use {
    definition: &'static OpDefinition,
    node: String,
    /// The version that is sure to have its nodes' types and attributes: the one that they were imported
    /// as, or else the latest.
    wanted: u32,
}

#[derive(Default)]
pub(super) struct Opsets {
    /// The ops of each domain, by name and versions.
    uses: BTreeMap<&'static str, BTreeMap<(&'static str, &'static [u32]), Use>>,
    /// Whether export added an `Identity` of its own.
    pub has_identity: bool,
}

impl Opsets {
    pub fn note(&mut self, node: &Node) {
        let definition = node.definition();
        let uses = self.uses.entry(canonical_domain(definition.domain)).or_default();
        let first = || Use { definition, node: node.describe(), wanted: 0 };
        let op = uses.entry((definition.name, definition.since)).or_insert_with(first);
        let imported = node.label.imported.filter(|entry| std::ptr::eq(entry.definition, definition));
        op.wanted = op.wanted.max(imported.map_or(u32::MAX, |entry| entry.since));
    }

    pub fn choose(mut self, max_standard: u32) -> Result<Vec<OperatorSetIdProto>> {
        self.uses.entry(ONNX_DOMAIN).or_default();
        let floor = if self.has_identity { IDENTITY_FLOOR } else { USUAL_FLOOR };
        let import = |(domain, uses): (&str, BTreeMap<_, Use>)| {
            let bounds = if domain == ONNX_DOMAIN { (floor, max_standard) } else { (1, u32::MAX) };
            let version = choose(domain, uses.values(), bounds)?.into();
            Ok(OperatorSetIdProto { domain: written_domain(domain).into(), version })
        };
        self.uses.into_iter().map(import).collect()
    }
}

/// Each op gets the version that it wants, as far as the others allow. Of the opsets that do that, the
/// oldest suits the most readers.
fn choose<'a>(
    domain: &str,
    uses: impl Iterator<Item = &'a Use>,
    (floor, ceiling): (u32, u32),
) -> Result<u32> {
    let registry = Registry::global()?;
    let versions = uses.map(|op| Ok((op, op.versions(registry)?))).collect::<Result<Vec<_>>>()?;
    let start_at = |opset, spans: &[RangeInclusive<u32>]| {
        spans.iter().find(|span| span.contains(&opset)).map(|span| *span.start())
    };
    let serves_all = |&opset: &u32| versions.iter().all(|(_, spans)| start_at(opset, spans).is_some());
    let ends = versions.iter().flat_map(|(_, spans)| spans).map(|span| ceiling.min(*span.end()));
    let latest = ends.chain([ceiling]).filter(serves_all).max();
    let latest = latest.ok_or_else(|| no_common_opset(domain, ceiling, &versions))?;
    let needs = versions.iter().filter_map(|(op, spans)| Some(start_at(latest, spans)?.min(op.wanted)));
    let oldest = needs.fold(floor.min(latest), u32::max);
    Ok(if serves_all(&oldest) { oldest } else { latest })
}

impl Use {
    /// The opsets of each registered version that is this op, in ascending order.
    fn versions(&self, registry: &Registry) -> Result<Vec<RangeInclusive<u32>>> {
        let OpDefinition { domain, name, until, .. } = self.definition;
        let entries = registry.versions(domain, name);
        let span = |(index, entry): (usize, &crate::ir::Entry)| {
            let end = entries.get(index + 1).map_or(u32::MAX, |next| next.since - 1);
            std::ptr::eq(entry.definition, self.definition)
                .then(|| entry.since..=end.min(until.unwrap_or(end)))
        };
        let spans: Vec<_> = entries.iter().enumerate().filter_map(span).collect();
        if spans.is_empty() {
            let error = error!(Registry: "its op is not registered, so no model could refer to it");
            return Err(error.at(&self.node).with_help("submit a `Registration` of its definition"));
        }
        Ok(spans)
    }
}

/// Names the op that starts last and the one that ends first.
fn no_common_opset(
    domain: &str,
    ceiling: u32,
    versions: &[(&Use, Vec<RangeInclusive<u32>>)],
) -> crate::Error {
    let starts = versions.iter().map(|(op, spans)| (*spans[0].start(), &op.node));
    let ends = versions.iter().map(|(op, spans)| (*spans[spans.len() - 1].end(), &op.node));
    match starts.max().zip(ends.min()) {
        Some(((start, node), _)) if start > ceiling => {
            error!(Unsupported: "{node} needs opset {start} of {domain}, but at most {ceiling} is allowed")
                .with_help("raise `Export::max_opset`")
        }
        Some(((start, late), (end, early))) if start > end => {
            error!(Unsupported: "no opset of {domain} has every op: {late} starts at {start}, and {early} ends at {end}")
                .with_help("use the newest form of each op")
        }
        _ => error!(Unsupported: "no opset of {domain} has every op of the graph"),
    }
}

/// ONNX's tools know the standard domain only by its empty name.
pub(super) fn written_domain(domain: &str) -> &str {
    if domain == ONNX_DOMAIN { "" } else { domain }
}

/// The version of the file format that came with the standard domain's opset.
pub(super) fn ir_version(imports: &[OperatorSetIdProto]) -> i64 {
    match imports.iter().find(|import| import.domain.is_empty()).map_or(0, |import| import.version) {
        ..=22 => 10,
        23 => 11,
        24 => 12,
        25..=27 => 13,
        _ => 14,
    }
}
