//! Turning categories into numbers, and back.

use opweave::prelude::*;

use super::ML;
use crate::compose::shape::gather;
use crate::sampling::samples;
use crate::text::token::{Vocabulary, tokens, words};
use crate::{Expr, OPWEAVE, compose};

/// Replaces each element that is among the keys by that key's value, and any other by a default.
///
/// Exactly one `keys_` and one `values_` attribute must be given. Of two equal keys, the later counts.
#[op(domain = ML, since = [2, 4], composite, samples = encodings)]
pub fn label_encoder(
    g: &mut Graph,
    x: Value,
    #[attr] _keys_floats: Option<&[f32]>,
    #[attr] _keys_int64s: Option<&[i64]>,
    #[attr] _keys_strings: Option<&[String]>,
    #[attr] _keys_tensor: Option<&Tensor>,
    #[attr] _values_floats: Option<&[f32]>,
    #[attr] _values_int64s: Option<&[i64]>,
    #[attr] _values_strings: Option<&[String]>,
    #[attr] _values_tensor: Option<&Tensor>,
    #[attr(default = -0.0)] default_float: f32,
    #[attr(default = -1)] default_int64: i64,
    #[attr(default = "_Unused")] default_string: &str,
    #[attr] default_tensor: Option<&Tensor>,
    #[derived(keys_and_values)] entries: &[Tensor; 2],
) -> Result<Value> {
    let [keys, values] = entries.clone();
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
    let table = compose::shape::concat(g, &parts, 0)?;
    let positions = FindKeys { keys, are_required: false }.apply(g, x)?;
    gather(g, table, 0, positions)
}

fn keys_and_values(op: &LabelEncoder) -> Result<[Tensor; 2]> {
    let keys = only("keys", &op.keys_floats, &op.keys_int64s, &op.keys_strings, &op.keys_tensor)?;
    let values = only("values", &op.values_floats, &op.values_int64s, &op.values_strings, &op.values_tensor)?;
    ensure!(keys.len() == values.len(), Attribute: "there are {} keys, but {} values", keys.len(), values.len());
    Ok([keys, values])
}

/// The one list that is given, as a vector.
fn only(
    what: &str,
    floats: &Option<Vec<f32>>,
    ints: &Option<Vec<i64>>,
    strings: &Option<Vec<String>>,
    tensor: &Option<Tensor>,
) -> Result<Tensor> {
    let lists = [
        floats.as_ref().map(Tensor::vector),
        ints.as_ref().map(Tensor::vector),
        strings.as_deref().map(words).transpose()?,
        tensor.clone(),
    ];
    match &*lists.into_iter().flatten().collect::<Vec<_>>() {
        [list] => list.reshaped([list.len()]),
        lists => bail!(Attribute: "it needs exactly one `{what}_` attribute, but has {}", lists.len()),
    }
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
    let cats_strings = classes_strings.unwrap_or_default().to_vec();
    let cats_int64s = (0..cats_strings.len() as i64).collect();
    CategoryMapper { cats_int64s, cats_strings, default_int64, default_string: default_string.into() }
        .apply(g, x)
}

/// Turns strings into the integers that are listed beside them, or integers into strings.
#[op(domain = ML, composite, samples = mappings)]
pub fn category_mapper(
    g: &mut Graph,
    x: Value,
    #[attr] cats_int64s: &[i64],
    #[attr] cats_strings: &[String],
    #[attr(default = -1)] default_int64: i64,
    #[attr(default = "_Unused")] default_string: &str,
) -> Result<Value> {
    let strings = Some(cats_strings.to_vec());
    let numbers = Some(cats_int64s.to_vec());
    let base =
        LabelEncoder { default_int64, default_string: default_string.into(), ..LabelEncoder::default() };
    match g.dtype(x)? {
        DataType::String => {
            LabelEncoder { keys_strings: strings, values_int64s: numbers, ..base }.apply(g, x)
        }
        _ => LabelEncoder { keys_int64s: numbers, values_strings: strings, ..base }.apply(g, x),
    }
}

/// For each element, along a new last axis, a one at its category and zeros at the others. Floats are truncated first.
#[op(domain = ML, composite, grad = none, samples = one_hots)]
pub fn one_hot_encoder(
    x: Expr,
    #[attr] _cats_int64s: Option<&[i64]>,
    #[attr] _cats_strings: Option<&[String]>,
    /// Whether an unknown category gives zeros alone. Otherwise it is an error.
    #[attr(default = true)]
    zeros: bool,
    #[derived(categories)] keys: &Tensor,
) -> Expr<f32> {
    let x = if keys.dtype() == DataType::String { x } else { x.cast::<i64>().erase() };
    let positions = FindKeys { keys: keys.clone(), are_required: !zeros }.of(x);
    let columns = Expr::<i64>::scalar(0).expand([keys.len() as i64]).positions(0);
    positions.unsqueeze(-1).eq(columns).cast()
}

fn categories(op: &OneHotEncoder) -> Result<Tensor> {
    labels("cats", op.cats_int64s.as_deref(), op.cats_strings.as_deref())
}

/// The integers or the strings of a pair of attributes, of which one must have any.
pub(super) fn labels(what: &str, numbers: Option<&[i64]>, strings: Option<&[String]>) -> Result<Tensor> {
    match (numbers.unwrap_or_default(), strings.unwrap_or_default()) {
        (numbers @ [_, ..], []) => Ok(Tensor::vector(numbers)),
        ([], strings @ [_, ..]) => words(strings),
        _ => bail!(Attribute: "it needs `{what}` as either integers or strings"),
    }
}

/// The position of each element among some keys, or else the number of keys.
#[op(domain = OPWEAVE, private, grad = none, samples = searches)]
fn find_keys(
    #[shape(..all)] x: Host<Tensor>,
    #[attr] keys: &Tensor,
    #[attr(default = false)] are_required: bool,
    #[derived(vocabulary)] vocabulary: &Vocabulary,
    #[shape(..all)] mut positions: Out<i64>,
) -> Result<()> {
    ensure!(x.dtype() == keys.dtype(), Type: "`x` is {}, but the keys are {}", x.dtype().rust_name(), keys.dtype().rust_name());
    for (position, token) in positions.iter_mut().zip(tokens(&x)?) {
        let found = vocabulary.position(token);
        ensure!(found.is_some() || !are_required, "{token} is not among the categories");
        *position = found.unwrap_or(keys.len()) as i64;
    }
    Ok(())
}

fn vocabulary(op: &FindKeys) -> Result<Vocabulary> {
    Vocabulary::of(&op.keys)
}

fn mapper() -> CategoryMapper {
    CategoryMapper {
        cats_int64s: vec![7],
        cats_strings: vec!["cat".into()],
        default_int64: -1,
        default_string: "none".into(),
    }
}

samples! {
    encodings: LabelEncoder { keys_int64s: Some(vec![4, 5]), values_floats: Some(vec![0.5, 1.5]), ..Default::default() } => input([5_i64, 6]);
    classes: LabelEncoderV1 { classes_strings: Some(vec!["cat".into()]), ..Default::default() } => input(words(&["dog", "cat"])?);
    mappings: mapper() => input([7_i64, 8]);
    one_hots: OneHotEncoder { cats_int64s: Some(vec![4, 5]), ..Default::default() } => input([5_i64, 6, 4]);
    searches: FindKeys { keys: Tensor::vector([4_i64, 5]), are_required: false } => input([5_i64, 6]);
}
