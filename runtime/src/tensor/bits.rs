//! Types narrower than a byte are stored as one stream of bits, lowest first. A large tensor of them stays so in
//! memory, until someone reads its elements.

use std::any::Any;
use std::sync::Arc;

use super::{DataType, PackedForm, Tensor, TensorInfo, try_with_capacity};
use crate::{Result, ensure};

/// A tensor of up to this many elements is unpacked at once. Passes look at the contents of small constants freely.
const MOST_UNPACKED: usize = 16 << 10;

impl DataType {
    /// The bits of an element, if they are fewer than a byte's.
    pub(crate) fn packed_bits(self) -> Option<usize> {
        self.bits().filter(|&bits| bits < 8)
    }
}

impl TensorInfo {
    /// The bytes that the elements take in a file.
    pub(crate) fn stored_bytes(&self) -> Result<usize> {
        let bytes = self.bytes()?;
        Ok(self.dtype().packed_bits().map_or(bytes, |bits| bytes / 8 * bits + (bytes % 8 * bits).div_ceil(8)))
    }

    pub(crate) fn check_stored_bytes(&self, given: usize) -> Result<()> {
        let needed = self.stored_bytes()?;
        ensure!(needed == given, Format: "{self:?} takes {needed} bytes, but has {given}");
        Ok(())
    }
}

struct Bits {
    stream: Tensor,
    dtype: DataType,
}

impl PackedForm for Bits {
    fn restore(&self, into: &mut [u8]) -> Result<()> {
        unpack_bits(self.dtype, self.stream.in_memory()?.bytes(), into);
        Ok(())
    }
}

impl Tensor {
    /// A tensor of a type narrower than a byte, from the `u8`s that store it.
    pub(crate) fn from_bits(info: TensorInfo, stream: Tensor) -> Result<Self> {
        info.check_stored_bytes(stream.byte_len())?;
        let is_small = info.len() <= MOST_UNPACKED;
        let tensor = Self::from_packed(info.clone(), Arc::new(Bits { stream, dtype: info.dtype() }))?;
        if is_small { tensor.in_memory() } else { Ok(tensor) }
    }

    /// The `u8`s that store all of it, if it is still held as those.
    pub(crate) fn bit_stream(&self) -> Option<Tensor> {
        let form: Arc<dyn Any + Send + Sync> = self.packed_form()?;
        Some(form.downcast_ref::<Bits>()?.stream.clone())
    }

    /// The `u8`s that store it, in memory.
    pub(crate) fn to_bits(&self) -> Result<Tensor> {
        if let Some(stream) = self.bit_stream() {
            return stream.in_memory();
        }
        let bits = self.dtype().bits().unwrap_or(8).min(8);
        let mut packed = try_with_capacity(self.info().stored_bytes()?)?;
        for elements in self.in_memory()?.bytes().chunks(8) {
            let word =
                elements.iter().rfold(0, |word, &byte| word << bits | u64::from(byte) & ((1 << bits) - 1));
            packed.extend_from_slice(&word.to_le_bytes()[..(elements.len() * bits).div_ceil(8)]);
        }
        Self::new([packed.len()], packed)
    }
}

/// Spreads the elements of a stream over a byte each.
pub(crate) fn unpack_bits(dtype: DataType, stream: &[u8], into: &mut [u8]) {
    let bits = dtype.bits().unwrap_or(8).min(8);
    let (is_signed, spare) = (dtype.is_signed_int(), 8 - bits);
    // Eight elements fill a whole number of bytes.
    for (elements, group) in into.chunks_mut(8).zip(stream.chunks(bits)) {
        let word = group.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        for (index, element) in elements.iter_mut().enumerate() {
            let raised = ((word >> (index * bits)) as u8) << spare;
            *element =
                if is_signed { (raised.cast_signed() >> spare).cast_unsigned() } else { raised >> spare };
        }
    }
}
