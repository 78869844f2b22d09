//! The ops that join the gradients of single nodes into a backward pass.

use super::OPWEAVE_DOMAIN;
use crate::ir::ReductionKind;
use crate::kernel::{Backend, dispatch};
use crate::prelude::*;

/// The sum of two contributions to one gradient.
#[op(domain = OPWEAVE_DOMAIN, private, elementwise, commutative, grad = accumulate_gradient)]
pub(crate) fn accumulate<T: Arith>(a: T, b: T) -> T {
    a.wrapping_add(b)
}

fn accumulate_gradient(_: &Accumulate, _: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("a", node.gradient("output")?)?;
    node.set("b", node.gradient("output")?)
}

/// A gradient times a slope. Zero times anything is zero, so a branch that was not taken cannot spread a NaN.
#[op(domain = OPWEAVE_DOMAIN, private, elementwise, commutative, grad = chain_gradient)]
pub(crate) fn chain<T: Real>(gradient: T, slope: T) -> T {
    if (gradient == T::ZERO) | (slope == T::ZERO) { T::ZERO } else { gradient * slope }
}

fn chain_gradient(_: &Chain, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let outer = node.gradient("output")?;
    node.set("gradient", Chain.apply(g, outer, node.input("slope")?)?)?;
    node.set("slope", Chain.apply(g, outer, node.input("gradient")?)?)
}

/// `x` itself, as a second value that can have a name of its own.
#[op(domain = OPWEAVE_DOMAIN, private, view, grad = same_gradient)]
pub(crate) fn same(#[sharded] x: &Layout) -> Result<Layout> {
    Ok(x.clone())
}

fn same_gradient(_: &Same, _: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("x", node.gradient("output")?)
}

/// `x` with axes of size 1 added, dropped or repeated, so that it has the given shape.
#[op(domain = OPWEAVE_DOMAIN, private, view, grad = fit_gradient, samples = fit_samples)]
pub(crate) fn fit(x: &Layout, #[attr] shape: &[usize]) -> Result<Layout> {
    if shape.len() < x.rank() { x.reshape(shape) } else { x.broadcast_to(shape) }
}

fn fit_gradient(op: &Fit, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let (shape, gradient) = (g.shape(node.input("x")?)?.to_vec(), node.gradient("output")?);
    node.set("x", if op.shape.len() < shape.len() { Fit { shape }.apply(g, gradient)? } else { gradient })
}

fn fit_samples() -> Result<Vec<Sample>> {
    let sample = |from: &[usize], to: &[usize]| Sample::new(Fit { shape: to.to_vec() }).random(from);
    Ok(vec![sample(&[], &[2]), sample(&[3, 1], &[2, 3, 2]), sample(&[1, 2, 3], &[2, 3])])
}

/// The sum over the axes from `start` to before `end`, which remain with size 1. It undoes a broadcast.
#[op(domain = OPWEAVE_DOMAIN, private, infer = sum_shape, grad = sum_gradient, samples = sum_samples)]
pub(crate) fn sum_axes<T: Float>(
    x: In<T>,
    #[attr] start: usize,
    #[attr] end: usize,
    mut y: Out<T>,
    pool: &Pool,
) {
    if x.is_empty() {
        return y.fill(T::ZERO);
    }
    let (rows, width): (usize, usize) =
        (x.shape()[start..end].iter().product(), x.shape()[end..].iter().product());
    let (x, serial) = (x.as_slice(), Pool::serial());
    let pool = if x.len() < PARALLEL_LEN { &serial } else { pool };
    if width == 1 {
        let group = PARALLEL_LEN.div_ceil(4 * rows);
        pool.for_each(y.chunks_mut(group).zip(x.chunks(group * rows)), |(totals, runs)| {
            sum_runs(totals, runs)
        });
    } else {
        let pieces = y.chunks_mut(width).zip(x.chunks(rows * width)).flat_map(|(totals, matrix)| {
            totals
                .chunks_mut(COLUMNS)
                .enumerate()
                .map(move |(piece, totals)| (totals, &matrix[piece * COLUMNS..]))
        });
        pool.for_each(pieces, |(totals, matrix)| sum_columns(totals, matrix, width));
    }
}

/// Less than this is not worth waking a thread for.
const PARALLEL_LEN: usize = 32 * 1024;
/// How many running totals are kept at once.
const COLUMNS: usize = 128;

/// Sums each of the equally long runs of `runs`.
fn sum_runs<T: Float>(totals: &mut [T], runs: &[T]) {
    let len = runs.len() / totals.len();
    dispatch!(Backend::current(), |simd| {
        for (total, run) in totals.iter_mut().zip(runs.chunks(len)) {
            *total = T::narrow(simd.sum(run));
        }
    });
}

/// Sums the first columns of a matrix whose rows are `width` apart.
fn sum_columns<T: Float>(totals: &mut [T], matrix: &[T], width: usize) {
    vectorize(
        #[inline(always)]
        || {
            let sums = &mut [0.0; COLUMNS][..totals.len()];
            matrix.chunks(width).for_each(|row| add_to(sums, row));
            totals.iter_mut().zip(sums).for_each(|(total, sum)| *total = T::of(*sum));
        },
    );
}

/// The sums are in `f64`, since one may run over every pixel of a batch.
#[inline(always)]
fn add_to<T: Float>(sums: &mut [f64], values: &[T]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value.to_f64());
}

fn sum_shape(&SumAxes { start, end }: &SumAxes, infer: &mut Infer) -> Result<()> {
    let mut shape = Shape::from(infer.shape("x")?);
    ensure!(start <= end && end <= shape.len(), Shape: "{shape:?} has no axes {start}..{end}");
    shape[start..end].fill(1);
    infer.set_flops(infer.info("x")?.len() as u64);
    infer.set_reduction(ReductionKind::Sum, start..end);
    infer.set_shape("y", shape)
}

fn sum_gradient(_: &SumAxes, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let shape = g.shape(node.input("x")?)?.to_vec();
    node.set("x", Fit { shape }.apply(g, node.gradient("y")?)?)
}

fn sum_samples() -> Result<Vec<Sample>> {
    let sample = |start, end, shape: &[usize]| Sample::new(SumAxes { start, end }).random(shape);
    Ok(vec![
        sample(1, 2, &[2, 3, 4]),
        sample(1, 3, &[3, 5, 7]),
        sample(0, 1, &[2, 130]),
        sample(0, 1, &[0, 2]),
    ])
}
