//! The one error type. The code that finds a fault states the fact; its callers say where it was.

use std::any::Any;
use std::cell::Cell;
use std::fmt::{self, Display};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// The result of anything in opweave that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A value that makes no sense where it was given, such as an index out of range.
    Invalid,
    /// A data type that is not allowed.
    Type,
    /// A shape that is not allowed.
    Shape,
    /// An attribute that is missing, unknown or of the wrong type.
    Attribute,
    /// An op that is not registered, or is registered twice.
    Registry,
    /// A graph that is not well formed.
    Graph,
    /// A file whose contents are damaged or of another format.
    Format,
    /// A failure to read or write.
    Io,
    /// Something valid that opweave or the device cannot do.
    Unsupported,
    /// More memory than the device or the host has.
    OutOfMemory,
    /// One of the stated limits was exceeded.
    Limit,
    /// The deadline passed.
    Deadline,
    /// The caller stopped the run.
    Cancelled,
    /// Another replica or process failed, or is out of step with this one.
    Replica,
    /// An op's code panicked.
    Panic,
    /// A fault in opweave itself.
    Internal,
}

/// A failure: where it happened, what it was, and what to do about it.
///
/// It displays as `outer place: inner place: message`, then a line `help: …` if there is a remedy.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    /// Innermost first.
    places: Vec<String>,
    help: Option<String>,
}

impl Error {
    /// An error that states a fact.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), places: Vec::new(), help: None }))
    }

    /// What [`error!`](crate::error) calls. There are thousands of those, so the work is not inlined.
    #[doc(hidden)]
    #[cold]
    #[inline(never)]
    pub fn formatted(kind: ErrorKind, message: fmt::Arguments<'_>) -> Self {
        Self::new(kind, message.to_string())
    }

    /// Says what to do about it.
    #[must_use]
    #[cold]
    #[inline(never)]
    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Says where it happened: in which file, node or tensor.
    #[must_use]
    #[cold]
    #[inline(never)]
    pub fn at(mut self, place: impl Display) -> Self {
        self.0.places.push(place.to_string());
        self
    }

    /// Suggests the candidate nearest to a misspelt name, if one is near.
    #[must_use]
    pub(crate) fn suggest<'a>(self, name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        match nearest(name, candidates) {
            Some(near) => self.with_help(format!("did you mean `{near}`?")),
            None => self,
        }
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The fact alone, without place or remedy.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The remedy, if one is known.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for place in self.0.places.iter().rev() {
            write!(f, "{place}: ")?;
        }
        f.write_str(&self.0.message)?;
        self.0.help.iter().try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}

// `unwrap` and a failing `main` print this form, so it is the readable one.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, error.to_string())
    }
}

/// Adds a place to the error of a [`Result`].
pub trait Context<T> {
    /// Says where the failure happened. `place` is called only on failure.
    fn at<P: Display>(self, place: impl FnOnce() -> P) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn at<P: Display>(self, place: impl FnOnce() -> P) -> Result<T> {
        self.map_err(|error| error.into().at(place()))
    }
}

/// Makes an [`Error`]: `error!("…")`, or with an [`ErrorKind`], `error!(Shape: "…")`.
#[macro_export]
macro_rules! error {
    ($kind:ident: $($message:tt)+) => {
        $crate::Error::formatted($crate::ErrorKind::$kind, ::std::format_args!($($message)+))
    };
    ($($message:tt)+) => { $crate::error!(Invalid: $($message)+) };
}

/// Returns an [`Error`]; the arguments are those of [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return ::std::result::Result::Err($crate::error!($($error)+)) };
}

/// Returns an [`Error`] unless a condition holds: `ensure!(k <= n, "k is {k}, but n is {n}")`.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if let false = $condition {
            $crate::bail!($($error)+);
        }
    };
}

/// The candidate that `name` is most likely a misspelling of.
pub(crate) fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    nearest_among(name, &mut candidates.into_iter())
}

/// Not generic, so that it is compiled once.
fn nearest_among<'a>(name: &str, candidates: &mut dyn Iterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let tolerated = (name.chars().count() / 3).clamp(1, 4);
    candidates
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= tolerated)
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= tolerated)
        .min()
        .map(|(_, candidate)| candidate)
}

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Runs an op author's code, turning a panic into an error.
pub(crate) fn guard<T>(code: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = IS_GUARDED.replace(true);
    let ended = catch_unwind(AssertUnwindSafe(code));
    IS_GUARDED.set(outer);
    ended.unwrap_or_else(|payload| match payload.downcast::<Error>() {
        Ok(abandoned) => Err(*abandoned),
        Err(payload) => {
            let error = error!(Panic: "the op's code panicked: {}", panic_message(&*payload));
            discard(payload);
            Err(error)
        }
    })
}

/// Drops what a panic carried. That runs its author's code too, which may panic again.
pub(crate) fn discard(payload: Box<dyn Any + Send>) {
    if let Err(another) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
        std::mem::forget(another);
    }
}

/// Whether [`abandon`] has a [`guard`] to go to.
pub(crate) fn is_guarded() -> bool {
    cfg!(panic = "unwind") && IS_GUARDED.get()
}

/// Runs code for another thread, to which the caller passes on any unwinding, and which may be guarded.
pub(crate) fn guarded_elsewhere(is_guarded: bool, code: impl FnOnce()) {
    IS_GUARDED.set(is_guarded);
    code();
}

/// Makes the innermost [`guard`] return an error, from code that has no way to. Without one, it does nothing.
pub(crate) fn abandon(error: Error) {
    if is_guarded() {
        resume_unwind(Box::new(error));
    }
}

pub(crate) fn panic_message(payload: &dyn Any) -> &str {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    owned.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
