//! The innermost product, which keeps a tile of sums in registers. Matrix products, convolutions and
//! attention all spend their time here.
//!
//! The left operand is read where it lies, a broadcast element at a time. The right one is in panels.

#![allow(unsafe_code)]

use std::sync::atomic::{Ordering, compiler_fence};

use super::pack::Panels;
use super::{Matrix, Upcoming};
use crate::kernel::simd::{Format, Instructions};
use crate::kernel::tiles::{LINE, LINE_BYTES, Tile};
use crate::kernel::{Backend, Simd, Vector};

/// The most rows in a tile of sums, which is as many as the target's registers hold. Cut rows at multiples of it.
pub const TILE_ROWS: usize = 6;
const UNROLL: usize = 4;
/// The most lines that are asked for between two tiles. More would have to wait their turn.
const BURST: usize = 32;

/// What a product is added to.
#[derive(Clone, Copy)]
pub enum Addend<'a> {
    /// Zero.
    Nothing,
    /// One value for each column.
    Bias(&'a [f32]),
    /// What the output holds already.
    Output,
}

/// `c = alpha * a * b + addend` on the calling thread, for operands that fit the cache.
///
/// # Panics
/// Unless `a` has contiguous rows of `f32`, and the operands cover `c`.
pub fn multiply(backend: Backend, alpha: f32, a: Matrix<'_>, b: Panels<'_>, addend: Addend<'_>, c: Tile<'_>) {
    multiply_within(backend, (alpha, None), a, b, addend, c);
}

/// As [`multiply`], with limits for the results.
pub(super) fn multiply_within(
    backend: Backend,
    (alpha, limits): (f32, Option<[f32; 2]>),
    a: Matrix<'_>,
    b: Panels<'_>,
    addend: Addend<'_>,
    mut c: Tile<'_>,
) {
    let ([rows, cols], depth, width) = (c.shape(), a.cols(), backend.panel_width());
    assert!(
        a.format() == Format::F32 && a.has_contiguous_rows() && a.rows() == rows,
        "the left operand must have a contiguous row of `f32` for each of the output"
    );
    if rows == 0 || cols == 0 {
        return;
    }
    let panels = cols.div_ceil(width);
    let needed = (panels - 1).saturating_mul(b.stride).saturating_add(depth.saturating_mul(width));
    assert!(b.data.len() >= needed, "the panels must cover the product");
    let (addend, addend_stride) = match addend {
        Addend::Nothing => (None, 0),
        Addend::Bias(bias) => (Some(bias[..cols].as_ptr()), 0),
        Addend::Output => (Some(c.as_mut_ptr().cast_const()), c.stride()),
    };

    // Tiles of nearly equal height: a last tile of one or two rows would wait on its own sums.
    let tiles = rows.div_ceil(TILE_ROWS);
    let (short, taller) = (rows / tiles, rows % tiles);
    // Each tile fetches its share of the next panel, so that weights arrive from memory unnoticed.
    let ahead_step = (UNROLL * LINE_BYTES).div_ceil(tiles).min(LINE_BYTES);
    let fetches = depth / UNROLL * (width * size_of::<f32>()).div_ceil(LINE_BYTES);
    let mut upcoming = b.upcoming.map(Upcoming::lines);
    let burst = upcoming.as_ref().map_or(0, |lines| lines.total().div_ceil(panels * tiles).min(BURST));
    for panel in 0..panels {
        let (col, panel_start) = (panel * width, b.data.as_ptr().wrapping_add(panel * b.stride));
        let next = if panel + 1 < panels { panel_start.wrapping_add(b.stride) } else { b.next.as_ptr() };
        for tile in 0..tiles {
            let mut ahead = (next.cast::<u8>().wrapping_add(tile * fetches * ahead_step), ahead_step);
            // Panels that were just packed are in cache, so the tile fetches what is packed next instead. It can
            // follow one run. The rest of its share is asked for at once, which stalls.
            if let Some(lines) = &mut upcoming
                && let Some((start, count)) = lines.next_run(fetches.min(2 * burst))
            {
                ahead = (start, (count * LINE_BYTES).div_ceil(fetches.max(1)));
                let rest = lines.take(burst.saturating_sub(count));
                crate::__select!(backend, |simd| rest.for_each(|line| simd.prefetch(line)));
            }
            let row = tile * short + tile.min(taller);
            let operands = Operands {
                depth,
                cols: width.min(cols - col),
                alpha,
                limits,
                a: a.bytes().as_ptr().cast::<f32>().wrapping_add(row * a.strides()[0]),
                a_stride: a.strides()[0],
                b: panel_start,
                addend: addend.map(|start| start.wrapping_add(row * addend_stride + col)),
                addend_stride,
                c: c.as_mut_ptr().wrapping_add(row * c.stride() + col),
                c_stride: c.stride(),
                ahead: ahead.0,
                ahead_step: ahead.1,
            };
            // SAFETY: the tile is inside `c`, and the checks above cover its part of every operand.
            crate::__select!(backend, |simd| unsafe {
                operands.run(simd, short + usize::from(tile < taller))
            });
        }
    }
}

/// One tile's part of each operand.
struct Operands {
    depth: usize,
    cols: usize,
    alpha: f32,
    limits: Option<[f32; 2]>,
    a: *const f32,
    a_stride: usize,
    b: *const f32,
    addend: Option<*const f32>,
    addend_stride: usize,
    c: *mut f32,
    c_stride: usize,
    ahead: *const u8,
    ahead_step: usize,
}

impl Operands {
    /// # Safety
    /// `a` must hold `rows` by `depth` elements, `b` a panel of that depth, and `c` and the addend
    /// `rows` by `cols`, with at most [`TILE_ROWS`] rows and a panel's width of columns.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, rows: usize) {
        // SAFETY: the caller's promise, with just enough vectors for the columns.
        unsafe {
            match self.cols.div_ceil(S::LANES) {
                1 => self.run_vectors::<S, 1>(simd, rows),
                3 if const { S::TILE_VECTORS > 2 } => self.run_vectors::<S, 3>(simd, rows),
                4 if const { S::TILE_VECTORS > 2 } => self.run_vectors::<S, 4>(simd, rows),
                _ => self.run_vectors::<S, 2>(simd, rows),
            }
        }
    }

    /// # Safety
    /// As for [`run`](Self::run), and the columns must end in the last of the `VECTORS`.
    #[inline(always)]
    unsafe fn run_vectors<S: Simd, const VECTORS: usize>(&self, simd: S, rows: usize) {
        macro_rules! by_height {
            ($($rows:literal)+) => {
                match rows {
                    // SAFETY: the caller's promise.
                    $($rows => simd.enable(#[inline(always)] || unsafe { self.tile::<S, $rows, VECTORS>(simd) }),)+
                    _ => unreachable!("a tile has at most {TILE_ROWS} rows"),
                }
            };
        }
        by_height!(1 2 3 4 5 6);
    }

    /// # Safety
    /// As for [`run_vectors`](Self::run_vectors), with `ROWS` rows.
    #[inline(always)]
    unsafe fn tile<S: Simd, const ROWS: usize, const VECTORS: usize>(&self, simd: S) {
        let width = S::LANES * S::TILE_VECTORS;
        let mut sums = [[simd.splat_float(0.0); VECTORS]; ROWS];
        let (mut a, mut b, mut ahead) = (self.a, self.b, self.ahead);
        for i in 0..ROWS {
            for j in (0..VECTORS * S::LANES).step_by(LINE) {
                simd.prefetch(self.c.wrapping_add(i * self.c_stride + j).cast());
            }
        }
        // SAFETY: `a` and `b` take `depth` steps in all, and only `cols` columns are read from the
        // addend or written.
        unsafe {
            for _ in 0..self.depth / UNROLL {
                for k in 0..UNROLL {
                    if k * LINE_BYTES < width * size_of::<f32>() {
                        simd.prefetch(ahead);
                        ahead = ahead.wrapping_add(self.ahead_step);
                    }
                    step(simd, &mut sums, a.add(k), self.a_stride, b.add(k * width));
                }
                (a, b) = (a.add(UNROLL), b.add(UNROLL * width));
            }
            for k in 0..self.depth % UNROLL {
                step(simd, &mut sums, a.add(k), self.a_stride, b.add(k * width));
            }

            if self.cols == VECTORS * S::LANES {
                self.store(simd, &sums, S::LANES);
            } else {
                self.store(simd, &sums, self.cols % S::LANES);
            }
        }
    }

    /// # Safety
    /// As for [`tile`](Self::tile), and the last vector must have `last` columns.
    #[inline(always)]
    unsafe fn store<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        sums: &[[S::Floats; VECTORS]; ROWS],
        last: usize,
    ) {
        let Self { addend, addend_stride, c, c_stride, limits, .. } = *self;
        let alpha = simd.splat(self.alpha);
        unrolled!(i < ROWS => {
            unrolled!(j < VECTORS => {
                let (col, len) = (j * S::LANES, if j + 1 < VECTORS { S::LANES } else { last });
                // SAFETY: both runs are inside the tile, and the one is read before the other exists.
                unsafe {
                    let addend = match addend {
                        Some(start) => {
                            simd.load(std::slice::from_raw_parts(start.add(i * addend_stride + col), len))
                        }
                        None => simd.splat(0.0),
                    };
                    let run = std::slice::from_raw_parts_mut(c.add(i * c_stride + col), len);
                    let results = Vector::of_floats(simd, sums[i][j]).mul_add(alpha, addend);
                    simd.store(run, results.within(limits));
                }
            });
        });
    }
}

/// Adds the outer product of a column of `a` and a row of `b`.
///
/// # Safety
/// `ROWS` elements `a_stride` apart, and `VECTORS` vectors at `b`, must be readable.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn step<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    sums: &mut [[S::Floats; VECTORS]; ROWS],
    a: *const f32,
    a_stride: usize,
    b: *const f32,
) {
    let mut row = [simd.splat_float(0.0); VECTORS];
    for j in 0..VECTORS {
        // SAFETY: the caller's promise.
        row[j] = unsafe { simd.read_floats(Format::F32, b.add(j * S::LANES).cast()) };
    }
    for i in 0..ROWS {
        // SAFETY: the caller's promise.
        let factor = simd.splat_float(unsafe { a.add(i * a_stride).read_unaligned() });
        for j in 0..VECTORS {
            sums[i][j] = simd.mul_add_floats(factor, row[j], sums[i][j]);
        }
    }
    // Left free to mix the loads of several steps, the compiler runs out of registers for the sums.
    compiler_fence(Ordering::SeqCst);
}
