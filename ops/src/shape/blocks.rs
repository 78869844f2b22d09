//! Copying pieces of type-erased tensors, in any layout and at any alignment.

use std::ops::Range;

use opweave::prelude::*;
use opweave::tensor::copy_strided;

/// Below this, waking a thread takes longer than the copy.
const PARALLEL_BYTES: usize = 1 << 18;

/// As [`Pool::rows`], for work that only copies.
pub(crate) fn copy_rows(
    pool: &Pool,
    bytes: &mut [u8],
    row_len: usize,
    copy: impl Fn(usize, &mut [u8]) + Sync,
) {
    if bytes.len() < PARALLEL_BYTES { copy(0, bytes) } else { pool.rows(bytes, row_len, copy) }
}

/// Fills `dst` from the start of `src`. A single element costs no call.
#[inline(always)]
pub(crate) fn copy_run(dst: &mut [u8], src: &[u8]) {
    match dst.len() {
        4 => dst[..4].copy_from_slice(&src[..4]),
        8 => dst[..8].copy_from_slice(&src[..8]),
        2 => dst[..2].copy_from_slice(&src[..2]),
        1 => dst[0] = src[0],
        len => dst.copy_from_slice(&src[..len]),
    }
}

/// The layout of the first `axes` axes of a tensor that is not empty: where each of its blocks starts.
pub(crate) fn leading(layout: &Layout, axes: usize) -> Result<Layout> {
    pin(layout, axes..layout.rank(), |_| 0)
}

/// Keeps one index of each of `axes`.
fn pin(layout: &Layout, axes: Range<usize>, index: impl Fn(usize) -> usize) -> Result<Layout> {
    let mut moving = axes.filter(|&axis| layout.shape()[axis] != 1);
    moving.try_fold(layout.clone(), |pinned, axis| pinned.slice(axis, index(axis), 1, 1))
}

/// A tensor that is not empty, seen as blocks that each span its last axes.
pub(crate) struct Blocks<'a> {
    bytes: &'a [u8],
    element_size: usize,
    /// The block that lies first in memory, so that every other is this one moved forward.
    lowest: Layout,
}

impl<'a> Blocks<'a> {
    /// The blocks that span the axes from `first_axis` on.
    pub(crate) fn new(x: &Strided<'a, Any>, first_axis: usize) -> Result<Self> {
        let layout = x.layout();
        let lowest = |axis: usize| if layout.strides()[axis] < 0 { layout.shape()[axis] - 1 } else { 0 };
        let lowest = pin(layout, 0..first_axis, lowest)?;
        Ok(Self { bytes: x.bytes(), element_size: x.dtype().size().unwrap_or(0), lowest })
    }

    /// The bytes in one block.
    pub(crate) fn size(&self) -> usize {
        self.lowest.len() * self.element_size
    }

    /// Fills each slot with the block whose first element is at the offset beside it.
    #[inline]
    pub(crate) fn copy<'d>(&self, blocks: impl Iterator<Item = (usize, &'d mut [u8])>) {
        let (bytes, size) = (self.bytes, self.element_size);
        if self.lowest.is_contiguous() {
            blocks.for_each(|(start, slot)| copy_run(slot, &bytes[start * size..]));
        } else {
            for (start, slot) in blocks {
                copy_strided(slot, &bytes[(start - self.lowest.offset()) * size..], &self.lowest, size);
            }
        }
    }
}
