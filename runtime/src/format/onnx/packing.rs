//! Types narrower than a byte are stored as one stream of bits, lowest first.

use crate::tensor::{DataType, Tensor, TensorInfo, try_with_capacity};
use crate::{Result, ensure};

/// The bits of an element, if they are fewer than a byte's.
pub(super) fn packed_bits(dtype: DataType) -> Option<usize> {
    dtype.bits().filter(|&bits| bits < 8)
}

/// The bytes that a tensor's elements take in a file.
pub(super) fn stored_size(info: &TensorInfo) -> Result<usize> {
    let bytes = info.bytes()?;
    Ok(packed_bits(info.dtype()).map_or(bytes, |bits| bytes / 8 * bits + (bytes % 8 * bits).div_ceil(8)))
}

pub(super) fn check_stored_size(info: &TensorInfo, given: usize) -> Result<()> {
    let needed = stored_size(info)?;
    ensure!(needed == given, Format: "{info:?} takes {needed} bytes, but has {given}");
    Ok(())
}

/// Spreads elements of `bits` bits over a byte each. `packed` must have the stored size.
pub(super) fn unpack(info: TensorInfo, packed: &[u8], bits: usize) -> Result<Tensor> {
    let (signed, spare) = (info.dtype().is_signed_int(), 8 - bits);
    let mut tensor = Tensor::zeros(info)?;
    // Eight elements fill a whole number of bytes.
    for (elements, group) in tensor.bytes_mut()?.chunks_mut(8).zip(packed.chunks(bits)) {
        let word = group.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        for (index, element) in elements.iter_mut().enumerate() {
            let raised = ((word >> (index * bits)) as u8) << spare;
            *element = if signed { (raised.cast_signed() >> spare).cast_unsigned() } else { raised >> spare };
        }
    }
    Ok(tensor)
}

/// The inverse of [`unpack`].
pub(super) fn pack(tensor: &Tensor, bits: usize) -> Result<Vec<u8>> {
    let mut packed = try_with_capacity(stored_size(tensor.info())?)?;
    for elements in tensor.try_bytes()?.chunks(8) {
        let word = elements.iter().rfold(0, |word, &byte| word << bits | u64::from(byte) & ((1 << bits) - 1));
        packed.extend_from_slice(&word.to_le_bytes()[..(elements.len() * bits).div_ceil(8)]);
    }
    Ok(packed)
}
