//! Selecting, scaling and completing features.

use opweave::prelude::*;

use super::ML;
use super::scores::as_rows;
use crate::compose::shape::{concat, flatten, gather, reshape, slice, zeros};
use crate::sampling::samples;
use crate::{Expr, formula};

/// The entries at some positions along the last axis. A vector is taken as a matrix of one row.
#[op(domain = ML, composite, samples = extractions)]
pub fn array_feature_extractor(g: &mut Graph, x: Value, indices: Value<i64>) -> Result<Value> {
    let x = match *g.shape(x)? {
        [] => bail!(Shape: "`x` cannot be a scalar"),
        [len] => reshape(g, x, &[1, len])?,
        _ => x,
    };
    let (last, indices) = (g.info(x)?.rank() - 1, flatten(g, indices)?);
    gather(g, x, last, indices)
}

/// One where `x` is above a threshold, and zero elsewhere.
#[op(domain = ML, elementwise, types(T = [f32, f64, i32, i64]), grad = none)]
pub fn binarizer<T: Number>(x: T, #[attr(default = 0.0)] threshold: f32) -> T {
    if x.to_f64() > f64::from(threshold) { T::ONE } else { T::ZERO }
}

/// `(x - offset) * scale`. Each list has one number, or one for each feature.
#[op(domain = ML, composite, types(T = [f32, f64, i32, i64]), samples = scalings)]
pub fn scaler<T: Number>(
    #[shape(..rows, features)] x: Expr<T>,
    #[attr(default = &[0.0])] offset: &[f32],
    #[attr(default = &[1.0])] scale: &[f32],
    #[dim] features: usize,
) -> Result<Expr<f32>> {
    let offset = per_feature("offset", Tensor::vector(offset), features)?;
    let scale = per_feature("scale", Tensor::vector(scale), features)?;
    // A large offset would cancel the digits that a double loses as a float.
    if T::DATA_TYPE == DataType::F64 {
        return Ok(((x.cast::<f64>() - offset.cast::<f64>()) * scale.cast::<f64>()).cast());
    }
    Ok((x.cast::<f32>() - offset.typed::<f32>()) * scale.typed::<f32>())
}

fn per_feature(name: &str, list: Tensor, features: usize) -> Result<Expr> {
    ensure!([1, features].contains(&list.len()), Attribute: "`{name}` has {} numbers, but there are {features} features", list.len());
    Ok(Expr::constant(list))
}

/// What [`Normalizer`] divides a row by.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RowNormKind {
    /// Its greatest element.
    #[attr(name = "MAX")]
    Max,
    /// The sum of its magnitudes.
    #[attr(name = "L1")]
    L1,
    /// Its Euclidean length.
    #[attr(name = "L2")]
    L2,
}

/// Divides each row by its norm, unless that is zero.
#[op(domain = ML, composite, types(T = [f32, f64, i32, i64]), grad = none, samples = normalizations)]
pub fn normalizer<T: Number>(x: Expr<T>, #[attr(default = RowNormKind::Max)] norm: RowNormKind) -> Expr<f32> {
    let x = x.cast::<f32>();
    let divisor = match norm {
        RowNormKind::Max => x.max(-1),
        RowNormKind::L1 => x.abs().sum(-1),
        RowNormKind::L2 => x.norm(-1),
    };
    x / divisor.eq(0.0).select(Expr::<f32>::scalar(1.0), divisor)
}

/// Replaces a value that marks what is missing, which may be NaN, by one number or by one for each feature.
#[op(domain = ML, composite, types(T = [f32, f64, i32, i64]), grad = none, samples = imputations)]
pub fn imputer<T: Number>(
    #[shape(..rows, features)] x: Expr<T>,
    #[attr] imputed_value_floats: Option<&[f32]>,
    #[attr] imputed_value_int64s: Option<&[i64]>,
    #[attr(default = 0.0)] replaced_value_float: f32,
    #[attr(default = 0)] replaced_value_int64: i64,
    #[dim] features: usize,
) -> Result<Expr<T>> {
    let (is_missing, values) = match (T::DATA_TYPE.is_float(), imputed_value_floats, imputed_value_int64s) {
        (true, Some(values), _) => {
            let wide = x.cast::<f64>();
            let is_missing =
                if replaced_value_float.is_nan() { wide.is_nan() } else { wide.eq(replaced_value_float) };
            (is_missing, Tensor::vector(values))
        }
        (false, _, Some(values)) => (x.cast::<i64>().eq(replaced_value_int64), Tensor::vector(values)),
        _ => {
            bail!(Attribute: "`x` is {}, and there are no imputed values of that kind", T::DATA_TYPE.rust_name())
        }
    };
    Ok(is_missing.select(per_feature("imputed_value", values, features)?.cast::<T>(), x))
}

/// The rows of the inputs, side by side. Each input is cut, or padded with zeros, to its length in `inputdimensions`.
#[op(domain = ML, composite, samples = vectorizations)]
pub fn feature_vectorizer(
    g: &mut Graph,
    inputs: &[Value],
    #[attr] inputdimensions: &[usize],
) -> Result<Value<f32>> {
    ensure!(inputs.len() == inputdimensions.len(), Attribute: "there are {} inputs, but {} lengths", inputs.len(), inputdimensions.len());
    let mut parts = Vec::new();
    for (&x, &wanted) in inputs.iter().zip(inputdimensions) {
        let x = formula(g, || as_rows(Expr::from(x)).map(Expr::cast::<f32>))?;
        let shape = g.shape(x)?;
        parts.push(slice(g, x, 1, 0..wanted.min(shape[1]))?);
        if wanted > shape[1] {
            parts.push(zeros(g, x, &[shape[0], wanted - shape[1]])?);
        }
    }
    concat(g, &parts, 1)
}

samples! {
    extractions: ArrayFeatureExtractor => random([2, 3]).input([2_i64, 0]);
    scalings: Scaler { offset: vec![1.0, 2.0, 3.0], scale: vec![0.5] } => random([2, 3]);
    normalizations: Normalizer { norm: RowNormKind::L2 } => random([2, 3]);
    imputations: Imputer { imputed_value_floats: Some(vec![1.0, 2.0]), imputed_value_int64s: Some(vec![3]), ..Imputer::default() } => random([3, 2]);
    vectorizations: FeatureVectorizer { inputdimensions: vec![1, 3] } => random([2, 2]).random([2, 2]);
}
