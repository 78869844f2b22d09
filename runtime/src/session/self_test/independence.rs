//! Checks that a kernel gives the same on slices along the axes that it declares independent.

use super::compare::{Likeness, same};
use super::draft::Case;
use super::routes;
use crate::ir::slicings;
use crate::tensor::{Layout, Tensor};
use crate::{Result, error};

/// `whole` has the results of one call.
pub(super) fn check(case: &Case, whole: &[Tensor]) -> Result<()> {
    let definition = case.op.definition();
    if definition.independent.is_empty() {
        return Ok(());
    }
    let mut results = whole.iter();
    let outputs: Vec<_> =
        case.wanted.iter().map(|&is_wanted| is_wanted.then(|| results.next()).flatten().cloned()).collect();
    for slicing in slicings(definition, &shapes(&case.inputs), &shapes(&outputs)) {
        let Some((port, axis)) = slicing.outputs.first().copied() else { continue };
        let len = outputs[port].as_ref().map_or(0, |output| output.shape()[axis]);
        if len < 2 {
            continue;
        }
        for (start, end) in [(0, len / 2), (len / 2, len)] {
            let piece = Case { inputs: slice(&case.inputs, &slicing.inputs, start, end)?, ..case.clone() };
            let wanted: Vec<_> =
                slice(&outputs, &slicing.outputs, start, end)?.into_iter().flatten().collect();
            let name = definition.output(port).map_or("?", |port| port.name);
            routes::alone(&piece)
                .and_then(|found| same(&piece, &found, &wanted, Likeness::Rounded))
                .map_err(|fault| {
                    error!("on {start}..{end} of axis {axis} of `{name}`, {}", fault.message())
                })?;
        }
    }
    Ok(())
}

fn shapes(tensors: &[Option<Tensor>]) -> Vec<Option<&[usize]>> {
    tensors.iter().map(|tensor| tensor.as_ref().map(Tensor::shape)).collect()
}

/// `places` has the number of each tensor that is cut, and that of its axis.
fn slice(
    tensors: &[Option<Tensor>],
    places: &[(usize, usize)],
    start: usize,
    end: usize,
) -> Result<Vec<Option<Tensor>>> {
    let mut tensors = tensors.to_vec();
    for &(index, axis) in places {
        if let Some(tensor) = &mut tensors[index] {
            *tensor =
                tensor.view(&Layout::contiguous(tensor.shape()).slice(axis, start, end - start, 1)?)?;
        }
    }
    Ok(tensors)
}
