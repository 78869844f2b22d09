//! Ops that give back their input, bit for bit.

use opweave::prelude::*;

use super::SIMPLIFY;
use super::layout::stored_constant;
use crate::cast::Convert;
use crate::compose::shape::expand_to;
use crate::{Add, Div, Mul, Sub, Where};

#[pattern(Mul(x, 1) | Div(x, 1), priority = SIMPLIFY)]
fn times_one(_: &mut Graph, x: Value) -> Result<Option<Value>> {
    Ok(Some(x))
}

/// Of the two zeros of a float, adding the positive one is not nothing: it turns -0 into 0.
#[pattern(Add(x, zero @ 0) | minus @ Sub(x, zero @ 0), priority = SIMPLIFY)]
fn plus_zero(g: &mut Graph, x: Value, zero: f64, minus: Option<Value>) -> Result<Option<Value>> {
    Ok((g.dtype(x)?.is_int() || zero.is_sign_positive() == minus.is_some()).then_some(x))
}

/// A cast to a type that holds every value, and back.
#[pattern(y @ Convert(wide @ Convert(x)), shared, priority = SIMPLIFY)]
fn widen_and_narrow(g: &mut Graph, y: Value, wide: Value, x: Value) -> Result<Option<Value>> {
    use DataType::{BF16, F16, F32, F64, I8, I32, I64, U8};
    let is_exact = matches!(
        (g.dtype(x)?, g.dtype(wide)?),
        (F16 | BF16, F32) | (F32 | I32, F64) | (I32, I64) | (I8 | U8, I32 | I64 | F32 | F64)
    );
    Ok((is_exact && g.dtype(y)? == g.dtype(x)?).then_some(x))
}

#[pattern(y @ Where(condition, then, otherwise), priority = SIMPLIFY)]
fn decided_where(
    g: &mut Graph,
    y: Value,
    condition: Value,
    then: Value,
    otherwise: Value,
) -> Result<Option<Value>> {
    let chosen = match stored_constant(g, condition).map(Tensor::bytes) {
        Some(flags) if !flags.contains(&0) => then,
        Some(flags) if !flags.contains(&1) => otherwise,
        _ => return Ok(None),
    };
    expand_to(g, chosen, &g.sizes(y)?).map(Some)
}
