//! What `#[op]` needs of the expressions in which a formula is written.
//!
//! The type itself is `opweave_ops::Expr`, since its operators are standard ops, which the runtime never names.

use smallvec::SmallVec;

use super::{Graph, Operator, Value};
use crate::Result;
use crate::kernel::{Any, Float, Number, Stored};
use crate::tensor::DataType;

/// An expression without its static type. The default stands for one that could not be built.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Traced {
    /// The value in the graph.
    pub value: Option<Value>,
    /// The expression's type, where the value may not tell it.
    pub dtype: Option<DataType>,
    /// Whether the value is an `f32` that has yet to be rounded to `dtype`.
    pub is_wide: bool,
}

impl Traced {
    /// A value as it is.
    pub fn new<T>(value: Value<T>, dtype: Option<DataType>) -> Self {
        Self { value: Some(value.erase()), dtype, is_wide: false }
    }
}

/// A tensor in a formula. Its operations add nodes to the graph that the formula was given.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an expression",
    label = "this must be an `opweave_ops::Expr`",
    note = "`Expr::from(value)` makes one of a `Value`, and `Expr::scalar(2.0)` of a number"
)]
pub trait Expression: Copy {
    /// What it holds.
    type Element;
    /// An expression that holds `U`.
    type Of<U>: Expression<Element = U>;

    /// Gives an expression this type, with no check.
    fn from_traced(traced: Traced) -> Self;

    /// Forgets the type.
    fn traced(self) -> Traced;

    /// Runs a formula's body on a graph, and returns its results as values, or else its first mistake.
    fn build(
        graph: &mut Graph,
        body: impl FnOnce() -> Result<Vec<Option<Traced>>>,
    ) -> Result<Vec<Option<Value>>>;

    /// Applies an op within a formula's body. After a mistake it returns no outputs.
    #[track_caller]
    fn apply(op: Operator, inputs: &[Option<Traced>], output_count: usize) -> Vec<Traced>;
}

/// The types of the expressions that have arithmetic: every [`Number`], and [`Any`], which is checked later.
#[diagnostic::on_unimplemented(
    message = "an `Expr<{Self}>` has no arithmetic",
    label = "this needs numbers",
    note = "convert it first, as in `x.cast::<f32>()`, or give its type parameter the bound `Number` or `Float`"
)]
pub trait Numeric: Stored {}

#[diagnostic::do_not_recommend]
impl<T: Number> Numeric for T {}
#[diagnostic::do_not_recommend]
impl Numeric for Any {}

/// The types of the expressions that hold fractions: every [`Float`], and [`Any`], which is checked later.
#[diagnostic::on_unimplemented(
    message = "an `Expr<{Self}>` does not hold floats",
    label = "this needs floats",
    note = "convert it first, as in `x.cast::<f32>()`, or give its type parameter the bound `Float`"
)]
pub trait Fractional: Numeric {}

#[diagnostic::do_not_recommend]
impl<T: Float> Fractional for T {}
#[diagnostic::do_not_recommend]
impl Fractional for Any {}

/// An input of a formula.
pub fn expression<E: Expression>(value: Value) -> E {
    E::from_traced(Traced::new(value, None))
}

/// A variadic input of a formula.
pub fn expressions<E: Expression>(values: Vec<Value>) -> Vec<E> {
    values.into_iter().map(expression).collect()
}

/// The operands of an op's `of`, or the results of a formula.
#[derive(Default)]
pub struct Expressions(SmallVec<[Option<Traced>; 4]>);

impl Expressions {
    /// Adds one.
    #[must_use]
    pub fn one(self, expression: impl Expression) -> Self {
        self.optional(Some(expression))
    }

    /// Adds one, present or not.
    #[must_use]
    pub fn optional(mut self, expression: Option<impl Expression>) -> Self {
        self.0.push(expression.map(Expression::traced));
        self
    }

    /// Adds several.
    #[must_use]
    pub fn many(mut self, expressions: &[impl Expression]) -> Self {
        self.0.extend(expressions.iter().map(|expression| Some(expression.traced())));
        self
    }

    /// As the results of a formula.
    pub fn results(self) -> Vec<Option<Traced>> {
        self.0.into_vec()
    }

    /// Applies an op to them, for `single` outputs and then `variadic` more.
    #[track_caller]
    pub fn apply<E: Expression>(self, op: Operator, single: usize, variadic: usize) -> Applied {
        Applied(E::apply(op, &self.0, single.saturating_add(variadic)).into_iter())
    }
}

/// The outputs of an op in a formula, to be given the types that its definition promises.
pub struct Applied(std::vec::IntoIter<Traced>);

impl Applied {
    /// The next output.
    pub fn one<E: Expression>(&mut self) -> E {
        E::from_traced(self.0.next().unwrap_or_default())
    }

    /// The next `count`. There are that many after a mistake too, since the body will index them.
    pub fn many<E: Expression>(&mut self, count: usize) -> Vec<E> {
        (0..count.min(Graph::MAX_OUTPUTS)).map(|_| self.one()).collect()
    }
}

/// The right operand of an operator whose left one is a literal.
///
/// Rust settles the type of a literal last, too late for the method in `(1.0 - x).ln()`. So `#[op]` passes such a
/// literal through `(&Beside(&x)).float(..)`, which finds [`BesideExpression`] if it can, and else [`BesideOther`].
pub struct Beside<'a, R>(pub &'a R);

/// Gives a literal the widest type of its kind.
pub trait BesideExpression {
    /// A literal with a fraction.
    fn float(&self, literal: f64) -> f64 {
        literal
    }

    /// A whole literal.
    fn integer(&self, literal: i64) -> i64 {
        literal
    }
}

impl<E: Expression> BesideExpression for Beside<'_, E> {}

/// Leaves a literal's type open.
pub trait BesideOther {
    /// A literal with a fraction.
    fn float<L>(&self, literal: L) -> L {
        literal
    }

    /// A whole literal.
    fn integer<L>(&self, literal: L) -> L {
        literal
    }
}

impl<R> BesideOther for &Beside<'_, R> {}
