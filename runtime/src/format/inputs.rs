//! Keeps a command from writing over what it has read.
//!
//! The readers note each file that they open, so no kind of input can be overlooked. A library call is no command:
//! it may save a model over the file that it came from.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::files::quoted;
use crate::tensor::FileId;
use crate::{Result, error};

thread_local! {
    /// While a command runs, the files that it has read, each with the name that it was read by.
    static INPUTS: RefCell<Option<FxHashMap<FileId, PathBuf>>> = const { RefCell::new(None) };
}

/// Runs a command, which can replace no file that it reads.
#[cfg(feature = "cli")]
pub(crate) fn protected<R>(command: impl FnOnce() -> R) -> R {
    let outer = INPUTS.replace(Some(FxHashMap::default()));
    let result = command();
    INPUTS.set(outer);
    result
}

/// Notes that the command, if there is one, reads this file.
pub(crate) fn note(path: &Path) {
    INPUTS.with_borrow_mut(|inputs| {
        if let Some(inputs) = inputs
            && let Some(id) = FileId::at(path)
        {
            inputs.entry(id).or_insert_with(|| path.to_owned());
        }
    });
}

/// Refuses an output that is, under any name, a file that the command has read.
pub(crate) fn check_output(path: &Path) -> Result<()> {
    match INPUTS.with_borrow(|inputs| inputs.as_ref()?.get(&FileId::at(path)?).cloned()) {
        Some(input) => Err(error!("the output would replace {}, which is an input", quoted(&input))
            .at(quoted(path))
            .with_help("write it to another file")),
        None => Ok(()),
    }
}
