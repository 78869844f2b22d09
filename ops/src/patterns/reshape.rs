//! Moves a reshape from between a kernel and the elementwise ops after it, so that those become its epilogue.

use opweave::ir::Form;
use opweave::prelude::*;

use super::SINK;
use super::layout::{keeps_order, reapply, trimmed, view_chain, viewed};
use crate::Transpose;
use crate::compose::shape::reshape;

/// How many ops back the kernel may be.
const LONGEST_TAIL: usize = 16;

#[pattern(y @ op @ elementwise(operands @ ..), priority = SINK)]
fn reshape_after_elementwise(
    g: &mut Graph,
    y: Value,
    op: &Operator,
    operands: &[Value],
) -> Result<Option<Value>> {
    let len = g.info(y)?.len();
    let is_open = |x: Value| g.is_read_once(x) && ends_tail(g, x, len);
    let is_reshape = |x: Value, source| {
        g.writer(x).is_some_and(|node| node.op().downcast::<Transpose>().is_none())
            && keeps_order(g, &[x, source])
    };
    let source = operands
        .iter()
        .find_map(|&x| viewed(g, x).filter(|&source| is_open(source) && is_reshape(x, source)));
    // An op can follow only one kernel, so it stays if it already does.
    let Some(source) = source.filter(|_| !operands.iter().any(|&x| is_open(x))) else { return Ok(None) };

    let (from, to) = (g.shape(y)?, g.shape(source)?);
    let is_suffix = |shape: &[usize]| from.ends_with(trimmed(shape)) && to.ends_with(trimmed(shape));
    for &x in operands {
        let info = g.info(x)?;
        if !(is_suffix(info.shape()) || (info.len() == len && keeps_order(g, &view_chain(g, x)))) {
            return Ok(None);
        }
    }
    let y = reapply(g, y, op, |g, x| {
        let shape = g.shape(x)?;
        let wanted = if g.info(x)?.len() == len { &to } else { trimmed(&shape) };
        reshape(g, x, wanted)
    })?;
    reshape(g, y, &from).map(Some)
}

/// Whether `x` has `len` elements, and comes from a kernel that takes an epilogue by way of elementwise ops.
fn ends_tail(g: &Graph, x: Value, len: usize) -> bool {
    let mut pending = smallvec::SmallVec::<[_; 8]>::from_elem(x, 1);
    for _ in 0..LONGEST_TAIL {
        let Some(x) = pending.pop() else { break };
        let Some(node) = g.writer(x).filter(|_| g.info(x).is_ok_and(|info| info.len() == len)) else {
            continue;
        };
        match node.op().definition() {
            definition if definition.epilogue => return true,
            definition if definition.form == Form::Elementwise => {
                pending.extend(node.inputs().into_iter().flatten())
            }
            _ => {}
        }
    }
    false
}
