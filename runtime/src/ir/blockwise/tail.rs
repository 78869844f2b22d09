//! Runs a blockwise program over the tiles that a kernel hands to its epilogue.

use smallvec::SmallVec;

use super::run::with_registers;
use super::{BLOCK, Blockwise, Lookahead};
use crate::kernel::Tail;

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
        self.program.run_block(
            runs,
            len,
            self.inputs,
            &mut [&mut *staging],
            registers,
            &mut Lookahead::default(),
        );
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
