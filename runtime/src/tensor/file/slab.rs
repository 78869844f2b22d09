//! Memory that weights are read into.

use memmap2::MmapMut;

use crate::Result;
use crate::tensor::out_of_memory;
use crate::tensor::storage::Aligned;

pub(super) const HUGE_PAGE: usize = 2 << 20;

/// Zeroed bytes that start on a cache line.
pub(super) enum Slab {
    Heap(Aligned),
    /// `len` bytes of anonymous memory from `start`, which is where a huge page can begin.
    Pages {
        map: MmapMut,
        start: usize,
        len: usize,
    },
}

impl Slab {
    /// Page faults cost more than reading a cached file does, so this asks for huge pages where they fit wholly.
    pub fn zeroed(len: usize) -> Result<Self> {
        if len < HUGE_PAGE {
            return Aligned::zeroed(len).map(Self::Heap);
        }
        let map = MmapMut::map_anon(len.saturating_add(HUGE_PAGE)).map_err(|_| out_of_memory(len))?;
        let start = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        // It is a hint, which the system may decline.
        #[cfg(target_os = "linux")]
        let _ = map.advise_range(memmap2::Advice::HugePage, start, len - len % HUGE_PAGE);
        Ok(Self::Pages { map, start, len })
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Heap(bytes) => bytes.bytes(),
            Self::Pages { map, start, len } => &map[*start..][..*len],
        }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Heap(bytes) => bytes.bytes_mut(),
            Self::Pages { map, start, len } => &mut map[*start..][..*len],
        }
    }
}
