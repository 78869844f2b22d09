//! Streams weights into the arena while other launches run.
//!
//! A transfer is queued in chunks, which a thread of its own reads in order. A launch that overlaps a transfer
//! waits for it, and the pool's threads first take what is left of it, so no core idles for a transfer.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::memory::{Memory, Operands, Read};
use crate::error::guard;
use crate::kernel::Pool;
use crate::tensor::Excerpt;
use crate::{Error, Result};

const CHUNK_BYTES: usize = 128 << 10;
/// How long a thread stays awake. Waking takes as long as reading several chunks.
const PATIENCE: Duration = Duration::from_micros(200);

/// With none, a thread for transfers would only hold up the one whose core it takes.
fn has_spare_core(pool: &Pool) -> bool {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    pool.threads() < *CORES
}

/// Part of the transfer that a launch started.
struct Chunk<'a> {
    launch: usize,
    source: &'a Excerpt,
    first: usize,
    into: &'a mut [u8],
}

#[derive(Default)]
struct Queue<'a> {
    chunks: VecDeque<Chunk<'a>>,
    /// The launch whose chunk the transfer thread is reading.
    reading: Option<usize>,
    failure: Option<(usize, Error)>,
    is_closed: bool,
}

#[derive(Default)]
struct Shared<'a> {
    queue: Mutex<Queue<'a>>,
    changed: Condvar,
}

impl<'a> Shared<'a> {
    fn lock(&self) -> MutexGuard<'_, Queue<'a>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_while(&self, mut condition: impl FnMut(&mut Queue<'a>) -> bool) -> MutexGuard<'_, Queue<'a>> {
        let since = Instant::now();
        while condition(&mut self.lock()) && since.elapsed() < PATIENCE {
            std::thread::yield_now();
        }
        self.changed.wait_while(self.lock(), condition).unwrap_or_else(PoisonError::into_inner)
    }

    fn read(&self, Chunk { launch, source, first, into }: Chunk<'a>) {
        if let Err(error) = guard(|| source.read(first, into)) {
            self.lock().failure.get_or_insert((launch, error));
        }
    }

    fn serve(&self) {
        loop {
            let mut queue = self.wait_while(|queue| queue.chunks.is_empty() && !queue.is_closed);
            let Some(chunk) = queue.chunks.pop_front() else { return };
            queue.reading = Some(chunk.launch);
            drop(queue);
            self.read(chunk);
            self.lock().reading = None;
            self.changed.notify_all();
        }
    }
}

/// A run's memory, with the transfers that are writing to it.
pub(super) struct Lane<'s, 'a> {
    memory: Memory<'a>,
    pool: &'s Pool,
    shared: &'s Shared<'a>,
    threaded: bool,
    /// The launches whose transfers may be unfinished, oldest first.
    pending: VecDeque<(usize, &'a Operands)>,
}

/// A failed transfer, with the launch that started it.
pub(super) type Outcome<T> = Result<T, (usize, Error)>;

impl<'a> Lane<'_, 'a> {
    /// Calls `run` with a lane. Without `threaded` and a core for it, a transfer is made when it is needed.
    pub(super) fn with(
        memory: Memory<'a>,
        pool: &Pool,
        threaded: bool,
        run: impl FnOnce(&mut Lane<'_, 'a>) -> Outcome<()>,
    ) -> Outcome<()> {
        let (shared, threaded) = (Shared::default(), threaded && has_spare_core(pool));
        let run = || {
            let mut lane = Lane { memory, pool, shared: &shared, threaded, pending: VecDeque::new() };
            run(&mut lane)?;
            lane.finish(lane.pending.len())
        };
        if !threaded {
            return run();
        }
        std::thread::scope(|scope| {
            // If the system refuses the thread, those that wait do all the reading.
            _ = std::thread::Builder::new()
                .name("opweave-transfer".to_owned())
                .spawn_scoped(scope, || shared.serve());
            run()
        })
    }

    /// The memory, once no transfer overlaps these operands. They are all that may be opened.
    #[inline]
    pub(super) fn open<'m>(
        &'m mut self,
        operands: &'m Operands,
    ) -> Outcome<(
        impl Iterator<Item = Read<'m>> + use<'m, 'a>,
        impl Iterator<Item = &'m mut [u8]> + use<'m, 'a>,
    )> {
        self.clear(operands)?;
        Ok(self.memory.open(operands))
    }

    /// Finishes the transfers that overlap these operands.
    #[inline]
    fn clear(&mut self, operands: &Operands) -> Outcome<()> {
        let last = self.pending.iter().rposition(|(_, pending)| pending.overlaps(operands));
        last.map_or(Ok(()), |last| self.finish(last + 1))
    }

    /// Starts to fill the one span that `operands` write.
    pub(super) fn start(
        &mut self,
        launch: usize,
        operands: &'a Operands,
        source: &'a Excerpt,
    ) -> Outcome<()> {
        // `finish` tells by these numbers which chunks it must wait for.
        assert!(self.pending.back().is_none_or(|&(last, _)| last < launch), "transfers start in order");
        let into: *mut [u8] = self.open(operands)?.1.next().unwrap_or_default();
        self.pending.push_back((launch, operands));
        // SAFETY: the span lies in a block that is borrowed for `'a`. Until `finish` has seen every chunk of it
        // read and dropped, it is in `pending`, so `open`, the only way to the memory, lends none of it.
        let chunks = unsafe { &mut *into }.chunks_mut(CHUNK_BYTES).enumerate();
        let chunks = chunks.map(|(index, into)| Chunk { launch, source, first: index * CHUNK_BYTES, into });
        self.shared.lock().chunks.extend(chunks);
        if self.threaded {
            self.shared.changed.notify_all();
        }
        Ok(())
    }

    /// Finishes the oldest transfers.
    fn finish(&mut self, count: usize) -> Outcome<()> {
        let Some(&(last, _)) = count.checked_sub(1).and_then(|last| self.pending.get(last)) else {
            return Ok(());
        };
        let shared = self.shared;
        let left = shared.lock().chunks.partition_point(|chunk| chunk.launch <= last);
        let next = |_| shared.lock().chunks.pop_front_if(|chunk| chunk.launch <= last);
        self.pool.for_each((0..left).map_while(next), |chunk| shared.read(chunk));
        let failure =
            shared.wait_while(|queue| queue.reading.is_some_and(|launch| launch <= last)).failure.take();
        self.pending.drain(..count);
        failure.map_or(Ok(()), Err)
    }
}

impl Drop for Lane<'_, '_> {
    fn drop(&mut self) {
        if self.threaded {
            let mut queue = self.shared.lock();
            queue.chunks.clear();
            queue.is_closed = true;
            self.shared.changed.notify_all();
        }
    }
}
