//! Reinterpreting bits as another type.

use opweave::prelude::*;

use crate::ONNX;

/// The same bits as another type of the same width. As a `bool`, any byte but zero is true.
#[op(domain = ONNX, since = 26, grad = none, infer = bit_cast_infer, samples = bit_cast_samples)]
pub fn bit_cast(#[shape(..all)] x: In<Any>, #[attr] to: DataType, #[shape(..all)] mut y: Out<Any>) {
    let bytes = y.bytes_mut();
    bytes.copy_from_slice(x.bytes());
    // A type narrower than a byte fills the rest of it with its sign, or with zeros.
    let spare = 8usize.saturating_sub(to.bits().unwrap_or(8));
    if to == DataType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    } else if spare > 0 && to.is_signed_int() {
        bytes.iter_mut().for_each(|byte| *byte = ((*byte << spare).cast_signed() >> spare).cast_unsigned());
    } else if spare > 0 {
        bytes.iter_mut().for_each(|byte| *byte &= u8::MAX >> spare);
    }
}

fn bit_cast_infer(op: &BitCast, infer: &mut Infer) -> Result<()> {
    let (from, to) = (infer.info("x")?.dtype(), op.to);
    ensure!(from.bits().is_some() && from.bits() == to.bits(), Type: "{from} and {to} do not have one fixed width");
    infer.set_dtype("y", to)
}

fn bit_cast_samples() -> Result<Vec<Sample>> {
    Ok(vec![
        Sample::new(BitCast { to: DataType::I32 }).input([1.0_f32, -2.5]),
        Sample::new(BitCast { to: DataType::Bool }).input([0_u8, 7]),
    ])
}
