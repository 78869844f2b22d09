//! Dropout, which adds no node outside training.

use opweave::prelude::*;

use super::distributions::fill;
use crate::compose::math::{cast, cast_like, scalar_like, single_constant, widen};
use crate::compose::shape::{expand, reshape};
use crate::elementwise::{Div, Sub, Where};
use crate::export::cast_to;
use crate::{ONNX, OPWEAVE};

/// In training, zeroes each element with probability `ratio` (0.5 if absent) and scales up the rest to
/// keep the mean; otherwise it is `x`. The second output is true where an element was kept.
#[op(
    domain = ONNX, since = [12, 13, 22], composite, samples = samples,
    types(T = [f32, f16, bf16, f64, F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz]),
)]
pub fn dropout<T: Element>(
    g: &mut Graph,
    x: Value<T>,
    ratio: Option<Value>,
    training_mode: Option<Value<bool>>,
    #[attr] seed: Option<i64>,
) -> Result<(Value<T>, Option<Value<bool>>)> {
    let (y, mask) = build(g, x.erase(), ratio, training_mode, seed)?;
    Ok((y.typed(g)?, Some(mask)))
}

/// The form that is never in training.
#[op(domain = ONNX, name = "Dropout", since = 10, composite, convert = convert_v10)]
fn dropout_v10<T: Float>(
    g: &mut Graph,
    x: Value<T>,
    #[attr(default = 0.5)] ratio: f32,
) -> Result<(Value<T>, Option<Value<bool>>)> {
    let ratio = g.scalar(ratio).erase();
    dropout(g, x, Some(ratio), None, None)
}

/// The form that is never in training, and whose mask has the type of `x`.
#[op(domain = ONNX, name = "Dropout", since = 7, composite, convert = convert_v7)]
fn dropout_v7<T: Float>(
    g: &mut Graph,
    x: Value<T>,
    #[attr(default = 0.5)] ratio: f32,
) -> Result<(Value<T>, Option<Value<T>>)> {
    dropout_v6(g, x, true, ratio)
}

/// The form that is in training unless `is_test` is set, and whose mask has the type of `x`.
#[op(domain = ONNX, name = "Dropout", since = 6, composite, convert = convert_v6)]
fn dropout_v6<T: Float>(
    g: &mut Graph,
    x: Value<T>,
    #[attr(default = false)] is_test: bool,
    #[attr(default = 0.5)] ratio: f32,
) -> Result<(Value<T>, Option<Value<T>>)> {
    let (ratio, training) = (g.scalar(ratio).erase(), g.scalar(!is_test));
    let (y, mask) = build(g, x.erase(), Some(ratio), Some(training), None)?;
    Ok((y.typed(g)?, Some(cast_like(g, mask, x)?)))
}

fn convert_v10(op: &DropoutV10, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    present_dropout(g, node, op.ratio, false)
}

fn convert_v7(op: &DropoutV7, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    convert_v6(&DropoutV6 { is_test: true, ratio: op.ratio }, g, node)
}

fn convert_v6(op: &DropoutV6, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    let mut outputs = present_dropout(g, node, op.ratio, !op.is_test)?;
    if let Some(mask) = outputs.get_mut(1) {
        let dtype = g.dtype(node.input("x")?)?;
        *mask = cast_to(g, *mask, dtype)?;
    }
    Ok(outputs)
}

fn present_dropout(g: &mut Graph, node: &Exported, ratio: f32, is_training: bool) -> Result<Vec<Value>> {
    let mut inputs = vec![Some(node.input("x")?), Some(g.scalar(ratio).erase())];
    if is_training {
        inputs.push(Some(g.scalar(true).erase()));
    }
    Ok(g.apply(Dropout { seed: None }, &inputs, node.output_count())?.into_vec())
}

fn build(
    g: &mut Graph,
    x: Value,
    ratio: Option<Value>,
    training: Option<Value<bool>>,
    seed: Option<i64>,
) -> Result<(Value, Value<bool>)> {
    let shape = g.shape(x)?;
    let drops = ratio.is_none_or(|ratio| single_constant(g, ratio) != Some(0.0));
    let Some(training) = training.filter(|&training| drops && single_constant(g, training) != Some(0.0))
    else {
        let kept = g.scalar(true);
        return Ok((x, expand(g, kept, &shape)?));
    };
    let wide = widen(g, x)?;
    let (zero, one) = (scalar_like(g, wide, 0.0)?, scalar_like(g, wide, 1.0)?);
    let ratio = ratio.map_or(scalar_like(g, wide, 0.5), |ratio| cast_like(g, ratio, wide))?;
    let (ratio, training) = (reshape(g, ratio, &[])?, reshape(g, training, &[])?);
    let ratio = Where.apply(g, training, ratio, zero)?;
    let threshold = cast(g, ratio, DataType::F64)?;
    let mask = DropoutMask { shape: shape.to_vec(), seed }.apply(g, threshold)?;
    let kept = Where.apply(g, mask, wide, zero)?;
    let share = Sub.apply(g, one, ratio)?;
    let y = Div.apply(g, kept, share)?;
    Ok((cast_like(g, y, x)?, mask))
}

/// A tensor in which each element is false with probability `ratio`.
#[op(domain = OPWEAVE, private, grad = none, infer = mask_infer, samples = mask_samples, checks_first)]
fn dropout_mask(
    #[shape()] ratio: In<f64>,
    #[attr] shape: &[usize],
    #[attr] seed: Option<i64>,
    mut mask: Out<bool>,
    rng: &mut Rng,
    pool: &Pool,
) -> Result<()> {
    let ratio = ratio[0];
    ensure!((0.0..1.0).contains(&ratio), "`ratio` must be at least 0 and below 1, but is {ratio}");
    let threshold = (ratio * u64::MAX as f64) as u64;
    fill(pool, rng, seed.map_or(u64::MAX, i64::cast_unsigned), &mut mask, |rng| rng.next_u64() >= threshold);
    Ok(())
}

fn mask_infer(op: &DropoutMask, infer: &mut Infer) -> Result<()> {
    infer.set_shape("mask", &op.shape[..])
}

fn samples() -> Result<Vec<Sample>> {
    let call = || Sample::new(Dropout { seed: None }).random([3, 4]);
    Ok(vec![call().absent().absent(), call().absent().input(Tensor::scalar(true))])
}

fn mask_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(DropoutMask { shape: vec![3, 4], seed: Some(1) }).input(Tensor::scalar(0.25))])
}
