//! Sampling an image at the positions in a grid, and making such grids.

use opweave::prelude::*;

use super::filter::{PlanarInterpolation, weighted_sum};
use super::{Interpolation, samples};
use crate::compose::arguments::{known_ints, product, sizes};
use crate::compose::math::cast;
use crate::compose::precision::in_floats;
use crate::compose::shape::{reshape, transpose};
use crate::compose::table::table;
use crate::{MatMul, ONNX, OPWEAVE};

/// What `GridSample` finds beyond the edge of an image.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GridPadding {
    /// Zeros.
    Zeros,
    /// The nearest element.
    Border,
    /// The mirror image.
    Reflection,
}

/// Interpolates each image of a batch at the positions in a grid.
#[op(domain = ONNX, since = [20, 22], composite, samples = samples::grid_sample)]
pub fn grid_sample<G: Float>(
    g: &mut Graph,
    #[shape(n, c, ..image)] x: Value,
    /// A position's coordinates run from -1 to 1 across the image, and that of the last axis comes first.
    #[shape(n, ..points, _)]
    grid: Value<G>,
    #[attr(default = Interpolation::Linear)] mode: Interpolation,
    #[attr(default = GridPadding::Zeros)] padding_mode: GridPadding,
    /// Whether -1 and 1 are the centres of the outermost elements, and not their outer edges.
    #[attr(default = false)]
    align_corners: bool,
) -> Result<Value> {
    let grid = grid.erase();
    in_floats(g, x, |g, x| {
        let grid = cast(g, grid, g.dtype(x)?)?;
        SamplePoints { mode, padding_mode, align_corners }.apply(g, x, grid)
    })
}

/// Interpolates each image of a batch at the positions in a grid.
#[op(domain = ONNX, name = "GridSample", since = 16, composite, samples = samples::grid_sample_v16)]
pub(super) fn grid_sample_v16(
    g: &mut Graph,
    x: Value,
    grid: Value,
    #[attr(default = PlanarInterpolation::Bilinear)] mode: PlanarInterpolation,
    #[attr(default = GridPadding::Zeros)] padding_mode: GridPadding,
    #[attr(default = false)] align_corners: bool,
) -> Result<Value> {
    GridSample { mode: mode.into(), padding_mode, align_corners }.apply(g, x, grid)
}

/// The kernel of `GridSample`.
#[op(domain = OPWEAVE, private, types(T = [f32, f64]), infer = infer_points, samples = samples::sample_points)]
pub(super) fn sample_points<T: Float>(
    #[shape(n, c, ..image)] x: In<T>,
    #[shape(n, ..points, rank)] grid: In<T>,
    #[attr] mode: Interpolation,
    #[attr] padding_mode: GridPadding,
    #[attr] align_corners: bool,
    #[shape(n, c, ..points)] mut y: Out<T>,
    #[dim] c: usize,
    #[dim] image: usize,
    #[dim] points: usize,
    #[dim] rank: usize,
    pool: &Pool,
) {
    let sampler = Sampler { mode, padding: padding_mode, align_corners };
    // A thread finds the neighbours of a point once, for all of an image's channels in its share.
    pool.rows(&mut y, points, |mut plane, mut rest| {
        let (mut taps, mut held, mut counts) = (Taps::new(), Vec::new(), Vec::new());
        while !rest.is_empty() {
            let (count, positions) =
                ((c - plane % c).min(rest.len() / points), &grid[plane / c * points * rank..]);
            let Some(results) = rest.split_off_mut(..count * points) else { break };
            let mut first = 0;
            for (point, position) in interruptible(positions.chunks_exact(rank).take(points).enumerate()) {
                taps.clear();
                taps.push((0, 1.0));
                for (&dim, &coordinate) in x.shape()[2..].iter().zip(position.iter().rev()) {
                    sampler.extend(&mut taps, sampler.locate(coordinate, dim), dim);
                }
                held.extend_from_slice(&taps);
                counts.push(taps.len());
                if held.len().max(counts.len()) < HELD_TAPS && point + 1 < points {
                    continue;
                }
                for (channel, results) in results.chunks_exact_mut(points).enumerate() {
                    let (values, mut rest) = (&x[(plane + channel) * image..][..image], &held[..]);
                    for (result, &count) in results[first..].iter_mut().zip(&counts) {
                        let own = rest.split_off(..count).unwrap_or_default();
                        *result = T::of(weighted_sum(own, |at| values[at].to_f64()));
                    }
                }
                first = point + 1;
                held.clear();
                counts.clear();
            }
            plane += count;
        }
    });
}

/// The neighbours of several points are held, so that one channel is read for all of them before the next is.
const HELD_TAPS: usize = 1024;

/// Each axis multiplies the neighbours of a point by up to four.
const MAX_RANK: usize = 8;

fn infer_points(_: &SamplePoints, cx: &mut Infer) -> Result<()> {
    let (x, grid) = (cx.shape("x")?, cx.shape("grid")?);
    let rank = x.len() - 2;
    ensure!((1..=MAX_RANK).contains(&rank), Shape: "the images in {x:?} must have from 1 to {MAX_RANK} axes");
    ensure!(grid.last() == Some(&rank), Shape: "the grid {grid:?} must hold {rank} coordinates for each point");
    Ok(())
}

/// The position in an image, and the weight, of each neighbour of a point.
type Taps = smallvec::SmallVec<[(usize, f64); 64]>;

struct Sampler {
    mode: Interpolation,
    padding: GridPadding,
    align_corners: bool,
}

impl Sampler {
    /// A coordinate in units of elements. It is computed in the grid's type, which decides ties.
    fn locate<T: Float>(&self, coordinate: T, dim: usize) -> f64 {
        let (from_start, dim, half) = (coordinate + T::ONE, T::of(dim), T::of(0.5));
        if self.align_corners {
            from_start * half * (dim - T::ONE)
        } else {
            (from_start * dim - T::ONE) * half
        }
        .to_f64()
    }

    /// Brings a position outside the image back in, if the padding does that.
    fn fold(&self, position: f64, dim: usize) -> f64 {
        let (last, margin) = (dim as f64 - 1.0, if self.align_corners { 0.0 } else { 0.5 });
        let width = last + 2.0 * margin;
        match self.padding {
            _ if (-margin..=last + margin).contains(&position) => position,
            GridPadding::Zeros => position,
            GridPadding::Reflection if width > 0.0 => {
                last + margin - ((position + margin).rem_euclid(2.0 * width) - width).abs()
            }
            _ => position.clip(0.0, last),
        }
    }

    /// Adds one more axis to the neighbours found so far.
    fn extend(&self, taps: &mut Taps, position: f64, dim: usize) {
        let (outer, position) = (taps.len(), self.fold(position, dim));
        let (position, first, count) = match self.mode {
            Interpolation::Nearest => (position.round_ties_even(), position.round_ties_even(), 1),
            mode => (position, position.floor() + 1.0 - mode.radius() as f64, 2 * mode.radius()),
        };
        for neighbour in (0..count).map(|i| first + i as f64) {
            let (index, weight) = (self.fold(neighbour, dim), self.mode.weight(neighbour - position, -0.75));
            if (0.0..dim as f64).contains(&index) {
                (0..outer).for_each(|i| taps.push((taps[i].0 * dim + index as usize, taps[i].1 * weight)));
            }
        }
        taps.drain(..outer);
    }
}

/// The grid with which `GridSample` applies an affine map to each image of a batch.
#[op(domain = ONNX, since = 20, composite, samples = samples::affine_grid)]
pub fn affine_grid<T: Float>(
    g: &mut Graph,
    #[shape(n, rank, rank + 1)] theta: Value<T>,
    /// The shape of the images that the grid is to produce, with the batch and the channels.
    #[known]
    size: Value<i64>,
    #[attr(default = false)] align_corners: bool,
    #[dim] n: usize,
    #[dim] rank: usize,
) -> Result<Value<T>> {
    let size = sizes("size", &known_ints(g, size)?)?;
    ensure!(size.len() == rank + 2 && size[0] == n, Shape: "`size` is {size}, but `theta` maps {n} images of {rank} axes");
    Ok(map_grid(g, theta.erase(), n, &size[2..], align_corners)?.assume())
}

/// A row of the grid is linear in the row's coordinates, so the product gives whole rows, and not narrow points.
fn map_grid(g: &mut Graph, theta: Value, n: usize, dims: &[usize], align_corners: bool) -> Result<Value> {
    let (rank, (&width, outer)) = (dims.len(), dims.split_last().unwrap_or((&1, &[])));
    let coordinate = |index: usize, dim: usize| {
        let (index, dim) = (index as f64, dim as f64);
        if align_corners { 2.0 * index / (dim - 1.0).max(1.0) - 1.0 } else { (2.0 * index + 1.0) / dim - 1.0 }
    };
    // Each row's coordinates, that of the last outer axis first, and then a 1.
    let rows = table(g, &[product(outer), rank], |at| match outer.len().checked_sub(at % rank + 1) {
        Some(axis) => coordinate(at / rank / product(&outer[axis + 1..]) % outer[axis], outer[axis]),
        None => 1.0,
    })?;
    // What each of those stands for at each column, among a point's coordinates and its 1.
    let columns = table(g, &[rank.saturating_mul(width), rank + 1], |at| {
        let (term, column, entry) = (at / (rank + 1) / width, at / (rank + 1) % width, at % (rank + 1));
        if (term + 1, entry) == (rank, 0) { coordinate(column, width) } else { f64::from(entry == term + 1) }
    })?;
    in_floats(g, theta, |g, theta| {
        let (dtype, maps) = (g.dtype(theta)?, transpose(g, theta, &[0, 2, 1])?);
        let (rows, columns) = (cast(g, rows.erase(), dtype)?, cast(g, columns.erase(), dtype)?);
        let terms = MatMul.apply(g, columns, maps)?;
        let terms = reshape(g, terms, &[n, rank, width * rank])?;
        let grid = MatMul.apply(g, rows, terms)?;
        reshape(g, grid, &[&[n], dims, &[rank]].concat())
    })
}
