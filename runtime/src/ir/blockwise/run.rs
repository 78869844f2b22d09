//! Runs a blockwise program, over whole tensors or over the tiles that a kernel hands to its epilogue.

use std::cell::Cell;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use smallvec::SmallVec;

use super::gather::{gather, locate, splat};
use super::{Access, Action, BLOCK, Blockwise, MOST_DIRECT, Place, Register, Step};
use crate::kernel::{Block, Pool, Tail, prefetch};
use crate::tensor::{DataType, bf16, f16};

/// Below this many element-steps, waking a thread costs more than it saves.
const PARALLEL_WORK: usize = 32 * 1024;

/// From this many elements on, tensors are unlikely to be in a near cache, and blocks are fetched ahead.
const FAR_LEN: usize = 256 * 1024;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// Lends this thread's registers, which are allocated once.
#[inline]
fn with_registers(bytes: usize, run: impl FnOnce(&mut [u8])) {
    thread_local!(static REGISTERS: Cell<Vec<CacheLine>> = const { Cell::new(Vec::new()) });
    let mut lines = REGISTERS.take();
    if lines.len() * 64 < bytes {
        lines.resize(bytes.div_ceil(64), CacheLine::zeroed());
    }
    run(cast_slice_mut(&mut lines));
    REGISTERS.set(lines);
}

impl Register {
    #[inline]
    fn range(self, len: usize) -> Range<usize> {
        self.offset..self.offset + len * self.element_size
    }
}

type Slices<'a> = SmallVec<[&'a mut [u8]; 4]>;

impl Blockwise {
    /// Each input is aligned for its type.
    #[inline]
    pub(crate) fn run<'a>(
        &self,
        mut inputs: impl Iterator<Item = &'a [u8]>,
        mut outputs: impl Iterator<Item = &'a mut [u8]>,
        pool: &Pool,
    ) {
        // On small tensors, the cost of a node is that of getting to its loop.
        if let ([step], true, 1..PARALLEL_WORK) = (&self.steps[..], self.direct, self.len) {
            let mut operands = [None; MOST_DIRECT];
            for (slot, operand) in operands.iter_mut().zip(&step.operands) {
                *slot = operand.and_then(|_| inputs.next());
            }
            return step.action.run(&operands[..step.operands.len()], outputs.next().unwrap_or_default());
        }
        self.run_divided(&inputs.collect::<SmallVec<[_; 16]>>(), &mut outputs.collect::<Slices<'_>>(), pool);
    }

    fn run_divided(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]], pool: &Pool) {
        if self.len * self.steps.len() < PARALLEL_WORK || pool.threads() == 1 {
            return self.run_range(0..self.len, inputs, outputs);
        }
        let unit = self.period.filter(|&period| period <= BLOCK * 4).unwrap_or(BLOCK);
        let chunk = self.len.div_ceil(pool.threads() * 4).next_multiple_of(unit);
        let chunks = (0..self.len).step_by(chunk).map(|first| {
            let range = first..self.len.min(first + chunk);
            let parts = outputs
                .iter_mut()
                .zip(&self.output_sizes)
                .filter_map(|(rest, size)| rest.split_off_mut(..range.len() * size));
            let parts: Slices<'_> = parts.collect();
            (range, parts)
        });
        pool.for_each(chunks, |(range, mut parts)| self.run_range(range, inputs, &mut parts));
    }

    /// `outputs` hold just the positions in `range`.
    #[inline]
    fn run_range(&self, range: Range<usize>, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) {
        if range.is_empty() {
            return;
        }
        if self.direct {
            let step = &self.steps[0];
            let mut operands = SmallVec::<[_; 4]>::new();
            for operand in &step.operands {
                operands.push(if let Some(Place::Input(input)) = *operand {
                    let size = self.inputs[input].register.element_size;
                    Some(&inputs[input][range.start * size..range.end * size])
                } else {
                    None
                });
            }
            return step.action.run(&operands, outputs[0]);
        }
        with_registers(self.register_bytes, |registers| {
            self.fill_splats(inputs, registers, range.len().min(BLOCK));
            self.run_blocks(range, inputs, outputs, registers);
        });
    }

    fn fill_splats(&self, inputs: &[&[u8]], registers: &mut [u8], len: usize) {
        for (input, bytes) in self.inputs.iter().zip(inputs) {
            if let Access::Splat = input.access {
                splat(&mut registers[input.register.range(len)], &bytes[..input.register.element_size]);
            }
        }
    }

    fn run_blocks(
        &self,
        range: Range<usize>,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        registers: &mut [u8],
    ) {
        let mut first = range.start;
        while first < range.end {
            let room = self.period.map_or(BLOCK, |period| (period - first % period).min(BLOCK));
            let (len, done) = (room.min(range.end - first), first - range.start);
            let mut parts = Slices::new();
            for (output, size) in outputs.iter_mut().zip(&self.output_sizes) {
                parts.push(&mut output[done * size..(done + len) * size]);
            }
            self.run_block(&[(first, len)], len, inputs, &mut parts, registers);
            for &(register, output) in &self.stores {
                parts[output].copy_from_slice(&registers[register.range(len)]);
            }
            first += len;
        }
    }

    /// Runs every step on one block of `len` elements, made of runs that each have a position and a length.
    /// The caller does the stores.
    fn run_block(
        &self,
        runs: &[(usize, usize)],
        len: usize,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        registers: &mut [u8],
    ) {
        let mut in_place = SmallVec::<[Option<&[u8]>; 8]>::new();
        for (input, &bytes) in self.inputs.iter().zip(inputs) {
            in_place.push(load(
                &input.access,
                bytes,
                runs,
                input.register.element_size,
                &mut registers[input.register.range(len)],
            ));
        }
        for (index, Step { action, operands, result }) in self.steps.iter().enumerate() {
            // Only the first step reads memory and only the last writes it, so it would idle during the rest.
            if self.len >= FAR_LEN && runs.len() == 1 {
                let blocks = in_place.iter().flatten().copied().chain(outputs.iter().map(|output| &**output));
                blocks.for_each(|block| fetch_next(block, index, self.steps.len()));
            }
            // Carve the result out of the registers or the outputs, so that the rest can be read.
            let hole = if let Place::Register(register) = result { register.range(len) } else { 0..0 };
            let (below, rest) = registers.split_at_mut(hole.start);
            let (mut target, above) = rest.split_at_mut(hole.len());
            let mut taken: &mut [u8] = &mut [];
            if let Place::Output(output) = *result {
                taken = std::mem::take(&mut outputs[output]);
                target = &mut *taken;
            }
            let register = |register: Register| match register.range(len) {
                range if range.start < hole.start => &below[range],
                range => &above[range.start - hole.end..range.end - hole.end],
            };
            let mut slices = SmallVec::<[_; 4]>::new();
            for operand in operands {
                slices.push(operand.map(|place| match place {
                    Place::Register(held) => register(held),
                    Place::Output(output) => &*outputs[output],
                    Place::Input(input) => match self.inputs[input].access {
                        Access::Output(output) => &*outputs[output],
                        _ => in_place[input].unwrap_or_else(|| register(self.inputs[input].register)),
                    },
                }));
            }
            action.run(&slices, target);
            drop(slices);
            if let Place::Output(output) = *result {
                outputs[output] = taken;
            }
        }
    }
}

/// Prefetches one of `shares` parts of the block that follows this one in memory.
#[inline]
fn fetch_next(block: &[u8], share: usize, shares: usize) {
    let lines = block.len().div_ceil(64 * shares);
    (share * lines..(share + 1) * lines)
        .for_each(|line| prefetch(block.as_ptr_range().end.wrapping_add(line * 64)));
}

/// Returns an input's block if it can be read where it lies; otherwise it is, or is put, in its register.
#[inline]
fn load<'a>(
    access: &Access,
    bytes: &'a [u8],
    runs: &[(usize, usize)],
    size: usize,
    mut register: &mut [u8],
) -> Option<&'a [u8]> {
    let layout = match access {
        Access::Splat | Access::Output(_) => return None,
        Access::Contiguous => None,
        Access::Strided(layout) => Some(&**layout),
    };
    if let [(first, len)] = *runs {
        let (offset, available) = layout.map_or((first, len), |layout| locate(layout, first));
        if available >= len && layout.is_none_or(|layout| layout.strides().last() == Some(&1)) {
            return Some(&bytes[offset * size..(offset + len) * size]);
        }
    }
    for &(first, len) in runs {
        let into = register.split_off_mut(..len * size)?;
        match layout {
            Some(layout) => gather(into, bytes, layout, first, size),
            None => into.copy_from_slice(&bytes[first * size..(first + len) * size]),
        }
    }
    None
}

impl Action {
    #[inline]
    fn run(&self, inputs: &[Option<&[u8]>], output: &mut [u8]) {
        let only = || inputs[0].unwrap_or_default();
        match self {
            Self::Apply(op, types) => op.run_block(Block { types, inputs, output }),
            Self::Widen(DataType::F16) => {
                cast_slice::<_, f16>(only()).convert_to_f32_slice(cast_slice_mut(output))
            }
            Self::Widen(_) => cast_slice::<_, bf16>(only()).convert_to_f32_slice(cast_slice_mut(output)),
            Self::Narrow(DataType::F16) => {
                cast_slice_mut::<_, f16>(output).convert_from_f32_slice(cast_slice(only()))
            }
            Self::Narrow(_) => cast_slice_mut::<_, bf16>(output).convert_from_f32_slice(cast_slice(only())),
            Self::Copy => output.copy_from_slice(only()),
        }
    }
}

/// A program of one output, written over one of its inputs, together with its other inputs.
pub(crate) struct BoundTail<'a> {
    pub program: &'a Blockwise,
    pub inputs: &'a [&'a [u8]],
}

impl BoundTail<'_> {
    /// Runs short rows as one block.
    fn run_gathered(
        &self,
        rows: &mut SmallVec<[&mut [u8]; 64]>,
        runs: &mut SmallVec<[(usize, usize); 64]>,
        staging: &mut [u8],
        registers: &mut [u8],
    ) {
        let len = runs.iter().map(|&(_, len)| len).sum();
        let staging = &mut staging[..len * self.program.output_sizes[0]];
        let mut free = &mut *staging;
        rows.iter().for_each(|row| free.split_off_mut(..row.len()).unwrap_or_default().copy_from_slice(row));
        self.program.run_block(runs, len, self.inputs, &mut [&mut *staging], registers);
        let mut result =
            self.program.stores.first().map_or(&*staging, |(register, _)| &registers[register.range(len)]);
        rows.drain(..).for_each(|row| row.copy_from_slice(result.split_off(..row.len()).unwrap_or_default()));
        runs.clear();
    }
}

impl Tail for BoundTail<'_> {
    fn apply(&self, first: usize, stride: usize, rows: &mut dyn Iterator<Item = &mut [u8]>) {
        let (program, size) = (self.program, self.program.output_sizes[0]);
        with_registers(program.register_bytes + BLOCK * size, |registers| {
            let (registers, staging) = registers.split_at_mut(program.register_bytes);
            program.fill_splats(self.inputs, registers, BLOCK.min(program.len));
            let (mut held, mut runs, mut held_len) =
                (SmallVec::new(), SmallVec::<[(usize, usize); 64]>::new(), 0);
            for (index, row) in rows.enumerate().filter(|(_, row)| !row.is_empty()) {
                let (position, len) = (first + index * stride, row.len() / size);
                assert!(position + len <= program.len, "the epilogue was given positions beyond the output");
                if len >= BLOCK / 4 {
                    program.run_blocks(position..position + len, self.inputs, &mut [row], registers);
                    continue;
                }
                if held_len + len > BLOCK || held.len() == held.inline_size() {
                    self.run_gathered(&mut held, &mut runs, staging, registers);
                    held_len = 0;
                }
                match runs.last_mut() {
                    Some((start, run)) if *start + *run == position => *run += len,
                    _ => runs.push((position, len)),
                }
                held.push(row);
                held_len += len;
            }
            if held_len > 0 {
                self.run_gathered(&mut held, &mut runs, staging, registers);
            }
        });
    }
}
