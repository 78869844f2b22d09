//! Joining, splitting, filtering and matching strings.

use std::collections::HashSet;

use opweave::error;
use opweave::prelude::*;
use opweave::tensor::{broadcast_shapes, room_for_strings};
use regex_lite::Regex;

use super::samples;
use crate::ONNX;
use crate::compose::arguments::product;

/// Each string of `x` followed by that of `y`. The two broadcast.
#[op(domain = ONNX, since = 20, grad = none, samples = samples::concat)]
pub fn string_concat(x: Host<String>, y: Host<String>, mut z: HostOut<String>) -> Result<()> {
    let shape = broadcast_shapes(x.shape(), y.shape())?;
    let count = product(&shape);
    let bytes = |side: &[String]| {
        side.iter().map(String::len).sum::<usize>().saturating_mul(count / side.len().max(1))
    };
    let mut joined = room_for_strings(count, bytes(&x).saturating_add(bytes(&y)))?;
    let offsets = |from| Layout::contiguous(from).broadcast_to(&shape).map(|layout| layout.offsets());
    let pairs = offsets(x.shape())?.zip(offsets(y.shape())?);
    joined.extend(interruptible(pairs).map(|(left, right)| [&*x[left], &y[right]].concat()));
    z.set(shape, joined)
}

/// Splits each string into parts, which lie along a new last axis, padded with empty strings.
#[op(domain = ONNX, since = 20, grad = none, samples = samples::split)]
pub fn string_split(
    #[shape(..all)] x: Host<String>,
    /// By default, or if it is empty, any run of white space.
    #[attr]
    delimiter: Option<&str>,
    /// The most cuts to make in one string.
    #[attr]
    maxsplit: Option<i64>,
    mut parts: HostOut<String>,
    #[shape(..all)] mut counts: Out<i64>,
) -> Result<()> {
    let most = maxsplit.and_then(|cuts| usize::try_from(cuts).ok()).map_or(usize::MAX, |cuts| cuts + 1);
    let rows: Vec<Vec<&str>> = match delimiter.filter(|delimiter| !delimiter.is_empty()) {
        Some(delimiter) => x.iter().map(|text| text.splitn(most, delimiter).collect()).collect(),
        None => x.iter().map(|text| split_at_spaces(text, most)).collect(),
    };
    counts.iter_mut().zip(&rows).for_each(|(count, row)| *count = row.len() as i64);
    let width = rows.iter().map(Vec::len).max().unwrap_or(0);
    let mut padded = room_for_strings(rows.len().saturating_mul(width), x.iter().map(String::len).sum())?;
    padded.extend(
        rows.iter().flat_map(|row| (0..width).map(|at| row.get(at).copied().unwrap_or("").to_owned())),
    );
    parts.set(x.shape().iter().copied().chain([width]).collect::<Shape>(), padded)
}

fn split_at_spaces(text: &str, most: usize) -> Vec<&str> {
    let (mut parts, mut rest) = (Vec::new(), text.trim());
    while !rest.is_empty() {
        let cut = rest.split_once(char::is_whitespace).filter(|_| parts.len() + 1 < most);
        let (part, after) = cut.unwrap_or((rest, ""));
        parts.push(part);
        rest = after.trim_start();
    }
    parts
}

/// What [`StringNormalizer`] does to the case of the words that it keeps.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CaseChange {
    /// Nothing.
    #[attr(name = "NONE")]
    None,
    /// It lowers it.
    #[attr(name = "LOWER")]
    Lower,
    /// It raises it.
    #[attr(name = "UPPER")]
    Upper,
}

/// How a language pairs capitals with small letters.
#[derive(Clone, Copy)]
enum Casing {
    Usual,
    Turkic,
}

impl Casing {
    /// A locale's name starts with its language, as in `tr_TR.UTF-8` or `az-Latn`.
    fn of(locale: &str) -> Self {
        match locale.split(['_', '-', '.']).next() {
            Some("tr" | "az") => Self::Turkic,
            _ => Self::Usual,
        }
    }

    fn lower(self, word: &str) -> String {
        match self {
            Self::Usual => word.to_lowercase(),
            Self::Turkic => word.replace('I', "ı").replace('İ', "i").to_lowercase(),
        }
    }

    fn upper(self, word: &str) -> String {
        match self {
            Self::Usual => word.to_uppercase(),
            Self::Turkic => word.replace('i', "İ").to_uppercase(),
        }
    }
}

/// Drops the stop words from a vector or a single row of words. If none is left, it gives one empty string.
#[op(domain = ONNX, since = 10, grad = none, samples = samples::normalize)]
pub fn string_normalizer(
    x: Host<String>,
    #[attr(default = CaseChange::None)] case_change_action: CaseChange,
    #[attr(default = false)] is_case_sensitive: bool,
    /// Such as `en_US`. In Turkish and Azerbaijani, `i` and `I` are two letters, with the partners `İ` and `ı`.
    #[attr]
    locale: Option<&str>,
    #[attr] stopwords: Option<&[String]>,
    mut y: HostOut<String>,
) -> Result<()> {
    let (rows @ ([] | [1]), [_]) = x.shape().split_at(x.shape().len().saturating_sub(1)) else {
        bail!(Shape: "`x` must be a vector or a single row, but its shape is {:?}", x.shape())
    };
    let casing = Casing::of(locale.unwrap_or_default());
    let key = |word: &String| if is_case_sensitive { word.clone() } else { casing.lower(word) };
    let stopped: HashSet<_> = stopwords.into_iter().flatten().map(key).collect();
    let change = |word: &String| match case_change_action {
        CaseChange::None => word.clone(),
        CaseChange::Lower => casing.lower(word),
        CaseChange::Upper => casing.upper(word),
    };
    let mut kept: Vec<_> = x.iter().filter(|word| !stopped.contains(&key(word))).map(change).collect();
    kept.resize(kept.len().max(1), String::new());
    y.set(rows.iter().copied().chain([kept.len()]).collect::<Shape>(), kept)
}

/// Whether the whole of each string matches a regular expression. Unicode classes (`\p`) are not supported.
#[op(domain = ONNX, since = 20, grad = none, samples = samples::matches)]
pub fn regex_full_match(
    #[shape(..all)] x: Host<String>,
    #[attr] _pattern: Option<&str>,
    #[derived(anchored)] whole: &Regex,
    #[shape(..all)] mut y: Out<bool>,
) {
    interruptible(y.iter_mut().zip(x.iter())).for_each(|(matches, text)| *matches = whole.is_match(text));
}

fn anchored(op: &RegexFullMatch) -> Result<Regex> {
    let pattern = op.pattern.as_deref().unwrap_or_default();
    // Compiled alone first, so that a stray `)` cannot close the group that anchors it.
    regex(pattern)?;
    regex(&format!(r"\A(?:{pattern})\z"))
}

pub(crate) fn regex(pattern: &str) -> Result<Regex> {
    Regex::new(pattern).map_err(|fault| error!(Attribute: "the pattern {pattern:?} cannot be used: {fault}"))
}
