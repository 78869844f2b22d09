//! The op that stands for a weight of a type narrower than a byte, so that a plan holds it as it was stored.

use super::OPWEAVE_DOMAIN;
use crate::prelude::*;

/// The elements of a type narrower than a byte, from the stream of bits that stores them, lowest first.
///
/// A pattern finds this in place of a large constant of such a type.
#[op(domain = OPWEAVE_DOMAIN, private, grad = none, infer = infer, samples = samples)]
pub fn unpack_bits(
    #[shape(_)] stream: In<u8>,
    #[attr] dtype: DataType,
    #[attr] shape: &[usize],
    mut y: Out<Any>,
) {
    let _ = shape;
    crate::tensor::unpack_bits(dtype, &stream, y.bytes_mut());
}

fn infer(op: &UnpackBits, infer: &mut Infer) -> Result<()> {
    ensure!(op.dtype.packed_bits().is_some(), Type: "{} is not narrower than a byte", op.dtype);
    let info = TensorInfo::new(op.dtype, &op.shape[..]);
    info.check_stored_bytes(infer.info("stream")?.len())?;
    infer.set_info("y", info)
}

fn samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(UnpackBits { dtype: DataType::I4, shape: vec![1, 3] }).input([0x9f_u8, 0x07])])
}
