//! Has the system cache a file in huge pages.
//!
//! Linux does so only while a file is read in order. Several threads that read weights where they need them would leave
//! it in scattered pages of 4 KiB, from which every later read takes twice as long. A fault in a mapping that asks for
//! huge pages brings in a whole one instead. The mapping itself is never read.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::tensor::pages::HUGE_PAGE;
use crate::tensor::positioned::read_at;

pub(super) struct HugePages {
    /// How often a read has missed the cache. Until one does, no page is asked for, so a cached file costs nothing.
    round: AtomicU32,
    /// For each whole huge page of the file, the round in which it was last asked for.
    asked: Box<[AtomicU32]>,
}

impl HugePages {
    pub fn of_len(len: usize) -> Self {
        /// A sparse file can claim any length.
        const MOST: usize = 1 << 20;
        let count = (len / HUGE_PAGE).min(MOST);
        Self { round: AtomicU32::new(0), asked: (0..count).map(|_| AtomicU32::new(0)).collect() }
    }

    /// Fills `into` with the bytes from `at` on.
    pub fn read_at(&self, file: &File, at: usize, into: &mut [u8]) -> io::Result<()> {
        let range = at..at + into.len();
        self.fetch(file, &range);
        let cached = system::read_cached(file, at, into);
        // Where one part is missing, others are too.
        if cached.is_some_and(|count| count < into.len()) {
            self.round.fetch_add(1, Relaxed);
            self.fetch(file, &range);
        }
        let done = cached.unwrap_or(0);
        read_at(file, (at + done) as u64, &mut into[done..])
    }

    fn fetch(&self, file: &File, range: &Range<usize>) {
        let round = self.round.load(Relaxed);
        for page in range.start / HUGE_PAGE..range.end.div_ceil(HUGE_PAGE).min(self.asked.len()) {
            // It is marked afterwards, or another thread's read could come first.
            if self.asked[page].load(Relaxed) != round {
                // This is a hint, which the system may decline.
                _ = system::fault_in(file, page * HUGE_PAGE);
                self.asked[page].store(round, Relaxed);
            }
        }
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::fs::File;
    use std::io::{self, IoSliceMut};

    use memmap2::{Advice, MmapOptions};
    use rustix::io::{Errno, ReadWriteFlags, preadv2};

    pub fn fault_in(file: &File, at: usize) -> io::Result<()> {
        let map = MmapOptions::new().offset(at as u64).len(1).map_raw_read_only(file)?;
        map.advise(Advice::HugePage)?;
        map.advise(Advice::PopulateRead)
    }

    /// Reads as far as the cache has the bytes, and returns how far. Returns `None` if the file system cannot tell.
    pub fn read_cached(file: &File, at: usize, into: &mut [u8]) -> Option<usize> {
        match preadv2(file, &mut [IoSliceMut::new(into)], at as u64, ReadWriteFlags::NOWAIT) {
            Err(Errno::AGAIN) => Some(0),
            outcome => outcome.ok(),
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::fs::File;

    pub fn fault_in(_: &File, _: usize) -> std::io::Result<()> {
        Ok(())
    }

    pub fn read_cached(_: &File, _: usize, _: &mut [u8]) -> Option<usize> {
        None
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::super::SourceFile;
    use super::HUGE_PAGE;
    use crate::Result;

    #[cfg(target_os = "linux")]
    #[test]
    fn what_the_cache_has_dropped_in_part_is_read_whole() -> Result<()> {
        let bytes: Vec<_> = (0..3 * HUGE_PAGE + 5000).map(|at| (at % 251) as u8).collect();
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(&bytes)?;
        file.as_file().sync_all()?;
        let source = SourceFile::new(file.reopen()?, file.path())?;
        for dropped_from in [3 * HUGE_PAGE, 2 * HUGE_PAGE, 0] {
            rustix::fs::fadvise(&file, dropped_from as u64, None, rustix::fs::Advice::DontNeed)
                .map_err(std::io::Error::from)?;
            assert!(source.reading(|reader| reader.bytes(7..bytes.len()))? == bytes[7..]);
        }
        Ok(())
    }

    #[test]
    fn a_page_that_is_cut_off_is_an_error_and_no_signal() -> Result<()> {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(&vec![7; 3 * HUGE_PAGE])?;
        let source = SourceFile::new(file.reopen()?, file.path())?;
        let read = |at: usize| source.reading(|reader| reader.bytes(at..at + 4));
        assert_eq!(read(HUGE_PAGE - 2)?, [7; 4]);
        file.as_file().set_len(100)?;
        let error = read(2 * HUGE_PAGE).unwrap_err();
        assert!(error.message().contains("cut short"), "{error}");
        Ok(())
    }
}
