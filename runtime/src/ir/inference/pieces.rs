//! Calls a kernel. One whose axes are independent is called on pieces of its tensors: on several threads, with its
//! epilogue applied to each piece while that is in cache, and not at all if its outputs are empty.
//!
//! A piece is a range of one independent axis, at one position of each independent axis before it.

use std::ops::Range;
use std::sync::Mutex;

use smallvec::SmallVec;

use super::{Coverage, IndependentAxes, Op, OpDefinition, Operator, PortKind};
use crate::kernel::{Frame, Pool, Sink, Source, Tail, Target};
use crate::tensor::{DataType, Layout, Shape};
use crate::{Error, Result, error};

/// The elements of output in a piece that has an epilogue. They stay in the level-2 cache.
const CACHED: usize = 16 * 1024;
/// Operations that take about as long as moving one element.
const FLOPS_PER_ELEMENT: u64 = 8;
/// A long range is cut at multiples of this, which suits vector loops.
const GRAIN: usize = 16;

impl Operator {
    /// Runs a kernel, and its epilogue.
    #[inline]
    pub(crate) fn call<'a>(&'a self, frame: &mut Frame<'a>) -> Result<()> {
        frame.derived = Some(self.derived());
        if self.definition().independent.is_empty() {
            return self.run(frame);
        }
        let outputs = || frame.sinks[..frame.output_count].iter().flatten().filter_map(|output| output.shape);
        if outputs().all(|shape| shape.contains(&0)) {
            return Ok(());
        }
        let inputs = frame.inputs.iter().flatten().map(|input| input.layout.shape());
        let largest = inputs.chain(outputs()).map(element_count).max().unwrap_or(0);
        let flops = self.flops(frame.dims).map_or(0, |flops| (flops / FLOPS_PER_ELEMENT) as usize);
        let tasks = frame.pool.tasks_for(largest.max(flops));
        // Cutting takes longer than a small kernel does.
        let is_whole = self.definition().threaded || (tasks == 1 && self.definition().scratch.is_empty());
        if is_whole && frame.tail.is_none() { self.run(frame) } else { call_in_pieces(&**self, frame, tasks) }
    }
}

fn element_count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &axis| axis.saturating_mul(count))
}

/// An output or a scratch tensor, less its memory.
#[derive(Clone, Copy)]
struct Written<'a> {
    dtype: DataType,
    shape: &'a [usize],
}

/// Memory for each output, or for each scratch tensor.
type Memory<'a> = SmallVec<[&'a mut [u8]; 4]>;

/// The range of each independent axis.
type Piece = SmallVec<[Range<usize>; 4]>;

/// What all the pieces of one call share.
struct Call<'a> {
    op: &'a dyn Op,
    types: &'a [DataType],
    dims: &'a [usize],
    pool: &'a Pool,
    prepared: Option<&'a dyn crate::kernel::Prepared>,
    derived: Option<&'a crate::kernel::Derived>,
    tail: Option<&'a dyn Tail>,
    axes: IndependentAxes,
    inputs: SmallVec<[Option<(Source<'a>, Coverage)>; 4]>,
    outputs: SmallVec<[Option<(Written<'a>, Coverage)>; 2]>,
    scratch: SmallVec<[Written<'a>; 2]>,
}

/// `tasks` is how many the threads would like.
fn call_in_pieces(op: &dyn Op, frame: &mut Frame<'_>, tasks: usize) -> Result<()> {
    let (call, outputs, scratch) = Call::take(op, frame)?;
    let (axis, step) = call.choose_cut(tasks);
    let mut pieces = call.pieces(axis, step, outputs);
    let states = call.scratch_of_threads(scratch);
    // Whichever thread meets its error first, that of the first piece is reported.
    let failure = Mutex::new(None::<(usize, Error)>);
    let run = |scratch: &mut Memory<'_>, (number, (piece, outputs)): (usize, (Piece, Memory<'_>))| {
        if let Err(error) = call.run_piece(&piece, outputs, scratch) {
            let mut failure = failure.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
            if failure.as_ref().is_none_or(|(earlier, _)| number < *earlier) {
                *failure = Some((number, error));
            }
        }
    };
    call.pool.for_each_with(states, pieces.by_ref().enumerate(), run);
    failure
        .into_inner()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
        .map_or(Ok(()), |(_, error)| Err(error))
}

impl<'a> Call<'a> {
    /// Empties a frame. Returns the memory of its outputs and of its scratch too.
    fn take<'f: 'a>(op: &'a dyn Op, frame: &mut Frame<'f>) -> Result<(Self, Memory<'f>, Memory<'f>)> {
        let definition = op.definition();
        let (mut written, mut memory) = (SmallVec::<[Option<Written<'a>>; 4]>::new(), Memory::new());
        for sink in frame.sinks.drain(..) {
            let (tensor, bytes) = match sink {
                Some(Sink { dtype, shape: Some(shape), target: Target::Planned(bytes) }) => {
                    (Some(Written { dtype, shape }), bytes)
                }
                Some(_) => {
                    return Err(
                        error!(Unsupported: "an op with independent axes needs outputs of known shapes"),
                    );
                }
                None => (None, &mut [][..]),
            };
            written.push(tensor);
            memory.push(bytes);
        }
        let scratch_memory = memory.drain(frame.output_count..).collect();
        let scratch: SmallVec<[Written<'a>; 2]> = written.drain(frame.output_count..).flatten().collect();

        let input_shapes: SmallVec<[_; 4]> =
            frame.inputs.iter().map(|input| input.map(|input| input.layout.shape())).collect();
        let output_shapes: SmallVec<[_; 2]> =
            written.iter().map(|output| output.map(|output| output.shape)).collect();
        let axes = IndependentAxes::of(definition, &input_shapes, &output_shapes);
        let input = |(index, input): (usize, &Option<Source<'f>>)| -> Option<(Source<'a>, Coverage)> {
            input.and_then(|input| {
                Some((input, axes.coverage(definition.input(index)?, input.layout.shape())))
            })
        };
        let output = |(index, output): (usize, Option<Written<'a>>)| {
            output.and_then(|output| Some((output, axes.coverage(definition.output(index)?, output.shape))))
        };
        let inputs = frame.inputs.iter().enumerate().map(input).collect();
        let outputs = written.into_iter().enumerate().map(output).collect();
        let Frame { types, dims, pool, prepared, derived, tail, .. } = *frame;
        Ok((
            Self { op, types, dims, pool, prepared, derived, tail, axes, inputs, outputs, scratch },
            memory,
            scratch_memory,
        ))
    }

    fn definition(&self) -> &'static OpDefinition {
        self.op.definition()
    }

    /// How many pieces the threads and the epilogue would like.
    fn wanted_pieces(&self, tasks: usize) -> usize {
        let (mut cut, mut shared) = (0, 0);
        let inputs = self.inputs.iter().flatten().map(|(input, coverage)| (input.layout.shape(), coverage));
        for (shape, coverage) in
            inputs.chain(self.outputs.iter().flatten().map(|(output, coverage)| (output.shape, coverage)))
        {
            let len = element_count(shape);
            let largest = if coverage.iter().all(Range::is_empty) { &mut shared } else { &mut cut };
            *largest = len.max(*largest);
        }
        let mut pieces = tasks;
        // Each piece reads all that is shared, such as a weight, again.
        if shared >= cut {
            pieces = pieces.min(self.pool.threads());
        }
        if let (Some(_), Some(Some((output, _)))) = (self.tail, self.outputs.first()) {
            pieces = pieces.max(element_count(output.shape) / CACHED.max(shared));
        }
        pieces
    }

    /// The axis whose ranges are the pieces, and the length of those. Past the last axis, there is one piece.
    fn choose_cut(&self, tasks: usize) -> (usize, usize) {
        let mut choice = (self.axes.0.len(), 1);
        // A kernel that takes the pool shares out its own work.
        let wanted = if self.definition().threaded { 1 } else { self.wanted_pieces(tasks) };
        let mut positions = 1;
        for (axis, len) in self.axes.0.iter().map(|axis| axis.len).enumerate() {
            if positions >= wanted {
                break;
            }
            if len > 1 && self.can_cut(axis) {
                let step = len.div_ceil(wanted.div_ceil(positions));
                choice = (axis, if step >= 4 * GRAIN { step.next_multiple_of(GRAIN) } else { step });
            }
            positions *= len;
        }
        choice
    }

    /// Whether every tensor can be given to the kernel in pieces that are ranges of `axis`.
    fn can_cut(&self, axis: usize) -> bool {
        let is_cut = |covered: &Range<usize>| !covered.is_empty() && covered.start <= axis;
        // The elements of a piece follow each other if each axis before the last that is cut has one position.
        let stays_contiguous = |shape: &[usize], coverage: &Coverage| {
            let long =
                || coverage.iter().zip(shape).filter(|&(_, &len)| len != 1).map(|(covered, _)| covered);
            let has_one_position = |covered: &&Range<usize>| is_cut(covered) && covered.end <= axis;
            !long().skip_while(has_one_position).skip(1).any(is_cut)
        };
        let definition = self.definition();
        let takes_pieces = |(index, input): (usize, &Option<(Source<'_>, Coverage)>)| {
            let Some((input, coverage)) = input else { return true };
            if self.prepared.is_some() && definition.prepared_from == Some(index) {
                // The state was made from all of it.
                return !coverage
                    .iter()
                    .zip(input.layout.shape())
                    .any(|(covered, &len)| is_cut(covered) && len > 1);
            }
            matches!(definition.input_kind(index), PortKind::Strided | PortKind::Meta)
                || stays_contiguous(input.layout.shape(), coverage)
        };
        self.inputs.iter().enumerate().all(takes_pieces)
            && self
                .outputs
                .iter()
                .flatten()
                .all(|(output, coverage)| stays_contiguous(output.shape, coverage))
    }

    /// Each piece, with its memory. Every output has the axes in one order, so its pieces follow each other.
    fn pieces<'m>(
        &self,
        axis: usize,
        step: usize,
        mut memory: Memory<'m>,
    ) -> impl Iterator<Item = (Piece, Memory<'m>)> + Send {
        let lens: SmallVec<[usize; 4]> = self.axes.0.iter().map(|axis| axis.len).collect();
        let ranges = lens.get(axis).map_or(1, |len| len.div_ceil(step));
        let positions: usize = if axis < lens.len() { lens[..axis].iter().product() } else { 1 };
        let whole: usize = lens.iter().product();
        let unit_bytes: SmallVec<[usize; 4]> =
            memory.iter().map(|bytes| bytes.len() / whole.max(1)).collect();
        (0..positions * ranges).map(move |number| {
            let mut piece: Piece = lens.iter().map(|&len| 0..len).collect();
            if axis < lens.len() {
                let (mut position, start) = (number / ranges, number % ranges * step);
                piece[axis] = start..lens[axis].min(start + step);
                for (range, len) in piece.iter_mut().zip(&lens).take(axis).rev() {
                    *range = position % len..position % len + 1;
                    position /= len;
                }
            }
            let units: usize = piece.iter().map(Range::len).product();
            let take = |(rest, each): (&mut &'m mut [u8], &usize)| {
                rest.split_off_mut(..units * each).unwrap_or_default()
            };
            let memory = memory.iter_mut().zip(&unit_bytes).map(take).collect();
            (piece, memory)
        })
    }

    /// The scratch memory of each thread. A kernel that takes the pool is called once, with it all.
    fn scratch_of_threads<'m>(&self, mut memory: Memory<'m>) -> impl Iterator<Item = Memory<'m>> + Send {
        let threads = match self.scratch.first() {
            _ if self.definition().threaded => 1,
            Some(scratch) => scratch.shape[0],
            None => self.pool.threads(),
        };
        (0..threads).map(move |thread| {
            let share = |rest: &mut &'m mut [u8]| {
                rest.split_off_mut(..rest.len() / (threads - thread)).unwrap_or_default()
            };
            memory.iter_mut().map(share).collect()
        })
    }

    /// The range of an axis of a tensor that a piece has.
    fn range(&self, piece: &Piece, covered: &Range<usize>) -> Range<usize> {
        let (mut start, mut len) = (0, 1);
        for axis in covered.clone() {
            start = start * self.axes.0[axis].len + piece[axis].start;
            len *= piece[axis].len();
        }
        start..start + len
    }

    fn slice(&self, piece: &Piece, whole: &Layout, coverage: &Coverage) -> Result<Layout> {
        let mut layout = whole.clone();
        for (axis, covered) in coverage.iter().enumerate().filter(|(_, covered)| !covered.is_empty()) {
            let range = self.range(piece, covered);
            layout = layout.slice(axis, range.start, range.len(), 1)?;
        }
        Ok(layout)
    }

    /// An input's part of a piece, as its layout within its span, and that span in bytes.
    fn input(&self, piece: &Piece, index: usize) -> Result<Option<(Layout, Range<usize>)>> {
        let Some((input, coverage)) = &self.inputs[index] else { return Ok(None) };
        let layout = self.slice(piece, input.layout, coverage)?;
        let definition = self.definition();
        let is_read =
            matches!(definition.input_kind(index), PortKind::In | PortKind::Strided | PortKind::Known);
        let is_replaced =
            definition.restores && self.prepared.is_some() && definition.prepared_from == Some(index);
        if !is_read || is_replaced || layout.is_empty() {
            return Ok(Some((Layout::contiguous(layout.shape()), 0..0)));
        }
        let (span, size) = (layout.span(), input.dtype.size().unwrap_or(0));
        Ok(Some((layout.shifted(-(span.start as isize)), span.start * size..span.end * size)))
    }

    fn run_piece(&self, piece: &Piece, mut memory: Memory<'_>, scratch: &mut Memory<'_>) -> Result<()> {
        let definition = self.definition();
        let mut dims = SmallVec::<[usize; 6]>::from_slice(self.dims);
        for (dim, name) in dims.iter_mut().zip(definition.dims) {
            let named = self.axes.named(name);
            if !named.is_empty() {
                *dim = self.range(piece, &named).len();
            }
        }
        let inputs = (0..self.inputs.len())
            .map(|index| self.input(piece, index))
            .collect::<Result<SmallVec<[_; 4]>>>()?;
        let mut shapes = SmallVec::<[Shape; 2]>::new();
        let mut first = 0;
        for (index, output) in self.outputs.iter().enumerate() {
            let Some((output, coverage)) = output else {
                shapes.push(Shape::default());
                continue;
            };
            let layout = self.slice(piece, &Layout::contiguous(output.shape), coverage)?;
            if index == 0 {
                first = layout.offset();
            }
            shapes.push(layout.shape().into());
        }
        let tail = self.tail.map(|tail| Shifted { tail, first });

        let mut frame = Frame::new(self.types, &dims, self.outputs.len(), self.pool);
        frame.prepared = self.prepared;
        frame.derived = self.derived;
        frame.tail = tail.as_ref().map(|tail| tail as &dyn Tail);
        for (whole, part) in self.inputs.iter().zip(&inputs) {
            frame.inputs.push(whole.as_ref().zip(part.as_ref()).map(|((whole, _), (layout, span))| Source {
                dtype: whole.dtype,
                layout,
                bytes: &whole.bytes[span.clone()],
                owner: whole.owner.map(|(tensor, start)| (tensor, start + span.start)),
            }));
        }
        for ((output, shape), bytes) in self.outputs.iter().zip(&shapes).zip(&mut memory) {
            frame.sinks.push(output.as_ref().map(|(output, _)| Sink::planned(output.dtype, shape, bytes)));
        }
        for (tensor, bytes) in self.scratch.iter().zip(scratch) {
            let shape = if definition.threaded { tensor.shape } else { &tensor.shape[1..] };
            frame.sinks.push(Some(Sink::planned(tensor.dtype, shape, bytes)));
        }
        self.op.run(&mut frame)?;
        drop(frame);

        if let (Some(tail), false, Some(Some((output, _)))) =
            (&tail, definition.epilogue, self.outputs.first())
        {
            let size = output.dtype.size().unwrap_or(1);
            // Within a parallel loop over pieces, this one runs on its caller.
            self.pool.rows(memory[0], GRAIN * size, |row, bytes| {
                tail.apply(row * GRAIN, 0, &mut std::iter::once(bytes))
            });
        }
        Ok(())
    }
}

/// An epilogue that counts positions from the start of a piece.
struct Shifted<'a> {
    tail: &'a dyn Tail,
    first: usize,
}

impl Tail for Shifted<'_> {
    fn apply(&self, first: usize, stride: usize, rows: &mut dyn Iterator<Item = &mut [u8]>) {
        self.tail.apply(self.first + first, stride, rows);
    }
}
