//! What `#[pattern]` expands to, and the list of all patterns in the program.

use std::any::{Any, TypeId};
use std::cmp::Reverse;
use std::ops::Range;
use std::sync::LazyLock;

use super::Site;
use super::bind::{Bound, Demand};
use super::lineage::{Expanded, Lineage};
use crate::Result;
use crate::ir::{Arity, Form, Graph, Op, OpDefinition, Operator, Value, ValueId};

/// The author's function, taking what was bound to each name.
type Function = fn(&mut Graph, &mut Site, &[Bound]) -> Result<Option<Value>>;

/// A rewrite.
pub struct Pattern {
    /// The function's name.
    pub name: &'static str,
    /// The module that declares it.
    pub module: &'static str,
    /// Higher ones are tried first.
    pub priority: i32,
    /// Whether its intermediate values may be needed elsewhere.
    pub shared: bool,
    /// What it matches.
    pub term: Term,
    /// The most ops on a path through the term.
    pub depth: usize,
    /// What the parameter for each name demands.
    pub demands: &'static [Demand],
    /// Builds the replacement.
    pub rewrite: Function,
}

/// An entry in the program's list of patterns.
pub struct Registered(pub &'static Pattern);
inventory::collect!(Registered);

/// What may stand at one input.
pub enum Term {
    /// Anything, or nothing.
    Any,
    /// Any value.
    Present,
    /// Nothing.
    Absent,
    /// All the inputs that are left.
    Rest,
    /// A constant of one element.
    Number(f64),
    /// What the inner term matches, under the name with this number.
    Named(usize, &'static Term),
    /// One of these.
    Either(&'static [Term]),
    /// An op's output.
    Op {
        /// Which op.
        head: Head,
        /// Its inputs. Any beyond these must be absent.
        inputs: &'static [Term],
        /// Whether the first input may stand in its place.
        skippable: bool,
    },
}

/// The ops that a term accepts.
#[derive(Clone, Copy)]
pub enum Head {
    /// Those with this struct. It has a definition at compile time if `#[op]` declares it.
    Struct(TypeId, Option<&'static OpDefinition>),
    /// Those of this form.
    Form(Form),
}

impl Head {
    /// Sets the definition of its struct.
    pub const fn declared_as(self, definition: Option<&'static OpDefinition>) -> Self {
        match self {
            Self::Struct(id, _) => Self::Struct(id, definition),
            Self::Form(_) => self,
        }
    }

    pub(crate) fn definition(self) -> Option<&'static OpDefinition> {
        match self {
            Self::Struct(_, definition) => definition,
            Self::Form(_) => None,
        }
    }

    pub(super) fn accepts(self, op: &Operator) -> bool {
        match self {
            Self::Struct(id, _) => struct_of(op) == id,
            Self::Form(form) => op.definition().form == form,
        }
    }
}

pub(super) fn struct_of(op: &Operator) -> TypeId {
    (&**op as &dyn Any).type_id()
}

/// What a pattern may name as an op.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an op that a pattern can match",
    label = "not an op's struct",
    note = "name the struct that `#[op]` makes from the function; an inplace variant is never matched"
)]
pub trait Matchable: Any {}

#[diagnostic::do_not_recommend]
impl<O: Op> Matchable for O {}

/// The head for an op's struct.
pub const fn head<O: Matchable>() -> Head {
    Head::Struct(TypeId::of::<O>(), None)
}

/// Stands in for the constant that `#[op]` gives a struct, where the op is implemented by hand.
pub trait Undeclared {
    /// Unknown at compile time.
    const __DEFINITION: Option<&'static OpDefinition> = None;
}

impl<T> Undeclared for T {}

/// Whether an op can have this many inputs.
pub const fn has_room(definition: Option<&OpDefinition>, count: usize) -> bool {
    let Some(OpDefinition { inputs, .. }) = definition else { return true };
    count <= inputs.len() || matches!(inputs, [.., last] if matches!(last.arity, Arity::Variadic))
}

/// Whether an op can do without the inputs beyond this many.
pub const fn is_enough(definition: Option<&OpDefinition>, mut count: usize) -> bool {
    let Some(OpDefinition { inputs, .. }) = definition else { return true };
    while count < inputs.len() && matches!(inputs[count].arity, Arity::Optional) {
        count += 1;
    }
    count >= inputs.len()
}

impl Term {
    /// Whether it can match an output of this op.
    pub(super) fn can_start(&self, op: &Operator) -> bool {
        match self {
            Self::Named(_, inner) => inner.can_start(op),
            Self::Either(options) => options.iter().any(|option| option.can_start(op)),
            Self::Op { head, inputs, skippable } => {
                head.accepts(op) || (*skippable && inputs[0].can_start(op))
            }
            _ => false,
        }
    }

    fn children(&self) -> &'static [Term] {
        match *self {
            Self::Named(_, inner) => std::slice::from_ref(inner),
            Self::Either(terms) | Self::Op { inputs: terms, .. } => terms,
            _ => &[],
        }
    }

    /// The ops that it can start at.
    pub(super) fn first_heads(&self) -> Vec<Head> {
        match self {
            Self::Op { head, .. } => vec![*head],
            _ => self.children().iter().flat_map(Self::first_heads).collect(),
        }
    }

    fn structs(&self, found: &mut Vec<TypeId>) {
        if let Self::Op { head: Head::Struct(id, _), .. } = self
            && !found.contains(id)
        {
            found.push(*id);
        }
        self.children().iter().for_each(|child| child.structs(found));
    }
}

/// Every pattern, in the order in which they are tried. It does not depend on the order of linking.
pub(crate) static PATTERNS: LazyLock<Vec<&'static Pattern>> = LazyLock::new(|| {
    let mut patterns: Vec<_> = inventory::iter::<Registered>.into_iter().map(|entry| entry.0).collect();
    patterns
        .sort_by_key(|pattern| (Reverse((pattern.priority, pattern.depth)), pattern.name, pattern.module));
    patterns
});

/// The structs of the ops that any pattern names.
pub(super) static NAMED: LazyLock<Vec<TypeId>> = LazyLock::new(|| {
    let mut named = Vec::new();
    PATTERNS.iter().for_each(|pattern| pattern.term.structs(&mut named));
    named
});

/// Records that these nodes are the parts of a composite, if any pattern names that.
pub(crate) fn note_expansion(
    lineage: &mut Lineage,
    op: &Operator,
    inputs: &[Option<ValueId>],
    output: ValueId,
    nodes: Range<usize>,
) {
    if NAMED.contains(&struct_of(op)) {
        lineage.record(struct_of(op), output, Expanded { op: op.clone(), inputs: inputs.into(), nodes });
    }
}
