//! Shares out the rows of a region among threads, and takes them through its stages.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use super::lower::{Rowwise, Slot};
use super::pass::Pass;
use super::step::{Buffer, Part, Step};
use super::{CHUNK, Home, LINE_BYTES, Length};
use crate::ir::blockwise::{Lookahead, with_registers};
use crate::kernel::tiles::steps;
use crate::kernel::{Pool, interruptible};
use crate::{Error, Result};

type Slices<'a> = SmallVec<[&'a mut [u8]; 8]>;
type Buffers<'a> = SmallVec<[Buffer<'a>; 32]>;

/// Some rows, and their part of each output.
struct Task<'a> {
    rows: Range<usize>,
    outputs: Slices<'a>,
    sums: SmallVec<[&'a mut [f64]; 2]>,
}

fn take<'a, T>(rest: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    rest.split_off_mut(..len).expect("the memory of a region holds all its parts")
}

/// Runs tasks on threads that each have a state. Whichever fails first, the error of the earliest is returned.
fn try_for_each<S, T>(
    pool: &Pool,
    states: impl Iterator<Item = S> + Send,
    tasks: impl Iterator<Item = T> + Send,
    run: impl Fn(&mut S, T) -> Result<()> + Sync,
) -> Result<()> {
    let failure = Mutex::new(None::<(usize, Error)>);
    pool.for_each_with(states, tasks.enumerate(), |state, (number, task)| {
        if let Err(error) = run(state, task) {
            let mut failure = failure.lock().unwrap_or_else(PoisonError::into_inner);
            if failure.as_ref().is_none_or(|(earlier, _)| number < *earlier) {
                *failure = Some((number, error));
            }
        }
    });
    failure.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), |(_, error)| Err(error))
}

impl Rowwise {
    /// Each input is aligned for its type. `written` has the outputs, and then the scratch if there is any.
    pub(crate) fn run<'a>(
        &self,
        inputs: impl Iterator<Item = &'a [u8]>,
        written: impl Iterator<Item = &'a mut [u8]>,
        pool: &Pool,
    ) -> Result<()> {
        let mut inputs: SmallVec<[&[u8]; 16]> = inputs.collect();
        let mut outputs: Slices<'_> = written.collect();
        let mut scratch = outputs.drain(self.output_row_bytes.len()..).next().unwrap_or_default();
        for shared in &self.shared {
            let result = &mut take(&mut scratch, shared.bytes.next_multiple_of(LINE_BYTES))[..shared.bytes];
            let operands = shared.inputs.iter().map(|&input| inputs[input]);
            let operands: SmallVec<[&[u8]; 3]> = operands.collect();
            shared.program.run(operands.into_iter(), std::iter::once(&mut *result), pool);
            inputs.push(result);
        }
        match self.length {
            Length::Short => self.run_short(&inputs, &mut outputs, scratch, pool),
            Length::Long | Length::Vast => self.run_long(&inputs, &mut outputs, scratch, pool),
        }
    }

    /// Cuts the outputs, and each band's sums, into tasks of so many rows.
    fn tasks<'a>(
        &'a self,
        task_rows: usize,
        outputs: &'a mut [&mut [u8]],
        sums: &'a mut [&mut [u8]],
    ) -> impl Iterator<Item = Task<'a>> + Send {
        let mut outputs: Slices<'a> = outputs.iter_mut().map(|output| &mut **output).collect();
        let mut sums: SmallVec<[&mut [f64]; 2]> = sums.iter_mut().map(|sums| cast_slice_mut(sums)).collect();
        steps(0..self.rows, task_rows).map(move |rows| {
            let outputs = outputs.iter_mut().zip(&self.output_row_bytes);
            let outputs = outputs.map(|(rest, row_bytes)| take(rest, rows.len() * row_bytes)).collect();
            let sums = sums.iter_mut().zip(&self.sums).map(|(rest, sums)| take(rest, sums.width)).collect();
            Task { rows, outputs, sums }
        })
    }

    fn run_short(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        mut scratch: &mut [u8],
        pool: &Pool,
    ) -> Result<()> {
        // The order of a sum over the rows must not depend on the threads.
        let tasks = if self.sums.is_empty() { self.task_count(pool) } else { self.bands };
        let task_rows = self.rows.div_ceil(tasks).next_multiple_of(self.piece_rows);
        let bands = self.rows.div_ceil(task_rows);
        let mut sums = Slices::new();
        for each in &self.sums {
            sums.push(take(&mut scratch, bands * each.width * size_of::<f64>()));
        }
        let tasks = self.tasks(task_rows, outputs, &mut sums);
        try_for_each(pool, std::iter::repeat(()), tasks, |(), task| self.run_pieces(task, inputs, pool))?;

        for (each, sums) in self.sums.iter().zip(sums) {
            let (totals, others) = sums.split_at_mut(each.width * size_of::<f64>());
            let totals: &mut [f64] = cast_slice_mut(totals);
            for band in cast_slice::<_, f64>(others).chunks_exact(each.width) {
                for (total, sum) in totals.iter_mut().zip(band) {
                    *total += sum;
                }
            }
            for (result, total) in cast_slice_mut::<_, f32>(outputs[each.output]).iter_mut().zip(totals) {
                *result = (*total / each.divisor as f64) as f32;
            }
        }
        Ok(())
    }

    /// Each task runs the prologue, so beyond one for each thread they are made larger.
    fn task_count(&self, pool: &Pool) -> usize {
        pool.tasks_for(self.work / 8).next_multiple_of(pool.threads()).min(pool.tasks_for(self.work / 2))
    }

    fn run_pieces(&self, mut task: Task<'_>, inputs: &[&[u8]], pool: &Pool) -> Result<()> {
        for sums in &mut task.sums {
            sums.fill(0.0);
        }
        let Some(pass) = self.passes.first() else { return Ok(()) };
        let slots = self.slots.iter().map(|slot| match slot.home {
            Home::Output(output) => {
                Buffer::written(std::mem::take(&mut task.outputs[output]), task.rows.start * slot.row_bytes())
            }
            _ => Buffer::read(&[]),
        });
        let parts = steps(task.rows.clone(), self.piece_rows).map(|rows| Part { rows, columns: None });
        self.run_parts(pass, parts, slots, inputs, &mut task.sums, pool)
    }

    /// Takes some parts through a pass, on the calling thread.
    #[inline(always)]
    fn run_parts<'a>(
        &self,
        pass: &Pass,
        parts: impl Iterator<Item = Part>,
        slots: impl Iterator<Item = Buffer<'a>>,
        inputs: &[&[u8]],
        sums: &mut [&mut [f64]],
        pool: &Pool,
    ) -> Result<()> {
        with_registers(pass.locals.iter().sum(), |mut memory| {
            let mut buffers = Buffers::new();
            for slot in slots {
                buffers.push(slot);
            }
            buffers.extend(inputs.iter().map(|input| Buffer::read(input)));
            buffers.extend(pass.locals.iter().map(|&bytes| Buffer::written(take(&mut memory, bytes), 0)));
            let mut ahead = Lookahead::default();
            let piece = Part { rows: 0..self.piece_rows, columns: None };
            run_steps(&pass.prologue, &piece, &mut buffers, sums, &mut ahead, pool)?;
            for part in parts {
                pass.run(&part, &mut buffers, sums, &mut ahead, pool)?;
            }
            Ok(())
        })
    }

    fn run_long(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        scratch: &mut [u8],
        pool: &Pool,
    ) -> Result<()> {
        let serial = Pool::serial();
        let shares_rows = self.length == Length::Long && self.rows >= pool.threads();
        let (over_rows, within_row) = if shares_rows { (pool, &serial) } else { (&serial, pool) };
        let set_bytes = self.slots.iter().map(Slot::room).sum();
        let mut rest = scratch;
        let sets = std::iter::from_fn(move || rest.split_off_mut(..set_bytes));
        let task_rows = self.rows.div_ceil(over_rows.tasks_for(self.work));
        try_for_each(over_rows, sets, self.tasks(task_rows, outputs, &mut []), |set, mut task| {
            for row in interruptible(task.rows.clone()) {
                let mut set = &mut **set;
                let mut whole = Slices::new();
                for slot in &self.slots {
                    let len = slot.row_bytes();
                    whole.push(match slot.home {
                        Home::Output(output) => take(&mut task.outputs[output], len),
                        Home::Scratch => &mut take(&mut set, slot.room())[..len],
                        Home::Local => &mut [],
                    });
                }
                for pass in &self.passes {
                    match pass.chunked {
                        Some(width) => self.run_chunked(pass, row, width, &mut whole, inputs, within_row)?,
                        None => self.run_whole(pass, row, &mut whole, inputs, within_row)?,
                    }
                }
            }
            Ok(())
        })
    }

    fn run_whole(
        &self,
        pass: &Pass,
        row: usize,
        whole: &mut [&mut [u8]],
        inputs: &[&[u8]],
        pool: &Pool,
    ) -> Result<()> {
        let slots = whole.iter_mut().map(|bytes| Buffer::written(bytes, 0));
        let part = Part { rows: row..row + 1, columns: None };
        self.run_parts(pass, std::iter::once(part), slots, inputs, &mut [], pool)
    }

    fn run_chunked(
        &self,
        pass: &Pass,
        row: usize,
        width: usize,
        whole: &mut [&mut [u8]],
        inputs: &[&[u8]],
        pool: &Pool,
    ) -> Result<()> {
        // What the pass writes is cut among its tasks. They can all read the rest.
        let mut written = SmallVec::<[Option<&mut [u8]>; 8]>::new();
        let mut read = SmallVec::<[&[u8]; 8]>::new();
        for (index, bytes) in whole.iter_mut().enumerate() {
            if pass.steps.iter().flat_map(|step| &step.writes).any(|result| result.buffer == index) {
                written.push(Some(bytes));
                read.push(&[]);
            } else {
                written.push(None);
                read.push(bytes);
            }
        }
        let task_len = width.div_ceil(pool.tasks_for(width)).next_multiple_of(CHUNK);
        let tasks = steps(0..width, task_len).map(|columns| {
            let parts = written.iter_mut().zip(&self.slots);
            let parts = parts.map(|(rest, slot)| Some(take(rest.as_mut()?, slot.bytes_for(&columns))));
            let parts: SmallVec<[_; 8]> = parts.collect();
            (columns, parts)
        });
        try_for_each(pool, std::iter::repeat(()), tasks, |(), (columns, parts)| {
            let slots = self.slots.iter().zip(parts).zip(&read).map(|((slot, part), whole)| match part {
                Some(part) => Buffer::written(part, slot.bytes_for(&(0..columns.start))),
                None => Buffer::read(whole),
            });
            let chunks = steps(columns.clone(), CHUNK)
                .map(|columns| Part { rows: row..row + 1, columns: Some(columns) });
            self.run_parts(pass, chunks, slots, inputs, &mut [], pool)
        })
    }
}

impl Pass {
    fn run(
        &self,
        part: &Part,
        buffers: &mut [Buffer<'_>],
        sums: &mut [&mut [f64]],
        ahead: &mut Lookahead,
        pool: &Pool,
    ) -> Result<()> {
        if !self.streams.is_empty() {
            ahead.aim_after(self.streams.iter().map(|stream| stream.read(part, buffers)), self.fetches);
        }
        for sweep in &self.sweeps {
            let own = &self.steps[sweep.steps.clone()];
            let Some(len) = sweep.columns else {
                run_steps(own, part, buffers, sums, ahead, pool)?;
                continue;
            };
            for columns in steps(0..own[0].width, len) {
                run_steps(
                    own,
                    &Part { rows: part.rows.clone(), columns: Some(columns) },
                    buffers,
                    sums,
                    ahead,
                    pool,
                )?;
            }
        }
        Ok(())
    }
}

#[inline(never)]
fn run_steps(
    steps: &[Step],
    part: &Part,
    buffers: &mut [Buffer<'_>],
    sums: &mut [&mut [f64]],
    ahead: &mut Lookahead,
    pool: &Pool,
) -> Result<()> {
    for step in steps {
        if step.fetches {
            ahead.advance();
        }
        step.run(part, buffers, sums, pool)?;
    }
    Ok(())
}

impl Slot {
    /// The bytes that it has for some columns, which start at a chunk.
    fn bytes_for(&self, columns: &Range<usize>) -> usize {
        self.element_size * if self.is_partial { columns.len().div_ceil(CHUNK) } else { columns.len() }
    }
}
