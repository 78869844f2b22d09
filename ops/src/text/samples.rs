//! Calls for the self-test, which cannot guess strings.

use opweave::prelude::*;

use super::token::words;
use super::*;

type Samples = Result<Vec<Sample>>;

fn phrases() -> Result<Tensor> {
    words(&["one two", "", "Three"])
}

pub(super) fn concat() -> Samples {
    Ok(vec![Sample::new(StringConcat).input(phrases()?).input(words(&["!"])?)])
}

pub(super) fn split() -> Samples {
    Ok(vec![Sample::new(StringSplit::default()).input(phrases()?)])
}

pub(super) fn normalize() -> Samples {
    let op = StringNormalizer { stopwords: Some(vec!["three".into()]), ..StringNormalizer::default() };
    Ok(vec![Sample::new(op).input(phrases()?)])
}

pub(super) fn matches() -> Samples {
    Ok(vec![Sample::new(RegexFullMatch { pattern: Some(r"\w+".into()) }).input(phrases()?)])
}

pub(super) fn ngrams() -> Samples {
    let op = TfIdfVectorizer {
        mode: Weighting::TfIdf,
        min_gram_length: 1,
        max_gram_length: 2,
        max_skip_count: 1,
        ngram_counts: vec![0, 1],
        ngram_indexes: vec![1, 0],
        pool_int64s: Some(vec![7, 7, 9]),
        pool_strings: None,
        weights: Some(vec![0.5, 2.0]),
    };
    Ok(vec![Sample::new(op).input([7_i64, 7, 9])])
}
