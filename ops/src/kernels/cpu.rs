//! What a kernel runs on, and how its work and its working memory are shared out.

use std::iter::repeat_with;
use std::ops::Range;

use opweave::kernel::{Isa, Pool};

use super::simd::Backend;

pub(super) const LINE_BYTES: usize = 64;
/// Elements of `f32` in a cache line.
pub(super) const LINE: usize = LINE_BYTES / size_of::<f32>();
/// Multiplications that take about as long as handing work to another thread and its result back.
const WORTH_A_THREAD: usize = 1 << 17;

/// The vector instructions and the threads that a kernel may use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cpu<'a> {
    pub(super) backend: Backend,
    /// Whether it may use VNNI, if the processor has it.
    pub(super) vnni: bool,
    pub(super) pool: &'a Pool,
}

impl<'a> Cpu<'a> {
    pub(crate) fn new(pool: &'a Pool) -> Self {
        Self { backend: Backend::new(Isa::current()), vnni: Isa::allows_vnni(), pool }
    }

    /// This, or only the calling thread if the multiplications (the product of `factors`) are few.
    pub(super) fn for_work(self, factors: &[usize]) -> Self {
        static SERIAL: Pool = Pool::serial();
        let work = factors.iter().fold(1usize, |work, &factor| work.saturating_mul(factor));
        if work < WORTH_A_THREAD { Self { pool: &SERIAL, ..self } } else { self }
    }
}

/// The scratch that gives each of `threads` threads `each` elements that start on a cache line.
pub(super) fn scratch_for(threads: usize, each: usize) -> usize {
    if each == 0 { 0 } else { threads.saturating_mul(each.next_multiple_of(LINE)).saturating_add(LINE) }
}

/// Cuts scratch that was sized by [`scratch_for`] into the threads' shares.
pub(super) fn shares(scratch: &mut [f32], each: usize) -> impl Iterator<Item = &mut [f32]> + Send {
    assert!(scratch.len() >= scratch_for(1, each), "the scratch is smaller than `scratch_len` asked for");
    let skip = (scratch.as_ptr().addr() / size_of::<f32>()).wrapping_neg() % LINE;
    let mut rest = scratch.get_mut(skip..).unwrap_or_default();
    repeat_with(move || rest.split_off_mut(..each.next_multiple_of(LINE))).map_while(|share| share)
}

/// `range` in steps of `step`, the last of which may be short.
#[inline]
pub(super) fn steps(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    range.clone().step_by(step).map(move |start| start..range.end.min(start + step))
}

/// A length cut into nearly equal parts, whose edges are multiples of a unit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Split {
    len: usize,
    unit: usize,
    parts: usize,
}

impl Split {
    /// The fewest parts, but at least one, that are no longer than `most`, or than one unit.
    pub(super) fn new(len: usize, unit: usize, most: usize) -> Self {
        Self { len, unit, parts: len.div_ceil(unit).div_ceil((most / unit).max(1)).max(1) }
    }

    /// With one part more, if parts would then still average `least`.
    pub(super) fn finer(self, least: usize) -> Option<Self> {
        let parts = self.parts + 1;
        (self.len / parts >= least.max(self.unit)).then_some(Self { parts, ..self })
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn parts(&self) -> usize {
        self.parts
    }

    /// No part is longer than this multiple of the unit.
    pub(super) fn longest(&self) -> usize {
        self.len.div_ceil(self.unit).div_ceil(self.parts) * self.unit
    }

    /// No two parts overlap, which threads that write side by side rely on: so the product may not wrap.
    pub(super) fn part(&self, index: usize) -> Range<usize> {
        let edge = |index: usize| {
            (self.len.div_ceil(self.unit).strict_mul(index) / self.parts * self.unit).min(self.len)
        };
        edge(index)..edge(index + 1)
    }

    pub(super) fn iter(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.parts).map(move |index| self.part(index))
    }
}
