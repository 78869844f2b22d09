//! Convolutions and their transposes as parts of a graph. Images are channels-last throughout.

use opweave::ir::ValueKind;
use opweave::prelude::*;

use super::columns::{Fold, Unfold, spatial};
use super::{ConvChannelsLast, Window};
use crate::Add;
use crate::compose::layers::{count, regroup};
use crate::compose::math::cast_like;
use crate::compose::shape::{reshape, signed};
use crate::linear::product;

/// The sizes of a convolution's weights, which are `[groups * outputs, inputs, ..taps]`.
#[derive(Clone, Copy)]
pub(crate) struct Channels {
    pub(super) groups: usize,
    pub(super) outputs: usize,
    pub(super) inputs: usize,
}

impl Channels {
    pub(crate) fn of(weights: &[usize], groups: usize) -> Result<Self> {
        let &[all, inputs, _, ..] = weights else {
            bail!(Shape: "the weights have the shape {weights:?}, but need two channel axes and a spatial one");
        };
        ensure!(groups > 0 && all % groups == 0, Attribute: "`group` is {groups}, which does not divide the first axis of the weights {weights:?}");
        count(&[groups, inputs])?;
        Ok(Self { groups, outputs: all / groups, inputs })
    }

    pub(super) fn check_input(&self, given: usize) -> Result<()> {
        let Self { groups, inputs, .. } = *self;
        ensure!(given == groups * inputs, Shape: "the input has {given} channels, but the weights are for {groups} groups of {inputs}");
        Ok(())
    }
}

/// Convolves `x`, which is not of a 16-bit type, and adds the bias.
pub(crate) fn convolve(
    g: &mut Graph,
    x: Value,
    w: Value,
    bias: Option<Value>,
    window: Window,
    channels: Channels,
) -> Result<Value> {
    let Channels { groups, outputs, inputs } = channels;
    if g.dtype(x)? == DataType::F32 && window.planar().is_some() && !g.info(w)?.is_empty() {
        let variable = g.value(w)?.kind() != ValueKind::Constant;
        let w = reshape(g, w, &[groups * outputs, inputs * window.taps()])?;
        let bias = bias.map(|bias| cast_like(g, bias, x)).transpose()?;
        return Ok(ConvChannelsLast { window, groups, variable }
            .apply(g, x, w, Maybe::from(bias), None, None)?
            .erase());
    }
    let positions = g.vector(signed(spatial(&window.slide(&g.shape(x)?)?))?);
    let columns = Unfold { window }.apply(g, x, positions)?;
    let y = weigh_columns(g, columns, w, channels)?;
    add_bias(g, y, bias)
}

/// `[batch, ..positions, taps, input channels]` times the weights: `[batch, ..positions, output channels]`.
pub(super) fn weigh_columns(g: &mut Graph, columns: Value, w: Value, channels: Channels) -> Result<Value> {
    let Channels { groups, outputs, inputs } = channels;
    let shape = g.shape(columns)?;
    let (leading, taps) = (&shape[..shape.len() - 2], shape[shape.len() - 2]);
    let rows = leading.iter().product();
    let columns =
        regroup(g, columns, &[rows, taps, groups, inputs], &[2, 0, 1, 3], &[groups, rows, taps * inputs])?;
    let w =
        regroup(g, w, &[groups, outputs, inputs, taps], &[0, 3, 2, 1], &[groups, taps * inputs, outputs])?;
    let y = product(g, columns, w)?;
    regroup(g, y, &[groups, rows, outputs], &[1, 0, 2], &[leading, &[groups * outputs]].concat())
}

/// The transpose of [`convolve`]: spreads each pixel of `y` over the window that it would have come from,
/// in images of `size`.
pub(super) fn spread(
    g: &mut Graph,
    y: Value,
    w: Value,
    window: Window,
    channels: Channels,
    size: &[usize],
) -> Result<Value> {
    let (Channels { groups, outputs, inputs }, taps) = (channels, window.taps());
    let shape = g.shape(y)?;
    let leading = &shape[..shape.len() - 1];
    let rows = leading.iter().product();
    let y = regroup(g, y, &[rows, groups, outputs], &[1, 0, 2], &[groups, rows, outputs])?;
    let w =
        regroup(g, w, &[groups, outputs, inputs, taps], &[0, 1, 3, 2], &[groups, outputs, taps * inputs])?;
    let columns = product(g, y, w)?;
    let shape = [leading, &[taps, groups * inputs]].concat();
    let columns = regroup(g, columns, &[groups, rows, taps, inputs], &[1, 2, 0, 3], &shape)?;
    let size = g.vector(signed(size)?);
    Fold { window }.apply(g, columns, size)
}

/// Adds a value to each channel.
pub(super) fn add_bias(g: &mut Graph, y: Value, bias: Option<Value>) -> Result<Value> {
    let Some(bias) = bias else { return Ok(y) };
    let (given, shape) = (g.shape(bias)?, g.shape(y)?);
    let wanted = &shape[shape.len() - 1..];
    ensure!(*given == *wanted, Shape: "the bias has the shape {given}, but must have {wanted:?}");
    let bias = cast_like(g, bias, y)?;
    Add.apply(g, y, bias)
}
