//! Older forms, most of them from before broadcasting followed NumPy.

use opweave::ir::{Attributes, Op};
use opweave::prelude::*;
use opweave::tensor::{broadcast_shapes, normalize_axis};

use super::{Add, And, Clip, Div, Equal, Erf, Greater, Less, Mul, Or, PRelu, Pow, Sub, Xor};
use crate::compose::math::{binary, cast_like, scalar_like, to_real};
use crate::compose::shape::reshape;
use crate::export::{cast_to, number_like, present_form, unchanged};
use crate::{ONNX, Unsqueeze};

/// Reshapes `b` so that its axes meet those of `a` from `axis` on, or else the last ones.
fn align(g: &mut Graph, a: Value, b: Value, broadcast: bool, axis: Option<i64>) -> Result<Value> {
    let (whole, mut part) = (g.shape(a)?, g.shape(b)?);
    ensure!(broadcast || whole == part, Shape: "the shapes {whole} and {part} differ, but `broadcast` is not set");
    if let Some(axis) = axis.filter(|_| broadcast && part.iter().any(|&dim| dim != 1)) {
        let first = normalize_axis(axis, whole.len())?;
        ensure!(first + part.len() <= whole.len(), Shape: "{part} does not fit in {whole} from axis {axis}");
        part.extend((first + part.len()..whole.len()).map(|_| 1));
    }
    ensure!(broadcast_shapes(&whole, &part)? == whole, Shape: "{part} does not broadcast to {whole}");
    reshape(g, b, &part)
}

/// Applies the op's present form, which lines up the last axes of its inputs.
fn convert_binary(op: &impl Op, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    let attributes = op.attributes();
    let mut b = node.input("b")?;
    if let Some(axis) = attributes.read::<Option<i64>>("axis")?
        && attributes.read("broadcast")?
    {
        let whole = node.rank("a")?;
        b = with_trailing_axes(g, b, node.rank("b")?, whole - normalize_axis(axis, whole)?)?;
    }
    let present = present_form(op, &Attributes::new())?;
    Ok(vec![binary(g, present, node.input("a")?, b)?])
}

/// Appends axes of size 1 to `x`, which has `rank` axes, until it has `wanted`.
fn with_trailing_axes(g: &mut Graph, x: Value, rank: usize, wanted: usize) -> Result<Value> {
    if rank >= wanted {
        return Ok(x);
    }
    let axes = g.vector(Vec::from_iter(rank as i64..wanted as i64));
    Unsqueeze.apply(g, x, axes)
}

macro_rules! with_broadcast_attributes {
    ($($function:ident: $op:ident, $name:literal, $since:literal, $types:tt -> $output:ident;)*) => {$(
        /// The form that broadcasts only `b`, and only if `broadcast` is set, lining it up with `a` at `axis`.
        #[op(domain = ONNX, name = $name, since = $since, composite, types(T = $types), convert = convert_binary)]
        fn $function<T: Element>(
            g: &mut Graph,
            a: Value<T>,
            b: Value<T>,
            #[attr(default = false)] broadcast: bool,
            #[attr] axis: Option<i64>,
        ) -> Result<Value<$output>> {
            let b = align(g, a.erase(), b.erase(), broadcast, axis)?;
            binary(g, $op, a.erase(), b)?.typed(g)
        }
    )*};
}

with_broadcast_attributes! {
    add_v6: Add, "Add", 6, [f32, f16, f64, i64, i32, u64, u32] -> T;
    sub_v6: Sub, "Sub", 6, [f32, f16, f64, i64, i32, u64, u32] -> T;
    mul_v6: Mul, "Mul", 6, [f32, f16, f64, i64, i32, u64, u32] -> T;
    div_v6: Div, "Div", 6, [f32, f16, f64, i64, i32, u64, u32] -> T;
    pow_v1: Pow, "Pow", 1, [f32, f16, f64] -> T;
    equal_v1: Equal, "Equal", 1, [i64, i32, bool] -> bool;
    less_v1: Less, "Less", 1, [f32, f16, f64] -> bool;
    greater_v1: Greater, "Greater", 1, [f32, f16, f64] -> bool;
    and_v1: And, "And", 1, [bool] -> bool;
    or_v1: Or, "Or", 1, [bool] -> bool;
    xor_v1: Xor, "Xor", 1, [bool] -> bool;
}

/// The form in which a vector of slopes has one for each channel.
#[op(domain = ONNX, name = "PRelu", since = 6, composite, convert = convert_p_relu)]
fn p_relu_v6<T: Float>(g: &mut Graph, x: Value<T>, slope: Value<T>) -> Result<Value<T>> {
    let per_channel = g.shape(x)?.get(1..2) == Some(&g.shape(slope)?[..]);
    let slope = align(g, x.erase(), slope.erase(), true, per_channel.then_some(1))?;
    PRelu.apply(g, x.erase(), slope)?.typed(g)
}

fn convert_p_relu(_: &PReluV6, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    let x = node.input("x")?;
    let mut slope = node.input("slope")?;
    let per_channel = match (g.shape(x), g.shape(slope)) {
        (Ok(whole), Ok(slopes)) => whole.get(1..2) == Some(&slopes[..]),
        _ => node.rank("slope")? == 1,
    };
    if per_channel {
        slope = with_trailing_axes(g, slope, 1, node.rank("x")?.saturating_sub(1))?;
    }
    Ok(vec![PRelu.apply(g, x, slope)?])
}

/// The form whose limits are attributes.
#[op(domain = ONNX, name = "Clip", since = 6, composite, convert = convert_clip)]
fn clip_v6<T: Float>(
    g: &mut Graph,
    x: Value<T>,
    #[attr(default = f32::MIN)] min: f32,
    #[attr(default = f32::MAX)] max: f32,
) -> Result<Value<T>> {
    let x = x.erase();
    let (min, max) = (scalar_like(g, x, min.into())?, scalar_like(g, x, max.into())?);
    Clip.apply(g, x, min, max)?.typed(g)
}

fn convert_clip(op: &ClipV6, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    let x = node.input("x")?;
    let min = number_like(g, x, op.min.into())?;
    let max = number_like(g, x, op.max.into())?;
    Ok(vec![Clip.apply(g, x, min, max)?])
}

/// The form that also takes integers.
#[op(domain = ONNX, name = "Erf", since = 9, composite, opsets = unchanged, convert = convert_erf)]
fn erf_v9<T: Number>(g: &mut Graph, x: Value<T>) -> Result<Value<T>> {
    // A cast around a 16-bit float would hide a GELU from its pattern.
    let real = if T::DATA_TYPE.is_float() { x.erase() } else { to_real(g, x)? };
    let y = Erf.apply(g, real)?;
    cast_like(g, y, x)
}

fn convert_erf(_: &ErfV9, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    let x = node.input("x")?;
    let dtype = g.dtype(x)?;
    let real = cast_to(g, x, DataType::F64)?;
    let y = Erf.apply(g, real)?;
    Ok(vec![cast_to(g, y, dtype)?])
}
