//! Operations on the bits of integers.

use opweave::prelude::*;

use crate::ONNX;

/// The bits that are set in both.
#[op(domain = ONNX, since = 18, elementwise, commutative, grad = none)]
pub fn bitwise_and<T: Int>(a: T, b: T) -> T {
    a & b
}

/// The bits that are set in either.
#[op(domain = ONNX, since = 18, elementwise, commutative, grad = none)]
pub fn bitwise_or<T: Int>(a: T, b: T) -> T {
    a | b
}

/// The bits that are set in exactly one.
#[op(domain = ONNX, since = 18, elementwise, commutative, grad = none)]
pub fn bitwise_xor<T: Int>(a: T, b: T) -> T {
    a ^ b
}

/// Flips every bit.
#[op(domain = ONNX, since = 18, elementwise, grad = none)]
pub fn bitwise_not<T: Int>(x: T) -> T {
    !x
}

/// Which way `BitShift` moves bits.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ShiftDirection {
    /// Towards the high end.
    #[attr(name = "LEFT")]
    Left,
    /// Towards the low end, copying the sign of a signed type.
    #[attr(name = "RIGHT")]
    Right,
}

/// Shifts `x` by `count` bits. A count that is negative, or the type's width or more, shifts every bit out.
#[op(domain = ONNX, since = [11, 28], elementwise, grad = none)]
pub fn bit_shift<T: Int>(x: T, count: T, #[attr] direction: ShiftDirection) -> T {
    match direction {
        ShiftDirection::Left => x.shift_left(count),
        ShiftDirection::Right => x.shift_right(count),
    }
}
