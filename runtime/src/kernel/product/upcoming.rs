//! Memory that will be needed soon, which a product fetches a little at a time while it works.

use std::marker::PhantomData;

use crate::kernel::tiles::LINE_BYTES;

/// A weight in a format of its own has codes, scales and perhaps offsets.
const MOST_PARTS: usize = 3;

/// What [`Right::pack`](super::Right::pack) is about to read. It is only a hint, so nothing in it is checked.
#[derive(Clone, Copy, Default)]
pub struct Upcoming<'a> {
    parts: [Runs; MOST_PARTS],
    count: usize,
    borrow: PhantomData<&'a [u8]>,
}

/// Equally long runs of cache lines, by their addresses.
#[derive(Clone, Copy, Default)]
struct Runs {
    start: usize,
    stride: usize,
    runs: usize,
    lines: usize,
}

impl<'a> Upcoming<'a> {
    /// With `runs` more runs of `len` bytes, which start `stride` bytes apart. Parts after the third are ignored.
    pub fn and(mut self, bytes: &'a [u8], [mut runs, mut len]: [usize; 2], stride: usize) -> Self {
        if stride <= len && runs > 0 {
            (runs, len) = (1, bytes.len().min((runs - 1).saturating_mul(stride).saturating_add(len)));
        }
        let start = bytes.as_ptr().addr();
        // Unless every run starts at the same place in its line, some reach one line further.
        let before = if stride.is_multiple_of(LINE_BYTES) { start % LINE_BYTES } else { LINE_BYTES - 1 };
        if let Some(part) = self.parts.get_mut(self.count).filter(|_| runs > 0 && len > 0) {
            *part = Runs { start, stride, runs, lines: len.saturating_add(before).div_ceil(LINE_BYTES) };
            self.count += 1;
        }
        self
    }

    /// An address in each cache line.
    pub(super) fn lines(&self) -> CacheLines<'_> {
        CacheLines { parts: &self.parts[..self.count], run: 0, line: 0 }
    }
}

/// See [`Upcoming::lines`].
pub(super) struct CacheLines<'a> {
    parts: &'a [Runs],
    run: usize,
    line: usize,
}

impl CacheLines<'_> {
    /// How many there were at the start.
    pub(super) fn total(&self) -> usize {
        self.parts.iter().map(|part| part.runs.saturating_mul(part.lines)).fold(0, usize::saturating_add)
    }

    /// Takes up to `most` lines that follow one another, and returns an address in the first, and their number.
    #[inline]
    pub(super) fn next_run(&mut self, most: usize) -> Option<(*const u8, usize)> {
        let (part, rest) = self.parts.split_first()?;
        let address = part.start.wrapping_add(self.run.wrapping_mul(part.stride));
        let address = address.wrapping_add(self.line.wrapping_mul(LINE_BYTES));
        let count = most.min(part.lines - self.line);
        self.line += count;
        if self.line == part.lines {
            (self.run, self.line) = (self.run + 1, 0);
            if self.run == part.runs {
                (self.parts, self.run) = (rest, 0);
            }
        }
        Some((std::ptr::without_provenance(address), count))
    }
}

impl Iterator for CacheLines<'_> {
    type Item = *const u8;

    #[inline]
    fn next(&mut self) -> Option<*const u8> {
        self.next_run(1).map(|(address, _)| address)
    }
}
