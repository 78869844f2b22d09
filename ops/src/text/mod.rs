//! Ops on strings.

mod ngrams;
mod samples;
mod strings;
pub(crate) mod token;

pub use ngrams::{TfIdfVectorizer, Weighting};
pub(crate) use strings::regex;
pub use strings::{CaseChange, RegexFullMatch, StringConcat, StringNormalizer, StringSplit};
