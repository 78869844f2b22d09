//! Enforces a definition on a node, and works out as much of its outputs as its inputs allow.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::declaration::backward::position;
use super::declaration::contract::Bindings;
use super::recorded::VaryingSignature;
use super::rowwise::RowProgram;
use super::{
    Effects, Facts, Form, OpDefinition, Operator, PortKind, PortType, ReductionKind, RowRule, check,
    composite, view,
};
use crate::error::guard;
use crate::limits::check_rank;
use crate::replica::CommGroup;
use crate::tensor::{DataType, Element, Layout, Shape, Tensor, TensorInfo, broadcast_shapes};
use crate::{Result, ensure, error};

/// Hooks copy a `Known` input freely, and quote it in their errors.
const MAX_KNOWN: usize = 1 << 22;

/// What a call of an op needs beyond its operands.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Signature {
    /// The data type of each type parameter, with strings as `U64`.
    pub types: SmallVec<[DataType; 8]>,
    pub dims: SmallVec<[usize; 2]>,
    /// For `ThreadScratch`, one thread's part.
    pub scratch: Vec<TensorInfo>,
    /// The upper bound of each output, if any is a `DynOut`.
    pub bounds: Vec<Option<Shape>>,
    pub flops: Option<u64>,
    /// The elements of the tensor that its sharded inputs are part of.
    pub whole_len: Option<usize>,
    pub row_rule: Option<RowRule>,
    /// Whether its results are computed by each run, even from constants.
    pub is_transient: bool,
    /// The axis along which its one output is its inputs, end to end.
    pub joins_along: Option<usize>,
    /// For a fused region that runs a few rows at a time, how it does.
    pub row_program: Option<Arc<RowProgram>>,
    /// Set if its dims, scratch or flops differ within the family of shapes that is being compiled for.
    pub varying: Option<Arc<VaryingSignature>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct OutputFacts {
    pub dtype: Option<DataType>,
    pub info: Option<TensorInfo>,
}

impl OutputFacts {
    pub(crate) fn facts(&self) -> Facts<'_> {
        Facts { dtype: self.dtype, info: self.info.as_ref(), data: None }
    }
}

impl From<Facts<'_>> for OutputFacts {
    fn from(facts: Facts<'_>) -> Self {
        Self { dtype: facts.dtype, info: facts.info.cloned() }
    }
}

#[derive(Clone)]
pub(crate) struct Inferred {
    /// `None` for an output that is not wanted.
    pub outputs: SmallVec<[Option<OutputFacts>; 1]>,
    /// `None` if an input's shape or a `Known` value is still unknown.
    pub signature: Option<Signature>,
    pub effects: Effects,
}

/// Checks a node. `depth` counts the composites that it is nested in.
pub(crate) fn infer(
    op: &Operator,
    inputs: &[Option<Facts<'_>>],
    wanted: &[bool],
    depth: u32,
) -> Result<Inferred> {
    let mut inferred = infer_declared(op, inputs, wanted)?;
    if let (Form::Composite, Some(signature)) = (op.definition().form, &inferred.signature) {
        let body = composite::build(op, signature, inputs, wanted, depth)?;
        inferred.effects = Effects::of_graph(&body);
        for (slot, &output) in inferred.outputs.iter_mut().flatten().zip(body.output_ids()) {
            let found = OutputFacts::from(body[output].facts());
            *slot = OutputFacts { dtype: found.dtype.or(slot.dtype), info: found.info.or(slot.info.take()) };
        }
    }
    Ok(inferred)
}

/// As [`infer`], but does not look inside a composite.
pub(crate) fn infer_declared(
    op: &Operator,
    inputs: &[Option<Facts<'_>>],
    wanted: &[bool],
) -> Result<Inferred> {
    guard(|| {
        let definition = op.definition();
        check::arity(op, inputs, wanted)?;
        let types = check::types(op, inputs)?;
        let outputs = (0..wanted.len())
            .map(|index| wanted[index].then(|| declared_type(definition, index, &types, inputs)));
        let outputs = outputs.map(|dtype| dtype.map(|dtype| OutputFacts { dtype, info: None })).collect();
        let mut inferred = Inferred { outputs, signature: None, effects: Effects::of_op(op) };

        let is_ready = |(index, input): (usize, &Option<Facts<'_>>)| {
            let needs_data = definition.input_kind(index) == PortKind::Known;
            input.is_none_or(|facts| facts.info.is_some() && (facts.data.is_some() || !needs_data))
        };
        if inputs.iter().enumerate().all(is_ready) {
            let types = types.iter().flatten().copied().collect();
            inferred.signature = resolve(op, types, inputs, &mut inferred.outputs)?;
        }
        Ok(inferred)
    })
}

fn declared_type(
    definition: &OpDefinition,
    output: usize,
    types: &[Option<DataType>],
    inputs: &[Option<Facts<'_>>],
) -> Option<DataType> {
    let port = definition.output(output)?;
    match port.ty {
        PortType::Parameter(index) => types.get(index).copied().flatten(),
        PortType::Accumulator(index) => types.get(index).copied().flatten().map(DataType::accumulator),
        PortType::Fixed(dtype) => Some(dtype),
        // Only `infer` or the body can tell, and neither runs before the shapes are known.
        PortType::Any if definition.form != Form::View => None,
        PortType::Any => inputs.first().copied().flatten()?.dtype,
    }
}

/// Computes the outputs of a node whose inputs are all known, unless they depend on the number of replicas.
fn resolve(
    op: &Operator,
    types: SmallVec<[DataType; 8]>,
    inputs: &[Option<Facts<'_>>],
    outputs: &mut [Option<OutputFacts>],
) -> Result<Option<Signature>> {
    let definition = op.definition();
    let infos: SmallVec<[_; 4]> = inputs.iter().map(|input| input.and_then(|facts| facts.info)).collect();
    for (index, info) in
        infos.iter().enumerate().filter(|&(index, _)| definition.input_kind(index) == PortKind::Known)
    {
        let len = info.map_or(0, TensorInfo::len);
        ensure!(len <= MAX_KNOWN, Limit: "input {index} decides a shape, so it can have {MAX_KNOWN} elements, but it has {len}");
    }
    let sharded = super::sharding::check(definition, &infos)?;
    let bindings = Bindings::solve(&**op, &infos)?;
    let interned = |&dtype: &DataType| if dtype == DataType::String { DataType::U64 } else { dtype };
    let dims = definition.dims.iter().map(|name| bindings.dim(name)).collect();
    let mut signature =
        Signature { types: types.iter().map(interned).collect(), dims, ..Signature::default() };

    let mut cx = Infer::reading(definition, inputs);
    let first_erased = |(index, info): (usize, &Option<&TensorInfo>)| {
        info.filter(|_| definition.input(index).is_some_and(|port| port.ty == PortType::Any))
            .map(|info| info.dtype())
    };
    let erased = infos.iter().enumerate().find_map(first_erased).filter(|_| definition.form == Form::Kernel);
    for (index, output) in outputs.iter().enumerate() {
        let port = definition.output(index).filter(|_| output.is_some());
        let shape = port.and_then(|port| port.shape).map(|contract| bindings.shape(contract)).transpose()?;
        let erased = erased.filter(|_| port.is_some_and(|port| port.kind != PortKind::HostOut));
        cx.outputs.push(Draft {
            dtype: output.as_ref().and_then(|facts| facts.dtype).or(erased),
            shape,
            meta: None,
        });
    }
    for port in definition.scratch {
        let dtype = match port.ty {
            PortType::Parameter(index) => signature.types[index],
            PortType::Accumulator(index) => signature.types[index].accumulator(),
            PortType::Fixed(dtype) => dtype,
            PortType::Any => DataType::U8,
        };
        let shape = port.shape.map(|contract| bindings.shape(contract)).transpose()?;
        cx.scratch.push(Draft { dtype: Some(dtype), shape, meta: None });
    }
    cx.apply_form(op, &signature, &infos)?;
    op.infer(&mut cx)?;
    if cx.awaits_replicas {
        outputs
            .iter_mut()
            .zip(cx.outputs)
            .for_each(|(output, draft)| output.iter_mut().for_each(|output| output.dtype = draft.dtype));
        return Ok(None);
    }
    for (set, shard) in &sharded {
        for (index, draft) in cx.outputs.iter_mut().enumerate() {
            let is_alike = definition.output(index).is_some_and(|port| port.sharded == Some(set));
            if is_alike && draft.shape.as_deref() == Some(shard.shape()) {
                draft.meta = shard.meta_shape().map(Shape::from);
            }
        }
    }
    signature.whole_len = super::sharding::whole_len(&sharded);

    signature.row_rule = cx.row_rule;
    (signature.is_transient, signature.joins_along) = (cx.is_transient, cx.joins_along);
    signature.flops = cx.flops.or_else(|| op.flops(&signature.dims));
    for (port, draft) in definition.scratch.iter().zip(cx.scratch) {
        signature.scratch.push(draft.finish(port.name)?.ok_or_else(|| unset(port.name))?);
    }
    for (index, (output, draft)) in outputs.iter_mut().zip(cx.outputs).enumerate() {
        let (Some(output), Some(port)) = (output, definition.output(index)) else { continue };
        output.dtype = draft.dtype;
        match port.kind {
            PortKind::HostOut => {}
            PortKind::DynOut => {
                signature.bounds.resize(index, None);
                signature.bounds.push(draft.shape);
            }
            _ => {
                output.info = draft.finish(port.name)?;
                let may_vary = matches!(definition.form, Form::Composite | Form::Intrinsic);
                if output.info.is_none() && !may_vary {
                    return Err(unset(port.name));
                }
            }
        }
    }
    check::inplace_outputs(op, &infos, outputs)?;
    Ok(Some(signature))
}

fn unset(port: &str) -> crate::Error {
    error!(Shape: "the type or shape of `{port}` was never set")
        .with_help("give it a `#[shape]`, or set it in `infer`")
}

#[derive(Default)]
struct Draft {
    dtype: Option<DataType>,
    shape: Option<Shape>,
    meta: Option<Shape>,
}

impl Draft {
    fn of(info: &TensorInfo) -> Self {
        Self {
            dtype: Some(info.dtype()),
            shape: Some(info.shape().into()),
            meta: info.meta_shape().map(Shape::from),
        }
    }

    fn finish(self, port: &str) -> Result<Option<TensorInfo>> {
        let (Some(dtype), Some(shape)) = (self.dtype, self.shape) else { return Ok(None) };
        let mut info = TensorInfo::new(dtype, shape);
        if let Some(meta) = self.meta {
            info = info.with_meta_shape(meta);
        }
        let sized = if dtype.size().is_some() {
            info.bytes()
        } else {
            TensorInfo::new(DataType::U64, info.shape()).bytes()
        };
        sized.and_then(|_| check_rank(info.rank())).map_err(|error| error.at(format_args!("`{port}`")))?;
        Ok(Some(info))
    }
}

/// What an `infer` hook reads and sets. Parameters are named as in the op's function.
pub struct Infer<'a> {
    definition: &'static OpDefinition,
    inputs: &'a [Option<Facts<'a>>],
    outputs: SmallVec<[Draft; 2]>,
    scratch: Vec<Draft>,
    flops: Option<u64>,
    row_rule: Option<RowRule>,
    is_transient: bool,
    joins_along: Option<usize>,
    awaits_replicas: bool,
}

impl<'a> Infer<'a> {
    /// A context that only reads.
    pub(crate) fn reading(definition: &'static OpDefinition, inputs: &'a [Option<Facts<'a>>]) -> Self {
        Self {
            definition,
            inputs,
            outputs: SmallVec::new(),
            scratch: Vec::new(),
            flops: None,
            row_rule: None,
            is_transient: false,
            joins_along: None,
            awaits_replicas: false,
        }
    }

    /// Sets what follows from the op's form.
    fn apply_form(
        &mut self,
        op: &Operator,
        signature: &Signature,
        infos: &[Option<&TensorInfo>],
    ) -> Result<()> {
        match self.definition.form {
            Form::Elementwise => {
                let (mut shape, mut meta) = (Shape::default(), None);
                for info in infos.iter().flatten() {
                    if *shape != *info.shape() {
                        shape = broadcast_shapes(&shape, info.shape())?;
                    }
                    let agree = meta.zip(info.meta_shape()).is_none_or(|(one, other)| one == other);
                    ensure!(agree, Shape: "the inputs are shards of tensors of different shapes");
                    meta = meta.or(info.meta_shape());
                }
                self.outputs[0] =
                    Draft { dtype: self.outputs[0].dtype, shape: Some(shape), meta: meta.map(Shape::from) };
            }
            Form::View => {
                let input =
                    infos.first().copied().flatten().ok_or_else(|| error!(Graph: "a view needs an input"))?;
                let layouts = view::layouts(
                    op,
                    signature,
                    self.inputs,
                    self.outputs.len(),
                    &Layout::contiguous(input.shape()),
                )?;
                for (draft, layout) in self.outputs.iter_mut().zip(layouts) {
                    *draft = if layout.shape() == input.shape() {
                        Draft::of(input)
                    } else {
                        Draft { shape: Some(layout.shape().into()), dtype: draft.dtype, meta: None }
                    };
                }
            }
            _ => {
                for pair in self.definition.inplace {
                    if let (Some(Some(info)), Some(draft)) =
                        (infos.get(pair.input), self.outputs.get_mut(pair.output))
                    {
                        *draft = Draft::of(info);
                    }
                }
            }
        }
        Ok(())
    }

    fn facts(&self, name: &str) -> Result<Option<Facts<'a>>> {
        Ok(self.inputs.get(position(self.definition.inputs, name)?).copied().flatten())
    }

    /// The type and shape of an optional input.
    pub fn optional(&self, name: &str) -> Result<Option<&'a TensorInfo>> {
        Ok(self.facts(name)?.and_then(|facts| facts.info))
    }

    /// The type and shape of an input.
    pub fn info(&self, name: &str) -> Result<&'a TensorInfo> {
        self.optional(name)?.ok_or_else(|| error!("the input `{name}` is absent"))
    }

    /// The shape of an input.
    pub fn shape(&self, name: &str) -> Result<&'a [usize]> {
        Ok(self.info(name)?.shape())
    }

    /// The types and shapes of a variadic input.
    pub fn variadic(&self, name: &str) -> Result<Vec<&'a TensorInfo>> {
        let first = position(self.definition.inputs, name)?;
        Ok(self.inputs.iter().skip(first).filter_map(|input| input.as_ref()?.info).collect())
    }

    /// The values of an `Option<Known>` input.
    pub fn optional_known(&self, name: &str) -> Result<Option<&'a Tensor>> {
        if self.definition.input_kind(position(self.definition.inputs, name)?) != PortKind::Known {
            return Err(
                error!("`infer` cannot read the values of `{name}`").with_help("declare it as `Known`")
            );
        }
        self.facts(name)?.and_then(|facts| facts.data).map(Tensor::loaded).transpose()
    }

    /// The values of a `Known` input, as a tensor of any type.
    pub fn known_tensor(&self, name: &str) -> Result<&'a Tensor> {
        self.optional_known(name)?.ok_or_else(|| error!("the input `{name}` is absent"))
    }

    /// The values of a `Known` input.
    pub fn known<T: Element>(&self, name: &str) -> Result<&'a [T]> {
        self.known_tensor(name)?.data()
    }

    /// The members of each group of a `CommGroup` attribute. For all the replicas it is `None` until a session
    /// knows their number: return then, and the hook is called again.
    pub fn group_size(&mut self, group: CommGroup) -> Option<usize> {
        self.awaits_replicas |= group.size().is_none();
        // A group of none is refused with the other impossible ones.
        group.size().map(|size| size.max(1))
    }

    /// How many outputs the node has.
    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    /// The drafts from the named output or scratch tensor on; none if it is an omitted optional output.
    fn drafts(&mut self, name: &str) -> Result<&mut [Draft]> {
        match self.definition.scratch.iter().position(|port| port.name == name) {
            Some(index) => Ok(&mut self.scratch[index..]),
            None => {
                Ok(self.outputs.get_mut(position(self.definition.all_outputs(), name)?..).unwrap_or_default())
            }
        }
    }

    /// Sets the shape of an output or a scratch tensor; for a `DynOut`, its upper bound.
    pub fn set_shape(&mut self, name: &str, shape: impl Into<Shape>) -> Result<()> {
        if let Some(draft) = self.drafts(name)?.first_mut() {
            draft.shape = Some(shape.into());
        }
        Ok(())
    }

    /// Sets the data type of an `Out<Any>` or a `DynOut<Any>`.
    pub fn set_dtype(&mut self, name: &str, dtype: DataType) -> Result<()> {
        self.drafts(name)?.iter_mut().take(1).for_each(|draft| draft.dtype = Some(dtype));
        Ok(())
    }

    /// Sets the type and shape of an output or a scratch tensor.
    pub fn set_info(&mut self, name: &str, info: TensorInfo) -> Result<()> {
        self.set_variadic(name, [info])
    }

    /// Sets the types and shapes of a variadic output.
    pub fn set_variadic(&mut self, name: &str, infos: impl IntoIterator<Item = TensorInfo>) -> Result<()> {
        self.drafts(name)?.iter_mut().zip(infos).for_each(|(draft, info)| *draft = Draft::of(&info));
        Ok(())
    }

    /// Sets the floating-point operations in one call, where `flops = …` cannot say them.
    pub fn set_flops(&mut self, flops: u64) {
        self.flops = Some(flops);
    }

    /// Says that the results are to be computed by each run even if the inputs are constants, since keeping them would
    /// undo what the op saves.
    pub fn set_transient(&mut self) {
        self.is_transient = true;
    }

    /// Says that the one output is the inputs, end to end along an axis. If the first is a cache that is fed back from run
    /// to run, it then grows in place.
    pub fn set_joined(&mut self, axis: usize) {
        self.joins_along = Some(axis);
    }

    /// Says that the kernel gives the same on any slice along its first `axes` axes, so that it can join a fused
    /// region of rows. Those axes lead every output and scratch tensor, and the named inputs. It is the header's
    /// `independent`, for axes that an attribute chooses.
    pub fn set_independent(&mut self, axes: usize, inputs: &[&str]) -> Result<()> {
        let mut ports = 0;
        for name in inputs {
            let bit = 1_u32.checked_shl(position(self.definition.inputs, name)? as u32);
            ports |=
                bit.ok_or_else(|| error!(Limit: "only the first 32 inputs can have independent axes"))?;
        }
        self.row_rule = Some(RowRule::Independent { axes, ports });
        Ok(())
    }

    /// Says that the kernel's one output is its one input reduced over these axes, which may stay with length 1. It
    /// then fuses with the ops around it, however long its rows are. The form `reduction` says this by itself.
    pub fn set_reduction(&mut self, kind: ReductionKind, axes: Range<usize>) {
        self.row_rule = Some(RowRule::Reduces { kind, start: axes.start, end: axes.end });
    }

    /// What is known of each input, for an intrinsic to infer through its subgraphs.
    pub(crate) fn input_facts(&self) -> &'a [Option<Facts<'a>>] {
        self.inputs
    }

    pub(crate) fn set_output_facts(&mut self, outputs: impl IntoIterator<Item = OutputFacts>) {
        for (draft, facts) in self.outputs.iter_mut().zip(outputs) {
            *draft = facts.info.as_ref().map_or(Draft { dtype: facts.dtype, ..Draft::default() }, Draft::of);
        }
    }
}
