//! Support vector machines, in libsvm's form.

use opweave::prelude::*;

use super::ML;
use super::categories::labels;
use super::linear::linear_scores;
use super::scores::{PostTransform, as_rows, best_label, matrix, opposed};
use crate::sampling::samples;
use crate::{Expr, OPWEAVE};

/// How a sample `x` is compared with a support vector `v`. `kernel_params` has gamma, a constant and a degree.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SvmKernel {
    /// `x·v`.
    #[attr(name = "LINEAR")]
    Linear,
    /// `gamma * x·v + constant`, to the power of the degree.
    #[attr(name = "POLY")]
    Poly,
    /// `exp(-gamma * |x - v|²)`.
    #[attr(name = "RBF")]
    Rbf,
    /// `tanh(gamma * x·v + constant)`.
    #[attr(name = "SIGMOID")]
    Sigmoid,
}

impl SvmKernel {
    /// A row for each sample, and a column for each vector.
    fn compare(self, x: Expr, vectors: &Tensor, parameters: &[f32]) -> Result<Expr<f32>> {
        let [gamma, constant, degree] = [0, 1, 2].map(|index| parameters.get(index).copied().unwrap_or(0.0));
        let products = linear_scores(x, vectors, &[])?;
        Ok(match self {
            Self::Linear => products,
            Self::Poly => (products * gamma + constant).pow(degree),
            Self::Sigmoid => (products * gamma + constant).tanh(),
            Self::Rbf => {
                // From the products, the distances of near points would cancel to nothing.
                let differences =
                    as_rows(x)?.cast::<f32>().unsqueeze(1) - Expr::<f32>::constant(vectors.clone());
                (differences.square().sum(-1) * -gamma).exp().squeeze(-1)
            }
        })
    }
}

/// The support vectors, if there are any, and the weights of what is compared with them.
pub(super) struct Machine {
    vectors: Option<Tensor>,
    /// A row for each decision.
    weights: Tensor,
}

impl Machine {
    fn decide(&self, x: Expr, kernel: SvmKernel, parameters: &[f32], rho: &[f32]) -> Result<Expr<f32>> {
        let features = match &self.vectors {
            Some(vectors) => kernel.compare(x, vectors, parameters)?.erase(),
            None => x,
        };
        linear_scores(features, &self.weights, rho)
    }
}

/// A weighted sum of each sample's likeness to the support vectors, or with none, of its features.
#[op(domain = ML, name = "SVMRegressor", composite, grad = none, samples = regressions)]
pub fn svm_regressor(
    x: Expr,
    #[attr] _coefficients: &[f32],
    #[attr(default = &[])] kernel_params: &[f32],
    #[attr(default = SvmKernel::Linear)] kernel_type: SvmKernel,
    #[attr(default = 0)] _n_supports: usize,
    /// Whether the result is 1 where the sum is positive, and -1 elsewhere.
    #[attr(default = false)]
    one_class: bool,
    #[attr(default = PostTransform::None)] post_transform: PostTransform,
    #[attr(default = &[])] rho: &[f32],
    #[attr(default = &[])] _support_vectors: &[f32],
    #[derived(regressor)] machine: &Machine,
) -> Result<Expr<f32>> {
    let sum = machine.decide(x, kernel_type, kernel_params, rho)?;
    Ok(if one_class { sum.gt(0.0).select(Expr::<f32>::scalar(1.0), -1.0) } else { post_transform.of(sum) })
}

fn regressor(op: &SvmRegressor) -> Result<Machine> {
    let vectors = (op.n_supports > 0).then(|| matrix("support_vectors", &op.support_vectors, op.n_supports));
    Ok(Machine { vectors: vectors.transpose()?, weights: matrix("coefficients", &op.coefficients, 1)? })
}

/// The label that wins most contests between two classes. The scores are those contests' decisions or, with `prob_a` and
/// `prob_b`, the classes' probabilities. With no support vectors, it is a linear classifier.
#[op(domain = ML, name = "SVMClassifier", composite, grad = none, samples = classifications)]
pub fn svm_classifier(
    x: Expr,
    #[attr] _classlabels_ints: Option<&[i64]>,
    #[attr] _classlabels_strings: Option<&[String]>,
    #[attr] _coefficients: &[f32],
    #[attr(default = &[])] kernel_params: &[f32],
    #[attr(default = SvmKernel::Linear)] kernel_type: SvmKernel,
    #[attr(default = PostTransform::None)] post_transform: PostTransform,
    #[attr(default = &[])] prob_a: &[f32],
    #[attr(default = &[])] prob_b: &[f32],
    #[attr(default = &[])] rho: &[f32],
    #[attr(default = &[])] _support_vectors: &[f32],
    #[attr(default = &[])] _vectors_per_class: &[usize],
    #[derived(classifier)] model: &(Tensor, Machine),
) -> Result<(Expr, Expr<f32>)> {
    let (labels, machine) = model;
    let decisions = machine.decide(x, kernel_type, kernel_params, rho)?;
    if machine.vectors.is_none() {
        return Ok((best_label(labels, decisions)?, post_transform.of(decisions)));
    }
    let classes = labels.len();
    let label = best_label(labels, CountVotes { classes }.of(decisions))?;
    let scores = if prob_a.is_empty() {
        if classes == 2 { opposed(decisions) } else { decisions }
    } else {
        let [slopes, offsets] = [prob_a, prob_b].map(|list| Expr::<f32>::constant(Tensor::vector(list)));
        CouplePairs { classes }.of((-(decisions * slopes + offsets)).sigmoid().clamp(1e-7, 1.0 - 1e-7))
    };
    Ok((label, post_transform.of(scores)))
}

/// Each pair of classes, in the order of the decisions.
fn pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..classes).flat_map(move |first| (first + 1..classes).map(move |second| (first, second)))
}

fn classifier(op: &SvmClassifier) -> Result<(Tensor, Machine)> {
    let labels = labels("classlabels", op.classlabels_ints.as_deref(), op.classlabels_strings.as_deref())?;
    let classes = labels.len();
    let count = op.vectors_per_class.iter().fold(0, |count: usize, &own| count.saturating_add(own));
    if count == 0 {
        return Ok((
            labels,
            Machine { vectors: None, weights: matrix("coefficients", &op.coefficients, classes)? },
        ));
    }
    ensure!(op.vectors_per_class.len() == classes, Attribute: "`vectors_per_class` must have a count for each of the {classes} classes");
    let wanted = count.saturating_mul(classes - 1);
    ensure!(classes > 1 && op.coefficients.len() == wanted, Attribute: "there are {} coefficients, but {count} vectors of {classes} classes need {wanted}", op.coefficients.len());
    let mut starts = vec![0];
    for own in &op.vectors_per_class {
        starts.push(starts[starts.len() - 1] + own);
    }
    let mut weights = Tensor::zeros(TensorInfo::new(DataType::F32, [classes * (classes - 1) / 2, count]))?;
    for (row, (first, second)) in weights.data_mut::<f32>()?.chunks_mut(count).zip(pairs(classes)) {
        // A vector has a coefficient against each class but its own.
        for (own, against) in [(first, second - 1), (second, first)] {
            let vectors = starts[own]..starts[own + 1];
            row[vectors.clone()].copy_from_slice(&op.coefficients[against * count..][vectors]);
        }
    }
    Ok((labels, Machine { vectors: Some(matrix("support_vectors", &op.support_vectors, count)?), weights }))
}

/// The contests that each class wins. A positive decision is for the first of its pair.
#[op(domain = OPWEAVE, private, independent(rows), grad = none, samples = contests)]
fn count_votes(
    #[shape(rows, classes * (classes - 1) / 2)] decisions: In<f32>,
    #[attr] classes: usize,
    #[shape(rows, classes)] mut votes: Out<f32>,
) {
    votes.fill(0.0);
    for (decisions, votes) in decisions.rows().zip(votes.rows_mut()) {
        for (&decision, (first, second)) in decisions.iter().zip(pairs(classes)) {
            votes[if decision > 0.0 { first } else { second }] += 1.0;
        }
    }
}

/// Each class's probability, from that of the first in each pair, by the second method of Wu, Lin and Weng (2004).
#[op(domain = OPWEAVE, private, independent(rows), grad = none, samples = couplings)]
fn couple_pairs(
    #[shape(rows, classes * (classes - 1) / 2)] chances: In<f32>,
    #[attr] classes: usize,
    #[shape(classes, classes)] mut form: Scratch<f32>,
    #[shape(classes)] mut slopes: Scratch<f32>,
    #[shape(rows, classes)] mut probabilities: Out<f32>,
) {
    // Where the search stops decides the third digit, so these are libsvm's figures.
    const MOST_ROUNDS: usize = 100;
    let tolerance = 0.005 / classes as f32;
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    for (chances, shares) in chances.rows().zip(probabilities.rows_mut()) {
        // The shares, which add up to one, minimise this quadratic form.
        form.fill(0.0);
        for (&won, (first, second)) in chances.iter().zip(pairs(classes)) {
            let lost = 1.0 - won;
            form[first * classes + first] += lost * lost;
            form[second * classes + second] += won * won;
            form[first * classes + second] = -won * lost;
            form[second * classes + first] = -won * lost;
        }
        shares.fill(1.0 / classes as f32);
        for _ in 0..MOST_ROUNDS {
            for (slope, row) in slopes.iter_mut().zip(form.chunks(classes)) {
                *slope = dot(row, shares);
            }
            let mut value = dot(&slopes, shares);
            if slopes.iter().all(|slope| (slope - value).abs() < tolerance) {
                break;
            }
            for (class, row) in form.chunks(classes).enumerate() {
                let step = (value - slopes[class]) / row[class];
                let total = 1.0 + step;
                value = (value + step * (step * row[class] + 2.0 * slopes[class])) / (total * total);
                shares[class] += step;
                for ((slope, share), entry) in slopes.iter_mut().zip(&mut *shares).zip(row) {
                    *slope = (*slope + step * entry) / total;
                    *share /= total;
                }
            }
        }
    }
}

fn sample_regressor() -> SvmRegressor {
    SvmRegressor {
        coefficients: vec![1.0, -0.5],
        kernel_params: vec![0.5, 0.0, 3.0],
        kernel_type: SvmKernel::Rbf,
        n_supports: 2,
        one_class: false,
        post_transform: PostTransform::None,
        rho: vec![0.25],
        support_vectors: vec![0.0, 1.0, -1.0, 0.5],
    }
}

fn sample_classifier() -> SvmClassifier {
    let SvmRegressor { coefficients, kernel_params, post_transform, rho, support_vectors, .. } =
        sample_regressor();
    SvmClassifier {
        classlabels_ints: Some(vec![3, 7]),
        classlabels_strings: None,
        coefficients,
        kernel_params,
        kernel_type: SvmKernel::Sigmoid,
        post_transform,
        prob_a: vec![-1.5],
        prob_b: vec![0.25],
        rho,
        support_vectors,
        vectors_per_class: vec![1, 1],
    }
}

samples! {
    regressions: sample_regressor() => random([3, 2]);
    classifications: sample_classifier() => random([3, 2]);
    contests: CountVotes { classes: 3 } => random([2, 3]);
    couplings: CouplePairs { classes: 3 } => input([[0.5_f32, 0.25, 0.75], [0.125, 0.5, 0.5]]);
}
