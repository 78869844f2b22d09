//! Frees a loaded graph from its files, without knowing whether it will run under a budget.

use std::num::NonZero;

use crate::ir::Graph;
use crate::tensor::{SourceFile, Tensor};
use crate::{ErrorKind, Result};

/// Weights of up to this many bytes in all are simply read.
const READ_UP_TO: usize = 16 << 20;

/// Larger weights go to private copies of their files, where they take no resident memory.
pub(crate) fn detach(graph: &Graph) -> Result<()> {
    let unread = graph.tensors_in_files();
    if unread.iter().map(Tensor::byte_len).fold(0, usize::saturating_add) > READ_UP_TO {
        match SourceFile::all_of(&unread).iter().try_for_each(|file| file.keep_private_copy()) {
            // Loading a model must not depend on room in the temporary folder. If it is the model's own file that
            // failed, it fails again below.
            Err(error) if error.kind() == ErrorKind::Io => {}
            copied => return copied,
        }
    }
    Tensor::load_all(&unread, std::thread::available_parallelism().map_or(1, NonZero::get))
}
