//! Tests an op against itself, since every route to its result must give the same one, and a pattern against the
//! graphs that it rewrites.
//!
//! A *draft* is a call whose random inputs have no type yet; the author's samples or `guess` give them. `cases` makes
//! them concrete and keeps those that the op accepts, and `stress` adds larger ones. `checks`, `accuracy` and
//! `gradient` then look for faults, from the smallest case up. Everything is seeded, so a failure comes back on the
//! next run.

mod accuracy;
mod cases;
mod checks;
mod compare;
mod draft;
mod gradient;
mod graphs;
mod guess;
mod independence;
mod patterns;
mod routes;
mod selection;
mod stress;
mod values;
mod verdict;

pub use verdict::{Fault, FaultKind, PatternVerdict, Verdict};

use crate::ir::OpDefinition;
use crate::kernel::Pool;
use crate::transform::pattern::Pattern;
use crate::{Result, ensure};

/// Runs the self-test of some ops and patterns; an error lists those that fail, and the ops that accept no sample.
///
/// Each name is an op's (`"Leaky"`), a pattern's, a domain, or a Rust module or crate that declares some:
///
/// ```
/// opweave::check_ops(&["Duplicate"])?;
/// # opweave::Result::<()>::Ok(())
/// ```
pub fn check_ops(names: &[impl AsRef<str>]) -> Result<()> {
    let tests = SelfTest::of(names)?;
    let patterns = tests.patterns().filter(|verdict| verdict.fault.is_some());
    let ops = tests.filter(|verdict| !verdict.passed());
    let mut failures: Vec<_> = ops.map(|verdict| verdict.to_string()).collect();
    failures.extend(patterns.map(|verdict| verdict.to_string()));
    ensure!(failures.is_empty(), "the self-test did not pass:\n{}", failures.join("\n"));
    Ok(())
}

/// The self-test of some ops, which runs as it is iterated over.
pub struct SelfTest {
    definitions: std::vec::IntoIter<&'static OpDefinition>,
    patterns: Vec<&'static Pattern>,
    pool: Pool,
}

impl SelfTest {
    /// Selects ops and patterns as [`check_ops`] does; no names means all. A name that selects nothing is an error.
    pub fn of(names: &[impl AsRef<str>]) -> Result<Self> {
        let names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
        let (definitions, patterns) = selection::of(&names)?;
        Ok(Self { definitions: definitions.into_iter(), patterns, pool: Pool::new(routes::THREADS)? })
    }

    /// The self-test of the selected patterns, which runs as it is iterated over.
    pub fn patterns(&self) -> impl ExactSizeIterator<Item = PatternVerdict> + use<> {
        self.patterns.clone().into_iter().map(patterns::check)
    }
}

impl Iterator for SelfTest {
    type Item = Verdict;

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.definitions.size_hint()
    }

    fn next(&mut self) -> Option<Verdict> {
        let definition = self.definitions.next()?;
        let mut verdict = Verdict::new(definition);
        match cases::of(definition) {
            Ok(cases) => {
                verdict.samples = cases.len();
                for case in &cases {
                    checks::run(case, &self.pool, &mut verdict);
                }
                // A region calls a kernel on pieces, so a case too small to show the cause may have shown that effect.
                if verdict.faults.iter().any(|fault| fault.kind == FaultKind::Independence) {
                    verdict.faults.retain(|fault| fault.kind != FaultKind::Fused);
                }
                if verdict.comparisons == 0 && verdict.faults.is_empty() {
                    verdict.faults.extend(cases.first().and_then(accuracy::refusal_of_formula));
                }
            }
            Err(refusal) => verdict.refusal = Some(refusal.to_string()),
        }
        Some(verdict)
    }
}
