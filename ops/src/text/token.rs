//! Elements as the keys of a table.

use std::fmt;

use opweave::prelude::*;
use rustc_hash::FxHashMap;

/// An element of any type, such that equal elements are equal tokens. So are any two NaNs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Token<'a> {
    Text(&'a str),
    Int(i64),
    Float(u64),
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Int(number) => write!(f, "{number}"),
            Self::Float(bits) => write!(f, "{}", f64::from_bits(bits)),
        }
    }
}

/// The elements of a tensor, in order.
pub(crate) fn tokens(tensor: &Tensor) -> Result<Vec<Token<'_>>> {
    // Adding zero turns -0 into 0.
    let float = |value: f64| Token::Float(if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits());
    Ok(match tensor.dtype() {
        DataType::String => tensor.strings()?.iter().map(|text| Token::Text(text)).collect(),
        dtype if dtype.is_float() => tensor.to_f64s()?.into_iter().map(float).collect(),
        _ => tensor.to_i64s()?.into_iter().map(Token::Int).collect(),
    })
}

/// A number for each of some tokens.
#[derive(Default)]
pub(crate) struct Vocabulary {
    texts: FxHashMap<String, usize>,
    numbers: FxHashMap<Token<'static>, usize>,
}

impl Vocabulary {
    /// The position of each element. Of two that are equal, the later counts.
    pub(crate) fn of(elements: &Tensor) -> Result<Self> {
        let mut vocabulary = Self::default();
        for (position, token) in tokens(elements)?.into_iter().enumerate() {
            match token {
                Token::Text(text) => vocabulary.texts.insert(text.to_owned(), position),
                Token::Int(number) => vocabulary.numbers.insert(Token::Int(number), position),
                Token::Float(bits) => vocabulary.numbers.insert(Token::Float(bits), position),
            };
        }
        Ok(vocabulary)
    }

    pub(crate) fn position(&self, token: Token) -> Option<usize> {
        let found = match token {
            Token::Text(text) => self.texts.get(text),
            Token::Int(number) => self.numbers.get(&Token::Int(number)),
            Token::Float(bits) => self.numbers.get(&Token::Float(bits)),
        };
        found.copied()
    }
}

/// A vector of strings.
pub(crate) fn words(words: &[impl AsRef<str>]) -> Result<Tensor> {
    Tensor::from_strings([words.len()], words.iter().map(|word| word.as_ref().to_owned()).collect())
}
