//! `MaxPool`, `AveragePool` and `LpPool`.

use opweave::prelude::*;

use super::indices::MaxIndices;
use super::kernel::{PoolChannelsLast, PoolMode};
use crate::compose::layers::{channels_first, channels_last, narrow};
use crate::compose::math::{cast, scalar_like, widen};
use crate::conv::{AutoPad, Axis, Window, WindowAttributes};
use crate::elementwise::NormRoot;
use crate::export::pool_opsets;
use crate::integer::BytePool;
use crate::linear::scaled;
use crate::{Abs, Mul, ONNX, Pow};

/// The greatest value in each window of `[batch, channels, ..]`, and its position in the flattened input.
#[op(
    domain = ONNX, since = [1, 8, 10, 11, 12, 22], composite, samples = max_samples,
    types(T = [f32, f16, bf16, f64, i8, u8]),
    opsets = pool_opsets,
)]
pub fn max_pool<T: Number>(
    g: &mut Graph,
    x: Value<T>,
    #[attr(default = AutoPad::NotSet)] auto_pad: AutoPad,
    #[attr(default = false)] ceil_mode: bool,
    #[attr] dilations: Option<&[usize]>,
    #[attr] kernel_shape: &[usize],
    #[attr] pads: Option<&[usize]>,
    /// Whether positions within an image count along the first spatial axis first.
    #[attr(default = false)]
    storage_order: bool,
    #[attr] strides: Option<&[usize]>,
    #[outputs] count: usize,
) -> Result<(Value<T>, Option<Value<i64>>)> {
    let attributes = WindowAttributes { auto_pad, kernel_shape: None, strides, dilations, pads };
    let window = attributes.over(&g.shape(x)?, kernel_shape, ceil_mode)?;
    if T::DATA_TYPE.is_int()
        && count <= 1
        && window.planar().is_some()
        && window.taps() <= BytePool::MOST_TAPS
    {
        let x = channels_last(g, x.erase())?;
        let op = BytePool {
            window: Some(window),
            mode: PoolMode::Max,
            zero: 0,
            scale: 1.0,
            to: T::DATA_TYPE,
            grid: None,
        };
        let y = op.apply(g, x)?;
        return Ok((channels_first(g, y)?.typed(g)?, None));
    }
    let x = if T::DATA_TYPE.is_int() { cast(g, x, DataType::F32)? } else { widen(g, x)? };
    let x = channels_last(g, x)?;
    let y = PoolChannelsLast { window: window.clone(), mode: PoolMode::Max }.apply(g, x)?;
    let locate = || {
        let indices = MaxIndices { window, column_major: storage_order }.apply(g, x, y)?;
        channels_first(g, indices.erase())?.typed(g)
    };
    let indices = (count > 1).then(locate).transpose()?;
    let y = channels_first(g, y)?;
    Ok((narrow(g, y)?, indices))
}

/// The mean of each window of `[batch, channels, ..]`.
///
/// Under `ceil_mode`, the last window may reach beyond the padding. `count_include_pad` leaves those taps
/// out, as PyTorch and onnxruntime do. It counts them in a dilated window, which PyTorch does not have,
/// as ONNX's reference does.
#[op(domain = ONNX, since = [1, 7, 10, 11, 19, 22], composite, samples = average_samples, opsets = pool_opsets)]
pub fn average_pool<T: Float>(
    g: &mut Graph,
    x: Value<T>,
    #[attr(default = AutoPad::NotSet)] auto_pad: AutoPad,
    #[attr(default = false)] ceil_mode: bool,
    #[attr(default = false)] count_include_pad: bool,
    #[attr] dilations: Option<&[usize]>,
    #[attr] kernel_shape: &[usize],
    #[attr] pads: Option<&[usize]>,
    #[attr] strides: Option<&[usize]>,
) -> Result<Value<T>> {
    let attributes = WindowAttributes { auto_pad, kernel_shape: None, strides, dilations, pads };
    let mut window = attributes.over(&g.shape(x)?, kernel_shape, ceil_mode)?;
    if window.axes().iter().any(|axis| axis.dilation > 1) {
        window = overhang_as_padding(&window)?;
    }
    let x = widen(g, x)?;
    let y =
        pool(g, x, window, if count_include_pad { PoolMode::AverageWithPads } else { PoolMode::Average })?;
    narrow(g, y)
}

/// The `p`-norm of each window of `[batch, channels, ..]`.
#[op(domain = ONNX, since = [2, 11, 18, 22], composite, samples = lp_samples)]
pub fn lp_pool<T: Float>(
    g: &mut Graph,
    x: Value<T>,
    #[attr(default = AutoPad::NotSet)] auto_pad: AutoPad,
    #[attr(default = false)] ceil_mode: bool,
    #[attr] dilations: Option<&[usize]>,
    #[attr] kernel_shape: &[usize],
    #[attr(default = 2)] p: u32,
    #[attr] pads: Option<&[usize]>,
    #[attr] strides: Option<&[usize]>,
) -> Result<Value<T>> {
    let attributes = WindowAttributes { auto_pad, kernel_shape: None, strides, dilations, pads };
    let window = attributes.over(&g.shape(x)?, kernel_shape, ceil_mode)?;
    let x = widen(g, x)?;
    let y = p_norm(g, x, p, &|g, powers| window_sums(g, powers, &window))?;
    narrow(g, y)
}

/// Pools `[batch, channels, ..]`.
pub(super) fn pool(g: &mut Graph, x: Value, window: Window, mode: PoolMode) -> Result<Value> {
    let x = channels_last(g, x)?;
    let y = PoolChannelsLast { window, mode }.apply(g, x)?;
    channels_first(g, y)
}

/// The sum of each window of `[batch, channels, ..]`, which is of `f32` or `f64`.
pub(crate) fn window_sums(g: &mut Graph, x: Value, window: &Window) -> Result<Value> {
    let means = pool(g, x, overhang_as_padding(window)?, PoolMode::AverageWithPads)?;
    scaled(g, means, window.taps() as f32)
}

/// The window with which every mean that counts the padding is of all the taps.
fn overhang_as_padding(window: &Window) -> Result<Window> {
    let padded =
        |axis: &Axis| Axis { pads: [axis.pads[0], axis.pads[1] + axis.overhang], overhang: 0, ..*axis };
    Window::new(window.axes().iter().map(padded))
}

/// The `p`th root of what `sum` makes of the `p`th powers of the magnitudes.
pub(crate) fn p_norm(
    g: &mut Graph,
    x: Value,
    p: u32,
    sum: &dyn Fn(&mut Graph, Value) -> Result<Value>,
) -> Result<Value> {
    ensure!(p > 0, Attribute: "`p` must be positive");
    let powers = if p == 2 {
        Mul.apply(g, x, x)?
    } else {
        let magnitudes = Abs.apply(g, x)?;
        let exponent = scalar_like(g, x, p.into())?;
        Pow.apply(g, magnitudes, exponent)?
    };
    let sums = sum(g, powers)?;
    if p == 1 { Ok(sums) } else { NormRoot { p }.apply(g, sums) }
}

fn max_samples() -> Result<Vec<Sample>> {
    let (auto_pad, kernel_shape, strides) = (AutoPad::NotSet, vec![2, 2], Some(vec![2, 1]));
    let op = MaxPool {
        auto_pad,
        ceil_mode: true,
        dilations: None,
        kernel_shape,
        pads: None,
        storage_order: true,
        strides,
    };
    Ok(vec![Sample::new(op).random([2, 2, 3, 3])])
}

fn average_samples() -> Result<Vec<Sample>> {
    let (auto_pad, kernel_shape, dilations) = (AutoPad::SameUpper, vec![2], Some(vec![3]));
    let op = AveragePool {
        auto_pad,
        ceil_mode: false,
        count_include_pad: false,
        dilations,
        kernel_shape,
        pads: None,
        strides: None,
    };
    Ok(vec![Sample::new(op).random([2, 2, 5])])
}

fn lp_samples() -> Result<Vec<Sample>> {
    let (auto_pad, kernel_shape) = (AutoPad::Valid, vec![2, 2]);
    let op =
        LpPool { auto_pad, ceil_mode: false, dilations: None, kernel_shape, p: 3, pads: None, strides: None };
    Ok(vec![Sample::new(op).random([1, 2, 3, 3])])
}
