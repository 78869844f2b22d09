//! A tensor op is one annotated function.

// The macros name this crate by absolute path, and the system ops use them from inside it.
extern crate self as opweave;

mod error;
pub mod format;
pub mod kernel;
pub mod tensor;

pub use error::{Context, Error, ErrorKind, Result};
