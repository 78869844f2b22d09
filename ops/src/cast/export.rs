//! How casts and quantisation move between opsets.

use opweave::ir::Op;
use opweave::prelude::*;

use super::Cast;
use crate::export::{cast_to, number_like};
use crate::{IsInf, Where};

/// The forms of `Cast` and `CastLike` differ only in what infinity saturates to in a type without negative zero.
pub(super) fn cast_opsets(op: &impl Op, g: &Graph, node: &Exported) -> Result<Opsets> {
    let may_differ = matches!(target(op, g, node), Ok(DataType::F8E4M3Fnuz | DataType::F8E5M2Fnuz) | Err(_));
    Ok(if may_differ && op.attributes().read("saturate")? { Opsets::Own } else { Opsets::All })
}

/// Turns infinity into NaN, as the old forms do, before the new one can saturate it.
pub(super) fn convert_old_cast(op: &impl Op, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    ensure!(cast_opsets(op, g, node)? == Opsets::Own, Unsupported: "it has no other form");
    let to = target(op, g, node)?;
    let x = node.input("x")?;
    let is_double = g.dtype(x).ok() == Some(DataType::F64);
    let wide = cast_to(g, x, if is_double { DataType::F64 } else { DataType::F32 })?;
    let is_infinite = IsInf::default().apply(g, wide)?;
    let nan = number_like(g, wide, f64::NAN)?;
    let finite = Where.apply(g, is_infinite, nan, wide)?;
    Ok(vec![Cast::to(to).apply(g, finite)?])
}

fn target(op: &impl Op, g: &Graph, node: &Exported) -> Result<DataType> {
    match node.inputs().get(1) {
        Some(&Some(like)) => g.dtype(like),
        _ => op.attributes().read("to"),
    }
}

/// A scale for each slice of an axis came with opset 13.
pub(super) fn quantize_opsets<O>(_: &O, g: &Graph, node: &Exported) -> Result<Opsets> {
    let is_single = g.info(node.input("scale")?).is_ok_and(|scale| scale.len() == 1);
    Ok(if is_single || node.known_rank("scale")? == Some(0) { Opsets::Own } else { Opsets::since(13) })
}
