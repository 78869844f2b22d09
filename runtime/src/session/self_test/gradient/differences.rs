//! Judges one derivative, by moving one element.
//!
//! A short step is lost in the rounding of a large result, and a long one may cross a kink. So there is a ladder of
//! steps, and a derivative is called wrong only if two neighbouring ones agree with each other and not with it. A
//! kink, a jump or noise accuses nobody.

use super::super::compare::shown;
use super::objective::Objective;
use crate::tensor::{DataType, Tensor};
use crate::{Result, bail};

const STEPS: [f64; 5] = [1.0 / 2048.0, 1.0 / 256.0, 1.0 / 32.0, 1.0 / 4.0, 1.0];
/// The step that confirms nearly every right derivative by itself.
const USUAL_STEP: f64 = STEPS[1];
/// The error that is allowed, as a share of a derivative and of a typical one.
const TOLERANCE: f64 = 2e-3;

pub(super) struct Probe<'a> {
    objective: &'a Objective<'a>,
    index: usize,
    input: &'a Tensor,
    gradient: &'a [f64],
    typical: f64,
}

/// A central difference.
#[derive(Clone, Copy)]
struct Estimate {
    step: f64,
    slope: f64,
    /// How far the two one-sided differences are apart.
    gap: f64,
    /// What the rounding of the results can do to the slope.
    noise: f64,
    has_moved: bool,
}

impl<'a> Probe<'a> {
    pub(super) fn new(
        objective: &'a Objective<'a>,
        index: usize,
        gradient: &'a [f64],
        is_grown: bool,
    ) -> Result<Self> {
        // Along a long axis all derivatives may be small, as those of a mean are.
        let largest = gradient.iter().fold(0.0, |most, derivative| derivative.abs().max(most));
        let typical = if is_grown { largest.clamp(0.01, 1.0) } else { 1.0 };
        Ok(Self { objective, index, input: objective.input(index)?, gradient, typical })
    }

    /// Whether finite differences confirm a derivative; an error if they refute it.
    pub(super) fn confirms(&self, at: usize) -> Result<bool> {
        let derivative = self.gradient[at];
        // A result that is not finite spreads NaN to the gradients of all that it reads.
        if !derivative.is_finite() && !self.objective.is_finite {
            return Ok(false);
        }
        let is_near = |estimate: &Estimate| (estimate.slope - derivative).abs() <= self.tolerance(estimate);
        if self.estimate(at, USUAL_STEP).as_ref().is_some_and(is_near) {
            return Ok(true);
        }
        let estimates: Vec<_> = STEPS.into_iter().filter_map(|step| self.estimate(at, step)).collect();
        if estimates.iter().any(is_near) {
            return Ok(true);
        }
        if let Some(slope) = self.refutation(&estimates, derivative) {
            let name = self.objective.case.input_name(self.index);
            bail!(
                "for element {at} of `{name}` it is {}, but finite differences give {}",
                shown(derivative),
                shown(slope)
            );
        }
        Ok(false)
    }

    fn tolerance(&self, estimate: &Estimate) -> f64 {
        TOLERANCE * (self.typical + estimate.slope.abs())
    }

    /// The true slope, if the estimates show that it is not `derivative`.
    fn refutation(&self, estimates: &[Estimate], derivative: f64) -> Option<f64> {
        let error_of = |estimate: &Estimate| (estimate.slope - derivative).abs();
        for [fine, coarse] in estimates.array_windows() {
            let slack = fine.noise + self.tolerance(fine);
            let disagreement = (coarse.slope - fine.slope).abs();
            // The gap of a smooth function shrinks with the step, and that of a kink does not.
            let is_smooth = fine.gap <= coarse.gap / 2.0 + slack;
            let doubt = slack + 2.0 * disagreement + if is_smooth { 0.0 } else { fine.gap };
            let is_wrong = if derivative.is_finite() { error_of(fine) > doubt } else { is_smooth };
            if is_wrong && disagreement <= slack + coarse.gap {
                // The op may round more coarsely inside than its results show, and so lose the short steps.
                let is_lost =
                    !fine.has_moved && estimates.iter().any(|other| other.has_moved && other.step < 1.0);
                let has_support = estimates.iter().any(|other| error_of(other) < error_of(fine) / 4.0);
                return (!is_lost && !has_support).then_some(coarse.slope);
            }
            // Longer steps would measure something else than the slope here.
            if disagreement > slack {
                break;
            }
        }
        None
    }

    fn estimate(&self, at: usize, step: f64) -> Option<Estimate> {
        let (above, up) = self.moved(at, step).ok()?;
        let (below, down) = self.moved(at, -step).ok()?;
        if up == 0.0 || down == 0.0 {
            return None;
        }
        let above = self.objective.change(self.index, above).filter(|change| change.is_finite)?;
        let below = self.objective.change(self.index, below).filter(|change| change.is_finite)?;
        let estimate = Estimate {
            step,
            slope: (above.amount - below.amount) / (up - down),
            gap: (above.amount / up - below.amount / down).abs(),
            noise: above.rounding.max(below.rounding) / step,
            has_moved: above.amount != 0.0 || below.amount != 0.0,
        };
        estimate.slope.is_finite().then_some(estimate)
    }

    /// The input with one element moved, and the step that is left once that is rounded.
    fn moved(&self, at: usize, step: f64) -> Result<(Tensor, f64)> {
        let mut moved = self.input.clone();
        let taken = if moved.dtype() == DataType::F32 {
            let element = &mut moved.data_mut::<f32>()?[at];
            let old = std::mem::replace(element, *element + step as f32);
            f64::from(*element) - f64::from(old)
        } else {
            let element = &mut moved.data_mut::<f64>()?[at];
            let old = std::mem::replace(element, *element + step);
            *element - old
        };
        Ok((moved, taken))
    }
}
