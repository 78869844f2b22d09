//! The gradient of one op, from its `grad` key, and the arithmetic that joins such gradients.

use super::saved;
use super::sweep::{Contributions, Step};
use crate::error::guard;
use crate::ir::{Backward, Derivative, Form, Gradient, Graph, Node, NodeId, Value, ValueId};
use crate::system::{Accumulate, Chain, Fit, SumAxes};
use crate::tensor::{Tensor, TensorInfo, reduction_axes};
use crate::{Context, Result, ensure, error};

pub(super) fn check_has_gradient(node: &Node) -> Result<()> {
    let definition = node.definition();
    let help = match (definition.gradient, definition.form) {
        // A composite is still here only if a shape is unknown, which is the better thing to report.
        (Gradient::Missing, Form::Composite) => return Ok(()),
        (Gradient::Missing, Form::Intrinsic) => "call it through a subgraph whose backward graph you supply",
        (Gradient::Missing, Form::Elementwise) => {
            "declare it with `grad = auto`, or with `grad = none` if it contributes zero"
        }
        (Gradient::Missing, _) => {
            "declare it with `same_as = AComposite` or `grad = a_function`, or with `grad = none` if it contributes zero"
        }
        _ => return Ok(()),
    };
    Err(error!(Unsupported: "{} has no gradient", definition.name).with_help(help))
}

pub(super) fn gradient(graph: &mut Graph, step: &Step<'_>) -> Result<Contributions> {
    let node = graph[step.id].clone();
    let definition = node.definition();
    // A hook is not asked for this, so leaving it out would give a wrong second derivative.
    let mut saved = definition.saved.iter().zip(step.gradients.iter().skip(definition.outputs.len()));
    if let Some((port, _)) = saved.find(|(_, gradient)| gradient.is_some()) {
        let error = error!(Unsupported: "{} has no gradient through `{}`, which it saves", definition.name, port.name);
        return Err(error.with_help("for second derivatives, let its hook compute that from the inputs"));
    }
    let backward = differentiate(graph, &node, &step.gradients, &step.wanted)?;
    let finish = |(index, input): (usize, ValueId)| {
        let name = definition.input(index).map_or("?", |port| port.name);
        let missing = || error!(Unsupported: "{} has no gradient with respect to `{name}`", definition.name);
        let gradient = backward.input_gradients[index].ok_or_else(missing)?;
        let gradient = undo_broadcast(graph, gradient, &graph.info_of(input).clone());
        Ok((input, gradient.at(|| format!("the gradient of `{name}`"))?.id))
    };
    node.indexed_inputs().filter(|&(index, _)| step.wanted[index]).map(finish).collect()
}

/// Those of some inputs for which a node's hook neither gives a gradient nor omits it. It adds nodes to the graph.
pub(crate) fn forgotten_inputs(graph: &mut Graph, id: NodeId, inputs: &[usize]) -> Result<Vec<usize>> {
    saved::add(graph, &[id])?;
    let node = graph[id].clone();
    let wanted: Vec<_> = (0..node.inputs.len()).map(|index| inputs.contains(&index)).collect();
    let backward = differentiate(graph, &node, &vec![None; node.outputs.len()], &wanted)?;
    let is_omitted =
        |index| node.definition().input(index).is_some_and(|port| backward.omitted.contains(&port.name));
    let is_forgotten = |&index: &usize| backward.input_gradients[index].is_none() && !is_omitted(index);
    Ok(inputs.iter().copied().filter(is_forgotten).collect())
}

/// Runs a node's hook, or derives its gradient.
fn differentiate(
    graph: &mut Graph,
    node: &Node,
    gradients: &[Option<ValueId>],
    wanted: &[bool],
) -> Result<Backward> {
    let definition = node.definition();
    let handles =
        |graph: &Graph, ids: &[Option<ValueId>]| ids.iter().map(|id| id.map(|id| graph.handle(id))).collect();
    let mut gradients = gradients.to_vec();
    for (gradient, output) in gradients.iter_mut().zip(&node.outputs) {
        if let Some(output) =
            output.filter(|&output| gradient.is_none() && graph.info_of(output).dtype().is_float())
        {
            *gradient = Some(filled(graph, output, 0.0)?);
        }
    }
    let mut backward = Backward {
        definition,
        inputs: handles(graph, &node.inputs),
        outputs: handles(graph, &node.outputs),
        output_gradients: handles(graph, &gradients),
        wanted: wanted.to_vec(),
        input_gradients: vec![None; node.inputs.len()],
        omitted: Vec::new(),
    };
    match definition.gradient {
        Gradient::Auto => derive(graph, node, &mut backward)?,
        _ => guard(|| node.op.gradient(graph, &mut backward))?,
    }
    Ok(backward)
}

/// `grad = auto`. Only the inputs that have the output's type parameter are dual numbers.
fn derive(graph: &mut Graph, node: &Node, backward: &mut Backward) -> Result<()> {
    let (definition, outer) = (node.definition(), backward.output_gradients[0]);
    let is_dual =
        |index| definition.input(index).map(|port| port.ty) == definition.output(0).map(|port| port.ty);
    for index in (0..node.inputs.len()).filter(|&index| backward.wanted[index] && is_dual(index)) {
        let slope = graph.apply(Derivative::new(&node.op, index), &backward.inputs, 1)?[0];
        backward.input_gradients[index] = Some(graph.apply(Chain, &[outer, Some(slope)], 1)?[0]);
    }
    Ok(())
}

/// Sums a gradient over the axes along which a tensor of `info` was broadcast.
pub(super) fn undo_broadcast(graph: &mut Graph, mut gradient: Value, info: &TensorInfo) -> Result<Value> {
    let given = graph.info(gradient)?.clone();
    ensure!(given.dtype() == info.dtype(), Type: "it is {given:?}, but the input is {info:?}");
    let axes = reduction_axes(info.shape(), given.shape());
    let mut axes =
        axes.map_err(|_| error!(Shape: "it is {given:?}, which is not a broadcast of the input, {info:?}"))?;
    axes.retain(|&axis| given.shape()[axis] != 1);
    for run in axes.chunk_by(|one, next| one + 1 == *next).rev() {
        gradient = SumAxes { start: run[0], end: run[0] + run.len() }.apply(graph, gradient)?;
    }
    if given.rank() == info.rank() {
        Ok(gradient)
    } else {
        Fit { shape: info.shape().to_vec() }.apply(graph, gradient)
    }
}

/// Adds a part to a running total. Adding each as it arrives lets it be freed early.
pub(super) fn accumulate(graph: &mut Graph, total: &mut Option<ValueId>, part: ValueId) -> Result<()> {
    *total = Some(match *total {
        Some(held) => graph.apply(Accumulate, &[held, part].map(|id| Some(graph.handle(id))), 1)?[0].id,
        None => part,
    });
    Ok(())
}

/// A tensor of one number, with the type and shape of `like`. It is a view, and takes no memory.
pub(super) fn filled(graph: &mut Graph, like: ValueId, number: f64) -> Result<ValueId> {
    filled_as(graph, &graph.info_of(like).clone(), number)
}

pub(super) fn filled_as(graph: &mut Graph, info: &TensorInfo, number: f64) -> Result<ValueId> {
    let scalar = graph.constant(Tensor::from_f64s(TensorInfo::new(info.dtype(), [0; 0]), &[number])?);
    Ok(if info.rank() == 0 { scalar } else { Fit { shape: info.shape().to_vec() }.apply(graph, scalar)? }.id)
}
