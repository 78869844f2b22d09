//! Casts between numbers and strings.

use opweave::prelude::*;
use opweave::tensor::room_for_strings;

use super::codec::{Exact, Overflow, RoundMode, codec};
use crate::OPWEAVE;

/// Writes each number in the fewest decimal digits that read back as it.
#[op(domain = OPWEAVE, private, grad = none)]
pub(super) fn to_text(x: In<Any>, mut y: HostOut<String>) -> Result<()> {
    let (read, _) = codec(x.dtype())?;
    let text = |element| match read(element) {
        Exact::Int(value) => value.to_string(),
        Exact::Float(f64::INFINITY) => "INF".to_owned(),
        Exact::Float(f64::NEG_INFINITY) => "-INF".to_owned(),
        Exact::Float(value) if x.dtype() == DataType::F64 => value.to_string(),
        Exact::Float(value) => (value as f32).to_string(),
    };
    // Most numbers have about this many characters; a float far from 1 has up to some hundreds.
    let elements = x.bytes().chunks_exact(x.element_size());
    let mut strings = room_for_strings(elements.len(), elements.len().saturating_mul(16))?;
    strings.extend(interruptible(elements).map(text));
    y.set(x.shape(), strings)
}

/// Reads each string as a number in decimal or scientific notation, `INF` or `NaN`.
#[op(domain = OPWEAVE, private, grad = none, infer = from_text_infer, samples = from_text_samples)]
pub(super) fn from_text(
    x: Host<String>,
    #[attr] to: DataType,
    #[attr] overflow: Overflow,
    #[attr] round_mode: RoundMode,
    mut y: Out<Any>,
) -> Result<()> {
    let ((_, write), size) = (codec(to)?, y.element_size());
    for (text, slot) in x.iter().zip(y.bytes_mut().chunks_exact_mut(size)) {
        let Some(value) = parse(text.trim(), to) else {
            bail!("{text:?} is not a number, so it cannot become {to}")
        };
        write(value, overflow, round_mode, slot);
    }
    Ok(())
}

fn parse(text: &str, to: DataType) -> Option<Exact> {
    match text.parse() {
        Ok(whole) if !to.is_float() => Some(Exact::Int(whole)),
        // Going through `f64` would round twice.
        _ if to == DataType::F32 => text.parse::<f32>().ok().map(|value| Exact::Float(value.into())),
        _ => text.parse().ok().map(Exact::Float),
    }
}

fn from_text_infer(op: &FromText, infer: &mut Infer) -> Result<()> {
    codec(op.to)?;
    infer.set_info("y", TensorInfo::new(op.to, infer.shape("x")?))
}

fn from_text_samples() -> Result<Vec<Sample>> {
    let op = FromText { to: DataType::F32, overflow: Overflow::Saturate, round_mode: RoundMode::Up };
    Ok(vec![Sample::new(op).input(Tensor::from_strings([2], vec!["1.5".into(), "-INF".into()])?)])
}
