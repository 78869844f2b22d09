//! A weight in an author's own format, which exists as floats only a block or a panel at a time.

use std::ops::Range;

use super::{Matrix, Right, Upcoming, add_product};
use crate::kernel::tiles::{LINE, Rect, Tile, steps};
use crate::kernel::{Backend, MAX_LANES, Simd};
use crate::tensor::Element;

/// The most elements of a row that are decoded before they are used. A vector's worth of such rows stays in the
/// level-1 cache.
const WINDOW: usize = 256;
/// The extra line keeps the rows from all falling into the same set of the cache.
const STRIDE: usize = WINDOW + LINE;
/// Vectors whose products are summed before they are scaled.
const RUN: usize = 4;
/// With more rows on the left, turning the weight into panels pays.
const MOST_VECTORS: usize = 8;

/// A weight of `[n, k]`, with a row for each output, as the [`Right`] operand of a [`Gemm`](super::Gemm).
///
/// `decode(row, block, values)` writes the elements of a row from `BLOCK * block` on, and returns a scale that they
/// are all multiplied by. If `k` ends within a block, the rest of it is ignored. With one row on the left, the values
/// go straight from registers into the sums; with more, they go into pieces that stay in the cache. Each is decoded
/// about once for every 200 rows. A `move` closure is quicker, and a long one may need `#[inline(always)]`.
pub struct Decoded<'a, S, F, const BLOCK: usize> {
    simd: S,
    shape: [usize; 2],
    decode: F,
    sources: [&'a [u8]; 3],
}

impl<'a, S: Simd, F: Fn(usize, usize, &mut [f32; BLOCK]) -> f32 + Copy + Sync, const BLOCK: usize>
    Decoded<'a, S, F, BLOCK>
{
    /// `shape` is `[n, k]`. A block has up to 256 elements, and is quickest as a multiple of 32.
    pub fn new(simd: S, shape: [usize; 2], decode: F) -> Self {
        const { assert!(0 < BLOCK && BLOCK <= WINDOW, "a block must have from 1 to 256 elements") };
        Self { simd, shape, decode, sources: [&[]; 3] }
    }

    /// Names a tensor that `decode` reads, in which each row has an equal share, so that it is fetched from memory
    /// ahead of time. Up to three count.
    pub fn reading<T: Element>(mut self, tensor: &'a [T]) -> Self {
        self.sources.rotate_right(1);
        self.sources[0] = bytemuck::cast_slice(tensor);
        self
    }

    /// Writes some blocks of a few rows, each to a line of its own.
    #[inline(never)]
    fn store(&self, rows: Range<usize>, blocks: Range<usize>, lines: &mut Lines) {
        let simd = self.simd;
        simd.enable(
            #[inline(always)]
            move || {
                // What a copy of its own has captured can stay in registers.
                let decode = self.decode;
                let mut values = [0.0; BLOCK];
                for (row, line) in rows.zip(&mut lines.0) {
                    for (block, to) in blocks.clone().zip(line.as_chunks_mut::<BLOCK>().0) {
                        let scale = decode(row, block, &mut values);
                        for at in (0..BLOCK.div_ceil(S::LANES)).map(|vector| vector * S::LANES) {
                            simd.store(&mut to[at..], simd.load(&values[at..]) * scale);
                        }
                    }
                }
            },
        );
    }

    /// Adds to each of `y` the product of `x` and the blocks of its row from `first` on.
    fn add_dots(&self, x: &[[f32; BLOCK]], rows: Range<usize>, first: usize, y: &mut [f32]) {
        let simd = self.simd;
        simd.enable(
            #[inline(always)]
            move || {
                let decode = self.decode;
                let mut values = [0.0; BLOCK];
                for (row, y) in rows.zip(y) {
                    let mut sums = [simd.splat(0.0_f32); 2];
                    for (block, x) in (first..).zip(x) {
                        let scale = decode(row, block, &mut values);
                        for start in (0..BLOCK.div_ceil(RUN * S::LANES)).map(|run| run * RUN * S::LANES) {
                            let mut run = simd.load(&values[start..]) * simd.load(&x[start..]);
                            // The compiler unrolls this only if its count is a plain constant.
                            for vector in 1..const { min(RUN, BLOCK.div_ceil(S::LANES)) } {
                                let at = BLOCK.min(start + vector * S::LANES);
                                run = simd.load(&values[at..]).mul_add(simd.load(&x[at..]), run);
                            }
                            // Two sums take turns, to hide the latency of each step.
                            sums = [sums[1], run.mul_add(scale, sums[0])];
                        }
                    }
                    *y += (sums[0] + sums[1]).sum();
                }
            },
        );
    }

    /// Decodes a rectangle of `[depth, outputs]` a piece at a time, and lends `take` each, with its ranges.
    fn for_each_piece(
        &self,
        depth: &Range<usize>,
        outputs: &Range<usize>,
        mut take: impl FnMut(Range<usize>, Range<usize>, Matrix<'_>),
    ) {
        if depth.is_empty() {
            return;
        }
        let mut lines = Lines([[0.0; STRIDE]; MAX_LANES]);
        for group in steps(outputs.clone(), S::LANES) {
            for blocks in steps(depth.start / BLOCK..depth.end.div_ceil(BLOCK), WINDOW / BLOCK) {
                self.store(group.clone(), blocks.clone(), &mut lines);
                let wanted = depth.start.max(blocks.start * BLOCK)..depth.end.min(blocks.end * BLOCK);
                let from = &lines.0.as_flattened()[wanted.start - blocks.start * BLOCK..];
                let piece = Matrix::new(from, [wanted.len(), group.len()], [1, STRIDE]);
                let rows = wanted.start - depth.start..wanted.end - depth.start;
                take(rows, group.start - outputs.start..group.end - outputs.start, piece);
            }
        }
    }
}

const fn min(a: usize, b: usize) -> usize {
    if a < b { a } else { b }
}

#[repr(align(64))]
struct Lines([[f32; STRIDE]; MAX_LANES]);

impl<S: Simd, F: Fn(usize, usize, &mut [f32; BLOCK]) -> f32 + Copy + Sync, const BLOCK: usize> Right
    for Decoded<'_, S, F, BLOCK>
{
    fn shape(&self) -> [usize; 2] {
        [self.shape[1], self.shape[0]]
    }

    fn pack(&self, backend: Backend, Rect { rows: depth, cols, .. }: Rect, to: &mut [f32]) {
        let width = backend.panel_width();
        let panel_len = depth.len() * width;
        if !cols.len().is_multiple_of(width) {
            to[cols.len() / width * panel_len..][..panel_len].fill(0.0);
        }
        self.for_each_piece(&depth, &cols, |rows, cols, piece| {
            let first = cols.start / width * panel_len + rows.start * width + cols.start % width;
            piece.copy_to(backend, Tile::new(&mut to[first..], piece.shape(), width));
        });
    }

    fn upcoming(&self, Rect { rows: depth, cols, .. }: Rect) -> Upcoming<'_> {
        let [n, k] = self.shape.map(|len| len.max(1));
        self.sources.iter().fold(Upcoming::default(), |upcoming, bytes| {
            let share = bytes.len() / n;
            let [start, end] = [depth.start, depth.end].map(|at| at.saturating_mul(share) / k);
            let first = bytes.get(cols.start * share + start..).unwrap_or_default();
            upcoming.and(first, [cols.len(), end - start], share)
        })
    }

    fn grain(&self) -> usize {
        BLOCK
    }

    fn most_vectors(&self) -> usize {
        MOST_VECTORS
    }

    fn add_product(
        &self,
        backend: Backend,
        x: Matrix<'_>,
        Rect { rows: depth, cols, .. }: Rect,
        mut y: Tile<'_>,
    ) {
        let mut done = 0;
        if x.rows() == 1
            && depth.start.is_multiple_of(BLOCK)
            && let Some(x) = x.f32_rows().next()
        {
            let x = x.as_chunks().0;
            self.add_dots(x, cols.clone(), depth.start / BLOCK, y.row(0));
            done = x.len() * BLOCK;
        }
        self.for_each_piece(&(depth.start + done..depth.end), &cols, |rows, cols, piece| {
            for (x, y) in x.f32_rows().zip(y.rows()) {
                add_product(backend, &x[done..][rows.clone()], piece, &mut y[cols.clone()]);
            }
        });
    }
}
