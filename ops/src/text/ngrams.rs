//! Counting n-grams.

use opweave::error;
use opweave::prelude::*;
use rustc_hash::FxHashMap;

use super::samples;
use super::token::{Vocabulary, tokens, words};
use crate::ONNX;
use crate::compose::arguments::{size, sizes};

/// What [`TfIdfVectorizer`] gives for an n-gram.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Weighting {
    /// Its count.
    #[attr(name = "TF")]
    Tf,
    /// Its weight, if it occurs at all.
    #[attr(name = "IDF")]
    Idf,
    /// Its count times its weight.
    #[attr(name = "TFIDF")]
    TfIdf,
}

/// Counts the n-grams of a pool in a vector of strings or integers, or in each row of a matrix.
#[op(domain = ONNX, since = 9, infer = infer_columns, grad = none, samples = samples::ngrams)]
pub fn tf_idf_vectorizer(
    x: Host<Tensor>,
    #[attr] mode: Weighting,
    #[attr] min_gram_length: usize,
    #[attr] max_gram_length: usize,
    /// The most tokens that may be passed over between those of an n-gram, the same number each time.
    #[attr]
    max_skip_count: usize,
    /// Where in the pool the 1-grams start, then the 2-grams, and so on.
    #[attr]
    ngram_counts: &[i64],
    /// The output's column for each n-gram of the pool.
    #[attr]
    _ngram_indexes: &[i64],
    #[attr] pool_int64s: Option<&[i64]>,
    #[attr] pool_strings: Option<&[String]>,
    /// The weight of each column; by default 1.
    #[attr]
    weights: Option<&[f32]>,
    #[derived(index_pool)] pool: &Ngrams,
    mut y: Out<f32>,
) -> Result<()> {
    let has_pool = match x.dtype() {
        DataType::String => pool_strings.is_some(),
        dtype => matches!(dtype, DataType::I32 | DataType::I64) && pool_int64s.is_some(),
    };
    ensure!(has_pool, Type: "`x` is {}, and there is no pool of that type", x.dtype().rust_name());
    let numbered: Vec<_> = tokens(&x)?.into_iter().map(|token| pool.vocabulary.position(token)).collect();
    let row_len = |shape: &[usize]| shape.last().copied().unwrap_or(1).max(1);
    let (x_len, y_len, mut gram) = (row_len(x.shape()), row_len(y.shape()), Vec::new());
    y.fill(0.0);
    for (row, counts) in numbered.chunks(x_len).zip(y.chunks_mut(y_len)) {
        for len in min_gram_length.max(1)..=max_gram_length.min(ngram_counts.len()) {
            let longest_step = if len == 1 { 1 } else { (row.len() - 1) / (len - 1) };
            for step in interruptible(1..=longest_step.min(max_skip_count + 1)) {
                for window in row.windows((len - 1) * step + 1) {
                    gram.clear();
                    gram.extend(window.iter().step_by(step));
                    pool.columns.get(&*gram).into_iter().for_each(|&column| counts[column] += 1.0);
                }
            }
        }
        for (column, count) in counts.iter_mut().enumerate().filter(|_| mode != Weighting::Tf) {
            let weight = weights.map_or(Some(&1.0), |weights| weights.get(column));
            let weight = weight.ok_or_else(|| error!(Attribute: "`weights` has none for column {column}"))?;
            *count = weight * if mode == Weighting::Idf { count.min(1.0) } else { *count };
        }
    }
    Ok(())
}

pub(super) struct Ngrams {
    vocabulary: Vocabulary,
    /// The output's column for each n-gram, whose tokens are numbered by the vocabulary.
    columns: FxHashMap<Vec<Option<usize>>, usize>,
}

fn index_pool(op: &TfIdfVectorizer) -> Result<Ngrams> {
    let elements = match (op.pool_strings.as_deref(), op.pool_int64s.as_deref()) {
        (Some(strings @ [_, ..]), _) => words(strings)?,
        (_, numbers) => Tensor::vector(numbers.unwrap_or_default()),
    };
    let vocabulary = Vocabulary::of(&elements)?;
    let pool: Vec<_> = tokens(&elements)?.into_iter().map(|token| vocabulary.position(token)).collect();
    let starts = sizes("ngram_counts", &op.ngram_counts)?;
    let mut grams = Vec::new();
    for (&start, len) in starts.iter().zip(1..) {
        let part = pool.get(start..starts.get(len).copied().unwrap_or(pool.len()));
        let Some(part) = part.filter(|part| part.len() % len == 0) else {
            bail!(Attribute: "`ngram_counts` does not mark out whole {len}-grams in a pool of {}", pool.len())
        };
        grams.extend(part.chunks(len).map(<[_]>::to_vec));
    }
    let indexes = sizes("ngram_indexes", &op.ngram_indexes)?;
    ensure!(grams.len() <= indexes.len(), Attribute: "the pool has {} n-grams, but `ngram_indexes` has {}", grams.len(), indexes.len());
    Ok(Ngrams { vocabulary, columns: grams.into_iter().zip(indexes.iter().copied()).collect() })
}

fn infer_columns(op: &TfIdfVectorizer, cx: &mut Infer) -> Result<()> {
    let (low, high) = (op.min_gram_length, op.max_gram_length);
    ensure!((1..=high).contains(&low), Attribute: "there are no n-grams of lengths from {low} to {high}");
    let columns = op
        .ngram_indexes
        .iter()
        .max()
        .map_or(Ok(0), |&last| size("ngram_indexes", last).map(|last| last + 1))?;
    match *cx.shape("x")? {
        [] | [_] => cx.set_shape("y", [columns]),
        [rows, _] => cx.set_shape("y", [rows, columns]),
        ref shape => bail!(Shape: "`x` must be a vector or a matrix, but its shape is {shape:?}"),
    }
}
