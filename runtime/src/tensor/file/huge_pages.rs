//! Has the system cache a file in huge pages.
//!
//! Linux does so only while a file is read in order. Several threads that read weights where they need them would leave
//! it in scattered pages of 4 KiB, from which every later read takes twice as long. A fault in a mapping that asks for
//! huge pages brings in a whole one instead. The mapping itself is never read.

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use crate::tensor::pages::HUGE_PAGE;

/// The system may drop a page from its cache, so it is asked for again after this many seconds.
const PERIOD: u64 = 8;

pub(super) struct HugePages {
    opened: Instant,
    /// For each whole huge page of the file, the period in which it was last asked for. They count from 1.
    asked: Box<[AtomicU32]>,
}

impl HugePages {
    pub fn of_len(len: usize) -> Self {
        /// A sparse file can claim any length.
        const MOST: usize = 1 << 20;
        let count = (len / HUGE_PAGE).min(MOST);
        Self { opened: Instant::now(), asked: (0..count).map(|_| AtomicU32::new(0)).collect() }
    }

    /// Is called before a range of the file is read.
    pub fn fetch(&self, file: &File, range: Range<usize>) {
        let period = (self.opened.elapsed().as_secs() / PERIOD + 1) as u32;
        for page in range.start / HUGE_PAGE..range.end.div_ceil(HUGE_PAGE).min(self.asked.len()) {
            // It is marked afterwards, or another thread's read could come first.
            if self.asked[page].load(Ordering::Relaxed) != period {
                // This is a hint, which the system may decline.
                _ = fault_in(file, page * HUGE_PAGE);
                self.asked[page].store(period, Ordering::Relaxed);
            }
        }
    }
}

#[cfg(target_os = "linux")]
fn fault_in(file: &File, at: usize) -> std::io::Result<()> {
    let map = memmap2::MmapOptions::new().offset(at as u64).len(1).map_raw_read_only(file)?;
    map.advise(memmap2::Advice::HugePage)?;
    map.advise(memmap2::Advice::PopulateRead)
}

#[cfg(not(target_os = "linux"))]
fn fault_in(_: &File, _: usize) -> std::io::Result<()> {
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::super::SourceFile;
    use super::HUGE_PAGE;
    use crate::Result;

    #[test]
    fn a_page_that_is_cut_off_is_an_error_and_no_signal() -> Result<()> {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(&vec![7; 3 * HUGE_PAGE])?;
        let source = SourceFile::new(file.reopen()?, file.path())?;
        let read = |at: usize| source.streaming(|reader| reader.bytes(at..at + 4));
        assert_eq!(read(HUGE_PAGE - 2)?, [7; 4]);
        file.as_file().set_len(100)?;
        let error = read(2 * HUGE_PAGE).unwrap_err();
        assert!(error.message().contains("cut short"), "{error}");
        Ok(())
    }
}
