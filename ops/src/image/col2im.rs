//! Folding sliding blocks back into an image.

use opweave::prelude::*;

use super::samples;
use crate::compose::arguments::{known_ints, listed, product, sizes};
use crate::compose::shape::{reshape, slice, sum_into};
use crate::compose::table::table;
use crate::{Add, ONNX, OPWEAVE};

/// Adds each column to the block of an image that it stands for, as a window slides over that image.
#[op(domain = ONNX, name = "Col2Im", since = 18, composite, samples = samples::col2_im)]
pub fn col2_im(
    g: &mut Graph,
    /// A row for each channel and position in the block, and a column for each place of the window.
    #[shape(n, rows, columns)]
    x: Value,
    #[known] image_shape: Value<i64>,
    #[known] block_shape: Value<i64>,
    #[attr] dilations: Option<&[usize]>,
    #[attr] pads: Option<&[usize]>,
    #[attr] strides: Option<&[usize]>,
    #[dim] n: usize,
    #[dim] rows: usize,
    #[dim] columns: usize,
) -> Result<Value> {
    let image = sizes("image_shape", &known_ints(g, image_shape)?)?;
    let block = sizes("block_shape", &known_ints(g, block_shape)?)?;
    let (rank, area) = (image.len(), product(&block));
    let (ones, zeros) = (vec![1; rank], vec![0; 2 * rank]);
    let dilations = listed(dilations).unwrap_or(&ones);
    let strides = listed(strides).unwrap_or(&ones);
    let pads = listed(pads).unwrap_or(&zeros);
    for (name, list) in [("block_shape", &*block), ("dilations", dilations), ("strides", strides)] {
        ensure!(
            list.len() == rank && !list.contains(&0),
            "`{name}` is {list:?}, but it must hold {rank} positive numbers"
        );
    }
    ensure!(pads.len() == 2 * rank, Attribute: "`pads` is {pads:?}, but it must hold two amounts for each of {rank} axes");

    let padded: Shape =
        (0..rank).map(|i| image[i].saturating_add(pads[i]).saturating_add(pads[rank + i])).collect();
    let room = |i: usize| padded[i].checked_sub(1)?.checked_sub(dilations[i].checked_mul(block[i] - 1)?);
    let places: Shape = (0..rank).map(|i| room(i).map_or(0, |room| room / strides[i] + 1)).collect();
    let fits = rows.is_multiple_of(area) && columns == product(&places);
    ensure!(fits, Shape: "blocks of {block} at {places} places do not give {rows} rows and {columns} columns");
    let whole = [&[n, rows / area], &*padded].concat();
    TensorInfo::new(DataType::U8, &whole).bytes()?;

    // The places along the last axis make a run, whose targets are evenly spaced.
    let (len, step) = (places.last().copied().unwrap_or(1), strides.last().copied().unwrap_or(1));
    let runs = [area, product(&places[..rank.saturating_sub(1)])];
    let starts = table(g, &[product(&runs)], |at| {
        let (mut within, mut place, mut target, mut step) = (at / runs[1], at % runs[1] * len, 0, 1);
        for i in (0..rank).rev() {
            let count = places[i].max(1);
            target += (within % block[i] * dilations[i] + place % count * strides[i]) * step;
            (within, place, step) = (within / block[i], place / count, step * padded[i]);
        }
        target as i64
    })?;
    let (x, size) = (reshape(g, x, &[n * (rows / area), product(&runs), len])?, product(&padded));
    let sums = match g.dtype(x)? {
        DataType::F32 => AddRuns { step, size }.apply(g, x, starts)?.erase(),
        _ => add_runs_formula(g, x, starts, step, size)?,
    };
    let sums = reshape(g, sums, &whole)?;
    (0..rank).try_fold(sums, |y, i| slice(g, y, i + 2, pads[i]..pads[i] + image[i]))
}

/// Adds each run of a plane to zeros, from the run's start on, with `step` between its elements.
#[op(
    domain = OPWEAVE, private, independent(planes), samples = samples::add_runs,
    same_as = AddRunsFormula,
)]
pub(super) fn add_runs(
    #[shape(planes, runs, len)] x: In<f32>,
    #[shape(runs)] starts: In<i64>,
    #[attr] step: usize,
    #[attr] size: usize,
    #[dim] runs: usize,
    #[dim] len: usize,
    #[shape(planes, size)] mut y: Out<f32>,
) -> Result<()> {
    y.fill(0.0);
    if x.is_empty() {
        return Ok(());
    }
    let span = (len - 1).saturating_mul(step).saturating_add(1);
    let fits = |&start: &i64| usize::try_from(start).is_ok_and(|start| start.saturating_add(span) <= size);
    ensure!(step > 0 && starts.iter().all(fits), "each run must lie within the {size} results");
    for (y, x) in interruptible(y.chunks_exact_mut(size).zip(x.chunks_exact(runs * len))) {
        for (&start, run) in starts.iter().zip(x.chunks_exact(len)) {
            let sums = y[start as usize..].iter_mut();
            match step {
                1 => sums.zip(run).for_each(|(sum, term)| *sum += term),
                _ => sums.step_by(step).zip(run).for_each(|(sum, term)| *sum += term),
            }
        }
    }
    Ok(())
}

/// The formula of `AddRuns`, for any type.
#[op(domain = OPWEAVE, private, composite, samples = samples::add_runs_formula)]
pub(super) fn add_runs_formula(
    g: &mut Graph,
    #[shape(_, _, _)] x: Value,
    starts: Value<i64>,
    #[attr] step: usize,
    #[attr] size: usize,
) -> Result<Value> {
    let shape = g.shape(x)?;
    let starts = reshape(g, starts, &[shape[1], 1])?;
    let offsets = table(g, &[shape[2]], |at| at.wrapping_mul(step) as i64)?;
    let targets = Add.apply(g, starts, offsets)?;
    sum_into(g, x, 1, targets.erase(), &[shape[0], size])
}
