//! Pooling over whole images.

use opweave::prelude::*;

use super::kernel::PoolMode;
use super::standard::{p_norm, pool};
use crate::compose::layers::{channels_first, channels_last, narrow};
use crate::compose::math::{mean, sum, widen};
use crate::compose::shape::{expand, reshape};
use crate::conv::{Window, spatial};
use crate::linear::scaled;
use crate::reduce::{Lanes, means};
use crate::{ONNX, OPWEAVE};

/// The mean of each channel of `[batch, channels, ..]`. The spatial axes remain, with length 1.
#[op(domain = ONNX, since = [1, 22], composite)]
pub fn global_average_pool<T: Float>(
    g: &mut Graph,
    #[shape(_, _, _, ..rest)] x: Value<T>,
) -> Result<Value<T>> {
    let x = widen(g, x)?;
    let y = if g.dtype(x)? == DataType::F32 {
        let x = channels_last(g, x)?;
        let y = GlobalAverageChannelsLast.apply(g, x)?;
        channels_first(g, y.erase())?
    } else {
        mean(g, x, &spatial_axes(g, x)?, true)?
    };
    narrow(g, y)
}

/// The greatest value in each channel of `[batch, channels, ..]`. The spatial axes remain, with length 1.
#[op(domain = ONNX, since = [1, 22], composite)]
pub fn global_max_pool<T: Float>(g: &mut Graph, #[shape(_, _, _, ..rest)] x: Value<T>) -> Result<Value<T>> {
    let (mut shape, x) = (g.shape(x)?, widen(g, x)?);
    let pixels = shape[2..].iter().product();
    ensure!(pixels > 0, Shape: "the images of {shape} are empty, so they have no greatest value");
    let x = reshape(g, x, &[shape[0], shape[1], pixels])?;
    let y = pool(g, x, Window::square(1, pixels, 1, 0)?, PoolMode::Max)?;
    shape[2..].fill(1);
    let y = reshape(g, y, &shape)?;
    narrow(g, y)
}

/// The `p`-norm of each channel of `[batch, channels, ..]`. The spatial axes remain, with length 1.
#[op(domain = ONNX, since = [2, 22], composite)]
pub fn global_lp_pool<T: Float>(
    g: &mut Graph,
    #[shape(_, _, _, ..rest)] x: Value<T>,
    #[attr(default = 2)] p: u32,
) -> Result<Value<T>> {
    let (x, axes) = (widen(g, x)?, spatial_axes(g, x.erase())?);
    let y = p_norm(g, x, p, &|g, powers| sum(g, powers, &axes, true))?;
    narrow(g, y)
}

fn spatial_axes(g: &Graph, x: Value) -> Result<Vec<usize>> {
    Ok((2..g.info(x)?.rank()).collect())
}

/// The mean of each channel of `[batch, ..pixels, channels]`. The spatial axes remain, with length 1.
#[op(domain = OPWEAVE, private, infer = infer, grad = gradient, flops = batch * pixels * channels)]
pub(crate) fn global_average_channels_last(
    #[shape(batch, ..pixels, channels)] x: In<f32>,
    mut y: Out<f32>,
    pool: &Pool,
) {
    means(pool, Lanes::across(x.shape(), 1..x.shape().len() - 1), &x, &mut y);
}

fn infer(_: &GlobalAverageChannelsLast, infer: &mut Infer) -> Result<()> {
    let mut shape = Shape::from(infer.shape("x")?);
    let last = shape.len() - 1;
    shape[1..last].fill(1);
    infer.set_shape("y", shape)
}

fn gradient(_: &GlobalAverageChannelsLast, g: &mut Graph, backward: &mut Backward) -> Result<()> {
    let shape = g.shape(backward.input("x")?)?;
    let pixels: usize = spatial(&shape).iter().product();
    let share = scaled(g, backward.gradient("y")?, (pixels as f32).recip())?;
    backward.set("x", expand(g, share, &shape)?)
}
