//! The convolution of state-space models, which carries its history from one call to the next.

use opweave::prelude::*;

use super::WindowAttributes;
use super::standard::convolve_channels_first;
use crate::compose::layers::{count, narrow};
use crate::compose::math::widen;
use crate::compose::shape::{concat, expand, slice};
use crate::{Mul, ONNX, Sigmoid};

/// What follows a [`CausalConvWithState`].
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConvActivation {
    /// Nothing.
    None,
    /// `x * sigmoid(x)`.
    Silu,
    /// Another name for [`Silu`](Self::Silu).
    Swish,
}

/// Convolves each channel of a sequence with its own past, and returns the history that the next call needs.
#[op(domain = ONNX, since = [27, 29], composite, types(T = [f32, f16, bf16]), samples = samples)]
pub fn causal_conv_with_state<T: Float>(
    g: &mut Graph,
    #[shape(batch, channels, length)] input: Value<T>,
    #[shape(channels, 1, taps)] weight: Value<T>,
    #[shape(channels)] bias: Option<Value<T>>,
    #[shape(batch, channels, (taps - 1) * dilation)] past_state: Option<Value<T>>,
    #[attr(default = ConvActivation::None)] activation: ConvActivation,
    #[attr(default = 1)] dilation: usize,
    #[dim] batch: usize,
    #[dim] channels: usize,
    #[dim] length: usize,
    #[dim] taps: usize,
) -> Result<(Value<T>, Value<T>)> {
    ensure!(taps > 0 && dilation > 0, Attribute: "the kernel's size and dilation must be positive, but are {taps} and {dilation}");
    let (history, zero) = (count(&[taps - 1, dilation])?, g.scalar(T::ZERO));
    let past = past_state.map_or_else(|| expand(g, zero, &[batch, channels, history]), Ok)?;
    let whole = concat(g, &[past, input], 2)?;
    let present = slice(g, whole, 2, length..length + history)?;
    if g.info(input)?.is_empty() {
        return Ok((input, present));
    }
    let (x, attributes) =
        (widen(g, whole)?, WindowAttributes { dilations: Some(&[dilation]), ..Default::default() });
    let mut y = convolve_channels_first(g, x, weight.erase(), bias.map(Value::erase), attributes, channels)?;
    if activation != ConvActivation::None {
        let gate = Sigmoid.apply(g, y)?;
        y = Mul.apply(g, y, gate)?;
    }
    Ok((narrow(g, y)?, present))
}

fn samples() -> Result<Vec<Sample>> {
    let op = CausalConvWithState { activation: ConvActivation::Silu, dilation: 2 };
    Ok(vec![Sample::new(op).random([2, 2, 3]).random([2, 1, 2]).random([2]).random([2, 2, 2])])
}
