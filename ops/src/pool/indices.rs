//! Where the maxima of a pooling came from, and putting values back there.

use opweave::prelude::*;

use super::kernel::check_pooled;
use crate::compose::arguments::{known_ints, sizes};
use crate::compose::shape::{flatten, gather};
use crate::conv::{AutoPad, Walk, Window, WindowAttributes, spatial, spread_size};
use crate::{ONNX, OPWEAVE};

/// For each maximum `y` of channels-last images `x`, the flat position of the first tap that holds it,
/// counted as if the channels were first. A window with no tap inside the image gives -1.
#[op(domain = OPWEAVE, private, types(T = [f32, f64]), infer = infer, grad = none, samples = samples)]
pub(super) fn max_indices<T: Float>(
    #[shape(..pixels, channels)] x: In<T>,
    #[shape(..positions, channels)] y: In<T>,
    #[attr] window: &Window,
    #[attr] column_major: bool,
    #[dim] channels: usize,
    #[shape(..positions, channels)] mut indices: Out<i64>,
) {
    let (walk, size) = (Walk::new(window, x.shape(), y.shape()), spatial(x.shape()));
    let rows = indices.chunks_exact_mut(channels.max(1)).zip(y.chunks_exact(channels.max(1)));
    for (at, (indices, maxima)) in interruptible(rows.enumerate()) {
        let (image, position) = (at / walk.positions(), at % walk.positions());
        let mut first = None;
        indices.fill(-1);
        walk.for_each_tap(position, |_, pixel| {
            let reversed = || {
                size.iter().rev().fold((0, pixel), |(to, rest), len| (to * len + rest % len, rest / len)).0
            };
            let place = if column_major { reversed() } else { pixel } as i64;
            first = first.or(Some(place));
            let taps = &x[(image * walk.pixels() + pixel) * channels..];
            for ((index, maximum), tap) in indices.iter_mut().zip(maxima).zip(taps) {
                *index += (place + 1) * i64::from((*index < 0) & (tap == maximum));
            }
        });
        let Some(first) = first else { continue };
        for (channel, index) in indices.iter_mut().enumerate() {
            *index = ((image * channels + channel) * walk.pixels()) as i64
                + if *index < 0 { first } else { *index };
        }
    }
}

fn infer(op: &MaxIndices, infer: &mut Infer) -> Result<()> {
    check_pooled(&op.window, infer)
}

fn samples() -> Result<Vec<Sample>> {
    let op = MaxIndices { window: Window::square(2, 2, 1, 0)?, column_major: true };
    Ok(vec![Sample::new(op).random([1, 3, 2, 2]).random([1, 2, 1, 2])])
}

/// Undoes a `MaxPool` as far as it can be: zeros, with each value at the flat position that `indices` gives.
#[op(domain = ONNX, since = [9, 11, 22], composite, samples = unpool_samples)]
pub fn max_unpool<T: Float>(
    g: &mut Graph,
    #[shape(batch, channels, ..pixels)] x: Value<T>,
    #[shape(batch, channels, ..pixels)] indices: Value<i64>,
    #[known] output_shape: Option<Value<i64>>,
    #[attr] kernel_shape: &[usize],
    #[attr] pads: Option<&[usize]>,
    #[attr] strides: Option<&[usize]>,
) -> Result<Value<T>> {
    let input = g.shape(x)?;
    let window = WindowAttributes { strides, pads, ..Default::default() }.explicit(kernel_shape)?;
    let shape = match output_shape {
        Some(shape) => sizes("output_shape", &known_ints(g, shape)?)?.to_vec(),
        None => [&input[..2], &spread_size(&window, &input[2..], AutoPad::NotSet, None, None)?.1].concat(),
    };
    ensure!(shape.len() == input.len(), Shape: "`output_shape` is {shape:?}, but the input has {} axes", input.len());
    Place { shape }.apply(g, x, indices)
}

/// Zeros of `shape`, with each value at its flat position. Of values with one position, the last stays.
#[op(domain = OPWEAVE, private, infer = infer_place, grad = place_gradient, samples = place_samples, checks_first)]
fn place<T: Float>(
    #[shape(..all)] x: In<T>,
    #[shape(..all)] indices: In<i64>,
    #[attr] shape: &[usize],
    mut y: Out<T>,
) -> Result<()> {
    y.fill(T::ZERO);
    for (&value, &index) in x.iter().zip(indices.iter()) {
        let Some(slot) = usize::try_from(index).ok().and_then(|at| y.get_mut(at)) else {
            bail!("the index {index} is outside the output, whose shape is {shape:?}");
        };
        *slot = value;
    }
    Ok(())
}

fn infer_place(op: &Place, infer: &mut Infer) -> Result<()> {
    infer.set_shape("y", &*op.shape)
}

fn place_gradient(_: &Place, g: &mut Graph, backward: &mut Backward) -> Result<()> {
    let dy = flatten(g, backward.gradient("y")?)?;
    let indices = backward.input("indices")?.typed(g)?;
    backward.set("x", gather(g, dy, 0, indices)?)
}

fn sample(op: Sample) -> Result<Sample> {
    Ok(op.random([1, 1, 2]).input(Tensor::new([1, 1, 2], [1_i64, 2])?))
}

fn unpool_samples() -> Result<Vec<Sample>> {
    Ok(vec![
        sample(Sample::new(MaxUnpool { kernel_shape: vec![2], pads: None, strides: Some(vec![2]) }))?
            .absent(),
    ])
}

fn place_samples() -> Result<Vec<Sample>> {
    Ok(vec![sample(Sample::new(Place { shape: vec![2, 2] }))?])
}
