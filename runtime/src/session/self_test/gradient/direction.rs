//! Looks for a wrong element of a long gradient, in a few calls of the op.
//!
//! All the elements are moved at once, each up or down at random, and the change of the objective is compared with
//! what the gradient predicts. If they differ, halving the range leads to one element. That may only lie at a kink, so
//! it is a suspect and no more.

use std::ops::Range;

use super::objective::Objective;
use crate::Result;
use crate::kernel::Rng;
use crate::tensor::Tensor;

const STEP: f64 = 1.0 / 1024.0;
/// The difference that is worth a search, as a share of the gradient's length.
const TOLERANCE: f64 = 1e-3;

pub(super) fn suspect(objective: &Objective<'_>, index: usize, gradient: &[f64]) -> Result<Option<usize>> {
    let input = objective.input(index)?;
    let values = input.to_f64s()?;
    let mut rng = Rng::new(11, index as u64);
    let signs: Vec<f64> = gradient.iter().map(|_| if rng.below(2) == 0 { 1.0 } else { -1.0 }).collect();
    let movable = |range: Range<usize>| range.filter(|&at| gradient[at].is_finite());

    let change = |range: Range<usize>, step: f64| {
        let mut moved = values.clone();
        for at in movable(range) {
            moved[at] += signs[at] * step;
        }
        let moved = Tensor::from_f64s(input.info().clone(), &moved).ok()?;
        Some(objective.change(index, moved)?.amount)
    };
    // The slope that is measured along the direction within a range, less the one that is predicted.
    let excess = |range: Range<usize>| {
        let measured = (change(range.clone(), STEP)? - change(range.clone(), -STEP)?) / (2.0 * STEP);
        Some(measured - movable(range).map(|at| signs[at] * gradient[at]).sum::<f64>())
    };

    let mut range = 0..gradient.len();
    let length = movable(range.clone()).map(|at| gradient[at].powi(2)).sum::<f64>().sqrt();
    let Some(mut whole) = excess(range.clone()).filter(|whole| whole.abs() > TOLERANCE * length) else {
        return Ok(None);
    };
    while range.len() > 1 {
        let middle = range.start + range.len() / 2;
        let Some(first) = excess(range.start..middle) else { return Ok(None) };
        let second = whole - first;
        (range, whole) = if first.abs() >= second.abs() {
            (range.start..middle, first)
        } else {
            (middle..range.end, second)
        };
    }
    Ok(Some(range.start))
}
