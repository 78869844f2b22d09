//! Convolution whose taps are moved by learnt offsets.

use opweave::prelude::*;

use super::build::{Channels, add_bias, weigh_columns};
use super::columns::spatial;
use super::{Walk, Window, WindowAttributes};
use crate::compose::layers::{channels_first, channels_last, count, narrow, regroup};
use crate::compose::math::widen;
use crate::compose::shape::reshape;
use crate::{Mul, ONNX, OPWEAVE};

/// A convolution in which each tap, at each position, is moved by `offset` and weighted by `mask`.
/// Values between pixels are interpolated linearly.
#[op(domain = ONNX, since = [19, 22], composite, samples = samples)]
pub fn deform_conv<T: Float>(
    g: &mut Graph,
    x: Value<T>,
    w: Value<T>,
    #[shape(batch, _, ..positions)] offset: Value<T>,
    b: Option<Value<T>>,
    #[shape(batch, _, ..positions)] mask: Option<Value<T>>,
    #[attr] dilations: Option<&[usize]>,
    #[attr(default = 1)] group: usize,
    #[attr] kernel_shape: Option<&[usize]>,
    #[attr(default = 1)] offset_group: usize,
    #[attr] pads: Option<&[usize]>,
    #[attr] strides: Option<&[usize]>,
) -> Result<Value<T>> {
    let (input, weights) = (g.shape(x)?, g.shape(w)?);
    let channels = Channels::of(&weights, group)?;
    let attributes = WindowAttributes { kernel_shape, strides, dilations, pads, ..Default::default() };
    let window = attributes.over(&input, &weights[2..], false)?;
    channels.check_input(input[1])?;
    let mut prepare = |value| widen(g, value).and_then(|value| channels_last(g, value));
    let (x, offset, mask) = (prepare(x)?, prepare(offset)?, mask.map(&mut prepare).transpose()?);
    let columns = DeformedUnfold { window, offset_groups: offset_group }.apply(g, x, offset)?;
    let columns = mask.map_or(Ok(columns), |mask| masked(g, columns, mask, offset_group))?;
    let y = weigh_columns(g, columns, w.erase(), channels)?;
    let y = add_bias(g, y, b.map(Value::erase))?;
    let y = channels_first(g, y)?;
    narrow(g, y)
}

fn masked(g: &mut Graph, columns: Value, mask: Value, groups: usize) -> Result<Value> {
    let (shape, given) = (g.shape(columns)?, g.shape(mask)?.pop().unwrap_or(0));
    let [ref leading @ .., taps, channels] = *shape else {
        bail!(Internal: "columns have taps and channels")
    };
    ensure!(given == groups * taps, Shape: "`mask` has {given} channels, but there are {groups} groups of {taps} taps");
    let rows = leading.iter().product();
    let mask = regroup(g, mask, &[rows, groups, taps], &[0, 2, 1], &[rows, taps, groups, 1])?;
    let columns = reshape(g, columns, &[rows, taps, groups, channels / groups])?;
    let columns = Mul.apply(g, columns, mask)?;
    reshape(g, columns, &shape)
}

/// The moved taps of a window, as `[batch, ..positions, taps, channels]`, from channels-last images.
/// `offsets` has a distance for each group, tap and axis.
#[op(domain = OPWEAVE, private, types(T = [f32, f64]), infer = infer, samples = unfold_samples)]
fn deformed_unfold<T: Float>(
    #[shape(batch, ..pixels, channels)] x: In<T>,
    offsets: In<T>,
    #[attr] window: &Window,
    #[attr] offset_groups: usize,
    #[dim] channels: usize,
    mut columns: Out<T>,
    pool: &Pool,
) {
    let (walk, size) = (Walk::new(window, x.shape(), columns.shape()), spatial(x.shape()));
    let (rank, taps, width) = (size.len(), window.taps(), channels / offset_groups);
    pool.rows(&mut columns, width, |first, runs| {
        runs.fill(T::ZERO);
        let mut point = smallvec::SmallVec::<[f64; 8]>::from_elem(0.0, rank);
        for (run, values) in interruptible((first..).zip(runs.chunks_exact_mut(width))) {
            let (row, tap, group) =
                (run / offset_groups / taps, run / offset_groups % taps, run % offset_groups);
            let offsets = &offsets[((row * offset_groups + group) * taps + tap) * rank..];
            let mut rest = tap;
            for (i, at) in walk.coordinates(row % walk.positions()) {
                let axis = window.axes()[i];
                let unmoved =
                    (at * axis.stride + rest % axis.size * axis.dilation) as f64 - axis.pads[0] as f64;
                (point[i], rest) = (unmoved + offsets[i].to_f64(), rest / axis.size);
            }
            for (pixel, weight) in corners(&point, size) {
                let source =
                    &x[(row / walk.positions() * walk.pixels() + pixel) * channels + group * width..];
                values.iter_mut().zip(source).for_each(|(value, &x)| *value += x * T::of(weight));
            }
        }
    });
}

/// The pixels around a point that are inside the image, each with its share of the point's value.
fn corners(point: &[f64], size: &[usize]) -> impl Iterator<Item = (usize, f64)> {
    (0..1usize << point.len()).filter_map(move |corner| {
        point.iter().zip(size).enumerate().try_fold((0, 1.0), |(pixel, weight), (axis, (&at, &len))| {
            let near = at.floor() + (corner >> axis & 1) as f64;
            let inside = near >= 0.0 && near < len as f64;
            inside.then(|| (pixel * len + near as usize, weight * (1.0 - (at - near).abs())))
        })
    })
}

fn infer(op: &DeformedUnfold, infer: &mut Infer) -> Result<()> {
    let (mut shape, groups, taps) = (op.window.slide(infer.shape("x")?)?, op.offset_groups, op.window.taps());
    let channels = shape.pop().unwrap_or(0);
    ensure!(groups > 0 && channels % groups == 0, Attribute: "{groups} offset groups cannot share {channels} channels");
    let (given, wanted) =
        (infer.shape("offsets")?, [&shape[..], &[count(&[groups, taps, shape.len() - 1])?]].concat());
    ensure!(given == wanted, Shape: "with their channels last, the offsets have the shape {given:?}, but must have {wanted:?}");
    shape.extend([taps, channels]);
    infer.set_shape("columns", shape)
}

fn samples() -> Result<Vec<Sample>> {
    let sample = Sample::new(DeformConv { offset_group: 2, ..DeformConv::default() });
    let sample = sample.random([1, 2, 3, 2]).random([3, 2, 2, 1]).random([1, 8, 2, 2]);
    Ok(vec![sample.random([3]).random([1, 4, 2, 2])])
}

fn unfold_samples() -> Result<Vec<Sample>> {
    let op = DeformedUnfold { window: Window::square(1, 2, 1, 0)?, offset_groups: 1 };
    Ok(vec![Sample::new(op).random([2, 3, 2]).random([2, 2, 2])])
}
