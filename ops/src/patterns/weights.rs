//! Tells ops of weights that are computed from constants, which a composite cannot see.

use opweave::prelude::*;

use super::SIMPLIFY;
use crate::conv::ConvChannelsLast;

/// A filter that is the same in every run is packed once, and needs no room to be transformed in.
#[pattern(op @ ConvChannelsLast(x, w, bias?, affine?), priority = SIMPLIFY)]
fn fixed_filter(
    g: &mut Graph,
    op: &ConvChannelsLast,
    x: Value,
    w: Value,
    bias: Option<Value>,
    affine: Option<Value>,
) -> Result<Option<Value>> {
    if !op.variable || !g.is_fixed(w) {
        return Ok(None);
    }
    let op = ConvChannelsLast { variable: false, ..op.clone() };
    Ok(Some(g.apply(op, &[Some(x), Some(w), bias, affine], 1)?[0]))
}
