//! Chooses an opset for each domain, and converts the nodes that it lacks.
//!
//! Each opset starts as low as it can and only rises, to the next that serves some node. A node that no opset from
//! there on serves is replaced by other ops, which may raise it again.

use std::collections::BTreeMap;

use super::draft::Draft;
use super::versions::{Rules, Versions, imported_version};
use crate::ir::{Node, NodeId, ONNX_DOMAIN, canonical_domain};
use crate::watch::Watch;
use crate::{Context, Error, Result, ensure, error};

/// The oldest opset that other runtimes read in full.
const USUAL_FLOOR: u32 = 7;

/// The newest that onnxruntime reads.
const USUAL_CEILING: u32 = 28;

/// Other runtimes have kernels for fewer types at older versions, so a new node takes this one's where it can.
const PREFERRED: u32 = 13;

/// Far more than any chain of conversions needs, so reaching it means that one gives the op that it started from.
const MAX_ROUNDS: usize = 80;

/// The opset of each domain.
pub(super) type Imports = BTreeMap<&'static str, u32>;

/// The draft with its nodes converted as needed, and the opsets that serve them.
pub(super) fn choose(draft: &Draft, max_opset: u32) -> Result<(Draft, Imports)> {
    // A function is a convenience, and may need an opset that the model's own nodes cannot have.
    choose_for(draft, max_opset, true).or_else(|_| choose_for(draft, max_opset, false))
}

fn choose_for(draft: &Draft, max_opset: u32, has_functions: bool) -> Result<(Draft, Imports)> {
    // From what the most runtimes read to what the fewest do.
    for ceiling in [USUAL_CEILING.min(max_opset), max_opset] {
        if let Ok(chosen) = choose_within(draft.clone(), Rules { ceiling, is_strict: true }, has_functions) {
            return Ok(chosen);
        }
    }
    choose_within(draft.clone(), Rules { ceiling: max_opset, is_strict: false }, has_functions)
}

fn choose_within(mut draft: Draft, rules: Rules, has_functions: bool) -> Result<(Draft, Imports)> {
    let floor = if rules.is_strict { USUAL_FLOOR.min(rules.ceiling) } else { 1 };
    let mut choice = Choice { rules, has_functions, domains: BTreeMap::new(), has_changed: true, round: 0 };
    choice.domains.insert(ONNX_DOMAIN, Domain::at(floor));
    while choice.has_changed {
        choice.has_changed = false;
        choice.round += 1;
        for domain in choice.domains.values_mut() {
            domain.uses.clear();
        }
        choice.visit(&mut draft)?;
    }
    choice.domains.retain(|&name, domain| name == ONNX_DOMAIN || !domain.uses.is_empty());
    let imports = choice.domains.iter().map(|(&name, domain)| (name, domain.best())).collect();
    Ok((draft, imports))
}

struct Choice {
    rules: Rules,
    has_functions: bool,
    domains: BTreeMap<&'static str, Domain>,
    has_changed: bool,
    round: usize,
}

struct Domain {
    /// No older opset serves every node.
    least: u32,
    /// The node that needs `least`.
    raised_by: Option<String>,
    uses: Vec<Use>,
}

struct Use {
    versions: Versions,
    /// The start of the version that suits the node best.
    wanted: u32,
}

impl Choice {
    fn visit(&mut self, draft: &mut Draft) -> Result<()> {
        let ids: Vec<NodeId> = draft.graph.iter_nodes().map(|(id, _)| id).collect();
        for id in ids {
            let node = &draft.graph[id];
            let place = node.describe();
            let versions = Versions::of(draft, node, self.rules).at(|| &place)?;
            let name = canonical_domain(node.definition().domain);
            let ceiling = if name == ONNX_DOMAIN { self.rules.ceiling } else { u32::MAX };
            let domain = self.domains.entry(name).or_insert_with(|| Domain::at(1));

            let Some(first) = versions.first_from(domain.least).filter(|&first| first <= ceiling) else {
                let converted = convert(draft, id, self.round);
                converted.map_err(|cause| domain.refusal(name, ceiling, &place, versions, cause))?;
                self.has_changed = true;
                continue;
            };
            if first > domain.least {
                domain.least = first;
                domain.raised_by = Some(place.clone());
                self.has_changed = true;
            }
            domain.uses.push(Use { wanted: wanted(node, &versions, ceiling), versions });
            for body in draft.bodies.get_mut(&id).into_iter().flatten() {
                self.visit(body).at(|| &place)?;
            }
            if self.has_functions {
                self.visit_function(draft, id)?;
            }
        }
        Ok(())
    }

    /// A node does without a function that no opset serves.
    fn visit_function(&mut self, draft: &mut Draft, id: NodeId) -> Result<()> {
        let mut function = match draft.functions.remove(&id) {
            Some(drafted) => drafted,
            None => draft.draft_function(id)?,
        };
        if function.as_mut().is_some_and(|function| self.visit(function).is_err()) {
            Watch::current().check()?;
            function = None;
            self.has_changed = true;
        }
        draft.functions.insert(id, function);
        Ok(())
    }
}

fn convert(draft: &mut Draft, id: NodeId, round: usize) -> Result<()> {
    ensure!(round < MAX_ROUNDS, Limit: "converting it gives ever more ops to convert");
    draft.convert(id)
}

/// An imported node keeps its version. A new one takes the preferred, or its latest in another domain.
fn wanted(node: &Node, versions: &Versions, ceiling: u32) -> u32 {
    let is_standard = canonical_domain(node.definition().domain) == ONNX_DOMAIN;
    let limit = imported_version(node).unwrap_or(if is_standard { PREFERRED } else { u32::MAX }).min(ceiling);
    versions.spans.iter().map(|span| *span.start()).filter(|&start| start <= limit).max().unwrap_or(0)
}

impl Domain {
    fn at(least: u32) -> Self {
        Self { least, raised_by: None, uses: Vec::new() }
    }

    /// The oldest opset that gives each node the version that it wants, as far as the others allow.
    fn best(&self) -> u32 {
        let mut candidates: Vec<u32> = self.uses.iter().map(|node| node.wanted).collect();
        candidates.sort_unstable();
        candidates.dedup();
        let serves_all = |opset| self.uses.iter().all(|node| node.versions.first_from(opset) == Some(opset));
        candidates.into_iter().rfind(|&opset| opset > self.least && serves_all(opset)).unwrap_or(self.least)
    }

    /// The error for a node that no opset serves, and that could not be converted.
    fn refusal(&self, domain: &str, ceiling: u32, node: &str, versions: Versions, cause: Error) -> Error {
        if let Some(start) = versions.first_from(self.least) {
            return error!(Unsupported: "{node} needs opset {start} of {domain}, but at most {ceiling} is allowed")
                .with_help("raise `max_opset`");
        }
        match (versions.spans.last(), &self.raised_by) {
            (Some(span), Some(late)) => {
                let conflict = format!("{late} starts at {}, and {node} ends at {}", self.least, span.end());
                error!(Unsupported: "no opset of {domain} has every op: {conflict} and cannot be converted: {}", cause.message())
                    .with_help("replace it by the op's newest form, or give its op a `convert` hook")
            }
            _ => versions.objection.unwrap_or(cause).at(node),
        }
    }
}

/// ONNX's tools know the standard domain only by its empty name.
pub(super) fn written_domain(domain: &str) -> &str {
    if domain == ONNX_DOMAIN { "" } else { domain }
}
