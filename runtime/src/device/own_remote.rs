//! The remote buffers that belong to one run of one plan.

use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Result;
use crate::kernel::{Remote, TempRows};
use crate::tensor::ExcerptId;
use crate::transform::offload::{Kept, OwnBuffers};

/// Spilled activations share one temporary file in `folder`: in RAM they would save none.
pub(super) fn open(buffers: &OwnBuffers, folder: Option<&Path>) -> Result<Remote> {
    let (mut remote, mut file, mut end) = (Remote::default(), None, 0);
    for (id, kept) in buffers.iter() {
        match kept {
            Kept::Weight(_) => {}
            Kept::Table(table) => {
                let (rows, row) = table.layout.shape().split_first().unwrap_or((&1, &[]));
                remote.register(id, table.tensor.info().with_shape(row), *rows, Box::new(table.clone()));
            }
            Kept::Activation(info) => {
                let file = match &file {
                    Some(file) => file,
                    None => file.insert(TempRows::create(folder.unwrap_or(&std::env::temp_dir()))?),
                };
                remote.register(id, info.clone(), 1, Box::new(file.starting_at(end)));
                end += info.bytes()? as u64;
            }
        }
    }
    Ok(remote)
}

/// The bytes of the buffers of plans that run one after another, but for each plan's resident weights.
pub(super) fn bytes<'a>(plans: impl Iterator<Item = (&'a OwnBuffers, &'a FxHashSet<ExcerptId>)>) -> usize {
    // The pieces and the table of a tied weight are the same bytes, and so are those that several plans read.
    let mut shares = FxHashMap::<_, usize>::default();
    let mut most_spilled = 0;
    for (buffers, residents) in plans {
        let mut spilled = 0;
        for (_, kept) in buffers.iter() {
            match kept {
                Kept::Weight(part) if residents.contains(&part.id()) => {}
                Kept::Weight(part) | Kept::Table(part) => {
                    *shares.entry(part.tensor.identity()).or_default() += part.bytes()
                }
                Kept::Activation(info) => spilled += info.bytes().unwrap_or(0),
            }
        }
        most_spilled = most_spilled.max(spilled);
    }
    most_spilled + shares.into_iter().map(|((_, whole), parts)| whole.min(parts)).sum::<usize>()
}
