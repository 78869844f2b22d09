//! Questions about shapes and chains of views that several patterns ask.

use opweave::ir::Form;
use opweave::prelude::*;
use opweave::{Size, SizedLayout};
use smallvec::SmallVec;

use crate::compose::shape::{expand_to, is_same_shape, reshape_to};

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
pub(super) fn layout_within(g: &Graph, chain: &[Value]) -> Option<SizedLayout> {
    let (&source, views) = chain.split_last()?;
    let whole = SizedLayout::contiguous(&g.sizes(source).ok()?);
    views.iter().rev().try_fold(whole, |layout, &view| g.sized_layout_after(view, &layout))
}

/// Whether a chain's first value has the elements of its last, in their order.
pub(super) fn keeps_order(g: &Graph, chain: &[Value]) -> bool {
    let (Some(&first), Some(&last)) = (chain.first(), chain.last()) else { return false };
    have_one_count(g, first, last) && layout_within(g, chain).is_some_and(|layout| layout.is_contiguous())
}

/// Whether two values have equally many elements, and not only by chance.
pub(super) fn have_one_count(g: &Graph, one: Value, other: Value) -> bool {
    matches!((g.count(one), g.count(other)), (Ok(one), Ok(other)) if one.always_equals(other))
}

/// The constant that `x` is, or is a view of.
pub(super) fn stored_constant(g: &Graph, x: Value) -> Option<&Tensor> {
    let source = *view_chain(g, x).last()?;
    (g.writer(source).is_none() && g.is_fixed(source)).then(|| g.constant_of(source).ok())?
}

/// A shape without its leading ones.
pub(super) fn trimmed(shape: &[Size]) -> &[Size] {
    &shape[shape.iter().take_while(|&&size| size == 1).count()..]
}

/// A shape with ones in front, to make up a rank.
pub(super) fn padded(shape: &[Size], rank: usize) -> Vec<Size> {
    std::iter::repeat_n(Size::from(1), rank.saturating_sub(shape.len()))
        .chain(shape.iter().copied())
        .collect()
}

/// Whether a shape ends with another, and not only by chance.
pub(super) fn ends_with(shape: &[Size], end: &[Size]) -> bool {
    shape.len().checked_sub(end.len()).is_some_and(|start| is_same_shape(&shape[start..], end))
}

/// The size of the last axis, if it is the same for every shape of the inputs.
pub(super) fn fixed_columns(g: &Graph, x: Value) -> Option<usize> {
    g.sizes(x).ok()?.last().map_or(Some(1), |columns| columns.fixed())
}

/// Whether `row` is a constant that varies only along the last axis of `x`, and broadcasts to it.
pub(super) fn is_fixed_row(g: &Graph, row: Value, x: Value) -> Result<bool> {
    if !g.is_fixed(row) || fixed_columns(g, x).is_none() {
        return Ok(false);
    }
    let (given, shape) = (g.sizes(row)?, g.sizes(x)?);
    Ok(given.len() <= shape.len() && trimmed(&given).len() <= 1 && ends_with(&shape, trimmed(&given)))
}

/// Such a row, as a vector as long as the last axis of `x`.
pub(super) fn as_row(g: &mut Graph, row: Value, x: Value) -> Result<Value> {
    let row = reshape_to(g, row, &[g.count(row)?])?;
    expand_to(g, row, &[fixed_columns(g, x).unwrap_or(1).into()])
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

/// Takes of `source` the views that lead from a chain's last value to its first.
pub(super) fn with_views_of(g: &mut Graph, chain: &[Value], mut source: Value) -> Result<Value> {
    for &view in chain.iter().rev().skip(1) {
        let node = g.writer(view).ok_or_else(|| opweave::error!(Internal: "a view has no node"))?;
        let (op, mut inputs, outputs) = (node.op().clone(), node.inputs(), node.outputs());
        inputs[0] = Some(source);
        let index = outputs.iter().position(|&output| output == Some(view)).unwrap_or(0);
        source = g.apply(op, &inputs, outputs.len())?[index];
    }
    Ok(source)
}
