//! How gathers and scatters move between opsets.

use opweave::ir::Op;
use opweave::prelude::*;

use super::Reduction;
use crate::export::cast_to;

pub(super) fn scatter_opsets(op: &impl Op, _: &Graph, _: &Exported) -> Result<Opsets> {
    Ok(match op.attributes().read("reduction")? {
        Reduction::None | Reduction::Add | Reduction::Mul => Opsets::Own,
        Reduction::Max | Reduction::Min => Opsets::since(18),
        Reduction::Mean => Opsets::since(29),
    })
}

/// Casts the indices to `i64`, which is all that the older versions take.
pub(super) fn with_wide_indices(
    op: &(impl Op + Clone),
    g: &mut Graph,
    node: &Exported,
) -> Result<Vec<Value>> {
    let indices = node.input("indices")?;
    ensure!(g.dtype(indices)? == DataType::I32, Unsupported: "it has no other form");
    let mut inputs = node.inputs().to_vec();
    inputs[1] = Some(cast_to(g, indices, DataType::I64)?);
    Ok(g.apply(op.clone(), &inputs, 1)?.into_vec())
}
