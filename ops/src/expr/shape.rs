//! The methods that measure an expression, rearrange it, or take part of it.
//!
//! A size goes into a constant, never into an attribute or the choice of a node, so one compile serves every size.

use std::ops::{Bound, RangeBounds};

use opweave::Size;
use opweave::ir::Traced;
use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::Expr;
use super::precision::{moved, wide};
use super::scope::{Scope, step};
use crate as op;

impl Scope {
    pub fn rank(&self, x: Traced) -> Result<usize> {
        Ok(self.sizes(x)?.len())
    }

    fn sizes(&self, x: Traced) -> Result<Vec<Size>> {
        let help = "write the formula as a composite, whose body is built once the shapes are known";
        self.graph.sizes(self.value(x)?).map_err(|error| error.with_help(help))
    }

    fn list_of_sizes(&mut self, sizes: &[Size]) -> Traced {
        Traced::new(self.graph.vector_of_sizes(sizes), None)
    }

    /// The length of an axis, with rank 0.
    fn length(&mut self, x: Traced, axis: i64) -> Result<Value> {
        let sizes = self.sizes(x)?;
        let size = sizes[normalize_axis(axis, sizes.len())?];
        if let Some(fixed) = size.fixed() {
            return Ok(self.graph.scalar(fixed as i64).erase());
        }
        let list = self.graph.vector_of_sizes(&[size]);
        self.add_one(op::Squeeze, &[list.erase()])
    }

    fn reshape(&mut self, x: Traced, shape: &[Size]) -> Result<Traced> {
        let shape = self.list_of_sizes(shape);
        self.apply(op::Reshape { allowzero: true }, &[x, shape])
    }

    /// Applies a view whose second input is a list.
    fn view(&mut self, op: impl Into<Operator>, x: Traced, list: &[i64]) -> Result<Traced> {
        let list = self.list(list);
        self.apply(op, &[x, list])
    }

    /// Applies an op that copies elements of `x`, and so needs them neither widened nor rounded.
    fn copy(&mut self, op: impl Into<Operator>, x: Traced, indices: Traced) -> Result<Traced> {
        let inputs = [self.value(x)?, self.value(indices)?];
        Ok(moved(self.add_one(op, &inputs)?, x))
    }

    fn chunks(&mut self, x: Traced, axis: i64, count: usize) -> Result<Vec<Traced>> {
        let sizes = self.sizes(x)?;
        let size = sizes[normalize_axis(axis, sizes.len())?];
        ensure!(count > 0 && size % count == 0, Shape: "axis {axis} of {sizes:?} cannot be cut into {count} equal parts");
        let axes = self.list(&[axis]);
        let mut parts = Vec::new();
        for index in 0..count {
            let start = self.list_of_sizes(&[size / count * index]);
            let end = self.list_of_sizes(&[size / count * (index + 1)]);
            parts.push(self.apply(op::Slice, &[x, start, end, axes])?);
        }
        Ok(parts)
    }

    fn unflatten(&mut self, x: Traced, axis: i64, parts: &[i64]) -> Result<Traced> {
        let mut sizes = self.sizes(x)?;
        let index = normalize_axis(axis, sizes.len())?;
        let whole = sizes[index];
        let given: Size =
            parts.iter().filter_map(|&part| usize::try_from(part).ok()).map(Size::from).product();
        let negative: Vec<_> = parts.iter().filter(|&&part| part < 0).collect();
        let fits = match negative[..] {
            [] => whole == given,
            [-1] => given > 0 && whole % given == 0,
            _ => false,
        };
        ensure!(fits, Shape: "axis {axis} of {sizes:?} cannot become the axes {parts:?}");
        let part_size = |&part: &i64| usize::try_from(part).map_or_else(|_| whole / given, Size::from);
        sizes.splice(index..=index, parts.iter().map(part_size));
        self.reshape(x, &sizes)
    }

    fn pick(&mut self, x: Traced, axis: i64, mut indices: Traced) -> Result<Traced> {
        let sizes = self.sizes(x)?;
        let picked = normalize_axis(axis, sizes.len())?;
        let given = self.sizes(indices)?;
        if given.len() + 1 == sizes.len() {
            indices = self.view(op::Unsqueeze, indices, &[axis])?;
        }
        // The op itself would take fewer indices, and leave out the other rows.
        let shape = self.sizes(indices)?;
        let agrees = |index: usize| index == picked || shape[index] == sizes[index];
        let fits = shape.len() == sizes.len() && (0..sizes.len()).all(agrees);
        ensure!(fits, Shape: "the indices are {given:?}, but must be like {sizes:?} on every axis but {axis}");
        self.copy(op::GatherElements { axis }, x, indices)
    }
}

impl<T> Expr<T> {
    /// The shape, for Rust code to read. [`size`](Self::size) gives an axis for the formula to compute with.
    #[track_caller]
    pub fn shape(self) -> Result<Shape> {
        let mut shape = Shape::new();
        for size in step(|scope| scope.sizes(self.traced))? {
            shape.push(size.get());
        }
        Ok(shape)
    }

    /// The number of axes.
    #[track_caller]
    pub fn rank(self) -> Result<usize> {
        step(|scope| scope.rank(self.traced))
    }

    /// The length of an axis, as an expression of rank 0.
    #[track_caller]
    pub fn size(self, axis: i64) -> Expr<i64> {
        Expr::from_step(|scope| Ok(Traced::new(scope.length(self.traced, axis)?, None)))
    }

    /// 0, 1, 2 and so on along an axis, shaped to broadcast against `x`.
    #[track_caller]
    pub fn positions(self, axis: i64) -> Expr<i64> {
        Expr::from_step(|scope| {
            let rank = scope.rank(self.traced)?;
            let later_axes: Vec<_> = (1..(rank - normalize_axis(axis, rank)?) as i64).collect();
            let limit = scope.length(self.traced, axis)?;
            let [start, delta] = [0_i64, 1].map(|number| scope.graph.scalar(number).erase());
            let positions = Traced::new(scope.add_one(op::Range::default(), &[start, limit, delta])?, None);
            if later_axes.is_empty() {
                Ok(positions)
            } else {
                scope.view(op::Unsqueeze, positions, &later_axes)
            }
        })
    }

    /// Swaps the last two axes.
    #[track_caller]
    pub fn t(self) -> Self {
        self.transpose(-2, -1)
    }

    /// Swaps two axes.
    #[track_caller]
    pub fn transpose(self, one: i64, other: i64) -> Self {
        Self::from_step(|scope| {
            let rank = scope.rank(self.traced)?;
            let mut order: Vec<_> = (0..rank as i64).collect();
            order.swap(normalize_axis(one, rank)?, normalize_axis(other, rank)?);
            scope.apply(op::Transpose { perm: Some(order) }, &[self.traced])
        })
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of `x`.
    #[track_caller]
    pub fn permute(self, order: impl AsRef<[i64]>) -> Self {
        let order = order.as_ref();
        Self::from_step(|scope| {
            let from_front = |&axis: &i64| normalize_axis(axis, order.len()).map(|axis| axis as i64);
            let perm = Some(order.iter().map(from_front).collect::<Result<_>>()?);
            scope.apply(op::Transpose { perm }, &[self.traced])
        })
    }

    /// The same elements under another shape, of which one axis may be -1.
    #[track_caller]
    pub fn reshape(self, shape: impl AsRef<[i64]>) -> Self {
        let shape = shape.as_ref();
        Self::from_step(|scope| scope.view(op::Reshape { allowzero: shape.contains(&0) }, self.traced, shape))
    }

    /// The same elements under the shape of another expression.
    #[track_caller]
    pub fn reshape_like<U>(self, other: Expr<U>) -> Self {
        Self::from_step(|scope| scope.reshape(self.traced, &scope.sizes(other.traced)?))
    }

    /// Joins the axes from `first` to `last`, both included.
    #[track_caller]
    pub fn flatten(self, first: i64, last: i64) -> Self {
        Self::from_step(|scope| {
            let mut sizes = scope.sizes(self.traced)?;
            let joined = normalize_axis(first, sizes.len())?..=normalize_axis(last, sizes.len())?;
            ensure!(!joined.is_empty(), Shape: "axis {first} of {sizes:?} comes after axis {last}");
            let product = sizes[joined.clone()].iter().copied().product();
            sizes.splice(joined, [product]);
            scope.reshape(self.traced, &sizes)
        })
    }

    /// Turns one axis into several, of which one may be -1.
    #[track_caller]
    pub fn unflatten(self, axis: i64, sizes: impl AsRef<[i64]>) -> Self {
        let sizes = sizes.as_ref();
        Self::from_step(|scope| scope.unflatten(self.traced, axis, sizes))
    }

    /// Removes axes of length 1.
    #[track_caller]
    pub fn squeeze(self, axes: impl super::Axes) -> Self {
        let axes = axes.list();
        Self::from_step(|scope| match axes {
            Some(axes) => scope.view(op::Squeeze, self.traced, axes),
            None => scope.apply(op::Squeeze, &[self.traced]),
        })
    }

    /// Adds an axis of length 1, at this position of the result.
    #[track_caller]
    pub fn unsqueeze(self, axis: i64) -> Self {
        Self::from_step(|scope| scope.view(op::Unsqueeze, self.traced, &[axis]))
    }

    /// Broadcasts against a shape, in which a 1 leaves an axis as it is.
    #[track_caller]
    pub fn expand(self, shape: impl AsRef<[i64]>) -> Self {
        let shape = shape.as_ref();
        Self::from_step(|scope| scope.view(op::Expand, self.traced, shape))
    }

    /// Broadcasts against the shape of another expression.
    #[track_caller]
    pub fn expand_like<U>(self, other: Expr<U>) -> Self {
        Self::from_step(|scope| {
            let shape = scope.list_of_sizes(&scope.sizes(other.traced)?);
            scope.apply(op::Expand, &[self.traced, shape])
        })
    }

    /// A range along an axis. As in NumPy, a negative position counts from the end, and one beyond it is the end.
    #[track_caller]
    pub fn slice(self, axis: i64, range: impl RangeBounds<i64>) -> Self {
        self.slice_by(axis, range, 1)
    }

    /// Every `step`th element of a [`slice`](Self::slice).
    #[track_caller]
    pub fn slice_by(self, axis: i64, range: impl RangeBounds<i64>, step: usize) -> Self {
        let after = |position: i64| if position == -1 { i64::MAX } else { position.saturating_add(1) };
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => after(start),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => after(end),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => i64::MAX,
        };
        let step = i64::try_from(step).unwrap_or(i64::MAX);
        Self::from_step(|scope| {
            let [start, end, axis, step] = [start, end, axis, step].map(|number| scope.list(&[number]));
            scope.apply(op::Slice, &[self.traced, start, end, axis, step])
        })
    }

    /// Cuts an axis into equal parts: `let [q, k, v] = x.chunks(-1);`.
    #[track_caller]
    pub fn chunks<const N: usize>(self, axis: i64) -> [Self; N] {
        let parts = step(|scope| scope.chunks(self.traced, axis, N)).unwrap_or_default();
        std::array::from_fn(|index| Self::new(parts.get(index).copied().unwrap_or_default()))
    }

    /// The first and the second half of an axis.
    #[track_caller]
    pub fn halves(self, axis: i64) -> (Self, Self) {
        self.chunks(axis).into()
    }

    /// From each lane along an axis, the elements at its own indices, as PyTorch's `gather`. Indices that lack the
    /// axis pick one element from each, and the axis stays at length 1.
    #[track_caller]
    pub fn pick<I: Int>(self, axis: i64, indices: Expr<I>) -> Self {
        Self::from_step(|scope| scope.pick(self.traced, axis, indices.traced))
    }

    /// The slices along an axis at the given indices, whose axes replace that one, as NumPy's `take`.
    #[track_caller]
    pub fn take<I: Int>(self, axis: i64, indices: Expr<I>) -> Self {
        Self::from_step(|scope| scope.copy(op::Gather { axis }, self.traced, indices.traced))
    }
}

/// Joins expressions end to end along an axis.
#[track_caller]
pub fn concat<T>(parts: &[Expr<T>], axis: i64) -> Expr<T> {
    let parts: Vec<_> = parts.iter().map(|part| part.traced).collect();
    Expr::from_step(|scope| {
        let dtype = scope.common_dtype(parts.iter().copied())?;
        let half = dtype.filter(|_| parts.iter().any(|part| part.is_wide));
        let mut values = Vec::new();
        for part in parts {
            values.push(if half.is_some() { scope.widened(part)? } else { scope.value(part)? });
        }
        let joined = scope.add_one(op::Concat { axis }, &values)?;
        Ok(half.map_or(Traced::new(joined, dtype), |half| wide(joined, half)))
    })
}
