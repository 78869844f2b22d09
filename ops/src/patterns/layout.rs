//! Questions about shapes and chains of views that several patterns ask.

use opweave::ir::Form;
use opweave::prelude::*;
use smallvec::SmallVec;

use crate::compose::shape::{expand, reshape};

/// How many views in a row are looked through.
const LONGEST_CHAIN: usize = 6;

/// The input of the view that computes `x`, if one does.
pub(super) fn viewed(g: &Graph, x: Value) -> Option<Value> {
    let view =
        g.writer(x).filter(|node| node.op().definition().form == Form::View && !node.op().is_inplace());
    view?.input(0)
}

/// `x`, the value that it is a view of, and so on.
pub(super) fn view_chain(g: &Graph, x: Value) -> SmallVec<[Value; 8]> {
    std::iter::successors(Some(x), |&x| viewed(g, x)).take(LONGEST_CHAIN + 1).collect()
}

/// Where the elements of a chain's first value lie within its last. `None` if a view on the way has to copy.
pub(super) fn layout_within(g: &Graph, chain: &[Value]) -> Option<Layout> {
    let (&source, views) = chain.split_last()?;
    let whole = Layout::contiguous(g.info(source).ok()?.shape());
    views.iter().rev().try_fold(whole, |layout, &view| g.layout_after(view, &layout))
}

/// Whether a chain's first value has the elements of its last, in their order.
pub(super) fn keeps_order(g: &Graph, chain: &[Value]) -> bool {
    let len = |value: Option<&Value>| Some(g.info(*value?).ok()?.len());
    len(chain.first()) == len(chain.last())
        && layout_within(g, chain).is_some_and(|layout| layout.is_contiguous())
}

/// The constant that `x` is, or is a view of.
pub(super) fn stored_constant(g: &Graph, x: Value) -> Option<&Tensor> {
    let source = *view_chain(g, x).last()?;
    g.writer(source).is_none().then(|| g.constant_of(source).ok())?
}

/// A shape without its leading ones.
pub(super) fn trimmed(shape: &[usize]) -> &[usize] {
    &shape[shape.iter().take_while(|&&dim| dim == 1).count()..]
}

/// A shape with ones in front, to make up a rank.
pub(super) fn padded(shape: &[usize], rank: usize) -> Shape {
    std::iter::repeat_n(1, rank.saturating_sub(shape.len())).chain(shape.iter().copied()).collect()
}

/// Whether `row` is a constant that varies only along the last axis of `x`, and broadcasts to it.
pub(super) fn is_fixed_row(g: &Graph, row: Value, x: Value) -> Result<bool> {
    let (given, shape) = (g.info(row)?.shape(), g.info(x)?.shape());
    Ok(given.len() <= shape.len()
        && trimmed(given).len() <= 1
        && shape.ends_with(trimmed(given))
        && g.is_fixed(row))
}

/// Such a row, as a vector as long as the last axis of `x`.
pub(super) fn as_row(g: &mut Graph, row: Value, x: Value) -> Result<Value> {
    let (len, columns) = (g.info(row)?.len(), g.info(x)?.shape().last().copied().unwrap_or(1));
    let row = reshape(g, row, &[len])?;
    expand(g, row, &[columns])
}

/// Applies the op that computes `y` again, to what `change` makes of each of its inputs.
pub(super) fn reapply(
    g: &mut Graph,
    y: Value,
    op: &Operator,
    change: impl Fn(&mut Graph, Value) -> Result<Value>,
) -> Result<Value> {
    let mut inputs = g.writer(y).map(|node| node.inputs()).unwrap_or_default();
    for input in inputs.iter_mut().flatten() {
        *input = change(g, *input)?;
    }
    Ok(g.apply(op.clone(), &inputs, 1)?[0])
}
