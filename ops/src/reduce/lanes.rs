//! A tensor seen as lanes: the runs of elements along the axes that an op works on.

use std::ops::Range;

use opweave::kernel::reduce_lanes;
use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use crate::compose::arguments::product;

/// A row-major tensor as `[outer, len, inner]`, which has a lane of `len` for each of the other indices.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lanes {
    pub(super) outer: usize,
    pub(super) len: usize,
    pub(super) inner: usize,
}

impl Lanes {
    pub(crate) fn across(shape: &[usize], axes: Range<usize>) -> Self {
        let (outer, inner) = (product(&shape[..axes.start]), product(&shape[axes.end..]));
        Self { outer, len: product(&shape[axes]), inner }
    }

    pub(crate) fn along(shape: &[usize], axis: i64) -> Result<Self> {
        let axis = normalize_axis(axis, shape.len())?;
        Ok(Self::across(shape, axis..axis + 1))
    }

    /// Reduces each lane of `x` to an element of `y`. An integer type takes an infinity as its own limit.
    pub(super) fn reduce<T: Number>(
        self,
        pool: &Pool,
        x: &[T],
        y: &mut [T],
        identity: f64,
        combine: impl Fn(T::Acc, T::Acc) -> T::Acc + Sync + Copy,
    ) {
        reduce_lanes(pool, x, [self.len, self.inner], y, <T::Acc>::of(identity), combine);
    }

    pub(super) fn shape(self) -> [usize; 3] {
        [self.outer, self.len, self.inner]
    }

    /// The positions of each lane's elements; nothing if the tensor is empty.
    pub(crate) fn iter(self) -> impl Iterator<Item = impl DoubleEndedIterator<Item = usize> + Clone> {
        let Self { outer, len, inner } = self;
        let lanes = if len == 0 { 0 } else { outer * inner };
        (0..lanes).map(move |lane| {
            let first = lane / inner * len * inner + lane % inner;
            (0..len).map(move |step| first + step * inner)
        })
    }
}

/// `shape` without `axes`, or with them at length 1.
pub(super) fn reduced_shape(shape: &[usize], is_reduced: impl Fn(usize) -> bool, keep: bool) -> Shape {
    let dim = |(axis, &dim)| if is_reduced(axis) { keep.then_some(1) } else { Some(dim) };
    shape.iter().enumerate().filter_map(dim).collect()
}

/// Lets a kernel that works along the last axis of these inputs join a region of rows.
pub(crate) fn declare_rows(infer: &mut Infer, axis: usize, inputs: &[&str]) -> Result<()> {
    let is_last = infer.shape(inputs[0])?.len() == axis + 1;
    if is_last { infer.set_independent(axis, inputs) } else { Ok(()) }
}
