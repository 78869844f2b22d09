//! What the `apply` of a generated struct accepts.
//!
//! The first input with a type parameter is a `Value<T>`, which fixes `T`. Later ones are [`Operand`]s, and
//! optional ones [`OptionalOperand`]s. A plain [`Value`] is accepted anywhere, and checked when the node is added.

use smallvec::SmallVec;

use super::{Graph, Operator, Value, Values};
use crate::kernel::Any;
use crate::tensor::Element;
use crate::{Result, error};

mod sealed {
    pub trait Input: Copy {
        fn input(self) -> Option<super::Value>;
    }
}

impl<T> sealed::Input for Value<T> {
    fn input(self) -> Option<Value> {
        Some(self.erase())
    }
}

impl<T> sealed::Input for Option<Value<T>> {
    fn input(self) -> Option<Value> {
        self.map(Value::erase)
    }
}

impl sealed::Input for Maybe {
    fn input(self) -> Option<Value> {
        self.0
    }
}

/// A value that can be given where an op wants a tensor of `T`: a `Value<T>`, or a plain `Value`.
#[diagnostic::on_unimplemented(
    message = "the op needs a `Value<{T}>` here, not `{Self}`",
    label = "this has another type",
    note = "inputs that share a type parameter must agree; convert one with a `Cast`"
)]
pub trait Operand<T>: sealed::Input {}

#[diagnostic::do_not_recommend]
impl<T> Operand<T> for Value<T> {}
#[diagnostic::do_not_recommend]
impl<T: Element> Operand<T> for Value {}
#[diagnostic::do_not_recommend]
impl<T: Element> Operand<Any> for Value<T> {}

/// What can be given for an optional input of `T`: an `Option<Value<T>>`, any [`Operand`], or a [`Maybe`].
// There is one impl for `Option`, because with two the compiler could not tell the type of a bare `None`.
#[diagnostic::on_unimplemented(
    message = "the op needs an `Option<Value<{T}>>` here, not `{Self}`",
    label = "this has another type",
    note = "pass the value without `Some`, or wrap the option: `Maybe::from(option)`"
)]
pub trait OptionalOperand<T>: sealed::Input {}

#[diagnostic::do_not_recommend]
impl<T> OptionalOperand<T> for Option<Value<T>> {}
#[diagnostic::do_not_recommend]
impl<T, U> OptionalOperand<T> for Value<U> where Self: Operand<T> {}
#[diagnostic::do_not_recommend]
impl<T> OptionalOperand<T> for Maybe {}

/// An optional input of any type, which is checked when the node is added.
#[derive(Clone, Copy, Debug)]
pub struct Maybe(Option<Value>);

impl<T> From<Option<Value<T>>> for Maybe {
    fn from(value: Option<Value<T>>) -> Self {
        Self(value.map(Value::erase))
    }
}

/// The inputs of a node that is about to be added.
#[derive(Default)]
pub struct Operands(SmallVec<[Option<Value>; 8]>);

impl Operands {
    /// Adds one input, present or not.
    #[must_use]
    pub fn one(mut self, value: impl sealed::Input) -> Self {
        self.0.push(value.input());
        self
    }

    /// Adds the tensors of a variadic input.
    #[must_use]
    pub fn many(mut self, values: &[impl sealed::Input]) -> Self {
        self.0.extend(values.iter().map(|value| value.input()));
        self
    }

    /// Adds the node, with `single` outputs and then `variadic` more.
    #[track_caller]
    pub fn apply(self, graph: &mut Graph, op: Operator, single: usize, variadic: usize) -> Result<Results> {
        Ok(Results(graph.apply(op, &self.0, single.saturating_add(variadic))?.into_iter()))
    }
}

/// The outputs of a node that was just added, to be given the types that its definition promises.
pub struct Results(<Values as IntoIterator>::IntoIter);

impl Results {
    /// The next output.
    pub fn one<T>(&mut self) -> Result<Value<T>> {
        self.0.next().map(Value::assume).ok_or_else(|| error!(Internal: "the node lacks an output"))
    }

    /// All that are left.
    pub fn rest<T>(&mut self) -> Vec<Value<T>> {
        self.0.by_ref().map(Value::assume).collect()
    }
}

/// One part of what a composite returns.
pub trait Returned {
    /// The outputs that it stands for.
    fn values(self) -> Vec<Option<Value>>;
}

impl<V: sealed::Input> Returned for V {
    fn values(self) -> Vec<Option<Value>> {
        vec![self.input()]
    }
}

impl<T> Returned for Vec<Value<T>> {
    fn values(self) -> Vec<Option<Value>> {
        self.into_iter().map(sealed::Input::input).collect()
    }
}

/// Marks the impl of a type table's trait for every `Element`.
pub enum ElementClass {}
/// Marks the impl for every number.
pub enum ArithClass {}
/// Marks the impl for every float.
pub enum RealClass {}
/// Marks the impl for every integer.
pub enum IntClass {}
/// Marks the impls for single types.
pub enum Listed {}
