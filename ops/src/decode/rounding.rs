//! Activations that a model asks to have rounded to bytes, so that its product with codes can be in integers.

use opweave::kernel::product::{Matrix, RoundedRows, WIDEST_PANEL};
use opweave::kernel::tiles::{Cpu, LINE, Parts, Rect, Tiling};
use opweave::prelude::*;

use super::boxes::axes_in;
use super::pieces::{Area, Cutting, Piece};
use super::program::{Outcome, Program};
use super::weight::Weight;
use crate::OPWEAVE;
use crate::sampling::samples;

/// Rounds each block of the last axis to the nearest multiples of its greatest magnitude over 127. A block with NaN or
/// infinity becomes NaN. Its gradient is that of leaving `x` as it is.
#[op(domain = OPWEAVE, private, independent(rows), infer = check_blocks, grad = pass_through, samples = round_samples)]
pub(crate) fn round_blocks(#[shape(..rows, d)] mut x: InOut<f32>, #[attr] block: usize, simd: impl Simd) {
    for block in x.chunks_exact_mut(block) {
        let largest = simd.fold(block, 0.0, |x| x.abs(), |a, b| a.maximum(b));
        let factor = Some(127.0 / largest).filter(|factor| factor.is_finite()).unwrap_or(0.0);
        let scale = if largest.is_finite() { largest / 127.0 } else { f32::NAN };
        simd.update(block, |x| (x * factor).round_ties_even() * scale);
    }
}

fn check_blocks(op: &RoundBlocks, infer: &mut Infer) -> Result<()> {
    let len = infer.shape("x")?.last().copied().unwrap_or(1);
    ensure!(op.block > 0 && len.is_multiple_of(op.block), Shape: "a row of {len} has no whole number of blocks of {}", op.block);
    Ok(())
}

fn pass_through(_: &RoundBlocks, _: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("x", node.gradient("x")?)
}

samples! {
    // Steps are flat, so no difference could confirm a gradient. With no elements, none is taken.
    round_samples: RoundBlocks { block: 4 } => random([0, 8]);
}

impl Program {
    /// The block, if the weight is codes with a scale for each block of a line, which can be multiplied in integers.
    pub(super) fn integer_block(&self, shape: &[usize], line_axes: usize) -> Option<usize> {
        let Outcome::Codes(slots) = &self.result else { return None };
        let own = |slot: usize| self.slots[slot].axes;
        let varying = (own(slots.scales) | slots.shifts.map_or(0, own)) & axes_in(line_axes..self.rank);
        let first_within = (u32::BITS - varying.leading_zeros()) as usize;
        let block = shape[first_within.max(line_axes)..].iter().product();
        let is_along_lines = slots.fields & axes_in(0..line_axes) == 0;
        (is_along_lines && slots.format.takes_rounded(block) && !(slots.adds && slots.shifts.is_some()))
            .then_some(block)
    }
}

/// `y = epilogue(alpha * rounded(x) * weightᵀ + bias)`.
pub(super) struct RoundedProduct<'a> {
    pub x: Matrix<'a>,
    pub weight: &'a Weight<'a>,
    pub alpha: f32,
    pub bias: Option<&'a [f32]>,
    pub epilogue: Epilogue<'a, f32>,
}

impl RoundedProduct<'_> {
    pub(super) fn run(&self, cpu: Cpu<'_>, y: &mut [f32], scratch: &mut [f32]) {
        /// The rows of a task, which share each panel of codes.
        const MOST_ROWS: usize = 264;
        const TASKS_PER_THREAD: usize = 2;
        let (weight, program) = (self.weight, self.weight.program);
        let (Outcome::Codes(slots), Some(block)) =
            (&program.result, program.integer_block(&weight.shape, weight.line_axes))
        else {
            unreachable!("inference has checked the weight")
        };
        let ([m, k], n) = (self.x.shape(), y.len() / self.x.rows());
        let cpu = cpu.for_work(&[m, n, k]);
        // A few rows need no panels, so their shares can be more nearly equal.
        let cols = if m < 8 {
            let tasks = if cpu.pool.threads() == 1 { 1 } else { cpu.pool.threads() * TASKS_PER_THREAD };
            Parts::new(n, LINE, n.div_ceil(tasks).next_multiple_of(LINE).min(4096))
        } else {
            Parts::new(n, WIDEST_PANEL, 2 * WIDEST_PANEL)
        };
        let rounded = RoundedRows::new(cpu, self.x, &slots.format, block, scratch);
        let tiling = Tiling::new(Parts::new(m, 1, MOST_ROWS), cols);
        tiling.for_each_tile(cpu.pool, y, |Rect { rows, cols, .. }, mut tile| {
            tile.rows().for_each(|row| row.fill(0.0));
            let (area, x) = (Area { lines: cols.clone(), positions: 0..k }, rounded.rows(rows.clone()));
            weight.for_each_piece(
                &area,
                Cutting { least_positions: block, ..Cutting::by_lines(WIDEST_PANEL) },
                |held, piece| {
                    let (common, Piece::Codes(codes)) = (held.overlap(&area), piece) else { return };
                    let y = tile.block(0..rows.len(), common.within(&area).lines);
                    x.add_product(held.positions.start, &codes.lines(common.within(held).lines), y);
                },
            );
            if self.alpha != 1.0 || self.bias.is_some() {
                for row in tile.rows() {
                    row.iter_mut().for_each(|y| *y *= self.alpha);
                    let bias = self.bias.map_or(&[][..], |bias| &bias[cols.clone()]);
                    row.iter_mut().zip(bias).for_each(|(y, bias)| *y += bias);
                }
            }
            tile.finish(self.epilogue);
        });
    }
}
