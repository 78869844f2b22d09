//! Decides how training changes each weight.

use std::collections::HashSet;

use opweave::error;
use opweave::ir::{NodeRef, PortKind, Update, ValueKind, ValueRef};
use opweave::prelude::*;

use super::options::Choice;

/// Records each weight's [`Update`], making variables of those that change. Returns those that need a gradient.
pub(super) fn settle(g: &mut Graph, loss: Value, choice: Option<&Choice>) -> Result<Vec<Value>> {
    let statistics: Vec<_> = g.nodes().flat_map(statistics).collect();
    for (statistic, next) in statistics {
        let held = g.value(statistic)?;
        if held.tensor_info().is_some() && held.name().is_some() && held.settings().update == Update::Gradient
        {
            if next.is_some() {
                g.make_variable(statistic)?;
            }
            g.value_settings_mut(statistic)?.update = next.map_or(Update::None, Update::Copy);
        }
    }
    if let Some(choose) = choice {
        let sources = sources(g, loss)?;
        let offered =
            g.values().filter(|value| is_trainable(value) && (value.is_weight() || could_be_weight(*value)));
        let decide = |value: ValueRef<'_>| {
            (value.handle(), sources.contains(&value.handle()) && value.name().is_some_and(choose))
        };
        for (weight, is_chosen) in offered.map(decide).collect::<Vec<_>>() {
            if is_chosen {
                g.make_variable(weight)?;
            } else {
                g.value_settings_mut(weight)?.update = Update::None;
            }
        }
    }
    let trained: Vec<_> = g.values().filter(is_trained).map(ValueRef::handle).collect();
    if trained.is_empty() {
        let help = "add variables, or choose among an imported model's weights with `Training::weights`";
        return Err(error!(Graph: "there is no weight to train").with_help(help));
    }
    Ok(trained)
}

/// Whether the optimizer updates a value, once the weights are settled.
pub(super) fn is_trained(value: &ValueRef<'_>) -> bool {
    value.is_weight() && is_trainable(value)
}

fn is_trainable(value: &ValueRef<'_>) -> bool {
    value.settings().update == Update::Gradient && value.dtype().is_some_and(DataType::is_float)
}

/// The running mean and variance of a batch normalisation, each with its next value if the node computes one.
fn statistics(node: NodeRef<'_>) -> Vec<(Value, Option<Value>)> {
    let definition = node.op().definition();
    if (definition.domain, definition.name) != (crate::ONNX, "BatchNormalization") {
        return Vec::new();
    }
    let (inputs, outputs) = (node.inputs(), node.outputs());
    let pair =
        |(input, output): (usize, usize)| Some((inputs[input]?, outputs.get(output).copied().flatten()));
    [(3, 1), (4, 2)].into_iter().filter_map(pair).collect()
}

fn could_be_weight(value: ValueRef<'_>) -> bool {
    let decides_shape = |(node, input): (NodeRef<'_>, usize)| {
        node.op().definition().input(input).is_some_and(|port| port.kind == PortKind::Known)
    };
    value.kind() != ValueKind::Variable
        && value.tensor_info().is_some_and(|info| info.rank() > 0)
        && !value.uses().into_iter().any(decides_shape)
}

/// The values that `loss` is computed from.
fn sources(g: &Graph, loss: Value) -> Result<HashSet<Value>> {
    let (mut found, mut stack) = (HashSet::new(), vec![loss]);
    while let Some(value) = stack.pop() {
        if found.insert(value) {
            stack.extend(g.value(value)?.producer().into_iter().flat_map(NodeRef::inputs).flatten());
        }
    }
    Ok(found)
}
