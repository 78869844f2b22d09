//! Selecting elements by their values, so that the result's shape depends on the data.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::samples;
use super::top_k::sort_key;
use crate::compose::arguments::product;
use crate::compose::shape::{flatten, gather, move_axis, reshape};
use crate::{ONNX, OPWEAVE};

/// The positions of the elements that are not zero: a row for each axis, and a column for each element.
#[op(domain = ONNX, since = [9, 13], infer = infer_non_zero, grad = none)]
pub fn non_zero(x: In<Any>, mut y: DynOut<i64>) -> Result<()> {
    let is_complex = matches!(x.dtype(), DataType::Complex64 | DataType::Complex128);
    let part = x.element_size() / if is_complex { 2 } else { 1 };
    // A float is zero whatever its sign, which is the top bit of its last byte.
    let mask = if (is_complex || x.dtype().is_float()) && part > 1 { 0x7f } else { 0xff };
    let is_set =
        |number: &[u8]| number[part - 1] & mask != 0 || number[..part - 1].iter().any(|&byte| byte != 0);
    let elements = x.bytes().chunks_exact(x.element_size()).enumerate();
    let found = elements.filter(|(_, element)| element.chunks_exact(part).any(is_set)).map(|(at, _)| at);
    let count = found.clone().count();
    let y = y.alloc(&[x.shape().len(), count])?;
    for (column, mut at) in found.enumerate() {
        for (axis, &dim) in x.shape().iter().enumerate().rev() {
            y[axis * count + column] = (at % dim) as i64;
            at /= dim;
        }
    }
    Ok(())
}

fn infer_non_zero(_: &NonZero, cx: &mut Infer) -> Result<()> {
    let x = cx.info("x")?;
    cx.set_shape("y", [x.rank(), x.len()])
}

/// The slices along an axis where a condition holds; without an axis, the elements.
#[op(domain = ONNX, since = [9, 11, 28], composite, samples = samples::compress)]
pub fn compress(
    g: &mut Graph,
    x: Value,
    #[shape(_)] condition: Value<bool>,
    #[attr] axis: Option<i64>,
) -> Result<Value> {
    let (x, axis) = along(g, x, axis)?;
    let positions = NonZero.apply(g, condition.erase())?;
    let positions = flatten(g, positions)?;
    gather(g, x, axis, positions)
}

fn along(g: &mut Graph, x: Value, axis: Option<i64>) -> Result<(Value, usize)> {
    match axis {
        Some(axis) => Ok((x, normalize_axis(axis, g.info(x)?.rank())?)),
        None => Ok((flatten(g, x)?, 0)),
    }
}

/// The distinct slices along an axis; without an axis, the distinct elements.
///
/// The other outputs say where each first occurs, which of them each slice of the input is, and how often
/// each occurs.
#[op(domain = ONNX, since = [11, 28], composite, samples = samples::unique)]
#[allow(clippy::type_complexity)]
pub fn unique(
    g: &mut Graph,
    x: Value,
    #[attr] axis: Option<i64>,
    /// Whether they come in ascending order, and not as they first occur.
    #[attr(default = true)]
    sorted: bool,
) -> Result<(Value, Option<Value<i64>>, Option<Value<i64>>, Option<Value<i64>>)> {
    let (x, axis) = along(g, x, axis)?;
    let slices = move_axis(g, x, axis, 0)?;
    let shape = g.shape(slices)?;
    let rows = reshape(g, slices, &[shape[0], product(&shape[1..])])?;
    let (firsts, inverse, counts) = GroupRows { sorted }.apply(g, rows)?;
    Ok((gather(g, x, axis, firsts)?, Some(firsts), Some(inverse), Some(counts)))
}

/// Groups equal rows, and gives each group's first row, each row's group and each group's size.
#[op(domain = OPWEAVE, private, grad = none)]
fn group_rows(
    #[shape(n, width)] x: Host<Tensor>,
    #[attr(default = true)] sorted: bool,
    #[shape(n)] mut order: Scratch<u64>,
    #[shape(n)] mut firsts: DynOut<i64>,
    #[shape(n)] mut inverse: Out<i64>,
    #[shape(n)] mut counts: DynOut<i64>,
    #[dim] width: usize,
) -> Result<()> {
    let keys = sort_keys(&x)?;
    let row = |&at: &u64| &keys[at as usize * width..][..width];
    order.iter_mut().zip(0..).for_each(|(slot, at)| *slot = at);
    order.sort_by_key(row);
    let mut groups: Vec<_> = order.chunk_by(|a, b| row(a) == row(b)).collect();
    if !sorted {
        groups.sort_unstable();
    }
    let (firsts, counts) = (firsts.alloc(&[groups.len()])?, counts.alloc(&[groups.len()])?);
    for (i, group) in groups.into_iter().enumerate() {
        (firsts[i], counts[i]) = (group[0] as i64, group.len() as i64);
        group.iter().for_each(|&at| inverse[at as usize] = i as i64);
    }
    Ok(())
}

/// Numbers that compare as the elements do.
fn sort_keys(x: &Tensor) -> Result<Vec<u64>> {
    Ok(match x.dtype() {
        DataType::String => {
            let mut sorted: Vec<_> = x.strings()?.iter().collect();
            sorted.sort_unstable();
            x.strings()?.iter().map(|text| sorted.partition_point(|other| *other < text) as u64).collect()
        }
        DataType::U64 => x.data()?.to_vec(),
        dtype if dtype.is_fixed_point() => x.to_i64s()?.into_iter().map(sort_key).collect(),
        _ => x.to_f64s()?.into_iter().map(sort_key).collect(),
    })
}
