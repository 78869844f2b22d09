//! Ops that make, copy or overwrite a tensor.

use super::OPWEAVE_DOMAIN;
use crate::ir::GRAPHCORE_DOMAIN;
use crate::prelude::*;
use crate::tensor::copy_strided;

/// A new tensor of zeros, usually to give a load its type and shape.
#[op(domain = GRAPHCORE_DOMAIN, infer = init_info, grad = none, samples = init_samples)]
pub fn init(
    #[attr] shape: &[usize],
    #[attr] data_type: DataType,
    /// PopART's choice between no contents (0) and zeros (1). Zeros satisfy both.
    #[attr]
    init_type: Option<i64>,
    /// PopART's kind of tensor; here it is always an activation.
    #[attr]
    tensor_type: Option<i64>,
    /// The axis that counts samples, if one does.
    #[attr]
    batch_axis: Option<i64>,
    /// The shape of the whole, if it is a shard.
    #[attr]
    meta_shape: Option<&[usize]>,
    mut output: Out<Any>,
) {
    let _ = (shape, data_type, init_type, tensor_type, batch_axis, meta_shape);
    output.bytes_mut().fill(0);
}

impl Init {
    /// The op that makes a tensor of this type and shape.
    pub fn like(info: &TensorInfo) -> Self {
        Self {
            shape: info.shape().to_vec(),
            data_type: info.dtype(),
            init_type: None,
            tensor_type: None,
            batch_axis: None,
            meta_shape: info.meta_shape().map(<[usize]>::to_vec),
        }
    }
}

fn init_info(op: &Init, infer: &mut Infer) -> Result<()> {
    let info = TensorInfo::new(op.data_type, &op.shape[..])
        .with_meta_shape(op.meta_shape.as_deref().unwrap_or_default());
    info.bytes()?;
    infer.set_info("output", info)
}

fn init_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(Init::like(&TensorInfo::new(DataType::F32, [2, 3])))])
}

/// A copy in memory of its own, which later changes to the original do not reach.
#[op(domain = OPWEAVE_DOMAIN, infer = same_info, grad = duplicate_gradient, opsets = never, convert = duplicated)]
pub fn duplicate(#[sharded] x: Strided<Any>, #[sharded] mut output: Out<Any>) {
    let element_size = output.element_size();
    copy_strided(output.bytes_mut(), x.bytes(), x.layout(), element_size);
}

/// A copy on the node's own device of a tensor that lives on another. Placement inserts these.
#[op(domain = OPWEAVE_DOMAIN, private, infer = same_info)]
pub(crate) fn device_copy(#[sharded] x: Strided<Any>, #[attr] from: u32, #[sharded] output: Out<Any>) {
    let _ = from;
    duplicate(x, output);
}

fn same_info<O>(_: &O, infer: &mut Infer) -> Result<()> {
    infer.set_info("output", infer.info("x")?.clone())
}

fn duplicate_gradient(_: &Duplicate, _: &mut Graph, backward: &mut Backward) -> Result<()> {
    backward.set("x", backward.gradient("output")?)
}

/// Replaces `target` by `source`. `AssignInplace` is how a variable, or a view of one, is set.
#[op(domain = OPWEAVE_DOMAIN, infer = same_type, opsets = never, convert = assigned)]
pub fn assign(
    #[shape(..all)]
    #[sharded]
    mut target: Overwrite<Any>,
    #[shape(..all)]
    #[sharded]
    source: Strided<Any>,
) {
    let element_size = target.element_size();
    copy_strided(target.bytes_mut(), source.bytes(), source.layout(), element_size);
}

fn same_type(_: &Assign, infer: &mut Infer) -> Result<()> {
    let (target, source) = (infer.info("target")?.dtype(), infer.info("source")?.dtype());
    ensure!(target == source, Type: "`target` is {target}, but `source` is {source}");
    Ok(())
}

/// No node of a model changes its input, so a model needs no copies.
fn never<O>(_: &O, _: &Graph, _: &Exported) -> Result<Opsets> {
    Ok(Opsets::Never)
}

fn duplicated(_: &Duplicate, _: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    Ok(vec![node.input("x")?])
}

fn assigned(_: &Assign, _: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    Ok(vec![node.input("source")?])
}
