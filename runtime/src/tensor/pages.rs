//! Memory for weights, plain or packed. Unless it is small, it goes back to the system when it is dropped.

use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::MmapMut;

use super::out_of_memory;
use super::storage::Aligned;
use crate::Result;

pub(super) const HUGE_PAGE: usize = 2 << 20;
/// Less than this is not worth a system call.
const LEAST_MAPPED: usize = 128 << 10;
/// Pages can be used again for a length that differs by one part in this many.
const LEEWAY: usize = 16;

/// Zeroed bytes that start on a cache line.
pub(crate) struct Pages {
    heap: Option<Aligned>,
    mapped: Option<Mapped>,
}

/// `len` bytes from `start`, which is where a huge page can begin.
struct Mapped {
    map: MmapMut,
    start: usize,
    len: usize,
}

impl Pages {
    pub fn zeroed(len: usize) -> Result<Self> {
        if len < LEAST_MAPPED {
            return Ok(Self { heap: Some(Aligned::zeroed(len)?), mapped: None });
        }
        let used = spares().take(len);
        let is_used = used.is_some();
        let mut pages = Self { heap: None, mapped: Some(used.map_or_else(|| Mapped::new(len), Ok)?) };
        if is_used {
            pages.bytes_mut().fill(0);
        }
        Ok(pages)
    }

    /// As [`zeroed`](Self::zeroed), but untouched. The system puts such pages next to each other, so if many are made
    /// before any is written, they share huge pages. Those are read a third faster, in a virtual machine.
    pub fn one_of_many(len: usize) -> Result<Self> {
        if len < LEAST_MAPPED {
            return Self::zeroed(len);
        }
        let map = MmapMut::map_anon(len).map_err(|_| out_of_memory(len))?;
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self { heap: None, mapped: Some(Mapped { map, start: 0, len }) })
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match &self.mapped {
            Some(Mapped { map, start, len }) => &map[*start..][..*len],
            None => self.heap.as_ref().map_or(&[], Aligned::bytes),
        }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match &mut self.mapped {
            Some(Mapped { map, start, len }) => &mut map[*start..][..*len],
            None => self.heap.as_mut().map_or(&mut [], Aligned::bytes_mut),
        }
    }

    /// Runs `work`, while up to `most_bytes` of pages that are dropped are kept for the next that are wanted. Fresh
    /// pages are most of the cost of packing a weight, and those of the one before will do.
    pub fn recycling<R>(most_bytes: usize, work: impl FnOnce() -> R) -> R {
        struct Room(usize);
        impl Drop for Room {
            fn drop(&mut self) {
                let mut spares = spares();
                spares.room -= self.0;
                spares.trim();
            }
        }
        spares().room += most_bytes;
        let _room = Room(most_bytes);
        work()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if let Some(mapped) = self.mapped.take() {
            let mut spares = spares();
            if mapped.len <= spares.room {
                spares.kept.push(mapped);
                spares.trim();
            }
        }
    }
}

impl Mapped {
    /// Page faults cost more than reading a cached file does. So this asks for huge pages where they fit wholly, and
    /// for the rest all at once.
    fn new(len: usize) -> Result<Self> {
        let slack = if len < HUGE_PAGE { 0 } else { HUGE_PAGE };
        let map =
            MmapMut::map_anon(len.saturating_add(slack + len / LEEWAY)).map_err(|_| out_of_memory(len))?;
        let start = map.as_ptr().addr().wrapping_neg() % slack.max(1);
        #[cfg(target_os = "linux")]
        {
            // Both are hints, which the system may decline.
            let whole = len - len % HUGE_PAGE;
            let _ = map.advise_range(memmap2::Advice::HugePage, start, whole);
            let _ = map.advise_range(memmap2::Advice::PopulateWrite, start + whole, len - whole);
        }
        Ok(Self { map, start, len })
    }
}

struct Spares {
    /// Oldest first.
    kept: Vec<Mapped>,
    room: usize,
}

fn spares() -> MutexGuard<'static, Spares> {
    static SPARES: Mutex<Spares> = Mutex::new(Spares { kept: Vec::new(), room: 0 });
    SPARES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Spares {
    fn take(&mut self, len: usize) -> Option<Mapped> {
        let fits = |spare: &Mapped| {
            spare.len <= len.saturating_add(len / LEEWAY) && len <= spare.map.len() - spare.start
        };
        let index = self.kept.iter().rposition(fits)?;
        Some(Mapped { len, ..self.kept.remove(index) })
    }

    fn trim(&mut self) {
        while self.kept.iter().map(|spare| spare.len).sum::<usize>() > self.room {
            self.kept.remove(0);
        }
    }
}
