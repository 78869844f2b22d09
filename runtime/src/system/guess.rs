//! Finds the types and ranks that inference cannot, by trying a graph on made-up sizes and contents.
//!
//! Export and a loop of no iterations need them for values that are never computed. A guess never fails: what it
//! cannot find stays unknown. Its sizes hold only for the trial.

use cranelift_entity::SecondaryMap;

use super::{Call, If, Loop};
use crate::ir::{
    Extent, Facts, Form, Graph, Inferred, Node, PortKind, Subgraph, ValueData, ValueId, composite,
    evaluate_node, infer,
};
use crate::tensor::{DataType, Shape, Tensor, TensorInfo};

/// The most elements of a tensor that is computed, which is enough for any arithmetic on shapes.
const MAX_FOLDED: usize = 256;

/// The most elements of a tensor whose contents are made up.
const MAX_INVENTED: usize = 1 << 14;

/// What a trial found for a value.
#[derive(Clone, Default)]
pub(crate) struct Guess {
    pub dtype: Option<DataType>,
    pub info: Option<TensorInfo>,
    data: Option<Tensor>,
}

impl Guess {
    pub(crate) fn of(tensor: Tensor) -> Self {
        let info = tensor.info().clone();
        Self { data: Some(tensor), ..Self::shaped(info) }
    }

    pub(crate) fn shaped(info: TensorInfo) -> Self {
        Self { dtype: Some(info.dtype()), info: Some(info), data: None }
    }

    pub(crate) fn typed(dtype: Option<DataType>) -> Self {
        Self { dtype, info: None, data: None }
    }

    pub(crate) fn rank(&self) -> Option<usize> {
        self.info.as_ref().map(TensorInfo::rank)
    }

    fn facts(&self) -> Facts<'_> {
        Facts { dtype: self.dtype, info: self.info.as_ref(), data: self.data.as_ref() }
    }

    /// A guess for a value that may be either of two.
    fn either(self, other: Self) -> Self {
        let dtype = self.dtype.or(other.dtype);
        match (self.rank(), other.rank()) {
            (Some(one), Some(another)) if one != another => Self::typed(dtype),
            (Some(_), _) => self,
            (None, _) => Self { dtype, ..other },
        }
    }
}

/// One choice of what is unknown. An open axis has the size `size`, and unknown contents are 1, or 0 if that is 0.
#[derive(Clone, Copy)]
pub(crate) struct Trial {
    pub size: usize,
    /// Whether the shapes that it starts from are those of a run.
    pub has_true_shapes: bool,
}

impl Trial {
    /// Completes a guess with what the graph itself says of the value.
    pub(crate) fn complete(self, found: Guess, value: &ValueData) -> Guess {
        if found.info.is_some() {
            return found;
        }
        // An input's default is the likeliest thing for it to be.
        if let Some(tensor) = value.data.as_ref().filter(|tensor| value.info.as_ref() == Some(tensor.info()))
        {
            return Guess::of(tensor.clone());
        }
        let declared = value.declared.as_deref();
        let dtype = found.dtype.or(value.dtype).or(declared.and_then(|declared| declared.dtype));
        let extents = declared.and_then(|declared| declared.shape.as_ref());
        let size = |extent: &Extent| if let Extent::Fixed(size) = extent { *size } else { self.size };
        match (&value.info, dtype, extents) {
            (Some(info), ..) => Guess::shaped(info.clone()),
            (None, Some(dtype), Some(extents)) => {
                Guess::shaped(TensorInfo::new(dtype, extents.iter().map(size).collect::<Shape>()))
            }
            _ => Guess::typed(dtype),
        }
    }

    /// A guess for each output of a subgraph.
    fn subgraph(self, subgraph: &Subgraph, arguments: &[Guess]) -> Vec<Guess> {
        let graph = subgraph.graph();
        let mut found = SecondaryMap::<ValueId, Guess>::new();
        for (&input, argument) in graph.inputs.iter().zip(arguments) {
            found[input] = argument.clone();
        }
        for (id, value) in graph.values.iter().filter(|(_, value)| value.producer.is_none()) {
            found[id] = self.complete(found[id].clone(), value);
        }
        for &id in subgraph.order() {
            self.node(graph, &graph[id], &mut found);
        }
        graph.output_ids().iter().map(|&output| found[output].clone()).collect()
    }

    /// Enters a guess for each output of a node whose inputs have theirs.
    pub(crate) fn node(self, graph: &Graph, node: &Node, found: &mut SecondaryMap<ValueId, Guess>) {
        let inputs: Vec<_> = node.inputs.iter().map(|input| input.map(|id| found[id].clone())).collect();
        let outputs = match self.control(node, &inputs) {
            Some(outputs) => outputs,
            None => self.operation(graph, node, inputs),
        };
        for (index, output) in node.outputs.iter().enumerate() {
            if let Some(output) = *output {
                let guess = outputs.get(index).cloned().unwrap_or_default();
                found[output] = self.complete(guess, &graph[output]);
            }
        }
    }

    /// The outputs of a call, a branch or a loop.
    fn control(self, node: &Node, inputs: &[Option<Guess>]) -> Option<Vec<Guess>> {
        let all = || inputs.iter().map(|input| input.clone().unwrap_or_default()).collect::<Vec<_>>();
        if let Some(op) = node.op.downcast::<Call>() {
            return Some(self.subgraph(&op.callee, &all()));
        }
        if let Some(op) = node.op.downcast::<If>() {
            return Some(self.branches(op, &all()));
        }
        let op = node.op.downcast::<Loop>()?;
        let inputs = all();
        let arguments = inputs.get(2..).unwrap_or_default();
        let mut outputs = Vec::new();
        for (index, output) in self.iteration(op, arguments).into_iter().skip(1).enumerate() {
            outputs.push(match (arguments.get(index), &output.info) {
                (Some(initial), _) if index < op.carried() => output.either(initial.clone()),
                (_, Some(row)) => {
                    let shape: Shape = [self.size.min(1)].iter().chain(row.shape()).copied().collect();
                    Guess::shaped(row.with_shape(shape))
                }
                (_, None) => output,
            });
        }
        Some(outputs)
    }

    fn branches(self, op: &If, inputs: &[Guess]) -> Vec<Guess> {
        let outputs = |condition| {
            let (body, arguments) = op.branch(condition);
            self.subgraph(body, inputs.get(arguments).unwrap_or_default())
        };
        if let Some(condition) = &inputs[0].data {
            return outputs(condition.bytes() != [0]);
        }
        outputs(true).into_iter().zip(outputs(false)).map(|(one, other)| one.either(other)).collect()
    }

    /// A guess for each output of a loop's body, given the carried and the captured values.
    pub(crate) fn iteration(self, op: &Loop, arguments: &[Guess]) -> Vec<Guess> {
        let mut inputs = op.counters().map(Guess::shaped).to_vec();
        inputs.extend_from_slice(arguments);
        self.subgraph(&op.body, &inputs)
    }

    fn operation(self, graph: &Graph, node: &Node, mut inputs: Vec<Option<Guess>>) -> Vec<Guess> {
        for (index, value) in node.indexed_inputs() {
            let Some(input) = &mut inputs[index] else { continue };
            // The length of a list may decide a rank, so a made-up one must not be used.
            let has_true_length =
                self.has_true_shapes || graph[value].info.is_some() || input.rank() == Some(0);
            if has_true_length && node.definition().input_kind(index) == PortKind::Known {
                self.invent(input);
            }
        }
        let wanted = node.wanted_outputs();
        let Ok(inferred) = infer(&node.op, &facts(&inputs), &wanted, 0) else {
            return types_alone(node, &inputs);
        };
        let outputs = guesses(&inferred);
        let infos = || inferred.outputs.iter().flatten().map(|output| output.info.as_ref());
        let is_pure = inferred.effects.is_pure();
        if infos().all(|info| info.is_some()) {
            let is_small = infos().flatten().all(|info| info.len() <= MAX_FOLDED);
            let computed = if is_pure && is_small { compute(node, &inputs, MAX_FOLDED) } else { None };
            return computed.unwrap_or(outputs);
        }
        let Some(signature) = &inferred.signature else { return outputs };

        // The shapes depend on contents.
        if node.definition().form == Form::Composite {
            let Ok(body) = composite::expand(&node.op, signature, &facts(&inputs), &wanted, 0) else {
                return outputs;
            };
            let arguments: Vec<_> = inputs.into_iter().flatten().collect();
            let mut results = self.subgraph(&body, &arguments).into_iter();
            let result = |&wanted: &bool| if wanted { results.next() } else { None }.unwrap_or_default();
            return wanted.iter().map(result).collect();
        }
        for input in inputs.iter_mut().flatten() {
            self.invent(input);
        }
        if is_pure && let Some(computed) = compute(node, &inputs, MAX_INVENTED) {
            return computed;
        }
        let bounded = |(index, output): (usize, Guess)| match (output.dtype, signature.bounds.get(index)) {
            (Some(dtype), Some(Some(bound))) => Guess::shaped(TensorInfo::new(dtype, bound.clone())),
            _ => output,
        };
        outputs.into_iter().enumerate().map(bounded).collect()
    }

    /// Gives a small tensor contents, if it has none.
    fn invent(self, guess: &mut Guess) {
        let Some(info) = &guess.info else { return };
        if guess.data.is_some() || info.len() > MAX_INVENTED {
            return;
        }
        let tensor = match info.dtype() {
            DataType::String => Tensor::from_strings(info.shape(), vec![String::new(); info.len()]),
            _ => Tensor::from_f64s(info.clone(), &vec![self.size.min(1) as f64; info.len()]),
        };
        guess.data = tensor.ok();
    }
}

fn facts(inputs: &[Option<Guess>]) -> Vec<Option<Facts<'_>>> {
    inputs.iter().map(|input| input.as_ref().map(Guess::facts)).collect()
}

fn guesses(inferred: &Inferred) -> Vec<Guess> {
    let outputs = inferred.outputs.iter().map(|output| output.clone().unwrap_or_default());
    outputs.map(|output| Guess { dtype: output.dtype, info: output.info, data: None }).collect()
}

/// The outputs of a node that the trial's sizes do not suit.
fn types_alone(node: &Node, inputs: &[Option<Guess>]) -> Vec<Guess> {
    let typed = |input: &Option<Guess>| input.as_ref().map(|input| Guess::typed(input.dtype));
    let inputs: Vec<_> = inputs.iter().map(typed).collect();
    let inferred = infer(&node.op, &facts(&inputs), &node.wanted_outputs(), 0);
    inferred.as_ref().map(guesses).unwrap_or_default()
}

/// Runs a node, if each input that it reads has contents, of at most `most` elements.
fn compute(node: &Node, inputs: &[Option<Guess>], most: usize) -> Option<Vec<Guess>> {
    for (index, input) in inputs.iter().enumerate() {
        if let Some(input) = input
            && node.touches(index)
            && input.data.as_ref().is_none_or(|data| data.len() > most)
        {
            return None;
        }
    }
    let results = evaluate_node(node, &facts(inputs)).ok()?;
    Some(results.into_iter().map(|result| result.map(Guess::of).unwrap_or_default()).collect())
}
