//! How the norms move between opsets.

use opweave::prelude::*;

use super::batch::BatchNormalizationV6;
use super::layer::GroupNormalizationV18;
use super::{BatchNormalization, InstanceNormalization, MeanVarianceNormalization};
use crate::export::{number_like, reshape_like};
use crate::{Expr, Reshape, formula};

/// Outside training all the forms agree. In training, other runtimes want all three outputs.
pub(super) fn batch_opsets(op: &BatchNormalization, _: &Graph, node: &Exported) -> Result<Opsets> {
    Ok(match op.training_mode {
        false if node.output_count() == 1 => Opsets::All,
        true if node.has_output(1) && node.has_output(2) => Opsets::Own,
        _ => Opsets::Never,
    })
}

pub(super) fn convert_batch(op: &BatchNormalization, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    ensure!(batch_opsets(op, g, node)? == Opsets::Never, Unsupported: "it has no other form");
    apply_batch(op.clone(), g, node)
}

fn apply_batch(op: BatchNormalization, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    let count = if op.training_mode { 3 } else { 1 };
    Ok(g.apply(op, node.inputs(), count)?.into_vec())
}

pub(super) fn batch_v6_opsets(_: &BatchNormalizationV6, _: &Graph, node: &Exported) -> Result<Opsets> {
    Ok(if node.output_count() == 1 { Opsets::All } else { Opsets::Own })
}

pub(super) fn convert_batch_v6(
    op: &BatchNormalizationV6,
    g: &mut Graph,
    node: &Exported,
) -> Result<Vec<Value>> {
    let training_mode = node.output_count() > 1 && !op.is_test;
    // With two axes, each element of an item is a channel already.
    if op.spatial || node.known_rank("x")? == Some(2) {
        return apply_batch(
            BatchNormalization { epsilon: op.epsilon, momentum: op.momentum, training_mode },
            g,
            node,
        );
    }
    ensure!(!training_mode, Unsupported: "no later opset can train without `spatial`");
    let fits = node.rank("scale")? + 1 == node.rank("x")?;
    ensure!(fits, Shape: "without `spatial`, the statistics must have the shape of an item");
    let variance = node.input("var")?;
    let epsilon = number_like(g, variance, op.epsilon.into())?;
    let [x, mean, scale, b] =
        [node.input("x")?, node.input("mean")?, node.input("scale")?, node.input("b")?].map(Expr::from);
    let [variance, epsilon] = [variance, epsilon].map(Expr::from);
    formula(g, || vec![(x - mean) * (scale / (variance + epsilon).sqrt()) + b])
}

/// With a scale for each group, a group is a channel of `InstanceNormalization`.
pub(super) fn convert_group_v18(
    op: &GroupNormalizationV18,
    g: &mut Graph,
    node: &Exported,
) -> Result<Vec<Value>> {
    let x = node.input("x")?;
    let shape = g.vector([0, op.num_groups as i64, -1]);
    let groups = Reshape { allowzero: false }.apply(g, x, shape)?;
    let norm = InstanceNormalization { epsilon: op.epsilon };
    let y = norm.apply(g, groups, node.input("scale")?, node.input("bias")?)?;
    Ok(vec![reshape_like(g, y, x)?])
}

/// Only from opset 29 on does an empty list mean all the axes.
pub(super) fn moment_opsets(op: &MeanVarianceNormalization, _: &Graph, _: &Exported) -> Result<Opsets> {
    Ok(if op.axes.is_empty() { Opsets::since(29) } else { Opsets::Own })
}
