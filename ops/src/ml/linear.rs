//! Linear models.

use opweave::prelude::*;

use super::ML;
use super::categories::labels;
use super::scores::{PostTransform, as_rows, best_label, matrix, opposed};
use crate::Expr;
use crate::sampling::samples;

/// Each sample's product with each row of weights, plus that row's intercept.
pub(super) fn linear_scores(x: Expr, weights: &Tensor, intercepts: &[f32]) -> Result<Expr<f32>> {
    let x = as_rows(x)?.cast::<f32>();
    let (given, wanted) = (x.shape()?[1], weights.shape()[1]);
    ensure!(given == wanted, Shape: "`x` has {given} features, but the model has {wanted}");
    let scores = x.matmul(Expr::<f32>::constant(weights.clone()).t());
    match intercepts.len() {
        0 => Ok(scores),
        len if [1, weights.shape()[0]].contains(&len) => {
            Ok(scores + Expr::<f32>::constant(Tensor::vector(intercepts)))
        }
        len => {
            bail!(Attribute: "there are {len} intercepts, but {} rows of coefficients", weights.shape()[0])
        }
    }
}

/// `x` times a row of `coefficients` for each target, plus its intercept.
#[op(domain = ML, composite, samples = regressions)]
pub fn linear_regressor(
    x: Expr,
    #[attr] _coefficients: &[f32],
    #[attr(default = &[])] intercepts: &[f32],
    #[attr(default = PostTransform::None)] post_transform: PostTransform,
    #[attr(default = 1)] _targets: usize,
    #[derived(regressor_weights)] weights: &Tensor,
) -> Result<Expr<f32>> {
    Ok(post_transform.of(linear_scores(x, weights, intercepts)?))
}

fn regressor_weights(op: &LinearRegressor) -> Result<Tensor> {
    matrix("coefficients", &op.coefficients, op.targets)
}

/// The best label for each sample, and the scores of all. Two classes may have one row of `coefficients`, for the second.
#[op(domain = ML, composite, grad = none, samples = classifications)]
pub fn linear_classifier(
    x: Expr,
    #[attr] _classlabels_ints: Option<&[i64]>,
    #[attr] _classlabels_strings: Option<&[String]>,
    #[attr] _coefficients: &[f32],
    #[attr(default = &[])] intercepts: &[f32],
    /// It changes nothing.
    #[attr(default = 0)]
    _multi_class: i64,
    #[attr(default = PostTransform::None)] post_transform: PostTransform,
    #[derived(labels_and_weights)] model: &[Tensor; 2],
) -> Result<(Expr, Expr<f32>)> {
    let [labels, weights] = model;
    let scores = linear_scores(x, weights, intercepts)?;
    let scores = if weights.shape()[0] == 1 && labels.len() == 2 { opposed(scores) } else { scores };
    Ok((best_label(labels, scores)?, post_transform.of(scores)))
}

fn labels_and_weights(op: &LinearClassifier) -> Result<[Tensor; 2]> {
    let labels = labels("classlabels", op.classlabels_ints.as_deref(), op.classlabels_strings.as_deref())?;
    let rows = if op.intercepts.is_empty() { labels.len() } else { op.intercepts.len() };
    Ok([labels, matrix("coefficients", &op.coefficients, rows)?])
}

fn classifier() -> LinearClassifier {
    LinearClassifier {
        classlabels_ints: Some(vec![3, 7]),
        classlabels_strings: None,
        coefficients: vec![1.0, -2.0],
        intercepts: vec![0.5],
        multi_class: 0,
        post_transform: PostTransform::Logistic,
    }
}

samples! {
    regressions: LinearRegressor { coefficients: vec![1.0, -2.0], intercepts: vec![0.5], post_transform: PostTransform::None, targets: 1 } => random([3, 2]);
    classifications: classifier() => random([3, 2]);
}
