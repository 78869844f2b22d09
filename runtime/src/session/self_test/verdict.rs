//! What the self-test found, and its report.

use std::fmt::{self, Display};

use crate::ir::{OpDefinition, canonical_domain};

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
    /// On how many samples it agreed with its formula.
    pub comparisons: usize,
    /// The float inputs that it declares to have no gradient, if it has one at all.
    pub without_gradient: Vec<&'static str>,
    /// At most one of each kind.
    pub faults: Vec<Fault>,
    pub(super) refusal: Option<String>,
}

impl Verdict {
    pub(super) fn new(definition: &'static OpDefinition) -> Self {
        Self {
            definition,
            samples: 0,
            gradients: 0,
            comparisons: 0,
            without_gradient: Vec::new(),
            faults: Vec::new(),
            refusal: None,
        }
    }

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
        if !self.faults.is_empty() {
            write!(f, "FAILED    {op}")?;
            return self.faults.iter().try_for_each(|fault| write!(f, "\n{fault}"));
        }
        write!(f, "ok        {op} ({} samples", self.samples)?;
        if self.comparisons > 0 {
            write!(f, ", {} against its formula", self.comparisons)?;
        }
        if self.gradients > 0 {
            write!(f, ", {} derivatives", self.gradients)?;
        }
        if !self.without_gradient.is_empty() {
            write!(f, "; no gradient for `{}`", self.without_gradient.join("`, `"))?;
        }
        f.write_str(")")
    }
}

/// What the self-test found of one pattern. It displays as a report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PatternVerdict {
    /// The name of the pattern's function.
    pub name: &'static str,
    /// The Rust module that declares it.
    pub module: &'static str,
    /// How many of the graphs that were made up for it it rewrote. With none, it is untested.
    pub rewrites: usize,
    /// The first graph that it got wrong.
    pub fault: Option<Fault>,
}

impl Display for PatternVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, module, rewrites, fault } = self;
        match fault {
            Some(fault) => write!(f, "FAILED    pattern {module}::{name}\n{fault}"),
            None if *rewrites == 0 => {
                write!(f, "untested  pattern {module}::{name} (it rewrote no made-up graph)")
            }
            None => write!(f, "ok        pattern {module}::{name} ({rewrites} rewrites)"),
        }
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

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "  {}: {}\n    sample: {}", self.kind, indented(&self.detail), indented(&self.sample))
    }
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
    /// A slice along an axis that is declared independent gives another result than it does within the whole.
    Independence,
    /// The gradient cannot be built, or is unlike finite differences.
    Gradient,
    /// The gradient hook says nothing of a float input.
    MissingGradient,
    /// Asking for the `#[saved]` outputs changes the others, or they are left unwritten.
    Saved,
    /// The composite that `same_as` names gives another result.
    Formula,
    /// The result in a 16-bit float is far from that in `f32`.
    Precision,
    /// A pattern changes the result of a graph, or fails on one that is valid.
    Rewrite,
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
            Self::Independence => "an axis is not independent",
            Self::Gradient => "the gradient is wrong",
            Self::MissingGradient => "a gradient is missing",
            Self::Saved => "saving for the gradient goes wrong",
            Self::Formula => "it is unlike its formula",
            Self::Precision => "in 16 bits is unlike in `f32`",
            Self::Rewrite => "rewritten is unlike as written",
        })
    }
}
