//! Gradients through subgraphs: that of a `Call` is a `Call`, and that of an `If` an `If` on the same condition.
//!
//! The backward node keeps the forward node's random stream, so a draw that is recomputed comes out the same.

use indexmap::IndexMap;

use super::copier::Copier;
use super::stitch::Joint;
use super::sweep::{Contributions, Step, Sweeper};
use super::trace::Trace;
use super::{BackwardGraph, Connection, GRADIENT_PREFIX, Stitching, node};
use crate::ir::{
    Contents, Effects, Graph, Label, Node, NodeId, Operator, Slot, Subgraph, ValueData, ValueId, ValueKind,
};
use crate::system::{Call, If};
use crate::{Context, Result, ensure, error};

/// Which backward graph of a callee is wanted.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Request {
    callee: usize,
    provided: Vec<ValueId>,
    required: Vec<ValueId>,
    is_branch: bool,
}

/// The backward graph of a body, at one node that runs the body.
struct Site {
    derived: BackwardGraph,
    /// The outer values to run it on.
    inputs: Vec<ValueId>,
    /// The outer values whose gradients it gives.
    targets: Vec<ValueId>,
}

impl Sweeper<'_> {
    pub(super) fn call(
        &mut self,
        graph: &mut Graph,
        call: &Call,
        mut step: Step<'_>,
    ) -> Result<Contributions> {
        let site = self.site(graph, &mut step, &call.callee, 0, false)?;
        if site.targets.is_empty() {
            return Ok(Vec::new());
        }
        graph[step.id].outputs.resize(site.derived.forward.output_count(), None);
        revise(&mut graph[step.id], Call { callee: site.derived.forward, ..call.clone() });
        let backward = Call { callee: site.derived.backward, modified_inputs: Vec::new() };
        add_backward(graph, backward.into(), &site.inputs, &site.targets)
    }

    pub(super) fn branches(
        &mut self,
        graph: &mut Graph,
        op: &If,
        mut step: Step<'_>,
    ) -> Result<Contributions> {
        if self.options.stitching == Stitching::AddFwdOutputs {
            let error = error!(Unsupported: "`AddFwdOutputs` cannot add outputs to the branches of an If");
            return Err(error.with_help("use `SafeAddFwdOutputs`, which recomputes there"));
        }
        let mut site = |condition| {
            let (body, arguments) = op.branch(condition);
            self.site(graph, &mut step, body, arguments.start, true)
        };
        let (first, second) = (site(true)?, site(false)?);
        let mut targets = [&first.targets[..], &second.targets].concat();
        targets.sort_unstable();
        targets.dedup();
        if targets.is_empty() {
            return Ok(Vec::new());
        }
        let backward =
            If { then_branch: first.giving(graph, &targets)?, else_branch: second.giving(graph, &targets)? };
        let inputs: Vec<_> =
            graph[step.id].input(0).into_iter().chain(first.inputs).chain(second.inputs).collect();
        revise(
            &mut graph[step.id],
            If { then_branch: first.derived.forward, else_branch: second.derived.forward },
        );
        add_backward(graph, backward.into(), &inputs, &targets)
    }

    /// Differentiates a body whose arguments are the node's inputs from `first` on.
    fn site(
        &mut self,
        graph: &mut Graph,
        step: &mut Step<'_>,
        body: &Subgraph,
        first: usize,
        is_branch: bool,
    ) -> Result<Site> {
        let arguments: Vec<_> = graph[step.id].input_values().skip(first).take(body.input_count()).collect();
        let body = self.settler.callee(graph, body, &arguments, step.known)?;
        let inner = body.graph();
        // A value that the body outputs twice has one gradient.
        let mut seeds = IndexMap::<ValueId, Option<ValueId>, rustc_hash::FxBuildHasher>::default();
        for (&output, gradient) in inner.output_ids().iter().zip(&step.gradients) {
            gradient
                .map(|part| node::accumulate(graph, seeds.entry(output).or_default(), part))
                .transpose()?;
        }
        let required = inner
            .inputs
            .iter()
            .zip(&step.wanted[first..])
            .filter(|(_, wanted)| **wanted)
            .map(|(&input, _)| input)
            .collect();
        let request = Request {
            callee: body.identity(),
            provided: seeds.keys().copied().collect(),
            required,
            is_branch,
        };
        let derived = match self.derived.get(&request) {
            Some((_, derived)) => derived.clone(),
            None => self.derive(&body, &request).at(|| format!("{body:?}"))?,
        };
        self.derived.insert(request, (body.clone(), derived.clone()));
        let is_same = derived.forward.output_count() == body.output_count();
        ensure!(is_same || !is_branch, Unsupported: "the gradient of {body:?} needs what it read from a remote buffer, which a branch cannot keep");

        let forward = derived.forward.graph();
        let argument = |value: ValueId| {
            forward.inputs.iter().position(|&input| input == value).map(|index| arguments[index])
        };
        let mut inputs: Vec<_> = seeds.into_values().flatten().collect();
        for value in derived.inputs[inputs.len()..].iter().map(|connection| connection.value().id) {
            let position = forward.output_ids().iter().position(|&output| output == value);
            inputs.extend(
                argument(value).or_else(|| Some(output_at(graph, step.id, position?, &forward[value]))),
            );
        }
        let targets =
            derived.outputs.iter().filter_map(|connection| argument(connection.value().id)).collect();
        Ok(Site { derived, inputs, targets })
    }

    /// The backward graph of a callee. It leaves out the gradients that are zero.
    fn derive(&mut self, callee: &Subgraph, request: &Request) -> Result<BackwardGraph> {
        let Request { provided, required, .. } = request;
        let written = callee.graph();
        let joint = match self
            .options
            .supplied
            .iter()
            .rfind(|supplied| supplied.forward.original() == callee.original())
        {
            Some(supplied) => attach(written.clone(), supplied, request)?,
            None if written.can_be_recursively_autodiffed() || required.is_empty() => {
                let mut graph = self.with_patterns(callee, required)?.graph().clone();
                let provided = counterparts(provided, written.output_ids(), graph.output_ids());
                let required = counterparts(required, &written.inputs, &graph.inputs);
                let trace = Trace::new(&mut graph, &provided, &required)?;
                self.joint(graph, &trace, &provided, &required)?
            }
            None => {
                let error = error!(Unsupported: "it is marked as not to be differentiated through");
                return Err(error.with_help("give its backward graph to `Autodiff::supply`"));
            }
        };
        joint.split(callee, self.options.stitching, request.is_branch)
    }

    /// The backward graph that a user asks for, and will call.
    pub(super) fn derive_alone(
        &mut self,
        forward: &Subgraph,
        provided: &[ValueId],
        required: &[ValueId],
    ) -> Result<BackwardGraph> {
        let mut graph = forward.graph().clone();
        self.settler.settle(&mut graph, &mut Contents::default())?;
        let trace = Trace::new(&mut graph, provided, required)?;
        trace.check(&graph, provided, required)?;
        let mut joint = self.joint(graph, &trace, provided, required)?;
        for (index, &input) in required.iter().enumerate() {
            if joint.gradients.get(index).is_none_or(|found| found.0 != input) {
                let zeros = node::filled(&mut joint.graph, input, 0.0)?;
                joint.gradients.insert(index, (input, zeros));
            }
        }
        let derived = joint.split(forward, self.options.stitching, false)?;
        if derived.backward.effects().random {
            let error = error!(Unsupported: "a backward graph that you call cannot replay the random draws inside an If");
            return Err(error.with_help("call the forward graph, and differentiate the graph that calls it"));
        }
        Ok(derived)
    }

    /// Adds the backward pass of a graph that is to be cut in two.
    pub(super) fn joint(
        &mut self,
        mut graph: Graph,
        trace: &Trace,
        provided: &[ValueId],
        required: &[ValueId],
    ) -> Result<Joint> {
        let seeds = add_seeds(&mut graph, provided)?;
        let found = self.sweep(&mut graph, trace, &seeds, required, &mut Contents::default())?;
        let gradients =
            required.iter().zip(found).filter_map(|(&input, gradient)| Some((input, gradient?))).collect();
        Ok(Joint { graph, first_backward: trace.first_backward, seeds, gradients })
    }
}

/// Gives a node the forward graphs that go with its gradient. Their composites have shapes, so their effects are known.
pub(super) fn revise(node: &mut Node, op: impl Into<Operator>) {
    node.op = op.into();
    node.effects = Effects::of_op(&node.op);
}

/// The values of `new` that stand where these do in `old`.
fn counterparts(values: &[ValueId], old: &[ValueId], new: &[ValueId]) -> Vec<ValueId> {
    values.iter().filter_map(|value| Some(new[old.iter().position(|other| other == value)?])).collect()
}

fn add_seeds(graph: &mut Graph, provided: &[ValueId]) -> Result<Vec<(ValueId, ValueId)>> {
    let seed = |&output: &ValueId| {
        let info = graph.info(graph.handle::<()>(output))?.clone();
        let name = graph[output].name.as_ref().map(|name| format!("{GRADIENT_PREFIX}{name}").into());
        Ok((output, graph.values.push(ValueData { name, ..ValueData::with_info(ValueKind::Stream, info) })))
    };
    provided.iter().map(seed).collect()
}

/// Adds a call of a hand-written backward graph to its forward graph, to be stitched like a derived one.
fn attach(
    mut graph: Graph,
    supplied: &BackwardGraph,
    Request { provided, required, .. }: &Request,
) -> Result<Joint> {
    // Tracing nothing only checks that nothing is changed in place.
    let first_backward = Trace::new(&mut graph, &[], &[])?.first_backward;
    for (values, connections, verb) in
        [(provided, &supplied.inputs, "take"), (required, &supplied.outputs, "give")]
    {
        if let Some(&value) =
            values.iter().find(|&&value| !connections.contains(&Connection::Gradient(graph.handle(value))))
        {
            return Err(
                error!(Unsupported: "its supplied backward graph does not {verb} the gradient of {}", graph.describe(value)),
            );
        }
    }
    let (seeds, mut arguments) = (add_seeds(&mut graph, provided)?, Vec::new());
    for connection in &supplied.inputs {
        let id = graph.id_of(connection.value())?;
        let argument = match (connection, seeds.iter().find(|seed| seed.0 == id)) {
            (Connection::Forward(_), _) => id,
            (_, Some(seed)) => seed.1,
            (_, None) => node::filled(&mut graph, id, 0.0)?,
        };
        arguments.push(graph.handle(argument));
    }
    let (results, mut gradients) = (graph.call(&supplied.backward, &arguments)?, Vec::new());
    for (connection, result) in supplied
        .outputs
        .iter()
        .zip(results)
        .filter(|(connection, _)| required.contains(&connection.value().id))
    {
        let input = connection.value();
        let (wanted, given) = (graph.info(input)?, graph.info(result)?);
        ensure!(wanted == given, Shape: "{} is {wanted:?}, but the supplied gradient is {given:?}", graph.describe(input.id));
        gradients.push((input.id, result.id));
    }
    Ok(Joint { graph, first_backward, seeds, gradients })
}

/// A node's output, which is added if the node did not have it.
pub(super) fn output_at(graph: &mut Graph, node: NodeId, index: usize, like: &ValueData) -> ValueId {
    graph[node].output(index).unwrap_or_else(|| {
        let producer = Some(Slot { node, index: index as u32 });
        let output = graph.values.push(ValueData {
            producer,
            ..ValueData::new(ValueKind::Activation, like.dtype, like.info.clone())
        });
        let outputs = &mut graph[node].outputs;
        outputs.resize(outputs.len().max(index + 1), None);
        outputs[index] = Some(output);
        output
    })
}

/// Adds the node that gives the gradients of `targets`.
fn add_backward(
    graph: &mut Graph,
    op: Operator,
    inputs: &[ValueId],
    targets: &[ValueId],
) -> Result<Contributions> {
    let label = gradient_label(graph)?;
    let added =
        graph.insert(op, inputs.iter().copied().map(Some).collect(), &vec![true; targets.len()], label)?;
    Ok(targets.iter().copied().zip(graph[added].output_values()).collect())
}

impl Site {
    /// The backward graph with one output for each of `targets`, as both branches of an `If` must have.
    fn giving(&self, outer: &Graph, targets: &[ValueId]) -> Result<Subgraph> {
        let backward = self.derived.backward.graph();
        let (mut branch, mut copier) = (Graph::named(&backward.name), Copier::new(backward));
        backward.inputs.iter().for_each(|&input| copier.input(&mut branch, input));
        copier.nodes(&mut branch, self.derived.backward.order(), Label::clone);
        branch.with_label(gradient_label(outer)?, |branch| {
            for &target in targets {
                let mut total = None;
                for (&part, _) in
                    backward.output_ids().iter().zip(&self.targets).filter(|(_, of)| **of == target)
                {
                    let part = copier.value(branch, part);
                    node::accumulate(branch, &mut total, part)?;
                }
                let total = total.map_or_else(|| node::filled_as(branch, outer.info_of(target), 0.0), Ok)?;
                branch.push_output(total);
            }
            Ok::<_, crate::Error>(())
        })?;
        Subgraph::new(branch)
    }
}

fn gradient_label(graph: &Graph) -> Result<Label> {
    graph.current_label().cloned().ok_or_else(|| error!(Internal: "a gradient has no label"))
}
