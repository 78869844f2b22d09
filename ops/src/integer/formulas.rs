//! What the kernels on bytes mean, in plain ops. The self-test holds each kernel to its formula.

use opweave::prelude::*;

use super::{Quantize, Steps};
use crate::compose::math::cast;
use crate::compose::shape::reshape;
use crate::conv::{Channels, Window, convolve};
use crate::linear::{centred, product, scaled};
use crate::pool::{GlobalAverageChannelsLast, PoolChannelsLast, PoolMode};
use crate::{Add, Mul, OPWEAVE, Sub};

/// The formula of `ByteProduct`.
#[op(domain = OPWEAVE, private, composite)]
pub(super) fn byte_product_formula(
    g: &mut Graph,
    a: Value,
    b: Value,
    a_zero: Option<Value>,
    b_zero: Option<Value>,
    bias: Option<Value>,
    scales: Option<Value>,
    addends: Option<Value>,
    #[attr] to: DataType,
    #[attr] grid: Option<Steps>,
) -> Result<Value> {
    let a_zero = a_zero.map(|zeros| as_column(g, zeros)).transpose()?;
    let (a, b) = (centred(g, a, a_zero, DataType::I32)?, centred(g, b, b_zero, DataType::I32)?);
    let sums = product(g, a, b)?;
    finished(g, sums, [bias, scales, addends], to, grid)
}

/// The formula of `ByteConv`.
#[op(domain = OPWEAVE, private, composite)]
pub(super) fn byte_conv_formula(
    g: &mut Graph,
    x: Value,
    #[shape(outputs, row)] w: Value,
    x_zero: Option<Value>,
    w_zero: Option<Value>,
    bias: Option<Value>,
    scales: Option<Value>,
    addends: Option<Value>,
    #[attr] window: &Window,
    #[attr] groups: usize,
    #[attr] to: DataType,
    #[attr] grid: Option<Steps>,
    #[dim] outputs: usize,
    #[dim] row: usize,
) -> Result<Value> {
    let w_zero = w_zero.map(|zeros| as_column(g, zeros)).transpose()?;
    let (x, w) = (centred(g, x, x_zero, DataType::I32)?, centred(g, w, w_zero, DataType::I32)?);
    let channels = Channels::of(&[outputs, row / window.taps(), window.taps()], groups)?;
    let sums = convolve(g, x, w, None, window.clone(), channels)?;
    finished(g, sums, [bias, scales, addends], to, grid)
}

/// The formula of `BytePool`, for a mean or a window.
#[op(domain = OPWEAVE, private, composite)]
pub(super) fn byte_pool_formula(
    g: &mut Graph,
    x: Value,
    #[attr] window: Option<&Window>,
    #[attr] mode: PoolMode,
    #[attr] zero: i32,
    #[attr] scale: f32,
    #[attr] to: DataType,
    #[attr] grid: Option<Steps>,
) -> Result<Value> {
    let (x, zero) = (cast(g, x, DataType::F32)?, g.scalar(zero as f32).erase());
    let x = Sub.apply(g, x, zero)?;
    let y = match window {
        Some(window) => PoolChannelsLast { window: window.clone(), mode }.apply(g, x)?,
        None => GlobalAverageChannelsLast.apply(g, x)?.erase(),
    };
    let y = scaled(g, y, scale)?;
    rounded(g, y, to, grid)
}

fn as_column(g: &mut Graph, list: Value) -> Result<Value> {
    reshape(g, list, &[g.info(list)?.len(), 1])
}

fn finished(
    g: &mut Graph,
    sums: Value,
    [bias, scales, addends]: [Option<Value>; 3],
    to: DataType,
    grid: Option<Steps>,
) -> Result<Value> {
    let sums = bias.map_or(Ok(sums), |bias| Add.apply(g, sums, bias))?;
    if to == DataType::I32 {
        return Ok(sums);
    }
    let y = cast(g, sums, DataType::F32)?;
    let y = scales.map_or(Ok(y), |scales| Mul.apply(g, y, scales))?;
    let y = addends.map_or(Ok(y), |addends| Add.apply(g, y, addends))?;
    rounded(g, y, to, grid)
}

fn rounded(g: &mut Graph, y: Value, to: DataType, grid: Option<Steps>) -> Result<Value> {
    let (least, most) = match to {
        DataType::U8 => (0, 255),
        DataType::I8 => (-128, 127),
        _ => return Ok(y),
    };
    let grid = grid.unwrap_or_default().0;
    let [low, high] = [grid.low, grid.high].map(|limit| limit.clamp(least, most).into());
    let [one, zero] = [1.0, f32::from(grid.zero)].map(|number| g.scalar(number));
    Quantize { to, low, high }.apply(g, y, one, zero)
}
