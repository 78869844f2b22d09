//! Classification losses.

use opweave::ir::Operator;
use opweave::prelude::*;

use super::softmax::LogSoftmax;
use crate::compose::arguments::product;
use crate::compose::math::{cast, cast_like, mean, sum, widen};
use crate::elementwise::{Div, Equal, Mul, Neg, Not};
use crate::{ONNX, OPWEAVE};

/// How the losses of the samples are combined.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LossReduction {
    /// They are not: there is one for each target.
    None,
    /// Their sum.
    Sum,
    /// Their sum, divided by that of their weights.
    Mean,
    /// Their sum, which is how onnxruntime reads an empty name.
    #[attr(name = "")]
    Unnamed,
}

/// Minus the log-probability of each target's class, times the class's weight.
///
/// A target equal to `ignore_index` has weight zero. Any other outside the classes is an error.
#[op(domain = ONNX, since = [12, 13, 22], composite, types(I = [i64, i32]), samples = likelihood_samples)]
pub fn negative_log_likelihood_loss<T: Float, I: Int>(
    g: &mut Graph,
    #[shape(n, classes, ..rest)] x: Value<T>,
    #[shape(n, ..rest)] target: Value<I>,
    #[shape(classes)] weight: Option<Value<T>>,
    #[attr] ignore_index: Option<i64>,
    #[attr(default = LossReduction::Mean)] reduction: LossReduction,
) -> Result<Value<T>> {
    let loss = loss(g, x.erase(), target.erase(), weight.map(Value::erase), ignore_index, reduction)?;
    cast_like(g, loss, x)
}

/// `NegativeLogLikelihoodLoss` of the `LogSoftmax` of the scores, which is the second output.
#[op(domain = ONNX, since = [12, 13], composite, types(I = [i64, i32]), samples = cross_entropy_samples)]
pub fn softmax_cross_entropy_loss<T: Float, I: Int>(
    g: &mut Graph,
    #[shape(n, classes, ..rest)] scores: Value<T>,
    #[shape(n, ..rest)] target: Value<I>,
    #[shape(classes)] weight: Option<Value<T>>,
    #[attr] ignore_index: Option<i64>,
    #[attr(default = LossReduction::Mean)] reduction: LossReduction,
) -> Result<(Value<T>, Option<Value<T>>)> {
    let wide = widen(g, scores)?;
    let logs = LogSoftmax { axis: 1 }.apply(g, wide)?;
    let loss = loss(g, logs, target.erase(), weight.map(Value::erase), ignore_index, reduction)?;
    Ok((cast_like(g, loss, scores)?, Some(cast_like(g, logs, scores)?)))
}

fn loss(
    g: &mut Graph,
    x: Value,
    target: Value,
    weight: Option<Value>,
    ignore_index: Option<i64>,
    reduction: LossReduction,
) -> Result<Value> {
    let (x, target) = (widen(g, x)?, cast(g, target, DataType::I64)?);
    let picked = PickClass { ignore_index }.apply(g, x, target)?;
    let mut losses = Neg.apply(g, picked)?;
    let mut weights = None;
    if let Some(weight) = weight {
        let weight = widen(g, weight)?;
        let picked = PickClass { ignore_index }.apply(g, weight, target)?;
        (losses, weights) = (Mul.apply(g, losses, picked)?, Some(picked));
    } else if let Some(index) = ignore_index {
        let index = g.scalar(index).erase();
        let ignored = Equal.apply(g, target, index)?;
        let counted = Not.apply(g, ignored)?;
        weights = Some(cast_like(g, counted, x)?);
    }
    let axes: Vec<_> = (0..g.shape(losses)?.len()).collect();
    match (reduction, weights) {
        (LossReduction::None, _) => Ok(losses),
        (LossReduction::Sum | LossReduction::Unnamed, _) => sum(g, losses, &axes, false),
        (LossReduction::Mean, None) => mean(g, losses, &axes, false),
        (LossReduction::Mean, Some(weights)) => {
            let (total, weight) = (sum(g, losses, &axes, false)?, sum(g, weights, &axes, false)?);
            Div.apply(g, total, weight)
        }
    }
}

/// Each target's entry in a table, or zero if it is ignored. The table is a vector for all the samples,
/// or has the targets' shape with the classes as a second axis.
#[op(domain = OPWEAVE, private, types(T = [f32, f64]), infer = pick_infer, grad = pick_grad, samples = pick_samples, checks_first)]
fn pick_class<T: Float>(
    table: In<T>,
    #[shape(..all)] target: In<i64>,
    #[attr] ignore_index: Option<i64>,
    #[shape(..all)] mut y: Out<T>,
) -> Result<()> {
    y.fill(T::ZERO);
    for_each_entry(table.shape(), target, ignore_index, &mut |sample, entry| y[sample] = table[entry])
}

fn pick_infer(_: &PickClass, infer: &mut Infer) -> Result<()> {
    let is_by_rows = infer.shape("table")?.len() == 2;
    if is_by_rows { infer.set_independent(1, &["table", "target"]) } else { Ok(()) }
}

fn pick_grad(op: &PickClass, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let shape = g.shape(node.input("table")?)?.to_vec();
    let backward = PickClassBackward { ignore_index: op.ignore_index, shape };
    node.set("table", backward.apply(g, node.gradient("y")?, node.input("target")?)?)
}

/// A table of this shape, in which each entry is the sum of the gradients of the targets that picked it.
#[op(
    domain = OPWEAVE, private, types(T = [f32, f64]), infer = backward_infer, samples = backward_samples,
    checks_first,
)]
fn pick_class_backward<T: Float>(
    #[shape(..all)] dy: In<T>,
    #[shape(..all)] target: In<i64>,
    #[attr] ignore_index: Option<i64>,
    #[attr] shape: &[usize],
    mut table: Out<T>,
) -> Result<()> {
    table.fill(T::ZERO);
    for_each_entry(table.shape(), target, ignore_index, &mut |sample, entry| table[entry] += dy[sample])
}

fn backward_infer(op: &PickClassBackward, infer: &mut Infer) -> Result<()> {
    if op.shape.len() == 2 {
        infer.set_independent(1, &["dy", "target"])?;
    }
    infer.set_shape("table", &op.shape[..])
}

/// Calls `visit` with the position of each target that counts, and that of its entry in the table.
fn for_each_entry(
    table: &[usize],
    target: In<i64>,
    ignore_index: Option<i64>,
    visit: &mut dyn FnMut(usize, usize),
) -> Result<()> {
    let (classes, inner) = match (table, target.shape()) {
        (&[classes], _) => (classes, None),
        ([n, classes, rest @ ..], [m, others @ ..]) if n == m && rest == others => {
            (*classes, Some(product(rest)))
        }
        (_, targets) => bail!(Shape: "targets of shape {targets:?} do not fit scores of shape {table:?}"),
    };
    for (sample, &class) in target.iter().enumerate().filter(|(_, class)| Some(**class) != ignore_index) {
        let Some(class) = usize::try_from(class).ok().filter(|&class| class < classes) else {
            bail!("a target is {class}, but there are {classes} classes")
        };
        visit(
            sample,
            inner.map_or(class, |inner| (sample / inner * classes + class) * inner + sample % inner),
        );
    }
    Ok(())
}

const TARGETS: [[i64; 2]; 2] = [[0, 2], [1, 2]];

fn samples_of<O: Into<Operator>>(op: fn(Option<i64>, LossReduction) -> O) -> Vec<Sample> {
    let call = |ignored, reduction| Sample::new(op(ignored, reduction)).random([2, 3, 2]).input(TARGETS);
    vec![
        call(None, LossReduction::Mean).absent(),
        call(Some(1), LossReduction::Mean).absent(),
        call(None, LossReduction::None).random([3]),
        call(Some(2), LossReduction::Sum).random([3]),
    ]
}

fn likelihood_samples() -> Result<Vec<Sample>> {
    Ok(samples_of(|ignore_index, reduction| NegativeLogLikelihoodLoss { ignore_index, reduction }))
}

fn cross_entropy_samples() -> Result<Vec<Sample>> {
    Ok(samples_of(|ignore_index, reduction| SoftmaxCrossEntropyLoss { ignore_index, reduction }))
}

fn pick_samples() -> Result<Vec<Sample>> {
    let call =
        |shape: &[usize]| Sample::new(PickClass { ignore_index: Some(1) }).random(shape).input(TARGETS);
    Ok(vec![call(&[3]), call(&[2, 3, 2])])
}

fn backward_samples() -> Result<Vec<Sample>> {
    let op = PickClassBackward { ignore_index: Some(1), shape: vec![2, 3, 2] };
    Ok(vec![Sample::new(op).random([2, 2]).input(TARGETS)])
}
