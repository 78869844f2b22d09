//! Compares an op's gradient with finite differences of a weighted sum of its results.
//!
//! Only `differences`, which moves a single element, can accuse a gradient. In a small case it tries elements from the
//! first to the last. In a grown one `direction` moves them all at once, to find the one that is most in doubt.

mod differences;
mod direction;
mod objective;

use self::differences::Probe;
use self::objective::Objective;
use super::draft::{Case, Purpose};
use super::routes::{Rig, THREADS};
use super::values::{is_half, is_real};
use crate::ir::{Form, Gradient, Graph, NodeId, PortKind, Value, ValueId};
use crate::tensor::{DataType, Tensor};
use crate::transform::{Autodiff, forgotten_inputs};
use crate::{ErrorKind, Opt, Result, bail};

/// The most elements of one input that are moved, in a small case and in a grown one.
const PROBES: usize = 8;
const GROWN_PROBES: usize = 3;

#[derive(Default)]
pub(super) struct Findings {
    /// How many derivatives finite differences confirmed.
    pub confirmed: usize,
    /// The inputs for which differentiating is refused.
    pub without_gradient: Vec<&'static str>,
}

/// The inputs that should have gradients.
fn varied_inputs(case: &Case) -> Vec<usize> {
    let definition = case.op.definition();
    let is_opaque = definition.gradient == Gradient::Missing
        && !matches!(definition.form, Form::Composite | Form::Intrinsic);
    let is_narrow = case.present().any(|(_, input)| input.dtype().is_float() && !is_real(input.dtype()));
    if is_opaque || is_narrow || definition.gradient == Gradient::Zero {
        return Vec::new();
    }
    let is_data = |index| {
        !matches!(definition.input_kind(index), PortKind::Known | PortKind::Meta | PortKind::Overwrite)
    };
    let floats = case.present().filter(|(_, input)| is_real(input.dtype()));
    floats.map(|(index, _)| index).filter(|&index| is_data(index)).collect()
}

/// An error if a hook neither gives nor omits a gradient that it is asked for, alone or with the others.
pub(super) fn check_hook(case: &Case) -> Result<()> {
    let inputs = varied_inputs(case);
    if case.op.definition().gradient != Gradient::Custom
        || inputs.is_empty()
        || case.purpose != Purpose::Small
    {
        return Ok(());
    }
    let Rig { mut graph, outputs, .. } = Rig::plain(case)?;
    let has_shapes = outputs.iter().all(|&output| graph.info(output).is_ok());
    let float = outputs.iter().find(|&&output| graph.dtype(output).is_ok_and(is_real));
    let Some(node) = float.and_then(|&output| graph.producer(output)).filter(|_| has_shapes) else {
        return Ok(());
    };
    for wanted in inputs.chunks(1).chain((inputs.len() > 1).then_some(&inputs[..])) {
        // A hook that fails is reported when the gradient is built.
        if let Some(&index) = forgotten_inputs(&mut graph, node, wanted).unwrap_or_default().first() {
            let name = case.input_name(index);
            bail!(
                "the hook gives none for `{name}`\nhelp: `set` one, or say that it has none with `omit(\"{name}\")`"
            );
        }
    }
    Ok(())
}

pub(super) fn check(case: &Case, is_random: bool) -> Result<Findings> {
    let mut findings = Findings::default();
    let inputs = varied_inputs(case);
    if inputs.is_empty() {
        return Ok(findings);
    }
    let objective = Objective::new(case, is_random)?;
    let mut rig = Rig::plain(case)?;
    let results = rig.outputs.clone();
    let Some(provided) = seeds(&mut rig, &objective.weights)? else { return Ok(findings) };

    // A hook may take other paths for one input than for all, so small cases ask it for each alone.
    let is_singly = case.purpose == Purpose::Small && case.op.definition().gradient == Gradient::Custom;
    let mut differentiated = Vec::new();
    if !is_singly && add_backward_pass(&mut rig, &provided, &inputs)? {
        differentiated = inputs;
    } else {
        for index in inputs {
            // An earlier pass has opened the composite, whose parts need not read every input.
            if !rig.inputs[index].is_some_and(|input| is_read(&rig.graph, input, &results)) {
                continue;
            }
            if add_backward_pass(&mut rig, &provided, &[index])? {
                differentiated.push(index);
            } else {
                findings.without_gradient.push(case.input_name(index));
            }
        }
    }
    if differentiated.is_empty() {
        return Ok(findings);
    }
    let mut types = case.present().map(|(_, input)| input).chain(objective.weights.iter().flatten());
    let is_comparable =
        !types.any(|tensor| is_half(tensor.dtype())) && !stops_a_gradient(&rig.graph, &results);
    let threads = if case.purpose == Purpose::Grown { THREADS } else { 1 };
    let gradients = rig.run_on(threads, Opt::Full)?.split_off(results.len());
    if is_comparable {
        for (index, gradient) in differentiated.into_iter().zip(gradients) {
            findings.confirmed += compare(&objective, index, &gradient.to_f64s()?)?;
        }
    }
    Ok(findings)
}

/// Returns how many derivatives were confirmed.
fn compare(objective: &Objective<'_>, index: usize, gradient: &[f64]) -> Result<usize> {
    let is_grown = objective.case.purpose == Purpose::Grown;
    let probe = Probe::new(objective, index, gradient, is_grown)?;
    let count = gradient.len().min(if is_grown { GROWN_PROBES } else { PROBES });
    let mut positions: Vec<_> =
        (0..count).map(|nth| nth * (gradient.len() - 1) / (count - 1).max(1)).collect();
    if gradient.len() > count && is_grown {
        positions.extend(direction::suspect(objective, index, gradient)?);
    }
    positions.extend(gradient.iter().position(|derivative| !derivative.is_finite()));
    let mut confirmed = 0;
    for at in positions {
        confirmed += usize::from(probe.confirms(at)?);
    }
    Ok(confirmed)
}

type Provided = Vec<(Value, Option<Value>)>;

/// Feeds each float result its weights as its gradient. There are none if the op cannot be differentiated.
fn seeds(rig: &mut Rig, weights: &[Option<Tensor>]) -> Result<Option<Provided>> {
    let mut provided = Vec::new();
    for (output, weights) in rig.outputs.clone().into_iter().zip(weights) {
        let Some(weights) = weights else { continue };
        // Its shape depends on the data.
        if rig.graph.info(output).is_err() {
            return Ok(None);
        }
        provided.push((output, Some(rig.feed(weights)?)));
    }
    Ok((!provided.is_empty()).then_some(provided))
}

/// Appends the gradients of some inputs to the outputs. Returns whether the op has them all.
fn add_backward_pass(rig: &mut Rig, provided: &Provided, inputs: &[usize]) -> Result<bool> {
    let required: Vec<_> = inputs.iter().filter_map(|&index| rig.inputs[index]).collect();
    match Autodiff::new().gradients(&mut rig.graph, provided, &required) {
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(false),
        gradients => {
            rig.outputs.extend(gradients?);
            Ok(true)
        }
    }
}

fn leads_to(graph: &Graph, id: NodeId, results: &[Value]) -> bool {
    let mut lasts = results.iter().filter_map(|&result| graph.producer(result));
    lasts.any(|last| last == id || graph.reaches(id, last, |_| true))
}

fn is_read(graph: &Graph, input: Value, results: &[Value]) -> bool {
    graph[input.id].uses.iter().any(|slot| leads_to(graph, slot.node, results))
}

/// Whether a part of a composite is declared to contribute zero, which finite differences would contradict.
fn stops_a_gradient(graph: &Graph, results: &[Value]) -> bool {
    let is_float = |id: ValueId| graph[id].dtype.is_some_and(DataType::is_float);
    graph.iter_nodes().any(|(id, node)| {
        let reads_float = node.indexed_inputs().any(|(index, input)| {
            node.touches(index) && is_float(input) && graph[input].constant().is_none()
        });
        let stops =
            node.definition().gradient == Gradient::Zero && reads_float && node.output_values().any(is_float);
        stops && leads_to(graph, id, results)
    })
}
