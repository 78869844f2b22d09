//! Copying windows out of images and adding them back: two ops, each the other's gradient, that turn a
//! convolution of any rank and type into a matrix product.

use opweave::prelude::*;

use super::{Walk, Window};
use crate::OPWEAVE;
use crate::compose::arguments::sizes;
use crate::compose::shape::signed;

/// The taps of a window at each of `positions`, as `[batch, ..positions, taps, channels]`, from
/// channels-last images. Taps outside the image are zero.
#[op(
    domain = OPWEAVE, since = 2, private,
    infer = infer_unfold, grad = unfold_gradient, samples = unfold_samples,
)]
pub(crate) fn unfold(
    x: In<Any>,
    #[shape(_)] positions: Known<i64>,
    #[attr] window: &Window,
    mut columns: Out<Any>,
    pool: &Pool,
) {
    let walk = Walk::new(window, x.shape(), columns.shape());
    let (pixel_len, count) = (x.shape()[positions.len() + 1] * x.element_size(), walk.positions());
    let row_len = window.taps() * pixel_len;
    pool.rows(columns.bytes_mut(), row_len, |first, rows| {
        rows.fill(0);
        for (at, row) in interruptible((first..).zip(rows.chunks_exact_mut(row_len))) {
            let image = &x.bytes()[at / count * walk.pixels() * pixel_len..];
            walk.for_each_tap(at % count, |tap, pixel| {
                row[tap * pixel_len..][..pixel_len].copy_from_slice(&image[pixel * pixel_len..][..pixel_len]);
            });
        }
    });
}

/// Adds each tap of `[batch, ..positions, taps, channels]` to its pixel of channels-last images of `size`.
#[op(
    domain = OPWEAVE, since = 2, private, types(T = [f32, f64]),
    infer = infer_fold, grad = fold_gradient, samples = fold_samples,
)]
pub(crate) fn fold<T: Float>(
    #[shape(..windows, _, channels)] columns: In<T>,
    #[shape(_)] size: Known<i64>,
    #[attr] window: &Window,
    #[dim] channels: usize,
    mut y: Out<T>,
    pool: &Pool,
) {
    if y.is_empty() {
        return;
    }
    let walk = Walk::new(window, y.shape(), columns.shape());
    let (row_len, image_len) = (window.taps() * channels, size.iter().product::<i64>() as usize * channels);
    pool.for_each(y.chunks_mut(image_len).enumerate(), |(image, y)| {
        y.fill(T::ZERO);
        let rows = columns[image * walk.positions() * row_len..].chunks_exact(row_len);
        vectorize(
            #[inline(always)]
            || {
                for (position, row) in rows.take(walk.positions()).enumerate() {
                    walk.for_each_tap(
                        position,
                        #[inline(always)]
                        |tap, pixel| {
                            let sums = y[pixel * channels..][..channels].iter_mut();
                            sums.zip(&row[tap * channels..]).for_each(|(sum, &value)| *sum += value);
                        },
                    );
                }
            },
        );
    });
}

/// The spatial axes of `[batch, .., channels]`.
pub(crate) fn spatial(shape: &[usize]) -> &[usize] {
    &shape[1..shape.len() - 1]
}

fn infer_unfold(op: &Unfold, infer: &mut Infer) -> Result<()> {
    let (x, rank) = (infer.shape("x")?, op.window.axes().len());
    let positions = sizes("positions", infer.known("positions")?)?;
    ensure!(x.len() == rank + 2 && positions.len() == rank, Shape: "the window, the images and the positions differ in rank");
    infer.set_shape("columns", [&x[..1], &positions[..], &[op.window.taps(), x[rank + 1]]].concat())
}

fn infer_fold(op: &Fold, infer: &mut Infer) -> Result<()> {
    let (columns, rank) = (infer.shape("columns")?, op.window.axes().len());
    let size = sizes("size", infer.known("size")?)?;
    let fits = columns.len() == rank + 3 && size.len() == rank && columns[rank + 1] == op.window.taps();
    ensure!(fits, Shape: "the columns {columns:?} do not fit the window and the size {size}");
    infer.set_shape("y", [&columns[..1], &size[..], &columns[rank + 2..]].concat())
}

fn unfold_gradient(op: &Unfold, g: &mut Graph, backward: &mut Backward) -> Result<()> {
    let size = g.vector(signed(spatial(&g.shape(backward.input("x")?)?))?);
    backward.set("x", Fold { window: op.window.clone() }.apply(g, backward.gradient("columns")?, size)?)
}

fn fold_gradient(op: &Fold, g: &mut Graph, backward: &mut Backward) -> Result<()> {
    let positions = g.vector(signed(&g.shape(backward.input("columns")?)?[1..=op.window.axes().len()])?);
    backward
        .set("columns", Unfold { window: op.window.clone() }.apply(g, backward.gradient("y")?, positions)?)
}

fn unfold_samples() -> Result<Vec<Sample>> {
    let x = Tensor::new([1, 2, 3, 1], [1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    Ok(vec![Sample::new(Unfold { window: Window::square(2, 2, 2, 1)? }).input(x).input([2_i64, 2])])
}

fn fold_samples() -> Result<Vec<Sample>> {
    Ok(vec![
        Sample::new(Fold { window: Window::square(2, 3, 2, 1)? }).random([2, 2, 2, 9, 2]).input([3_i64, 4]),
    ])
}
