//! Building, reading and editing graphs.

mod edit;
mod query;
mod regions;
mod registry;
pub mod text;

use opweave::prelude::*;

/// The message of a call that must fail.
#[track_caller]
pub fn refusal<T>(result: Result<T>) -> String {
    result.err().expect("the call must be refused").to_string()
}
