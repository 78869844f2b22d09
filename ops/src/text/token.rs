//! Elements as the keys of a table.

use opweave::prelude::*;

/// An element of any type, such that equal elements are equal tokens. So are any two NaNs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Token<'a> {
    Text(&'a str),
    Int(i64),
    Float(u64),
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

/// A vector of strings.
pub(crate) fn words(words: &[impl AsRef<str>]) -> Result<Tensor> {
    Tensor::from_strings([words.len()], words.iter().map(|word| word.as_ref().to_owned()).collect())
}
