//! The op that all pooling with a window comes to, and its gradient.

use opweave::kernel::tiles::Cpu;
use opweave::prelude::*;

use crate::OPWEAVE;
use crate::compose::layers::{as_f32, as_f32_mut};
use crate::conv::{Walk, Window};
use crate::kernels::{Floats, Pooling};

/// Channels that are summed side by side, in `f64` since a window can be vast.
const SUMS: usize = 64;

/// What a window is reduced to.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PoolMode {
    /// The greatest number, passing over NaN.
    Max,
    /// The mean of the taps inside the image.
    Average,
    /// The mean of the taps inside the image or its padding.
    AverageWithPads,
}

impl PoolMode {
    /// The same, as the tuned loop takes it.
    pub(crate) fn pooling(self, window: &Window) -> Pooling {
        match self {
            Self::Max => Pooling::Max,
            Self::Average => Pooling::Average,
            Self::AverageWithPads => Pooling::AverageWithPads(window.pair(0, |axis| axis.pads[1])),
        }
    }

    /// One over the number of taps that a position's mean is of.
    fn share<T: Float>(self, walk: &Walk<'_>, position: usize) -> T {
        T::of(walk.taps_inside(position, self == Self::AverageWithPads)).recip()
    }
}

/// Reduces each window of `[batch, ..pixels, channels]`.
#[op(domain = OPWEAVE, private, types(T = [f32, f64]), infer = infer, grad = gradient, samples = samples)]
pub(crate) fn pool_channels_last<T: Float + bytemuck::Pod>(
    #[shape(..pixels, channels)] x: In<T>,
    #[attr] window: &Window,
    #[attr] mode: PoolMode,
    #[dim] channels: usize,
    mut y: Out<T>,
    pool: &Pool,
) {
    let (walk, shape) = (Walk::new(window, x.shape(), y.shape()), y.shape());
    let planar = window.planar().filter(|planar| mode == PoolMode::Max || !planar.is_vast());
    if let (Some(planar), Some(values), Some(y)) = (planar, as_f32(&x), as_f32_mut(&mut y)) {
        let images = window.images(x.shape(), shape);
        return mode.pooling(window).run(
            Cpu::new(pool),
            (&planar, &images),
            channels,
            (&Floats, values),
            (&Floats, y),
        );
    }
    pool.rows(&mut y, channels, |first, rows| {
        for (at, y) in interruptible((first..).zip(rows.chunks_exact_mut(channels))) {
            let (image, position) = (at / walk.positions(), at % walk.positions());
            let x = &x[image * walk.pixels() * channels..];
            if mode == PoolMode::Max {
                y.fill(T::NEG_INFINITY);
                walk.for_each_tap(position, |_, pixel| {
                    for (y, &x) in y.iter_mut().zip(&x[pixel * channels..]) {
                        *y = if x > *y { x } else { *y };
                    }
                });
                continue;
            }
            let share: f64 = mode.share(&walk, position);
            for (first, y) in (0..).step_by(SUMS).zip(y.chunks_mut(SUMS)) {
                let sums = &mut [0.0; SUMS][..y.len()];
                walk.for_each_tap(position, |_, pixel| {
                    for (sum, x) in sums.iter_mut().zip(&x[pixel * channels + first..]) {
                        *sum += x.to_f64();
                    }
                });
                for (y, sum) in y.iter_mut().zip(sums) {
                    *y = T::of(*sum * share);
                }
            }
        }
    });
}

fn infer(op: &PoolChannelsLast, infer: &mut Infer) -> Result<()> {
    let y = op.window.slide(infer.shape("x")?)?;
    infer.set_flops(y.iter().fold(op.window.taps() as u64, |flops, &dim| flops.saturating_mul(dim as u64)));
    infer.set_shape("y", y)
}

fn gradient(op: &PoolChannelsLast, g: &mut Graph, backward: &mut Backward) -> Result<()> {
    let (x, y, dy) = (backward.input("x")?, backward.output("y")?, backward.gradient("y")?);
    backward.set("x", PoolGradient { window: op.window.clone(), mode: op.mode }.apply(g, x, y, dy)?)
}

/// The gradient of channels-last pooling. That of a maximum goes to the first tap that holds it.
#[op(domain = OPWEAVE, private, types(T = [f32, f64]), infer = infer_gradient, samples = gradient_samples)]
fn pool_gradient<T: Float>(
    #[shape(..pixels, channels)] x: In<T>,
    #[shape(..positions, channels)] y: In<T>,
    #[shape(..positions, channels)] dy: In<T>,
    #[attr] window: &Window,
    #[attr] mode: PoolMode,
    #[dim] channels: usize,
    #[per_thread]
    #[shape(channels)]
    mut unclaimed: Scratch<T>,
    #[shape(..pixels, channels)] mut dx: Out<T>,
    pool: &Pool,
) {
    let walk = Walk::new(window, x.shape(), y.shape());
    let image_len = (walk.pixels() * channels).max(1);
    let images = dx.chunks_mut(image_len).zip(x.chunks(image_len)).enumerate();
    pool.for_each_with(unclaimed.per_thread(), images, |unclaimed, (image, (dx, x))| {
        dx.fill(T::ZERO);
        for position in interruptible(0..walk.positions()) {
            let first = (image * walk.positions() + position) * channels;
            let (y, unclaimed) = (&y[first..][..channels], &mut unclaimed[..channels]);
            unclaimed.copy_from_slice(&dy[first..][..channels]);
            let share = if mode == PoolMode::Max { T::ONE } else { mode.share(&walk, position) };
            walk.for_each_tap(position, |_, pixel| {
                let (x, dx) = (&x[pixel * channels..][..channels], &mut dx[pixel * channels..][..channels]);
                match mode {
                    PoolMode::Max => claim(x, y, unclaimed, dx),
                    _ => dx.iter_mut().zip(&*unclaimed).for_each(|(dx, &dy)| *dx += dy * share),
                }
            });
        }
    });
}

/// Moves each unclaimed gradient to `dx` if the tap `x` holds the maximum `y`.
fn claim<T: Float>(x: &[T], y: &[T], unclaimed: &mut [T], dx: &mut [T]) {
    for (((x, y), unclaimed), dx) in x.iter().zip(y).zip(unclaimed).zip(dx) {
        let (claimed, left) = if x == y { (*unclaimed, T::ZERO) } else { (T::ZERO, *unclaimed) };
        (*dx, *unclaimed) = (*dx + claimed, left);
    }
}

/// Checks that the input `y` is what comes of pooling `x`.
pub(super) fn check_pooled(window: &Window, infer: &Infer) -> Result<()> {
    let (given, wanted) = (infer.shape("y")?, window.slide(infer.shape("x")?)?);
    ensure!(*given == *wanted, Shape: "`y` has the shape {given:?}, but pooling `x` gives {wanted}");
    Ok(())
}

fn infer_gradient(op: &PoolGradient, infer: &mut Infer) -> Result<()> {
    check_pooled(&op.window, infer)
}

fn samples() -> Result<Vec<Sample>> {
    let mut samples = Vec::new();
    for mode in [PoolMode::Max, PoolMode::Average, PoolMode::AverageWithPads] {
        for shape in [&[2, 3, 4, 2][..], &[1, 2, 3, 2, 2]] {
            let window = Window::square(shape.len() - 2, 3, 2, 1)?;
            samples.push(Sample::new(PoolChannelsLast { window, mode }).random(shape));
        }
    }
    Ok(samples)
}

fn gradient_samples() -> Result<Vec<Sample>> {
    let op = PoolGradient { window: Window::square(1, 2, 1, 0)?, mode: PoolMode::Average };
    Ok(vec![Sample::new(op).random([2, 3, 2]).random([2, 2, 2]).random([2, 2, 2])])
}
