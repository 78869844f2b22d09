//! Calls, branches and loops. Arguments go by value, unless the node lists them as modified.

use smallvec::SmallVec;

use super::samples;
use crate::ir::{Facts, GRAPHCORE_DOMAIN, ONNX_DOMAIN, Operator, OutputFacts, infer_declared};
use crate::limits::check_rank;
use crate::prelude::*;
use crate::{Context, error};

/// Runs a subgraph. The arguments are its inputs, followed by the values that it captured.
#[op(domain = GRAPHCORE_DOMAIN, intrinsic, infer = call_outputs, samples = samples::call)]
pub fn call(
    arguments: &[In<Any>],
    #[attr] callee: &Subgraph,
    /// The arguments in which the caller sees what the callee writes.
    #[attr(default = &[])]
    modified_inputs: &[usize],
    outputs: &mut [Out<Any>],
) {
}

fn call_outputs(op: &Call, infer: &mut Infer) -> Result<()> {
    check_output_count(&op.callee, infer.output_count())?;
    let outputs = op.callee.infer(&present(infer.input_facts()))?;
    infer.set_output_facts(outputs);
    Ok(())
}

fn present<'a>(inputs: &[Option<Facts<'a>>]) -> SmallVec<[Facts<'a>; 8]> {
    inputs.iter().flatten().copied().collect()
}

fn check_output_count(body: &Subgraph, wanted: usize) -> Result<()> {
    let given = body.output_count();
    ensure!(given == wanted, Graph: "{body:?} has {given} outputs, but {wanted} are needed");
    Ok(())
}

/// Runs one of two subgraphs. The arguments are the inputs of the first, followed by those of the second.
#[op(domain = ONNX_DOMAIN, since = [1, 11, 13, 16, 19, 21, 23, 24, 25], intrinsic, infer = if_outputs, samples = samples::branch)]
pub fn r#if(
    condition: In<bool>,
    arguments: &[In<Any>],
    #[attr] then_branch: &Subgraph,
    #[attr] else_branch: &Subgraph,
    outputs: &mut [Out<Any>],
) {
}

impl If {
    fn check(&self, inputs: &[Facts<'_>], output_count: usize) -> Result<()> {
        let wanted = self.branch(false).1.end;
        ensure!(inputs.len() == wanted, Graph: "the condition and the branches need {wanted} inputs, not {}", inputs.len());
        ensure!(inputs[0].info.is_some_and(|info| info.len() == 1), Shape: "the condition must have one element");
        check_output_count(&self.then_branch, output_count)?;
        check_output_count(&self.else_branch, output_count)
    }

    /// A branch, and the node's inputs that are its arguments.
    pub(crate) fn branch(&self, condition: bool) -> (&Subgraph, std::ops::Range<usize>) {
        let middle = 1 + self.then_branch.input_count();
        if condition {
            (&self.then_branch, 1..middle)
        } else {
            (&self.else_branch, middle..middle + self.else_branch.input_count())
        }
    }
}

/// Checks a node of an intrinsic as inference does, but does not look inside the body of a call or a branch.
pub(crate) fn check_intrinsic(op: &Operator, inputs: &[Option<Facts<'_>>], wanted: &[bool]) -> Result<()> {
    // Inference calls no hook until the shapes are known.
    let types: Vec<_> = inputs
        .iter()
        .map(|input| input.map(|facts| Facts { dtype: facts.dtype, ..Facts::default() }))
        .collect();
    match (op.downcast::<Call>(), op.downcast::<If>()) {
        (Some(call), _) => check_output_count(&call.callee, wanted.len()),
        (_, Some(branches)) => {
            infer_declared(op, &types, wanted)?;
            branches.check(&present(inputs), wanted.len())
        }
        _ => infer_declared(op, inputs, wanted).map(drop),
    }
}

fn if_outputs(op: &If, infer: &mut Infer) -> Result<()> {
    let inputs = present(infer.input_facts());
    op.check(&inputs, infer.output_count())?;
    // A branch may be valid only for the shapes that choose it, so its faults wait until it is taken.
    let outputs = |condition| {
        let (body, arguments) = op.branch(condition);
        body.infer(&inputs[arguments]).ok()
    };
    let (Some(first), Some(second)) = (outputs(true), outputs(false)) else { return Ok(()) };
    let mut agreed = Vec::new();
    for (index, (first, second)) in first.into_iter().zip(second).enumerate() {
        if let Some((one, other)) = first.dtype.zip(second.dtype) {
            ensure!(one == other, Type: "output {index} is {one} in one branch and {other} in the other");
        }
        agreed.push(common(first, &second));
    }
    infer.set_output_facts(agreed);
    Ok(())
}

/// What two alternatives agree on.
fn common(first: OutputFacts, second: &OutputFacts) -> OutputFacts {
    OutputFacts {
        dtype: first.dtype.filter(|&dtype| Some(dtype) == second.dtype),
        info: first.info.filter(|info| Some(info) == second.info.as_ref()),
    }
}

/// Runs a subgraph while a condition holds, up to a limit.
///
/// The arguments are the carried values, then the values that the body captured. The body takes the
/// iteration number, the condition and the arguments. It gives the next condition, the next carried values,
/// and any further outputs, which are stacked along a new first axis.
#[op(domain = ONNX_DOMAIN, since = [1, 11, 13, 16, 19, 21, 23, 24, 25], intrinsic, infer = loop_outputs, samples = samples::repeat)]
pub fn r#loop(
    limit: Option<In<i64>>,
    condition: Option<In<bool>>,
    arguments: &[In<Any>],
    #[attr] body: &Subgraph,
    /// The captured values in which the caller sees what the body writes, by input index.
    #[attr]
    modified_inputs: Option<&[usize]>,
    outputs: &mut [Out<Any>],
) {
}

impl Loop {
    /// How many values are carried from one iteration to the next.
    pub(crate) fn carried(&self) -> usize {
        self.body.input_count().saturating_sub(2 + self.body.captures().len())
    }

    /// The iteration number and the condition as the body takes them: scalars, unless it declares an axis.
    pub(crate) fn counters(&self) -> [TensorInfo; 2] {
        let graph = self.body.graph();
        let counter = |index: usize, dtype| {
            let declared = graph.inputs.get(index).and_then(|&input| graph[input].declared.as_ref());
            let rank = declared.and_then(|declared| declared.shape.as_ref()).map_or(0, Vec::len);
            TensorInfo::new(dtype, std::iter::repeat_n(1, rank).collect::<Shape>())
        };
        [counter(0, DataType::I64), counter(1, DataType::Bool)]
    }

    /// How many iterations there are, if the node's constant inputs tell: the body must hand its condition on, or give
    /// a constant that is true.
    pub(crate) fn trips(&self, inputs: &[Option<Facts<'_>>]) -> Option<usize> {
        let input = |index: usize| inputs.get(index).copied().flatten();
        let is_true = |condition: &Tensor| condition.data::<bool>().is_ok_and(|flags| flags == [true]);
        if let Some(condition) = input(1)
            && !is_true(condition.data?)
        {
            return Some(0);
        }
        let limit = *input(0)?.data?.data::<i64>().ok()?.first()?;
        let graph = self.body.graph();
        let next = *graph.output_ids().first()?;
        let goes_on = graph.inputs.get(1) == Some(&next) || graph[next].constant().is_some_and(is_true);
        (goes_on || limit <= 1).then(|| usize::try_from(limit.max(0)).ok())?
    }

    /// What is known of the body's outputs, given the node's arguments.
    pub(crate) fn infer_body(&self, arguments: &[Facts<'_>]) -> Result<Vec<OutputFacts>> {
        let infos = self.counters();
        let counters =
            infos.iter().map(|info| Facts { dtype: Some(info.dtype()), info: Some(info), data: None });
        // A carried value is a constant for the first iteration only.
        let arguments = arguments
            .iter()
            .enumerate()
            .map(|(index, facts)| Facts { data: facts.data.filter(|_| index >= self.carried()), ..*facts });
        self.body.infer(&counters.chain(arguments).collect::<Vec<_>>())
    }
}

fn loop_outputs(op: &Loop, infer: &mut Infer) -> Result<()> {
    let arguments = present(infer.input_facts().get(2..).unwrap_or_default());
    let (wanted, given) = (op.body.input_count(), arguments.len() + 2);
    ensure!(wanted == given, Graph: "the body has {wanted} inputs, but the iteration, the condition and the arguments make {given}");
    ensure!(infer.output_count() >= op.carried(), Graph: "it needs an output for each of its {} carried values", op.carried());
    check_output_count(&op.body, infer.output_count() + 1)?;
    for name in ["limit", "condition"] {
        ensure!(infer.optional(name)?.is_none_or(|info| info.len() == 1), Shape: "`{name}` must have one element");
    }
    // A body that never runs may be wrong for these shapes.
    let Ok(outputs) = op.infer_body(&arguments) else { return Ok(()) };
    let mut outputs = outputs.into_iter().skip(1);
    let carried = arguments.iter().take(op.carried()).zip(&mut outputs);
    let carried: Vec<_> = carried.map(|(&initial, output)| common(output, &initial.into())).collect();
    // If one shape changes, any other may follow it in a later iteration.
    let is_steady = carried.iter().all(|facts| facts.info.is_some());
    let carried =
        carried.into_iter().map(|facts| OutputFacts { info: facts.info.filter(|_| is_steady), ..facts });
    let trips = op.trips(infer.input_facts()).filter(|_| is_steady);
    infer.set_output_facts(carried.chain(outputs.map(|row| stacked(row, trips).unwrap_or_default())));
    Ok(())
}

/// A scan output. One that could never be held is left for the run to refuse.
fn stacked(row: OutputFacts, trips: Option<usize>) -> Option<OutputFacts> {
    let row = row.info?;
    let info = TensorInfo::new(row.dtype(), [&[trips?], row.shape()].concat());
    let fits = info.bytes().is_ok() && check_rank(info.rank()).is_ok();
    fits.then(|| OutputFacts { dtype: Some(info.dtype()), info: Some(info) })
}

impl Graph {
    /// Calls a subgraph. The values that it captured are passed for you.
    #[track_caller]
    pub fn call(&mut self, callee: &Subgraph, arguments: &[Value]) -> Result<Vec<Value>> {
        self.call_modifying(callee, arguments, &[])
    }

    /// As [`call`](Self::call), and what the callee writes to the `modified` arguments or captured values stays.
    #[track_caller]
    pub fn call_modifying(
        &mut self,
        callee: &Subgraph,
        arguments: &[Value],
        modified: &[Value],
    ) -> Result<Vec<Value>> {
        let inputs: Vec<_> = arguments.iter().chain(callee.captures()).copied().map(Some).collect();
        let op = Call { callee: callee.clone(), modified_inputs: positions(&inputs, modified)? };
        Ok(self.apply(op, &inputs, callee.output_count())?.into_vec())
    }

    /// Runs one of two subgraphs, which take what they need by capture.
    #[track_caller]
    pub fn if_else(
        &mut self,
        condition: Value<bool>,
        then_branch: &Subgraph,
        else_branch: &Subgraph,
    ) -> Result<Vec<Value>> {
        let captured = then_branch.captures().iter().chain(else_branch.captures()).copied();
        let inputs: Vec<_> = std::iter::once(condition.erase()).chain(captured).map(Some).collect();
        let op = If { then_branch: then_branch.clone(), else_branch: else_branch.clone() };
        Ok(self.apply(op, &inputs, then_branch.output_count())?.into_vec())
    }

    /// Adds a [`Loop`]. What the body writes to the `modified` captured values stays.
    #[track_caller]
    pub fn while_loop(
        &mut self,
        body: &Subgraph,
        limit: Option<Value<i64>>,
        condition: Option<Value<bool>>,
        carried: &[Value],
        modified: &[Value],
    ) -> Result<Vec<Value>> {
        let mut inputs = vec![limit.map(Value::erase), condition.map(Value::erase)];
        inputs.extend(carried.iter().chain(body.captures()).copied().map(Some));
        let modified_inputs = Some(positions(&inputs, modified)?).filter(|modified| !modified.is_empty());
        let op = Loop { body: body.clone(), modified_inputs };
        Ok(self.apply(op, &inputs, body.output_count().saturating_sub(1))?.into_vec())
    }

    /// Runs a subgraph `count` times. Its outputs feed its first inputs; the others stay as given.
    #[track_caller]
    pub fn repeat(&mut self, step: &Subgraph, count: usize, arguments: &[Value]) -> Result<Vec<Value>> {
        let (carried, given) = (step.output_count(), arguments.len());
        ensure!(carried <= given, Graph: "{step:?} has {carried} outputs, but only {given} inputs for them to feed");
        let mut body = Graph::named("repeat");
        body.add_input("iteration", DataType::I64)?;
        let condition = body.add_input("condition", DataType::Bool)?;
        let mut inputs = Vec::new();
        for (index, &argument) in arguments.iter().chain(step.captures()).enumerate() {
            let input = if index < carried {
                body.add_input(&format!("carried_{index}"), crate::ir::Declared::default())
            } else {
                body.capture(self, argument)
            };
            inputs.push(Some(input?));
        }
        let call = Operator::from(Call { callee: step.clone(), modified_inputs: Vec::new() });
        let outputs = body.apply(call, &inputs, carried).at(|| "repeat")?;
        std::iter::once(condition).chain(outputs).try_for_each(|output| body.add_output(output))?;
        let limit = self.scalar(i64::try_from(count).unwrap_or(i64::MAX));
        self.while_loop(&Subgraph::new(body)?, Some(limit), None, &arguments[..carried], &[])
    }
}

fn positions(inputs: &[Option<Value>], modified: &[Value]) -> Result<Vec<usize>> {
    let position = |value: &Value| {
        let found = inputs.iter().rposition(|input| *input == Some(*value));
        found.ok_or_else(|| error!(Graph: "the modified value {value:?} is neither an argument nor captured"))
    };
    modified.iter().map(position).collect()
}
