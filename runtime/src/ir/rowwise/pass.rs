//! Turns the stages of a pass into one list of steps, and gives their values as few buffers as will do.
//!
//! The table of buffers has the slots, then the inputs, and then the thread's own *locals*. While the steps are being
//! made, each value that needs a local has one to itself.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::lower::{Given, Rowwise, Sums, apply, is_wide, shape, size};
use super::step::{Call, Operand, Port, Step, Work};
use super::{CHUNK, Cut, Home, LINE_BYTES, Length, PIECE, Read, Source, Stage};
use crate::Result;
use crate::ir::Graph;
use crate::ir::blockwise::{Action, Builder, Pending};
use crate::tensor::{DataType, Layout};

/// Over narrower rows than this, one loop on a copy of their numbers beats a loop for each.
const LEAST_SPREAD: usize = 128;

#[derive(Default)]
pub(super) struct Pass {
    /// Steps that write out what is the same for every piece. A task runs them once.
    pub prologue: Vec<Step>,
    pub steps: Vec<Step>,
    pub sweeps: Vec<Sweep>,
    /// If it takes chunks of a long row, the width of that.
    pub chunked: Option<usize>,
    /// The bytes of each local.
    pub locals: Vec<usize>,
    /// The operands whose next part is fetched ahead, and how many steps of a part fetch.
    pub streams: Vec<Operand>,
    pub fetches: usize,
}

/// Steps that follow each other.
pub(super) struct Sweep {
    pub steps: Range<usize>,
    /// If a row is too wide for the level-1 cache, the steps take turns on so many of its columns.
    pub columns: Option<usize>,
}

pub(super) struct PassBuilder<'a> {
    body: &'a Graph,
    inputs: &'a [Given],
    region: &'a mut Rowwise,
    pass: Pass,
    /// For each buffer, the bytes that it needs if it is local.
    needs: Vec<Option<usize>>,
    /// The width of the present stage, and the elements of it that a step takes at once.
    width: usize,
    len: usize,
}

/// A value of a stage of elementwise ops.
enum Value {
    Ready(Operand),
    /// It must be copied before an op can read it.
    Scattered(Work, Operand),
}

impl<'a> PassBuilder<'a> {
    pub(super) fn build(
        pass: &super::Pass,
        body: &'a Graph,
        inputs: &'a [Given],
        region: &'a mut Rowwise,
    ) -> Result<Pass> {
        let mut needs = Vec::new();
        for slot in &region.slots {
            let len = if region.length == Length::Short { region.piece_rows * slot.width } else { CHUNK };
            needs.push((slot.home == Home::Local).then_some(len * slot.element_size));
        }
        needs.resize(needs.len() + inputs.len(), None);
        let chunked = pass.is_chunked.then(|| size(pass.stages[0].width));
        let mut builder =
            Self { body, inputs, region, pass: Pass { chunked, ..Pass::default() }, needs, width: 0, len: 0 };
        for stage in &pass.stages {
            builder.stage(stage)?;
        }
        builder.note_streams();
        builder.share_locals();
        Ok(builder.pass)
    }

    fn stage(&mut self, stage: &Stage) -> Result<()> {
        let width = size(stage.width);
        let is_map = matches!(stage.work, super::Work::Map { .. });
        let is_too_wide = is_map && self.pass.chunked.is_none() && width > PIECE * 3 / 2;
        let columns = is_too_wide.then(|| width.div_ceil(width.div_ceil(PIECE)).next_multiple_of(LINE_BYTES));
        self.width = width;
        self.len = self.pass.chunked.map(|_| CHUNK).or(columns).unwrap_or(self.region.piece_rows * width);

        let first = self.pass.steps.len();
        let work = match &stage.work {
            super::Work::Map { axes, steps, results } => {
                self.map(stage, &shape(axes), steps, results)?;
                None
            }
            super::Work::Call(call) => {
                self.call(stage, call);
                None
            }
            &super::Work::Reduce(kind) => Some(Work::Reduce(kind)),
            super::Work::SumChunk => Some(Work::SumChunk),
            &super::Work::Merge { divisor } => Some(Work::Merge { divisor: size(divisor) }),
            &super::Work::SumRows { output, is_mean } => {
                let divisor = if is_mean { self.region.rows } else { 1 };
                self.region.sums.push(Sums { output, width, divisor });
                Some(Work::SumRows(self.region.sums.len() - 1))
            }
        };
        if let Some(work) = work {
            let read = self.contiguous(&stage.reads[0], width);
            self.push(
                work,
                smallvec![Some(read)],
                stage.writes.iter().map(|&slot| self.slot(slot)).collect(),
            );
        }

        let steps = first..self.pass.steps.len();
        let turns = columns.map_or(1, |columns| width.div_ceil(columns));
        self.pass.fetches +=
            turns * self.pass.steps[steps.clone()].iter().filter(|step| step.fetches).count();
        match self.pass.sweeps.last_mut() {
            Some(last) if last.columns.is_none() && columns.is_none() => last.steps.end = steps.end,
            _ if steps.is_empty() => {}
            _ => self.pass.sweeps.push(Sweep { steps, columns }),
        }
        Ok(())
    }

    fn push(&mut self, work: Work, reads: SmallVec<[Option<Operand>; 3]>, writes: SmallVec<[Operand; 1]>) {
        let weight = if matches!(work, Work::Call(_)) { 2 } else { 1 };
        self.region.work =
            self.region.work.saturating_add((self.region.rows * self.width).saturating_mul(weight));
        let fetches = self.region.is_far && is_wide(self.width, self.region.widest);
        self.pass.steps.push(Step { work, width: self.width, reads, writes, fetches });
    }

    fn slot(&self, index: usize) -> Operand {
        let (slot, is_short) = (&self.region.slots[index], self.region.length == Length::Short);
        // Of a long row, a buffer holds just that one, and a local just a chunk.
        let down = if is_short && slot.home != Home::Local { slot.row_bytes() } else { 0 };
        let across = if is_short || slot.home != Home::Local { slot.element_size } else { 0 };
        let (width, element_size, is_partial) = (slot.width, slot.element_size, slot.is_partial);
        Operand { buffer: index, offset: 0, down, across, width, element_size, is_partial }
    }

    /// A new local for a value of the present stage.
    fn local(&mut self, element_size: usize) -> Operand {
        self.needs.push(Some(self.len * element_size));
        let buffer = self.needs.len() - 1;
        Operand { buffer, offset: 0, down: 0, across: 0, width: self.width, element_size, is_partial: false }
    }

    /// An input that lies under an output is read from that output's slot.
    fn resolve(&self, source: Source) -> Source {
        let Source::Input(input) = source else { return source };
        let Given::Under(output) = self.inputs[input] else { return source };
        let slot = self.region.slots.iter().position(|slot| slot.home == Home::Output(output));
        Source::Slot(slot.expect("an output that is written over an input has a slot"))
    }

    /// A value whose rows of this width follow each other.
    fn contiguous(&self, read: &Read, width: usize) -> Operand {
        match self.resolve(read.source) {
            Source::Slot(slot) => self.slot(slot),
            Source::Input(input) => {
                let (buffer, element_size) =
                    (self.region.slots.len() + input, read.dtype.size().unwrap_or(0));
                let down = width * element_size;
                Operand {
                    buffer,
                    offset: 0,
                    down,
                    across: element_size,
                    width,
                    element_size,
                    is_partial: false,
                }
            }
        }
    }

    /// A value that is broadcast to this shape.
    fn broadcast(&self, read: &Read, shape: &[usize]) -> Result<Value> {
        let (whole, width) = (self.contiguous(read, self.width), self.width);
        let (layout, is_input) = match (self.resolve(read.source), &read.layout) {
            (Source::Slot(_), None) => return Ok(Value::Ready(whole)),
            (Source::Slot(_), Some(layout)) => (layout.broadcast_to(shape)?, false),
            (Source::Input(input), _) => match &self.inputs[input] {
                Given::Apart(_, layout) => (layout.broadcast_to(shape)?, true),
                Given::Under(_) => unreachable!("it would have resolved to a slot"),
            },
        };
        let Some([down, across]) = as_matrix(&layout, width) else {
            let from = Operand { down: if is_input { 0 } else { whole.down }, across: 0, ..whole };
            let layout = Box::new(layout.coalesced());
            return Ok(Value::Scattered(Work::Gather { layout, counts_from_piece: !is_input }, from));
        };
        let bytes = |elements: usize| elements * whole.element_size;
        let from = Operand {
            offset: bytes(layout.offset()),
            down: if is_input { bytes(down) } else { whole.down },
            across: bytes(across),
            width,
            ..whole
        };
        if (across == 1 || width == 1) && (down == width || self.region.piece_rows == 1) {
            return Ok(Value::Ready(from));
        }
        Ok(Value::Scattered(Work::Spread([down as isize, across as isize]), from))
    }

    /// A copy of a value that the prologue makes, if it is the same for every part.
    fn copied_once(&mut self, value: &Value) -> Option<Operand> {
        let &Value::Scattered(Work::Spread(strides @ [0, across]), from) = value else { return None };
        if from.buffer < self.region.slots.len() || (self.len < self.width && across != 0) {
            return None;
        }
        let need = Some(self.len * from.element_size);
        let is_same = |step: &&Step| step.reads[0] == Some(from) && self.needs[step.writes[0].buffer] == need;
        if let Some(earlier) = self.pass.prologue.iter().find(is_same) {
            return Some(earlier.writes[0]);
        }
        // The prologue runs on whole rows, so a chunk has to pass for one.
        let copy = Operand { width: self.width.min(self.len), ..self.local(from.element_size) };
        let (work, reads, writes) = (Work::Spread(strides), smallvec![Some(from)], smallvec![copy]);
        self.pass.prologue.push(Step { work, width: self.width, reads, writes, fetches: false });
        Some(copy)
    }

    /// If an op can take one of its operands with no copy, as a number for each row: that work, the other operand's
    /// number, and where those numbers are.
    fn spread(&self, op: &Pending, values: &[Value]) -> Option<(Work, usize, Operand)> {
        let (Action::Apply(operator, types), &[Some(a), Some(b)]) = (&op.action, &op.operands[..]) else {
            return None;
        };
        let definition = operator.definition();
        if !definition.spreads || types.iter().any(|&dtype| dtype != DataType::F32) {
            return None;
        }
        let orders = [Some((a, b)), definition.commutative.then_some((b, a))];
        orders.into_iter().flatten().find_map(|(first, second)| {
            let Value::Scattered(Work::Spread([down, 0]), from) = values[second.index()] else { return None };
            let is_per_row = down != 0 && self.region.piece_rows > 1;
            let work = Work::ApplySpread { op: operator.clone(), types: types.clone(), is_per_row };
            (!is_per_row || (down == 1 && self.width >= LEAST_SPREAD)).then_some((work, first.index(), from))
        })
    }

    fn map(&mut self, stage: &Stage, shape: &[usize], ops: &[super::Step], results: &[usize]) -> Result<()> {
        let mut builder = Builder::new(shape);
        let mut values = Vec::new();
        let mut numbered = SmallVec::<[_; 16]>::new();
        for read in &stage.reads {
            values.push(self.broadcast(read, shape)?);
            numbered.push(builder.variable(read.dtype));
        }
        for op in ops {
            let operands: SmallVec<[_; 4]> =
                op.operands.iter().map(|operand| Some(numbered[(*operand)?])).collect();
            numbered.push(apply(&mut builder, self.body, op.node, &operands, op.dtype));
        }
        let results: SmallVec<[_; 4]> =
            results.iter().map(|&result| builder.stored(numbered[result]).index()).collect();
        let ops = builder.into_steps();

        // A result goes straight to its slot, unless an op that is still to run reads what lies there.
        let destination = |this: &mut Self,
                           values: &[Value],
                           value: usize,
                           next: usize,
                           element_size: usize| {
            let slot = results.iter().position(|&result| result == value).map(|output| stage.writes[output]);
            let mut unread = ops[next..].iter().flat_map(|op| op.operands.iter().flatten());
            let lies_there = |operand: usize| matches!(values.get(operand), Some(Value::Ready(old)) if Some(old.buffer) == slot);
            match slot.filter(|_| !unread.any(|operand| lies_there(operand.index()))) {
                Some(slot) => this.slot(slot),
                None => this.local(element_size),
            }
        };
        let ready = |this: &mut Self, values: &mut [Value], value: usize, next: usize| {
            let from = match values[value] {
                Value::Ready(operand) => return operand,
                Value::Scattered(_, from) => from,
            };
            if let Some(copy) = this.copied_once(&values[value]) {
                return copy;
            }
            let copy = destination(this, values, value, next, from.element_size);
            if let Value::Scattered(work, _) = std::mem::replace(&mut values[value], Value::Ready(copy)) {
                this.push(work, smallvec![Some(from)], smallvec![copy]);
            }
            copy
        };
        for (index, op) in ops.iter().enumerate() {
            let mut reads = SmallVec::new();
            let work = if let Some((work, first, numbers)) = self.spread(op, &values) {
                reads.extend([Some(ready(self, &mut values, first, index)), Some(numbers)]);
                work
            } else {
                for operand in &op.operands {
                    reads.push(operand.map(|operand| ready(self, &mut values, operand.index(), index)));
                }
                Work::Apply(op.action.clone())
            };
            let result = destination(self, &values, values.len(), index, op.element_size);
            self.push(work, reads, smallvec![result]);
            values.push(Value::Ready(result));
        }
        for (&result, &slot) in results.iter().zip(&stage.writes) {
            let held = ready(self, &mut values, result, ops.len());
            if held.buffer != slot {
                self.push(Work::Apply(Action::Copy), smallvec![Some(held)], smallvec![self.slot(slot)]);
            }
        }
        Ok(())
    }

    fn call(&mut self, stage: &Stage, call: &super::Call) {
        let port = |port: &super::Port| {
            let mut shape = shape(&port.axes);
            match port.cut {
                Cut::Rows(axis) => shape[axis] = self.region.piece_rows,
                Cut::Columns(axis) => shape[axis] = CHUNK,
                Cut::Shared | Cut::None => {}
            }
            Port { dtype: port.dtype, layout: Layout::contiguous(&shape), cut: port.cut }
        };
        let mut inputs = Vec::new();
        let mut reads = SmallVec::new();
        let mut unread = stage.reads.iter();
        for input in &call.inputs {
            let Some((input, read)) = input.as_ref().and_then(|input| Some((input, unread.next()?))) else {
                inputs.push(None);
                reads.push(None);
                continue;
            };
            let mut port = port(input);
            let mut operand = self.contiguous(read, shape(&input.axes).iter().product());
            if let (Cut::Shared, Source::Input(input)) = (port.cut, read.source)
                && let Given::Apart(_, layout) = &self.inputs[input]
            {
                port.layout = layout.clone();
                operand = Operand { down: 0, across: 0, ..operand };
            }
            inputs.push(Some(port));
            reads.push(Some(operand));
        }
        let node = &self.body[call.node];
        let call = Call {
            op: node.op.clone(),
            types: node.signature.as_ref().map(|signature| signature.types.clone()).unwrap_or_default(),
            dims: call.dims.iter().map(|dim| dim.map(size)).collect(),
            inputs,
            sinks: call.sinks.iter().map(|sink| sink.as_ref().map(port)).collect(),
            output_count: call.output_count,
        };
        let writes = stage.writes.iter().map(|&slot| self.slot(slot)).collect();
        self.push(Work::Call(Box::new(call)), reads, writes);
    }

    /// Finds the operands whose next part follows the present one in memory.
    fn note_streams(&mut self) {
        for step in self.pass.steps.iter().filter(|step| step.fetches) {
            let reads = match step.work {
                Work::Spread(_) | Work::Gather { .. } => &[],
                Work::ApplySpread { .. } => &step.reads[..1],
                _ => &step.reads[..],
            };
            for operand in reads.iter().flatten().chain(&step.writes) {
                let moves = match self.pass.chunked {
                    Some(_) => operand.across != 0 && !operand.is_partial,
                    None => operand.down == operand.width * operand.element_size,
                };
                if moves && self.pass.streams.iter().all(|stream| stream.buffer != operand.buffer) {
                    self.pass.streams.push(*operand);
                }
            }
        }
    }

    /// Lets values whose lives do not overlap share a local. The latest to be freed is taken, since it is in cache.
    fn share_locals(&mut self) {
        let Pass { prologue, steps, sweeps, locals, .. } = &mut self.pass;
        let slots = self.region.slots.len();
        let mut lives = vec![None::<Range<usize>>; self.needs.len()];
        for step in &*prologue {
            lives[step.writes[0].buffer] = Some(0..usize::MAX);
        }
        for sweep in &*sweeps {
            for index in sweep.steps.clone() {
                for buffer in steps[index].operands().map(|operand| operand.buffer) {
                    // A slot holds the whole row, which each turn of a sweep has only a part of.
                    let span = if sweep.columns.is_some() && buffer < slots {
                        sweep.steps.clone()
                    } else {
                        index..index + 1
                    };
                    let life = lives[buffer].get_or_insert(span.clone());
                    life.end = life.end.max(span.end);
                }
            }
        }
        let all = lives.into_iter().zip(&self.needs).enumerate();
        let mut by_birth: Vec<_> =
            all.filter_map(|(buffer, (life, &need))| Some((life?, need?, buffer))).collect();
        by_birth.sort_by_key(|(life, ..)| life.start);

        let first = slots + self.inputs.len();
        let mut places: Vec<_> = (0..self.needs.len()).collect();
        let mut ends = Vec::<usize>::new();
        for (life, need, buffer) in by_birth {
            // A few numbers in a large local would keep that from a value that fills it.
            let fits = |&local: &usize| {
                ends[local] <= life.start && need.max(locals[local]) <= 8 * need.min(locals[local])
            };
            let local = (0..ends.len()).filter(fits).max_by_key(|&local| ends[local]).unwrap_or_else(|| {
                ends.push(0);
                locals.push(0);
                ends.len() - 1
            });
            ends[local] = life.end;
            locals[local] = locals[local].max(need);
            places[buffer] = first + local;
        }
        for step in prologue.iter_mut().chain(steps) {
            for operand in step.reads.iter_mut().flatten().chain(&mut step.writes) {
                operand.buffer = places[operand.buffer];
            }
        }
        // The extra line keeps them from lying a multiple of 4 KiB apart, which stalls loads behind stores.
        for bytes in locals {
            *bytes = bytes.next_multiple_of(LINE_BYTES) + LINE_BYTES;
        }
    }
}

/// The distances from row to row and from column to column, if a layout is rows of this width that run forwards.
fn as_matrix(layout: &Layout, width: usize) -> Option<[usize; 2]> {
    let layout = layout.coalesced();
    let strides: SmallVec<[usize; 2]> =
        layout.strides().iter().map(|&stride| stride.try_into().ok()).collect::<Option<_>>()?;
    match (layout.shape(), &strides[..]) {
        ([], _) => Some([0, 0]),
        (_, &[across]) => Some([across * width, across]),
        (&[_, own], &[down, across]) if own == width => Some([down, across]),
        _ => None,
    }
}
