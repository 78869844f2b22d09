//! The methods that work on each element: functions, comparisons and selection.
//!
//! Each has its bound in a `where` of its own, so that the compiler reports the wrong type and not a missing method.

use std::f64::consts::LN_2;

use opweave::ir::{Fractional, Numeric};
use opweave::kernel::Stored;

use super::operators::combine;
use super::{Expr, ExprOperand};
use crate as op;

macro_rules! unary {
    ($bound:ident -> $result:ty: $(#[doc = $doc:literal] $name:ident => $op:expr;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name(self) -> Expr<$result>
        where
            T: $bound,
        {
            combine::<T, $result, 1>($op, [self.operand()])
        }
    )*};
}

macro_rules! binary {
    ($bound:ident -> $result:ty: $(#[doc = $doc:literal] $name:ident => $op:expr;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name(self, other: impl ExprOperand<T>) -> Expr<$result>
        where
            T: $bound,
        {
            combine::<T, $result, 2>($op, [self.operand(), other.operand()])
        }
    )*};
}

impl<T> Expr<T> {
    unary! { Numeric -> T:
        /// The absolute value.
        abs => op::Abs;
        /// 1 above zero and -1 below it.
        sign => op::Sign;
        /// Zero in place of what is negative.
        relu => op::Relu;
    }

    unary! { Fractional -> T:
        /// The square root.
        sqrt => op::Sqrt;
        /// `1 / x`.
        recip => op::Reciprocal;
        /// e to the power `x`.
        exp => op::Exp;
        /// `exp(x) - 1`, accurate near zero.
        exp_m1 => op::Expm1;
        /// The natural logarithm.
        ln => op::Log;
        /// `ln(1 + x)`, accurate near zero.
        ln_1p => op::Log1p;
        /// The sine.
        sin => op::Sin;
        /// The cosine.
        cos => op::Cos;
        /// The tangent.
        tan => op::Tan;
        /// The hyperbolic tangent.
        tanh => op::Tanh;
        /// The error function.
        erf => op::Erf;
        /// `1 / (1 + exp(-x))`.
        sigmoid => op::Sigmoid;
        /// `ln(1 + exp(x))`, which does not overflow.
        softplus => op::Softplus;
        /// The exact GELU.
        gelu => op::Gelu::default();
        /// Rounds down.
        floor => op::Floor;
        /// Rounds up.
        ceil => op::Ceil;
        /// Rounds to the nearest integer, and halves to the even one.
        round => op::Round;
    }

    unary! { Fractional -> bool:
        /// Whether it is not a number.
        is_nan => op::IsNan;
        /// Whether it is either infinity.
        is_infinite => op::IsInf::default();
    }

    binary! { Numeric -> T:
        /// The greater of two, or NaN if one is.
        maximum => op::Max;
        /// The lesser of two, or NaN if one is.
        minimum => op::Min;
        /// `x` to a power. The small whole ones become multiplications.
        pow => op::Pow;
    }

    binary! { Numeric -> bool:
        /// `x < other`.
        lt => op::Less;
        /// `x <= other`.
        le => op::LessOrEqual;
        /// `x > other`.
        gt => op::Greater;
        /// `x >= other`.
        ge => op::GreaterOrEqual;
    }

    binary! { Stored -> bool:
        /// `x == other`.
        eq => op::Equal;
    }

    /// `x != other`.
    #[track_caller]
    pub fn ne(self, other: impl ExprOperand<T>) -> Expr<bool>
    where
        T: Stored,
    {
        !self.eq(other)
    }

    /// `x * x`.
    #[track_caller]
    pub fn square(self) -> Self
    where
        T: Numeric,
    {
        self * self
    }

    /// `1 / sqrt(x)`.
    #[track_caller]
    pub fn rsqrt(self) -> Self
    where
        T: Fractional,
    {
        self.sqrt().recip()
    }

    /// 2 to the power `x`.
    #[track_caller]
    pub fn exp2(self) -> Self
    where
        T: Fractional,
    {
        (self * LN_2).exp()
    }

    /// `x * sigmoid(x)`.
    #[track_caller]
    pub fn silu(self) -> Self
    where
        T: Fractional,
    {
        self * self.sigmoid()
    }

    /// Raises `x` to `low`, then lowers it to `high`.
    #[track_caller]
    pub fn clamp(self, low: impl ExprOperand<T>, high: impl ExprOperand<T>) -> Self
    where
        T: Numeric,
    {
        let operands = [self.operand(), low.operand(), high.operand()];
        Self::from_step(|scope| {
            let [x, low, high] = scope.operands(operands, T::KNOWN_TYPE)?;
            // The standard's `Clip` takes only scalars.
            if [low, high].into_iter().all(|bound| scope.rank(bound).is_ok_and(|rank| rank == 0)) {
                return scope.apply(op::Clip, &[x, low, high]);
            }
            let raised = scope.apply(op::Max, &[x, low])?;
            scope.apply(op::Min, &[raised, high])
        })
    }
}

impl Expr<bool> {
    /// `chosen` where this is true, and `otherwise` elsewhere.
    #[track_caller]
    pub fn select<T: Stored>(self, chosen: impl ExprOperand<T>, otherwise: impl ExprOperand<T>) -> Expr<T> {
        let operands = [chosen.operand(), otherwise.operand()];
        Expr::from_step(|scope| {
            let [chosen, otherwise] = scope.operands(operands, T::KNOWN_TYPE)?;
            scope.apply(op::Where, &[self.traced, chosen, otherwise])
        })
    }
}
