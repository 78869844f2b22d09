//! Memory for packed weights.

use std::io;

use bytemuck::{Pod, Zeroable};
use memmap2::MmapMut;

use crate::kernel::Prepared;
use crate::{Result, error};

const HUGE_PAGE: usize = 2 << 20;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

/// Memory for packed weights: zeroed bytes that start on a cache line, in huge pages where those fit.
pub struct Buffer(Memory);

enum Memory {
    Heap(Vec<Line>),
    /// `len` bytes from `start`, which is where a huge page can begin.
    Mapped {
        map: MmapMut,
        start: usize,
        len: usize,
    },
}

impl Buffer {
    /// As many bytes as the product of `factors`.
    pub fn zeroed(factors: &[usize]) -> Result<Self> {
        let len = factors.iter().fold(1usize, |len, &factor| len.saturating_mul(factor));
        if len < HUGE_PAGE / 8 {
            return Ok(Self(Memory::Heap(vec![Line::zeroed(); len.div_ceil(size_of::<Line>())])));
        }
        Self::mapped(len)
            .map_err(|why| error!(OutOfMemory: "cannot allocate {len} bytes for packed weights: {why}"))
    }

    /// Page faults are most of the cost of packing, so this asks for huge pages where they fit
    /// wholly and for the rest all at once.
    fn mapped(len: usize) -> io::Result<Self> {
        let map = MmapMut::map_anon(len.saturating_add(HUGE_PAGE))?;
        let start = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        #[cfg(target_os = "linux")]
        {
            // Both are hints, which an older kernel may decline.
            let whole = len - len % HUGE_PAGE;
            let _ = map.advise_range(memmap2::Advice::HugePage, start, whole);
            let _ = map.advise_range(memmap2::Advice::PopulateWrite, start + whole, len - whole);
        }
        Ok(Self(Memory::Mapped { map, start, len }))
    }

    /// The bytes, as elements. There may be a few more than were asked for.
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        match &self.0 {
            Memory::Heap(lines) => bytemuck::cast_slice(lines),
            Memory::Mapped { map, start, len } => bytemuck::cast_slice(&map[*start..][..*len]),
        }
    }

    /// The same, for writing.
    pub fn as_mut_slice<T: Pod>(&mut self) -> &mut [T] {
        match &mut self.0 {
            Memory::Heap(lines) => bytemuck::cast_slice_mut(lines),
            Memory::Mapped { map, start, len } => bytemuck::cast_slice_mut(&mut map[*start..][..*len]),
        }
    }
}

impl Prepared for Buffer {
    fn bytes(&self) -> usize {
        self.as_slice::<u8>().len()
    }
}
