//! The gradients of [`ConvChannelsLast`], on the tuned kernels.

use opweave::kernel::tiles::Cpu;
use opweave::prelude::*;

use super::build::{Channels, convolve, spread};
use super::kernel::filter;
use super::{Axis, ConvChannelsLast, Window, spatial};
use crate::compose::layers::{count, multiply_adds, regroup};
use crate::compose::math::cast_like;
use crate::compose::shape::reshape;
use crate::linear::check_no_affine;
use crate::{OPWEAVE, Slice};

pub(super) fn gradient(op: &ConvChannelsLast, g: &mut Graph, backward: &mut Backward) -> Result<()> {
    check_no_affine(backward)?;
    ensure!(backward.optional_input("limits")?.is_none(), Unsupported: "the limits have no gradient");
    let (x, w, dy) = (backward.input("x")?, backward.input("w")?, backward.gradient("y")?);
    let (weights, taps) = (g.shape(w)?, op.window.taps());
    let channels = Channels::of(&[weights[0], weights[1] / taps, taps], op.groups)?;
    if backward.wants("x") {
        let dx = match mirrored(&op.window) {
            Some(window) => convolve_back(g, dy, w, window, channels)?,
            None => {
                let shape = g.shape(x)?;
                spread(g, dy, w, op.window.clone(), channels, spatial(&shape))?
            }
        };
        backward.set("x", dx)?;
    }
    if backward.wants("w") {
        let dw = ConvWeightGradient { window: op.window.clone(), groups: op.groups }.apply(g, x, dy)?;
        let dw = regroup(g, dw.erase(), &[weights[0], taps, channels.inputs], &[0, 2, 1], &weights)?;
        backward.set("w", cast_like(g, dw, w)?)?;
    }
    if backward.wants("bias") {
        backward.set("bias", dy)?;
    }
    Ok(())
}

/// The window that gathers from the output what this one would spread over the input, if there is one.
fn mirrored(window: &Window) -> Option<Window> {
    let mirror = |axis: &Axis| {
        let [before, after] = axis.pads.map(|pad| (axis.span() - 1).checked_sub(pad));
        (axis.stride == 1 && axis.overhang == 0).then_some(Axis { pads: [before?, after?], ..*axis })
    };
    Window::new(window.axes().iter().map(mirror).collect::<Option<Vec<_>>>()?).ok()
}

/// Convolves with the taps reversed and the channels exchanged, which needs no buffer of columns.
fn convolve_back(g: &mut Graph, dy: Value, w: Value, window: Window, channels: Channels) -> Result<Value> {
    let (Channels { groups, outputs, inputs }, taps) = (channels, window.taps());
    let w = reshape(g, w, &[groups, outputs, inputs, taps])?;
    let [start, end, axis, step] = [-1, i64::MIN, 3, -1].map(|number| g.vector([number]));
    let w = Slice.apply(g, w, start, end, axis, step)?;
    let w =
        regroup(g, w, &[groups, outputs, inputs, taps], &[0, 2, 1, 3], &[groups * inputs, outputs * taps])?;
    convolve(g, dy, w, None, window, Channels { groups, outputs: inputs, inputs: outputs })
}

/// The gradient of a channels-last convolution's weights, as `[output, tap, input]`.
#[op(domain = OPWEAVE, private, infer = infer, samples = samples, checks_first)]
fn conv_weight_gradient(
    x: In<f32>,
    dy: In<f32>,
    #[attr] window: &Window,
    #[attr] groups: usize,
    #[per_thread] mut scratch: Scratch<f32>,
    mut dw: Out<f32>,
    pool: &Pool,
) -> Result<()> {
    let filter = filter(window, groups, &[dw.shape()[0], dw.shape()[1] * dw.shape()[2]])?;
    if dy.is_empty() {
        dw.fill(0.0);
    } else {
        filter.gradient(
            Cpu::new(pool),
            &window.images(x.shape(), dy.shape()),
            [&x, &dy],
            &mut dw,
            &mut scratch,
        );
    }
    Ok(())
}

fn infer(op: &ConvWeightGradient, infer: &mut Infer) -> Result<()> {
    let (x, dy, taps) = (infer.shape("x")?, infer.shape("dy")?, op.window.taps());
    let mut positions = op.window.slide(x)?;
    let channels = positions.pop().unwrap_or(0);
    let (Some(&[outputs]), Some(0)) = (dy.strip_prefix(&*positions), channels.checked_rem(op.groups)) else {
        bail!(Shape: "{dy:?} cannot come of convolving {x:?} in {} groups", op.groups);
    };
    let inputs = channels / op.groups;
    let filter = filter(&op.window, op.groups, &[outputs, count(&[taps, inputs])?])?;
    infer.set_flops(multiply_adds(dy.iter().chain(&[taps, inputs])));
    infer.set_shape("scratch", [filter.gradient_shape(&op.window.images(x, dy)).scratch_len(1)])?;
    infer.set_shape("dw", [outputs, taps, inputs])
}

fn samples() -> Result<Vec<Sample>> {
    let op = ConvWeightGradient { window: Window::square(2, 3, 2, 1)?, groups: 2 };
    Ok(vec![Sample::new(op).random([2, 3, 4, 4]).random([2, 2, 2, 6])])
}
