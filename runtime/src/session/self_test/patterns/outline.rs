//! One of the subgraphs that a pattern's header stands for, with every alternative decided at random.

use crate::ir::{OpDefinition, Registry};
use crate::kernel::Rng;
use crate::transform::pattern::support::{Head, Term};
use crate::{Result, ensure, error};

/// What stands at one input.
pub(super) struct Outline {
    /// The numbers of the names that it goes by.
    pub names: Vec<usize>,
    pub kind: Kind,
}

pub(super) enum Kind {
    /// Whatever the op takes there, which may be nothing.
    Any,
    Present,
    Absent,
    /// As `Any`, for all the inputs that are left.
    Rest,
    Number(f64),
    Op(&'static OpDefinition, Vec<Outline>),
}

impl Outline {
    pub(super) fn of(term: &Term, rng: &mut Rng) -> Result<Self> {
        let kind = match *term {
            Term::Any => Kind::Any,
            Term::Present => Kind::Present,
            Term::Absent => Kind::Absent,
            Term::Rest | Term::Named(_, Term::Rest) => Kind::Rest,
            Term::Number(number) => Kind::Number(number),
            Term::Named(name, inner) => {
                let mut outline = Self::of(inner, rng)?;
                outline.names.push(name);
                return Ok(outline);
            }
            Term::Either(options) => return Self::of(&options[rng.below(options.len())], rng),
            Term::Op { inputs, skippable: true, .. } if rng.below(3) == 0 => {
                return Self::of(&inputs[0], rng);
            }
            Term::Op { head, inputs, .. } => {
                let definition = definition(head, rng)?;
                Kind::Op(definition, inputs.iter().map(|input| Self::of(input, rng)).collect::<Result<_>>()?)
            }
        };
        Ok(Self { names: Vec::new(), kind })
    }
}

fn definition(head: Head, rng: &mut Rng) -> Result<&'static OpDefinition> {
    let Head::Form(form) = head else {
        return head.definition().ok_or_else(|| error!("`#[op]` did not declare the op"));
    };
    let all = Registry::global()?.entries().map(|entry| entry.definition);
    let fitting: Vec<_> = all.filter(|definition| definition.form == form && !definition.private).collect();
    ensure!(!fitting.is_empty(), "no op has this form");
    Ok(fitting[rng.below(fitting.len())])
}
