//! What a kernel runs on, and how its work and its working memory are shared out.

use std::iter::repeat_with;
use std::ops::Range;

use crate::kernel::{Backend, Pool};

pub(crate) const LINE_BYTES: usize = 64;
/// Elements of `f32` in a cache line.
pub const LINE: usize = LINE_BYTES / size_of::<f32>();
/// Multiplications that take about as long as handing work to another thread and its result back.
const WORTH_A_THREAD: usize = 1 << 17;

/// The vector instructions and the threads that a kernel may use.
#[derive(Clone, Copy, Debug)]
pub struct Cpu<'a> {
    /// The instructions.
    pub backend: Backend,
    /// The threads.
    pub pool: &'a Pool,
}

impl<'a> Cpu<'a> {
    /// These threads, with the instructions that kernels use here.
    #[inline]
    pub fn new(pool: &'a Pool) -> Self {
        Self { backend: Backend::current(), pool }
    }

    /// This, or only the calling thread if the multiplications (the product of `factors`) are few.
    #[inline]
    pub fn for_work(self, factors: &[usize]) -> Self {
        static SERIAL: Pool = Pool::serial();
        let work = factors.iter().fold(1usize, |work, &factor| work.saturating_mul(factor));
        if work < WORTH_A_THREAD { Self { pool: &SERIAL, ..self } } else { self }
    }
}

/// The scratch that gives each of `threads` threads `each` elements that start on a cache line.
#[inline]
pub fn scratch_for(threads: usize, each: usize) -> usize {
    if each == 0 { 0 } else { threads.saturating_mul(each.next_multiple_of(LINE)).saturating_add(LINE) }
}

/// Cuts scratch that was sized by [`scratch_for`] into the threads' shares.
///
/// # Panics
/// If it does not hold one.
pub fn shares(scratch: &mut [f32], each: usize) -> impl Iterator<Item = &mut [f32]> + Send {
    assert!(
        scratch.len() >= scratch_for(1, each),
        "the scratch has {} elements, but needs {} for each thread",
        scratch.len(),
        scratch_for(1, each)
    );
    let skip = (scratch.as_ptr().addr() / size_of::<f32>()).wrapping_neg() % LINE;
    let mut rest = scratch.get_mut(skip..).unwrap_or_default();
    repeat_with(move || rest.split_off_mut(..each.next_multiple_of(LINE))).map_while(|share| share)
}

/// `range` in steps of `step`, the last of which may be short.
#[inline]
pub fn steps(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    range.clone().step_by(step).map(move |start| start..range.end.min(start + step))
}

/// A length cut into nearly equal parts, whose edges are multiples of a unit.
#[derive(Clone, Copy, Debug)]
pub struct Parts {
    len: usize,
    unit: usize,
    parts: usize,
}

impl Parts {
    /// The fewest parts, but at least one, that are no longer than `most`, or than one unit.
    #[inline]
    pub fn new(len: usize, unit: usize, most: usize) -> Self {
        assert!(unit > 0, "a unit cannot be empty");
        Self { len, unit, parts: len.div_ceil(unit).div_ceil((most / unit).max(1)).max(1) }
    }

    /// With one part more, if parts would then still average `least`.
    #[inline]
    pub fn finer(self, least: usize) -> Option<Self> {
        let parts = self.parts + 1;
        (self.len / parts >= least.max(self.unit)).then_some(Self { parts, ..self })
    }

    /// The length that is cut.
    #[inline]
    pub fn total(&self) -> usize {
        self.len
    }

    /// How many parts there are.
    #[inline]
    pub fn count(&self) -> usize {
        self.parts
    }

    /// No part is longer than this multiple of the unit.
    #[inline]
    pub fn longest(&self) -> usize {
        self.len.div_ceil(self.unit).div_ceil(self.parts) * self.unit
    }

    /// One part. No two overlap.
    #[inline]
    pub fn part(&self, index: usize) -> Range<usize> {
        // Threads that write side by side rely on that, so nothing here may wrap.
        let edge = |index: usize| {
            (self.len.div_ceil(self.unit).strict_mul(index) / self.parts)
                .saturating_mul(self.unit)
                .min(self.len)
        };
        edge(index)..edge(index + 1)
    }

    /// The parts, in order.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.parts).map(move |index| self.part(index))
    }
}
