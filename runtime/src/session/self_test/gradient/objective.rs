//! The number that is differentiated: the sum of an op's float results, each with a random weight.

use super::super::draft::Case;
use super::super::routes::{self, Rig};
use super::super::values::{Values, is_real};
use crate::kernel::Rng;
use crate::tensor::Tensor;
use crate::{Opt, Result, error};

pub(super) struct Objective<'a> {
    pub case: &'a Case,
    is_random: bool,
    /// For each result that is a float. A weight is zero where the result is not finite, and so has no slope.
    pub weights: Vec<Option<Tensor>>,
    /// The elements of those results, one after another, each with its weight.
    terms: Vec<Term>,
    /// The largest weighted result.
    largest: f64,
    pub is_finite: bool,
}

struct Term {
    result: f64,
    weight: f64,
}

/// What moving an input does to the objective.
#[derive(Clone, Copy)]
pub(super) struct Change {
    /// Over the results that stay finite.
    pub amount: f64,
    /// How much of that may be the rounding of the results.
    pub rounding: f64,
    /// Whether every finite result stayed so.
    pub is_finite: bool,
}

impl<'a> Objective<'a> {
    pub(super) fn new(case: &'a Case, is_random: bool) -> Result<Self> {
        let mut weights = Vec::new();
        let mut terms = Vec::new();
        for (result, index) in forward(case, is_random)?.iter().zip(0..) {
            if !is_real(result.dtype()) {
                weights.push(None);
                continue;
            }
            let random = Values::Signed.tensor(result.dtype(), result.shape(), &mut Rng::new(7, index))?;
            let mut own = random.to_f64s()?;
            for (weight, result) in own.iter_mut().zip(result.to_f64s()?) {
                if !result.is_finite() {
                    *weight = 0.0;
                }
                terms.push(Term { result, weight: *weight });
            }
            weights.push(Some(Tensor::from_f64s(result.info().clone(), &own)?));
        }
        let largest = terms.iter().map(|term| (term.result * term.weight).abs()).fold(0.0, f64::max);
        let is_finite = terms.iter().all(|term| term.result.is_finite());
        Ok(Self { case, is_random, weights, terms, largest, is_finite })
    }

    pub(super) fn input(&self, index: usize) -> Result<&'a Tensor> {
        self.case.inputs[index].as_ref().ok_or_else(|| error!(Internal: "input {index} is absent"))
    }

    /// The change that other contents of one input make; none if the op refuses them.
    pub(super) fn change(&self, index: usize, input: Tensor) -> Option<Change> {
        let mut moved = self.case.clone();
        moved.inputs[index] = Some(input);
        let mut change = Change { amount: 0.0, rounding: 0.0, is_finite: true };
        let mut squares = 0.0;
        let mut terms = self.terms.iter();
        for result in forward(&moved, self.is_random).ok()?.iter().filter(|result| is_real(result.dtype())) {
            for (after, term) in result.to_f64s().ok()?.into_iter().zip(&mut terms) {
                if after == term.result || !term.result.is_finite() {
                    continue;
                }
                if after.is_finite() {
                    change.amount += (after - term.result) * term.weight;
                    squares += (after * term.weight).powi(2);
                } else {
                    change.is_finite = false;
                }
            }
        }
        // A result that did not change may have lost the step. An `f64` op may compute in `f32`.
        change.rounding = f64::from(f32::EPSILON) * f64::sqrt(squares).max(self.largest);
        Some(change)
    }
}

fn forward(case: &Case, is_random: bool) -> Result<Vec<Tensor>> {
    // Only in a session does a random op draw what its gradient drew.
    if is_random { Rig::plain(case)?.run(Opt::None) } else { routes::alone(case) }
}
