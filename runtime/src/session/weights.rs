//! What a session does about weights that are still in their files.

use std::sync::Arc;

use super::Options;
use crate::Result;
use crate::ir::{Ir, ValueKind};
use crate::tensor::{SourceFile, Tensor};

/// The files that a session reads as it runs.
pub(super) struct WeightFiles(Vec<Arc<SourceFile>>);

impl WeightFiles {
    /// With no budget there are none: every weight is read here, even one that only a later shape or another
    /// branch will need, so that nothing that happens to the files can reach the session.
    pub(super) fn open(ir: &mut Ir, options: &Options) -> Result<Self> {
        // Packing can then replace them, as it does those from a file.
        for value in ir.graph.values.values_mut().filter(|value| value.kind == ValueKind::Constant) {
            value.data = value.data.take().map(Tensor::into_weight);
        }
        let mut unread = ir.graph.tensors_in_files();
        unread.extend(ir.remote_buffers.values().filter_map(|buffer| buffer.constant.clone()));
        if options.profile().memory.is_none() {
            Tensor::load_all(&unread, options.threads)?;
        }
        Ok(Self(SourceFile::all_of(&unread)))
    }

    /// Every read checks its file. This comes before a run too, so that whether a change is an error does not
    /// depend on which weights happen to be resident.
    pub(super) fn check(&self) -> Result<()> {
        self.0.iter().try_for_each(|file| file.check())
    }
}
