//! Resizing one axis, through a table of where each result comes from that is built with the plan.

use std::ops::Range;

use opweave::prelude::*;
use opweave::tensor::try_with_capacity;

use super::{Interpolation, samples};
use crate::compose::arguments::{product, with_dim};
use crate::compose::math::{cast, sum};
use crate::compose::shape::{gather, reshape, sum_into};
use crate::compose::table::{entries, table};
use crate::{Mul, OPWEAVE};

/// Where `Resize` takes the result at index `i` from, along one axis.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CoordinateMode {
    /// From `(i + 0.5) / scale - 0.5`.
    HalfPixel,
    /// As `HalfPixel`, moved so that the centres of input and result coincide.
    HalfPixelSymmetric,
    /// As `HalfPixel`, but a single result comes from 0.
    PytorchHalfPixel,
    /// From even steps between the first element and the last.
    AlignCorners,
    /// From `i / scale`.
    Asymmetric,
    /// From `(i + 0.5) / scale`.
    TfHalfPixelForNn,
    /// From even steps across `roi`.
    TfCropAndResize,
}

/// Which element is the nearest to a position.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NearestMode {
    /// The nearer, and the earlier in a tie.
    RoundPreferFloor,
    /// The nearer, and the later in a tie.
    RoundPreferCeil,
    /// The earlier.
    Floor,
    /// The later.
    Ceil,
    /// The later on an axis that shrinks, and the earlier on any other. It is how onnxruntime reads an empty name.
    #[attr(name = "")]
    ByScale,
}

/// The change in size of one axis.
pub(super) struct Axis {
    pub index: usize,
    pub from: usize,
    pub to: usize,
    /// A fraction, so that a position which is a whole number is computed as one.
    pub scale: [f64; 2],
    pub region: [f64; 2],
    mode: CoordinateMode,
}

impl Axis {
    /// An axis that keeps its size.
    pub(super) fn new(index: usize, dim: usize, mode: CoordinateMode) -> Self {
        Self { index, from: dim, to: dim, scale: [1.0; 2], region: [0.0, 1.0], mode }
    }

    pub(super) fn factor(&self) -> f64 {
        self.scale[0] / self.scale[1]
    }

    pub(super) fn is_unchanged(&self) -> bool {
        self.to == self.from && (self.from == 0 || (self.factor() == 1.0 && self.region == [0.0, 1.0]))
    }

    /// The position in the input that result `i` comes from.
    fn source(&self, i: usize) -> f64 {
        let (i, from, to) = (i as f64, self.from as f64, self.to as f64);
        let unscale = |position: f64| position * self.scale[1] / self.scale[0];
        let [start, end] = self.region.map(|edge| edge * (from - 1.0));
        match (self.mode, self.to) {
            (CoordinateMode::PytorchHalfPixel | CoordinateMode::AlignCorners, 1) => 0.0,
            (CoordinateMode::HalfPixel | CoordinateMode::PytorchHalfPixel, _) => unscale(i + 0.5) - 0.5,
            (CoordinateMode::HalfPixelSymmetric, _) => unscale(i + 0.5 - to / 2.0) + (from - 1.0) / 2.0,
            (CoordinateMode::Asymmetric, _) => unscale(i),
            (CoordinateMode::TfHalfPixelForNn, _) => unscale(i + 0.5),
            (CoordinateMode::TfCropAndResize, 1) => start.midpoint(end),
            (CoordinateMode::AlignCorners | CoordinateMode::TfCropAndResize, _) => {
                start + i * (end - start) / (to - 1.0)
            }
        }
    }

    /// The results that come from the input. Any before and after them are extrapolated.
    pub(super) fn inside(&self) -> Result<Range<usize>> {
        ensure!(self.from > 0, Shape: "axis {} is empty, so it cannot be resized to {}", self.index, self.to);
        let all = 0..entries(&[self.to])?;
        if self.mode != CoordinateMode::TfCropAndResize {
            return Ok(all);
        }
        let mut inside = all.filter(|&i| (0.0..=(self.from - 1) as f64).contains(&as_single(self.source(i))));
        Ok(inside.next().map_or(0..0, |first| first..inside.next_back().unwrap_or(first) + 1))
    }

    /// The nearest element to each result that is inside.
    pub(super) fn pick(&self, g: &mut Graph, x: Value, rounding: NearestMode) -> Result<Value> {
        let inside = self.inside()?;
        let indices = table(g, &[inside.len()], |i| {
            let position = as_single(self.source(inside.start + i));
            self.clamp(match rounding {
                NearestMode::RoundPreferFloor => (position - 0.5).ceil(),
                NearestMode::RoundPreferCeil => (position + 0.5).floor(),
                NearestMode::ByScale if self.factor() < 1.0 => position.ceil(),
                NearestMode::Floor | NearestMode::ByScale => position.floor(),
                NearestMode::Ceil => position.ceil(),
            })
        })?;
        gather(g, x, self.index, indices)
    }

    /// A weighted sum of neighbours for each result that is inside.
    pub(super) fn blend(
        &self,
        g: &mut Graph,
        x: Value,
        filter: Interpolation,
        slope: f64,
        antialias: bool,
        exclude_outside: bool,
    ) -> Result<Value> {
        let inside = self.inside()?;
        let squeeze = if antialias && !inside.is_empty() { self.factor().min(1.0) } else { 1.0 };
        let reach = (filter.radius() as f64 / squeeze).ceil();
        let (count, width) = (inside.len(), (2.0 * reach) as usize);
        let position = |at: usize| self.source(inside.start + at / width);
        let neighbour = |at: usize| position(at).floor() + 1.0 - reach + (at % width) as f64;
        let weight = |at: usize| {
            let counts = !exclude_outside || (0.0..self.from as f64).contains(&neighbour(at));
            if counts { filter.weight((neighbour(at) - position(at)) * squeeze, slope) } else { 0.0 }
        };
        let taps = table(g, &[count, width], |at| self.clamp(neighbour(at)))?;
        let mut totals: Vec<f64> = try_with_capacity(count)?;
        totals.extend(interruptible(0..count).map(|i| (i * width..(i + 1) * width).map(weight).sum::<f64>()));
        let share = |at: usize| if totals[at / width] == 0.0 { 0.0 } else { weight(at) / totals[at / width] };
        let weights = table(g, &[count, width], share)?.erase();
        let weights = cast(g, weights, g.dtype(x)?)?;

        let shape = g.shape(x)?;
        let x =
            reshape(g, x, &[product(&shape[..self.index]), self.from, product(&shape[self.index + 1..])])?;
        let y = WeightedRows.apply(g, x, taps, weights)?;
        reshape(g, y, &with_dim(&shape, self.index, count))
    }

    fn clamp(&self, index: f64) -> i64 {
        (index as i64).clamp(0, self.from as i64 - 1)
    }
}

/// Scales and regions come as `f32`, and their error must not push a position over a whole number or a half.
/// Far along an axis that type is too coarse to help.
fn as_single(position: f64) -> f64 {
    if position < 65536.0 { f64::from(position as f32) } else { position }
}

/// Makes each row of the result a weighted sum of the rows that its taps name.
#[op(
    domain = OPWEAVE,
    private,
    types(T = [f32, f64]),
    flops = 2 * planes * m * k * width,
    grad = weighted_rows_back,
    samples = samples::weighted_rows,
    checks_first,
)]
pub(super) fn weighted_rows<T: Float>(
    #[shape(planes, n, width)] x: In<T>,
    #[shape(m, k)] taps: In<i64>,
    #[shape(m, k)] weights: In<T>,
    #[shape(planes, m, width)] mut y: Out<T>,
    #[dim] n: usize,
    #[dim] m: usize,
    #[dim] k: usize,
    #[dim] width: usize,
    pool: &Pool,
) -> Result<()> {
    ensure!(
        k > 0 && taps.iter().all(|&tap| (0..n as i64).contains(&tap)),
        "each result needs taps, from 0 up to {n}"
    );
    let (x, taps, weights) = (&*x, &*taps, &*weights);
    pool.rows(&mut y, m * width, |first, planes| {
        for (y, x) in
            interruptible(planes.chunks_exact_mut(m * width).zip(x.chunks_exact(n * width).skip(first)))
        {
            match (width, k) {
                (1, 2) => weigh_elements(x, taps, weights, 2, y),
                (1, _) => weigh_elements(x, taps, weights, k, y),
                _ => weigh_rows(x, taps, weights, k, width, y),
            }
        }
    });
    Ok(())
}

#[inline(always)]
fn weigh_elements<T: Float>(x: &[T], taps: &[i64], weights: &[T], k: usize, y: &mut [T]) {
    for ((slot, taps), weights) in y.iter_mut().zip(taps.chunks_exact(k)).zip(weights.chunks_exact(k)) {
        *slot =
            (1..k).fold(x[taps[0] as usize] * weights[0], |sum, i| sum + x[taps[i] as usize] * weights[i]);
    }
}

/// Filters have an even number of taps, so they are taken two at a time.
fn weigh_rows<T: Float>(x: &[T], taps: &[i64], weights: &[T], k: usize, width: usize, y: &mut [T]) {
    for ((row, taps), weights) in
        interruptible(y.chunks_exact_mut(width).zip(taps.chunks_exact(k)).zip(weights.chunks_exact(k)))
    {
        let term = |i: usize| {
            let (rows, weight) =
                (&x[taps[i.min(k - 1)] as usize * width..], weights.get(i).map_or(T::ZERO, |&w| w));
            rows.iter().map(move |&value| value * weight)
        };
        row.iter_mut().zip(term(0).zip(term(1))).for_each(|(slot, (a, b))| *slot = a + b);
        for i in (2..k).step_by(2) {
            row.iter_mut().zip(term(i).zip(term(i + 1))).for_each(|(slot, (a, b))| *slot += a + b);
        }
    }
}

fn weighted_rows_back(_: &WeightedRows, g: &mut Graph, back: &mut Backward) -> Result<()> {
    let (x, taps, gradient) = (back.input("x")?, back.input("taps")?, back.gradient("y")?);
    let (shape, [m, k]) = (g.shape(x)?, [g.info(taps)?.dim(0)?, g.info(taps)?.dim(1)?]);
    let gradient = reshape(g, gradient, &[shape[0], m, 1, shape[2]])?;
    if back.wants("weights") {
        let rows = gather(g, x, 1, taps.assume())?;
        let products = Mul.apply(g, gradient, rows)?;
        back.set("weights", sum(g, products, &[0, 3], false)?)?;
    }
    let weights = reshape(g, back.input("weights")?, &[m, k, 1])?;
    let shares = Mul.apply(g, gradient, weights)?;
    back.set("x", sum_into(g, shares, 1, taps, &shape)?)
}
