//! Selecting, thresholding and relabelling features.

use std::collections::HashMap;

use opweave::prelude::*;

use super::ML;
use crate::OPWEAVE;
use crate::compose::shape::{concat, flatten, gather, reshape};
use crate::text::token::{tokens, words};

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

/// Replaces each element that is among the keys by that key's value, and any other by a default.
///
/// Exactly one `keys_` and one `values_` attribute must be given. Of two equal keys, the later counts.
#[op(domain = ML, since = [2, 4], composite, samples = encodings)]
pub fn label_encoder(
    g: &mut Graph,
    x: Value,
    #[attr] keys_floats: Option<&[f32]>,
    #[attr] keys_int64s: Option<&[i64]>,
    #[attr] keys_strings: Option<&[String]>,
    #[attr] keys_tensor: Option<&Tensor>,
    #[attr] values_floats: Option<&[f32]>,
    #[attr] values_int64s: Option<&[i64]>,
    #[attr] values_strings: Option<&[String]>,
    #[attr] values_tensor: Option<&Tensor>,
    #[attr(default = -0.0)] default_float: f32,
    #[attr(default = -1)] default_int64: i64,
    #[attr(default = "_Unused")] default_string: &str,
    #[attr] default_tensor: Option<&Tensor>,
) -> Result<Value> {
    let keys = only("keys", keys_floats, keys_int64s, keys_strings, keys_tensor)?;
    let values = only("values", values_floats, values_int64s, values_strings, values_tensor)?;
    ensure!(keys.len() == values.len(), Attribute: "there are {} keys, but {} values", keys.len(), values.len());
    let default = match (default_tensor, values.dtype()) {
        (Some(default), _) => default.reshaped([1])?,
        (None, DataType::String) => words(&[default_string])?,
        (None, DataType::F32) => Tensor::vector([default_float]),
        (None, DataType::F64) => Tensor::vector([f64::from(default_float)]),
        (None, DataType::I16) => Tensor::vector([default_int64 as i16]),
        (None, DataType::I32) => Tensor::vector([default_int64 as i32]),
        (None, _) => Tensor::vector([default_int64]),
    };
    let given = g.dtype(x)?;
    ensure!(given == keys.dtype(), Type: "`x` is {}, but the keys are {}", given.rust_name(), keys.dtype().rust_name());
    let parts = [values, default].map(|part| g.constant(part));
    let (table, positions) = (concat(g, &parts, 0)?, FindKeys { keys }.apply(g, x)?);
    gather(g, table, 0, positions)
}

/// Turns strings into their positions among some classes, or positions into strings.
#[op(domain = ML, name = "LabelEncoder", composite, samples = classes)]
fn label_encoder_v1(
    g: &mut Graph,
    x: Value,
    #[attr] classes_strings: Option<&[String]>,
    #[attr(default = -1)] default_int64: i64,
    #[attr(default = "_Unused")] default_string: &str,
) -> Result<Value> {
    let classes = classes_strings.unwrap_or_default();
    let (strings, positions) = (Some(classes.to_vec()), Some((0..classes.len() as i64).collect()));
    let base =
        LabelEncoder { default_int64, default_string: default_string.into(), ..LabelEncoder::default() };
    match g.dtype(x)? {
        DataType::String => {
            LabelEncoder { keys_strings: strings, values_int64s: positions, ..base }.apply(g, x)
        }
        _ => LabelEncoder { keys_int64s: positions, values_strings: strings, ..base }.apply(g, x),
    }
}

/// The position of each element among some keys, or else the number of keys.
#[op(domain = OPWEAVE, private, grad = none, samples = searches)]
fn find_keys(
    #[shape(..all)] x: Host<Tensor>,
    #[attr] keys: &Tensor,
    #[shape(..all)] mut positions: Out<i64>,
) -> Result<()> {
    let (table, missing): (HashMap<_, _>, _) =
        (tokens(keys)?.into_iter().zip(0..).collect(), keys.len() as i64);
    let found = tokens(&x)?.into_iter().map(|token| table.get(&token).copied().unwrap_or(missing));
    positions.iter_mut().zip(found).for_each(|(position, found)| *position = found);
    Ok(())
}

/// The one list that is given, as a vector.
fn only(
    what: &str,
    floats: Option<&[f32]>,
    ints: Option<&[i64]>,
    strings: Option<&[String]>,
    tensor: Option<&Tensor>,
) -> Result<Tensor> {
    let lists = [
        floats.map(Tensor::vector),
        ints.map(Tensor::vector),
        strings.map(words).transpose()?,
        tensor.cloned(),
    ];
    match &*lists.into_iter().flatten().collect::<Vec<_>>() {
        [list] => list.reshaped([list.len()]),
        lists => bail!(Attribute: "it needs exactly one `{what}_` attribute, but has {}", lists.len()),
    }
}

fn extractions() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(ArrayFeatureExtractor).random([2, 3]).input([2_i64, 0])])
}

fn encodings() -> Result<Vec<Sample>> {
    let (keys_int64s, values_floats) = (Some(vec![4, 5]), Some(vec![0.5, 1.5]));
    Ok(vec![
        Sample::new(LabelEncoder { keys_int64s, values_floats, ..LabelEncoder::default() }).input([5_i64, 6]),
    ])
}

fn classes() -> Result<Vec<Sample>> {
    let op = LabelEncoderV1 { classes_strings: Some(vec!["cat".into()]), ..LabelEncoderV1::default() };
    Ok(vec![Sample::new(op).input(words(&["dog", "cat"])?)])
}

fn searches() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(FindKeys { keys: Tensor::vector([4_i64, 5]) }).input([5_i64, 6])])
}
