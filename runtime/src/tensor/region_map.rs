//! Regions of a view as regions of its row-major parent, and back.
//!
//! A view's elements form a lattice of offsets. It is split, from the parent's innermost axis outwards, until
//! no piece wraps around an axis; each piece is then one run of indices per axis. The work depends on the number
//! of pieces, not of elements.

use std::ops::Range;

use super::overlap::gcd;
use super::region::check_region_count;
use super::shape::{PerAxis, addressable, element_count};
use super::{Access, Layout, Region};
use crate::{Result, ensure};

/// `len` points `stride` apart. Counting the lattice's points in ascending order, they are `pitch` places apart.
#[derive(Clone, Copy)]
struct Term {
    len: usize,
    stride: usize,
    pitch: usize,
}

/// The offsets that are `start` plus a point of each term. No offset comes about twice.
#[derive(Clone)]
struct Lattice {
    start: usize,
    /// The place of `start` in the ascending order of the lattice that this was split from.
    place: usize,
    terms: PerAxis<Term>,
}

/// The indices of one axis: `start`, and the term's steps from it.
#[derive(Clone, Copy)]
struct Run {
    start: usize,
    term: Term,
}

/// A part of a lattice that is one run on each axis, outermost first.
struct Piece {
    place: usize,
    runs: PerAxis<Run>,
}

impl Lattice {
    /// `axes` are lengths and strides, in any order.
    fn new(start: usize, axes: impl Iterator<Item = (usize, usize)>) -> Self {
        let moving = axes.filter(|&(len, stride)| len > 1 && stride > 0);
        let mut terms: PerAxis<Term> = moving.map(|(len, stride)| Term { len, stride, pitch: 0 }).collect();
        terms.sort_unstable_by_key(|term| term.stride);
        terms.dedup_by(|outer, inner| {
            let continues = outer.stride == inner.stride * inner.len;
            inner.len *= if continues { outer.len } else { 1 };
            continues
        });
        let mut pitch = 1;
        for term in &mut terms {
            term.pitch = pitch;
            pitch *= term.len;
        }
        Self { start, place: 0, terms }
    }

    fn of(layout: &Layout) -> Self {
        Self::new(layout.span().start, layout.moving_axes().map(|(len, stride)| (len, stride.unsigned_abs())))
    }

    /// Keeps the first `len` points of a term, and returns the lattice of the others.
    fn split_off(&mut self, index: usize, len: usize) -> Self {
        let (term, mut rest) = (self.terms[index], self.clone());
        self.terms[index].len = len;
        rest.terms[index].len -= len;
        rest.start += len * term.stride;
        rest.place += len * term.pitch;
        rest
    }

    /// Splits until the lattice is one run along an innermost axis of size `dim`, which it returns, leaving a
    /// lattice of rows. The parts that were split off go to `defer`.
    fn take_run(&mut self, dim: usize, mut defer: impl FnMut(Self)) -> Run {
        let column = self.start % dim;
        let term = loop {
            self.terms.retain(|term| term.len > 1);
            let within_row =
                || self.terms.iter().copied().enumerate().filter(|(_, term)| term.stride % dim != 0);
            let Some((index, widest)) = within_row().max_by_key(|(_, term)| term.stride) else {
                break Term { len: 1, stride: 1, pitch: 0 };
            };
            let alone = within_row().count() == 1;
            let fitting = (dim - column).div_ceil(widest.stride);
            if alone && widest.len <= fitting {
                break self.terms.remove(index);
            }
            // After this many steps, the term is back in the same column.
            let period = dim / gcd(dim as u128, widest.stride as u128) as usize;
            if widest.len <= period || alone && column >= widest.stride {
                defer(self.split_off(index, if alone { fitting } else { 1 }));
                continue;
            }
            let laps = widest.len / period;
            if widest.len % period != 0 {
                defer(self.split_off(index, laps * period));
            }
            self.terms[index].len = period;
            self.terms.push(Term { len: laps, stride: widest.stride * period, pitch: widest.pitch * period });
        };
        self.start /= dim;
        self.terms.iter_mut().for_each(|term| term.stride /= dim);
        Run { start: column, term }
    }

    /// The lattice must lie within a row-major tensor of this shape.
    fn pieces(self, shape: &[usize]) -> Result<Vec<Piece>> {
        let (mut pending, mut pieces) = (vec![(self, PerAxis::new())], Vec::new());
        while let Some((mut lattice, mut runs)) = pending.pop() {
            for &dim in shape.iter().rev().skip(runs.len()) {
                let run = lattice.take_run(dim, |rest| pending.push((rest, runs.clone())));
                runs.insert(0, run);
            }
            pieces.push(Piece { place: lattice.place, runs });
            check_region_count(pieces.len())?;
        }
        Ok(pieces)
    }

    /// Appends the boxes of a row-major tensor of this shape that hold the lattice's points.
    fn add_regions(self, shape: &[usize], access: Access, regions: &mut Vec<Region>) -> Result<()> {
        for piece in self.pieces(shape)? {
            // A run with gaps takes a box for each of its indices.
            let counts = piece.runs.iter().map(|run| if run.term.stride == 1 { 1 } else { run.term.len });
            let choices = Region::full(&counts.collect::<PerAxis<_>>());
            check_region_count(regions.len().saturating_add(choices.len()))?;
            for choice in 0..choices.len() {
                let range = |(Run { start, term }, step): (&Run, usize)| match term.stride {
                    1 => *start..start + term.len,
                    stride => start + step * stride..start + step * stride + 1,
                };
                regions.push(Region::from_ranges(
                    piece.runs.iter().zip(choices.index_at(choice)?).map(range),
                    access,
                ));
            }
        }
        Ok(())
    }
}

impl Piece {
    /// The places of the points that lie in a region, if any do.
    fn places_within(&self, region: &Region) -> Option<Lattice> {
        let (mut start, mut axes) = (self.place, PerAxis::new());
        for (run, bounds) in self.runs.iter().zip(region.ranges()) {
            let before =
                |index: usize| index.saturating_sub(run.start).div_ceil(run.term.stride).min(run.term.len);
            let steps = Some(before(bounds.start)..before(bounds.end)).filter(|steps| !steps.is_empty())?;
            start += steps.start * run.term.pitch;
            axes.push((steps.len(), run.term.pitch));
        }
        Some(Lattice::new(start, axes.into_iter()))
    }
}

/// In each of these, `parent` is the shape of the row-major tensor that the layout is a view of. The results are
/// disjoint and not empty. If there would be too many, as for every second element of a long axis, the error is
/// of kind `Limit`, and a caller that can do with a superset should take the whole tensor.
impl Layout {
    /// The regions of the parent that the view covers.
    pub(crate) fn regions(&self, parent: &[usize]) -> Result<Vec<Region>> {
        self.map_backward(parent, &Region::full(self.shape()))
    }

    /// The regions of the parent that hold a region of the view.
    pub(crate) fn map_backward(&self, parent: &[usize], region: &Region) -> Result<Vec<Region>> {
        self.check_parent(parent)?;
        region.check_within(self.shape())?;
        let mut regions = Vec::new();
        if !region.is_empty() {
            let narrow = |view: Self, (axis, range): (usize, Range<usize>)| {
                view.slice(axis, range.start, range.len(), 1)
            };
            let part = region.ranges().enumerate().try_fold(self.clone(), narrow)?;
            Lattice::of(&part).add_regions(parent, region.access(), &mut regions)?;
        }
        Ok(regions)
    }

    /// The regions of the view that show a region of the parent.
    pub(crate) fn map_forward(&self, parent: &[usize], region: &Region) -> Result<Vec<Region>> {
        self.check_parent(parent)?;
        region.check_within(parent)?;
        if region.is_empty() || self.is_empty() {
            return Ok(Vec::new());
        }
        // With its axes sorted by stride and all running forwards, a view's row-major order is ascending.
        let (shape, strides) = (self.shape(), self.strides());
        let mut order: PerAxis<usize> = (0..self.rank()).filter(|&axis| strides[axis] != 0).collect();
        order.sort_unstable_by_key(|&axis| std::cmp::Reverse(strides[axis].unsigned_abs()));
        let sorted_shape: PerAxis<usize> = order.iter().map(|&axis| shape[axis]).collect();
        let mut regions = Vec::new();
        for places in Lattice::of(self).pieces(parent)?.iter().filter_map(|piece| piece.places_within(region))
        {
            places.add_regions(&sorted_shape, region.access(), &mut regions)?;
        }
        let reversed: PerAxis<usize> = (0..self.rank()).filter(|&axis| strides[axis] < 0).collect();
        let restore = |sorted: &Region| {
            let range =
                |axis| order.iter().position(|&at| at == axis).map_or(0..shape[axis], |at| sorted.range(at));
            Region::from_ranges((0..self.rank()).map(range), region.access()).reverse(shape, &reversed)
        };
        regions.iter().map(restore).collect()
    }

    fn check_parent(&self, parent: &[usize]) -> Result<()> {
        let within = addressable(parent, 1) && self.span().end <= element_count(parent);
        ensure!(within, Shape: "{self:?} is not a view of shape {parent:?}");
        Ok(())
    }
}
