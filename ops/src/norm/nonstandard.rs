//! The norms that onnxruntime has in the standard domain, although the standard does not.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::{LayerNormalization, MeanVarianceNormalization, RmsNormalization};
use crate::export::{cast_to, unchanged};
use crate::sampling::samples;
use crate::{Expr, ONNX, formula};

/// The form that onnxruntime's optimiser writes before opset 17. The result has the type of `scale`.
#[op(domain = ONNX, name = "LayerNormalization", composite, samples = layers, opsets = unchanged)]
fn layer_normalization_v1(
    g: &mut Graph,
    x: Value,
    scale: Value,
    b: Option<Value>,
    #[attr(default = -1)] axis: i64,
    #[attr(default = 1e-5)] epsilon: f32,
    #[attr(default = DataType::F32)] stash_type: DataType,
    #[outputs] count: usize,
) -> Result<(Value, Option<Value>, Option<Value>)> {
    let result = g.dtype(scale)?;
    let common = match [g.dtype(x)?, result] {
        [one, other] if one == other => one,
        types if types.contains(&DataType::F64) => DataType::F64,
        _ => DataType::F32,
    };
    let mut inputs = Vec::new();
    for input in [x, scale].into_iter().chain(b) {
        inputs.push(Some(cast_to(g, input, common)?));
    }
    let outputs = g.apply(LayerNormalization { axis, epsilon, stash_type }, &inputs, count)?;
    Ok((cast_to(g, outputs[0], result)?, outputs.get(1).copied(), outputs.get(2).copied()))
}

/// `RMSNormalization`, as onnxruntime's optimiser writes it. It can also return one over the root mean square.
#[op(domain = ONNX, composite, samples = simplified, convert = convert_simplified)]
fn simplified_layer_normalization(
    g: &mut Graph,
    x: Value,
    scale: Value,
    #[attr(default = -1)] axis: i64,
    #[attr(default = 1e-5)] epsilon: f32,
    #[attr(default = DataType::F32)] stash_type: DataType,
    #[outputs] count: usize,
) -> Result<(Value, Option<Value>)> {
    let op = RmsNormalization { axis, epsilon, stash_type };
    let rank = g.info(x)?.rank();
    let inverse = if count > 1 { Some(inverse_root_mean_square(&op, g, x, rank)?) } else { None };
    Ok((op.apply(g, x, scale)?, inverse))
}

fn convert_simplified(
    old: &SimplifiedLayerNormalization,
    g: &mut Graph,
    node: &Exported,
) -> Result<Vec<Value>> {
    let op = RmsNormalization { axis: old.axis, epsilon: old.epsilon, stash_type: old.stash_type };
    let x = node.input("x")?;
    let mut outputs = vec![op.apply(g, x, node.input("scale")?)?];
    if node.has_output(1) {
        // The axes from a negative one on are the same whatever the rank.
        let rank = if op.axis < 0 { op.axis.unsigned_abs() as usize } else { node.rank("x")? };
        outputs.push(inverse_root_mean_square(&op, g, x, rank)?);
    }
    Ok(outputs)
}

fn inverse_root_mean_square(op: &RmsNormalization, g: &mut Graph, x: Value, rank: usize) -> Result<Value> {
    let count = rank - normalize_axis(op.axis, rank)?;
    ensure!(count <= usize::from(u8::MAX), Attribute: "`axis` is {}, which no tensor has", op.axis);
    let axes = Vec::from_iter(-(count as i64)..0);
    let is_double = op.stash_type == DataType::F64 || g.dtype(x).ok() == Some(DataType::F64);
    let inverse = formula(g, || {
        let x = Expr::from(x);
        let wide = if is_double { x.cast::<f64>().erase() } else { x.cast::<f32>().erase() };
        (wide.square().mean(axes) + op.epsilon).rsqrt()
    })?;
    cast_to(g, inverse, op.stash_type)
}

/// The form that normalises each channel over the whole batch, or all of them together.
#[op(domain = ONNX, name = "MeanVarianceNormalization", composite, samples = moments, convert = convert_moments)]
fn mean_variance_normalization_v1(
    g: &mut Graph,
    x: Value,
    #[attr(default = false)] across_channels: bool,
    /// Whether to divide by the standard deviation, and not only subtract the mean.
    #[attr(default = true)]
    normalize_variance: bool,
) -> Result<Value> {
    let rank = g.info(x)?.rank();
    MeanVarianceNormalizationV1 { across_channels, normalize_variance }.build(g, x, rank)
}

fn convert_moments(op: &MeanVarianceNormalizationV1, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    Ok(vec![op.build(g, node.input("x")?, node.rank("x")?)?])
}

impl MeanVarianceNormalizationV1 {
    fn build(&self, g: &mut Graph, x: Value, rank: usize) -> Result<Value> {
        let axes: Vec<i64> =
            (0..rank.min(4) as i64).filter(|&axis| axis != 1 || self.across_channels).collect();
        if self.normalize_variance {
            return MeanVarianceNormalization { axes, ..Default::default() }.apply(g, x);
        }
        let x = Expr::from(x);
        formula(g, || x - x.mean(axes))
    }
}

samples! {
    layers: LayerNormalizationV1::default() => random([2, 4]).random([4]).random([4]);
    simplified: SimplifiedLayerNormalization::default() => random([2, 4]).random([4]);
    moments: MeanVarianceNormalizationV1::default() => random([2, 2, 1, 3]);
}
