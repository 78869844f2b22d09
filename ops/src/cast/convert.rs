//! `Cast` and `CastLike`: elementwise among the common types, and one general kernel for the rest.

use opweave::prelude::*;

use super::codec::{Overflow, RoundMode, codec};
use super::export::{cast_opsets, convert_old_cast};
use super::text::{FromText, ToText};
use crate::compose::math::cast_like as cast_to_type_of;
use crate::{ONNX, OPWEAVE};

/// Converts to another type, rounding once. Integers wrap; a float becomes an integer by truncation.
///
/// A float beyond an integer type's range gives the nearest limit, or zero in the 2-bit and 4-bit types.
/// `saturate` keeps a value too large for an 8-bit float finite. `round_mode` applies only to `F8E8M0`.
#[op(domain = ONNX, since = [24, 25, 28], composite, samples = cast_samples, opsets = cast_opsets)]
pub fn cast(
    g: &mut Graph,
    x: Value,
    #[attr] to: DataType,
    #[attr(default = true)] saturate: bool,
    #[attr(default = RoundMode::Up)] round_mode: RoundMode,
) -> Result<Value> {
    Conversion { to, overflow: Overflow::new(saturate), round_mode }.build(g, x)
}

impl Cast {
    /// A cast to this type, with the default attributes.
    pub fn to(dtype: DataType) -> Self {
        Self { to: dtype, saturate: true, round_mode: RoundMode::Up }
    }
}

/// The form in which saturation turns infinity into NaN in the 8-bit floats without negative zero.
#[op(
    domain = ONNX, name = "Cast", since = [6, 9, 13, 19, 21, 23], composite, samples = cast_v6_samples,
    opsets = cast_opsets, convert = convert_old_cast,
)]
fn cast_v6(
    g: &mut Graph,
    x: Value,
    #[attr] to: DataType,
    #[attr(default = true)] saturate: bool,
) -> Result<Value> {
    let overflow = if saturate { Overflow::SaturateFinite } else { Overflow::Special };
    Conversion { overflow, ..Conversion::to(to) }.build(g, x)
}

/// `Cast` to the type of `like`, whose values are not read.
#[op(domain = ONNX, since = [24, 25], composite, opsets = cast_opsets)]
pub fn cast_like(
    g: &mut Graph,
    x: Value,
    like: Value,
    #[attr(default = true)] saturate: bool,
    #[attr(default = RoundMode::Up)] round_mode: RoundMode,
) -> Result<Value> {
    cast(g, x, g.dtype(like)?, saturate, round_mode)
}

/// The form that follows the older `Cast`.
#[op(
    domain = ONNX, name = "CastLike", since = [15, 19, 21, 23], composite,
    opsets = cast_opsets, convert = convert_old_cast,
)]
fn cast_like_v15(
    g: &mut Graph,
    x: Value,
    like: Value,
    #[attr(default = true)] saturate: bool,
) -> Result<Value> {
    cast_v6(g, x, g.dtype(like)?, saturate)
}

/// A call for each way in which a conversion is done.
fn samples_of<O: Into<opweave::ir::Operator>>(op: fn(DataType) -> O) -> Vec<Sample> {
    let targets = [DataType::F64, DataType::I32, DataType::Bool, DataType::U16, DataType::I4];
    targets.map(|to| Sample::new(op(to)).random([2, 3])).into()
}

fn cast_samples() -> Result<Vec<Sample>> {
    Ok(samples_of(Cast::to))
}

fn cast_v6_samples() -> Result<Vec<Sample>> {
    Ok(samples_of(|to| CastV6 { to, saturate: true }))
}

/// A target type, and how to reach it.
#[derive(Clone, Copy)]
pub(crate) struct Conversion {
    pub(super) to: DataType,
    pub(super) overflow: Overflow,
    pub(super) round_mode: RoundMode,
}

impl Conversion {
    pub(crate) fn to(dtype: DataType) -> Self {
        Self { to: dtype, overflow: Overflow::Saturate, round_mode: RoundMode::Up }
    }

    pub(crate) fn build(self, g: &mut Graph, x: Value) -> Result<Value> {
        use DataType::{BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32};
        let Self { to, overflow, round_mode } = self;
        let from = g.dtype(x)?;
        let is_common = |dtype| matches!(dtype, F32 | F16 | BF16 | F64 | I64 | I32 | I8 | U8);
        // Elementwise ops reach the 16-bit floats through `f32`. An integer that `f32` rounds overflows `f16`.
        let rounds_twice = matches!((from, to), (F64, F16 | BF16) | (I64 | I32, BF16));
        match (from, to) {
            _ if from == to => Ok(x),
            (DataType::String, _) => FromText { to, overflow, round_mode }.apply(g, x),
            (_, DataType::String) => Ok(ToText.apply(g, x)?.erase()),
            (Bool, _) if is_common(to) => FromBool { to }.apply(g, x),
            (_, Bool) if is_common(from) => Ok(ToBool.apply(g, x)?.erase()),
            _ if is_common(from) && is_common(to) && !rounds_twice => Convert { to }.apply(g, x),
            (I16 | U16 | U32, F32 | I64 | I32 | U8) => ConvertWords { to }.apply(g, x),
            _ => ConvertAny { to, overflow, round_mode }.apply(g, x),
        }
    }
}

/// Converts among the common numeric types.
#[op(
    domain = OPWEAVE, private, elementwise, grad = cast_back,
    types(T = [f32, f16, bf16, f64, i64, i32, i8, u8], U = [f32, f16, bf16, f64, i64, i32, i8, u8]),
)]
pub(crate) fn convert<T: Number, U: Number>(x: T, #[attr] to: TypeOf<U>) -> U {
    x.cast()
}

/// The same from the types that codes are packed in, to those that they are decoded in.
#[op(domain = OPWEAVE, private, elementwise, grad = none, types(T = [u32, u16, i16], U = [f32, i64, i32, u8]))]
pub(crate) fn convert_words<T: Int, U: Number>(x: T, #[attr] to: TypeOf<U>) -> U {
    x.cast()
}

fn cast_back(_: &Convert, g: &mut Graph, node: &mut Backward) -> Result<()> {
    pass_gradient(g, node, "output")
}

fn pass_gradient(g: &mut Graph, node: &mut Backward, output: &str) -> Result<()> {
    let x = node.input("x")?;
    if g.dtype(x)?.is_float() && g.dtype(node.output(output)?)?.is_float() {
        node.set("x", cast_to_type_of(g, node.gradient(output)?, x)?)?;
    }
    Ok(())
}

/// Whether `x` is not zero.
#[op(domain = OPWEAVE, private, elementwise, grad = none, types(T = [f32, f16, bf16, f64, i64, i32, i8, u8]))]
fn to_bool<T: Number>(x: T) -> bool {
    x != T::ZERO
}

/// One for true, and zero for false.
#[op(domain = OPWEAVE, private, elementwise, grad = none, types(T = [f32, f16, bf16, f64, i64, i32, i8, u8]))]
fn from_bool<T: Number>(x: bool, #[attr] to: TypeOf<T>) -> T {
    if x { T::ONE } else { T::ZERO }
}

/// Converts between any two real types.
#[op(
    domain = OPWEAVE, private, infer = convert_any_infer, grad = convert_any_grad, samples = convert_any_samples,
    checks_first,
)]
pub(crate) fn convert_any(
    #[shape(..all)] x: In<Any>,
    #[attr] to: DataType,
    #[attr] overflow: Overflow,
    #[attr] round_mode: RoundMode,
    #[shape(..all)] mut y: Out<Any>,
    pool: &Pool,
) -> Result<()> {
    let ((read, _), (_, write)) = (codec(x.dtype())?, codec(to)?);
    let (source, from_size, to_size) = (x.bytes(), x.element_size(), y.element_size());
    pool.rows(y.bytes_mut(), to_size, |first, run| {
        let elements = source[first * from_size..].chunks_exact(from_size);
        for (slot, element) in run.chunks_exact_mut(to_size).zip(elements) {
            write(read(element), overflow, round_mode, slot);
        }
    });
    Ok(())
}

fn convert_any_infer(op: &ConvertAny, infer: &mut Infer) -> Result<()> {
    codec(infer.info("x")?.dtype()).and(codec(op.to))?;
    infer.set_dtype("y", op.to)
}

fn convert_any_grad(_: &ConvertAny, g: &mut Graph, node: &mut Backward) -> Result<()> {
    pass_gradient(g, node, "y")
}

fn convert_any_samples() -> Result<Vec<Sample>> {
    Ok(samples_of(|to| ConvertAny { to, overflow: Overflow::Saturate, round_mode: RoundMode::Up }))
}
