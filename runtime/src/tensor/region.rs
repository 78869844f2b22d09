//! Boxes of a tensor's elements, with which ops say what they read, write and alias.

use std::fmt::{self, Debug};
use std::hash::{Hash, Hasher};
use std::ops::{BitOr, Range};

use super::layout::{check_permutation, check_reshape};
use super::shape::element_count;
use super::{Layout, Shape};
use crate::{Result, bail, ensure, error};

/// The most boxes that one operation may give. A box can fall into as many pieces as it has rows.
pub(super) const MAX_REGIONS: usize = 1 << 16;

pub(super) fn check_region_count(count: usize) -> Result<()> {
    ensure!(count <= MAX_REGIONS, Limit: "these elements cannot be described by {MAX_REGIONS} regions or fewer");
    Ok(())
}

/// What is done to a region's elements. Two combine with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Access {
    /// Nothing.
    None = 0,
    /// They are read.
    Read = 1,
    /// They are written, and their old values are not read.
    Write = 2,
    /// They are read and written.
    #[default]
    ReadWrite = 3,
}

impl Access {
    /// Whether the old values are read.
    pub fn reads(self) -> bool {
        matches!(self, Self::Read | Self::ReadWrite)
    }

    /// Whether new values are written.
    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::ReadWrite)
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        [Self::None, Self::Read, Self::Write, Self::ReadWrite][self as usize | other as usize]
    }
}

/// A box of indices, from a lower bound up to but excluding an upper bound on each axis, and an [`Access`].
///
/// Regions are equal if they have the same rank and elements, whatever their access.
#[derive(Clone)]
pub struct Region {
    lower: Shape,
    upper: Shape,
    access: Access,
    /// Not implied by the bounds at rank 0.
    empty: bool,
}

impl Region {
    /// The box between two bounds, with access `ReadWrite`.
    pub fn new(lower: impl Into<Shape>, upper: impl Into<Shape>) -> Result<Self> {
        let (lower, upper) = (lower.into(), upper.into());
        ensure!(
            lower.len() == upper.len() && lower.iter().zip(&upper).all(|(lower, upper)| lower <= upper),
            Shape: "{lower} and {upper} are not the lower and upper bounds of a region"
        );
        Ok(Self::from_ranges(
            lower.iter().zip(&upper).map(|(&lower, &upper)| lower..upper),
            Access::default(),
        ))
    }

    /// No range may end before it starts.
    pub(super) fn from_ranges(ranges: impl IntoIterator<Item = Range<usize>>, access: Access) -> Self {
        let (lower, upper): (Shape, Shape) = ranges.into_iter().map(|range| (range.start, range.end)).unzip();
        Self { empty: lower.iter().zip(&upper).any(|(lower, upper)| lower == upper), lower, upper, access }
    }

    /// Every element of a shape, with access `ReadWrite`. At rank 0 that is one element.
    pub fn full(shape: &[usize]) -> Self {
        Self::from_ranges(shape.iter().map(|&dim| 0..dim), Access::default())
    }

    /// No element, with access `None`.
    pub fn empty(rank: usize) -> Self {
        Self { empty: true, ..Self::from_ranges((0..rank).map(|_| 0..0), Access::None) }
    }

    /// The same box with another access.
    #[must_use]
    pub fn with_access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// The first index on each axis.
    pub fn lower(&self) -> &[usize] {
        &self.lower
    }

    /// One past the last index on each axis.
    pub fn upper(&self) -> &[usize] {
        &self.upper
    }

    /// What is done to the elements.
    pub fn access(&self) -> Access {
        self.access
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.lower.len()
    }

    /// The number of indices on each axis.
    pub fn shape(&self) -> Shape {
        self.ranges().map(|range| range.len()).collect()
    }

    /// The number of elements, or `usize::MAX` if there are more.
    pub fn len(&self) -> usize {
        if self.empty { 0 } else { element_count(&self.shape()) }
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.empty
    }

    /// The indices of each axis.
    pub fn ranges(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        (0..self.rank()).map(|axis| self.range(axis))
    }

    pub(super) fn range(&self, axis: usize) -> Range<usize> {
        self.lower[axis]..self.upper[axis]
    }

    fn with_range(&self, axis: usize, range: Range<usize>) -> Self {
        let ranges = (0..self.rank()).map(|at| if at == axis { range.clone() } else { self.range(at) });
        Self::from_ranges(ranges, self.access)
    }

    /// Whether an index is that of one of its elements.
    pub fn contains_index(&self, index: &[usize]) -> bool {
        !self.empty
            && index.len() == self.rank()
            && self.ranges().zip(index).all(|(range, at)| range.contains(at))
    }

    /// Whether the other has the same rank, and no element that this lacks.
    pub fn contains(&self, other: &Self) -> bool {
        let encloses =
            |axis: usize| self.lower[axis] <= other.lower[axis] && other.upper[axis] <= self.upper[axis];
        self.rank() == other.rank() && (other.empty || !self.empty && (0..self.rank()).all(encloses))
    }

    fn check_rank(&self, other: &Self) -> Result<()> {
        ensure!(self.rank() == other.rank(), Shape: "regions {self:?} and {other:?} differ in rank");
        Ok(())
    }

    pub(super) fn check_within(&self, shape: &[usize]) -> Result<()> {
        ensure!(Self::full(shape).contains(self), Shape: "region {self:?} is not within shape {shape:?}");
        Ok(())
    }

    /// The elements that both have, with both accesses; or [`empty`](Self::empty).
    pub fn intersect(&self, other: &Self) -> Result<Self> {
        self.check_rank(other)?;
        let common = |(ours, theirs): (Range<usize>, Range<usize>)| {
            let start = ours.start.max(theirs.start);
            start..ours.end.min(theirs.end).max(start)
        };
        let both =
            Self::from_ranges(self.ranges().zip(other.ranges()).map(common), self.access | other.access);
        Ok(if self.empty || other.empty || both.empty { Self::empty(self.rank()) } else { both })
    }

    /// Disjoint boxes that hold the elements which `other` lacks.
    pub fn subtract(&self, other: &Self) -> Result<Vec<Self>> {
        let hole = self.intersect(other)?;
        let mut pieces = Vec::new();
        if hole.empty {
            pieces.push(self.clone());
        } else {
            let mut rest = self.clone();
            for axis in 0..self.rank() {
                pieces.push(rest.with_range(axis, self.lower[axis]..hole.lower[axis]));
                pieces.push(rest.with_range(axis, hole.upper[axis]..self.upper[axis]));
                rest = rest.with_range(axis, hole.range(axis));
            }
        }
        pieces.retain(|piece| !piece.empty);
        Ok(pieces)
    }

    /// Disjoint boxes that hold the elements which all of `others` lack.
    pub fn subtract_all(&self, others: &[Self]) -> Result<Vec<Self>> {
        let mut pieces = self.subtract(&Self::empty(self.rank()))?;
        for other in others {
            self.check_rank(other)?;
            for piece in std::mem::take(&mut pieces) {
                pieces.extend(piece.subtract(other)?);
            }
            check_region_count(pieces.len())?;
        }
        Ok(pieces)
    }

    /// The union of two regions if it is a box, with both accesses, and the axis along which they were joined:
    /// 0 if one contains the other.
    pub fn merge(&self, other: &Self) -> Option<(Self, usize)> {
        let access = self.access | other.access;
        if self.contains(other) || other.contains(self) {
            return Some((if self.contains(other) { self } else { other }.clone().with_access(access), 0));
        }
        let mut differing =
            (0..self.rank().min(other.rank())).filter(|&axis| self.range(axis) != other.range(axis));
        let axis = differing.next()?;
        let (ours, theirs) = (self.range(axis), other.range(axis));
        let meet = ours.start <= theirs.end && theirs.start <= ours.end;
        let joined = ours.start.min(theirs.start)..ours.end.max(theirs.end);
        (meet && differing.next().is_none() && self.rank() == other.rank())
            .then(|| (self.with_range(axis, joined).with_access(access), axis))
    }

    /// Disjoint boxes, none empty, that hold the elements of all the regions. Each has all their accesses.
    pub fn merge_all(regions: &[Self]) -> Result<Vec<Self>> {
        let access = Self::bounds(regions)?.map_or(Access::None, |bounds| bounds.access);
        let mut cover: Vec<Self> = Vec::new();
        for region in regions {
            for mut piece in region.subtract_all(&cover)? {
                while let Some((index, (merged, _))) =
                    cover.iter().enumerate().find_map(|(index, kept)| Some((index, kept.merge(&piece)?)))
                {
                    cover.swap_remove(index);
                    piece = merged;
                }
                cover.push(piece.with_access(access));
            }
            check_region_count(cover.len())?;
        }
        Ok(cover)
    }

    /// The smallest box around all the regions, with all their accesses; `None` for an empty list.
    pub fn bounds(regions: &[Self]) -> Result<Option<Self>> {
        let Some((first, rest)) = regions.split_first() else { return Ok(None) };
        let widen = |bounds: Self, next: &Self| {
            bounds.check_rank(next)?;
            let access = bounds.access | next.access;
            if bounds.empty || next.empty {
                return Ok(if next.empty { bounds } else { next.clone() }.with_access(access));
            }
            let around =
                bounds.ranges().zip(next.ranges()).map(|(a, b)| a.start.min(b.start)..a.end.max(b.end));
            Ok(Self::from_ranges(around, access))
        };
        rest.iter().try_fold(first.clone(), widen).map(Some)
    }

    /// The boxes that come of splitting before each of `points[axis]`. Later axes may be left out, and points
    /// outside the region are ignored.
    pub fn cut(&self, points: &[impl AsRef<[usize]>]) -> Result<Vec<Self>> {
        ensure!(points.len() <= self.rank(), Shape: "region {self:?} cannot be cut along {} axes", points.len());
        let mut pieces = self.subtract_all(&[])?;
        for (axis, points) in points.iter().enumerate() {
            let range = self.range(axis);
            let inside = points.as_ref().iter().copied().filter(|point| range.contains(point));
            let mut edges: Vec<_> = inside.chain([range.start, range.end]).collect();
            edges.sort_unstable();
            edges.dedup();
            check_region_count(pieces.len().saturating_mul(edges.len() - 1))?;
            let parts = edges
                .windows(2)
                .flat_map(|edge| pieces.iter().map(|piece| piece.with_range(axis, edge[0]..edge[1])));
            pieces = parts.collect();
        }
        Ok(pieces)
    }

    /// The same elements of the transposed tensor: axis `i` takes the bounds of axis `perm[i]`.
    pub fn transpose(&self, perm: &[usize]) -> Result<Self> {
        check_permutation(perm, self.rank())?;
        Ok(Self {
            empty: self.empty,
            ..Self::from_ranges(perm.iter().map(|&axis| self.range(axis)), self.access)
        })
    }

    /// The same elements once a tensor of this shape is reversed along `axes`.
    pub fn reverse(&self, shape: &[usize], axes: &[usize]) -> Result<Self> {
        self.check_within(shape)?;
        if let Some(axis) = axes.iter().find(|&&axis| axis >= shape.len()) {
            bail!(Shape: "shape {shape:?} has no axis {axis}");
        }
        if self.empty {
            return Ok(self.clone());
        }
        let mirror = |(axis, range): (usize, Range<usize>)| {
            if axes.contains(&axis) { shape[axis] - range.end..shape[axis] - range.start } else { range }
        };
        Ok(Self::from_ranges(self.ranges().enumerate().map(mirror), self.access))
    }

    /// Disjoint boxes that hold the same elements once a tensor of shape `from` is reshaped `to`.
    pub fn reshape(&self, from: &[usize], to: &[usize]) -> Result<Vec<Self>> {
        check_reshape(from, to)?;
        Layout::contiguous(from).map_backward(to, self)
    }

    /// The row-major position, within the region, of the element at an index of the tensor.
    pub fn flat_index(&self, index: &[usize]) -> Result<usize> {
        ensure!(self.contains_index(index), "index {index:?} is outside region {self:?}");
        let step = |flat: usize, (range, at): (Range<usize>, &usize)| {
            flat.checked_mul(range.len())?.checked_add(at - range.start)
        };
        self.ranges()
            .zip(index)
            .try_fold(0, step)
            .ok_or_else(|| error!(Limit: "region {self:?} is too large to address"))
    }

    /// The inverse of [`flat_index`](Self::flat_index).
    pub fn index_at(&self, mut flat: usize) -> Result<Vec<usize>> {
        ensure!(flat < self.len(), "position {flat} is outside region {self:?}");
        let mut index = self.lower.to_vec();
        for (at, &dim) in index.iter_mut().zip(&self.shape()).rev() {
            *at += flat % dim;
            flat /= dim;
        }
        Ok(index)
    }

    /// What equality and hashing go by.
    fn elements(&self) -> (usize, Option<(&Shape, &Shape)>) {
        (self.rank(), (!self.empty).then_some((&self.lower, &self.upper)))
    }
}

impl PartialEq for Region {
    fn eq(&self, other: &Self) -> bool {
        self.elements() == other.elements()
    }
}

impl Eq for Region {}

impl Hash for Region {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.elements().hash(state);
    }
}

/// Shows the bounds: `[0..2, 3..5]`.
impl Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rank() {
            0 if self.empty => f.write_str("[nothing]"),
            _ => write!(f, "{:?}", self.ranges().collect::<Vec<_>>()),
        }
    }
}
