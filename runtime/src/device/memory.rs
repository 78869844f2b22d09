//! Lends a launch its operands: several parts of the arena and of other tensors at once, some of them mutably.
//!
//! Safety does not rest on the planner. [`Operands`] refuses a write that overlaps anything else of its
//! launch, and every span is checked against its tensor when it is lent.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use cranelift_entity::SecondaryMap;
use cranelift_entity::packed_option::PackedOption;
use memmap2::MmapMut;
use smallvec::SmallVec;

use crate::plan::BufferId;
use crate::tensor::{Tensor, Window, out_of_memory};
use crate::{Result, ensure};

/// The memory for activations. It grows to the largest plan that has run in it, and is reused. It has pages of
/// its own, since the allocator would keep those of one that was outgrown.
#[derive(Default)]
pub(crate) struct Arena {
    pages: Option<MmapMut>,
    /// The most that a plan has used. Pages that are never touched take no memory.
    used_bytes: usize,
}

impl Arena {
    /// Frees it if more than this has been used.
    pub(crate) fn limit(&mut self, bytes: usize) {
        if self.used_bytes > bytes {
            *self = Self::default();
        }
    }

    /// Where shapes keep growing, fresh pages for each would cost more than binding does. So an arena that is
    /// outgrown takes half as much again.
    pub(super) fn reserve(&mut self, bytes: usize) -> Result<&mut [u8]> {
        let is_outgrown = self.pages.take_if(|pages| pages.len() < bytes).is_some();
        let len = if is_outgrown { bytes.saturating_add(bytes / 2) } else { bytes };
        let pages = match self.pages.take() {
            Some(pages) => pages,
            None => MmapMut::map_anon(len).map_err(|_| out_of_memory(len))?,
        };
        self.used_bytes = self.used_bytes.max(bytes);
        Ok(self.pages.insert(pages))
    }
}

/// A block of memory that a run has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Block {
    /// By index among those that can be written: the arena, the states, then the outputs.
    Writable(u32),
    Input(u32),
    Constant(u32),
}

/// A range of bytes in a block.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub block: Block,
    pub start: usize,
    pub len: usize,
    /// In the arena, the buffer that it is part of.
    pub buffer: PackedOption<BufferId>,
}

impl Span {
    pub(super) fn empty() -> Self {
        Self { block: Block::Writable(0), start: 0, len: 0, buffer: None.into() }
    }

    #[inline]
    fn end(&self) -> usize {
        self.start.saturating_add(self.len)
    }
}

/// The spans of one launch. No write overlaps a read or another write.
#[derive(Debug)]
pub(super) struct Operands {
    /// The reads, then the writes.
    spans: SmallVec<[Span; 3]>,
    reads: usize,
    /// A read of a constant that gets no bytes, since prepared state stands in for it.
    withheld: Option<usize>,
}

impl Operands {
    pub(super) fn new(
        reads: impl IntoIterator<Item = Span>,
        writes: impl IntoIterator<Item = Span>,
    ) -> Result<Self> {
        let mut spans: SmallVec<[Span; 3]> = reads.into_iter().collect();
        let reads = spans.len();
        spans.extend(writes);
        Self::checked(spans, reads)
    }

    fn checked(spans: SmallVec<[Span; 3]>, reads: usize) -> Result<Self> {
        let mut sorted: SmallVec<[_; 8]> = spans
            .iter()
            .enumerate()
            .filter(|(_, span)| span.len > 0)
            .map(|(index, span)| (span, index >= reads))
            .collect();
        sorted.sort_unstable_by_key(|(span, _)| (span.block, span.start));
        // How far the spans so far reach, and how far the writes among them do.
        let (mut any, mut written) = (None, None);
        for (span, is_write) in sorted {
            let (start, end) = (Some((span.block, span.start)), Some((span.block, span.end())));
            ensure!(start >= if is_write { any } else { written }, Internal: "a step would write over one of its own operands");
            (any, written) = (any.max(end), if is_write { end } else { written });
        }
        Ok(Self { spans, reads, withheld: None })
    }

    pub(super) fn withheld(&self) -> Option<usize> {
        self.withheld
    }

    pub(super) fn withholding(self, withheld: Option<usize>) -> Self {
        Self { withheld, ..self }
    }

    /// The same blocks, with the spans that `place` makes from each of these and from its counterpart in `model`.
    pub(super) fn placed_like(&self, model: &Self, place: impl Fn(&Span, &Span) -> Span) -> Result<Self> {
        let mut spans = SmallVec::from_slice(&self.spans);
        for (own, model) in spans.iter_mut().zip(&model.spans) {
            *own = place(own, model);
        }
        Self::checked(spans, self.reads)
    }

    /// The constants whose bytes it reads.
    pub(super) fn constants(&self) -> impl Iterator<Item = usize> {
        self.spans[..self.reads].iter().enumerate().filter_map(|(read, span)| match span.block {
            Block::Constant(index) if self.withheld != Some(read) => Some(index as usize),
            _ => None,
        })
    }

    pub(super) fn written_bytes(&self) -> usize {
        self.spans[self.reads..].iter().map(|span| span.len).sum()
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let meet = |a: &Span, b: &Span| a.block == b.block && a.start < b.end() && b.start < a.end();
        self.spans.iter().any(|a| other.spans.iter().any(|b| meet(a, b)))
    }
}

/// The blocks of one run.
pub(super) struct Memory<'a> {
    writable: SmallVec<[Window<'a>; 8]>,
    inputs: &'a [Tensor],
    constants: &'a [Tensor],
    /// The tensors that are read in place of buffers of the arena, each with where its buffer starts.
    stand_ins: SecondaryMap<BufferId, Option<(&'a Tensor, usize)>>,
}

/// Bytes that a launch reads and, if they may be misaligned, their tensor and their place in it.
pub(super) type Read<'a> = (&'a [u8], Option<(&'a Tensor, usize)>);

impl<'a> Memory<'a> {
    pub(super) fn new(
        writable: SmallVec<[Window<'a>; 8]>,
        inputs: &'a [Tensor],
        constants: &'a [Tensor],
    ) -> Self {
        Self { writable, inputs, constants, stand_ins: SecondaryMap::new() }
    }

    /// From now on, what reads the buffer that a load would fill reads `copy`. Nothing else may write to that buffer.
    pub(super) fn stand_in(&mut self, load: &Operands, copy: &'a Tensor) {
        for span in &load.spans[load.reads..] {
            if let Some(buffer) = span.buffer.expand() {
                self.stand_ins[buffer] = Some((copy, span.start));
            }
        }
    }

    /// Lends each operand once.
    #[inline]
    pub(super) fn open<'s>(
        &'s mut self,
        operands: &'s Operands,
    ) -> (impl Iterator<Item = Read<'s>>, impl Iterator<Item = &'s mut [u8]>) {
        let this = &*self;
        let (reads, writes) = operands.spans.split_at(operands.reads);
        let reads = reads.iter().enumerate().map(move |(read, span)| {
            let (tensor, base) = match span.block {
                Block::Writable(_) => match span.buffer.expand().and_then(|buffer| this.stand_ins[buffer]) {
                    Some(stand_in) => stand_in,
                    // SAFETY: `part` is within a block that `self` borrows. While `self` is lent, the only mutable
                    // references to it are the writes below, which `Operands::checked` found not to overlap this span.
                    None => return (unsafe { this.part(span, false).as_ref() }, None),
                },
                Block::Input(index) => (&this.inputs[index as usize], 0),
                Block::Constant(_) if operands.withheld == Some(read) => return (&[][..], None),
                Block::Constant(index) => (&this.constants[index as usize], 0),
            };
            let start = span.start - base;
            (&tensor.bytes()[start..][..span.len], Some((tensor, start)))
        });
        // SAFETY: `part` is within what `self` borrows mutably of a block, and distinct blocks are distinct
        // borrows. `Operands::checked` found that this span overlaps no other, and the iterator yields it once.
        (reads, writes.iter().map(move |span| unsafe { this.part(span, true).as_mut() }))
    }

    #[inline]
    fn part(&self, span: &Span, is_written: bool) -> NonNull<[u8]> {
        let Block::Writable(index) = span.block else {
            unreachable!("a plan writes to an input or a constant")
        };
        let Window { whole: block, first_writable, .. } = self.writable[index as usize];
        assert!(
            !is_written || span.len == 0 || span.start >= first_writable,
            "a plan writes over the past of a cache"
        );
        assert!(
            span.start <= block.len() && span.len <= block.len() - span.start,
            "a span lies outside its block"
        );
        // SAFETY: the offset is within the block, as just checked.
        NonNull::slice_from_raw_parts(unsafe { block.cast::<u8>().add(span.start) }, span.len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_may_overlap_nothing() {
        let span = |block, start, len| Span { block: Block::Writable(block), start, len, ..Span::empty() };
        let allowed = |reads: &[Span], writes: &[Span]| {
            Operands::new(reads.iter().copied(), writes.iter().copied()).is_ok()
        };
        assert!(allowed(&[span(0, 0, 8), span(0, 4, 8)], &[span(0, 12, 4), span(1, 0, 16), span(0, 2, 0)]));
        assert!(!allowed(&[span(0, 0, 64), span(0, 4, 4)], &[span(0, 32, 4)]));
        assert!(!allowed(&[span(0, 32, 4)], &[span(0, 0, 64)]));
        assert!(!allowed(&[], &[span(0, 0, 8), span(0, 7, 8)]));
    }
}
