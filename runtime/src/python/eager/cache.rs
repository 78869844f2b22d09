//! What calls keep for those after them: their sessions, and the memory of outputs that have been freed.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use super::compile::{Compiled, Signature};
use crate::tensor::{DataType, Tensor, TensorInfo};

const MOST_SESSIONS: usize = 1024;
/// Of their arenas, beside that of the latest.
const MOST_ARENA_BYTES: usize = 256 << 20;
/// From this size the allocator hands out fresh pages, which cost more than most ops do.
const LARGE_BYTES: usize = 128 << 10;
const MOST_SPARE_BYTES: usize = 128 << 20;

#[derive(Default)]
struct Sessions {
    /// Each with the time of its last use.
    kept: FxHashMap<Signature, (Arc<Compiled>, u64)>,
    now: u64,
}

/// It is locked only under the GIL, so a fork never finds it locked.
fn sessions() -> MutexGuard<'static, Sessions> {
    static SESSIONS: LazyLock<Mutex<Sessions>> = LazyLock::new(Mutex::default);
    SESSIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn find(signature: &Signature) -> Option<Arc<Compiled>> {
    let Sessions { kept, now } = &mut *sessions();
    let (compiled, used) = kept.get_mut(signature)?;
    *now += 1;
    *used = *now;
    Some(compiled.clone())
}

pub(super) fn keep(signature: Signature, compiled: Arc<Compiled>) {
    let Sessions { kept, now } = &mut *sessions();
    while kept.len() >= MOST_SESSIONS
        || kept.values().map(|(one, _)| one.arena_bytes).sum::<usize>() > MOST_ARENA_BYTES
    {
        let oldest = kept.values().map(|&(_, used)| used).min();
        kept.retain(|_, (_, used)| Some(*used) != oldest);
    }
    *now += 1;
    kept.insert(signature, (compiled, *now));
}

/// Oldest first. Any thread may free an output, so nobody waits for this lock, which a fork may have left held.
static SPARES: Mutex<Vec<Tensor>> = Mutex::new(Vec::new());

pub(super) fn recycle(tensor: Tensor) {
    // The other library may leave bytes that are not `bool`s.
    if tensor.byte_len() < LARGE_BYTES || tensor.dtype() == DataType::Bool {
        return;
    }
    let Ok(mut spares) = SPARES.try_lock() else { return };
    spares.push(tensor);
    while spares.iter().map(Tensor::byte_len).sum::<usize>() > MOST_SPARE_BYTES {
        spares.remove(0);
    }
}

pub(super) fn spares_for(outputs: &[TensorInfo]) -> Vec<Tensor> {
    let Ok(mut spares) = SPARES.try_lock() else { return Vec::new() };
    let take = |info| spares.iter().rposition(|spare| spare.info() == info).map(|found| spares.remove(found));
    outputs.iter().filter_map(take).collect()
}
