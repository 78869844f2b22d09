//! An integer that may vary, with its arithmetic and the questions that can be asked of it.

use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use super::recorder::agree;
use super::{Freedom, Function, Numbers, Results, derive};
use crate::Result;
use crate::tensor::Shape;

/// An index into [`Numbers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Term(pub u32);

/// An integer: its present value, and its term if it varies. Two are `==` if they are the very same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Number {
    pub(super) value: i64,
    pub(super) term: Option<Term>,
    /// Whether it is [`Freedom::Unguessed`], as what is computed from it then is.
    pub(super) is_unguessed: bool,
}

/// The numbers of a shape.
pub(crate) type Axes = SmallVec<[Number; 4]>;

pub(crate) fn fixed_axes(shape: &[usize]) -> Axes {
    shape.iter().map(|&axis| Number::from(axis)).collect()
}

/// The shape that some axes come to.
#[inline]
pub(crate) fn shape_at(axes: &[Number], numbers: &Numbers) -> Shape {
    axes.iter().map(|&axis| numbers.size(axis)).collect()
}

pub(crate) fn product(factors: &[Number]) -> Number {
    factors.iter().fold(Number::fixed(1), |product, &factor| product.apply(Operation::Multiply, factor))
}

impl From<usize> for Number {
    fn from(size: usize) -> Self {
        Self::fixed(i64::try_from(size).unwrap_or(i64::MAX))
    }
}

/// All of these saturate, and none gives a negative result from sizes. Dividing by 0 gives 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    IsEqual,
    IsLess,
}

impl Operation {
    fn on(self, left: i64, right: i64) -> i64 {
        match self {
            Self::Add => left.saturating_add(right),
            Self::Subtract => left.saturating_sub(right).max(0),
            Self::Multiply => left.saturating_mul(right),
            Self::Divide => left.checked_div(right).unwrap_or(0),
            Self::Remainder => left.checked_rem(right).unwrap_or(0),
            Self::IsEqual => i64::from(left == right),
            Self::IsLess => i64::from(left < right),
        }
    }
}

impl Number {
    pub(crate) const fn fixed(value: i64) -> Self {
        Self { value, term: None, is_unguessed: false }
    }

    pub(crate) fn varies(self) -> bool {
        self.term.is_some()
    }

    /// The present value. Whatever is decided from it holds for the present inputs alone.
    pub(crate) fn present(self) -> i64 {
        self.value
    }

    pub(super) fn apply(self, operation: Operation, other: Self) -> Self {
        let present = Self::fixed(operation.on(self.value, other.value));
        match operation {
            _ if !self.varies() && !other.varies() => present,
            Operation::Multiply if self == Self::fixed(1) => other,
            Operation::Multiply if other == Self::fixed(1) => self,
            Operation::Add if other == Self::fixed(0) => self,
            Operation::IsEqual | Operation::IsLess if self == other => present,
            _ => derive(Arithmetic(self, operation, other)).map_or(present, |derived| derived.numbers[0]),
        }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        self.apply(Operation::Add, other)
    }

    pub(crate) fn times(self, other: Self) -> Self {
        self.apply(Operation::Multiply, other)
    }

    /// Whether the two are equal. The tape relies on the answer.
    pub(crate) fn equals(self, other: Self) -> bool {
        self.apply(Operation::IsEqual, other).value == 1
    }

    /// Whether the two are equal for the whole family. Where they are equal only by chance the answer is no, on
    /// which the tape does not rely.
    pub(crate) fn always_equals(self, other: Self) -> bool {
        self == other || (agree(self, other) && self.equals(other))
    }

    /// Keeps the family to the inputs for which it has its present value.
    pub(crate) fn pin(self, reason: impl FnOnce() -> String) -> i64 {
        if self.varies() {
            derive(Pin { number: self, reason: reason() });
        }
        self.value
    }
}

#[derive(Hash, PartialEq)]
struct Arithmetic(Number, Operation, Number);

impl Function for Arithmetic {
    fn evaluate(&self, numbers: &Numbers, results: &mut Results) -> Result<()> {
        let Self(left, operation, right) = *self;
        let is_question = matches!(operation, Operation::IsEqual | Operation::IsLess);
        let freedom = match (is_question, left.is_unguessed || right.is_unguessed) {
            (true, _) => Freedom::Fixed,
            (false, true) => Freedom::Unguessed,
            (false, false) => Freedom::Free,
        };
        results.push(operation.on(numbers.get(left), numbers.get(right)), freedom);
        Ok(())
    }
}

#[derive(PartialEq)]
struct Pin {
    number: Number,
    reason: String,
}

impl Hash for Pin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.number.hash(state);
    }
}

impl Function for Pin {
    fn evaluate(&self, numbers: &Numbers, results: &mut Results) -> Result<()> {
        if numbers.get(self.number) != self.number.value {
            results.pin();
        }
        Ok(())
    }

    fn reason(&self) -> Option<String> {
        Some(self.reason.clone())
    }
}
