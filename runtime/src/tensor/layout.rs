//! Where each element of a tensor lies in its storage.
//!
//! A layout starts as row-major and is then only narrowed, reordered or repeated, so one that was derived from
//! another reaches none but that other's elements. Arithmetic saturates: a layout too large to address has a
//! span that no storage satisfies.

use std::fmt::{self, Debug};
use std::ops::Range;

use smallvec::smallvec;

use super::Shape;
use super::shape::{PerAxis, addressable, broadcasts_to, element_count};
use crate::{Result, bail, ensure};

/// A shape, a stride for each axis and the offset of the first element, all counted in elements.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Layout {
    shape: Shape,
    strides: PerAxis<isize>,
    offset: usize,
    len: usize,
    contiguous: bool,
}

#[inline]
fn times(stride: isize, count: usize) -> isize {
    stride.saturating_mul(isize::try_from(count).unwrap_or(isize::MAX))
}

impl Layout {
    pub(crate) fn new(shape: Shape, strides: PerAxis<isize>, offset: usize) -> Self {
        let len = element_count(&shape);
        let mut moving = shape.iter().zip(&strides).rev().filter(|&(&dim, _)| dim != 1);
        let dense = moving.try_fold(1, |next, (&dim, &stride)| (stride == next).then(|| times(stride, dim)));
        Self { contiguous: len == 0 || dense.is_some(), shape, strides, offset, len }
    }

    /// Any layout within so many elements: a stride for each axis, and where the first element lies.
    pub fn strided(shape: &[usize], strides: &[isize], offset: usize, within: usize) -> Result<Self> {
        ensure!(shape.len() == strides.len(), Shape: "shape {shape:?} cannot have the strides {strides:?}");
        check_addressable(shape)?;
        let reaches = shape.iter().zip(strides).map(|(&dim, &stride)| (dim as i128 - 1) * stride as i128);
        let first = reaches.clone().fold(offset as i128, |first, reach| first.saturating_add(reach.min(0)));
        let last = reaches.fold(offset as i128, |last, reach| last.saturating_add(reach.max(0)));
        ensure!(
            shape.contains(&0) || (first >= 0 && last < within as i128),
            Shape: "shape {shape:?} with the strides {strides:?} from {offset} on reaches outside {within} elements"
        );
        Ok(Self::new(shape.into(), strides.into(), offset))
    }

    /// The row-major layout of a shape, at offset 0.
    pub fn contiguous(shape: &[usize]) -> Self {
        let mut strides: PerAxis<isize> = smallvec![1; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = times(strides[axis], shape[axis].max(1));
        }
        Self { shape: shape.into(), strides, offset: 0, len: element_count(shape), contiguous: true }
    }

    /// The dimensions, outermost first.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The distance between neighbours on each axis.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// Where the element with index 0 on every axis lies.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements, repeats included.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether a dimension is 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether the elements lie side by side in row-major order, starting at the offset.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.contiguous
    }

    /// The dimension and stride of each axis that has other than one element, outermost first.
    #[inline]
    pub(super) fn moving_axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied()).filter(|&(dim, _)| dim != 1)
    }

    /// From the lowest element to one past the highest; `0..0` if there is none.
    #[inline]
    pub fn span(&self) -> Range<usize> {
        if self.is_empty() {
            return 0..0;
        }
        if self.contiguous {
            return self.offset..self.offset.saturating_add(self.len);
        }
        self.moving_axes().fold(self.offset..self.offset.saturating_add(1), |span, (dim, stride)| {
            let reach = times(stride, dim - 1);
            span.start.saturating_add_signed(reach.min(0))..span.end.saturating_add_signed(reach.max(0))
        })
    }

    /// Whether an element of the storage appears more than once, as after broadcasting.
    pub fn has_repeats(&self) -> bool {
        !self.contiguous && self.moving_axes().any(|(_, stride)| stride == 0)
    }

    /// Reorders the axes: axis `i` of the result is axis `perm[i]` of this.
    pub fn permute(&self, perm: &[usize]) -> Result<Self> {
        check_permutation(perm, self.rank())?;
        let shape = perm.iter().map(|&axis| self.shape[axis]).collect();
        Ok(Self::new(shape, perm.iter().map(|&axis| self.strides[axis]).collect(), self.offset))
    }

    /// Keeps `len` indices of an axis: `start`, `start + step`, and so on. If `len` is 0, any start will do.
    pub fn slice(&self, axis: usize, start: usize, len: usize, step: isize) -> Result<Self> {
        let Some(&dim) = self.shape.get(axis) else {
            bail!(Shape: "shape {} has no axis {axis}", self.shape)
        };
        ensure!(step != 0, Shape: "a slice's step cannot be 0");
        let (mut shape, mut strides, mut offset) = (self.shape.clone(), self.strides.clone(), self.offset);
        shape[axis] = len;
        if len > 0 {
            let last = start as i128 + (len - 1) as i128 * step as i128;
            ensure!(
                start < dim && (0..dim as i128).contains(&last),
                Shape: "indices {start} to {last} are out of range for axis {axis} of shape {}", self.shape
            );
            offset = offset.saturating_add_signed(times(strides[axis], start));
        }
        if len > 1 {
            strides[axis] = strides[axis].saturating_mul(step);
        }
        Ok(Self::new(shape, strides, offset))
    }

    /// Repeats the elements along new leading axes and along axes of size 1.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        ensure!(broadcasts_to(&self.shape, shape), Shape: "shape {} does not broadcast to {shape:?}", self.shape);
        check_addressable(shape)?;
        let added = shape.len() - self.rank();
        let stride = |axis: usize| match axis.checked_sub(added) {
            Some(old) if self.shape[old] == shape[axis] => self.strides[old],
            _ => 0,
        };
        Ok(Self::new(shape.into(), (0..shape.len()).map(stride).collect(), self.offset))
    }

    /// The same elements in the same row-major order, under another shape. An error if the number of elements
    /// differs (of kind `Shape`), or if no strides can say it and a copy is needed (of kind `Unsupported`).
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        check_reshape(&self.shape, shape)?;
        if self.contiguous {
            return Ok(Self { offset: self.offset, ..Self::contiguous(shape) });
        }
        // Each run of evenly spaced elements must be shared out among whole axes of the new shape.
        let runs = self.coalesced();
        let mut runs = runs.moving_axes().rev();
        let (mut left, mut stride) = (1, 1);
        let mut strides: PerAxis<isize> = smallvec![0; shape.len()];
        for (axis, &dim) in shape.iter().enumerate().rev() {
            if left == 1 {
                (left, stride) = runs.next().unwrap_or((left, stride));
            }
            ensure!(left % dim == 0, Unsupported: "{self:?} cannot take shape {shape:?} without a copy");
            strides[axis] = stride;
            (left, stride) = (left / dim, times(stride, dim));
        }
        Ok(Self::new(shape.into(), strides, self.offset))
    }

    /// The same elements in the same order on the fewest axes: none for one element, and `[0]` for none.
    #[must_use]
    pub fn coalesced(&self) -> Self {
        if self.is_empty() {
            return Self { offset: self.offset, ..Self::contiguous(&[0]) };
        }
        let (mut shape, mut strides) = (Shape::new(), PerAxis::new());
        for (dim, stride) in self.moving_axes() {
            match (shape.last_mut(), strides.last_mut()) {
                (Some(outer_dim), Some(outer_stride)) if *outer_stride == times(stride, dim) => {
                    *outer_dim = outer_dim.saturating_mul(dim);
                    *outer_stride = stride;
                }
                _ => {
                    shape.push(dim);
                    strides.push(stride);
                }
            }
        }
        Self { shape, strides, ..*self }
    }

    /// Where each element lies, in row-major order.
    pub fn offsets(&self) -> Offsets {
        let axes = self.moving_axes().rev().map(|(dim, stride)| Counter { index: 0, dim, stride }).collect();
        Offsets { axes, next: self.offset, left: self.len }
    }

    /// The same layout `by` elements further on in the storage.
    #[must_use]
    pub(crate) fn shifted(&self, by: isize) -> Self {
        Self { offset: self.offset.saturating_add_signed(by), ..self.clone() }
    }
}

impl Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "shape {} with strides {:?} at offset {}", self.shape, self.strides(), self.offset)
    }
}

fn check_addressable(shape: &[usize]) -> Result<()> {
    ensure!(addressable(shape, 1), Limit: "shape {shape:?} is too large to address");
    Ok(())
}

pub(super) fn check_reshape(from: &[usize], to: &[usize]) -> Result<()> {
    check_addressable(to)?;
    let (have, need) = (element_count(from), element_count(to));
    ensure!(have == need, Shape: "shape {from:?} has {have} elements, but {to:?} has {need}");
    Ok(())
}

pub(super) fn check_permutation(perm: &[usize], rank: usize) -> Result<()> {
    let mut sorted = PerAxis::from_slice(perm);
    sorted.sort_unstable();
    ensure!(sorted.into_iter().eq(0..rank), Shape: "{perm:?} is not a permutation of {rank} axes");
    Ok(())
}

/// The iterator of [`Layout::offsets`].
#[derive(Clone, Debug)]
pub struct Offsets {
    /// Innermost first.
    axes: PerAxis<Counter>,
    next: usize,
    left: usize,
}

#[derive(Clone, Copy, Debug)]
struct Counter {
    index: usize,
    dim: usize,
    stride: isize,
}

impl Iterator for Offsets {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.left = self.left.checked_sub(1)?;
        let offset = self.next;
        for axis in &mut self.axes {
            if axis.index + 1 < axis.dim {
                axis.index += 1;
                self.next = self.next.wrapping_add_signed(axis.stride);
                break;
            }
            self.next = self.next.wrapping_sub(axis.index.wrapping_mul(axis.stride.cast_unsigned()));
            axis.index = 0;
        }
        Some(offset)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Offsets {}
