//! The gradient of a `Loop` of known count is a `Loop` that takes the iterations from the last to the first.
//!
//! The forward loop gains a scan output for each value of an iteration that the body's backward graph takes, which by
//! default are the carried values. The backward loop carries their gradients, and the sums of those of the captured
//! values.

use cranelift_entity::EntitySet;

use super::calls::{output_at, revise};
use super::picks::Pick;
use super::sweep::{Contributions, Step, Sweeper};
use super::trace::{Trace, spread};
use super::{BackwardGraph, GRADIENT_PREFIX, node};
use crate::ir::{Graph, Node, NodeId, Subgraph, Value, ValueData, ValueId, ValueKind};
use crate::system::{Accumulate, AddWidened, Loop, NarrowLike, RowFromEnd};
use crate::tensor::{Shape, TensorInfo};
use crate::{Context, Error, Result, error};

/// The inputs of a loop, and of its body, before the first carried value. The body has one such output.
const COUNTERS: usize = 2;

/// What the gradient passes through, by index among the inputs of the loop, which are also those of its body.
struct Flow {
    states: Vec<usize>,
    captures: Vec<usize>,
    /// The scan outputs, by index among the outputs of the loop, each with its gradient.
    scans: Vec<(usize, ValueId)>,
}

/// What an output of the body's backward graph is.
#[derive(Clone, Copy, PartialEq)]
enum Yield {
    /// The gradient of the input with this index.
    Input(usize),
    /// The gradient of what the pick with this index reads. The next output holds its indices.
    Picked(usize),
    Indices,
}

/// The backward graph of one iteration. It takes the gradients of the states, then those of the scan outputs.
struct Iteration {
    derived: BackwardGraph,
    yields: Vec<Yield>,
    picks: Vec<Pick>,
}

/// Where the backward loop finds a forward value.
enum Saved {
    /// It is the same in each iteration.
    Whole(ValueId),
    Stack(ValueId),
}

impl Sweeper<'_> {
    pub(super) fn repeat(&mut self, graph: &mut Graph, step: Step<'_>) -> Result<Contributions> {
        self.settler.settle_loop(graph, step.id, step.known)?;
        let node = graph[step.id].clone();
        let op = node.op.downcast::<Loop>().ok_or_else(|| error!(Internal: "the node is not a loop"))?;
        let trips = op.trips(&graph.facts_of(&node.inputs)).ok_or_else(unknown_count)?;
        let mut contributions = Vec::new();
        if trips == 0 {
            for index in (COUNTERS..COUNTERS + op.carried()).filter(|&index| step.wanted[index]) {
                contributions.extend(node.input(index).zip(step.gradients[index - COUNTERS]));
            }
            return Ok(contributions);
        }

        let flow = Flow::of(op, &step);
        let iteration = self.iteration(&op.body, &flow).at(|| format!("{:?}", op.body))?;
        if iteration.yields.is_empty() {
            return Ok(contributions);
        }
        let saved = save(graph, step.id, op, &iteration.derived, trips)?;
        let mut results =
            add_backward_loop(graph, &node, &step, &flow, &iteration, &saved, trips)?.into_iter();

        for (index, result) in flow.carried(&iteration).into_iter().zip(&mut results) {
            let Some(input) = node.input(index).filter(|_| step.wanted[index]) else { continue };
            let mut gradient = result;
            if graph.dtype(gradient)? != graph.info_of(input).dtype() {
                gradient = graph.apply(NarrowLike, &[Some(gradient), Some(graph.handle(input))], 1)?[0];
            }
            contributions.push((input, gradient.id));
        }
        for &what in &iteration.yields {
            let Yield::Picked(number) = what else { continue };
            let pick = &iteration.picks[number];
            let Some(((table, gradients), indices)) =
                node.input(pick.capture).zip(results.next()).zip(results.next())
            else {
                return Err(error!(Internal: "the backward loop lacks a scan output"));
            };
            contributions.extend(self.all_picks(graph, pick, table, indices, gradients, step.known)?);
        }
        Ok(contributions)
    }

    fn iteration(&mut self, body: &Subgraph, flow: &Flow) -> Result<Iteration> {
        if !body.graph().can_be_recursively_autodiffed() {
            let error = error!(Unsupported: "it is marked as not to be differentiated through");
            return Err(
                error.with_help("call it from the body, and give its backward graph to `Autodiff::supply`")
            );
        }
        let varied = flow.states.iter().chain(&flow.captures).map(|&index| body.graph().inputs[index]);
        let body = self.with_patterns(body, &varied.collect::<Vec<_>>())?;
        let mut graph = body.graph().clone();

        let states = flow.states.iter().map(|index| index - COUNTERS);
        let outputs = states.chain(flow.scans.iter().map(|scan| scan.0));
        let provided: Vec<_> = outputs.map(|output| graph.output_ids()[1 + output]).collect();
        let mut wanted: Vec<_> =
            flow.states.iter().map(|&index| (graph.inputs[index], Yield::Input(index))).collect();
        let mut picks = Vec::new();
        for &index in &flow.captures {
            let Some(own) = Pick::all_from(&graph, index)? else {
                wanted.push((graph.inputs[index], Yield::Input(index)));
                continue;
            };
            for pick in own {
                wanted.push((pick.output, Yield::Picked(picks.len())));
                picks.push(pick);
            }
        }
        let required: Vec<_> = wanted.iter().map(|pair| pair.0).collect();
        let trace = Trace::new(&mut graph, &provided, &required)?;
        let mut joint = self.joint(graph, &trace, &provided, &required)?;

        let mut yields = Vec::new();
        let found = std::mem::take(&mut joint.gradients);
        for (value, what) in wanted {
            let Some(&pair) = found.iter().find(|pair| pair.0 == value) else { continue };
            joint.gradients.push(pair);
            yields.push(what);
            if let Yield::Picked(number) = what {
                joint.gradients.push((picks[number].indices, picks[number].indices));
                yields.push(Yield::Indices);
            }
        }
        let derived = joint.split(&body, self.options.stitching, false)?;
        // Nothing is known of a supplied backward graph that has open shapes, but it repeats no forward node.
        let effects = derived.backward.effects();
        if effects.random || (effects.unknown && self.options.supplied.is_empty()) {
            let error =
                error!(Unsupported: "the gradient of a loop cannot replay the random draws inside an If");
            return Err(error.with_help("draw the numbers before the If, and let the branch capture them"));
        }
        Ok(Iteration { derived, yields, picks })
    }
}

impl Flow {
    /// A state takes part if it both changes with a wanted input and reaches an output that has a gradient, in any
    /// number of iterations.
    fn of(op: &Loop, step: &Step<'_>) -> Self {
        let graph = op.body.graph();
        let carried = op.carried();
        let outputs = &graph.output_ids()[1..];
        let pairs: Vec<_> = graph.inputs[COUNTERS..].iter().zip(outputs).take(carried).collect();

        let mut varied = EntitySet::new();
        varied.extend(graph.inputs.iter().zip(&step.wanted).filter(|pair| *pair.1).map(|pair| *pair.0));
        let mut has_grown = true;
        while has_grown {
            spread(graph, op.body.order(), &mut varied);
            has_grown = false;
            for &(&input, &output) in &pairs {
                has_grown |= varied.contains(output) && varied.insert(input);
            }
        }

        let mut useful = EntitySet::new();
        let mut pending: Vec<_> =
            outputs.iter().zip(&step.gradients).filter_map(|(&id, given)| given.map(|_| id)).collect();
        while let Some(value) = pending.pop() {
            if useful.insert(value) {
                pending.extend(graph.producer_of(value).into_iter().flat_map(|id| graph[id].input_values()));
                pending.extend(pairs.iter().filter(|pair| *pair.0 == value).map(|pair| *pair.1));
            }
        }

        let mut flow = Self { states: Vec::new(), captures: Vec::new(), scans: Vec::new() };
        for (index, &input) in graph.inputs.iter().enumerate().skip(COUNTERS) {
            let state = index - COUNTERS;
            if state < carried {
                let is_read = useful.contains(input) || step.gradients[state].is_some();
                if varied.contains(input) && is_read {
                    flow.states.push(index);
                }
            } else if step.wanted[index] {
                flow.captures.push(index);
            }
        }
        for (output, gradient) in step.gradients.iter().enumerate().skip(carried) {
            flow.scans.extend(gradient.map(|gradient| (output, gradient)));
        }
        flow
    }

    /// The inputs whose gradients the backward loop carries: the states, then the captured values that it sums for.
    fn carried(&self, iteration: &Iteration) -> Vec<usize> {
        let summed = self.captures.iter().filter(|&&index| iteration.yields.contains(&Yield::Input(index)));
        self.states.iter().chain(summed).copied().collect()
    }
}

/// Makes the forward loop keep what the backward graph of its body takes.
fn save(
    graph: &mut Graph,
    id: NodeId,
    op: &Loop,
    derived: &BackwardGraph,
    trips: usize,
) -> Result<Vec<Saved>> {
    let carried = op.carried();
    let mut body = derived.forward.graph().clone();
    let mut saved = Vec::new();
    for connection in &derived.inputs {
        let super::Connection::Forward(Value { id: value, .. }) = *connection else { continue };
        let is_invariant = |&index: &usize| {
            index >= COUNTERS + carried || (index >= COUNTERS && body.output_ids()[index - 1] == value)
        };
        let input = body.inputs.iter().position(|&input| input == value).filter(is_invariant);
        if let Some(whole) = input.and_then(|index| graph[id].input(index)) {
            saved.push(Saved::Whole(whole));
            continue;
        }
        let scans = &body.output_ids()[1 + carried..];
        let position = scans.iter().position(|&output| output == value).unwrap_or(scans.len());
        if position == scans.len() {
            body.push_output(value);
        }
        let row = body.info(body.handle::<()>(value))?;
        let stack = row.with_shape([&[trips], row.shape()].concat());
        stack.bytes().at(|| format!("keeping {} for each iteration", body.describe(value)))?;
        let like = ValueData::with_info(ValueKind::Activation, stack);
        saved.push(Saved::Stack(output_at(graph, id, carried + position, &like)));
    }
    graph[id].outputs.resize(body.output_ids().len() - 1, None);
    revise(&mut graph[id], Loop { body: derived.forward.revised(body)?, ..op.clone() });
    Ok(saved)
}

/// Returns the last of each carried gradient, and then, for each pick, all its gradients and all its indices.
fn add_backward_loop(
    graph: &mut Graph,
    forward: &Node,
    step: &Step<'_>,
    flow: &Flow,
    iteration: &Iteration,
    saved: &[Saved],
    trips: usize,
) -> Result<Vec<Value>> {
    let mut body = Graph::named(format!("{GRADIENT_PREFIX}loop"));
    let number = body.input::<i64>("iteration", Shape::new())?;
    let condition = body.input::<bool>("condition", Shape::new())?;
    body.add_output(condition)?;

    let carried = flow.carried(iteration);
    let mut initial = Vec::new();
    let mut inputs = Vec::new();
    for &index in &carried {
        let input = forward.input(index).ok_or_else(|| error!(Internal: "a loop lacks an argument"))?;
        let mut info = graph.info_of(input).clone();
        let mut given = None;
        if flow.states.contains(&index) {
            given = step.gradients[index - COUNTERS];
        } else {
            // A sum of 16-bit floats would soon stop growing.
            info = TensorInfo::new(info.dtype().accumulator(), info.shape());
        }
        let first = given.map_or_else(|| node::filled_as(graph, &info, 0.0), Ok)?;
        initial.push(graph.handle(first));
        inputs.push(body.add_input(&format!("carried_{index}"), info)?);
    }

    let mut arguments = inputs[..flow.states.len()].to_vec();
    let scans: Vec<_> = flow.scans.iter().map(|scan| Saved::Stack(scan.1)).collect();
    for source in scans.iter().chain(saved) {
        let (Saved::Whole(outer) | Saved::Stack(outer)) = *source;
        let mut argument = body.capture(graph, graph.handle(outer))?;
        if matches!(source, Saved::Stack(_)) {
            argument = RowFromEnd.apply(&mut body, argument, number)?;
        }
        arguments.push(argument);
    }
    let results = body.call(&iteration.derived.backward, &arguments)?;

    for (&index, &input) in carried.iter().zip(&inputs) {
        let position = iteration.yields.iter().position(|&what| what == Yield::Input(index));
        let next = match position.map(|position| results[position]) {
            None => node::filled(&mut body, input.id, 0.0)?,
            Some(gradient) if flow.states.contains(&index) => gradient.id,
            Some(part) if body.dtype(part)? == body.dtype(input)? => {
                body.apply(Accumulate, &[Some(input), Some(part)], 1)?[0].id
            }
            Some(part) => body.apply(AddWidened, &[Some(input), Some(part)], 1)?[0].id,
        };
        body.push_output(next);
    }
    for (what, result) in iteration.yields.iter().zip(results) {
        if !matches!(what, Yield::Input(_)) {
            body.add_output(result)?;
        }
    }
    let limit = graph.scalar(trips as i64);
    graph.while_loop(&Subgraph::new(body)?, Some(limit), None, &initial, &[])
}

/// Why an output of a loop, whose inputs all have shapes, has none.
pub(super) fn unknown_output(graph: &Graph, node: &Node, op: &Loop) -> Error {
    if op.trips(&graph.facts_of(&node.inputs)).is_none() {
        return unknown_count().at(node.describe());
    }
    let error = error!(Shape: "differentiating a loop needs each of its values to have one shape, known before the run");
    error
        .at(node.describe())
        .with_help("give what grows as a scan output, not as a carried tensor or sequence")
}

fn unknown_count() -> Error {
    error!(Unsupported: "differentiating a loop needs its number of iterations, which is not known before the run")
        .with_help(
            "give it a constant limit, with `Graph::make_constant` if that is an input, and a condition that does not \
             depend on data; to stop early, run to the limit and keep the old values with `Where`",
        )
}
