//! From bytes to floats and back, and the sum of two quantised tensors, each in one loop.

use opweave::kernel::Byte;
use opweave::prelude::*;

use crate::{Mul, OPWEAVE};

/// Rounds `x / scale` to the nearest even, adds the integer `zero`, and keeps the result from `low` to `high`.
#[op(domain = OPWEAVE, private, elementwise, grad = none, types(T = [u8, i8, u16, i16]))]
pub(crate) fn quantize<T: Int>(
    x: f32,
    scale: f32,
    zero: f32,
    #[attr] to: TypeOf<T>,
    #[attr] low: f32,
    #[attr] high: f32,
) -> T {
    T::of(rounded_bits(x / scale, zero, low, high))
}

/// A number on a grid of integers, in the low 16 bits. It avoids `as`, whose range check does not vectorise.
#[inline(always)]
pub(crate) fn rounded_bits(x: f32, zero: f32, low: f32, high: f32) -> u32 {
    /// Adding this rounds a small number to an integer, and leaves that in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    (x.clip(low - zero, high - zero) + ROUNDER + zero).to_bits()
}

/// `(x - zero) * scale`.
#[op(domain = OPWEAVE, private, elementwise, grad = dequantize_gradient, types(T = [u8, i8]))]
pub(crate) fn dequantize<T: Byte>(x: T, scale: f32, zero: T) -> f32 {
    (x.cast::<i32>() - zero.cast::<i32>()) as f32 * scale
}

fn dequantize_gradient(_: &Dequantize, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let one = g.scalar(1.0_f32);
    let centred = Dequantize.apply(g, node.input("x")?, one, node.input("zero")?)?;
    node.set("scale", Mul.apply(g, node.gradient("output")?, centred)?)
}

/// `(a - a_zero) * a_scale + (b - b_zero) * b_scale`, rounded as `Quantize` rounds.
#[op(domain = OPWEAVE, private, elementwise, grad = none, types(T = [u8, i8]))]
pub(crate) fn quantized_add<T: Byte>(
    a: T,
    b: T,
    #[attr] a_zero: f32,
    #[attr] a_scale: f32,
    #[attr] b_zero: f32,
    #[attr] b_scale: f32,
    #[attr] zero: f32,
    #[attr] low: f32,
    #[attr] high: f32,
) -> T {
    let sum = (a.to_f32() - a_zero) * a_scale + (b.to_f32() - b_zero) * b_scale;
    T::of(rounded_bits(sum, zero, low, high))
}
