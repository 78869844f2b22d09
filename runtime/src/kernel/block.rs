//! One call of an elementwise kernel: equally long runs of its inputs and its output.

use super::buffers::writable;
use super::frame::Variadic;
use crate::tensor::{DataType, Element};

/// The arguments of one call of [`Op::run_block`](crate::ir::Op::run_block).
///
/// Broadcasting is done, and 16-bit floats are widened. The accessors panic if asked for a type other
/// than the definition's.
pub struct Block<'a> {
    pub(crate) types: &'a [DataType],
    pub(crate) inputs: &'a [Option<&'a [u8]>],
    pub(crate) output: &'a mut [u8],
}

impl<'a> Block<'a> {
    /// The data type of each type parameter: `F32` for the 16-bit floats, and `U64` for strings.
    #[inline(always)]
    pub fn types(&self) -> &'a [DataType] {
        self.types
    }

    /// A required input.
    #[inline]
    pub fn input<T: Element>(&self, index: usize) -> &'a [T] {
        self.optional_input(index).expect("a required input is present")
    }

    /// An optional input.
    #[inline]
    pub fn optional_input<T: Element>(&self, index: usize) -> Option<&'a [T]> {
        let bytes = self.inputs.get(index).copied().flatten()?;
        Some(T::from_bytes(bytes).expect("an input holds valid elements of its declared type"))
    }

    /// The inputs from `first` on.
    pub fn variadic_input<T: Element>(&self, first: usize) -> Variadic<&'a [T]> {
        (first..self.inputs.len()).map(|index| self.input(index)).collect()
    }

    /// The output.
    #[inline]
    pub fn into_output<T: Element>(self) -> &'a mut [T] {
        writable(self.output).expect("an output is aligned for its declared type")
    }
}
