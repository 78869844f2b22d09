//! Normalisation of each item on its own: over its last axes, or over groups of its channels.

use opweave::prelude::*;
use opweave::tensor::{broadcast_shapes, normalize_axis};

use super::batch::per_channel;
use super::moments::{Moments, inverse_deviation};
use super::rows::RowNorm;
use crate::compose::layers::narrow;
use crate::compose::math::{cast, cast_like, scalar_like, widen};
use crate::compose::shape::{expand, reshape};
use crate::{Add, Mul, ONNX};

/// Gives the axes from `axis` on a mean of 0 and a variance of 1, then scales and shifts them. It can
/// also return the mean and one over the standard deviation, in the type `stash_type`.
#[op(domain = ONNX, since = 17, composite, samples = layer_samples)]
pub fn layer_normalization<T: Float>(
    g: &mut Graph,
    x: Value<T>,
    scale: Value<T>,
    b: Option<Value<T>>,
    #[attr(default = -1)] axis: i64,
    #[attr(default = 1e-5)] epsilon: f32,
    #[attr(default = DataType::F32)] stash_type: DataType,
    #[outputs] count: usize,
) -> Result<(Value<T>, Option<Value>, Option<Value>)> {
    let (x, rank) = (widen(g, x)?, g.info(x)?.rank());
    let axis = normalize_axis(axis, rank)?;
    let y = normalise(
        g,
        x,
        axis,
        [Some(scale.erase()), b.map(Value::erase)],
        RowNorm { centred: true, epsilon },
    )?;
    let y = narrow(g, y)?;
    if count == 1 {
        return Ok((y, None, None));
    }
    let moments = Moments::of(g, x, &Vec::from_iter(axis..rank), true)?;
    let inverse = inverse_deviation(g, moments.variance, epsilon)?;
    let mean = moments.mean.map(|mean| cast(g, mean, stash_type)).transpose()?;
    Ok((y, mean, Some(cast(g, inverse, stash_type)?)))
}

/// Divides the axes from `axis` on by their root mean square, then scales them.
#[op(domain = ONNX, name = "RMSNormalization", since = 23, composite, samples = rms_samples)]
pub fn rms_normalization<T: Float, V: Float>(
    g: &mut Graph,
    x: Value<T>,
    scale: Value<V>,
    #[attr(default = -1)] axis: i64,
    #[attr(default = 1e-5)] epsilon: f32,
    #[attr(default = DataType::F32)] stash_type: DataType,
) -> Result<Value<V>> {
    let (x, axis) = (stashed(g, x.erase(), stash_type)?, normalize_axis(axis, g.info(x)?.rank())?);
    let y = normalise(g, x, axis, [Some(scale.erase()), None], RowNorm { centred: false, epsilon })?;
    narrow(g, y)
}

/// Gives each group of channels of each item a mean of 0 and a variance of 1, then scales and shifts
/// each channel.
#[op(domain = ONNX, since = 21, composite, samples = group_samples)]
pub fn group_normalization<T: Float>(
    g: &mut Graph,
    #[shape(_, channels, ..pixels)] x: Value<T>,
    #[shape(channels)] scale: Value<T>,
    #[shape(channels)] bias: Value<T>,
    #[attr(default = 1e-5)] epsilon: f32,
    #[attr] num_groups: usize,
    #[attr(default = DataType::F32)] stash_type: DataType,
) -> Result<Value<T>> {
    let x = stashed(g, x.erase(), stash_type)?;
    let y = normalise_groups(g, x, num_groups, epsilon)?;
    let y = per_channel(g, y, scale.erase(), bias.erase())?;
    narrow(g, y)
}

/// `GroupNormalization` from when the scale and the bias were given for each group.
#[op(
    domain = ONNX, name = "GroupNormalization", since = 18, composite, samples = group_v18_samples,
    convert = super::export::convert_group_v18,
)]
pub(super) fn group_normalization_v18<T: Float>(
    g: &mut Graph,
    #[shape(_, channels, ..pixels)] x: Value<T>,
    #[shape(num_groups)] scale: Value<T>,
    #[shape(num_groups)] bias: Value<T>,
    #[attr(default = 1e-5)] epsilon: f32,
    #[attr] num_groups: usize,
    #[dim] channels: usize,
) -> Result<Value<T>> {
    let each = group_size(channels, num_groups)?;
    let mut repeat = |values| {
        let values = reshape(g, values, &[num_groups, 1])?;
        let values = expand(g, values, &[num_groups, each])?;
        reshape(g, values, &[channels])
    };
    let (scale, bias) = (repeat(scale)?, repeat(bias)?);
    GroupNormalization { epsilon, num_groups, stash_type: DataType::F32 }.apply(g, x, scale, bias)
}

/// Gives each channel of each item a mean of 0 and a variance of 1, then scales and shifts it.
#[op(domain = ONNX, since = [6, 22], composite)]
pub fn instance_normalization<T: Float>(
    g: &mut Graph,
    #[shape(_, channels, ..pixels)] input: Value<T>,
    #[shape(channels)] scale: Value<T>,
    #[shape(channels)] b: Value<T>,
    #[attr(default = 1e-5)] epsilon: f32,
    #[dim] channels: usize,
) -> Result<Value<T>> {
    GroupNormalization { epsilon, num_groups: channels.max(1), stash_type: DataType::F32 }
        .apply(g, input, scale, b)
}

/// `x` in a type at least as precise as `stash_type`, `f32` and its own.
fn stashed(g: &mut Graph, x: Value, stash_type: DataType) -> Result<Value> {
    if stash_type == DataType::F64 { cast(g, x, stash_type) } else { widen(g, x) }
}

fn group_size(channels: usize, groups: usize) -> Result<usize> {
    ensure!(groups > 0 && channels.is_multiple_of(groups), Attribute: "`num_groups` is {groups}, which does not divide the {channels} channels");
    Ok(channels / groups)
}

fn normalise_groups(g: &mut Graph, x: Value, groups: usize, epsilon: f32) -> Result<Value> {
    let shape = g.shape(x)?;
    let each = group_size(shape[1], groups)? * shape[2..].iter().product::<usize>();
    let x = reshape(g, x, &[shape[0], groups, each])?;
    let y = normalise(g, x, 2, [None, None], RowNorm { centred: true, epsilon })?;
    reshape(g, y, &shape)
}

/// Normalises the axes of `x` from `axis` on, then applies a scale and a bias that broadcast to it.
fn normalise(
    g: &mut Graph,
    x: Value,
    axis: usize,
    mut affine: [Option<Value>; 2],
    op: RowNorm,
) -> Result<Value> {
    let shape = g.shape(x)?;
    let (row, len) = (&shape[axis..], shape[axis..].iter().product());
    let mut same_for_every_row = true;
    for (name, slot) in ["scale", "bias"].iter().zip(&mut affine) {
        let Some(value) = slot else { continue };
        let given = g.shape(*value)?;
        let fits = broadcast_shapes(&given, &shape).is_ok_and(|both| both == shape);
        ensure!(fits, Shape: "the {name} has the shape {given}, which does not broadcast to the input's {shape}");
        let (outer, inner) = given.split_at(given.len().saturating_sub(row.len()));
        *value = cast_like(g, *value, x)?;
        if outer.iter().all(|&dim| dim == 1) {
            *value = reshape(g, *value, inner)?
        } else {
            same_for_every_row = false
        }
    }
    let y = if g.dtype(x)? == DataType::F32 {
        let [scale, bias] = if same_for_every_row { std::mem::take(&mut affine) } else { [None; 2] };
        let scale = scale.map_or_else(|| scalar_like(g, x, 1.0), Ok)?;
        let mut as_row =
            |value| expand(g, value, row).and_then(|value| reshape(g, value, &[len])?.typed::<f32>(g));
        let (scale, bias) = (as_row(scale)?, bias.map(as_row).transpose()?);
        let rows = reshape(g, x, &[&shape[..axis], &[len]].concat())?;
        let rows = op.apply(g, rows, scale, bias)?;
        reshape(g, rows.erase(), &shape)?
    } else {
        let moments = Moments::of(g, x, &Vec::from_iter(axis..shape.len()), op.centred)?;
        let inverse = inverse_deviation(g, moments.variance, op.epsilon)?;
        Mul.apply(g, moments.deviations, inverse)?
    };
    let y = affine[0].map_or(Ok(y), |scale| Mul.apply(g, y, scale))?;
    affine[1].map_or(Ok(y), |bias| Add.apply(g, y, bias))
}

fn layer_samples() -> Result<Vec<Sample>> {
    let sample = |axis| Sample::new(LayerNormalization { axis, ..Default::default() }).random([2, 2, 4]);
    Ok(vec![sample(-1).random([4]).random([4]).outputs(1), sample(1).random([2, 1, 4]).absent()])
}

fn rms_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(RmsNormalization { axis: 1, ..Default::default() }).random([2, 2, 3]).random([3])])
}

fn group_samples() -> Result<Vec<Sample>> {
    let op = GroupNormalization { epsilon: 0.01, num_groups: 2, stash_type: DataType::F32 };
    Ok(vec![Sample::new(op).random([2, 4, 3]).random([4]).random([4])])
}

fn group_v18_samples() -> Result<Vec<Sample>> {
    Ok(vec![
        Sample::new(GroupNormalizationV18 { epsilon: 0.01, num_groups: 2 })
            .random([2, 4, 3])
            .random([2])
            .random([2]),
    ])
}
