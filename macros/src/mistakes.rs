//! Collecting independent mistakes, so that they are reported together, and suggesting what was meant.

use std::fmt::Display;

use quote::ToTokens;

/// The mistakes found so far in one stage.
#[derive(Default)]
pub(crate) struct Mistakes(Option<syn::Error>);

impl Mistakes {
    /// Records a mistake in these tokens, and how to fix it.
    pub(crate) fn add(&mut self, at: impl ToTokens, message: impl Display, help: impl Display) {
        self.push(mistake(at, message, help));
    }

    pub(crate) fn push(&mut self, error: syn::Error) {
        match &mut self.0 {
            Some(earlier) => earlier.combine(error),
            None => self.0 = Some(error),
        }
    }

    /// The value, if there is one; otherwise records the error.
    pub(crate) fn keep<T>(&mut self, result: syn::Result<T>) -> Option<T> {
        result.map_err(|error| self.push(error)).ok()
    }

    /// Ends a stage.
    pub(crate) fn finish(self) -> syn::Result<()> {
        self.0.map_or(Ok(()), Err)
    }

    /// Ends a stage whose last step has a result of its own.
    pub(crate) fn finish_with<T>(self, last: syn::Result<T>) -> syn::Result<T> {
        let Some(mut earlier) = self.0 else { return last };
        earlier.extend(last.err());
        Err(earlier)
    }
}

/// A mistake in these tokens, and how to fix it.
pub(crate) fn mistake(at: impl ToTokens, message: impl Display, help: impl Display) -> syn::Error {
    syn::Error::new_spanned(at, format!("{message}\nhelp: {help}"))
}

/// The candidate that `name` is most likely a misspelling of.
pub(crate) fn nearest<S: AsRef<str>>(
    name: impl Display,
    candidates: impl IntoIterator<Item = S>,
) -> Option<S> {
    let name = name.to_string().to_lowercase();
    // Every one-letter name is one edit from every other.
    let tolerated = if name.len() == 1 { 0 } else { (name.len() / 3).clamp(1, 3) };
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&name, &candidate.as_ref().to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= tolerated)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

/// "did you mean …?" if `name` looks like a misspelling of a candidate, and otherwise `fallback`.
pub(crate) fn suggest<S: AsRef<str>>(
    name: impl Display,
    candidates: impl IntoIterator<Item = S>,
    fallback: impl Display,
) -> String {
    nearest(name, candidates)
        .map_or_else(|| fallback.to_string(), |near| format!("did you mean `{}`?", near.as_ref()))
}

/// Names in backticks, with commas between them.
pub(crate) fn listed(names: impl IntoIterator<Item = impl Display>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}
