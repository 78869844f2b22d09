//! Moves a reshape from between a kernel and the elementwise ops after it, so that those become its epilogue.

use opweave::Size;
use opweave::ir::Form;
use opweave::prelude::*;

use super::SINK;
use super::layout::{ends_with, have_one_count, keeps_order, reapply, trimmed, view_chain, viewed};
use crate::Transpose;
use crate::compose::shape::reshape_to;

/// How many ops back the kernel may be.
const LONGEST_TAIL: usize = 16;

#[pattern(y @ op @ elementwise(operands @ ..), priority = SINK)]
fn reshape_after_elementwise(
    g: &mut Graph,
    y: Value,
    op: &Operator,
    operands: &[Value],
) -> Result<Option<Value>> {
    let is_open = |x: Value| g.is_read_once(x) && ends_tail(g, x, y);
    let is_reshape = |x: Value, source| {
        g.writer(x).is_some_and(|node| node.op().downcast::<Transpose>().is_none())
            && keeps_order(g, &[x, source])
    };
    let source = operands
        .iter()
        .find_map(|&x| viewed(g, x).filter(|&source| is_open(source) && is_reshape(x, source)));
    // An op can follow only one kernel, so it stays if it already does.
    let Some(source) = source.filter(|_| !operands.iter().any(|&x| is_open(x))) else { return Ok(None) };

    let (from, to) = (g.sizes(y)?, g.sizes(source)?);
    let is_suffix = |shape: &[Size]| ends_with(&from, trimmed(shape)) && ends_with(&to, trimmed(shape));
    for &x in operands {
        if !(is_suffix(&g.sizes(x)?) || (have_one_count(g, x, y) && keeps_order(g, &view_chain(g, x)))) {
            return Ok(None);
        }
    }
    let reshaped: Vec<_> =
        operands.iter().copied().filter(|&x| viewed(g, x) == Some(source) && is_reshape(x, source)).collect();
    let y = reapply(g, y, op, |g, x| {
        // The view may have its source's very shape, as the whole part of a `Split` does, and would then match again.
        if reshaped.contains(&x) {
            return Ok(source);
        }
        let shape = g.sizes(x)?;
        let wanted = if have_one_count(g, x, y) { &to } else { trimmed(&shape) };
        reshape_to(g, x, wanted)
    })?;
    reshape_to(g, y, &from).map(Some)
}

/// Whether `x` has as many elements as `y`, and comes from a kernel that takes an epilogue by way of elementwise ops.
fn ends_tail(g: &Graph, x: Value, y: Value) -> bool {
    let mut pending = smallvec::SmallVec::<[_; 8]>::from_elem(x, 1);
    for _ in 0..LONGEST_TAIL {
        let Some(x) = pending.pop() else { break };
        let Some(node) = g.writer(x).filter(|_| have_one_count(g, x, y)) else {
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
