//! Puts trained weights into a model.

use opweave::ir::{ValueKind, ValueRef};
use opweave::prelude::*;
use opweave::{Context, Session, error};

use super::weights::is_trained;
use crate::Transpose;

const SAME_NAMES: &str = "weights are matched by name; give them the same names in both graphs";

/// `graph`, with the present contents of the weights of `step`, which `session` runs, as constants.
pub(super) fn with_weights(graph: &Graph, step: &Graph, session: &Session) -> Result<Graph> {
    check_has_weights(graph, step)?;
    let mut graph = graph.clone();
    for name in step.values().filter(|value| value.is_weight()).filter_map(|value| value.name()) {
        let Some(weight) = graph.find(name) else { continue };
        if graph.value(weight)?.kind() != ValueKind::Stream {
            graph.make_input(weight)?;
        }
        let contents = session.read_variable(name)?;
        graph.make_constant(weight, contents).at(|| format!("the weight `{}`", name.escape_debug()))?;
        graph.value_settings_mut(weight)?.update = Default::default();
    }
    Ok(graph)
}

/// Refuses a graph that would come back untrained, wholly or in part.
fn check_has_weights(graph: &Graph, step: &Graph) -> Result<()> {
    let is_in =
        |graph: &Graph, value: &ValueRef<'_>| value.name().is_some_and(|name| graph.find(name).is_some());
    let (present, absent): (Vec<_>, Vec<_>) =
        step.values().filter(is_trained).partition(|weight| is_in(graph, weight));
    if let (true, Some(example)) = (present.is_empty(), absent.first()) {
        let error = error!(Graph: "the graph has none of the trained weights, such as {example}");
        return Err(error.with_help(SAME_NAMES));
    }
    let others: Vec<_> =
        graph.values().filter(|value| value.tensor_info().is_some() && !is_in(step, value)).collect();
    for weight in absent {
        let Some(first) = weight.try_tensor()? else { continue };
        if !is_distinctive(first) {
            continue;
        }
        // Exporters often store a matrix transposed, and under a name of their own.
        let transposed = match first.shape() {
            [_, _] => Some(opweave::eval(Transpose { perm: None }, [first.clone()])?),
            _ => None,
        };
        for other in &others {
            if holds(other, first)? || transposed.as_ref().map_or(Ok(false), |tensor| holds(other, tensor))? {
                let error = error!(Graph: "the graph lacks the weight {weight}, and has its untrained contents as {other}");
                return Err(error.with_help(SAME_NAMES));
            }
        }
    }
    Ok(())
}

fn holds(value: &ValueRef<'_>, contents: &Tensor) -> Result<bool> {
    Ok(value.tensor_info() == Some(contents.info()) && value.try_tensor()? == Some(contents))
}

/// Whether a tensor's elements differ. Unrelated weights often start as all zeros, or all ones.
fn is_distinctive(tensor: &Tensor) -> bool {
    let mut elements = tensor.bytes().chunks(tensor.dtype().size().unwrap_or(1));
    let first = elements.next();
    elements.any(|element| Some(element) != first)
}
