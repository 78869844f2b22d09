//! The weights that an executable streams, and that a resident copy could stand in for.

use std::cmp::Reverse;

use cranelift_entity::SecondaryMap;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::lower::{Code, Launch};
use crate::plan::{BufferId, Home, Plan};
use crate::tensor::{Excerpt, ExcerptId};

pub(crate) struct StreamedWeight {
    pub id: ExcerptId,
    pub excerpt: Excerpt,
    /// The launches that load it, and that can be left out.
    pub loads: SmallVec<[usize; 1]>,
}

/// In the order in which they should be kept: those that are in RAM anyway, those that are loaded most often, and the
/// smallest, which cost most to load for their size.
pub(super) fn streamed_weights(plan: &Plan, launches: &[Launch]) -> Vec<StreamedWeight> {
    let mut last_writer = SecondaryMap::<BufferId, usize>::new();
    for (index, step) in plan.steps.iter().enumerate() {
        for placement in step.work.written() {
            last_writer[placement.buffer] = index;
        }
    }
    let mut weights = IndexMap::<_, _, FxBuildHasher>::default();
    for (index, (launch, step)) in launches.iter().zip(&plan.steps).enumerate() {
        let (Code::Transfer(excerpt), Some(target)) = (&*launch.code, step.work.written().next()) else {
            continue;
        };
        let buffer = &plan.buffers[target.buffer];
        let is_whole = matches!(buffer.home, Home::Arena(_)) && buffer.bytes == excerpt.bytes();
        // An op may write its result over the weight that it has read.
        if is_whole && last_writer[target.buffer] == index {
            let weight = weights.entry(excerpt.id()).or_insert_with(|| StreamedWeight {
                id: excerpt.id(),
                excerpt: Excerpt::clone(excerpt),
                loads: SmallVec::new(),
            });
            weight.loads.push(index);
        }
    }
    let mut weights: Vec<_> = weights.into_values().collect();
    weights.sort_by_cached_key(|weight| {
        (weight.excerpt.is_in_file(), Reverse(weight.loads.len()), weight.id.bytes)
    });
    weights
}
