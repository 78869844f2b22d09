//! A copy of a file that nothing else can reach. It takes neither a descriptor nor resident memory.

#![allow(unsafe_code)]

use std::io::Write;
use std::ops::Range;

use memmap2::Mmap;

use super::Reader;
use crate::Result;
use crate::watch::Watch;

/// How much is copied at a time, and how much of the map a reader keeps resident.
const STEP_BYTES: usize = 1 << 20;
/// Touching one byte may bring in all the pages of an aligned block this large.
const NEIGHBOURHOOD_BYTES: usize = 2 << 20;

/// The map of a temporary file that has no name and is closed.
pub(super) struct PrivateCopy(Mmap);

impl PrivateCopy {
    pub fn of(original: &mut Reader<'_>) -> Result<Self> {
        let mut file = tempfile::tempfile()?;
        let mut buffer = vec![0; STEP_BYTES.min(original.len())];
        for at in (0..original.len()).step_by(STEP_BYTES) {
            Watch::current().check()?;
            let piece = &mut buffer[..STEP_BYTES.min(original.len() - at)];
            original.read_at(at, piece)?;
            file.write_all(piece)?;
        }
        // SAFETY: the file has no name, and its one descriptor is closed on return, so nothing can change it.
        Ok(Self(unsafe { Mmap::map(&file) }?))
    }

    pub fn reader(&self) -> CopyReader<'_> {
        CopyReader { map: &self.0, touched: None }
    }
}

/// Reads the map, and takes the pages that it has read out of the process's resident memory again.
pub(super) struct CopyReader<'a> {
    map: &'a Mmap,
    touched: Option<Range<usize>>,
}

impl CopyReader<'_> {
    /// The bytes must lie within the file.
    pub fn read_at(&mut self, mut at: usize, into: &mut [u8]) {
        for piece in into.chunks_mut(STEP_BYTES) {
            let end = at + piece.len();
            piece.copy_from_slice(&self.map[at..end]);
            let before = self.touched.take().unwrap_or(at..end);
            let touched = self.touched.insert(before.start.min(at)..before.end.max(end));
            if touched.len() >= STEP_BYTES {
                self.release();
            }
            at = end;
        }
    }

    fn release(&mut self) {
        let Some(touched) = self.touched.take() else { return };
        let start = touched.start.saturating_sub(NEIGHBOURHOOD_BYTES);
        let len = self.map.len().min(touched.end + NEIGHBOURHOOD_BYTES) - start;
        #[cfg(unix)]
        // SAFETY: the range is within the map, which is shared and read-only, so its pages hold nothing that the
        // file does not.
        let _ = unsafe { self.map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, len) };
        #[cfg(not(unix))]
        let _ = len;
    }
}

impl Drop for CopyReader<'_> {
    fn drop(&mut self) {
        self.release();
    }
}
