//! Frees a loaded graph from its files, without knowing whether it will run under a budget.

use std::num::NonZero;

use crate::ir::Graph;
use crate::tensor::Tensor;
use crate::{ErrorKind, Result};

/// Frees every weight. Large ones go to private copies of their files, where they take no resident memory.
#[cfg(feature = "python")]
pub(crate) fn detach(graph: &Graph) -> Result<()> {
    const READ_UP_TO: usize = 16 << 20;
    let copy = |unread: &[Tensor]| {
        crate::tensor::SourceFile::all_of(unread).iter().try_for_each(|file| file.keep_private_copy())
    };
    read_or_copy(&graph.tensors_in_files(), READ_UP_TO, copy)
}

/// Frees the tensors that are attributes. They are plain fields of an op's struct, so no accessor could read them first.
pub(super) fn detach_attributes(graph: &Graph) -> Result<()> {
    const READ_UP_TO: usize = 256 << 10;
    read_or_copy(&graph.attributes_in_files(), READ_UP_TO, Tensor::copy_aside)
}

/// Reads the tensors if they have at most `most` bytes in all.
fn read_or_copy(unread: &[Tensor], most: usize, copy: impl FnOnce(&[Tensor]) -> Result<()>) -> Result<()> {
    if unread.is_empty() {
        return Ok(());
    }
    if unread.iter().map(Tensor::byte_len).fold(0, usize::saturating_add) > most {
        match copy(unread) {
            // Loading a model must not depend on room in the temporary folder. If it is the model's own file that
            // failed, it fails again below.
            Err(error) if error.kind() == ErrorKind::Io => {}
            copied => return copied,
        }
    }
    Tensor::load_all(unread, std::thread::available_parallelism().map_or(1, NonZero::get))
}
