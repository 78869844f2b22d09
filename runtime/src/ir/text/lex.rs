//! Splits a text into tokens, and hands them to the parser one at a time.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::{Error, Result, error};

const SYMBOLS: &str = "()[]{}<>,:=@#?";

/// The most characters of a token that an error quotes or finds a suggestion for.
const QUOTED: usize = 100;

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub line: usize,
    column: usize,
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}", self.line, self.column)
    }
}

#[derive(Clone, PartialEq)]
pub(super) enum Token<'a> {
    /// A keyword, a name or a number.
    Word(&'a str),
    /// A string in quotes, with its escapes undone.
    Quoted(String),
    /// `%name` or `%"name"`.
    Named(String),
    /// `%3`.
    Numbered(&'a str),
    Symbol(&'a str),
    End,
}

impl Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Word(text) | Self::Symbol(text) => write!(f, "`{}`", shortened(text)),
            Self::Quoted(text) => write!(f, "`{:?}`", shortened(text)),
            Self::Named(name) => write!(f, "`{}`", value_name(shortened(name))),
            Self::Numbered(number) => write!(f, "`%{}`", shortened(number)),
            Self::End => f.write_str("the end of the text"),
        }
    }
}

/// The start of a text that may be very long.
pub(super) fn shortened(text: &str) -> &str {
    text.char_indices().nth(QUOTED).map_or(text, |(end, _)| &text[..end])
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || "_.+-".contains(c)
}

fn is_in_value_name(c: char) -> bool {
    c.is_alphanumeric() || "_./".contains(c)
}

/// A name as one token: itself if it is a word that cannot be taken for a number, and otherwise quoted.
pub(super) fn word_or_quoted(name: &str) -> String {
    let is_word = name.starts_with(char::is_alphabetic) && name.chars().all(is_in_word);
    if is_word { name.to_owned() } else { format!("{name:?}") }
}

/// The token for a value of this name.
pub(super) fn value_name(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(is_in_value_name)
        && !name.contains("//");
    if is_plain { format!("%{name}") } else { format!("%{name:?}") }
}

struct Lexer<'a> {
    rest: &'a str,
    place: Place,
}

impl<'a> Lexer<'a> {
    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest;
        for c in taken.chars() {
            if c == '\n' {
                self.place = Place { line: self.place.line + 1, column: 1 };
            } else {
                self.place.column += 1;
            }
        }
        taken
    }

    /// Takes the characters that belong, stopping at a comment.
    fn take_while(&mut self, belongs: fn(char) -> bool) -> &'a str {
        let is_end = |&(at, c): &(usize, char)| !belongs(c) || self.rest[at..].starts_with("//");
        let end = self.rest.char_indices().find(is_end).map_or(self.rest.len(), |(at, _)| at);
        self.take(end)
    }

    fn take_char(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.take(c.len_utf8());
        Some(c)
    }

    fn skip_blanks(&mut self) {
        self.take_while(char::is_whitespace);
        while self.rest.starts_with("//") {
            self.take(self.rest.find('\n').unwrap_or(self.rest.len()));
            self.take_while(char::is_whitespace);
        }
    }

    fn token(&mut self) -> Result<Token<'a>> {
        match self.rest.chars().next() {
            None => Ok(Token::End),
            Some('"') => self.quoted().map(Token::Quoted),
            Some('%') => self.value(),
            Some(c) if SYMBOLS.contains(c) => Ok(Token::Symbol(self.take(1))),
            Some(c) if is_in_word(c) => Ok(Token::Word(self.take_while(is_in_word))),
            Some(c) => {
                Err(error!(Format: "expected a name, a number or a symbol, but found {c:?}").at(self.place))
            }
        }
    }

    fn value(&mut self) -> Result<Token<'a>> {
        self.take(1);
        if self.rest.starts_with('"') {
            return self.quoted().map(Token::Named);
        }
        match self.take_while(is_in_value_name) {
            "" => Err(error!(Format: "expected a name or a number after `%`").at(self.place)),
            digits if digits.bytes().all(|byte| byte.is_ascii_digit()) => Ok(Token::Numbered(digits)),
            name => Ok(Token::Named(name.to_owned())),
        }
    }

    fn quoted(&mut self) -> Result<String> {
        let start = self.place;
        self.take(1);
        let mut text = String::new();
        loop {
            let place = self.place;
            match self.take_char() {
                Some('"') => return Ok(text),
                Some('\\') => match self.escape() {
                    Some(c) => text.push(c),
                    None => {
                        let escapes = r#"\n, \r, \t, \0, \\, \", \' or \u{…}"#;
                        return Err(error!(Format: "expected one of the escapes {escapes}").at(place));
                    }
                },
                Some('\n') | None => {
                    return Err(error!(Format: "expected a `\"` to close this string on its line").at(start));
                }
                Some(c) => text.push(c),
            }
        }
    }

    fn escape(&mut self) -> Option<char> {
        match self.take_char()? {
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            '0' => Some('\0'),
            c @ ('\\' | '"' | '\'') => Some(c),
            'u' => {
                let (digits, _) = self.rest.strip_prefix('{')?.split_once('}')?;
                self.take(digits.len() + "{}".len());
                char::from_u32(u32::from_str_radix(digits, 16).ok()?)
            }
            _ => None,
        }
    }
}

/// The tokens that are still to be read.
pub(super) struct Tokens<'a> {
    /// The last is `End`, which is never passed.
    all: Vec<(Token<'a>, Place)>,
    next: usize,
}

impl<'a> Tokens<'a> {
    pub(super) fn of(text: &'a str) -> Result<Self> {
        let mut lexer = Lexer { rest: text, place: Place { line: 1, column: 1 } };
        let mut all = Vec::new();
        while !matches!(all.last(), Some((Token::End, _))) {
            lexer.skip_blanks();
            let place = lexer.place;
            all.push((lexer.token()?, place));
        }
        Ok(Self { all, next: 0 })
    }

    pub(super) fn peek(&self) -> &Token<'a> {
        &self.all[self.next].0
    }

    /// Where the next token starts.
    pub(super) fn place(&self) -> Place {
        self.all[self.next].1
    }

    pub(super) fn advance(&mut self) {
        self.next = (self.next + 1).min(self.all.len() - 1);
    }

    /// The error for a next token that is not what is `wanted`.
    pub(super) fn expected(&self, wanted: impl Display) -> Error {
        error!(Format: "expected {wanted}, but found {}", self.peek()).at(self.place())
    }

    /// Whether the next token is this keyword or symbol.
    pub(super) fn is_at(&self, text: &str) -> bool {
        matches!(self.peek(), Token::Word(next) | Token::Symbol(next) if *next == text)
    }

    /// Passes a keyword or a symbol, if it is next.
    pub(super) fn eat(&mut self, text: &str) -> bool {
        let is_next = self.is_at(text);
        if is_next {
            self.advance();
        }
        is_next
    }

    pub(super) fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(format_args!("`{text}`"))) }
    }

    /// Reads a word that `read` makes sense of.
    pub(super) fn word<T>(
        &mut self,
        wanted: impl Display,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T> {
        let found = if let Token::Word(word) = self.peek() { read(word) } else { None };
        let found = found.ok_or_else(|| self.expected(wanted))?;
        self.advance();
        Ok(found)
    }

    pub(super) fn number<T: FromStr>(&mut self, wanted: &str) -> Result<T> {
        self.word(wanted, |word| word.parse().ok())
    }

    /// Reads a word, or a string in quotes.
    pub(super) fn name(&mut self, wanted: impl Display) -> Result<String> {
        let name = match self.peek() {
            Token::Word(word) => (*word).to_owned(),
            Token::Quoted(text) => text.clone(),
            _ => return Err(self.expected(wanted)),
        };
        self.advance();
        Ok(name)
    }

    /// Reads one of some words, and returns its index.
    pub(super) fn one_of(&mut self, words: &[impl AsRef<str>]) -> Result<usize> {
        if let Some(index) = words.iter().position(|word| self.eat(word.as_ref())) {
            return Ok(index);
        }
        let words: Vec<_> = words.iter().map(AsRef::as_ref).collect();
        Err(self.misspelt(format_args!("one of `{}`", words.join("`, `")), words.iter().copied()))
    }

    /// As [`expected`](Self::expected), and suggests the nearest of some words.
    pub(super) fn misspelt<'w>(&self, wanted: impl Display, words: impl Iterator<Item = &'w str>) -> Error {
        match self.peek() {
            Token::Word(found) => self.expected(wanted).suggest(found, words),
            _ => self.expected(wanted),
        }
    }

    /// Steps through a list: `while tokens.has_item("]", items.is_empty())? { … }`. It passes the comma before each
    /// item but the first, and the closing symbol at the end.
    pub(super) fn has_item(&mut self, close: &str, is_first: bool) -> Result<bool> {
        if !is_first && !self.is_at(close) && !self.eat(",") {
            return Err(self.expected(format_args!("`,` or `{close}`")));
        }
        Ok(!self.eat(close))
    }

    /// Reads `[item, …]`.
    pub(super) fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect("[")?;
        let mut items = Vec::new();
        while self.has_item("]", items.is_empty())? {
            items.push(item(self)?);
        }
        Ok(items)
    }
}
