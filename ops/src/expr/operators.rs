//! Rust's operators on expressions.

use std::ops;

use opweave::ir::{Fractional, Numeric};
use opweave::kernel::Stored;
use opweave::prelude::*;

use super::operand::Operand;
use super::{Expr, ExprOperand};
use crate::{
    Add, And, BitShift, BitwiseAnd, BitwiseOr, BitwiseXor, Div, Mod, Mul, Neg, Not, Or, ShiftDirection, Sub,
    Xor,
};

/// Applies an op to operands that all hold `T`.
#[track_caller]
pub(super) fn combine<T: Stored, U, const N: usize>(
    op: impl Into<Operator>,
    operands: [Operand; N],
) -> Expr<U> {
    combine_erased(op.into(), operands, T::KNOWN_TYPE).assume()
}

/// Not generic in the op or the type, so that a formula's code stays small.
#[track_caller]
fn combine_erased<const N: usize>(op: Operator, operands: [Operand; N], dtype: Option<DataType>) -> Expr {
    Expr::from_step(|scope| {
        let inputs = scope.operands(operands, dtype)?;
        scope.apply(op, &inputs)
    })
}

impl<T> Expr<T> {
    pub(super) fn assume<U>(self) -> Expr<U> {
        Expr::new(self.traced)
    }
}

macro_rules! number_on_the_left {
    ($name:ident::$method:ident, $op:expr, $bound:ident: $($number:ty),*) => {$(
        impl<T: $bound> ops::$name<Expr<T>> for $number {
            type Output = Expr<T>;

            #[track_caller]
            fn $method(self, other: Expr<T>) -> Expr<T> {
                combine::<T, T, 2>($op, [ExprOperand::<T>::operand(self), other.operand()])
            }
        }
    )*};
}

macro_rules! arithmetic {
    ($($name:ident::$method:ident, $assign:ident::$assign_method:ident => $op:expr;)*) => {$(
        impl<T: Numeric, R: ExprOperand<T>> ops::$name<R> for Expr<T> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: R) -> Self {
                combine::<T, T, 2>($op, [self.operand(), other.operand()])
            }
        }

        impl<T: Numeric, R: ExprOperand<T>> ops::$assign<R> for Expr<T> {
            #[track_caller]
            fn $assign_method(&mut self, other: R) {
                *self = ops::$name::$method(*self, other);
            }
        }

        number_on_the_left!($name::$method, $op, Fractional: f32, f64);
        number_on_the_left!($name::$method, $op, Numeric: i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
    )*};
}

// As in Rust, a quotient of integers rounds towards zero, and a remainder has the sign of the dividend.
arithmetic! {
    Add::add, AddAssign::add_assign => Add;
    Sub::sub, SubAssign::sub_assign => Sub;
    Mul::mul, MulAssign::mul_assign => Mul;
    Div::div, DivAssign::div_assign => Div;
    Rem::rem, RemAssign::rem_assign => Mod { fmod: true };
}

macro_rules! logic {
    ($($name:ident::$method:ident, $assign:ident::$assign_method:ident => $op:expr;)*) => {$(
        impl<R: ExprOperand<bool>> ops::$name<R> for Expr<bool> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: R) -> Self {
                combine::<bool, bool, 2>($op, [self.operand(), other.operand()])
            }
        }

        impl<R: ExprOperand<bool>> ops::$assign<R> for Expr<bool> {
            #[track_caller]
            fn $assign_method(&mut self, other: R) {
                *self = ops::$name::$method(*self, other);
            }
        }

        impl ops::$name<Expr<bool>> for bool {
            type Output = Expr<bool>;

            #[track_caller]
            fn $method(self, other: Expr<bool>) -> Expr<bool> {
                ops::$name::$method(other, self)
            }
        }
    )*};
}

logic! {
    BitAnd::bitand, BitAndAssign::bitand_assign => And;
    BitOr::bitor, BitOrAssign::bitor_assign => Or;
    BitXor::bitxor, BitXorAssign::bitxor_assign => Xor;
}

macro_rules! bits {
    ($($integer:ty),*) => {$(
        bits!($integer: BitAnd::bitand => BitwiseAnd);
        bits!($integer: BitOr::bitor => BitwiseOr);
        bits!($integer: BitXor::bitxor => BitwiseXor);
        bits!($integer: Shl::shl => BitShift { direction: ShiftDirection::Left });
        bits!($integer: Shr::shr => BitShift { direction: ShiftDirection::Right });
    )*};
    ($integer:ty: $name:ident::$method:ident => $op:expr) => {
        impl<R: ExprOperand<$integer>> ops::$name<R> for Expr<$integer> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: R) -> Self {
                combine::<$integer, $integer, 2>($op, [self.operand(), other.operand()])
            }
        }
    };
}

// The types that codes are packed in.
bits!(u8, u16, u32, i32);

impl<T: Numeric> ops::Neg for Expr<T> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        combine::<T, T, 1>(Neg, [self.operand()])
    }
}

impl ops::Not for Expr<bool> {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        combine::<bool, bool, 1>(Not, [self.operand()])
    }
}
