//! Turning a tensor of indices into positions in the data, for the gathers and the scatters alike.

use opweave::prelude::*;
use opweave::{Error, error};

/// An index on an axis of size `dim`, counted from the front. Out of range, the result is `dim` or more.
#[inline(always)]
pub(super) fn from_front(index: i64, dim: usize) -> usize {
    (if index < 0 { index + dim as i64 } else { index }) as usize
}

/// As [`from_front`], or an error.
#[inline(always)]
pub(super) fn position(index: i64, axis: usize, dim: usize) -> Result<usize> {
    let at = from_front(index, dim);
    if at < dim { Ok(at) } else { Err(out_of_range(index, axis, dim)) }
}

#[cold]
fn out_of_range(index: i64, axis: usize, dim: usize) -> Error {
    error!("index {index} is out of range for axis {axis}, whose size is {dim}")
}
