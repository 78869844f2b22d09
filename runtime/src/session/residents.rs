//! The streamed weights that stay on the device, in the room that the segments of the latest runs have left.
//!
//! A plan that streams has a load for every weight, and a run leaves out the loads of those that are resident. So
//! residents come and go with no compiling: they make way for a long prompt, and come back for the tokens after it.
//!
//! A run reads its weights in a cycle, so replacing one resident by another would gain nothing. The first to come stay,
//! except that a loop's body, which reads its weights many times in a run, comes before the segments that run once.

use std::sync::Mutex;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::lock;
use crate::Result;
use crate::device::{Executable, Residency, StreamedWeight};
use crate::error::guard;
use crate::kernel::Pool;
use crate::tensor::{ExcerptId, Tensor, release_free_heap};
use crate::transform::SharedCopy;
use crate::{Context, Limits};

/// Room is left for what so many runs have needed, the present one among them. Keeping a weight costs fresh pages, which
/// a single run would not repay.
const RECENT_RUNS: usize = 3;

struct Resident {
    /// It may outlast its plan. Holding its tensor keeps another from getting the same id.
    _source: Tensor,
    /// `None` until a segment that is really run has read it.
    copy: Option<SharedCopy>,
    /// Whether a loop's body has read it.
    repeats: bool,
    /// The runs that have started since one read it.
    idle_runs: usize,
}

pub(super) struct Residents {
    /// In the order in which they came.
    kept: IndexMap<ExcerptId, Resident, FxBuildHasher>,
    bytes: usize,
    /// The least room that a segment has left, in the present run and in those before it.
    rooms: [usize; RECENT_RUNS],
}

impl Default for Residents {
    fn default() -> Self {
        Self { kept: IndexMap::default(), bytes: 0, rooms: [usize::MAX; RECENT_RUNS] }
    }
}

impl Residents {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Frees what no recent run has read.
    pub(super) fn start_run(&mut self) {
        self.rooms.rotate_right(1);
        self.rooms[0] = usize::MAX;
        self.kept.retain(|id, resident| {
            resident.idle_runs += 1;
            let stays = resident.idle_runs <= RECENT_RUNS;
            self.bytes -= if stays { 0 } else { id.bytes };
            stays
        });
    }

    /// Chooses the residents for a segment that streams `weights`. `room` is what the segment leaves of the device,
    /// and `repeats` says that it is in a loop.
    pub(super) fn choose(&mut self, weights: &[StreamedWeight], room: usize, repeats: bool) {
        self.rooms[0] = self.rooms[0].min(room);
        let room = self.rooms.into_iter().fold(room, usize::min);
        for weight in weights {
            if let Some(resident) = self.kept.get_mut(&weight.id) {
                resident.idle_runs = 0;
                resident.repeats |= repeats;
            }
        }
        let mut taken = if repeats { self.bytes_in_loops() } else { self.bytes };
        for StreamedWeight { id, excerpt, .. } in weights {
            if taken + id.bytes <= room && !self.kept.contains_key(id) {
                self.kept.insert(
                    id.clone(),
                    Resident { _source: excerpt.tensor.clone(), copy: None, repeats, idle_runs: 0 },
                );
                taken += id.bytes;
                self.bytes += id.bytes;
            }
        }
        self.shrink(room);
    }

    fn bytes_in_loops(&self) -> usize {
        self.kept.iter().filter(|(_, resident)| resident.repeats).map(|(id, _)| id.bytes).sum()
    }

    /// Frees the latest to come, and those of loops last.
    fn shrink(&mut self, room: usize) {
        if self.bytes > room {
            self.kept.sort_by_key(|_, resident| !resident.repeats);
        }
        while self.bytes > room
            && let Some((id, _)) = self.kept.pop()
        {
            self.bytes -= id.bytes;
        }
    }

    /// What is resident while an executable runs.
    pub(super) fn residency(&self, executable: &Executable) -> Residency {
        let own =
            executable.streamed.iter().map(|weight| &weight.id).filter(|&id| self.kept.contains_key(id));
        Residency { residents: own.cloned().collect(), resident_bytes: self.bytes }
    }

    /// Reads those of `weights` that have just become resident.
    pub(super) fn read(&mut self, weights: &[StreamedWeight], pool: &Pool) -> Result<()> {
        let is_unread = |id| self.kept.get(id).is_some_and(|resident| resident.copy.is_none());
        let unread: Vec<_> = weights.iter().filter(|weight| is_unread(&weight.id)).collect();
        if unread.is_empty() {
            return Ok(());
        }
        // The room may be that of tensors which were freed, and are still in the heap.
        release_free_heap();
        let (copies, limits) = (Mutex::new(Vec::new()), Limits::current());
        guard(|| {
            pool.for_each(unread.into_iter(), |weight| {
                let copy = limits.scope(|| SharedCopy::of(&weight.excerpt));
                lock(&copies).push((&weight.id, copy));
            });
            Ok(())
        })?;
        for (id, copy) in lock(&copies).drain(..) {
            self.kept[id].copy = Some(copy.at(|| "keeping a weight on the device")?);
        }
        Ok(())
    }

    /// For each launch of an executable, the copy that stands in for its load. It is empty if nothing is streamed.
    pub(super) fn stand_ins(&self, executable: &Executable) -> Vec<Option<&Tensor>> {
        let count = if executable.streamed.is_empty() { 0 } else { executable.plan.steps.len() };
        let mut stand_ins = vec![None; count];
        for weight in &*executable.streamed {
            let copy = self.kept.get(&weight.id).and_then(|resident| resident.copy.as_ref());
            for &load in &weight.loads {
                stand_ins[load] = copy.map(|copy| &copy.tensor);
            }
        }
        stand_ins
    }
}
