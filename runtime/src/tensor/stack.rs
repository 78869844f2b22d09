//! Joins tensors along new leading axes, and takes them apart again.

use super::{DataType, Layout, Shape, Tensor, TensorInfo};
use crate::{Result, ensure, error};

impl Tensor {
    /// Tensors of one type and shape, end to end under the leading axes `outer`, which count them.
    pub(crate) fn stack(outer: &[usize], parts: &[Tensor]) -> Result<Self> {
        let first = parts.first().ok_or_else(|| error!(Internal: "there is nothing to stack"))?;
        if let Some(other) = parts.iter().find(|part| part.info() != first.info()) {
            return Err(
                error!(Shape: "values of {:?} and {:?} cannot be stacked", first.info(), other.info()),
            );
        }
        let shape: Shape = outer.iter().chain(first.shape()).copied().collect();
        if first.dtype() == DataType::String {
            return Self::from_strings(
                shape,
                parts.iter().flat_map(|part| part.strings().unwrap_or_default()).cloned().collect(),
            );
        }
        let row_bytes = first.info().bytes()?;
        let mut stacked = Self::zeros(TensorInfo::new(first.dtype(), shape))?;
        for (row, part) in stacked.bytes_mut()?.chunks_exact_mut(row_bytes.max(1)).zip(parts) {
            row.copy_from_slice(part.try_bytes()?);
        }
        Ok(stacked)
    }

    /// The part at a row-major index of the leading axes `outer`. It shares this tensor's memory.
    pub(crate) fn unstack(&self, outer: &[usize], index: usize) -> Result<Self> {
        ensure!(self.shape().starts_with(outer), Shape: "expected the leading axes {outer:?}, but was given {:?}", self.info());
        let inner = &self.shape()[outer.len()..];
        let rows: Shape = std::iter::once(outer.iter().product()).chain(inner.iter().copied()).collect();
        self.view(&Layout::contiguous(&rows).slice(0, index, 1, 1)?.reshape(inner)?)
    }
}
