//! Memory for packed weights.

use bytemuck::Pod;

use super::LINE_BYTES;
use crate::kernel::Prepared;
use crate::tensor::Pages;
use crate::{Context, Result};

/// Memory for packed weights: zeroed bytes that start on a cache line, in huge pages where those fit.
pub struct Buffer(Pages);

impl Buffer {
    /// As many bytes as the product of `factors`.
    pub fn zeroed(factors: &[usize]) -> Result<Self> {
        let len = factors.iter().fold(1usize, |len, &factor| len.saturating_mul(factor));
        let lines = len.div_ceil(LINE_BYTES);
        Pages::zeroed(lines.saturating_mul(LINE_BYTES)).map(Self).at(|| "packed weights")
    }

    /// The bytes, as elements. There may be a few more than were asked for.
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(self.0.bytes())
    }

    /// The same, for writing.
    pub fn as_mut_slice<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self.0.bytes_mut())
    }
}

impl Prepared for Buffer {
    fn bytes(&self) -> usize {
        self.0.bytes().len()
    }
}
