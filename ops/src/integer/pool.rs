//! The op that pooling of bytes comes to.

use opweave::kernel::Byte;
use opweave::kernel::product::{IntOutput, Rescale};
use opweave::kernel::tiles::Cpu;
use opweave::prelude::*;

use super::sums::Steps;
use crate::OPWEAVE;
use crate::conv::Window;
use crate::kernels::{self, Centred, Images, Pooling, Rescaled};
use crate::pool::PoolMode;

/// Reduces each window of `x - zero`, which is `[batch, ..pixels, channels]`, and multiplies that by `scale`. If `to`
/// is a byte, it is then rounded to `grid`. With no window, each whole image is one.
#[op(
    domain = OPWEAVE, private, types(X = [u8, i8], Y = [f32, u8, i8]),
    infer = infer, grad = none, samples = samples, same_as = super::formulas::BytePoolFormula,
)]
pub(crate) fn byte_pool<X: Byte, Y: IntOutput>(
    #[shape(count, ..pixels, channels)] x: In<X>,
    #[attr] window: Option<&Window>,
    #[attr] mode: PoolMode,
    #[attr] zero: i32,
    #[attr] scale: f32,
    #[attr] to: TypeOf<Y>,
    #[attr] grid: Option<Steps>,
    #[dim] count: usize,
    #[dim] pixels: usize,
    #[dim] channels: usize,
    mut y: Out<Y>,
    pool: &Pool,
) {
    let whole = kernels::Window { size: [1, pixels], strides: [1; 2], dilations: [1; 2] };
    let (pooling, planar, images) = match window.and_then(|window| Some((window, window.planar()?))) {
        Some((window, planar)) => (mode.pooling(window), planar, window.images(x.shape(), y.shape())),
        None => {
            let pooling = if mode == PoolMode::Max { Pooling::Max } else { Pooling::Average };
            (pooling, whole, Images { count, input: [1, pixels], output: [1; 2], pads: [0; 2] })
        }
    };
    let rescale = Rescale { factors: &[scale], grid: grid.unwrap_or_default().0, ..Rescale::default() };
    let (source, sink) = (Centred::new(X::DATA_TYPE == DataType::I8, zero), Rescaled::new(rescale));
    pooling.run(
        Cpu::new(pool),
        (&planar, &images),
        channels,
        (&source, bytemuck::cast_slice(&x)),
        (&sink, &mut y),
    );
}

fn infer(op: &BytePool, infer: &mut Infer) -> Result<()> {
    let mut y = Shape::from(infer.shape("x")?);
    let last = y.len() - 1;
    ensure!(op.scale > 0.0 && op.zero.abs() <= 255, Attribute: "the scale must be positive, and the zero point a byte");
    let taps = match &op.window {
        Some(window) => {
            ensure!(window.planar().is_some(), Shape: "the window must have one or two axes");
            y = window.slide(&y)?;
            window.taps()
        }
        None => y[1..last].iter_mut().map(|len| std::mem::replace(len, 1)).fold(1, usize::saturating_mul),
    };
    ensure!((1..=BytePool::MOST_TAPS).contains(&taps), Shape: "a window of bytes cannot have {taps} taps");
    infer.set_flops(y.iter().fold(taps as u64, |flops, &len| flops.saturating_mul(len as u64)));
    infer.set_shape("y", y)
}

impl BytePool {
    /// The sums are in `f32`, where so many bytes add up exactly.
    pub(crate) const MOST_TAPS: usize = 1 << 16;
}

fn samples() -> Result<Vec<Sample>> {
    let pool = |window, mode, to| Sample::new(BytePool { window, mode, zero: 3, scale: 0.5, to, grid: None });
    let window = Window::square(2, 3, 2, 1)?;
    Ok(vec![
        pool(Some(window.clone()), PoolMode::Max, DataType::I8).random([2, 3, 4, 2]),
        pool(Some(window), PoolMode::AverageWithPads, DataType::F32).random([1, 3, 4, 2]),
        pool(None, PoolMode::Average, DataType::F32).random([2, 3, 4, 2]),
    ])
}
