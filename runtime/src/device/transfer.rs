//! Makes loads while other launches run: those of streamed weights, and of kernels that only read remote buffers.
//!
//! A transfer is queued in parts, which a thread of its own does in order. A launch that overlaps a transfer
//! waits for it, and the pool's threads first take what is left of it, so no core idles for a transfer.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::memory::{Memory, Operands, Read};
use crate::error::guard;
use crate::kernel::Pool;
use crate::kernel::tiles::LINE_BYTES;
use crate::tensor::{Excerpt, Tensor};
use crate::{Error, Result};

/// A transfer up to this size is not worth sharing.
const UNSHARED_BYTES: usize = 64 << 10;
/// A step may have to wait for the chunk that the transfer thread has begun.
const OVERLAPPED_CHUNK_BYTES: usize = 256 << 10;
/// Otherwise few system calls are best, but a run is cancelled only between chunks.
const CHUNK_BYTES: usize = 1 << 20;
/// A large transfer has longer chunks, so that the queue is quick to search.
const MOST_CHUNKS: usize = 256;
/// How long a thread stays awake. Waking takes as long as reading several chunks.
const PATIENCE: Duration = Duration::from_micros(200);

/// With none, a thread for transfers would only hold up the one whose core it takes.
pub(crate) fn has_spare_core(pool: &Pool) -> bool {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    pool.threads() < *CORES
}

/// Part of the transfer that a launch started.
struct Chunk<'a> {
    launch: usize,
    /// The thread of the pool that is likely to use it, since kernels give each a contiguous share of a weight.
    thread: usize,
    work: Work<'a>,
}

enum Work<'a> {
    Read { source: &'a Excerpt, first: usize, into: &'a mut [u8] },
    Kernel(Box<dyn FnOnce() -> Result<()> + Send + 'a>),
}

/// A launch whose transfer may be unfinished.
struct Pending<'a> {
    launch: usize,
    operands: &'a Operands,
    /// The first launch of the exchange that it is part of, or else its own.
    exchange: usize,
    is_kernel: bool,
}

#[derive(Default)]
struct Queue<'a> {
    chunks: VecDeque<Chunk<'a>>,
    /// The launch whose chunk the transfer thread is reading.
    reading: Option<usize>,
    failure: Option<(usize, Error)>,
    is_closed: bool,
}

impl<'a> Queue<'a> {
    /// A chunk of the launches up to `last`, and if it can be, one of this thread's, which it will then find in its cache.
    fn take(&mut self, last: usize, thread: usize) -> Option<Chunk<'a>> {
        let needed = self.chunks.partition_point(|chunk| chunk.launch <= last);
        let own = self.chunks.range(..needed).position(|chunk| chunk.thread == thread);
        self.chunks.remove(own.or((needed > 0).then_some(0))?)
    }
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

    fn read(&self, Chunk { launch, work, .. }: Chunk<'a>) {
        let outcome = guard(|| match work {
            Work::Read { source, first, into } => source.read(first, into),
            Work::Kernel(kernel) => kernel(),
        });
        if let Err(error) = outcome {
            let failure = &mut self.lock().failure;
            if failure.as_ref().is_none_or(|&(other, _)| launch < other) {
                *failure = Some((launch, error));
            }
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
    /// Oldest first.
    pending: VecDeque<Pending<'a>>,
    /// The launches of the latest exchange.
    exchange: Range<usize>,
}

/// What a launch reads, and what it writes.
pub(super) type Lent<'a> = (SmallVec<[Read<'a>; 4]>, SmallVec<[&'a mut [u8]; 2]>);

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
            let mut lane =
                Lane { memory, pool, shared: &shared, threaded, pending: VecDeque::new(), exchange: 0..0 };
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

    /// Finishes the transfers that overlap these operands, and the others of their exchanges.
    #[inline]
    fn clear(&mut self, operands: &Operands) -> Outcome<()> {
        self.finish_through(|pending| pending.operands.overlaps(operands))
    }

    /// Finishes the kernels, after which the remote buffers can be written and no kernel has a failure to report.
    pub(super) fn finish_kernels(&mut self) -> Outcome<()> {
        self.finish_through(|pending| pending.is_kernel)
    }

    #[inline]
    fn finish_through(&mut self, is_needed: impl Fn(&Pending<'_>) -> bool) -> Outcome<()> {
        let Some(needed) = self.pending.iter().rfind(|pending| is_needed(pending)) else { return Ok(()) };
        self.finish(self.pending.partition_point(|pending| pending.exchange <= needed.exchange))
    }

    /// Makes one exchange of these launches: whatever waits for one of their transfers waits for them all.
    pub(super) fn begin_exchange(&mut self, launches: Range<usize>) {
        self.exchange = launches;
    }

    /// Whether a transfer that is started goes on beside the launches after it.
    pub(super) fn is_threaded(&self) -> bool {
        self.threaded
    }

    /// Starts to fill the one span that `operands` write.
    pub(super) fn start(
        &mut self,
        launch: usize,
        operands: &'a Operands,
        source: &'a Excerpt,
    ) -> Outcome<()> {
        let into = self.lend(launch, operands, false)?.1.pop().unwrap_or_default();
        // Each thread gets equally many chunks, unless the whole is too small to share.
        let threads = if into.len() > UNSHARED_BYTES { self.pool.threads() } else { 1 };
        let longest = if self.threaded { OVERLAPPED_CHUNK_BYTES } else { CHUNK_BYTES };
        let count = into.len().div_ceil(longest).clamp(1, MOST_CHUNKS).next_multiple_of(threads);
        let len = into.len().div_ceil(count).next_multiple_of(LINE_BYTES).max(LINE_BYTES);
        let chunks = into.chunks_mut(len).enumerate().map(|(index, into)| Chunk {
            launch,
            thread: index * threads / count,
            work: Work::Read { source, first: index * len, into },
        });
        self.queue(chunks);
        Ok(())
    }

    /// Leaves a load out, since its weight is resident.
    pub(super) fn skip(&mut self, operands: &Operands, copy: &'a Tensor) {
        self.memory.stand_in(operands, copy);
    }

    /// Starts a kernel. It has its operands until it returns.
    pub(super) fn start_kernel(
        &mut self,
        launch: usize,
        operands: &'a Operands,
        kernel: impl for<'m> FnOnce(Lent<'m>) -> Result<()> + Send + 'a,
    ) -> Outcome<()> {
        let lent = self.lend(launch, operands, true)?;
        self.queue([Chunk { launch, thread: 0, work: Work::Kernel(Box::new(move || kernel(lent))) }]);
        Ok(())
    }

    /// The operands of a transfer, which must go nowhere but into the queue.
    fn lend(&mut self, launch: usize, operands: &'a Operands, is_kernel: bool) -> Outcome<Lent<'a>> {
        // `finish` tells by these numbers which chunks it must wait for.
        assert!(self.pending.back().is_none_or(|last| last.launch < launch), "transfers start in order");
        let (reads, writes) = self.open(operands)?;
        // SAFETY: the spans lie in blocks that are borrowed for `'a`. Until `finish` has seen every chunk of this
        // launch done and dropped, they are in `pending`, so `open`, the only way to the memory, lends none of them.
        let lent = unsafe { std::mem::transmute::<Lent<'_>, Lent<'a>>((reads.collect(), writes.collect())) };
        let exchange = if self.exchange.contains(&launch) { self.exchange.start } else { launch };
        self.pending.push_back(Pending { launch, operands, exchange, is_kernel });
        Ok(lent)
    }

    fn queue(&self, chunks: impl IntoIterator<Item = Chunk<'a>>) {
        self.shared.lock().chunks.extend(chunks);
        if self.threaded {
            self.shared.changed.notify_all();
        }
    }

    /// Finishes the oldest transfers.
    fn finish(&mut self, count: usize) -> Outcome<()> {
        let Some(&Pending { launch: last, .. }) =
            count.checked_sub(1).and_then(|last| self.pending.get(last))
        else {
            return Ok(());
        };
        let shared = self.shared;
        let left = shared.lock().chunks.partition_point(|chunk| chunk.launch <= last);
        let threads = self.pool.threads();
        // The pool starts each thread on a contiguous share of the indices, so an index tells whose turn it is.
        self.pool.for_each_index(left, |index| {
            let chunk = shared.lock().take(last, index * threads / left);
            chunk.into_iter().for_each(|chunk| shared.read(chunk));
        });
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
