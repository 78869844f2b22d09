//! The runtime's modules depend one way, in the order of the table in the book's page on architecture.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

const ARCHITECTURE: &str = include_str!("../../book/src/architecture.md");

/// The modules of the table, from the bottom layer up.
fn layers() -> Vec<&'static str> {
    let rows = ARCHITECTURE.lines().skip_while(|line| *line != "| Module | Subject |").skip(2);
    let first_cells = rows.map_while(|row| row.split('|').nth(1));
    first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect()
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => path
            .extension()
            .is_some_and(|ending| ending == "rs")
            .then(|| path.to_owned())
            .into_iter()
            .collect(),
    }
}

/// A file's code, without its comments and its tests.
fn code_of(file: &Path) -> String {
    if file
        .iter()
        .rev()
        .take(3)
        .take_while(|part| *part != "src")
        .any(|part| part == "tests" || part == "tests.rs")
    {
        return String::new();
    }
    let text = fs::read_to_string(file).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
    code.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// The first name of each path that follows `prefix`, be it one path or several in braces.
fn names_after<'a>(prefix: &str, code: &'a str) -> Vec<&'a str> {
    let first_name =
        |path: &'a str| path.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next();
    let paths = code.split(prefix).skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => group.split('}').next().unwrap_or_default().split(',').collect(),
        None => vec![rest],
    });
    paths.filter_map(first_name).collect()
}

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../runtime/src")
}

#[test]
fn each_module_uses_only_those_above_it() {
    let source = source();
    let (layers, root) = (layers(), code_of(&source.join("lib.rs")));
    // What the root exports again belongs to the module that it comes from.
    let layer_of = |name: &str| {
        let exports = |module: &&str| names_after(&format!("pub use {module}::"), &root).contains(&name);
        layers.iter().position(|module| *module == name).or_else(|| layers.iter().position(exports))
    };
    let mut faults = BTreeSet::new();
    for file in files_under(&source).iter().filter(|file| !file.ends_with("lib.rs")) {
        let path = file.strip_prefix(&source).unwrap();
        let module = path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        let Some(own) = layers.iter().position(|layer| *layer == module) else {
            faults.insert(format!("`{module}` is not in the table"));
            continue;
        };
        let code = code_of(file);
        for name in names_after("crate::", &code).into_iter().filter(|name| layer_of(name) > Some(own)) {
            faults.insert(format!("{} uses `crate::{name}`", path.display()));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// The methods that code adds to types that it does not define, as in `impl Graph { .. }`.
fn added_methods<'a>(code: &'a str, own_types: &BTreeSet<&str>) -> Vec<&'a str> {
    let blocks = code.split("\nimpl").skip(1).filter_map(|rest| rest.split("\n}").next()?.split_once('{'));
    let is_foreign = |head: &str| {
        // A long head is broken over lines.
        let head = head.split_whitespace().collect::<Vec<_>>().join(" ");
        let head = head.split(" where ").next().unwrap_or_default();
        let name = head
            .rsplit_once("> ")
            .map_or(head, |(_, name)| name)
            .trim()
            .split('<')
            .next()
            .unwrap_or_default();
        !head.contains(" for ") && !own_types.contains(name)
    };
    blocks.filter(|(head, _)| is_foreign(head)).flat_map(|(_, body)| names_after("fn ", body)).collect()
}

/// Each call, in a lower layer, of a method that only a higher one adds. `layers` has the code of each.
fn upward_calls(layers: &[(&str, String)]) -> Vec<String> {
    let mut faults = Vec::new();
    for (index, (name, code)) in layers.iter().enumerate() {
        let own_types = ["struct ", "enum "].iter().flat_map(|word| names_after(word, code)).collect();
        // The standard library has these names too, and the text of a call does not say whose it is.
        let is_ambiguous = |method: &&str| ["read", "write", "repeat"].contains(method);
        for method in added_methods(code, &own_types).into_iter().filter(|method| !is_ambiguous(method)) {
            for (lower, (caller, calling)) in layers[..index].iter().enumerate() {
                let is_called =
                    calling.contains(&format!(".{method}(")) || calling.contains(&format!("::{method}("));
                let has_own =
                    layers[..=lower].iter().any(|(_, code)| names_after("fn ", code).contains(&method));
                if is_called && !has_own {
                    faults.push(format!("`{caller}` calls `{method}`, which `{name}` adds"));
                }
            }
        }
    }
    faults
}

/// A method needs no `use`, so a cycle can hide in an inherent impl.
#[test]
fn no_module_calls_a_method_that_a_later_one_adds() {
    let code_of_layer = |layer: &'static str| {
        let files = [files_under(&source().join(layer)), files_under(&source().join(format!("{layer}.rs")))];
        (layer, files.concat().iter().filter(|file| file.exists()).map(|file| code_of(file) + "\n").collect())
    };
    let faults = upward_calls(&layers().into_iter().map(code_of_layer).collect::<Vec<_>>());
    assert!(faults.is_empty(), "{faults:#?}");

    let plan = "pub struct Plan;\nfn check(plan: &Plan) { plan.describe() }";
    let device = "use crate::plan::Plan;\nimpl Plan {\n    fn describe(&self) {}\n}";
    let faults = upward_calls(&[("plan", plan.to_owned()), ("device", device.to_owned())]);
    assert_eq!(faults, ["`plan` calls `describe`, which `device` adds"]);
}
