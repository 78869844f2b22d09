//! Reading the sizes, axes and single numbers that ops take as attributes or small tensors.

use opweave::error;
use opweave::prelude::*;
use opweave::tensor::normalize_axis;

/// A size, which `name` must not give as negative.
pub(crate) fn size(name: &str, value: i64) -> Result<usize> {
    usize::try_from(value).map_err(|_| error!("`{name}` cannot be negative, but it holds {value}"))
}

/// A list of sizes.
pub(crate) fn sizes(name: &str, values: &[i64]) -> Result<Shape> {
    values.iter().map(|&value| size(name, value)).collect()
}

/// The axes, counted from the front; all of them if none are given.
pub(crate) fn distinct_axes(axes: Option<&[i64]>, rank: usize) -> Result<Vec<usize>> {
    let Some(axes) = axes else { return Ok((0..rank).collect()) };
    let mut seen = vec![false; rank];
    let resolve = |&axis: &i64| {
        let axis = normalize_axis(axis, rank)?;
        ensure!(!std::mem::replace(&mut seen[axis], true), Shape: "{axes:?} names axis {axis} twice");
        Ok(axis)
    };
    axes.iter().map(resolve).collect()
}

/// A list that an attribute gives. Some writers give an empty one where they mean none.
pub(crate) fn listed<T>(list: Option<&[T]>) -> Option<&[T]> {
    list.filter(|list| !list.is_empty())
}

/// The only element of an input, whatever its rank.
pub(crate) fn single<T: Copy>(name: &str, values: &[T]) -> Result<T> {
    ensure!(values.len() == 1, Shape: "`{name}` must hold one element, but it holds {}", values.len());
    Ok(values[0])
}

/// The integers in a composite's `#[known]` input.
pub(crate) fn known_ints<T>(g: &Graph, value: Value<T>) -> Result<Vec<i64>> {
    g.constant_of(value)?.to_i64s()
}

/// The size in a composite's `#[known]` input.
pub(crate) fn known_size<T>(g: &Graph, name: &str, value: Value<T>) -> Result<usize> {
    size(name, single(name, &known_ints(g, value)?)?)
}

/// The number of elements in a shape, or `usize::MAX` if there are more.
pub(crate) fn product(dims: &[usize]) -> usize {
    dims.iter().fold(1, |count, &dim| count.saturating_mul(dim))
}

/// `shape` with another dimension on one axis.
pub(crate) fn with_dim(shape: &[usize], axis: usize, dim: usize) -> Shape {
    let mut shape = Shape::from(shape);
    shape[axis] = dim;
    shape
}

/// Checks that two type-erased inputs agree.
pub(crate) fn same_type(cx: &Infer, one: &str, other: &str) -> Result<()> {
    let (first, second) = (cx.info(one)?, cx.info(other)?);
    ensure!(first.dtype() == second.dtype(), Type: "`{one}` is {first:?} and `{other}` is {second:?}, but they must have one type");
    Ok(())
}
