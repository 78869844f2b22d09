//! What export needs to know of the standard, and the hooks and builders that several ops' conversions share.
//!
//! A conversion runs on open shapes, and may build only ops that a model can name. So it cannot use most of
//! `compose`.

use opweave::format::onnx::{NEWEST_OPSET, Schemas};
use opweave::ir::{Attributes, Op, Registry};
use opweave::prelude::*;

use crate::compose::math::scalar_like;
use crate::{Cast, CastLike, ONNX, Reshape};

opweave::inventory::submit!(Schemas::new(ONNX, include_str!("standard.txt")));
opweave::inventory::submit!(Schemas::new("ai.onnx.ml", include_str!("ml.txt")));

/// The `opsets` of an op whose forms differ only in the types, operands and attributes that they have.
pub(crate) fn unchanged<O>(_: &O, _: &Graph, _: &Exported) -> Result<Opsets> {
    Ok(Opsets::All)
}

/// The `opsets` of a pool. Before opset 22, `ceil_mode` keeps a last window that starts in the padding.
pub(crate) fn pool_opsets(op: &impl Op, _: &Graph, _: &Exported) -> Result<Opsets> {
    let attributes = op.attributes();
    if !attributes.read_or("ceil_mode", || false)? {
        return Ok(Opsets::Own);
    }
    let list = |name| attributes.read_or(name, Vec::<usize>::new);
    let sizes = list("kernel_shape")?;
    let strides = list("strides")?;
    let dilations = list("dilations")?;
    let pads = list("pads")?;
    for (axis, size) in sizes.iter().enumerate() {
        let reach = size.saturating_sub(1).saturating_mul(*dilations.get(axis).unwrap_or(&1));
        let padding = pads.get(sizes.len() + axis).unwrap_or(&0);
        if strides.get(axis).unwrap_or(&1).saturating_add(*padding) > reach.saturating_add(1) {
            return Ok(Opsets::since(22));
        }
    }
    Ok(Opsets::Own)
}

/// The `convert` of a recurrent op. Opset 7 dropped `output_sequence`, which changes no result.
pub(crate) fn without_output_sequence(op: &impl Op, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    const DROPPED: &str = "output_sequence";
    let given = op.attributes();
    ensure!(given.read_or(DROPPED, || false)?, Unsupported: "it has no other form");
    let mut attributes = Attributes::new();
    for (name, value) in given.iter().filter(|(name, _)| *name != DROPPED) {
        attributes.set(name.to_owned(), value.clone());
    }
    reapply(g, (op.definition().create)(&attributes)?, node)
}

/// The newest op of the same name.
pub(crate) fn present_form(old: &impl Op, attributes: &Attributes) -> Result<Operator> {
    Registry::global()?.find(ONNX, old.definition().name, NEWEST_OPSET)?.create(attributes)
}

/// Applies another op to a node's inputs, for the same outputs.
pub(crate) fn reapply(g: &mut Graph, op: impl Into<Operator>, node: &Exported) -> Result<Vec<Value>> {
    Ok(g.apply(op, node.inputs(), node.output_count())?.into_vec())
}

/// `x` as another type, through `Cast`.
pub(crate) fn cast_to(g: &mut Graph, x: Value, to: DataType) -> Result<Value> {
    if g.dtype(x).ok() == Some(to) {
        return Ok(x);
    }
    Cast::to(to).apply(g, x)
}

/// A scalar of the type of `like`, which need not be known.
pub(crate) fn number_like(g: &mut Graph, like: Value, number: f64) -> Result<Value> {
    if g.dtype(like).is_ok() {
        return scalar_like(g, like, number);
    }
    let number = g.scalar(number).erase();
    CastLike::default().apply(g, number, like)
}

/// The elements of `x` in the shape of `like`.
pub(crate) fn reshape_like(g: &mut Graph, x: Value, like: Value) -> Result<Value> {
    let shape = crate::Shape::default().apply(g, like)?;
    // It takes a later opset to say that a 0 is a size.
    let allowzero = g.info(like).map_or(true, TensorInfo::is_empty);
    Reshape { allowzero }.apply(g, x, shape)
}
