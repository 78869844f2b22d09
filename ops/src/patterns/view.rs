//! Shortens chains of views.

use opweave::prelude::*;

use super::SIMPLIFY;
use super::layout::{keeps_order, view_chain};
use crate::Transpose;
use crate::compose::shape::{is_same_shape, reshape_to, transpose};

/// Views that leave the elements in their order are one reshape, or nothing.
#[pattern(y @ view(..), priority = SIMPLIFY)]
fn views_in_order(g: &mut Graph, y: Value) -> Result<Option<Value>> {
    let (chain, shape) = (view_chain(g, y), g.sizes(y)?);
    for last in (1..chain.len()).rev() {
        let saves_a_node = last > 1 || is_same_shape(&g.sizes(chain[last])?, &shape);
        if saves_a_node && keeps_order(g, &chain[..=last]) {
            return reshape_to(g, chain[last], &shape).map(Some);
        }
    }
    Ok(None)
}

#[pattern(outer @ Transpose(inner @ Transpose(x)), priority = SIMPLIFY)]
fn two_transposes(g: &mut Graph, outer: &Transpose, inner: &Transpose, x: Value) -> Result<Option<Value>> {
    let rank = g.rank(x)?;
    let (outer, inner) = (outer.order(rank)?, inner.order(rank)?);
    transpose(g, x, &outer.iter().map(|&axis| inner[axis]).collect::<Vec<_>>()).map(Some)
}
