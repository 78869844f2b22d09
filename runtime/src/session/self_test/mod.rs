//! Tests an op against itself: every route to its result must give the same one.
//!
//! A *pattern* is a call whose random inputs have no type yet; the author's samples or `guess` give them.
//! `cases` makes them concrete, and keeps those that the op accepts. `checks` and `gradient` then look for
//! faults, from the smallest case up. Everything is seeded, so a failure comes back on the next run.

mod cases;
mod checks;
mod compare;
mod gradient;
mod graphs;
mod guess;
mod pattern;
mod routes;

use std::fmt::{self, Display};

use crate::ir::{OpDefinition, Registry, canonical_domain};
use crate::kernel::Pool;
use crate::{Result, ensure, error};

/// Runs the self-test of some ops; an error lists those that fail or accept no sample.
///
/// Each name is an op's (`"Leaky"`), a domain, or a Rust module or crate that declares ops:
///
/// ```
/// opweave::check_ops(&["Duplicate"])?;
/// # opweave::Result::<()>::Ok(())
/// ```
pub fn check_ops(names: &[impl AsRef<str>]) -> Result<()> {
    let failures: Vec<_> =
        SelfTest::of(names)?.filter(|verdict| !verdict.passed()).map(|verdict| verdict.to_string()).collect();
    ensure!(failures.is_empty(), "the self-test did not pass:\n{}", failures.join("\n"));
    Ok(())
}

/// The self-test of some ops, which runs as it is iterated over.
pub struct SelfTest {
    definitions: std::vec::IntoIter<&'static OpDefinition>,
    pool: Pool,
}

impl SelfTest {
    /// Selects ops as [`check_ops`] does; no names means every op. A name that selects nothing is an error.
    pub fn of(names: &[impl AsRef<str>]) -> Result<Self> {
        let entries = Registry::global()?
            .entries()
            .filter(|entry| entry.definition.since.first() == Some(&entry.since));
        let mut definitions: Vec<_> = entries.map(|entry| entry.definition).collect();
        let names = || names.iter().map(AsRef::as_ref);
        if let Some(name) =
            names().find(|name| !definitions.iter().any(|definition| selects(name, definition)))
        {
            let error = error!(Registry: "no op, domain or module is named `{}`", name.escape_debug());
            let error =
                error.with_help("if it is in a crate of yours, link that crate with `use my_ops as _;`");
            return Err(error.suggest(name, definitions.iter().map(|definition| definition.name)));
        }
        definitions.retain(|definition| names().len() == 0 || names().any(|name| selects(name, definition)));
        // Three threads divide few sizes evenly.
        Ok(Self { definitions: definitions.into_iter(), pool: Pool::new(3)? })
    }
}

fn selects(name: &str, definition: &OpDefinition) -> bool {
    let domain = canonical_domain(definition.domain);
    let plain = name.strip_prefix(domain).and_then(|rest| rest.strip_prefix('.')).unwrap_or(name);
    let is_inplace = !definition.inplace.is_empty() && plain.strip_suffix("Inplace") == Some(definition.name);
    let is_module =
        definition.module.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"));
    plain == definition.name || name == domain || is_inplace || is_module
}

impl Iterator for SelfTest {
    type Item = Verdict;

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.definitions.size_hint()
    }

    fn next(&mut self) -> Option<Verdict> {
        let definition = self.definitions.next()?;
        let mut verdict = Verdict { definition, samples: 0, gradients: 0, faults: Vec::new(), refusal: None };
        match cases::of(definition) {
            Ok(cases) => {
                verdict.samples = cases.len();
                cases.iter().for_each(|case| checks::run(case, &self.pool, &mut verdict));
            }
            Err(refusal) => verdict.refusal = Some(refusal.to_string()),
        }
        Some(verdict)
    }
}

/// What the self-test found of one op. It displays as a report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verdict {
    /// The op.
    pub definition: &'static OpDefinition,
    /// How many samples it accepted. With none, it is untested.
    pub samples: usize,
    /// How many derivatives agreed with finite differences.
    pub gradients: usize,
    /// At most one of each kind.
    pub faults: Vec<Fault>,
    refusal: Option<String>,
}

impl Verdict {
    /// Whether it was tested, and has no fault.
    pub fn passed(&self) -> bool {
        self.samples > 0 && self.faults.is_empty()
    }
}

impl Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let OpDefinition { domain, name, since, .. } = self.definition;
        let op = format!("{}.{name}:{}", canonical_domain(domain), since.first().unwrap_or(&1));
        if let Some(refusal) = &self.refusal {
            let help = "give it `samples = a_function` that returns a valid call";
            return write!(f, "untested  {op}\n  {}\n  help: {help}", indented(refusal));
        }
        if self.faults.is_empty() {
            let gradients =
                if self.gradients > 0 { format!(", {} derivatives", self.gradients) } else { String::new() };
            return write!(f, "ok        {op} ({} samples{gradients})", self.samples);
        }
        write!(f, "FAILED    {op}")?;
        self.faults.iter().try_for_each(|Fault { kind, detail, sample }| {
            write!(f, "\n  {kind}: {}\n    sample: {}", indented(detail), indented(sample))
        })
    }
}

fn indented(text: &str) -> String {
    text.replace('\n', "\n      ")
}

/// One way in which an op is wrong.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fault {
    /// Which check found it.
    pub kind: FaultKind,
    /// What was seen.
    pub detail: String,
    /// The smallest call that shows it.
    pub sample: String,
}

/// The checks of the self-test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// The op's code panics.
    Panic,
    /// A result depends on what an `Out`, `Overwrite` or `Scratch` held before.
    OldContents,
    /// An output has another type or shape than was inferred.
    Shape,
    /// A session gives another result than the op alone.
    Planned,
    /// The inplace variant gives another result.
    Inplace,
    /// Fusing the op with a neighbour changes the result.
    Fused,
    /// Constant inputs, and the state prepared from them, change the result.
    Prepared,
    /// A strided input gives another result than a contiguous one.
    Strided,
    /// Several threads give another result than one.
    Threads,
    /// The gradient cannot be built, or is unlike finite differences.
    Gradient,
}

impl Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Panic => "it panics",
            Self::OldContents => "it depends on the old contents of an output or of scratch memory",
            Self::Shape => "a shape is unlike the inferred one",
            Self::Planned => "in a session is unlike alone",
            Self::Inplace => "in place is unlike out of place",
            Self::Fused => "fused is unlike unfused",
            Self::Prepared => "prepared from constants is unlike unprepared",
            Self::Strided => "a strided input is unlike a contiguous one",
            Self::Threads => "several threads are unlike one",
            Self::Gradient => "the gradient is wrong",
        })
    }
}
