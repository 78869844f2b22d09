//! Compares an op's gradient with finite differences.
//!
//! A derivative is called wrong only if two step sizes agree with each other, and neither agrees with it. The
//! gap between the one-sided differences is allowed as error, so a kink, a jump or noise accuses nobody.

use super::compare::shown;
use super::pattern::{Case, Values};
use super::routes::{self, Rig};
use crate::ir::{Form, Gradient, Graph, PortKind, Value, ValueId};
use crate::kernel::Rng;
use crate::tensor::{DataType, Tensor};
use crate::transform::Autodiff;
use crate::{ErrorKind, Opt, Result, bail};

const STEPS: [f64; 2] = [1.0 / 256.0, 1.0 / 2048.0];
/// The most elements of one input that are moved.
const PROBES: usize = 8;

/// Returns how many derivatives were confirmed.
pub(super) fn check(case: &Case, is_random: bool) -> Result<usize> {
    let definition = case.op.definition();
    let is_opaque = definition.gradient == Gradient::Missing
        && !matches!(definition.form, Form::Composite | Form::Intrinsic);
    let tensors = || case.present().map(|(_, input)| input.dtype());
    if is_opaque
        || definition.gradient == Gradient::Zero
        || tensors().any(|dtype| dtype.is_float() && !is_trained(dtype))
    {
        return Ok(0);
    }
    // Only in a session does a random op draw what its gradient drew.
    let forward =
        |case: &Case| if is_random { Rig::plain(case)?.run(Opt::None) } else { routes::alone(case) };
    let results = forward(case)?;
    let weights =
        results.iter().zip(0..).map(|(result, index)| weights(result, index)).collect::<Result<Vec<_>>>()?;
    let is_precise = tensors()
        .chain(results.iter().map(Tensor::dtype))
        .all(|dtype| !matches!(dtype, DataType::F16 | DataType::BF16));

    let mut confirmed = 0;
    for (index, input) in case.present().filter(|(_, input)| is_trained(input.dtype())) {
        if matches!(definition.input_kind(index), PortKind::Known | PortKind::Meta) {
            continue;
        }
        let Some(rig) = backward(case, index, &weights)? else { continue };
        let is_comparable = is_precise && !stops_a_gradient(&rig.graph, &rig.outputs[..results.len()]);
        let gradient = rig.run(Opt::Full)?[results.len()].to_f64s()?;
        let probe = Probe { case, index, input, weights: &weights, results: &results, forward: &forward };
        for at in (0..PROBES.min(input.len()))
            .map(|probe| spread(probe, input.len()))
            .filter(|&at| is_comparable && gradient[at].is_finite())
        {
            confirmed += usize::from(probe.confirms(at, gradient[at])?);
        }
    }
    Ok(confirmed)
}

/// A random gradient for a result. It is zero where the result is not finite, and so has no slope.
fn weights(result: &Tensor, index: u64) -> Result<Option<Tensor>> {
    if !is_trained(result.dtype()) {
        return Ok(None);
    }
    let random = Values::Signed.tensor(result.dtype(), result.shape(), &mut Rng::new(7, index))?.to_f64s()?;
    let weights: Vec<_> = random
        .into_iter()
        .zip(result.to_f64s()?)
        .map(|(weight, value)| if value.is_finite() { weight } else { 0.0 })
        .collect();
    Tensor::from_f64s(result.info().clone(), &weights).map(Some)
}

/// The positions to probe: from the first to the last.
fn spread(probe: usize, len: usize) -> usize {
    if len <= PROBES { probe } else { probe * (len - 1) / (PROBES - 1) }
}

fn is_trained(dtype: DataType) -> bool {
    matches!(dtype, DataType::F64 | DataType::F32 | DataType::F16 | DataType::BF16)
}

/// A rig whose last output is the gradient of one input; none if the op says that it has no such gradient.
fn backward(case: &Case, index: usize, weights: &[Option<Tensor>]) -> Result<Option<Rig>> {
    let mut rig = Rig::plain(case)?;
    let mut provided: Vec<(Value, Option<Value>)> = Vec::new();
    for (output, weight) in rig.outputs.clone().into_iter().zip(weights) {
        // An output whose shape depends on data cannot be differentiated.
        if let Some(weight) = weight.as_ref().filter(|_| rig.graph.info(output).is_ok()) {
            provided.push((output, Some(rig.feed(weight)?)));
        } else if weight.is_some() {
            return Ok(None);
        }
    }
    let Some(input) = rig.inputs[index].filter(|_| !provided.is_empty()) else { return Ok(None) };
    match Autodiff::new().gradients(&mut rig.graph, &provided, &[input]) {
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
        gradients => {
            rig.outputs.extend(gradients?);
            Ok(Some(rig))
        }
    }
}

/// Whether a part of a composite is declared to contribute zero, which finite differences would contradict.
fn stops_a_gradient(graph: &Graph, results: &[Value]) -> bool {
    let is_float = |id: ValueId| graph[id].dtype.is_some_and(DataType::is_float);
    let lasts = || results.iter().filter_map(|&result| graph.producer(result));
    graph.iter_nodes().any(|(id, node)| {
        let reads_float = node.indexed_inputs().any(|(index, input)| {
            node.touches(index) && is_float(input) && graph[input].constant().is_none()
        });
        let stops =
            node.definition().gradient == Gradient::Zero && reads_float && node.output_values().any(is_float);
        stops && lasts().any(|last| last == id || graph.reaches(id, last, |_| true))
    })
}

/// Moves single elements of one input.
struct Probe<'a> {
    case: &'a Case,
    index: usize,
    input: &'a Tensor,
    weights: &'a [Option<Tensor>],
    results: &'a [Tensor],
    forward: &'a dyn Fn(&Case) -> Result<Vec<Tensor>>,
}

/// A central difference, and how far from the truth it may be.
#[derive(Clone, Copy)]
struct Estimate {
    slope: f64,
    doubt: f64,
}

impl Estimate {
    fn admits(self, slope: f64) -> bool {
        (self.slope - slope).abs() <= self.doubt + 2e-3 * (1.0 + self.slope.abs())
    }
}

impl Probe<'_> {
    /// Whether finite differences confirm a derivative; an error if they refute it.
    fn confirms(&self, at: usize, derivative: f64) -> Result<bool> {
        let Some(coarse) = self.estimate(at, STEPS[0]) else { return Ok(false) };
        if coarse.admits(derivative) {
            return Ok(true);
        }
        let Some(fine) = self.estimate(at, STEPS[1]) else { return Ok(false) };
        if !fine.admits(derivative) && coarse.admits(fine.slope) {
            let (name, found, wanted) =
                (self.case.input_name(self.index), shown(derivative), shown(coarse.slope));
            bail!("for element {at} of `{name}` it is {found}, but finite differences give {wanted}");
        }
        Ok(fine.admits(derivative))
    }

    fn estimate(&self, at: usize, step: f64) -> Option<Estimate> {
        let (above, below) = (self.slope(at, step).ok()??, self.slope(at, -step).ok()??);
        Some(Estimate { slope: f64::midpoint(above, below), doubt: (above - below).abs() })
    }

    /// The one-sided difference of the weighted sum of the results; none if it is not finite.
    fn slope(&self, at: usize, step: f64) -> Result<Option<f64>> {
        let (mut moved, mut values) = (self.case.clone(), self.input.to_f64s()?);
        values[at] += step;
        moved.inputs[self.index] = Some(Tensor::from_f64s(self.input.info().clone(), &values)?);
        let mut change = 0.0;
        for ((after, before), weights) in (self.forward)(&moved)?.iter().zip(self.results).zip(self.weights) {
            let Some(weights) = weights else { continue };
            let pairs = after.to_f64s()?.into_iter().zip(before.to_f64s()?);
            // An element that stays infinite or NaN is not part of the slope.
            let changed = pairs
                .zip(weights.to_f64s()?)
                .filter(|((after, before), _)| after != before && !(after.is_nan() && before.is_nan()));
            change += changed.map(|((after, before), weight)| (after - before) * weight).sum::<f64>();
        }
        Ok(Some(change / step).filter(|slope| slope.is_finite()))
    }
}
