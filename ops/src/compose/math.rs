//! Casts, constants and sums for composites and gradients.

use opweave::ir::Operator;
use opweave::prelude::*;

use crate::cast::{Conversion, scalar_of};
use crate::reduce::{Fold, reduce};

/// `x` as another type, by the defaults of `Cast`. It adds no node if `x` has that type.
pub(crate) fn cast<T>(g: &mut Graph, x: Value<T>, to: DataType) -> Result<Value> {
    Conversion::to(to).build(g, x.erase())
}

/// `x` as the type of `like`.
pub(crate) fn cast_like<T, U>(g: &mut Graph, x: Value<T>, like: Value<U>) -> Result<Value<U>> {
    let to = g.dtype(like)?;
    Ok(cast(g, x, to)?.assume())
}

/// `x` as `f32` if it is a narrower float, so that several steps are rounded only once.
pub(crate) fn widen<T>(g: &mut Graph, x: Value<T>) -> Result<Value> {
    let dtype = g.dtype(x)?;
    if dtype.is_float() && dtype != DataType::F64 { cast(g, x, DataType::F32) } else { Ok(x.erase()) }
}

/// `x` as `f64` if it is an integer, and otherwise as [`widen`] leaves it.
pub(crate) fn to_real<T>(g: &mut Graph, x: Value<T>) -> Result<Value> {
    if g.dtype(x)?.is_float() { widen(g, x) } else { cast(g, x, DataType::F64) }
}

/// A constant of rank 0 and of the type of `x`.
pub(crate) fn scalar_like<T>(g: &mut Graph, x: Value<T>, value: f64) -> Result<Value<T>> {
    let tensor = scalar_of(g.dtype(x)?, value)?;
    Ok(g.constant(tensor).assume())
}

/// The value of `x`, if it is a constant with one element.
pub(crate) fn single_constant<T>(g: &Graph, x: Value<T>) -> Option<f64> {
    // The size comes first, so that a weight stays in its file.
    if g.value(x).ok()?.tensor_info()?.len() != 1 {
        return None;
    }
    g.constant_of(x).ok()?.to_f64s().ok()?.first().copied()
}

/// Applies an op of two inputs and one output, for callers that choose the op at run time.
pub(crate) fn binary(g: &mut Graph, op: impl Into<Operator>, a: Value, b: Value) -> Result<Value> {
    Ok(g.apply(op.into(), &[Some(a), Some(b)], 1)?[0])
}

/// Sums over `axes`, which stay with length 1 if `keep` is set. With no axes it is `x`.
pub(crate) fn sum<T>(g: &mut Graph, x: Value<T>, axes: &[usize], keep: bool) -> Result<Value<T>> {
    Ok(reduce(g, Fold::Sum, x.erase(), axes, keep)?.assume())
}

/// As [`sum`], but takes the mean.
pub(crate) fn mean<T>(g: &mut Graph, x: Value<T>, axes: &[usize], keep: bool) -> Result<Value<T>> {
    Ok(reduce(g, Fold::Mean, x.erase(), axes, keep)?.assume())
}
