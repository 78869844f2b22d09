//! Parallel loops for kernels.

use std::fmt;
use std::iter::{from_fn, repeat};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::interruptible;
use super::workers::{Host, Leader, Padded, Workers};
use crate::error::{guarded_elsewhere, is_guarded};
use crate::watch::Watch;
use crate::{Result, ensure};

const MAX_THREADS: usize = 1024;
/// Fewer elements than this are not worth moving to another core's cache.
const GRAIN: usize = 8192;
/// Tasks per thread, so that a thread that is held up leaves little undone.
const TASKS_PER_THREAD: usize = 4;

/// Threads for a kernel to share its work among.
///
/// The calling thread takes part, and no loop allocates. Workers start when first needed and sleep
/// when idle. A loop that starts while another is running, inside it or on another thread, runs on
/// its caller alone. A panic in a task resumes on the caller once every task has stopped. A run that
/// is cancelled ends between two tasks.
///
/// ```
/// let pool = opweave::kernel::Pool::new(2)?;
/// let mut table = [0; 6];
/// pool.for_each(table.chunks_mut(2).enumerate(), |(i, row)| row.fill(i));
/// assert_eq!(table, [0, 0, 1, 1, 2, 2]);
/// # opweave::Result::<()>::Ok(())
/// ```
pub struct Pool {
    workers: Option<Workers>,
    /// For each thread, the next index of its share of an indexed loop.
    cursors: Vec<Padded<AtomicUsize>>,
}

impl Pool {
    /// A pool of `threads` threads, counting the caller's.
    pub fn new(threads: usize) -> Result<Self> {
        ensure!(
            (1..=MAX_THREADS).contains(&threads),
            "the number of threads must be from 1 to {MAX_THREADS}, but is {threads}"
        );
        Ok(Self::hosted(threads, None))
    }

    /// With a host, a pool that starts no threads, and has that run the `threads` shares of each loop.
    pub(crate) fn hosted(threads: usize, host: Option<Host>) -> Self {
        if threads == 1 {
            return Self::serial();
        }
        let cursors = (0..threads).map(|_| Padded::default()).collect();
        Self { workers: Some(Workers::new(threads - 1, host)), cursors }
    }

    /// A pool that runs everything on the caller. It costs nothing to make.
    pub const fn serial() -> Self {
        Self { workers: None, cursors: Vec::new() }
    }

    /// The most threads that take part in a loop.
    pub fn threads(&self) -> usize {
        self.cursors.len().max(1)
    }

    /// Calls `f` with each index below `tasks`.
    pub fn for_each_index(&self, tasks: usize, f: impl Fn(usize) + Sync) {
        self.for_each_index_with(repeat(()), tasks, |(), index| f(index));
    }

    /// Like [`for_each_index`](Self::for_each_index), giving each thread one of `states` to itself.
    ///
    /// Each thread begins on a contiguous share of its own and then helps with the others', so loops
    /// that cut the same data alike find it in the same core's cache.
    ///
    /// # Panics
    /// If there is a task but no state. With fewer states than threads, fewer threads work.
    pub fn for_each_index_with<S>(
        &self,
        mut states: impl Iterator<Item = S> + Send,
        tasks: usize,
        f: impl Fn(&mut S, usize) + Sync,
    ) {
        self.share_indices(&mut || states.next(), tasks, &f);
    }

    fn share_indices<S>(&self, states: Next<'_, S>, tasks: usize, f: Task<'_, S, usize>) {
        if tasks == 0 {
            return;
        }
        let Some(leader) = self.lead(tasks) else {
            let mut state = states().expect(NO_STATE);
            return interruptible(0..tasks).for_each(|index| f(&mut state, index));
        };
        let threads = self.threads();
        let start = |share: usize| share * (tasks / threads) + share.min(tasks % threads);
        self.cursors.iter().enumerate().for_each(|(share, cursor)| cursor.store(start(share), Relaxed));
        run_with_states(leader, states, &|state, thread| {
            for share in (thread..threads).chain(0..thread) {
                let end = start(share + 1);
                let advance = |index| (index < end).then(|| index + 1);
                let claim = || self.cursors[share].fetch_update(Relaxed, Relaxed, advance).ok();
                interruptible(from_fn(claim)).for_each(|index| f(state, index));
            }
        });
    }

    /// Calls `f` with each of `items`, such as the `chunks_mut` of an output.
    pub fn for_each<I: Iterator + Send>(&self, items: I, f: impl Fn(I::Item) + Sync) {
        self.for_each_with(repeat(()), items, |(), item| f(item));
    }

    /// Like [`for_each`](Self::for_each), giving each thread one of `states`, such as a slice of
    /// scratch memory, to itself.
    ///
    /// # Panics
    /// If there is an item but no state. With fewer states than threads, fewer threads work.
    pub fn for_each_with<S, I: Iterator + Send>(
        &self,
        mut states: impl Iterator<Item = S> + Send,
        items: I,
        f: impl Fn(&mut S, I::Item) + Sync,
    ) {
        let (most, mut items) = (items.size_hint().1.unwrap_or(usize::MAX), items.fuse());
        self.share_items(&mut || states.next(), most, &mut || items.next(), &f);
    }

    fn share_items<S, T>(&self, states: Next<'_, S>, most: usize, items: Next<'_, T>, f: Task<'_, S, T>) {
        let Some(leader) = self.lead(most) else {
            let mut state = states();
            return interruptible(from_fn(items)).for_each(|item| f(state.as_mut().expect(NO_STATE), item));
        };
        let items = Mutex::new(items);
        run_with_states(leader, states, &|state, _| {
            interruptible(from_fn(|| take(&items))).for_each(|item| f(state, item));
        });
    }

    /// Cuts `data` into runs of whole rows, and calls `f` with the number of each run's first row and
    /// the run. Little data is one run, on the calling thread.
    pub fn rows<T: Send>(&self, data: &mut [T], row_len: usize, f: impl Fn(usize, &mut [T]) + Sync) {
        self.share_rows(data, row_len, &f);
    }

    fn share_rows<T: Send>(&self, data: &mut [T], row_len: usize, f: &(dyn Fn(usize, &mut [T]) + Sync)) {
        if data.is_empty() || row_len == 0 {
            return;
        }
        let tasks = self.tasks_for(data.len());
        if tasks == 1 {
            return f(0, data);
        }
        let rows = data.len().div_ceil(row_len).div_ceil(tasks);
        self.for_each(data.chunks_mut(rows * row_len).enumerate(), |(task, run)| f(task * rows, run));
    }

    /// How many tasks to cut work on this many elements into.
    pub(crate) fn tasks_for(&self, elements: usize) -> usize {
        if self.threads() == 1 { 1 } else { (elements / GRAIN).clamp(1, self.threads() * TASKS_PER_THREAD) }
    }

    fn lead(&self, tasks: usize) -> Option<Leader<'_>> {
        self.workers.as_ref().filter(|_| tasks > 1)?.lead()
    }
}

const NO_STATE: &str = "a parallel loop needs at least one state";

/// The loops take their closures by reference, so that a task is compiled once, and the rest is shared among kernels.
type Task<'a, S, T> = &'a (dyn Fn(&mut S, T) + Sync);
/// An iterator's `next`.
type Next<'a, T> = &'a mut (dyn FnMut() -> Option<T> + Send);

/// Runs `drain`, which returns when no task is left, on each thread that gets a state.
fn run_with_states<S>(leader: Leader<'_>, states: Next<'_, S>, drain: Task<'_, S, usize>) {
    let (states, has_run) = (Mutex::new(states), AtomicBool::new(false));
    run_watched(leader, &|thread| {
        if let Some(mut state) = take(&states) {
            has_run.store(true, Relaxed);
            drain(&mut state, thread);
        }
    });
    assert!(has_run.load(Relaxed), "{NO_STATE}");
}

/// Runs `work` on each thread, under the caller's deadline and limits.
fn run_watched(leader: Leader<'_>, work: &(dyn Fn(usize) + Sync)) {
    let (watch, may_abandon) = (Watch::current(), is_guarded());
    leader.run(&|thread| {
        if thread == 0 { work(0) } else { watch.enter(|| guarded_elsewhere(may_abandon, || work(thread))) }
    });
}

/// The next item. An iterator that has panicked has no more.
fn take<T>(items: &Mutex<Next<'_, T>>) -> Option<T> {
    items.lock().ok()?()
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("threads", &self.threads()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::Barrier;
    use std::thread;

    use super::*;

    fn assert_each_index_once(pool: &Pool, tasks: usize) {
        let calls: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        pool.for_each_index(tasks, |index| _ = calls[index].fetch_add(1, Relaxed));
        assert!(calls.iter().all(|count| count.load(Relaxed) == 1), "{tasks} tasks on {pool:?}");
    }

    #[test]
    fn every_index_is_visited_once() {
        for threads in [1, 2, 5] {
            let pool = Pool::new(threads).unwrap();
            (0..200).for_each(|tasks| assert_each_index_once(&pool, tasks));
        }
    }

    #[test]
    fn rows_are_whole_and_numbered() {
        let pool = Pool::new(3).unwrap();
        for (rows, row_len) in [(0, 4), (4, 0), (3, 5), (1001, 77), (2, 50_000)] {
            let mut data = vec![usize::MAX; rows * row_len];
            pool.rows(&mut data, row_len, |first, run| {
                run.chunks_exact_mut(row_len).zip(first..).for_each(|(row, number)| row.fill(number));
            });
            assert!(data.iter().enumerate().all(|(i, &row)| row == i / row_len));
        }
    }

    #[test]
    fn fewer_states_than_threads_still_do_all_the_work() {
        let mut sums = [0; 2];
        Pool::new(4).unwrap().for_each_with(sums.iter_mut(), 1..=100, |sum, item| **sum += item);
        assert_eq!(sums[0] + sums[1], 5050);
    }

    #[test]
    fn a_panic_on_either_thread_reaches_the_caller_and_spares_the_pool() {
        let (pool, caller) = (Pool::new(2).unwrap(), thread::current().id());
        for on_caller in [false, true] {
            let both = Barrier::new(2);
            let task = |_| {
                both.wait();
                assert!((thread::current().id() == caller) != on_caller, "spoiled");
            };
            let payload = catch_unwind(AssertUnwindSafe(|| pool.for_each_index(2, task))).unwrap_err();
            assert_eq!(payload.downcast_ref(), Some(&"spoiled"));
            assert_each_index_once(&pool, 10);
        }
    }

    #[test]
    fn loops_nest_and_run_side_by_side() {
        let pool = Pool::new(2).unwrap();
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| pool.for_each_index(50, |tasks| assert_each_index_once(&pool, tasks)));
            }
        });
    }

    #[test]
    fn a_senseless_thread_count_is_refused() {
        let error = Pool::new(0).unwrap_err();
        assert_eq!(error.message(), "the number of threads must be from 1 to 1024, but is 0");
        assert!(Pool::new(usize::MAX).is_err());
    }
}
