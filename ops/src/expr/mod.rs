//! Expressions: tensors with operators and methods, in which a formula is written.
//!
//! An [`Expr`] is only a handle. `scope` keeps the graph that it adds to and the first mistake, and `precision` decides
//! where 16-bit floats are widened and rounded. The other modules are its operations, each a few standard ops.

mod functions;
mod operand;
mod operators;
mod precision;
mod reductions;
mod results;
mod scan;
mod scope;
mod shape;

use std::fmt;
use std::marker::PhantomData;

use opweave::ir::{Expression, Traced};
use opweave::kernel::Stored;
use opweave::prelude::*;

pub use self::operand::ExprOperand;
pub use self::reductions::{Axes, einsum};
pub use self::results::{ExprResults, formula};
pub use self::scan::{ExprGroup, scan};
use self::scope::{Scope, step};
pub use self::shape::concat;

/// A tensor in a formula.
///
/// ```
/// use opweave_ops::prelude::*;
///
/// #[op(domain = "com.example", composite)]
/// fn gemma_norm<T: Float>(x: Expr<T>, w: Expr<T>, #[attr(default = 1e-6)] epsilon: f32) -> Expr<T> {
///     x * ((x * x).mean(-1) + epsilon).rsqrt() * (1.0 + w)
/// }
/// # fn main() {}
/// ```
///
/// Operands broadcast as in NumPy, and a negative axis counts from the end. Any op applies through its `of`, as in
/// `Elu::default().of(x)`. No operation fails by itself: the first mistake is kept with its line, and is the error of
/// the composite or of [`formula`].
///
/// Arithmetic on `f16` and `bf16` is done in `f32`, and rounded where a value leaves the formula or is
/// [`cast`](Self::cast). A plain `Expr` holds any type, which is checked as each node is added.
#[must_use = "an operation gives a new expression, and changes none"]
pub struct Expr<T = Any> {
    traced: Traced,
    element: PhantomData<fn() -> T>,
}

impl<T> Expr<T> {
    fn new(traced: Traced) -> Self {
        Self { traced, element: PhantomData }
    }

    /// The result of one operation.
    #[track_caller]
    fn from_step(operation: impl FnOnce(&mut Scope) -> Result<Traced>) -> Self {
        Self::new(step(operation).unwrap_or_default())
    }

    /// Forgets the element type.
    pub fn erase(self) -> Expr {
        Expr::new(self.traced)
    }

    /// Restores the element type. It is a mistake if the expression has another.
    #[track_caller]
    pub fn typed<U: Element>(self) -> Expr<U> {
        Expr::from_step(|scope| scope.typed(self.traced, U::DATA_TYPE))
    }

    /// Converts to another type. A float that becomes a 16-bit float is rounded here, even if it has that type. An
    /// integer is not, so positions and sizes stay exact.
    #[track_caller]
    pub fn cast<U: Element>(self) -> Expr<U> {
        Expr::from_step(|scope| scope.cast(self.traced, U::DATA_TYPE))
    }

    /// As [`cast`](Self::cast), to the type of another expression.
    #[track_caller]
    pub fn cast_like<U>(self, other: Expr<U>) -> Expr<U> {
        Expr::from_step(|scope| scope.cast(self.traced, scope.known_dtype(other.traced)?))
    }

    /// A constant, whose elements must have the type `T`.
    #[track_caller]
    pub fn constant(tensor: impl Into<Tensor>) -> Self
    where
        T: Stored,
    {
        let tensor = tensor.into();
        Self::from_step(|scope| {
            let dtype = T::KNOWN_TYPE.unwrap_or(tensor.dtype());
            let constant = Traced::new(scope.graph.constant(tensor), None);
            scope.typed(constant, dtype)
        })
    }

    /// A number as a constant of rank 0, such as for an op's [`of`](crate::Clip::of).
    #[track_caller]
    pub fn scalar(number: impl ExprOperand<T>) -> Self
    where
        T: Element,
    {
        let number = number.operand();
        Self::from_step(|scope| Ok(scope.operands([number], Some(T::DATA_TYPE))?[0]))
    }
}

impl<T> Copy for Expr<T> {}
impl<T> Clone for Expr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> fmt::Debug for Expr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Expr").field(&self.traced.value).finish()
    }
}

/// A value, for use in a [`formula`] on its graph.
impl<T: Stored> From<Value<T>> for Expr<T> {
    fn from(value: Value<T>) -> Self {
        Self::new(Traced::new(value, T::KNOWN_TYPE))
    }
}

impl<T> Expression for Expr<T> {
    type Element = T;
    type Of<U> = Expr<U>;

    fn from_traced(traced: Traced) -> Self {
        Self::new(traced)
    }

    fn traced(self) -> Traced {
        self.traced
    }

    fn build(
        graph: &mut Graph,
        body: impl FnOnce() -> Result<Vec<Option<Traced>>>,
    ) -> Result<Vec<Option<Value>>> {
        let mut body = Some(body);
        scope::build(graph, &mut || body.take().expect("a body runs once")())
    }

    #[track_caller]
    fn apply(op: Operator, inputs: &[Option<Traced>], output_count: usize) -> Vec<Traced> {
        step(|scope| scope.apply_all(op, inputs, output_count)).unwrap_or_default()
    }
}
