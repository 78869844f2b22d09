//! `MatMul` and `Gemm`, and the products that other composites build on.

use opweave::prelude::*;
use opweave::tensor::broadcast_shapes;

use super::Linear;
use super::export::{convert_gemm, convert_gemm_v1, gemm_opsets};
use super::plain::PlainProduct;
use crate::compose::layers::{narrow, transposed};
use crate::compose::math::{cast, cast_like, scalar_like};
use crate::compose::shape::reshape;
use crate::{Add, Mul, ONNX};

/// The matrix product. Leading axes broadcast; a vector acts as a row on the left and a column on the right.
#[op(
    domain = ONNX, since = [1, 9, 13], composite, samples = mat_mul_samples,
    types(T = [f32, f16, bf16, f64, i32, i64, u32, u64]),
)]
pub fn mat_mul<T: Number>(g: &mut Graph, a: Value<T>, b: Value<T>) -> Result<Value<T>> {
    let y = as_matrices(g, a.erase(), b.erase(), &product)?;
    narrow(g, y)
}

/// `alpha * a * b + beta * c`, where `b` is a matrix and either factor may first be transposed.
#[op(
    domain = ONNX, since = [7, 9, 11, 13, 29], composite, samples = gemm_samples,
    types(T = [f32, f16, bf16, f64, i32, i64, u32, u64]),
    opsets = gemm_opsets, convert = convert_gemm,
)]
pub fn gemm<T: Number>(
    g: &mut Graph,
    a: Value<T>,
    #[shape(_, _)] b: Value<T>,
    c: Option<Value<T>>,
    #[attr(default = 1.0)] alpha: f32,
    #[attr(default = 1.0)] beta: f32,
    #[attr(name = "transA", default = false)] trans_a: bool,
    #[attr(name = "transB", default = false)] trans_b: bool,
) -> Result<Value<T>> {
    let a = if trans_a { transposed(g, a.erase())? } else { a.erase() };
    let b = if trans_b { transposed(g, b.erase())? } else { b.erase() };
    let y = general_product(g, a, b, c.map(Value::erase), [alpha, beta])?;
    narrow(g, y)
}

/// `Gemm` from when `c` was broadcast only on request.
#[op(
    domain = ONNX, name = "Gemm", since = [1, 6], composite, types(T = [f32, f16, f64]), samples = gemm_v1_samples,
    convert = convert_gemm_v1,
)]
pub(super) fn gemm_v1<T: Float>(
    g: &mut Graph,
    #[shape(_, _)] a: Value<T>,
    b: Value<T>,
    c: Value<T>,
    #[attr(default = 1.0)] alpha: f32,
    #[attr(default = 1.0)] beta: f32,
    #[attr(name = "transA", default = false)] trans_a: bool,
    #[attr(name = "transB", default = false)] trans_b: bool,
    #[attr(default = false)] broadcast: bool,
) -> Result<Value<T>> {
    let y = gemm(g, a, b, Some(c), alpha, beta, trans_a, trans_b)?;
    let (given, wanted) = (g.shape(c)?, g.shape(y)?);
    ensure!(broadcast || given == wanted, Shape: "`c` has the shape {given}, not {wanted}, and `broadcast` is not set");
    Ok(y)
}

fn general_product(
    g: &mut Graph,
    a: Value,
    b: Value,
    c: Option<Value>,
    [alpha, beta]: [f32; 2],
) -> Result<Value> {
    let (mut shape, columns) = (g.shape(a)?, g.shape(b)?[1]);
    shape.pop();
    shape.push(columns);
    let exact = g.dtype(a)?.is_int() && alpha == 1.0 && (beta == 1.0 || beta == 0.0 || c.is_none());
    let dtype = if exact {
        g.dtype(a)?
    } else if is_tuned(g.dtype(a)?) {
        DataType::F32
    } else {
        DataType::F64
    };
    let (mut bias, mut addend) = (None, None);
    if let Some(c) = c {
        let given = g.shape(c)?;
        let fits = broadcast_shapes(&given, &shape).is_ok_and(|both| both == shape);
        ensure!(fits, Shape: "`c` has the shape {given}, which does not broadcast to the product's {shape}");
        if beta != 0.0 {
            let c = cast(g, c, dtype)?;
            let c = scaled(g, c, beta)?;
            let is_row = given.last() == Some(&columns) && given.iter().rev().skip(1).all(|&dim| dim == 1);
            if is_row && dtype == DataType::F32 {
                bias = Some(reshape(g, c, &[columns])?)
            } else {
                addend = Some(c)
            }
        }
    }
    let y = as_matrices(g, a, b, &|g, a, b| {
        if dtype == DataType::F32 {
            return Ok(Linear { alpha }.apply(g, a, b, Maybe::from(bias), None)?.erase());
        }
        let y = product(g, a, b)?;
        let y = cast(g, y, dtype)?;
        scaled(g, y, alpha)
    })?;
    addend.map_or(Ok(y), |addend| Add.apply(g, y, addend))
}

/// Multiplies with a vector on either side taken as a matrix, and drops the axes that this adds.
pub(crate) fn as_matrices(
    g: &mut Graph,
    a: Value,
    b: Value,
    multiply: &dyn Fn(&mut Graph, Value, Value) -> Result<Value>,
) -> Result<Value> {
    let (left, right) = (g.shape(a)?, g.shape(b)?);
    let (Some(&inner), Some(&other)) = (left.last(), right.iter().rev().take(2).next_back()) else {
        bail!(Shape: "a scalar cannot be a factor of a matrix product: the shapes are {left} and {right}");
    };
    ensure!(inner == other, Shape: "the factors {left} and {right} differ on the inner axis ({inner} and {other})");
    let a = if left.len() == 1 { reshape(g, a, &[1, inner])? } else { a };
    let b = if right.len() == 1 { reshape(g, b, &[inner, 1])? } else { b };
    let y = multiply(g, a, b)?;
    let mut shape = g.shape(y)?;
    if left.len() == 1 {
        shape.remove(shape.len() - 2);
    }
    if right.len() == 1 {
        shape.pop();
    }
    reshape(g, y, &shape)
}

fn is_tuned(dtype: DataType) -> bool {
    matches!(dtype, DataType::F32 | DataType::F16 | DataType::BF16)
}

/// `x * factor`, with no node if that is `x`.
pub(crate) fn scaled(g: &mut Graph, x: Value, factor: f32) -> Result<Value> {
    if factor == 1.0 {
        return Ok(x);
    }
    let factor = scalar_like(g, x, factor.into())?;
    Mul.apply(g, x, factor)
}

/// The product of two batches of matrices. That of 16-bit floats is left in `f32`.
pub(crate) fn product(g: &mut Graph, a: Value, b: Value) -> Result<Value> {
    scaled_product(g, a, b, 1.0)
}

/// [`product`] times `alpha`.
pub(crate) fn scaled_product(g: &mut Graph, a: Value, b: Value, alpha: f32) -> Result<Value> {
    if is_tuned(g.dtype(a)?) {
        return Ok(Linear { alpha }.apply(g, a, b, None, None)?.erase());
    }
    let y = PlainProduct.apply(g, a, b)?;
    scaled(g, y, alpha)
}

/// [`product`] plus a value for each column.
pub(crate) fn affine(g: &mut Graph, a: Value, b: Value, bias: Option<Value>) -> Result<Value> {
    if is_tuned(g.dtype(a)?) {
        let bias = bias.map(|bias| cast(g, bias, DataType::F32)).transpose()?;
        return Ok(Linear::default().apply(g, a, b, Maybe::from(bias), None)?.erase());
    }
    let y = product(g, a, b)?;
    let bias = bias.map(|bias| cast_like(g, bias, y)).transpose()?;
    bias.map_or(Ok(y), |bias| Add.apply(g, y, bias))
}

fn mat_mul_samples() -> Result<Vec<Sample>> {
    let shapes: [[&[usize]; 2]; 4] =
        [[&[3], &[3]], [&[3], &[2, 3, 2]], [&[2, 1, 2, 3], &[3, 3, 1]], [&[0, 2], &[2]]];
    Ok(shapes.map(|[a, b]| Sample::new(MatMul).random(a).random(b)).into())
}

fn gemm_samples() -> Result<Vec<Sample>> {
    Ok(vec![
        Sample::new(Gemm { trans_b: true, ..Gemm::default() }).random([2, 2, 3]).random([4, 3]).random([4]),
        Sample::new(Gemm { alpha: 0.5, beta: 2.0, trans_a: true, trans_b: false })
            .random([3, 2])
            .random([3, 4])
            .random([2, 1]),
    ])
}

fn gemm_v1_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(GemmV1::default()).random([2, 3]).random([3, 4]).random([2, 4])])
}
