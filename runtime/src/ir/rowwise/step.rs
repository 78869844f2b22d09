//! One step of a lowered region, and how it runs on a piece or a chunk.
//!
//! A step's loop is often over in a hundred cycles, so all that can be is worked out beforehand. A step finds its
//! operands in one table of buffers, with a multiplication or two.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use super::reductions::{add_rows, reduce, sum_chunk};
use super::{CHUNK, Cut};
use crate::Result;
use crate::ir::blockwise::{Action, copy_rows, gather};
use crate::ir::{Operator, ReductionKind};
use crate::kernel::{Block, Frame, Pool, Sink, Source};
use crate::tensor::{DataType, Layout, Shape};

/// The tensors that a kernel gets with no allocation.
const FEW: usize = 4;

pub(super) struct Step {
    pub work: Work,
    /// The elements that it goes through in each row.
    pub width: usize,
    pub reads: SmallVec<[Option<Operand>; 3]>,
    pub writes: SmallVec<[Operand; 1]>,
    /// Whether it is long enough to hide the fetching of the next piece.
    pub fetches: bool,
}

pub(super) enum Work {
    Apply(Action),
    /// Applies an op whose second operand is one number for each row, or else one for all.
    ApplySpread {
        op: Operator,
        types: SmallVec<[DataType; 8]>,
        is_per_row: bool,
    },
    /// Copies a matrix with these distances from row to row and from column to column. Zero repeats.
    Spread([isize; 2]),
    /// Copies the elements of a layout, which is the same for every row if it counts from the piece.
    Gather {
        layout: Box<Layout>,
        counts_from_piece: bool,
    },
    Call(Box<Call>),
    Reduce(ReductionKind),
    SumChunk,
    Merge {
        divisor: usize,
    },
    /// Adds to the sums of this number.
    SumRows(usize),
}

pub(super) struct Call {
    pub op: Operator,
    pub types: SmallVec<[DataType; 8]>,
    /// `None` for the one that counts the rows.
    pub dims: Vec<Option<usize>>,
    pub inputs: Vec<Option<Port>>,
    pub sinks: Vec<Option<Port>>,
    pub output_count: usize,
}

pub(super) struct Port {
    pub dtype: DataType,
    /// For a full piece or chunk.
    pub layout: Layout,
    pub cut: Cut,
}

/// Where a value lies in a buffer. The distances are in bytes, and are zero in one that holds only the present part.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Operand {
    pub buffer: usize,
    pub offset: usize,
    /// From row to row, and from column to column.
    pub down: usize,
    pub across: usize,
    pub width: usize,
    pub element_size: usize,
    /// Whether it has one element for each chunk.
    pub is_partial: bool,
}

/// What is being worked on: some rows, or some columns of one.
pub(super) struct Part {
    pub rows: Range<usize>,
    pub columns: Option<Range<usize>>,
}

pub(super) struct Buffer<'a> {
    memory: Memory<'a>,
    /// The bytes of its tensor that lie before it.
    first: usize,
}

enum Memory<'a> {
    Read(&'a [u8]),
    Write(&'a mut [u8]),
}

impl<'a> Buffer<'a> {
    pub(super) fn read(bytes: &'a [u8]) -> Self {
        Self { memory: Memory::Read(bytes), first: 0 }
    }

    pub(super) fn written(bytes: &'a mut [u8], first: usize) -> Self {
        Self { memory: Memory::Write(bytes), first }
    }

    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        match &self.memory {
            Memory::Read(bytes) => bytes,
            Memory::Write(bytes) => bytes,
        }
    }

    #[inline(always)]
    fn take(&mut self) -> &'a mut [u8] {
        match &mut self.memory {
            Memory::Write(bytes) => std::mem::take(bytes),
            Memory::Read(_) => unreachable!("a pass can write every buffer that its steps write"),
        }
    }
}

impl Operand {
    /// Its bytes for a part.
    #[inline(always)]
    fn range(&self, part: &Part, buffers: &[Buffer<'_>]) -> Range<usize> {
        let (column, len) = match &part.columns {
            None => (0, (part.rows.end - part.rows.start) * self.width),
            Some(columns) if self.is_partial => (columns.start / CHUNK, 1),
            Some(columns) => (columns.start, columns.end - columns.start),
        };
        let start =
            self.offset + part.rows.start * self.down + column * self.across - buffers[self.buffer].first;
        start..start + len * self.element_size
    }

    #[inline(always)]
    pub(super) fn read<'a>(&self, part: &Part, buffers: &'a [Buffer<'_>]) -> &'a [u8] {
        &buffers[self.buffer].bytes()[self.range(part, buffers)]
    }
}

impl Step {
    #[inline(always)]
    pub(super) fn run(
        &self,
        part: &Part,
        buffers: &mut [Buffer<'_>],
        sums: &mut [&mut [f64]],
        pool: &Pool,
    ) -> Result<()> {
        match &self.work {
            Work::Call(call) => return call.run(self, part, buffers, pool),
            Work::SumRows(index) => add_rows(cast_slice(self.only().read(part, buffers)), sums[*index]),
            _ => {
                let result = &self.writes[0];
                let range = result.range(part, buffers);
                let whole = buffers[result.buffer].take();
                self.compute(part, buffers, &mut whole[range]);
                buffers[result.buffer].memory = Memory::Write(whole);
            }
        }
        Ok(())
    }

    pub(super) fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.reads.iter().flatten().chain(&self.writes)
    }

    #[inline(always)]
    fn only(&self) -> &Operand {
        self.reads[0].as_ref().expect("this step has one operand")
    }

    #[inline(always)]
    fn compute(&self, part: &Part, buffers: &[Buffer<'_>], result: &mut [u8]) {
        let read = |operand: &Option<Operand>| operand.as_ref().map(|operand| operand.read(part, buffers));
        let only = || self.only().read(part, buffers);
        match &self.work {
            Work::Apply(action) => action.run_on(&self.reads, read, result),
            Work::ApplySpread { op, types, is_per_row } => {
                let from = self.reads[1].as_ref().expect("this step has two operands");
                let (count, repeats) =
                    if *is_per_row { (part.rows.len(), self.width) } else { (1, usize::MAX) };
                let numbers = &buffers[from.buffer].bytes()[from.range(part, buffers).start..]
                    [..count * from.element_size];
                op.run_spread(
                    repeats,
                    Block { types, inputs: &[Some(only()), Some(numbers)], output: result },
                );
            }
            &Work::Spread(strides) => {
                let from = self.only();
                let start = from.range(part, buffers).start;
                copy_rows(
                    result,
                    &buffers[from.buffer].bytes()[start..],
                    0,
                    self.width,
                    strides,
                    from.element_size,
                );
            }
            Work::Gather { layout, counts_from_piece } => {
                let from = self.only();
                let start = from.range(part, buffers).start;
                let row = if *counts_from_piece { 0 } else { part.rows.start };
                let position = row * self.width + part.columns.as_ref().map_or(0, |columns| columns.start);
                gather(result, &buffers[from.buffer].bytes()[start..], layout, position, from.element_size);
            }
            Work::Reduce(kind) => reduce(*kind, cast_slice(only()), self.width, cast_slice_mut(result)),
            Work::SumChunk => cast_slice_mut(result)[0] = sum_chunk(cast_slice(only())),
            Work::Merge { divisor } => {
                let total: f64 = cast_slice::<_, f64>(only()).iter().sum();
                cast_slice_mut(result)[0] = (total / *divisor as f64) as f32;
            }
            Work::Call(_) | Work::SumRows(_) => unreachable!("these have no single result"),
        }
    }
}

impl Port {
    /// The axis whose length depends on the part, and that length, if it is less than in a full one.
    #[inline]
    fn shortened(&self, part: &Part) -> Option<(usize, usize)> {
        let (axis, len) = match (self.cut, &part.columns) {
            (Cut::Rows(axis), _) => (axis, part.rows.len()),
            (Cut::Columns(axis), Some(columns)) => (axis, columns.len()),
            _ => return None,
        };
        (len != self.layout.shape()[axis]).then_some((axis, len))
    }

    fn layout_for(&self, part: &Part) -> Layout {
        let Some((axis, len)) = self.shortened(part) else { return self.layout.clone() };
        let mut shape = Shape::from(self.layout.shape());
        shape[axis] = len;
        Layout::contiguous(&shape)
    }
}

impl Call {
    fn run(&self, step: &Step, part: &Part, buffers: &mut [Buffer<'_>], pool: &Pool) -> Result<()> {
        let mut written = SmallVec::<[_; FEW]>::new();
        for result in &step.writes {
            let range = result.range(part, buffers);
            written.push((buffers[result.buffer].take(), range));
        }
        let outcome = self.call(step, part, buffers, &mut written, pool);
        for (result, (whole, _)) in step.writes.iter().zip(&mut written) {
            buffers[result.buffer].memory = Memory::Write(std::mem::take(whole));
        }
        outcome
    }

    #[inline(always)]
    fn call(
        &self,
        step: &Step,
        part: &Part,
        buffers: &[Buffer<'_>],
        written: &mut [(&mut [u8], Range<usize>)],
        pool: &Pool,
    ) -> Result<()> {
        let mut dims = SmallVec::<[usize; 4]>::new();
        for dim in &self.dims {
            dims.push(dim.unwrap_or(part.rows.len()));
        }
        let ports = || self.inputs.iter().chain(&self.sinks).flatten();
        let mut shortened = SmallVec::<[Layout; FEW]>::new();
        if ports().any(|port| port.shortened(part).is_some()) {
            shortened.extend(ports().map(|port| port.layout_for(part)));
        }

        let mut frame = Frame::new(&self.types, &dims, self.output_count, pool);
        let mut shortened = shortened.iter();
        for (port, operand) in self.inputs.iter().zip(&step.reads) {
            frame.inputs.push(port.as_ref().zip(operand.as_ref()).map(|(port, operand)| {
                let is_shared = port.cut == Cut::Shared;
                let bytes =
                    if is_shared { buffers[operand.buffer].bytes() } else { operand.read(part, buffers) };
                let layout = shortened.next().unwrap_or(&port.layout);
                Source { dtype: port.dtype, layout, bytes, owner: None }
            }));
        }
        let mut written = written.iter_mut().map(|(whole, range)| &mut whole[range.clone()]);
        for port in &self.sinks {
            frame.sinks.push(port.as_ref().and_then(|port| {
                Some(Sink::planned(
                    port.dtype,
                    shortened.next().unwrap_or(&port.layout).shape(),
                    written.next()?,
                ))
            }));
        }
        frame.derived = Some(self.op.derived());
        self.op.run(&mut frame)
    }
}
