//! A kernel and its *formula*, the composite that `same_as` names. `#[op]` compares the two at compile time.

use super::{Arity, AttrDefinition, AttrKind, Form, Op, OpDefinition, Operator, Port, PortType};
use crate::error::guard;
use crate::tensor::DataType;
use crate::{Context, Result};

impl Operator {
    /// The composite that means the same, with this op's attributes.
    pub(crate) fn formula(&self) -> Result<Option<Self>> {
        let Some(formula) = self.definition().same_as else { return Ok(None) };
        let created = guard(|| (formula.create)(&self.attributes()));
        created.at(|| format!("its formula, {}", formula.name)).map(Some)
    }

    /// The outputs to ask of this formula: those that its kernel gives, and those that it cannot leave out.
    pub(crate) fn with_required(&self, wanted: &[bool]) -> Vec<bool> {
        let ports = self.definition().outputs;
        let required =
            ports.iter().rposition(|port| port.arity == Arity::Required).map_or(0, |last| last + 1);
        let mut wanted = wanted.to_vec();
        wanted.resize(wanted.len().max(required), false);
        for (is_wanted, port) in wanted.iter_mut().zip(ports) {
            *is_wanted |= port.arity == Arity::Required;
        }
        wanted
    }
}

/// What `same_as` may name.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an op",
    label = "not an op's struct",
    note = "`same_as` names the struct that `#[op]` makes from a composite"
)]
pub trait Formula {}

#[diagnostic::do_not_recommend]
impl<O: Op> Formula for O {}

/// The definition of the struct `F`, which must be an op's.
pub const fn of_formula<F: Formula>(found: Option<&'static OpDefinition>) -> Option<&'static OpDefinition> {
    found
}

/// A kernel and its formula. Each method is one thing that must hold, given that those before it do.
#[derive(Clone, Copy)]
pub struct Pair {
    kernel: &'static OpDefinition,
    formula: &'static OpDefinition,
}

impl Pair {
    /// An op that `#[op]` did not declare has no definition at compile time, and counts as no composite.
    pub const fn new(kernel: &'static OpDefinition, formula: Option<&'static OpDefinition>) -> Self {
        let Some(formula) = formula else { return Self { kernel, formula: kernel } };
        Self { kernel, formula }
    }

    /// Whether the formula is a composite.
    pub const fn is_composite(self) -> bool {
        matches!(self.formula.form, Form::Composite)
    }

    /// The inputs of both.
    pub const fn inputs(self) -> Ports {
        Ports { pair: self, own: self.kernel.inputs, theirs: self.formula.inputs, are_inputs: true }
    }

    /// The outputs of both.
    pub const fn outputs(self) -> Ports {
        Ports { pair: self, own: self.kernel.outputs, theirs: self.formula.outputs, are_inputs: false }
    }

    /// Whether the formula has this attribute of the kernel.
    pub const fn has_attribute(self, index: usize) -> bool {
        find(self.formula.attributes, self.kernel.attributes[index].name).is_some()
    }

    /// Whether the formula takes every value of this attribute of the kernel.
    pub const fn attributes_agree(self, index: usize) -> bool {
        let own = &self.kernel.attributes[index];
        let Some(theirs) = find(self.formula.attributes, own.name) else { return false };
        let may_be_absent = !own.required && own.default.is_none();
        fits(own.kind, theirs.kind) && !(may_be_absent && theirs.required)
    }

    /// Whether the formula can do without the attributes that the kernel lacks.
    pub const fn other_attributes_are_optional(self) -> bool {
        let mut attributes = self.formula.attributes;
        while let [first, rest @ ..] = attributes {
            if first.required && find(self.kernel.attributes, first.name).is_none() {
                return false;
            }
            attributes = rest;
        }
        true
    }
}

/// The inputs, or the outputs, of a kernel and of its formula.
#[derive(Clone, Copy)]
pub struct Ports {
    pair: Pair,
    own: &'static [Port],
    theirs: &'static [Port],
    are_inputs: bool,
}

impl Ports {
    /// Whether the formula has a port in this place, and does not have the kernel's name for it in another.
    pub const fn has_place(self, index: usize) -> bool {
        let mut other = 0;
        while other < self.theirs.len() {
            if other != index && is_same(self.own[index].name, self.theirs[other].name) {
                return false;
            }
            other += 1;
        }
        index < self.theirs.len()
    }

    /// Whether the formula takes, or gives, as many tensors here as the kernel may.
    pub const fn arities_agree(self, index: usize) -> bool {
        match (self.own[index].arity, self.theirs[index].arity) {
            (Arity::Variadic, theirs) => matches!(theirs, Arity::Variadic),
            (_, Arity::Variadic) => false,
            (Arity::Optional, Arity::Required) => !self.are_inputs,
            _ => true,
        }
    }

    /// Whether the formula allows each type that the kernel does, as far as both declare them.
    pub const fn types_agree(self, index: usize) -> bool {
        let own = types(self.pair.kernel, &self.own[index]);
        let theirs = types(self.pair.formula, &self.theirs[index]);
        let (Some(mut own), Some(theirs)) = (own, theirs) else { return true };
        while let [first, rest @ ..] = own {
            if !has_type(theirs, *first) {
                return false;
            }
            own = rest;
        }
        true
    }

    /// Whether the formula can do without the ports that the kernel lacks.
    pub const fn rest_is_optional(self) -> bool {
        let mut index = self.own.len();
        while index < self.theirs.len() && matches!(self.theirs[index].arity, Arity::Optional) {
            index += 1;
        }
        index >= self.theirs.len()
    }
}

const fn types(definition: &OpDefinition, port: &'static Port) -> Option<&'static [DataType]> {
    match &port.ty {
        PortType::Parameter(index) => Some(definition.types[*index].allowed),
        PortType::Fixed(dtype) => Some(std::slice::from_ref(dtype)),
        PortType::Accumulator(_) | PortType::Any => None,
    }
}

const fn has_type(mut types: &[DataType], wanted: DataType) -> bool {
    while let [first, rest @ ..] = types {
        if *first as usize == wanted as usize {
            return true;
        }
        types = rest;
    }
    false
}

const fn find(mut attributes: &'static [AttrDefinition], name: &str) -> Option<&'static AttrDefinition> {
    while let [first, rest @ ..] = attributes {
        if is_same(first.name, name) {
            return Some(first);
        }
        attributes = rest;
    }
    None
}

/// Whether a value of the first kind is one of the second. The variants of two enums are compared in a call.
const fn fits(own: AttrKind, theirs: AttrKind) -> bool {
    use AttrKind::*;
    matches!(
        (own, theirs),
        (Bool, Bool)
            | (Int, Int)
            | (Ints, Ints)
            | (Float, Float)
            | (Floats, Floats)
            | (String | Enum(_), String | Enum(_))
            | (Strings, Strings)
            | (Tensor, Tensor)
            | (DataType, DataType)
            | (Graph, Graph)
            | (Graphs, Graphs)
            | (Type, Type)
            | (Group, Group)
    )
}

/// `==`, which a `const fn` cannot call.
const fn is_same(one: &str, other: &str) -> bool {
    let (one, other) = (one.as_bytes(), other.as_bytes());
    let mut index = 0;
    while index < one.len() && index < other.len() && one[index] == other[index] {
        index += 1;
    }
    index == one.len() && index == other.len()
}
