//! Fetches what will be needed next, a little before each step.
//!
//! Only the first step of a program reads memory and only the last writes it, so memory would idle during the rest.

use smallvec::SmallVec;

use crate::kernel::prefetch;
use crate::kernel::tiles::LINE_BYTES;

/// A tensor of this size is unlikely to be in a near cache.
pub(in crate::ir) const FAR_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(in crate::ir) struct Lookahead {
    streams: SmallVec<[Stream; 4]>,
    pub(super) follows_blocks: bool,
}

struct Stream {
    next: *const u8,
    lines_left: usize,
    lines_per_step: usize,
}

impl Lookahead {
    /// Fetches, over so many steps, the bytes that follow each of these slices, and as many as it has.
    #[inline]
    pub(in crate::ir) fn aim_after<'a>(&mut self, slices: impl Iterator<Item = &'a [u8]>, steps: usize) {
        // Pushing a whole stream would load it from the stack, behind every store that is still waiting for memory.
        let mut count = 0;
        for slice in slices {
            if count == self.streams.len() {
                self.streams.push(Stream { next: std::ptr::null(), lines_left: 0, lines_per_step: 0 });
            }
            let stream = &mut self.streams[count];
            stream.next = slice.as_ptr_range().end;
            stream.lines_left = slice.len().div_ceil(LINE_BYTES);
            stream.lines_per_step = stream.lines_left.div_ceil(steps);
            count += 1;
        }
        self.streams.truncate(count);
    }

    #[inline]
    pub(in crate::ir) fn advance(&mut self) {
        for stream in &mut self.streams {
            let lines = stream.lines_per_step.min(stream.lines_left);
            for line in 0..lines {
                prefetch(stream.next.wrapping_add(line * LINE_BYTES));
            }
            stream.next = stream.next.wrapping_add(lines * LINE_BYTES);
            stream.lines_left -= lines;
        }
    }
}
