//! Runs one node on host tensors, with no plan: for folding, for nodes between plans, and as a reference.

use cranelift_entity::SecondaryMap;
use indexmap::IndexSet;
use smallvec::SmallVec;

use super::blockwise::Builder;
use super::{Facts, Form, Inferred, Node, Operator, PortKind, Signature, composite, infer_declared, view};
use crate::error::guard;
use crate::kernel::{Frame, Pool, Remote, Replica, Sink, Target};
use crate::tensor::{DataType, Layout, Shape, Tensor, TensorInfo, room_for_strings};
use crate::{Context, Result, bail, error};

/// What a node runs on.
pub(crate) struct Machine<'a> {
    pub pool: &'a Pool,
    pub remote: Option<&'a mut Remote>,
    pub replica: Replica<'a>,
    /// The seed and the stream of the node's random numbers.
    pub random: (u64, u64),
    /// The byte that outputs and scratch tensors start out full of.
    pub fill: u8,
    depth: u32,
}

impl<'a> Machine<'a> {
    pub(crate) fn new(pool: &'a Pool) -> Self {
        Self { pool, remote: None, replica: Replica::default(), random: (0, 0), fill: 0, depth: 0 }
    }

    fn allocate(&self, info: &TensorInfo) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(info.clone())?;
        if self.fill != 0 {
            tensor.bytes_mut()?.fill(self.fill);
        }
        Ok(tensor)
    }
}

type Results = Vec<Option<Tensor>>;

/// Computes the wanted outputs. Every input but a `Meta` one must have its data. An inplace variant gives
/// the same results as the plain one, and changes nothing.
pub(crate) fn evaluate(
    op: &Operator,
    inputs: &[Option<Facts<'_>>],
    wanted: &[bool],
    machine: &mut Machine<'_>,
) -> Result<Results> {
    let op = &op.for_replicas(machine.replica.count())?;
    evaluate_inferred(op, inputs, &infer_declared(op, inputs, wanted)?, machine)
}

/// As [`evaluate`], for a pure node, before any run and on the calling thread.
pub(crate) fn evaluate_node(node: &Node, inputs: &[Option<Facts<'_>>]) -> Result<Results> {
    evaluate(&node.op, inputs, &node.wanted_outputs(), &mut Machine::new(&Pool::serial()))
}

pub(crate) fn evaluate_inferred(
    op: &Operator,
    inputs: &[Option<Facts<'_>>],
    inferred: &Inferred,
    machine: &mut Machine<'_>,
) -> Result<Results> {
    let signature = inferred.signature.as_ref().ok_or_else(|| error!(Internal: "an input has no value"))?;
    let wanted: SmallVec<[bool; 8]> = inferred.outputs.iter().map(Option::is_some).collect();
    let definition = op.definition();
    match definition.form {
        Form::View => {
            let input = data(inputs.first().copied().flatten())?;
            let layouts =
                view::layouts(op, signature, inputs, wanted.len(), &Layout::contiguous(input.shape()))?;
            layouts
                .iter()
                .zip(wanted)
                .map(|(layout, wanted)| wanted.then(|| input.view(layout)).transpose())
                .collect()
        }
        Form::Composite => interpret(op, signature, inputs, &wanted, machine),
        Form::Intrinsic => bail!(Unsupported: "{} runs only in a session", definition.name),
        Form::Kernel | Form::Elementwise => {
            let mut strings = Strings::default();
            let intern =
                |(index, input): (usize, &Option<Facts<'_>>)| match input.and_then(|facts| facts.data) {
                    // A copy, perhaps, so that the weight is not pinned in memory.
                    Some(tensor) if tensor.is_weight() && definition.input_kind(index) != PortKind::Meta => {
                        tensor.in_memory().map(Some)
                    }
                    Some(tensor) if definition.input_kind(index) != PortKind::Host => strings.intern(tensor),
                    _ => Ok(None),
                };
            let interned = inputs.iter().enumerate().map(intern).collect::<Result<SmallVec<[_; 4]>>>()?;
            let inputs: SmallVec<[_; 4]> = inputs
                .iter()
                .zip(&interned)
                .map(|(input, ids)| ids.as_ref().map(Facts::of).or(*input))
                .collect();
            let run = if definition.form == Form::Kernel { run_kernel } else { run_elementwise };
            let mut results = guard(|| run(op, signature, &inputs, inferred, machine))?;
            for (result, output) in results.iter_mut().zip(&inferred.outputs) {
                let is_text = output.as_ref().is_some_and(|output| output.dtype == Some(DataType::String));
                if let Some(tensor) =
                    result.as_mut().filter(|tensor| is_text && tensor.dtype() == DataType::U64)
                {
                    *tensor = strings.restore(tensor)?;
                }
            }
            Ok(results)
        }
    }
}

fn data<'a>(input: Option<Facts<'a>>) -> Result<&'a Tensor> {
    input.and_then(|facts| facts.data).ok_or_else(|| error!(Internal: "an input has no value"))
}

/// Lets a kernel that only moves or compares elements work on strings, by numbering them. The empty string is 0.
#[derive(Default)]
struct Strings(IndexSet<String, rustc_hash::FxBuildHasher>);

impl Strings {
    fn intern(&mut self, tensor: &Tensor) -> Result<Option<Tensor>> {
        if tensor.dtype() != DataType::String {
            return Ok(None);
        }
        self.0.insert(String::new());
        let ids: Vec<_> =
            tensor.strings()?.iter().map(|string| self.0.insert_full(string.clone()).0 as u64).collect();
        Tensor::new(tensor.shape(), ids).map(Some)
    }

    fn restore(&self, ids: &Tensor) -> Result<Tensor> {
        let string = |&id: &u64| self.0.get_index(id as usize).map_or("", String::as_str);
        let texts = ids.data::<u64>()?.iter().map(string);
        let mut strings =
            room_for_strings(ids.len(), texts.clone().map(str::len).fold(0, usize::saturating_add))?;
        strings.extend(texts.map(str::to_owned));
        Tensor::from_strings(ids.shape(), strings)
    }
}

fn stored_type(dtype: DataType) -> DataType {
    if dtype == DataType::String { DataType::U64 } else { dtype }
}

fn stored(info: &TensorInfo) -> TensorInfo {
    info.with_dtype(stored_type(info.dtype()))
}

fn run_elementwise(
    op: &Operator,
    signature: &Signature,
    inputs: &[Option<Facts<'_>>],
    inferred: &Inferred,
    machine: &mut Machine<'_>,
) -> Result<Results> {
    let info = inferred.outputs.iter().flatten().find_map(|output| output.info.as_ref());
    let info = stored(info.ok_or_else(|| error!(Internal: "an elementwise op has no output"))?);
    let mut builder = Builder::new(info.shape());
    let mut load = |tensor: &Tensor| builder.input(tensor.dtype(), &Layout::contiguous(tensor.shape()));
    let operands = inputs.iter().map(|input| input.map(|facts| load(data(Some(facts))?)).transpose());
    let operands = operands.collect::<Result<SmallVec<[_; 4]>>>()?;
    let bytes = inputs.iter().filter_map(|input| input.as_ref()?.data).map(Tensor::aligned_bytes);
    let result = builder.apply(op, &signature.types, &operands, info.dtype());
    let mut output = machine.allocate(&info)?;
    builder.finish(&[result]).run(bytes, std::iter::once(output.bytes_mut()?), machine.pool);
    Ok(vec![Some(output)])
}

fn run_kernel(
    op: &Operator,
    signature: &Signature,
    inputs: &[Option<Facts<'_>>],
    inferred: &Inferred,
    machine: &mut Machine<'_>,
) -> Result<Results> {
    let definition = op.definition();
    let mut infos: Vec<_> =
        inferred.outputs.iter().map(|output| output.as_ref()?.info.as_ref().map(stored)).collect();
    infos.extend(scratch_infos(op, signature, machine.pool.threads()).map(Some));
    let mut tensors = infos
        .iter()
        .map(|info| info.as_ref().map(|info| machine.allocate(info)).transpose())
        .collect::<Result<Results>>()?;
    for pair in definition.inplace.iter().filter(|pair| definition.input_kind(pair.input) == PortKind::InOut)
    {
        if let Some(Some(output)) = tensors[..inferred.outputs.len()].get_mut(pair.output) {
            output.bytes_mut()?.copy_from_slice(data(inputs.get(pair.input).copied().flatten())?.bytes());
        }
    }

    let layouts = view::contiguous_layouts(inputs);
    let replica = machine.replica.at_node(machine.random.1, signature.whole_len);
    let mut frame = Frame::new(&signature.types, &signature.dims, inferred.outputs.len(), machine.pool);
    frame.inputs.extend(view::sources(op, inputs, &layouts));
    for (index, (tensor, info)) in tensors.iter_mut().zip(&infos).enumerate() {
        frame.sinks.push(match (info, inferred.outputs.get(index)) {
            (Some(info), _) => tensor
                .as_mut()
                .map(Tensor::bytes_mut)
                .transpose()?
                .map(|bytes| Sink::planned(info.dtype(), info.shape(), bytes)),
            (None, Some(Some(output))) => Some(Sink {
                dtype: stored_type(output.dtype.unwrap_or(DataType::Undefined)),
                shape: signature.bounds.get(index).and_then(|bound| bound.as_deref()),
                target: Target::Deferred(tensor),
            }),
            (None, _) => None,
        });
    }
    (frame.remote, frame.random) =
        (machine.remote.as_deref_mut().map(crate::kernel::LentRemote::Exclusive), machine.random);
    frame.replica = Some(&replica);
    op.call(&mut frame)?;
    drop(frame);

    tensors.truncate(inferred.outputs.len());
    if let Some(index) =
        (0..tensors.len()).find(|&index| tensors[index].is_none() && inferred.outputs[index].is_some())
    {
        return Err(left_unset(definition, index));
    }
    Ok(tensors)
}

pub(crate) fn left_unset(definition: &crate::ir::OpDefinition, output: usize) -> crate::Error {
    let name = definition.output(output).map_or("?", |port| port.name);
    error!("the op left its output `{name}` unset")
        .with_help("call `alloc` or `set` on it, even when it is empty")
}

/// The scratch tensors of a node that runs on this many threads.
pub(crate) fn scratch_infos<'a>(
    op: &Operator,
    signature: &'a Signature,
    threads: usize,
) -> impl Iterator<Item = TensorInfo> + use<'a> {
    let definition = op.definition();
    definition.scratch.iter().zip(&signature.scratch).map(move |(port, info)| {
        let leading = definition.is_per_thread(port).then_some(threads);
        TensorInfo::new(
            info.dtype(),
            leading.into_iter().chain(info.shape().iter().copied()).collect::<Shape>(),
        )
    })
}

/// Runs a composite's body, node by node.
fn interpret(
    op: &Operator,
    signature: &Signature,
    inputs: &[Option<Facts<'_>>],
    wanted: &[bool],
    machine: &mut Machine<'_>,
) -> Result<Results> {
    let body = composite::expand(op, signature, inputs, wanted, machine.depth)?;
    if !body.mutations().is_empty() {
        bail!(Unsupported: "a composite that calls inplace ops runs only in a session");
    }
    let graph = body.graph();
    let mut tensors = SecondaryMap::<_, Option<Tensor>>::new();
    graph.values.iter().for_each(|(id, value)| tensors[id] = value.data.clone());
    graph
        .inputs
        .iter()
        .zip(inputs.iter().flatten())
        .for_each(|(&id, facts)| tensors[id] = facts.data.cloned());
    for node in body.order().iter().map(|&id| &graph[id]) {
        let facts: Vec<_> =
            node.inputs.iter().map(|input| tensors[(*input)?].as_ref().map(Facts::of)).collect();
        let random = (machine.random.0, super::mix(machine.random.1, node.label.stream));
        let mut inner =
            Machine { remote: machine.remote.as_deref_mut(), random, depth: machine.depth + 1, ..*machine };
        let results =
            evaluate(&node.op, &facts, &node.wanted_outputs(), &mut inner).at(|| node.op.to_string())?;
        node.output_values()
            .zip(results.into_iter().flatten())
            .for_each(|(id, tensor)| tensors[id] = Some(tensor));
    }
    let mut outputs = graph.output_ids().iter().map(|&id| tensors[id].clone());
    Ok(wanted.iter().map(|&wanted| if wanted { outputs.next().flatten() } else { None }).collect())
}
