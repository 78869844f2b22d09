//! Where the extreme of each lane is.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::lanes::{Lanes, declare_rows, reduced_shape};
use crate::ONNX;

/// The index of the greatest value along an axis: the first such, or the last. NaN counts as greatest.
#[op(domain = ONNX, since = [1, 11, 12, 13], grad = none, infer = arg_max_infer, checks_first)]
pub fn arg_max<T: Number>(
    x: In<T>,
    #[attr(default = 0)] axis: i64,
    #[attr(default = true)] keepdims: bool,
    #[attr(default = false)] select_last_index: bool,
    mut indices: Out<i64>,
) -> Result<()> {
    locate(x, axis, select_last_index, &mut indices, |value, best| value > best)
}

/// The index of the least value along an axis: the first such, or the last. NaN counts as least.
#[op(domain = ONNX, since = [1, 11, 12, 13], grad = none, infer = arg_min_infer, checks_first)]
pub fn arg_min<T: Number>(
    x: In<T>,
    #[attr(default = 0)] axis: i64,
    #[attr(default = true)] keepdims: bool,
    #[attr(default = false)] select_last_index: bool,
    mut indices: Out<i64>,
) -> Result<()> {
    locate(x, axis, select_last_index, &mut indices, |value, best| value < best)
}

/// One at the first greatest value along an axis, and zero elsewhere.
#[op(domain = ONNX, since = 13, grad = none, opsets = super::export::along_last_axis, checks_first)]
pub fn hardmax<T: Float>(mut x: InOut<T>, #[attr(default = -1)] axis: i64) -> Result<()> {
    let lanes = Lanes::along(x.shape(), axis)?;
    if lanes.inner == 1 {
        for row in x.chunks_exact_mut(lanes.len.max(1)) {
            let top = extreme_of_row(row, false, |value, best| value > best);
            row.fill(T::ZERO);
            row[top] = T::ONE;
        }
        return Ok(());
    }
    for lane in lanes.iter() {
        let top = extreme(lane.clone().map(|at| x[at]), false, |value, best| value > best);
        lane.enumerate().for_each(|(index, at)| x[at] = if index == top { T::ONE } else { T::ZERO });
    }
    Ok(())
}

fn locate<T: Number>(
    x: In<T>,
    axis: i64,
    last: bool,
    indices: &mut [i64],
    beats: impl Fn(T, T) -> bool + Copy,
) -> Result<()> {
    let lanes = Lanes::along(x.shape(), axis)?;
    if lanes.inner == 1 {
        for (index, row) in indices.iter_mut().zip(x.chunks_exact(lanes.len.max(1))) {
            *index = extreme_of_row(row, last, beats) as i64;
        }
        return Ok(());
    }
    let planes = x.chunks_exact((lanes.len * lanes.inner).max(1));
    for (indices, plane) in indices.chunks_exact_mut(lanes.inner.max(1)).zip(planes) {
        for (part, indices) in indices.chunks_mut(SIDE_BY_SIDE).enumerate() {
            extremes_of_columns(&plane[part * SIDE_BY_SIDE..], lanes.inner, last, indices, beats);
        }
    }
    Ok(())
}

const SIDE_BY_SIDE: usize = 256;

/// As [`extreme`], for the first columns of a matrix whose rows are `stride` apart.
fn extremes_of_columns<T: Number>(
    x: &[T],
    stride: usize,
    last: bool,
    indices: &mut [i64],
    beats: impl Fn(T, T) -> bool,
) {
    let mut bests = [T::ZERO; SIDE_BY_SIDE];
    bests[..indices.len()].copy_from_slice(&x[..indices.len()]);
    indices.fill(0);
    let mut sweep = {
        #[inline(always)]
        || {
            for (number, row) in (0..).zip(x.chunks(stride)).skip(1) {
                for ((best, index), &value) in bests.iter_mut().zip(&mut *indices).zip(row) {
                    let is_first_nan = value.is_nan() & (last | !best.is_nan());
                    let wins = is_first_nan | beats(value, *best) | last & (value == *best);
                    *best = std::hint::select_unpredictable(wins, value, *best);
                    *index = (*index).max(number * i64::from(wins));
                }
            }
        }
    };
    // Only `f32` is worth the build time of every instruction set.
    if const { matches!(T::DATA_TYPE, DataType::F32) } { vectorize(sweep) } else { sweep() }
}

/// As [`extreme`], for a row that is not empty. Most of its parts lose outright, which takes a few vector instructions to see.
fn extreme_of_row<T: Number>(row: &[T], last: bool, beats: impl Fn(T, T) -> bool + Copy) -> usize {
    const PART: usize = 16;
    let mut found = 0;
    for (number, part) in row.chunks(PART).enumerate() {
        let best = row[found];
        if part
            .first_chunk::<PART>()
            .is_some_and(|part| part.iter().fold(true, |all, &value| all & beats(best, value)))
        {
            continue;
        }
        let winner = extreme(std::iter::once(best).chain(part.iter().copied()), last, beats);
        if winner > 0 {
            found = number * PART + winner - 1;
        }
    }
    found
}

fn extreme<T: Number>(
    mut values: impl Iterator<Item = T>,
    last: bool,
    beats: impl Fn(T, T) -> bool,
) -> usize {
    let Some(mut best) = values.next() else { return 0 };
    let mut found = 0;
    for (index, value) in (1..).zip(values) {
        // Most values lose outright, and cost this one comparison.
        if beats(best, value) {
            continue;
        }
        let wins =
            if value.is_nan() { last || !best.is_nan() } else { beats(value, best) || last && value == best };
        if wins {
            (found, best) = (index, value);
        }
    }
    found
}

fn arg_max_infer(op: &ArgMax, infer: &mut Infer) -> Result<()> {
    infer_indices(infer, op.axis, op.keepdims)
}

fn arg_min_infer(op: &ArgMin, infer: &mut Infer) -> Result<()> {
    infer_indices(infer, op.axis, op.keepdims)
}

fn infer_indices(infer: &mut Infer, axis: i64, keep: bool) -> Result<()> {
    let shape = infer.shape("x")?;
    let axis = normalize_axis(axis, shape.len())?;
    let reduced = reduced_shape(shape, |at| at == axis, keep);
    ensure!(shape[axis] > 0 || reduced.contains(&0), Shape: "axis {axis} of {shape:?} is empty, so it has no extreme");
    declare_rows(infer, axis, &["x"])?;
    infer.set_shape("indices", reduced)
}
