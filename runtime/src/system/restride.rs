//! The view that any strides make: of another library's tensor, or of the constants of a weight's formula.

use super::OPWEAVE_DOMAIN;
use crate::prelude::*;

/// The elements of a contiguous tensor that some strides pick out.
#[op(domain = OPWEAVE_DOMAIN, private, view, grad = none, samples = samples)]
pub fn restride(
    x: &Layout,
    #[attr] shape: &[usize],
    #[attr] strides: &[isize],
    #[attr] offset: usize,
) -> Result<Layout> {
    ensure!(x.is_contiguous(), Unsupported: "{x:?} cannot take other strides without a copy");
    Layout::strided(shape, strides, offset, x.len())?;
    Layout::strided(shape, strides, x.offset() + offset, usize::MAX)
}

fn samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(Restride { shape: vec![2, 1, 2], strides: vec![1, 0, 3], offset: 1 }).random([6])])
}
