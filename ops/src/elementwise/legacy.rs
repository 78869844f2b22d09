//! Older forms, most of them from before broadcasting followed NumPy.

use opweave::prelude::*;
use opweave::tensor::{broadcast_shapes, normalize_axis};

use super::{Add, And, Clip, Div, Equal, Erf, Greater, Less, Mul, Or, PRelu, Pow, Sub, Xor};
use crate::ONNX;
use crate::compose::math::{binary, cast_like, scalar_like, to_real};
use crate::compose::shape::reshape;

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

macro_rules! with_broadcast_attributes {
    ($($function:ident: $op:ident, $name:literal, $since:literal, $types:tt -> $output:ident;)*) => {$(
        /// The form that broadcasts only `b`, and only if `broadcast` is set, lining it up with `a` at `axis`.
        #[op(domain = ONNX, name = $name, since = $since, composite, types(T = $types))]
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
#[op(domain = ONNX, name = "PRelu", since = 6, composite)]
fn p_relu_v6<T: Float>(g: &mut Graph, x: Value<T>, slope: Value<T>) -> Result<Value<T>> {
    let per_channel = g.shape(x)?.get(1..2) == Some(&g.shape(slope)?[..]);
    let slope = align(g, x.erase(), slope.erase(), true, per_channel.then_some(1))?;
    PRelu.apply(g, x.erase(), slope)?.typed(g)
}

/// The form whose limits are attributes.
#[op(domain = ONNX, name = "Clip", since = 6, composite)]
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

/// The form that also takes integers.
#[op(domain = ONNX, name = "Erf", since = 9, composite)]
fn erf_v9<T: Number>(g: &mut Graph, x: Value<T>) -> Result<Value<T>> {
    let real = to_real(g, x)?;
    let y = Erf.apply(g, real)?;
    cast_like(g, y, x)
}
