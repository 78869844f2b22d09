//! The methods that combine elements along axes: reductions, softmax and products.

use std::ops::RangeFull;

use opweave::ir::{Fractional, Numeric, Traced};
use opweave::prelude::*;

use super::Expr;
use crate as op;

/// The axes of a reduction: one, a list such as `[-2, -1]`, or `..` for all.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name axes",
    label = "write an `i64` such as `-1`, a list such as `[-2, -1]`, or `..` for all axes"
)]
pub trait Axes {
    /// The axes, or `None` for all.
    fn list(&self) -> Option<&[i64]>;
}

impl Axes for i64 {
    fn list(&self) -> Option<&[i64]> {
        Some(std::slice::from_ref(self))
    }
}

impl<const N: usize> Axes for [i64; N] {
    fn list(&self) -> Option<&[i64]> {
        Some(self)
    }
}

impl Axes for [i64] {
    fn list(&self) -> Option<&[i64]> {
        Some(self)
    }
}

impl Axes for Vec<i64> {
    fn list(&self) -> Option<&[i64]> {
        Some(self)
    }
}

impl Axes for RangeFull {
    fn list(&self) -> Option<&[i64]> {
        None
    }
}

impl<A: Axes + ?Sized> Axes for &A {
    fn list(&self) -> Option<&[i64]> {
        (**self).list()
    }
}

/// Applies a `Reduce` op that keeps its axes.
#[track_caller]
fn reduce(op: Operator, x: Traced, axes: Option<&[i64]>) -> Expr {
    Expr::from_step(|scope| match axes {
        None => scope.apply(op, &[x]),
        Some([]) => Ok(x),
        Some(axes) => {
            let axes = scope.list(axes);
            scope.apply(op, &[x, axes])
        }
    })
}

macro_rules! reductions {
    ($bound:ident: $(#[doc = $doc:literal] $name:ident => $op:ident;)*) => {$(
        #[doc = $doc]
        ///
        /// The axes stay, at length 1, so that the result broadcasts against `x`.
        #[track_caller]
        pub fn $name(self, axes: impl Axes) -> Self
        where
            T: $bound,
        {
            reduce(op::$op::default().into(), self.traced, axes.list()).assume()
        }
    )*};
}

impl<T> Expr<T> {
    reductions! { Numeric:
        /// The sum over some axes.
        sum => ReduceSum;
        /// The product over some axes.
        prod => ReduceProd;
        /// The greatest value over some axes.
        max => ReduceMax;
        /// The least value over some axes.
        min => ReduceMin;
    }

    reductions! { Fractional:
        /// The mean over some axes.
        mean => ReduceMean;
        /// The Euclidean length over some axes. Its gradient at zero is zero.
        norm => ReduceL2;
        /// `ln(sum(exp(x)))` over some axes, which does not overflow.
        logsumexp => ReduceLogSumExp;
    }

    /// The mean of the squared distances from the mean. The axes stay, at length 1.
    #[track_caller]
    pub fn var(self, axes: impl Axes) -> Self
    where
        T: Fractional,
    {
        (self - self.mean(&axes)).square().mean(&axes)
    }

    /// The index of the first greatest value. The axis stays, at length 1.
    #[track_caller]
    pub fn argmax(self, axis: i64) -> Expr<i64>
    where
        T: Numeric,
    {
        Expr::from_step(|scope| scope.apply(op::ArgMax { axis, ..Default::default() }, &[self.traced]))
    }

    /// The index of the first least value. The axis stays, at length 1.
    #[track_caller]
    pub fn argmin(self, axis: i64) -> Expr<i64>
    where
        T: Numeric,
    {
        Expr::from_step(|scope| scope.apply(op::ArgMin { axis, ..Default::default() }, &[self.traced]))
    }

    /// The running sum along an axis.
    #[track_caller]
    pub fn cumsum(self, axis: i64) -> Self
    where
        T: Numeric,
    {
        Self::from_step(|scope| {
            let axis = Traced::new(scope.graph.scalar(axis), None);
            scope.apply(op::CumSum::default(), &[self.traced, axis])
        })
    }

    /// The exponentials along an axis, divided by their sum.
    #[track_caller]
    pub fn softmax(self, axis: i64) -> Self
    where
        T: Fractional,
    {
        Self::from_step(|scope| scope.apply(op::Softmax { axis }, &[self.traced]))
    }

    /// The logarithm of [`softmax`](Self::softmax), accurate where that is nearly 0 or 1.
    #[track_caller]
    pub fn log_softmax(self, axis: i64) -> Self
    where
        T: Fractional,
    {
        Self::from_step(|scope| scope.apply(op::LogSoftmax { axis }, &[self.traced]))
    }

    /// The matrix product of the last two axes, as NumPy's `@`.
    #[track_caller]
    pub fn matmul(self, other: Self) -> Self
    where
        T: Numeric,
    {
        Self::from_step(|scope| scope.apply(op::MatMul, &[self.traced, other.traced]))
    }
}

// Not every runtime reduces `bool`s.
impl Expr<bool> {
    /// Whether any element along some axes is true. The axes stay, at length 1.
    #[track_caller]
    pub fn any(self, axes: impl Axes) -> Self {
        self.cast::<i64>().sum(axes).gt(0)
    }

    /// Whether every element along some axes is true. The axes stay, at length 1.
    #[track_caller]
    pub fn all(self, axes: impl Axes) -> Self {
        !(!self).any(axes)
    }
}

/// A sum of products in Einstein's notation, such as `einsum("bid,bjd->bij", &[q, k])`.
#[track_caller]
pub fn einsum<T: Numeric>(equation: &str, operands: &[Expr<T>]) -> Expr<T> {
    let operands: Vec<_> = operands.iter().map(|operand| operand.traced).collect();
    Expr::from_step(|scope| scope.apply(op::Einsum { equation: equation.to_owned() }, &operands))
}
