//! What must hold of any ONNX model: it is refused cleanly, or else planned and run.

use std::time::Duration;

use opweave::format::onnx::proto::{Message, ModelProto};
use opweave::format::onnx::{from_bytes, to_bytes};
use opweave::ir::Extent;
use opweave::prelude::*;
use opweave::{Limits, Opt, Options, Parameter, Profile, RunOptions, Session};
use opweave_ops as _;

use super::parsers::accepted;

/// Small, so that an execution is quick and a size that escapes its limit is noticed.
fn limits() -> Limits {
    let mut limits = Limits::default();
    (limits.tensor_bytes, limits.decompressed_bytes, limits.folding_work) = (1 << 20, 1 << 20, 1 << 22);
    (limits.function_nodes, limits.nodes) = (2000, 5000);
    limits
}

/// Returns whether the model ran. The bits of its `model_version`, which means nothing else, choose how.
pub fn model(bytes: &[u8]) -> bool {
    let choices = ModelProto::decode(bytes).map_or(0, |model| model.model_version);
    let stop = RunOptions::default().deadline(Duration::from_secs(1));
    accepted(limits().scope(|| stop.scope(|| run(bytes, |bit| choices >> bit & 1 == 1)))).is_some()
}

fn run(bytes: &[u8], chosen: impl Fn(u32) -> bool) -> Result<()> {
    let graph = from_bytes(bytes.to_vec())?;
    if chosen(0) {
        accepted(to_bytes(&graph).and_then(from_bytes));
    }
    let mut options = Options::default().threads(1 + usize::from(chosen(1)));
    options = options.opt(if chosen(2) { Opt::None } else { Opt::Full });
    if chosen(3) {
        options = options.device(Profile::ipu_mk2());
    }
    if chosen(4) {
        options = options.memory(2048);
    }
    let session = Session::with_options(graph, options)?;
    // An input that is left to its default is a constant, and what reads it is folded.
    let is_fed =
        |(index, input): &(usize, &Parameter)| input.default.is_none() || !chosen(5 + *index as u32 % 4);
    let fed = session.inputs().iter().enumerate().filter(is_fed);
    let inputs = fed.map(|(_, input)| Ok((&*input.name, value(input)?))).collect::<Result<Vec<_>>>()?;
    let inputs = || inputs.iter().map(|(name, tensor)| (*name, tensor));
    if chosen(9) {
        accepted(session.plan(inputs())).inspect(|plan| _ = (plan.to_string(), plan.estimated_seconds()));
    }
    session.run(inputs()).map(drop)
}

fn value(input: &Parameter) -> Result<Tensor> {
    let size = |extent: &Extent| if let Extent::Fixed(size) = extent { *size } else { 2 };
    let shape: Shape = input.declared.shape.iter().flatten().map(size).collect();
    let info = TensorInfo::new(input.declared.dtype.unwrap_or(DataType::F32), shape);
    match &input.default {
        Some(default) => default.to_tensor(),
        None if info.dtype() == DataType::Sequence => Ok(Tensor::sequence(vec![[1.0_f32, 2.0].into(); 2])),
        None => Tensor::zeros(info),
    }
}
