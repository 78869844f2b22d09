//! Enforces which tensors of a node may be shards.
//!
//! An elementwise op works on any piece of a tensor, and a composite or an intrinsic is judged by its body. Any other
//! op takes a shard only at a port that it marks `#[sharded]`.

use crate::ir::{Form, OpDefinition, PortKind};
use crate::tensor::TensorInfo;
use crate::{Result, error};

/// Each set of ports that was given shards, with the info of one.
pub(super) type Sets<'a> = Vec<(&'static str, &'a TensorInfo)>;

pub(super) fn check<'a>(definition: &OpDefinition, inputs: &[Option<&'a TensorInfo>]) -> Result<Sets<'a>> {
    let mut sets = Sets::new();
    if !matches!(definition.form, Form::Kernel | Form::View) {
        return Ok(sets);
    }
    let ports =
        || inputs.iter().enumerate().filter_map(|(index, info)| Some((definition.input(index)?, (*info)?)));
    for (port, info) in ports().filter(|(port, _)| port.kind != PortKind::Meta) {
        let (Some(meta), name) = (info.meta_shape(), port.name) else { continue };
        let Some(set) = port.sharded else {
            return Err(error!(Shape: "`{name}` is a shard of {meta:?}, but the op does not take one there").with_help(
                "gather it with `ReplicatedAllGather`; or, if the op is right on any piece, mark the parameter `#[sharded]`",
            ));
        };
        if let Some((other, _)) =
            ports().find(|(other, held)| other.sharded == Some(set) && held.meta_shape() != Some(meta))
        {
            return Err(error!(Shape: "`{name}` is a shard of {meta:?}, but `{}` is not", other.name)
                .with_help("the op takes these two sharded alike, or both whole"));
        }
        sets.push((set, info));
    }
    Ok(sets)
}

/// The elements of the tensor that the shards are part of, if they agree on that.
pub(super) fn whole_len(sets: &Sets<'_>) -> Option<usize> {
    let mut lens = sets.iter().filter_map(|(_, info)| Some(info.with_shape(info.meta_shape()?).len()));
    lens.next().filter(|&first| lens.all(|len| len == first))
}
