//! The passes, tested as text.
//!
//! Each file here holds cases. A case is a line `=== PASS, PASS`, a graph, a line `---`, and what specialising and those
//! passes make of the graph. `OPWEAVE_OVERWRITE=1` writes the results again; read the difference.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use opweave::prelude::*;

fn with_results(file: &str) -> Result<String> {
    let mut written = String::new();
    for case in file.split("=== ").skip(1) {
        let (passes, rest) = case.split_once('\n').expect("a case has a graph");
        let graph = rest.split("---\n").next().unwrap_or_default().trim_end();
        let names: Vec<_> = passes.split(", ").filter(|&name| name != "specialise").collect();
        let result =
            opweave::__run_passes(Graph::parse_with_stand_ins(graph)?.remove(0), &names)?.to_string();
        assert_eq!(Graph::parse_with_stand_ins(&result)?[0].to_string(), result);
        writeln!(written, "=== {passes}\n{graph}\n---\n{result}").expect("a string takes any text");
    }
    Ok(written.trim_end().to_owned() + "\n")
}

fn check(name: &str) -> Result<()> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("integration/passes").join(name);
    let stored = fs::read_to_string(&path).expect("the file of cases is there");
    let found = with_results(&stored)?;
    if std::env::var_os("OPWEAVE_OVERWRITE").is_some() {
        fs::write(&path, found).expect("the file of cases can be written");
    } else {
        assert!(found == stored, "{name} differs. The passes give:\n{found}");
    }
    Ok(())
}

#[test]
fn specialising() -> Result<()> {
    check("specialise.txt")
}

#[test]
fn making_functional() -> Result<()> {
    check("functional.txt")
}

#[test]
fn merging_duplicates_and_pruning() -> Result<()> {
    check("cse.txt")
}

#[test]
fn patterns() -> Result<()> {
    check("patterns.txt")
}

#[test]
fn folding() -> Result<()> {
    check("fold.txt")
}

#[test]
fn fusing() -> Result<()> {
    check("fuse.txt")
}

#[test]
fn recomputing_and_moving() -> Result<()> {
    check("memory.txt")
}
