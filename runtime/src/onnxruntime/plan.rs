//! What a node works out once for a set of input shapes and `Known` values.

use super::ffi::Call;
use crate::Result;
use crate::ir::blockwise::{Blockwise, Builder};
use crate::ir::{
    Facts, Form, Inferred, Layouts, Operator, PortKind, Signature, infer_declared, scratch_infos, view,
};
use crate::tensor::{DataType, Layout, Tensor, TensorInfo};

pub(super) struct Plan {
    pub inputs: Vec<Option<Input>>,
    /// The outputs that onnxruntime allocates before the op runs.
    pub outputs: Vec<Option<TensorInfo>>,
    pub inferred: Inferred,
    pub signature: Signature,
    pub code: Code,
}

pub(super) struct Input {
    pub info: TensorInfo,
    pub layout: Layout,
    known: Option<Tensor>,
}

pub(super) enum Code {
    /// With the scratch tensors.
    Kernel(Vec<TensorInfo>),
    /// The second program is for an output that lies over the first input.
    Elementwise(Box<[Blockwise; 2]>),
    View(Layouts),
    /// Strings and host values are not plain memory, so they are copied in and out.
    Copying,
}

impl Plan {
    pub(super) fn new(op: &Operator, call: &Call<'_>, wanted: &[bool], threads: usize) -> Result<Self> {
        let definition = op.definition();
        let input = |(index, info): (usize, Option<&TensorInfo>)| {
            let Some(info) = info else { return Ok(None) };
            let known =
                if definition.input_kind(index) == PortKind::Known { call.copy(index)? } else { None };
            Ok(Some(Input { info: info.clone(), layout: Layout::contiguous(info.shape()), known }))
        };
        let inputs = call.infos().enumerate().map(input).collect::<Result<Vec<_>>>()?;
        let facts: Vec<_> = inputs.iter().map(|input| input.as_ref().map(Input::facts)).collect();
        let inferred = infer_declared(op, &facts, wanted)?;
        let signature = inferred.signature.clone().expect("every shape and known value was given");
        let outputs: Vec<_> = inferred.outputs.iter().map(|output| output.as_ref()?.info.clone()).collect();

        let mut ports = definition.inputs.iter().chain(definition.outputs);
        let mut types =
            facts.iter().flatten().copied().chain(inferred.outputs.iter().flatten().map(|o| o.facts()));
        let is_on_host = ports.any(|port| matches!(port.kind, PortKind::Host | PortKind::HostOut))
            || types.any(|facts| facts.dtype == Some(DataType::String));
        let code = match (definition.form, inputs.first(), outputs.first()) {
            _ if is_on_host => Code::Copying,
            (Form::View, Some(Some(input)), _) => {
                Code::View(view::layouts(op, &signature, &facts, wanted.len(), &input.layout)?)
            }
            (Form::Elementwise, _, Some(Some(output))) => {
                let program = |over_first| blockwise(op, &signature, &inputs, output, over_first);
                Code::Elementwise(Box::new([program(false)?, program(true)?]))
            }
            _ => Code::Kernel(scratch_infos(op, &signature, threads).collect()),
        };
        Ok(Self { inputs, outputs, inferred, signature, code })
    }

    pub(super) fn fits(&self, call: &Call<'_>) -> bool {
        let fits = |(index, (input, info)): (usize, (&Option<Input>, _))| {
            let known = input.as_ref().and_then(|input| input.known.as_ref());
            input.as_ref().map(|input| &input.info) == info
                && known.is_none_or(|known| call.holds(index, known))
        };
        self.inputs.iter().zip(call.infos()).enumerate().all(fits)
    }
}

impl Input {
    fn facts(&self) -> Facts<'_> {
        Facts { dtype: Some(self.info.dtype()), info: Some(&self.info), data: self.known.as_ref() }
    }
}

fn blockwise(
    op: &Operator,
    signature: &Signature,
    inputs: &[Option<Input>],
    output: &TensorInfo,
    over_first: bool,
) -> Result<Blockwise> {
    let mut builder = Builder::new(output.shape());
    let load = |(index, input): (usize, &Option<Input>)| match input {
        Some(input) if over_first && index == 0 => Ok(Some(builder.input_under(input.info.dtype(), 0))),
        Some(input) => builder.input(input.info.dtype(), &input.layout).map(Some),
        None => Ok(None),
    };
    let operands = inputs.iter().enumerate().map(load).collect::<Result<Vec<_>>>()?;
    let result = builder.apply(op, &signature.types, &operands, output.dtype());
    Ok(builder.finish(&[result]))
}
