//! Runs a blockwise program, over whole tensors or over a range of their positions.

use std::cell::Cell;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use super::gather::{gather, locate, splat};
use super::{
    Access, Action, BLOCK, Blockwise, FAR_BYTES, Input, Lookahead, MOST_DIRECT, Place, Register, Step,
};
use crate::kernel::{Backend, Block, MAX_LANES, Number, Pool, Simd, dispatch};
use crate::tensor::{DataType, bf16, f16};

/// Below this many element-steps, waking a thread costs more than it saves.
const PARALLEL_WORK: usize = 32 * 1024;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// Lends this thread's registers, which are allocated once.
#[inline]
pub(in crate::ir) fn with_registers<R>(bytes: usize, run: impl FnOnce(&mut [u8]) -> R) -> R {
    thread_local!(static REGISTERS: Cell<Vec<CacheLine>> = const { Cell::new(Vec::new()) });
    let mut lines = REGISTERS.take();
    if lines.len() * 64 < bytes {
        lines.resize(bytes.div_ceil(64), CacheLine::zeroed());
    }
    let result = run(cast_slice_mut(&mut lines));
    REGISTERS.set(lines);
    result
}

impl Register {
    #[inline]
    pub(super) fn range(self, len: usize) -> Range<usize> {
        self.offset..self.offset + len * self.element_size
    }
}

type Slices<'a> = SmallVec<[&'a mut [u8]; 4]>;

impl Blockwise {
    /// Runs on one block, which is all that the inputs and the outputs hold.
    #[inline]
    pub(super) fn run_once(
        &self,
        len: usize,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        registers: &mut [u8],
    ) {
        self.run_block(&[(0, len)], len, inputs, outputs, registers, &mut Lookahead::default());
        for &(register, output) in &self.stores {
            outputs[output].copy_from_slice(&registers[register.range(len)]);
        }
    }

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
    pub(super) fn run_range(&self, range: Range<usize>, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) {
        if range.is_empty() {
            return;
        }
        if self.direct {
            return self.run_direct(range, inputs, outputs[0]);
        }
        with_registers(self.register_bytes, |registers| {
            self.fill_splats(inputs, registers, range.len().min(BLOCK));
            self.run_blocks(range, inputs, outputs, registers);
        });
    }

    #[inline]
    fn run_direct(&self, range: Range<usize>, inputs: &[&[u8]], output: &mut [u8]) {
        let step = &self.steps[0];
        let mut operands = [None; MOST_DIRECT];
        for (slot, operand) in operands.iter_mut().zip(&step.operands) {
            if let Some(Place::Input(input)) = *operand {
                let size = self.inputs[input].register.element_size;
                *slot = Some(&inputs[input][range.start * size..range.end * size]);
            }
        }
        step.action.run(&operands[..step.operands.len()], output);
    }

    pub(super) fn fill_splats(&self, inputs: &[&[u8]], registers: &mut [u8], len: usize) {
        for (input, bytes) in self.inputs.iter().zip(inputs) {
            if let Access::Splat = input.access {
                splat(&mut registers[input.register.range(len)], &bytes[..input.register.element_size]);
            }
        }
    }

    /// Each block of a large tensor fetches the next.
    pub(super) fn run_blocks(
        &self,
        range: Range<usize>,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        registers: &mut [u8],
    ) {
        let mut ahead = Lookahead::default();
        // A single step keeps the memory busy by itself.
        ahead.follows_blocks = self.steps.len() > 1 && self.len.saturating_mul(size_of::<f32>()) >= FAR_BYTES;
        let mut first = range.start;
        while first < range.end {
            let room = self.period.map_or(BLOCK, |period| (period - first % period).min(BLOCK));
            let (len, done) = (room.min(range.end - first), first - range.start);
            let mut parts = Slices::new();
            for (output, size) in outputs.iter_mut().zip(&self.output_sizes) {
                parts.push(&mut output[done * size..(done + len) * size]);
            }
            self.run_block(&[(first, len)], len, inputs, &mut parts, registers, &mut ahead);
            for &(register, output) in &self.stores {
                parts[output].copy_from_slice(&registers[register.range(len)]);
            }
            first += len;
        }
    }

    /// Runs every step on one block of `len` elements, made of runs that each have a position and a length.
    /// The caller does the stores.
    pub(super) fn run_block(
        &self,
        runs: &[(usize, usize)],
        len: usize,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        registers: &mut [u8],
        ahead: &mut Lookahead,
    ) {
        let mut in_place = SmallVec::<[Option<&[u8]>; 8]>::new();
        for (input, &bytes) in self.inputs.iter().zip(inputs) {
            let register = &mut registers[input.register.range(len)];
            let size = input.register.element_size;
            in_place.push(load(&input.access, bytes, runs, size, register));
        }
        let in_place = &in_place[..];
        if ahead.follows_blocks {
            let blocks = in_place.iter().flatten().copied().chain(outputs.iter().map(|output| &**output));
            ahead.aim_after(blocks, self.steps.len());
        }
        for Step { action, operands, result } in &self.steps {
            ahead.advance();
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
            let read = |operand: &Option<Place>| {
                operand.map(|place| match place {
                    Place::Register(held) => register(held),
                    Place::Output(output) => &*outputs[output],
                    Place::Input(input) => match (in_place[input], &self.inputs[input]) {
                        (Some(bytes), _) => bytes,
                        (_, &Input { access: Access::Output(output), .. }) => &*outputs[output],
                        (_, input) => register(input.register),
                    },
                })
            };
            action.run_on(operands, read, target);
            if let Place::Output(output) = *result {
                outputs[output] = taken;
            }
        }
    }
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
    let may_lie_there = layout.is_none_or(|layout| layout.strides().last() == Some(&1));
    if let (&[(first, len)], true) = (runs, may_lie_there) {
        let (offset, available) = layout.map_or((first, len), |layout| locate(layout, first));
        if available >= len {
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
    /// Runs on what `read` gives for each operand.
    #[inline(always)]
    pub(in crate::ir) fn run_on<'a, T>(
        &self,
        operands: &[T],
        read: impl Fn(&T) -> Option<&'a [u8]>,
        output: &mut [u8],
    ) {
        match operands {
            [a] => self.run(&[read(a)], output),
            [a, b] => self.run(&[read(a), read(b)], output),
            [a, b, c] => self.run(&[read(a), read(b), read(c)], output),
            _ => self.run(&operands.iter().map(read).collect::<SmallVec<[_; 4]>>(), output),
        }
    }

    #[inline(always)]
    fn run(&self, inputs: &[Option<&[u8]>], output: &mut [u8]) {
        let only = || inputs[0].unwrap_or_default();
        match self {
            Self::Apply(op, types) => op.run_block(Block { types, inputs, output }),
            Self::Widen(DataType::F16) => convert::<f16, f32>(only(), output),
            Self::Widen(_) => convert::<bf16, f32>(only(), output),
            Self::Narrow(DataType::F16) => convert::<f32, f16>(only(), output),
            Self::Narrow(_) => convert::<f32, bf16>(only(), output),
            Self::Round(DataType::F16) => round::<f16>(only(), output),
            Self::Round(_) => round::<bf16>(only(), output),
            Self::Copy => output.copy_from_slice(only()),
        }
    }
}

fn convert<From: Number<Acc = f32> + Pod, To: Number<Acc = f32> + Pod>(from: &[u8], to: &mut [u8]) {
    let (from, to): (&[From], &mut [To]) = (cast_slice(from), cast_slice_mut(to));
    dispatch!(Backend::current(), |simd| simd.write(to, [from], |[x]| x));
}

fn round<Half: Number<Acc = f32>>(from: &[u8], to: &mut [u8]) {
    let (from, to): (&[f32], &mut [f32]) = (cast_slice(from), cast_slice_mut(to));
    dispatch!(Backend::current(), |simd| simd.write(
        to,
        [from],
        #[inline(always)]
        |[x]| {
            let halves = &mut [Half::ZERO; MAX_LANES][..simd.lanes()];
            simd.store(halves, x);
            simd.load(halves)
        }
    ));
}
