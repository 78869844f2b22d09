//! A weight in an author's own format, which exists as floats only a block or a panel at a time.

use super::{Matrix, Right};
use crate::kernel::simd::SQUARE;
use crate::kernel::tiles::{LINE, Rect, Tile, steps};
use crate::kernel::{Backend, Simd};

/// The most elements of a row that are decoded before they are turned into a panel.
const WINDOW: usize = 512;
/// Sums that are kept side by side, to hide the latency of each step.
const CHAINS: usize = 4;
/// With more rows on the left, decoding again for each costs more than making panels.
const MOST_VECTORS: usize = 3;

/// A weight of `[n, k]`, with a row for each output, as the [`Right`] operand of a [`Gemm`](super::Gemm).
///
/// `decode(row, block, values)` writes the elements of a row from `BLOCK * block` on. If `k` ends within a block, the
/// rest of it is ignored. With few rows on the left, the values go straight from registers into the sums; with
/// more, they go into panels that stay in the cache. Each is then decoded about once for every 200 rows.
pub struct Decoded<S, F, const BLOCK: usize> {
    simd: S,
    shape: [usize; 2],
    decode: F,
}

impl<S: Simd, F: Fn(usize, usize, &mut [f32; BLOCK]) + Sync, const BLOCK: usize> Decoded<S, F, BLOCK> {
    /// `shape` is `[n, k]`. A block has up to 512 elements, and is quickest as a multiple of 32.
    pub fn new(simd: S, shape: [usize; 2], decode: F) -> Self {
        const { assert!(0 < BLOCK && BLOCK <= WINDOW, "a block must have from 1 to 512 elements") };
        Self { simd, shape, decode }
    }

    /// Decodes the blocks of a row from `first` on.
    #[inline(never)]
    fn decode_blocks(&self, row: usize, first: usize, to: &mut [[f32; BLOCK]]) {
        self.simd.enable(
            #[inline(always)]
            || {
                for (block, values) in (first..).zip(to) {
                    (self.decode)(row, block, values);
                }
            },
        );
    }

    /// The product of `x` and the blocks of a row from `first` on.
    #[inline(always)]
    fn dot_blocks(&self, row: usize, first: usize, x: &[[f32; BLOCK]]) -> f32 {
        let simd = self.simd;
        let mut sums = [simd.splat(0.0_f32); CHAINS];
        let mut values = [0.0; BLOCK];
        for (block, x) in (first..).zip(x) {
            (self.decode)(row, block, &mut values);
            for vector in 0..BLOCK.div_ceil(S::LANES) {
                let (at, sum) = (vector * S::LANES, &mut sums[vector % CHAINS]);
                *sum = simd.load(&values[at..]).mul_add(simd.load(&x[at..]), *sum);
            }
            // A short block leaves chains free for the next.
            if BLOCK <= CHAINS / 2 * S::LANES {
                sums = [sums[2], sums[3], sums[0], sums[1]];
            }
        }
        ((sums[0] + sums[1]) + (sums[2] + sums[3])).sum()
    }

    /// The product of `x` and the elements of a row from `start` on, which lie within one block.
    fn dot_within_block(&self, row: usize, start: usize, x: &[f32]) -> f32 {
        let mut values = [[0.0; BLOCK]];
        self.decode_blocks(row, start / BLOCK, &mut values);
        values[0][start % BLOCK..].iter().zip(x).map(|(value, x)| value * x).sum()
    }
}

impl<S: Simd, F: Fn(usize, usize, &mut [f32; BLOCK]) + Sync, const BLOCK: usize> Right
    for Decoded<S, F, BLOCK>
{
    fn shape(&self) -> [usize; 2] {
        [self.shape[1], self.shape[0]]
    }

    fn pack(&self, backend: Backend, Rect { rows: depth, cols, .. }: Rect, to: &mut [f32]) {
        // The extra line keeps the rows from all falling into the same set of the cache.
        const STRIDE: usize = WINDOW + LINE;
        if depth.is_empty() {
            return;
        }
        let width = backend.panel_width();
        let mut decoded = [[0.0; STRIDE]; SQUARE];
        for (outputs, panel) in steps(cols, width).zip(to.chunks_mut(depth.len() * width)) {
            if outputs.len() < width {
                panel.fill(0.0);
            }
            let mut panel = Tile::new(panel, [depth.len(), outputs.len()], width);
            for group in steps(outputs.clone(), SQUARE) {
                for blocks in steps(depth.start / BLOCK..depth.end.div_ceil(BLOCK), WINDOW / BLOCK) {
                    for (row, to) in group.clone().zip(&mut decoded) {
                        self.decode_blocks(row, blocks.start, &mut to.as_chunks_mut().0[..blocks.len()]);
                    }
                    let wanted = depth.start.max(blocks.start * BLOCK)..depth.end.min(blocks.end * BLOCK);
                    let from = &decoded.as_flattened()[wanted.start - blocks.start * BLOCK..];
                    let rows = wanted.start - depth.start..wanted.end - depth.start;
                    let to = panel.block(rows, group.start - outputs.start..group.end - outputs.start);
                    Matrix::new(from, to.shape(), [1, STRIDE]).copy_to(backend, to);
                }
            }
        }
    }

    fn most_vectors(&self) -> usize {
        MOST_VECTORS
    }

    fn add_product(&self, _: Backend, x: &[f32], Rect { rows: depth, cols, .. }: Rect, y: &mut [f32]) {
        let (head, x) = x.split_at(x.len().min(depth.start.next_multiple_of(BLOCK) - depth.start));
        let (blocks, tail) = x.as_chunks();
        self.simd.enable(
            #[inline(always)]
            || {
                for (row, y) in cols.clone().zip(&mut *y) {
                    *y += self.dot_blocks(row, depth.start.div_ceil(BLOCK), blocks);
                }
            },
        );
        for (start, x) in [(depth.start, head), (depth.end - tail.len(), tail)] {
            if !x.is_empty() {
                for (row, y) in cols.clone().zip(&mut *y) {
                    *y += self.dot_within_block(row, start, x);
                }
            }
        }
    }
}
