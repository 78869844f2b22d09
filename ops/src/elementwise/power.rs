//! Powers. The usual constant exponents become multiplications and roots, which vectorise.

use opweave::prelude::*;

use super::{Mul, Reciprocal};
use crate::compose::math::{cast, cast_like, single_constant, widen};
use crate::{ONNX, OPWEAVE};

/// Beyond this, a chain of multiplications gathers more rounding error than `powf` has.
const LONGEST_CHAIN: f64 = 4.0;

/// `x` to the power `y`, which may be of another type. Integer results wrap, and round towards zero.
#[op(domain = ONNX, since = [7, 12, 13, 15], composite, types(T = [f32, f16, bf16, f64, i64, i32]))]
pub fn pow<T: Number, U: Number>(g: &mut Graph, x: Value<T>, y: Value<U>) -> Result<Value<T>> {
    let power = raise(g, x.erase(), y.erase())?;
    cast_like(g, power, x)
}

fn raise(g: &mut Graph, x: Value, y: Value) -> Result<Value> {
    let (base, exponent) = (g.dtype(x)?, g.dtype(y)?);
    let keeps_shape = g.shape(y)?.len() <= g.shape(x)?.len();
    if let Some(constant) = single_constant(g, y).filter(|_| keeps_shape) {
        let size = constant.abs();
        let is_small = size.fract() == 0.0 && (1.0..=LONGEST_CHAIN).contains(&size);
        if (is_small || size == 0.5) && base.is_float() {
            let x = widen(g, x)?;
            let power = if is_small { multiply(g, x, size as u32)? } else { HalfPower.apply(g, x)? };
            return if constant < 0.0 { Reciprocal.apply(g, power) } else { Ok(power) };
        }
    }
    if base.is_int() && exponent.is_int() {
        let (x, y) = (cast(g, x, DataType::I64)?, cast(g, y, DataType::I64)?);
        return Ok(IntegerPower.apply(g, x, y)?.erase());
    }
    let common = if base == exponent { base } else { DataType::F64 };
    let (x, y) = (cast(g, x, common)?, cast(g, y, common)?);
    RealPower.apply(g, x, y)
}

/// `x` to a positive power, by squaring.
fn multiply(g: &mut Graph, x: Value, exponent: u32) -> Result<Value> {
    (0..exponent.ilog2()).rev().try_fold(x, |power, bit| {
        let square = Mul.apply(g, power, power)?;
        if exponent >> bit & 1 == 1 { Mul.apply(g, square, x) } else { Ok(square) }
    })
}

/// `x` to the power 1/2, which unlike the square root is positive at -0 and at minus infinity.
#[op(domain = OPWEAVE, private, elementwise, grad = auto, types(T = [f32, f64]))]
pub(crate) fn half_power<T: Real>(x: T) -> T {
    if x == T::NEG_INFINITY { T::INFINITY } else { x.sqrt() + T::ZERO }
}

/// `x` to the power `y`.
#[op(domain = OPWEAVE, private, elementwise, grad = auto)]
fn real_power<T: Real>(x: T, y: T) -> T {
    x.powf(y)
}

/// `x` to the power `y`, wrapping. A negative power of any number but 1 and -1 is zero.
#[op(domain = OPWEAVE, private, elementwise, grad = none)]
fn integer_power(x: i64, y: i64) -> i64 {
    if y < 0 && x.unsigned_abs() != 1 {
        return 0;
    }
    let bits = y.unsigned_abs();
    (0..u64::BITS - bits.leading_zeros()).rev().fold(1, |power: i64, bit| {
        power.wrapping_mul(power).wrapping_mul(if bits >> bit & 1 == 1 { x } else { 1 })
    })
}
