//! What the models share: rows of features go in, and scores and labels come out.

use opweave::prelude::*;

use crate::{Expr, concat};

/// What a model does to its raw scores.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PostTransform {
    /// Nothing.
    #[attr(name = "NONE")]
    None,
    /// A softmax of each row.
    #[attr(name = "SOFTMAX")]
    Softmax,
    /// A sigmoid of each score.
    #[attr(name = "LOGISTIC")]
    Logistic,
    /// A softmax of those scores of a row that are not zero.
    #[attr(name = "SOFTMAX_ZERO")]
    SoftmaxZero,
    /// The inverse of the normal distribution function, by Winitzki's approximation, as in other runtimes.
    #[attr(name = "PROBIT")]
    Probit,
}

impl PostTransform {
    pub(super) fn of<T: Float>(self, scores: Expr<T>) -> Expr<T> {
        match self {
            Self::None => scores,
            Self::Softmax => scores.softmax(-1),
            Self::Logistic => scores.sigmoid(),
            Self::SoftmaxZero => {
                let counts = scores.abs().gt(1e-7);
                counts.select(counts.select(scores, f64::NEG_INFINITY).softmax(-1), 0.0)
            }
            Self::Probit => {
                const A: f64 = 0.147;
                let centred = scores * 2.0 - 1.0;
                let log = (-centred.square()).ln_1p();
                let shifted = log * 0.5 + 2.0 / (std::f64::consts::PI * A);
                centred.sign() * (((shifted.square() - log / A).sqrt() - shifted) * 2.0).sqrt()
            }
        }
    }
}

/// A matrix with a row for each sample. A vector is one sample.
pub(super) fn as_rows<T>(x: Expr<T>) -> Result<Expr<T>> {
    match x.rank()? {
        0 => bail!(Shape: "the features cannot be a scalar"),
        1 => Ok(x.unsqueeze(0)),
        _ => Ok(x.flatten(1, -1)),
    }
}

/// A list as a matrix of this many rows.
pub(super) fn matrix(name: &str, list: &[f32], rows: usize) -> Result<Tensor> {
    ensure!(rows > 0 && list.len().is_multiple_of(rows), Attribute: "`{name}` has {} numbers, which do not make {rows} rows", list.len());
    Tensor::new([rows, list.len() / rows], list)
}

/// The scores of two classes, from the second's margin over the first.
pub(super) fn opposed<T: Float>(margin: Expr<T>) -> Expr<T> {
    concat(&[-margin, margin], -1)
}

/// The label of the first of the greatest scores in each row.
pub(super) fn best_label<T: Float>(labels: &Tensor, scores: Expr<T>) -> Result<Expr> {
    let classes = scores.shape()?[1];
    ensure!(classes == labels.len(), Attribute: "there are {} labels, but scores for {classes} classes", labels.len());
    Ok(<Expr>::constant(labels.clone()).take(0, scores.argmax(1).squeeze(1)))
}
