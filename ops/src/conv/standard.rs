//! `Conv` and `ConvTranspose`. Each moves the channels last and back; between neighbours those moves cancel.

use opweave::prelude::*;

use super::build::{Channels, add_bias, convolve, spread};
use super::window::listed;
use super::{AutoPad, Axis, Window, WindowAttributes};
use crate::ONNX;
use crate::compose::layers::{channels_first, channels_last, narrow};
use crate::compose::math::widen;

/// Slides the filters `w` over `[batch, channels, ..]`, and adds a bias for each filter.
#[op(domain = ONNX, since = [1, 11, 22], composite, samples = conv_samples)]
pub fn conv<T: Float>(
    g: &mut Graph,
    x: Value<T>,
    w: Value<T>,
    b: Option<Value<T>>,
    #[attr(default = AutoPad::NotSet)] auto_pad: AutoPad,
    #[attr] dilations: Option<&[usize]>,
    #[attr(default = 1)] group: usize,
    #[attr] kernel_shape: Option<&[usize]>,
    #[attr] pads: Option<&[usize]>,
    #[attr] strides: Option<&[usize]>,
) -> Result<Value<T>> {
    let attributes = WindowAttributes { auto_pad, kernel_shape, strides, dilations, pads };
    let x = widen(g, x)?;
    let y = convolve_channels_first(g, x, w.erase(), b.map(Value::erase), attributes, group)?;
    narrow(g, y)
}

/// `Conv`, for an `x` that is not of a 16-bit type.
pub(super) fn convolve_channels_first(
    g: &mut Graph,
    x: Value,
    w: Value,
    bias: Option<Value>,
    attributes: WindowAttributes<'_>,
    groups: usize,
) -> Result<Value> {
    let (input, weights) = (g.shape(x)?, g.shape(w)?);
    let channels = Channels::of(&weights, groups)?;
    let window = attributes.over(&input, &weights[2..], false)?;
    channels.check_input(input[1])?;
    let x = channels_last(g, x)?;
    let y = convolve(g, x, w, bias, window, channels)?;
    channels_first(g, y)
}

/// The transpose of a convolution: each input pixel adds the filters, times its value, to the output.
#[op(domain = ONNX, since = [1, 11, 22], composite, samples = transpose_samples)]
pub fn conv_transpose<T: Float>(
    g: &mut Graph,
    #[shape(_, channels, ..pixels)] x: Value<T>,
    #[shape(channels, _, ..taps)] w: Value<T>,
    b: Option<Value<T>>,
    #[attr(default = AutoPad::NotSet)] auto_pad: AutoPad,
    #[attr] dilations: Option<&[usize]>,
    #[attr(default = 1)] group: usize,
    #[attr] kernel_shape: Option<&[usize]>,
    #[attr] output_padding: Option<&[usize]>,
    #[attr] output_shape: Option<&[usize]>,
    #[attr] pads: Option<&[usize]>,
    #[attr] strides: Option<&[usize]>,
) -> Result<Value<T>> {
    let (input, weights) = (g.shape(x)?, g.shape(w)?);
    let channels = Channels::of(&weights, group)?;
    let window =
        WindowAttributes { auto_pad, kernel_shape, strides, dilations, pads }.explicit(&weights[2..])?;
    let (window, size) = spread_size(&window, &input[2..], auto_pad, output_padding, output_shape)?;
    let x = widen(g, x)?;
    let x = channels_last(g, x)?;
    let y = spread(g, x, w.erase(), window, channels, &size)?;
    let y = add_bias(g, y, b.map(Value::erase))?;
    let y = channels_first(g, y)?;
    narrow(g, y)
}

/// The spatial size that a window's `positions` spread over, and the window with the padding that gives it.
pub(crate) fn spread_size(
    window: &Window,
    positions: &[usize],
    auto_pad: AutoPad,
    output_padding: Option<&[usize]>,
    output_shape: Option<&[usize]>,
) -> Result<(Window, Shape)> {
    let rank = window.axes().len();
    ensure!(positions.len() == rank, Shape: "the window has {rank} axes, but the input has {} spatial ones", positions.len());
    let extra = listed("output_padding", output_padding, rank, 0)?;
    // Some exporters include the batch and the channels.
    let asked = output_shape.map(|shape| if shape.len() == rank + 2 { &shape[2..] } else { shape });
    let asked = asked.filter(|shape| !shape.is_empty());
    listed("output_shape", asked, rank, 0)?;
    let (mut axes, mut size) = (Vec::new(), Shape::new());
    for (i, (&axis, &len)) in window.axes().iter().zip(positions).enumerate() {
        let wide = |number: usize| number as i128;
        let full = (wide(len) - 1) * wide(axis.stride) + wide(axis.span()) + wide(extra[i]);
        let same = auto_pad.keeps_size().then(|| (wide(len) * wide(axis.stride)).min(full));
        let fixed = asked.map(|shape| wide(shape[i])).or(same);
        let output = fixed.unwrap_or(full - wide(axis.pads[0] + axis.pads[1]));
        let (Ok(dim), Ok(cut)) = (usize::try_from(output), usize::try_from((full - output).max(0))) else {
            bail!(Shape: "spatial axis {i} of the output would have the length {output}");
        };
        axes.push(Axis { pads: if fixed.is_some() { auto_pad.share(cut) } else { axis.pads }, ..axis });
        size.push(dim);
    }
    Ok((Window::new(axes)?, size))
}

fn conv_samples() -> Result<Vec<Sample>> {
    let strided =
        Conv { auto_pad: AutoPad::SameLower, strides: Some(vec![2, 1]), group: 2, ..Conv::default() };
    Ok(vec![
        Sample::new(strided).random([1, 4, 4, 3]).random([2, 2, 3, 2]).random([2]),
        Sample::new(Conv::default()).random([2, 1, 2, 3, 2]).random([2, 1, 1, 2, 2]).absent(),
    ])
}

fn transpose_samples() -> Result<Vec<Sample>> {
    let op = ConvTranspose {
        strides: Some(vec![2]),
        pads: Some(vec![1, 0]),
        group: 2,
        ..ConvTranspose::default()
    };
    Ok(vec![Sample::new(op).random([2, 4, 3]).random([4, 1, 3]).random([2])])
}
