//! From what a name matched to an argument of the pattern's function.

use crate::ir::{Op, Operator, Value};
use crate::tensor::{DataType, Element, Tensor};
use crate::{Result, error};

/// What a parameter's type requires of the graph.
#[derive(Clone, Copy, PartialEq)]
pub enum Demand {
    /// Any value will do.
    Nothing,
    /// A value of this type.
    Type(DataType),
    /// A constant of one real number.
    Number,
    /// A constant of one integer.
    Integer,
    /// A constant.
    Constant,
    /// The op that computes the value.
    Op,
}

/// What a name matched. It owns its parts, since the function may change the graph while it holds them.
#[derive(Default)]
pub enum Bound {
    #[default]
    Nothing,
    Value(Value),
    List(Vec<Value>),
    Number(f64),
    Integer(i64),
    Constant(Tensor),
    Op(Operator),
}

impl Bound {
    /// The argument for a parameter that is an `Option`.
    pub fn optional<'a, A: Argument<'a>>(&'a self) -> Result<Option<A>> {
        Ok(A::take(self))
    }

    /// The argument for any other.
    pub fn required<'a, A: Argument<'a>>(&'a self) -> Result<A> {
        A::take(self).ok_or_else(|| error!(Type: "a name did not match a {}", std::any::type_name::<A>()))
    }
}

/// The type of a parameter of a pattern.
#[diagnostic::on_unimplemented(
    message = "a pattern cannot give a `{Self}`",
    note = "take a `Value`, `f64`, `i64`, `&Tensor`, or a reference to an op's struct"
)]
pub trait Argument<'a>: Sized {
    const DEMAND: Demand;

    fn take(bound: &'a Bound) -> Option<Self>;
}

macro_rules! argument {
    ($([$($generics:tt)*] $ty:ty, $demand:expr, $variant:ident($held:ident) => $taken:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Argument<'a> for $ty {
            const DEMAND: Demand = $demand;

            fn take(bound: &'a Bound) -> Option<Self> {
                if let Bound::$variant($held) = bound { $taken } else { None }
            }
        }
    )*};
}

argument! {
    ['a] Value, Demand::Nothing, Value(value) => Some(*value);
    ['a, T: Element] Value<T>, Demand::Type(T::DATA_TYPE), Value(value) => Some(value.assume());
    ['a] &'a [Value], Demand::Nothing, List(values) => Some(values);
    ['a] f64, Demand::Number, Number(number) => Some(*number);
    ['a] i64, Demand::Integer, Integer(integer) => Some(*integer);
    ['a] &'a Tensor, Demand::Constant, Constant(tensor) => Some(tensor);
    ['a] &'a Operator, Demand::Op, Op(op) => Some(op);
    ['a, O: Op] &'a O, Demand::Op, Op(op) => op.downcast();
}

/// What a parameter of this type demands.
pub const fn demand<A: Argument<'static>>() -> Demand {
    A::DEMAND
}

/// A pattern's result, without its element type.
pub fn erased<T>(result: Result<Option<Value<T>>>) -> Result<Option<Value>> {
    Ok(result?.map(Value::erase))
}
