//! Runs the node at which a plan was cut: on the host, as a nested program, or as a loop.

use smallvec::SmallVec;

use super::program::Program;
use super::run::Runner;
use super::template::Template;
use super::trace::Trace;
use crate::ir::{Facts, Machine, Node, ValueId, evaluate, mix};
use crate::system::{Guess, Loop, Trial};
use crate::tensor::{DataType, Shape, Tensor, TensorInfo, try_with_capacity};
use crate::transform::{Cut, Environment, Held, Knowledge, Source};
use crate::{Context, Result, ensure, error};

/// The rows that a loop's scan output gets before its growth is watched.
const UNCHECKED_ROWS: i64 = 1000;

/// A node's inputs. What it writes to them for its caller is left here.
type Arguments = [Option<Held>];

impl Runner<'_> {
    /// Returns the aliases that the node wrote to.
    pub(super) fn cut(
        &mut self,
        source: &Source,
        template: &Template,
        environment: &mut Environment,
        stream: u64,
    ) -> Result<SmallVec<[ValueId; 2]>> {
        let graph = source.subgraph.graph();
        let Some((node, cut)) = template.boundary.cut.as_ref().map(|(id, cut)| (&graph[*id], cut)) else {
            return Ok(SmallVec::new());
        };
        let constant = |value: ValueId| {
            Some(Held { tensor: graph[value].constant()?.clone(), knowledge: Knowledge::Fixed })
        };
        let held = |input: &Option<ValueId>| {
            environment.get(input.as_ref()?).cloned().or_else(|| constant((*input)?))
        };
        let mut arguments: SmallVec<[_; 4]> = node.inputs.iter().map(held).collect();
        let stream = mix(stream, node.label.stream);
        let started = self.trace.as_ref().filter(|_| !self.dry).map(Trace::start_cut);
        let results = match (cut, &template.body) {
            (Cut::Nested(_, inputs), Some(body)) => self.nested(body, &mut arguments[inputs.clone()], stream),
            (Cut::Loop(_), Some(body)) => {
                // A loop that carries nothing may leave out its last inputs, the limit and the condition.
                arguments.resize(arguments.len().max(2), None);
                let outer = std::mem::replace(&mut self.footprint.repeats, true);
                let results = self.repeat(node, body, &mut arguments, stream);
                self.footprint.repeats = outer;
                results
            }
            _ => self.on_host(node, &arguments, stream),
        };
        let results = results.at(|| node.describe())?;
        if let Some((trace, started)) = self.trace.as_mut().zip(started) {
            // What a body reads and writes is counted by its own steps.
            let operands = arguments.iter().flatten().chain(&results).map(|held| held.tensor.byte_len());
            let bytes = if template.body.is_none() { operands.sum() } else { 0 };
            trace.end_cut(started, graph, node, bytes);
        }
        let mut results = results.into_iter();

        // A subgraph gives every output; anything else, those that are wanted.
        let is_subgraph = node.definition().form == crate::ir::Form::Intrinsic;
        for (index, output) in
            node.outputs.iter().enumerate().filter(|(_, output)| output.is_some() || is_subgraph)
        {
            let (result, under) =
                (results.next(), node.definition().inplace.iter().find(|pair| pair.output == index));
            if let Some(pair) = under.filter(|_| node.op.is_inplace()) {
                arguments[pair.input].clone_from(&result);
            }
            environment.extend(output.zip(result));
        }
        let mut aliases = SmallVec::new();
        for input in node.mutated_inputs() {
            let Some((value, held)) = node.input(input).zip(arguments[input].take()) else { continue };
            environment.insert(value, held);
            aliases.extend(source.is_alias(value).then_some(value));
        }
        Ok(aliases)
    }

    fn on_host(&mut self, node: &Node, arguments: &Arguments, stream: u64) -> Result<Vec<Held>> {
        if self.dry
            && (!node.effects.is_pure()
                || arguments.iter().flatten().any(|held| held.knowledge == Knowledge::Placeholder))
        {
            return Err(self.stop(node.describe()));
        }
        let facts: SmallVec<[_; 4]> =
            arguments.iter().map(|held| held.as_ref().map(|held| Facts::of(&held.tensor))).collect();
        let mut machine = Machine::new(self.pool);
        (machine.replica, machine.random) = (self.replica, (self.seed, stream));
        if node.effects.reads_remote {
            let remote = &mut self.state().remote;
            remote.start_backups();
            machine.remote = Some(remote);
        }
        Ok(evaluate(&node.op, &facts, &node.wanted_outputs(), &mut machine)?
            .into_iter()
            .flatten()
            .map(computed)
            .collect())
    }

    /// Runs a body. The arguments are left as it leaves its inputs.
    fn nested(&mut self, body: &Program, arguments: &mut Arguments, stream: u64) -> Result<Vec<Held>> {
        let subgraph = &body.source.subgraph;
        subgraph.check_arguments(
            &arguments.iter().flatten().map(|held| Facts::of(&held.tensor)).collect::<SmallVec<[_; 8]>>(),
        )?;
        let mut environment = Environment::default();
        let mut written = SmallVec::<[_; 2]>::new();
        for (&input, argument) in
            subgraph.graph().inputs.iter().zip(arguments.iter_mut().filter(|held| held.is_some()))
        {
            if subgraph.mutations().is_volatile(input) {
                environment.extend(
                    argument
                        .take()
                        .map(|held| (input, Held { knowledge: held.knowledge.changeable(), ..held })),
                );
                written.push((input, argument));
            } else {
                environment.extend(argument.clone().map(|held| (input, held)));
            }
        }
        let results = self.program(body, &mut environment, stream)?;
        written.into_iter().for_each(|(input, argument)| *argument = environment.remove(&input));
        Ok(results)
    }

    /// The arguments are the limit, the condition, the carried values and the captured ones, and the body's
    /// inputs are in the same places.
    fn repeat(
        &mut self,
        node: &Node,
        body: &Program,
        arguments: &mut Arguments,
        stream: u64,
    ) -> Result<Vec<Held>> {
        let op = node.op.downcast::<Loop>().ok_or_else(|| error!(Internal: "the node is not a loop"))?;
        let [limit, condition, ..] = &*arguments else {
            return Err(error!(Internal: "a loop lacks its first inputs"));
        };
        let is_real = |held: &Held| held.knowledge != Knowledge::Placeholder;
        // Whether a dry run can tell how many iterations there are.
        let mut is_counted = limit.iter().chain(condition).all(is_real);
        let limit = limit.as_ref().map_or(Ok(i64::MAX), |limit| only::<i64>(limit, "the trip limit"))?;
        let mut goes_on =
            condition.as_ref().map_or(Ok(true), |condition| only::<bool>(condition, "the condition"))?;
        let carried = 2..2 + op.carried();
        let mut stacks = vec![Vec::new(); node.outputs.len() - carried.len()];
        // A plan that took a carried value for a constant would serve one iteration.
        arguments[carried.clone()]
            .iter_mut()
            .flatten()
            .for_each(|held| held.knowledge = held.knowledge.changeable());

        let [number, condition] = op.counters();
        // A dry run lets one iteration stand for all, so it may rely on nothing that differs between them.
        let stands_for_all = self.dry && !(is_counted && limit <= 1);
        let trace_start = self.trace.as_ref().map_or(0, Trace::end);
        goes_on |= self.dry && !is_counted;
        for iteration in 0..if stands_for_all { 1 } else { limit } {
            if !goes_on {
                break;
            }
            arguments[0] = Some(computed(Tensor::new(number.shape(), [iteration])?));
            arguments[1] = Some(computed(Tensor::new(condition.shape(), [true])?));
            if stands_for_all {
                for (index, held) in arguments[..carried.end].iter_mut().enumerate() {
                    // The condition is true in every iteration.
                    if let Some(held) = held.as_mut().filter(|_| index != 1) {
                        held.knowledge = Knowledge::Placeholder;
                    }
                }
            }
            let mut results = self
                .nested(body, arguments, mix(stream, iteration as u64))
                .at(|| format!("iteration {iteration}"))?
                .into_iter();
            let condition = results.next();
            is_counted &= condition.iter().all(is_real);
            goes_on =
                condition.map_or(Ok(false), |condition| only::<bool>(&condition, "the body's condition"))?;
            if let Some(trace) = &mut self.trace
                && stands_for_all
                && is_counted
                && goes_on
                && limit < i64::MAX
            {
                trace.repeat_from(trace_start, limit as usize);
            }
            for (slot, next) in arguments[carried.clone()].iter_mut().zip(&mut results) {
                let is_steady = slot.as_ref().is_some_and(|held| held.tensor.info() == next.tensor.info());
                if self.dry && !(is_steady && stacks.is_empty()) {
                    return Err(self.stop(node.describe()));
                }
                let knowledge = if self.dry { Knowledge::Placeholder } else { Knowledge::Runtime };
                slot.replace(Held { knowledge, ..next })
                    .into_iter()
                    .for_each(|old| self.workspace.recycle(old.tensor));
            }
            stacks.iter_mut().zip(results).for_each(|(stack, row)| stack.push(row.tensor));
            if (iteration as u64 + 1).is_power_of_two() && iteration >= UNCHECKED_ROWS {
                check_room_to_double(&stacks)?;
            }
        }
        if self.dry && !stacks.is_empty() {
            return Err(self.stop(node.describe()));
        }

        let mut outputs: Vec<_> = arguments[carried.clone()].iter().flatten().cloned().collect();
        for (index, rows) in stacks.iter().enumerate() {
            let stacked = if rows.is_empty() {
                no_rows(op, arguments, 1 + carried.len() + index)
            } else {
                Tensor::stack(&[rows.len()], rows)
            };
            outputs.push(computed(stacked.at(|| format!("scan output {index}"))?));
        }
        Ok(outputs)
    }
}

/// Each row of a scan output is a small allocation, whose failure could not be reported. So as the rows double,
/// this makes sure that there is room for as many again. Stacking them will need that much in any case.
fn check_room_to_double(stacks: &[Vec<Tensor>]) -> Result<()> {
    const OVERHEAD: usize = 4 * size_of::<Tensor>();
    let mut rooms = Vec::new();
    for (index, rows) in stacks.iter().enumerate() {
        let row = rows.last().map_or(0, |row| row.byte_len()) + OVERHEAD;
        rooms.push(
            try_with_capacity::<u8>(row.saturating_mul(rows.len())).at(|| format!("scan output {index}"))?,
        );
    }
    std::hint::black_box(rooms);
    Ok(())
}

fn computed(tensor: Tensor) -> Held {
    Held { tensor, knowledge: Knowledge::Runtime }
}

fn only<T: crate::tensor::Element>(held: &Held, what: &str) -> Result<T> {
    let values = held.tensor.data::<T>().at(|| what)?;
    ensure!(values.len() == 1, Shape: "{what} must have one element, but is {:?}", held.tensor.info());
    Ok(values[0])
}

/// The scan output of a loop that never ran. It has the type and rank that an iteration would have given it.
fn no_rows(op: &Loop, arguments: &Arguments, output: usize) -> Result<Tensor> {
    let tensors: Vec<_> = arguments[2..].iter().flatten().map(|held| &held.tensor).collect();
    let facts: Vec<_> = tensors.iter().map(|tensor| Facts::of(tensor)).collect();
    let inferred = op.infer_body(&facts).ok().and_then(|outputs| outputs.into_iter().nth(output)?.info);
    let row = inferred.unwrap_or_else(|| guess_row(op, &tensors, output));
    let shape: Shape = [0].iter().chain(row.shape()).copied().collect();
    Tensor::zeros(TensorInfo::new(row.dtype(), shape))
}

/// A row that inference cannot give. An axis whose size only an iteration could tell gets the size 0.
fn guess_row(op: &Loop, tensors: &[&Tensor], output: usize) -> TensorInfo {
    let row = |size, arguments: &[Guess]| {
        let trial = Trial { size, has_true_shapes: true };
        trial.iteration(op, arguments).into_iter().nth(output).unwrap_or_default()
    };
    let given: Vec<_> = tensors.iter().map(|&tensor| Guess::of(tensor.clone())).collect();
    let mut rows = [row(0, &given), row(1, &given)];
    if rows.iter().all(|row| row.info.is_none()) {
        // A loop often has no iterations because a tensor is empty, and its body need not suit that.
        let filled = |size| tensors.iter().map(|tensor| with_empty_axes_of(size, tensor)).collect::<Vec<_>>();
        rows = [row(1, &filled(1)), row(2, &filled(2))];
    }
    let [first, second] = rows;
    match (first.info, second.info) {
        (Some(one), Some(other)) if one.rank() == other.rank() => {
            let agreed = |(&one, &other)| if one == other { one } else { 0 };
            one.with_shape(one.shape().iter().zip(other.shape()).map(agreed).collect::<Shape>())
        }
        (Some(only), _) | (_, Some(only)) => only,
        (None, None) => TensorInfo::new(first.dtype.unwrap_or(DataType::F32), Shape::new()),
    }
}

fn with_empty_axes_of(size: usize, tensor: &Tensor) -> Guess {
    if !tensor.is_empty() {
        return Guess::of(tensor.clone());
    }
    let shape: Shape = tensor.shape().iter().map(|&own| if own == 0 { size } else { own }).collect();
    Guess::shaped(tensor.info().with_shape(shape))
}
