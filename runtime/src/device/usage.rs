//! Counts the memory that an executable needs.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Executable;
use crate::ir::ValueKind;
use crate::plan::Home;
use crate::tensor::ExcerptId;

/// The memory that a plan needs, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// Constants and variables on the device. Memory that several share counts once.
    pub weight_bytes: usize,
    /// What ops have prepared from the weights, beyond the size of those that it has replaced.
    pub prepared_bytes: usize,
    /// The arena, which holds activations and scratch tensors.
    pub activation_bytes: usize,
    /// What is on the IO tiles: a part of the arena, and of the inputs and outputs.
    pub io_bytes: usize,
    /// The most of the arena that is live at one step. No layout can need less.
    pub activation_floor_bytes: usize,
    /// Inputs and outputs, which lie outside the arena. One whose transfer overlaps has two buffers.
    pub stream_bytes: usize,
    /// Remote buffers, streamed weights among them, which are not on the device.
    pub remote_bytes: usize,
}

/// The streamed weights that are resident while an executable runs.
#[derive(Default)]
pub(crate) struct Residency {
    /// Those that it reads.
    pub residents: FxHashSet<ExcerptId>,
    /// The bytes of all.
    pub resident_bytes: usize,
}

impl MemoryUsage {
    /// All that is on the device at once.
    pub fn peak_bytes(&self) -> usize {
        [self.weight_bytes, self.prepared_bytes, self.activation_bytes, self.stream_bytes]
            .into_iter()
            .fold(0, usize::saturating_add)
    }

    /// The memory of executables that run one after another. If they take turns on the device, it is that of the
    /// largest, with the residents beside it; otherwise weights add up, and the rest is reused.
    pub(crate) fn of<'a>(segments: impl Iterator<Item = (&'a Executable, &'a Residency)> + Clone) -> Self {
        let plans = segments
            .clone()
            .map(|(executable, residency)| (&executable.provision.buffers, &residency.residents));
        let remote_bytes = super::own_remote::bytes(plans);
        let executables = segments.clone().map(|(executable, _)| executable);
        if !executables.clone().any(|executable| executable.provision.is_offloaded) {
            return Self { remote_bytes, ..Self::together(executables) };
        }
        let each = segments.map(|(executable, residency)| {
            let usage = Self::together([executable]);
            Self { weight_bytes: usage.weight_bytes + residency.resident_bytes, remote_bytes, ..usage }
        });
        each.max_by_key(Self::peak_bytes).unwrap_or_default()
    }

    /// The memory of executables whose weights are all on the device.
    pub(crate) fn together<'a>(executables: impl IntoIterator<Item = &'a Executable>) -> Self {
        let (mut usage, mut weights, mut prepared, mut variables) =
            (Self::default(), Vec::new(), FxHashSet::default(), FxHashSet::default());
        for executable in executables {
            let plan = &executable.plan;
            for buffer in plan.buffers.values() {
                let variable = buffer
                    .owner
                    .map(|owner| &plan.graph[owner])
                    .filter(|owner| owner.kind == ValueKind::Variable);
                match (&buffer.home, variable) {
                    (Home::Arena(_), _) => {}
                    (Home::Constant(tensor), _) => {
                        weights.extend(plan.is_weight(buffer).then(|| tensor.identity()))
                    }
                    (_, Some(variable)) => {
                        usage.weight_bytes +=
                            if variables.insert(variable.name.clone()) { buffer.bytes } else { 0 }
                    }
                    _ => {}
                }
            }
            for state in executable.launches.iter().filter_map(|launch| launch.prepared.as_ref()) {
                if prepared.insert(Arc::as_ptr(state)) {
                    usage.prepared_bytes += state.extra_bytes();
                }
            }
            usage.stream_bytes = usage.stream_bytes.max(executable.stream_bytes());
            usage.activation_bytes = usage.activation_bytes.max(executable.arena_bytes());
            usage.io_bytes = usage.io_bytes.max(plan.io_tile_bytes());
        }
        weights.sort_unstable();
        let mut counted_to = 0;
        for (address, bytes) in weights {
            let end = address + bytes as u64;
            usage.weight_bytes += end.saturating_sub(counted_to.max(address)) as usize;
            counted_to = counted_to.max(end);
        }
        usage
    }
}
