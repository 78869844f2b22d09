//! Finds the ops and the patterns that a list of names stands for.

use crate::ir::{OpDefinition, Registry, canonical_domain};
use crate::transform::pattern::{PATTERNS, Pattern};
use crate::{Result, error};

type Definitions = Vec<&'static OpDefinition>;

pub(super) fn of(names: &[&str]) -> Result<(Definitions, Vec<&'static Pattern>)> {
    let entries = Registry::global()?.entries();
    let firsts = entries.filter(|entry| entry.definition.since.first() == Some(&entry.since));
    let all: Definitions = firsts.map(|entry| entry.definition).collect();
    let mut definitions = all.clone();
    let mut patterns = PATTERNS.clone();
    patterns.sort_by_key(|pattern| (pattern.module, pattern.name));
    for name in names {
        let selects_any = all.iter().any(|definition| selects_op(name, definition))
            || patterns.iter().any(|pattern| selects_pattern(name, pattern, &all));
        if !selects_any {
            let error =
                error!(Registry: "no op, pattern, domain or module is named `{}`", name.escape_debug());
            let error =
                error.with_help("if it is in a crate of yours, link that crate with `use my_ops as _;`");
            let known = all.iter().map(|definition| definition.name);
            return Err(error.suggest(name, known.chain(patterns.iter().map(|pattern| pattern.name))));
        }
    }
    if !names.is_empty() {
        definitions.retain(|definition| names.iter().any(|name| selects_op(name, definition)));
        patterns.retain(|pattern| names.iter().any(|name| selects_pattern(name, pattern, &all)));
    }
    Ok((definitions, patterns))
}

fn selects_op(name: &str, definition: &OpDefinition) -> bool {
    let domain = canonical_domain(definition.domain);
    let plain = name.strip_prefix(domain).and_then(|rest| rest.strip_prefix('.')).unwrap_or(name);
    let is_inplace = !definition.inplace.is_empty() && plain.strip_suffix("Inplace") == Some(definition.name);
    plain == definition.name || name == domain || is_inplace || is_within(definition.module, name)
}

fn selects_pattern(name: &str, pattern: &Pattern, all: &[&OpDefinition]) -> bool {
    name == pattern.name
        || name.rsplit_once("::") == Some((pattern.module, pattern.name))
        || is_within(pattern.module, name)
        || domains(pattern, all).contains(&name)
}

/// A pattern has no domain, so it takes those of the ops in the nearest module around it that holds any.
fn domains(pattern: &Pattern, all: &[&OpDefinition]) -> Vec<&'static str> {
    let mut module = pattern.module;
    loop {
        let within = all.iter().filter(|definition| is_within(definition.module, module));
        let domains: Vec<_> = within.map(|definition| canonical_domain(definition.domain)).collect();
        match module.rsplit_once("::") {
            Some((outer, _)) if domains.is_empty() => module = outer,
            _ => return domains,
        }
    }
}

fn is_within(module: &str, outer: &str) -> bool {
    module.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}
