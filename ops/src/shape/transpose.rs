//! Reordering axes.

use opweave::prelude::*;

use super::samples;
use crate::ONNX;
use crate::compose::arguments::distinct_axes;
use crate::compose::shape as compose;

/// Reorders the axes: axis `i` of the result is axis `perm[i]` of the input. By default they are reversed.
#[op(domain = ONNX, since = [1, 13, 21, 23, 24, 25], view, grad = transpose_back, samples = samples::transpose)]
pub fn transpose(x: &Layout, #[attr] perm: Option<&[i64]>) -> Result<Layout> {
    x.permute(&permutation(perm, x.rank())?)
}

impl Transpose {
    /// The axis of an input of this rank that each axis of the result is.
    pub(crate) fn order(&self, rank: usize) -> Result<Vec<usize>> {
        permutation(self.perm.as_deref(), rank)
    }
}

fn permutation(perm: Option<&[i64]>, rank: usize) -> Result<Vec<usize>> {
    if perm.is_some() { distinct_axes(perm, rank) } else { Ok((0..rank).rev().collect()) }
}

fn transpose_back(op: &Transpose, g: &mut Graph, back: &mut Backward) -> Result<()> {
    let gradient = back.gradient("output")?;
    let perm = permutation(op.perm.as_deref(), g.info(gradient)?.rank())?;
    let mut inverse: Vec<_> = (0..perm.len()).collect();
    inverse.sort_unstable_by_key(|&axis| perm[axis]);
    back.set("x", compose::transpose(g, gradient, &inverse)?)
}
