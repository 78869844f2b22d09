//! Comma-separated keys, as in `#[op(flag, key = value, list(..))]`. A bad entry does not hide the next.

use proc_macro2::{Delimiter, Ident, TokenStream, TokenTree};
use syn::LitStr;
use syn::parse::Parse;

use crate::mistakes::{Mistakes, listed, mistake, nearest, suggest};

/// A key that is allowed, with an example of its value.
pub(crate) struct Key {
    pub(crate) name: &'static str,
    style: Style,
    example: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Flag,
    Value,
    List,
}

impl Key {
    /// `name`.
    pub(crate) const fn flag(name: &'static str) -> Self {
        Self { name, style: Style::Flag, example: "" }
    }

    /// `name = example`.
    pub(crate) const fn value(name: &'static str, example: &'static str) -> Self {
        Self { name, style: Style::Value, example }
    }

    /// `name(example)`.
    pub(crate) const fn list(name: &'static str, example: &'static str) -> Self {
        Self { name, style: Style::List, example }
    }

    fn usage(&self) -> String {
        let Self { name, example, .. } = self;
        match self.style {
            Style::Flag => format!("write `{name}` alone"),
            Style::Value => format!("write it like `{name} = {example}`"),
            Style::List => format!("write it like `{name}({example})`"),
        }
    }
}

/// A key that was given, in the right style and for the first time.
pub(crate) struct Entry {
    pub(crate) key: Ident,
    pub(crate) value: TokenStream,
    allowed: &'static Key,
}

impl Entry {
    /// The value, which should be `what`.
    pub(crate) fn parse<T: Parse>(&self, what: &str) -> syn::Result<T> {
        syn::parse2(self.value.clone()).map_err(|_| self.expected(what))
    }

    /// The value, which should be a string with something in it.
    pub(crate) fn name(&self) -> syn::Result<LitStr> {
        let name: LitStr = self.parse("a string literal")?;
        if name.value().is_empty() { Err(self.expected("a string that is not empty")) } else { Ok(name) }
    }

    pub(crate) fn expected(&self, what: &str) -> syn::Error {
        mistake(&self.value, format!("`{}` takes {what}", self.key), self.allowed.usage())
    }
}

/// The good entries; and for each bad one, the key that was meant, if that can be told.
pub(crate) fn parse(
    tokens: TokenStream,
    allowed: &'static [Key],
    owner: &str,
    mistakes: &mut Mistakes,
) -> (Vec<Entry>, Vec<Option<&'static str>>) {
    let names = || allowed.iter().map(|key| key.name);
    let (mut entries, mut meant) = (Vec::<Entry>::new(), Vec::new());
    for piece in split(tokens) {
        let [first, rest @ ..] = piece.as_slice() else { continue };
        let word = first.to_string();
        let (TokenTree::Ident(key), Some(known)) = (first, allowed.iter().find(|key| key.name == word))
        else {
            let help = suggest(&word, names(), format!("the keys are {}", listed(names())));
            mistakes.add(first, format!("{owner} has no key `{word}`"), help);
            meant.push(nearest(&word, names()));
            continue;
        };
        match value(known.style, rest) {
            _ if entries.iter().any(|entry| entry.key == *key) => {
                mistakes.add(key, format!("`{key}` is given twice"), "remove one");
            }
            Some(value) => entries.push(Entry { key: key.clone(), value, allowed: known }),
            None if known.style == Style::Flag => {
                let extra: TokenStream = rest.iter().cloned().collect();
                mistakes.add(
                    extra,
                    format!("`{key}` takes no value"),
                    known.usage() + ", with a comma after it",
                );
                meant.push(None);
            }
            None => {
                mistakes.add(key, format!("`{key}` needs a value"), known.usage());
                meant.push(Some(known.name));
            }
        }
    }
    (entries, meant)
}

fn value(style: Style, rest: &[TokenTree]) -> Option<TokenStream> {
    match (style, rest) {
        (Style::Flag, []) => Some(TokenStream::new()),
        (Style::Value, [TokenTree::Punct(equals), value @ ..])
            if equals.as_char() == '=' && !value.is_empty() =>
        {
            Some(value.iter().cloned().collect())
        }
        (Style::List, [TokenTree::Group(list)]) if list.delimiter() == Delimiter::Parenthesis => {
            Some(list.stream()).filter(|list| !list.is_empty())
        }
        _ => None,
    }
}

/// Splits at commas, except those between the brackets of a `::<..>`.
pub(crate) fn split(tokens: TokenStream) -> Vec<Vec<TokenTree>> {
    let (mut pieces, mut piece) = (Vec::new(), Vec::new());
    let (mut depth, mut previous) = (0, None);
    for token in tokens {
        let mark = if let TokenTree::Punct(punct) = &token { Some(punct.as_char()) } else { None };
        match mark {
            Some('<') if depth > 0 || previous == Some(':') => depth += 1,
            Some('>') if depth > 0 && previous != Some('-') => depth -= 1,
            _ => {}
        }
        previous = mark;
        if mark == Some(',') && depth == 0 {
            pieces.push(std::mem::take(&mut piece));
        } else {
            piece.push(token);
        }
    }
    pieces.push(piece);
    pieces.retain(|piece| !piece.is_empty());
    pieces
}
