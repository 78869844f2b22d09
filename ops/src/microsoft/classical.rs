//! What scikit-learn's converter uses beyond the standard.

use opweave::prelude::*;
use opweave::tensor::room_for_strings;
use regex_lite::Regex;

use super::MICROSOFT;
use crate::Expr;
use crate::sampling::samples;
use crate::text::regex;
use crate::text::token::words;

#[derive(Attr, Clone, Copy, Debug, PartialEq)]
enum Metric {
    Euclidean,
    Sqeuclidean,
}

/// The distance from each row of `a` to each row of `b`.
#[op(domain = MICROSOFT, name = "CDist", composite, overridable, private, types(T = [f32, f64]), samples = distances)]
fn pair_distances<T: Float>(
    #[shape(_, width)] a: Expr<T>,
    #[shape(_, width)] b: Expr<T>,
    #[attr(default = Metric::Sqeuclidean)] metric: Metric,
) -> Expr<T> {
    let squares = (a.unsqueeze(1) - b).square().sum(-1).squeeze(-1);
    if metric == Metric::Euclidean { squares.sqrt() } else { squares }
}

/// How a text is cut.
enum Cutter {
    Characters,
    /// At the matches of each, in turn.
    Separators(Vec<Regex>),
    Matches(Regex),
}

impl Cutter {
    fn cut<'a>(&self, text: &'a str) -> Vec<&'a str> {
        match self {
            Self::Characters => text.split_inclusive(|_| true).collect(),
            Self::Matches(token) => token.find_iter(text).map(|found| found.as_str()).collect(),
            Self::Separators(separators) => {
                let mut parts = vec![text];
                for separator in separators {
                    parts = parts.into_iter().flat_map(|part| separator.split(part)).collect();
                }
                parts
            }
        }
    }
}

/// Cuts each text into tokens, which lie along a new last axis, padded with `pad_value`.
#[op(domain = MICROSOFT, overridable, private, grad = none, samples = texts)]
fn tokenizer(
    x: Host<String>,
    /// Whether the tokens of a text stand between the characters 2 and 3.
    #[attr]
    mark: bool,
    /// Tokens with fewer characters are dropped.
    #[attr]
    mincharnum: usize,
    #[attr] pad_value: &str,
    #[attr] _separators: Option<&[String]>,
    #[attr] _tokenexp: Option<&str>,
    #[derived(cutter)] cutter: &Cutter,
    mut y: HostOut<String>,
) -> Result<()> {
    let mut rows = Vec::new();
    for text in interruptible(x.iter()) {
        let mut tokens = cutter.cut(text);
        tokens.retain(|token| token.chars().count() >= mincharnum.max(1));
        rows.push(tokens);
    }
    // If there is no token at all, there are no marks either.
    if mark && rows.iter().any(|row| !row.is_empty()) {
        for row in &mut rows {
            row.insert(0, "\u{2}");
            row.push("\u{3}");
        }
    }
    let width = rows.iter().map(Vec::len).max().unwrap_or(0);
    let count = rows.len().saturating_mul(width);
    let mut padded = room_for_strings(count, count.saturating_mul(pad_value.len()))?;
    for row in &rows {
        padded.extend((0..width).map(|at| row.get(at).copied().unwrap_or(pad_value).to_owned()));
    }
    y.set(x.shape().iter().copied().chain([width]).collect::<Shape>(), padded)
}

fn cutter(op: &Tokenizer) -> Result<Cutter> {
    match (op.separators.as_deref(), &op.tokenexp) {
        (Some([only]), None) if only.is_empty() => Ok(Cutter::Characters),
        (Some(separators), None) => {
            separators.iter().map(|separator| regex(separator)).collect::<Result<_>>().map(Cutter::Separators)
        }
        (None, Some(token)) => regex(token).map(Cutter::Matches),
        _ => bail!(Attribute: "it needs either `separators` or `tokenexp`"),
    }
}

/// The 32-bit MurmurHash3 of each string or number.
#[op(domain = MICROSOFT, name = "MurmurHash3", overridable, private, grad = none, samples = hashes)]
fn murmur_hash(
    x: Host<Tensor>,
    /// Whether the result is `u32`, and not `i32`.
    #[attr(default = true)]
    positive: bool,
    #[attr(default = 0)] seed: i64,
    mut y: HostOut<Tensor>,
) -> Result<()> {
    let hash = |bytes: &[u8]| murmur(bytes, seed as u32);
    let hashes: Vec<_> = match x.dtype().size() {
        Some(size) => x.bytes().chunks(size).map(hash).collect(),
        None => x.strings()?.iter().map(|text| hash(text.as_bytes())).collect(),
    };
    let info = TensorInfo::new(if positive { DataType::U32 } else { DataType::I32 }, x.shape());
    y.set(Tensor::from_bytes(info, bytemuck::cast_slice(&hashes))?);
    Ok(())
}

/// Austin Appleby's hash.
fn murmur(bytes: &[u8], seed: u32) -> u32 {
    let mut state = seed;
    for chunk in bytes.chunks(4) {
        let word = chunk.iter().rev().fold(0_u32, |word, &byte| word << 8 | u32::from(byte));
        state ^= word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        if chunk.len() == 4 {
            state = state.rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64);
        }
    }
    state ^= bytes.len() as u32;
    for (shift, factor) in [(16, 0x85eb_ca6b), (13, 0xc2b2_ae35), (16, 1)] {
        state = (state ^ state >> shift).wrapping_mul(factor);
    }
    state
}

samples! {
    distances: PairDistances { metric: Metric::Sqeuclidean } => random([2, 3]).random([4, 3]);
    texts: Tokenizer { mark: true, mincharnum: 2, pad_value: "#".into(), separators: None, tokenexp: Some("[a-z]+".into()) } => input(words(&["a cat sat", "no"])?);
    hashes: MurmurHash::default() => input(words(&["cat", "horse"])?);
}
