//! How the reductions and the softmax's family move between opsets.

use opweave::ir::{Attributes, Op, Registry};
use opweave::prelude::*;

use crate::Flatten;
use crate::compose::arguments::known_ints;
use crate::export::{present_form, reshape_like};

/// Converts a reduction whose axes are an attribute.
pub(super) fn with_axes_input(old: &impl Op, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    let attributes = old.attributes();
    let axes: Vec<i64> = attributes.read_or("axes", Vec::new)?;
    let mut inputs = vec![Some(node.input("x")?)];
    if !axes.is_empty() {
        inputs.push(Some(g.vector(axes).erase()));
    }
    let keepdims: bool = attributes.read("keepdims")?;
    let op = present_form(old, &Attributes::new().with("keepdims", &keepdims))?;
    Ok(g.apply(op, &inputs, 1)?.into_vec())
}

/// Converts a reduction whose axes are a constant input, for an opset in which they are an attribute.
pub(super) fn with_axes_attribute(op: &impl Op, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    const LAST_SHARED_OPSET: u32 = 12;
    let definition = op.definition();
    let attributes = op.attributes();
    let mut old = Attributes::new().with("keepdims", &attributes.read::<bool>("keepdims")?);
    let axes = node.optional_input("axes")?.map_or(Ok(Vec::new()), |axes| known_ints(g, axes))?;
    if axes.is_empty() {
        ensure!(!attributes.read::<bool>("noop_with_empty_axes")?, Unsupported: "it has no other form");
    } else {
        old = old.with("axes", &axes);
    }
    let old =
        Registry::global()?.find(definition.domain, definition.name, LAST_SHARED_OPSET)?.create(&old)?;
    Ok(g.apply(old, &[Some(node.input("x")?)], 1)?.into_vec())
}

/// Before opset 13 the op treats all the axes from `axis` on as one, which is no different for the last.
pub(super) fn along_last_axis(op: &impl Op, _: &Graph, node: &Exported) -> Result<Opsets> {
    let axis: i64 = op.attributes().read("axis")?;
    let rank = node.known_rank(op.definition().inputs[0].name)?;
    let is_last = axis == -1 || rank.is_some_and(|rank| axis == rank as i64 - 1);
    Ok(if is_last { Opsets::All } else { Opsets::Own })
}

/// Converts the form that treats all the axes from `axis` on as one.
pub(super) fn through_matrix(old: &impl Op, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    let x = node.input("x")?;
    let rows = Flatten { axis: old.attributes().read("axis")? }.apply(g, x)?;
    let op = present_form(old, &Attributes::new())?;
    let y = g.apply(op, &[Some(rows)], 1)?[0];
    Ok(vec![reshape_like(g, y, x)?])
}
