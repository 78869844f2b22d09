//! Boxes of a weight's axes, and where a value's part of one lies.

use std::ops::Range;

use super::{Axes, MOST_AXES};

/// A range of each axis. Those beyond the weight's rank have one position.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Extent {
    pub starts: [usize; MOST_AXES],
    pub lens: [usize; MOST_AXES],
}

/// Where the elements of a value lie, counted in elements. A stride is zero if the value does not vary along that axis.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Place {
    pub offset: usize,
    pub strides: [isize; MOST_AXES],
}

/// The axes of a set, in order.
pub(super) fn each(axes: Axes) -> impl DoubleEndedIterator<Item = usize> + Clone {
    (0..(Axes::BITS - axes.leading_zeros()) as usize).filter(move |axis| axes >> axis & 1 == 1)
}

pub(super) fn axes_in(range: Range<usize>) -> Axes {
    (1 << range.end) - (1 << range.start)
}

impl Extent {
    pub(super) const POINT: Self = Self { starts: [0; MOST_AXES], lens: [1; MOST_AXES] };

    /// The elements of a value that varies along these axes.
    pub(super) fn count(&self, axes: Axes) -> usize {
        each(axes).map(|axis| self.lens[axis]).product()
    }

    /// The place of such a value, if its elements follow each other.
    pub(super) fn dense(&self, axes: Axes) -> Place {
        let (mut place, mut stride) = (Place::default(), 1);
        for axis in each(axes).rev() {
            place.strides[axis] = stride as isize;
            stride *= self.lens[axis];
        }
        place
    }

    /// Whether the elements along these axes follow each other.
    pub(super) fn is_dense(&self, place: &Place, axes: Axes) -> bool {
        self.even_stride(place, axes).is_some_and(|stride| stride == 1 || self.count(axes) == 1)
    }

    /// The distance between the elements along these axes, taken as one, if it is always the same.
    pub(super) fn even_stride(&self, place: &Place, axes: Axes) -> Option<usize> {
        let mut long = each(axes).rev().filter(|&axis| self.lens[axis] > 1).peekable();
        let first = long.peek().map_or(0, |&axis| place.strides[axis]);
        long.try_fold(first, |next, axis| {
            (place.strides[axis] == next).then(|| next * self.lens[axis] as isize)
        })?;
        usize::try_from(first).ok()
    }

    /// The place of the element that has this number along some axes, taken as one.
    pub(super) fn advanced(&self, mut place: Place, axes: Axes, mut number: usize) -> Place {
        for axis in each(axes).rev() {
            if number == 0 {
                break;
            }
            place.offset =
                place.offset.wrapping_add_signed((number % self.lens[axis]) as isize * place.strides[axis]);
            number /= self.lens[axis];
        }
        place
    }
}

/// Some neighbouring axes, taken as one, in parts that are boxes: one position of each outer axis, a range of the
/// next, and all of the rest.
#[derive(Clone)]
pub(super) struct Cover<'a> {
    shape: &'a [usize],
    first_axis: usize,
    cut_axis: usize,
    /// The positions in one step of the axis that is cut, and the most steps in a part.
    unit: usize,
    most_units: usize,
    units: Range<usize>,
}

/// One part of a [`Cover`].
pub(super) struct Part {
    pub positions: Range<usize>,
    unit: usize,
}

impl<'a> Cover<'a> {
    /// Covers a range with parts of up to `most` positions, but more where axes that must stay `whole` need that.
    pub(super) fn new(
        shape: &'a [usize],
        axes: Range<usize>,
        whole: Axes,
        range: &Range<usize>,
        most: usize,
    ) -> Self {
        let first_whole = each(whole).find(|axis| axes.contains(axis)).unwrap_or(axes.end);
        let inside = |axis: usize| shape[axis..axes.end].iter().product::<usize>();
        let is_fine = |&axis: &usize| inside(axis + 1) <= most.min(range.len()) || axis + 1 == first_whole;
        // With no axis to cut, everything is one step.
        let (cut_axis, unit) = match (axes.start..first_whole).find(is_fine) {
            Some(axis) => (axis, inside(axis + 1)),
            None => (usize::MAX, inside(axes.start)),
        };
        let units = if range.is_empty() { 0..0 } else { range.start / unit..range.end.div_ceil(unit) };
        Self {
            shape: &shape[..axes.end],
            first_axis: axes.start,
            cut_axis,
            unit,
            most_units: (most / unit.max(1)).max(1),
            units,
        }
    }

    /// The most positions in a part.
    pub(super) fn longest(&self) -> usize {
        self.unit * self.most_units.min(self.units.len())
    }

    /// Sets its axes of a box.
    pub(super) fn apply(&self, part: &Part, extent: &mut Extent) {
        let mut number = part.unit;
        for axis in (self.first_axis..self.shape.len()).rev() {
            let len = self.shape[axis];
            (extent.starts[axis], extent.lens[axis]) = match self.cut_axis {
                cut if cut == usize::MAX || axis > cut => (0, len),
                cut => {
                    let start = if number < len { std::mem::take(&mut number) } else { number % len };
                    number /= len;
                    (start, if axis == cut { part.positions.len() / self.unit } else { 1 })
                }
            };
        }
    }
}

impl Iterator for Cover<'_> {
    type Item = Part;

    fn next(&mut self) -> Option<Part> {
        let start = self.units.clone().next()?;
        let len = self.shape.get(self.cut_axis).copied().unwrap_or(1);
        self.units.start = self.units.end.min(start + self.most_units).min((start / len + 1) * len);
        Some(Part { positions: start * self.unit..self.units.start * self.unit, unit: start })
    }
}
