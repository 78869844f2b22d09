//! Compares a result with a *reference*, which other code computes: a kernel's formula, the op itself in `f32`, or a
//! graph before a pattern has rewritten it.
//!
//! Two sound methods can differ widely where a result is ill-conditioned. So before a difference counts, the inputs
//! are nudged by a few roundings, and what that does to the reference is allowed as error too.

use super::compare::{precision, shown};
use super::draft::{Case, Purpose};
use super::values::{is_half, is_real, mapped};
use super::{Fault, FaultKind, routes};
use crate::ir::{Effects, Form, PortKind, infer};
use crate::kernel::Rng;
use crate::tensor::{DataType, Tensor};
use crate::{Result, bail, ensure};

/// A nudge, as a share of the error that a type is allowed.
const NUDGE: f64 = 1.0 / 8.0;
/// The first two move every element the same way, and the rest each its own way.
const NUDGES: u64 = 6;
/// The error that is allowed for each unit by which a nudge moves the reference.
const MARGIN: f64 = 4.0;

type Inputs = [Option<Tensor>];

pub(super) struct Reference<'a> {
    pub inputs: &'a Inputs,
    /// Whether the input at an index is data, and does not decide a shape.
    pub is_data: &'a dyn Fn(usize) -> bool,
    pub compute: &'a dyn Fn(&Inputs) -> Result<Vec<Tensor>>,
    /// The error that is allowed, as a share of a result's largest element or, if that is more, of `least_scale`.
    pub precision: f64,
    pub least_scale: f64,
}

impl Reference<'_> {
    /// An error if a result is far from output `index` of the reference, which is `wanted`. Where that is not
    /// finite, or beyond the result's type, any result will do.
    pub(super) fn compare(&self, name: &str, index: usize, found: &Tensor, wanted: &Tensor) -> Result<()> {
        ensure!(found.shape() == wanted.shape(), "{name} is {:?}, not {:?}", found.info(), wanted.info());
        let (Ok(ours), Ok(theirs)) = (found.to_f64s(), wanted.to_f64s()) else {
            let is_rounded = matches!(found.dtype(), DataType::Complex64 | DataType::Complex128);
            ensure!(is_rounded || found == wanted, "{name} is {found:?}, not {wanted:?}");
            return Ok(());
        };
        let finite = theirs.iter().filter(|value| value.is_finite());
        let scale = finite.fold(self.least_scale, |most, value| value.abs().max(most));
        let tolerance = if found.dtype().is_float() { self.precision * scale } else { 0.0 };
        let is_near = |at: usize, slack: f64| (ours[at] - theirs[at]).abs() <= tolerance + slack;
        let far: Vec<_> = (0..ours.len()).filter(|&at| theirs[at].is_finite() && !is_near(at, 0.0)).collect();
        if far.is_empty() {
            return Ok(());
        }
        let in_own_type = mapped(wanted, found.dtype(), |value| value * (1.0 + self.precision))?.to_f64s()?;
        let sensitivities = self.sensitivities(index, &theirs)?;
        for at in far {
            let is_decided = in_own_type[at].is_finite() && sensitivities[at].is_finite();
            if is_decided && !is_near(at, MARGIN * sensitivities[at]) {
                bail!("element {at} of {name} is {}, not {}", shown(ours[at]), shown(theirs[at]));
            }
        }
        Ok(())
    }

    /// The most that a nudge moves each element of one output.
    fn sensitivities(&self, index: usize, wanted: &[f64]) -> Result<Vec<f64>> {
        let mut most = vec![0.0_f64; wanted.len()];
        for nudge in 0..NUDGES {
            let Ok(results) = (self.compute)(&self.nudged(nudge)?) else { continue };
            for ((most, moved), wanted) in most.iter_mut().zip(results[index].to_f64s()?).zip(wanted) {
                *most = if moved.is_finite() { most.max((moved - wanted).abs()) } else { f64::INFINITY };
            }
        }
        Ok(most)
    }

    fn nudged(&self, nudge: u64) -> Result<Vec<Option<Tensor>>> {
        let mut rng = Rng::new(0, nudge);
        let mut sign = || if nudge == 0 || (nudge > 1 && rng.below(2) == 0) { 1.0 } else { -1.0 };
        let mut inputs = self.inputs.to_vec();
        for (index, input) in inputs.iter_mut().enumerate() {
            if let Some(tensor) =
                input.as_mut().filter(|tensor| is_real(tensor.dtype()) && (self.is_data)(index))
            {
                *tensor =
                    mapped(tensor, tensor.dtype(), |value| value * (1.0 + sign() * NUDGE * self.precision))?;
            }
        }
        Ok(inputs)
    }
}

/// Returns whether there is a formula that accepts the case. It is computed in `f32` if the case has 16 bits.
pub(super) fn against_formula(case: &Case, results: &[Tensor]) -> Result<bool> {
    let Some(formula) = formula_of(case)? else { return Ok(false) };
    let Ok(inferred) = infer(&formula.op, &formula.facts(), &formula.wanted, 0) else { return Ok(false) };
    ensure!(inferred.effects.is_pure(), "{} has an effect, or draws random numbers", formula.op);
    for (index, (output, result)) in inferred.outputs.iter().flatten().zip(results).enumerate() {
        let (own, theirs) = (result.dtype(), output.dtype.unwrap_or(result.dtype()));
        ensure!(
            own == theirs,
            "`{}` holds {}, not {}",
            case.output_name(index),
            own.rust_name(),
            theirs.rust_name()
        );
    }
    for reference in widened(&formula)?.iter().chain([&formula]) {
        if let Ok(wanted) = routes::alone(reference) {
            for (index, wanted) in wanted.iter().enumerate().take(results.len()) {
                compare(case, results, index, reference, wanted)?;
            }
            return Ok(true);
        }
    }
    Ok(false)
}

/// The fault of a kernel whose formula has accepted none of its cases.
pub(super) fn refusal_of_formula(case: &Case) -> Option<Fault> {
    let refusal = routes::alone(&formula_of(case).ok()??).err()?;
    let detail = format!("the formula refuses every sample: {}", refusal.message());
    Some(Fault { kind: FaultKind::Formula, detail, sample: case.to_string() })
}

pub(super) fn against_f32(case: &Case, results: &[Tensor]) -> Result<()> {
    // The runtime itself computes an elementwise op in `f32`, and a view computes nothing.
    let computes = matches!(case.op.definition().form, Form::Kernel | Form::Composite);
    let Some(wide) = widened(case)?.filter(|_| computes && Effects::of_op(&case.op).is_pure()) else {
        return Ok(());
    };
    let Ok(wanted) = routes::alone(&wide) else { return Ok(()) };
    for (index, (found, wanted)) in results.iter().zip(&wanted).enumerate() {
        // Any other result, such as an input's bytes, may well depend on the type.
        if is_real(found.dtype()) && found.shape() == wanted.shape() {
            compare(case, results, index, &wide, wanted)?;
        }
    }
    Ok(())
}

fn formula_of(case: &Case) -> Result<Option<Case>> {
    let formula = case.op.formula()?;
    Ok(formula.map(|op| Case { wanted: op.with_required(&case.wanted), op, ..case.clone() }))
}

/// The case with `f32` in place of 16-bit floats, if it has any.
fn widened(case: &Case) -> Result<Option<Case>> {
    if !case.present().any(|(_, input)| is_half(input.dtype())) {
        return Ok(None);
    }
    let mut wide = case.clone();
    for input in wide.inputs.iter_mut().flatten().filter(|input| is_half(input.dtype())) {
        *input = mapped(input, DataType::F32, |value| value)?;
    }
    Ok(Some(wide))
}

fn compare(case: &Case, results: &[Tensor], index: usize, reference: &Case, wanted: &Tensor) -> Result<()> {
    let tensors = || case.present().map(|(_, input)| input).chain(results);
    // Along a long axis, results such as probabilities are all small.
    let longest = tensors().flat_map(Tensor::shape).fold(1, |most, &size| size.max(most));
    let reference = Reference {
        inputs: &reference.inputs,
        is_data: &|input| case.op.definition().input_kind(input) != PortKind::Known,
        compute: &|inputs| routes::alone(&Case { inputs: inputs.to_vec(), ..reference.clone() }),
        precision: tensors().map(|tensor| precision(tensor.dtype())).fold(0.0, f64::max),
        least_scale: if case.purpose == Purpose::Small { 1.0 } else { 1.0 / longest as f64 },
    };
    reference.compare(&format!("`{}`", case.output_name(index)), index, &results[index], wanted)
}
