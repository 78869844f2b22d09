//! Memory for weights, plain or packed. Unless it is small, it goes back to the system when it is dropped.

use memmap2::MmapMut;

use super::out_of_memory;
use super::storage::Aligned;
use crate::Result;

pub(super) const HUGE_PAGE: usize = 2 << 20;
/// Less than this is not worth a system call.
const LEAST_MAPPED: usize = 128 << 10;

/// Zeroed bytes that start on a cache line.
pub(crate) struct Pages(Memory);

enum Memory {
    Heap(Aligned),
    /// `len` bytes from `start`, which is where a huge page can begin.
    Mapped {
        map: MmapMut,
        start: usize,
        len: usize,
    },
}

impl Pages {
    /// Page faults cost more than reading a cached file does. So this asks for huge pages where they fit wholly, and
    /// for the rest all at once.
    pub fn zeroed(len: usize) -> Result<Self> {
        if len < LEAST_MAPPED {
            return Aligned::zeroed(len).map(|bytes| Self(Memory::Heap(bytes)));
        }
        let slack = if len < HUGE_PAGE { 0 } else { HUGE_PAGE };
        let map = MmapMut::map_anon(len.saturating_add(slack)).map_err(|_| out_of_memory(len))?;
        let start = map.as_ptr().addr().wrapping_neg() % slack.max(1);
        #[cfg(target_os = "linux")]
        {
            // Both are hints, which the system may decline.
            let whole = len - len % HUGE_PAGE;
            let _ = map.advise_range(memmap2::Advice::HugePage, start, whole);
            let _ = map.advise_range(memmap2::Advice::PopulateWrite, start + whole, len - whole);
        }
        Ok(Self(Memory::Mapped { map, start, len }))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match &self.0 {
            Memory::Heap(bytes) => bytes.bytes(),
            Memory::Mapped { map, start, len } => &map[*start..][..*len],
        }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Memory::Heap(bytes) => bytes.bytes_mut(),
            Memory::Mapped { map, start, len } => &mut map[*start..][..*len],
        }
    }
}
