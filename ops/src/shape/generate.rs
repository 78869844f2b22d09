//! Ops that make a tensor from a few numbers.

use opweave::prelude::*;

use super::samples;
use crate::ONNX;
use crate::compose::arguments::{single, sizes};
use crate::compose::shape::expand;

/// The tensor that its one attribute gives.
#[op(
    domain = ONNX, since = [1, 9, 11, 12, 13, 19, 21, 23, 24, 25], composite, samples = samples::constant,
    opsets = constant_opsets,
)]
pub fn constant(
    g: &mut Graph,
    #[attr] value: Option<&Tensor>,
    /// A tensor that the file stores as sparse.
    #[attr]
    sparse_value: Option<&Tensor>,
    #[attr] value_float: Option<f32>,
    #[attr] value_floats: Option<&[f32]>,
    #[attr] value_int: Option<i64>,
    #[attr] value_ints: Option<&[i64]>,
    #[attr] value_string: Option<&str>,
    #[attr] value_strings: Option<&[String]>,
) -> Result<Value> {
    let forms = [
        value.cloned(),
        sparse_value.cloned(),
        value_float.map(Tensor::scalar),
        value_floats.map(Tensor::vector),
        value_int.map(Tensor::scalar),
        value_ints.map(Tensor::vector),
        value_string.map(|text| Tensor::from_strings(Shape::new(), vec![text.to_owned()])).transpose()?,
        value_strings.map(|texts| Tensor::from_strings([texts.len()], texts.to_vec())).transpose()?,
    ];
    let mut given = forms.into_iter().flatten();
    match (given.next(), given.next()) {
        (Some(tensor), None) => Ok(g.constant(tensor)),
        _ => bail!(Attribute: "exactly one attribute must give the constant's value"),
    }
}

/// A sparse value has been made dense, so it is written as an initializer.
fn constant_opsets(op: &Constant, _: &Graph, _: &Exported) -> Result<Opsets> {
    Ok(if op.sparse_value.is_some() { Opsets::Never } else { Opsets::Own })
}

/// A tensor of a given shape, full of one value: by default an `f32` zero.
#[op(domain = ONNX, since = [9, 20, 21, 23, 24, 25], composite, samples = samples::constant_of_shape)]
pub fn constant_of_shape(
    g: &mut Graph,
    #[known] shape: Value<i64>,
    #[attr] value: Option<&Tensor>,
) -> Result<Value> {
    let shape = sizes("shape", g.constant_of(shape)?.data()?)?;
    let value = value.cloned().unwrap_or_else(|| Tensor::scalar(0_f32));
    ensure!(value.len() == 1, Attribute: "`value` must hold one element, but it is {:?}", value.info());
    let value = g.constant(value.reshaped(Shape::new())?);
    expand(g, value, &shape)
}

/// The numbers from `start` up to `limit`, which is left out, in steps of `delta`.
#[op(
    domain = ONNX,
    since = [11, 27],
    types(T = [i64, i32, i16, f32, f64, f16, bf16]),
    infer = infer_range,
    grad = none,
    samples = samples::range
)]
pub fn range<T: Number>(
    start: Known<T>,
    _limit: Known<T>,
    delta: Known<T>,
    /// The least precision to compute in. Floats are always computed in `f64`, and rounded once.
    #[attr(default = DataType::F32)]
    _stash_type: DataType,
    mut y: Out<T>,
) {
    let (start, delta) = (start[0], delta[0]);
    for (i, slot) in y.iter_mut().enumerate() {
        *slot = if T::DATA_TYPE.is_float() {
            T::of(start.to_f64() + i as f64 * delta.to_f64())
        } else {
            start.wrapping_add(delta.wrapping_mul(T::of(i)))
        };
    }
}

fn infer_range(_: &Range, cx: &mut Infer) -> Result<()> {
    let real = |name| single(name, &cx.known_tensor(name)?.to_f64s()?);
    let whole = |name| single(name, &cx.known_tensor(name)?.to_i64s()?).map(i128::from);
    let (start, limit, delta) = (real("start")?, real("limit")?, real("delta")?);
    let steps = (limit - start) / delta;
    ensure!(steps.is_finite(), "steps of {delta} do not lead from {start} to {limit}");
    let count = if cx.info("start")?.dtype().is_float() {
        steps.ceil() as usize
    } else {
        let (distance, delta) = (whole("limit")? - whole("start")?, whole("delta")?);
        let count = (distance * delta.signum()).max(0).unsigned_abs().div_ceil(delta.unsigned_abs());
        usize::try_from(count).unwrap_or(usize::MAX)
    };
    cx.set_shape("y", [count])
}
