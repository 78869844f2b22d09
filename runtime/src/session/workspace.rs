//! The memory of one run at a time, kept for the next. Fresh memory costs more in page faults than most ops do.

use super::residents::Residents;
use crate::Result;
use crate::device::Arena;
use crate::tensor::{Tensor, TensorInfo};

/// Enough for the carried values of a loop.
const MOST_SPARE: usize = 16;
/// An output whose size varies has room for this share more, so that a cache that grows keeps its memory for a while.
const GROWTH: usize = 4;
/// A tensor is not put in memory of more than this many times its size, which its holder would keep alive.
const MOST_WASTE: usize = 2;

#[derive(Default)]
pub(super) struct Workspace {
    pub arena: Arena,
    pub residents: Residents,
    /// Tensors that nothing needs any more.
    pub spare: Vec<Tensor>,
}

impl Workspace {
    /// Memory for an output.
    pub(super) fn tensor(&mut self, info: &TensorInfo, may_vary: bool) -> Result<Tensor> {
        let is_same = |spare: &Tensor| spare.info() == info && spare.is_unique();
        if let Some(found) = self.spare.iter().rposition(is_same) {
            return Ok(self.spare.remove(found));
        }
        let (true, Ok(bytes)) = (may_vary, info.bytes()) else { return Tensor::zeros(info.clone()) };
        let fits = |spare: &Tensor| {
            let holds = |capacity: usize| (bytes..=bytes.saturating_mul(MOST_WASTE)).contains(&capacity);
            spare.dtype() == info.dtype() && spare.capacity().is_some_and(holds)
        };
        let reused =
            self.spare.iter().rposition(fits).and_then(|found| self.spare.remove(found).reuse_as(info));
        reused.map_or_else(|| Tensor::zeros_with_room(info.clone(), bytes / GROWTH), Ok)
    }

    /// Frees the oldest spare tensors, until the rest take no more than this.
    pub(super) fn trim(&mut self, most_bytes: usize) {
        let mut bytes: usize = self.spare.iter().map(Tensor::byte_len).sum();
        self.spare.retain(|spare| {
            let is_kept = bytes <= most_bytes;
            bytes -= if is_kept { 0 } else { spare.byte_len() };
            is_kept
        });
    }

    pub(super) fn recycle(&mut self, tensor: Tensor) {
        if tensor.dtype().size().is_some() && tensor.is_unique() {
            if self.spare.len() >= MOST_SPARE {
                self.spare.remove(0);
            }
            self.spare.push(tensor);
        }
    }
}
