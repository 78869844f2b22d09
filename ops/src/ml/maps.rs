//! Maps from keys to values, as a model's features or as its scores.

use opweave::error;
use opweave::kernel::Sequence;
use opweave::prelude::*;
use opweave::tensor::room_for_strings;

use super::ML;
use super::categories::labels;
use crate::sampling::samples;
use crate::text::token::{Token, Vocabulary, tokens};

/// For each row of scores, a map from the labels to them.
#[op(domain = ML, grad = none, samples = zips)]
pub fn zip_map(
    #[shape(..rows, classes)] scores: In<f32>,
    #[attr] _classlabels_int64s: Option<&[i64]>,
    #[attr] _classlabels_strings: Option<&[String]>,
    #[dim] classes: usize,
    #[derived(class_labels)] labels: &Tensor,
    mut maps: HostOut<Sequence>,
) -> Result<()> {
    ensure!(classes == labels.len(), Shape: "there are {} labels, but scores for {classes} classes", labels.len());
    let rows =
        interruptible(scores.rows()).map(|row| Tensor::map(labels.clone(), Tensor::new([classes], row)?));
    maps.set(rows.collect::<Result<_>>()?);
    Ok(())
}

fn class_labels(op: &ZipMap) -> Result<Tensor> {
    labels("classlabels", op.classlabels_int64s.as_deref(), op.classlabels_strings.as_deref())
}

/// A row that has each value of a map at its key's position in a vocabulary, and zeros or empty strings elsewhere.
#[op(domain = ML, grad = none, samples = vectorizations)]
pub fn dict_vectorizer(
    map: Host<Tensor>,
    #[attr] _int64_vocabulary: Option<&[i64]>,
    #[attr] _string_vocabulary: Option<&[String]>,
    #[derived(columns)] columns: &(Tensor, Vocabulary),
    mut row: HostOut<Tensor>,
) -> Result<()> {
    let [keys, values] = map.entries()?;
    let (listed, vocabulary) = columns;
    let are_alike = keys.is_empty() || keys.dtype() == listed.dtype();
    ensure!(are_alike, Type: "the keys are {}, but the vocabulary is {}", keys.dtype(), listed.dtype());
    let places = tokens(keys)?.into_iter().map(|key| vocabulary.position(key)).enumerate();
    let places = places.filter_map(|(from, to)| Some((from, to?)));
    let mut spread = Tensor::zeros(TensorInfo::new(values.dtype(), [1, listed.len()]))?;
    if let Some(size) = values.dtype().size() {
        let bytes = spread.bytes_mut()?;
        for (from, to) in places {
            bytes[to * size..][..size].copy_from_slice(&values.bytes()[from * size..][..size]);
        }
    } else {
        let mut strings = spread.strings()?.to_vec();
        for (from, to) in places {
            strings[to].clone_from(&values.strings()?[from]);
        }
        spread = Tensor::from_strings(spread.shape(), strings)?;
    }
    row.set(spread);
    Ok(())
}

fn columns(op: &DictVectorizer) -> Result<(Tensor, Vocabulary)> {
    let listed = labels("vocabulary", op.int64_vocabulary.as_deref(), op.string_vocabulary.as_deref())?;
    let vocabulary = Vocabulary::of(&listed)?;
    Ok((listed, vocabulary))
}

/// The type of [`CastMap`]'s result.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CastMapType {
    /// `f32`.
    #[attr(name = "TO_FLOAT")]
    Float,
    /// Strings.
    #[attr(name = "TO_STRING")]
    String,
    /// `i64`.
    #[attr(name = "TO_INT64")]
    Int64,
}

/// Where [`CastMap`] puts each value.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MapForm {
    /// In the order of the keys.
    #[attr(name = "DENSE")]
    Dense,
    /// At its key, in a row of `max_map` zeros.
    #[attr(name = "SPARSE")]
    Sparse,
}

/// The values of a map with integer keys, as a row.
#[op(domain = ML, grad = none, samples = casts)]
pub fn cast_map(
    map: Host<Tensor>,
    #[attr(default = CastMapType::Float)] cast_to: CastMapType,
    #[attr(default = MapForm::Dense)] map_form: MapForm,
    #[attr(default = 1)] max_map: usize,
    mut row: HostOut<Tensor>,
) -> Result<()> {
    let [keys, values] = map.entries()?;
    let mut entries: Vec<_> = keys.to_i64s()?.into_iter().zip(tokens(values)?).collect();
    entries.sort_by_key(|&(key, _)| key);
    let len = if map_form == MapForm::Dense { entries.len() } else { max_map };
    let mut placed = Vec::new();
    for (position, (key, value)) in entries.into_iter().enumerate() {
        let place = if map_form == MapForm::Dense { Ok(position) } else { usize::try_from(key) };
        let place = place.map_err(|_| error!("the key {key} is negative, so it is no position"))?;
        if place < len {
            placed.push((place, value));
        }
    }
    row.set(match cast_to {
        CastMapType::Float => numbers::<f32>(len, &placed)?,
        CastMapType::Int64 => numbers::<i64>(len, &placed)?,
        CastMapType::String => {
            // These are onnxruntime's spellings.
            let mut strings = room_for_strings(len, len.saturating_mul(3))?;
            strings.resize(len, "0.f".to_owned());
            for (place, value) in placed {
                strings[place] = match value {
                    Token::Text(text) => text.to_owned(),
                    Token::Float(bits) => format!("{:.6}", f64::from_bits(bits)),
                    Token::Int(number) => number.to_string(),
                };
            }
            Tensor::from_strings([1, len], strings)?
        }
    });
    Ok(())
}

fn numbers<T: Number>(len: usize, placed: &[(usize, Token)]) -> Result<Tensor> {
    let mut row = Tensor::zeros(TensorInfo::new(T::DATA_TYPE, [1, len]))?;
    let slots = row.data_mut::<T>()?;
    for &(place, value) in placed {
        slots[place] = match value {
            Token::Int(number) => number.cast(),
            Token::Float(bits) => f64::from_bits(bits).cast(),
            Token::Text(text) => match text.trim().parse::<i64>() {
                Ok(number) => number.cast(),
                Err(_) => text.trim().parse::<f64>().map_err(|_| error!("{value} is not a number"))?.cast(),
            },
        };
    }
    Ok(row)
}

fn sample_map() -> Result<Tensor> {
    Tensor::map(Tensor::vector([2_i64, 0]), Tensor::vector([0.5_f32, 4.0]))
}

samples! {
    zips: ZipMap { classlabels_int64s: Some(vec![3, 7]), classlabels_strings: None } => random([3, 2]);
    vectorizations: DictVectorizer { int64_vocabulary: Some(vec![0, 1, 2]), string_vocabulary: None } => input(sample_map()?);
    casts: CastMap { map_form: MapForm::Sparse, max_map: 4, ..Default::default() } => input(sample_map()?);
}
