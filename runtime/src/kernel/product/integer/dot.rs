//! The innermost product of bytes.
//!
//! A 32-bit lane sums four neighbouring products at each step. The sums are exact until they
//! wrap, except with [`Dot::saturating`], whose weights must be prepared for it.

#![allow(unsafe_code)]

use std::sync::atomic::{Ordering, compiler_fence};

use super::QUAD;
use super::rescale::Columns;
use crate::kernel::product::{TILE_ROWS, WIDEST_PANEL};
use crate::kernel::tiles::{LINE_BYTES, Tile};
use crate::kernel::{Backend, Simd, Vector};

/// A tile of sums, of which a panel's width is used.
#[repr(align(64))]
pub(super) struct Sums(pub [[i32; WIDEST_PANEL]; TILE_ROWS]);

impl Default for Sums {
    fn default() -> Self {
        Self([[0; WIDEST_PANEL]; TILE_ROWS])
    }
}

/// Where a tile goes. Results are rescaled on their way from the registers, and need rows of a panel's width.
pub(super) enum Target<'a> {
    Sums(&'a mut Sums),
    Floats(&'a Columns, Tile<'a, f32>),
    Bytes(&'a Columns, Tile<'a, u8>),
}

/// Which of an instruction set's products is used. They are numbers so that they can be generic parameters.
const QUADS: u8 = 0;
const SMALL_QUADS: u8 = 1;
const PAIRS: u8 = 2;

/// A way to multiply bytes.
#[derive(Clone, Copy)]
pub(super) struct Dot {
    pub(super) width: usize,
    backend: Backend,
    product: u8,
}

/// Memory that is fetched a little at each step, so that weights arrive unnoticed.
pub(super) struct Ahead {
    next: *const u8,
    step: usize,
}

impl Ahead {
    pub(super) fn over(bytes: &[u8], steps: usize) -> Self {
        Self { next: bytes.as_ptr(), step: bytes.len().div_ceil(steps.max(1)).min(LINE_BYTES) }
    }
}

impl Dot {
    pub(super) fn new(backend: Backend) -> Self {
        Self { width: backend.panel_width(), backend, product: if has_dot(backend) { QUADS } else { PAIRS } }
    }

    /// A quicker way, if there is one, that holds the sum of each pair of products in 16 bits.
    pub(super) fn saturating(backend: Backend) -> Option<Self> {
        let is_quicker = !has_dot(backend) && !matches!(backend, Backend::Portable(_));
        is_quicker.then(|| Self { product: SMALL_QUADS, ..Self::new(backend) })
    }

    /// Whether a row of the left operand is its even bytes and then its odd ones, each widened to 16 bits.
    pub(super) fn takes_pairs(self) -> bool {
        self.product == PAIRS
    }

    pub(super) fn row_bytes(self, depth: usize) -> usize {
        depth.next_multiple_of(QUAD).saturating_mul(if self.takes_pairs() { 2 } else { 1 })
    }

    /// Multiplies some rows, which are `stride` bytes apart, by the first columns of a panel of `[step, column]` words.
    pub(super) fn multiply(
        self,
        [rows, cols]: [usize; 2],
        (a, stride): (&[u8], usize),
        panel: &[u8],
        ahead: &mut Ahead,
        target: &mut Target<'_>,
    ) {
        let steps = panel.len() >> (self.width * QUAD).ilog2();
        let needed =
            rows.saturating_sub(1).saturating_mul(stride).saturating_add(self.row_bytes(steps * QUAD));
        assert!(needed <= a.len(), "the rows must cover the product");
        let tile = Operands {
            a: a.as_ptr(),
            stride,
            panel: panel.as_ptr(),
            steps,
            ahead: ahead.next,
            ahead_step: ahead.step,
        };
        ahead.next = ahead.next.wrapping_add(steps * ahead.step);
        // SAFETY: the panel has `steps` rows of the backend's width, and the check covers the rows.
        crate::__select!(self.backend, |simd| unsafe {
            match self.product {
                QUADS => tile.by_width::<_, QUADS>(simd, [rows, cols], target),
                SMALL_QUADS => tile.by_width::<_, SMALL_QUADS>(simd, [rows, cols], target),
                _ => tile.by_width::<_, PAIRS>(simd, [rows, cols], target),
            }
        });
    }
}

fn has_dot(backend: Backend) -> bool {
    fn of(simd: impl Simd) -> bool {
        simd.has_dot()
    }
    crate::__select!(backend, |simd| of(simd))
}

/// One tile's part of each operand.
struct Operands {
    a: *const u8,
    stride: usize,
    panel: *const u8,
    steps: usize,
    ahead: *const u8,
    ahead_step: usize,
}

impl Operands {
    /// # Safety
    /// `a` must hold `rows` rows in the form for the product, and `panel` a row of words for each step.
    unsafe fn by_width<S: Simd, const PRODUCT: u8>(
        &self,
        simd: S,
        [rows, cols]: [usize; 2],
        target: &mut Target<'_>,
    ) {
        // SAFETY: the caller's promise, with no more vectors than a panel has.
        unsafe {
            if const { S::TILE_VECTORS > 2 } && cols > 2 * S::LANES {
                self.by_height::<S, PRODUCT, 4>(simd, rows, target);
            } else {
                self.by_height::<S, PRODUCT, 2>(simd, rows, target);
            }
        }
    }

    /// # Safety
    /// As for [`by_width`](Self::by_width), and a panel must be at least `VECTORS` wide.
    unsafe fn by_height<S: Simd, const PRODUCT: u8, const VECTORS: usize>(
        &self,
        simd: S,
        rows: usize,
        target: &mut Target<'_>,
    ) {
        macro_rules! heights {
            ($($rows:literal)+) => {
                match rows {
                    // SAFETY: the caller's promise.
                    $($rows => simd.enable(#[inline(always)] || unsafe { self.tile::<S, PRODUCT, $rows, VECTORS>(simd, target) }),)+
                    _ => unreachable!("a tile has from 1 to {TILE_ROWS} rows"),
                }
            };
        }
        if const { VECTORS <= S::TILE_VECTORS } {
            heights!(1 2 3 4 5 6);
        }
    }

    /// # Safety
    /// As for [`by_height`](Self::by_height), with `ROWS` rows.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    unsafe fn tile<S: Simd, const PRODUCT: u8, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        target: &mut Target<'_>,
    ) {
        // This takes the test for the instruction out of the loop.
        assert!(PRODUCT != QUADS || simd.has_dot());
        let Self { mut a, stride, mut panel, steps, mut ahead, ahead_step } = *self;
        let mut held = [[simd.splat_int(0); VECTORS]; ROWS];
        for _ in 0..steps {
            simd.prefetch(ahead);
            for half in 0..if PRODUCT == PAIRS { 2 } else { 1 } {
                let mut b = [simd.splat_int(0); VECTORS];
                for j in 0..VECTORS {
                    // SAFETY: the vector is in this step's row of the panel.
                    let words = unsafe { simd.read_quads(panel.add(j * S::LANES * QUAD)) };
                    b[j] = if PRODUCT == PAIRS { simd.widen_pairs(words, half == 1) } else { words };
                }
                for i in 0..ROWS {
                    // SAFETY: each row has a word for each step, or for pairs, two runs of those.
                    let word =
                        unsafe { a.add(i * stride + half * steps * QUAD).cast::<i32>().read_unaligned() };
                    let word = simd.splat_int(word);
                    for j in 0..VECTORS {
                        held[i][j] = match PRODUCT {
                            QUADS => simd.dot_quads(held[i][j], word, b[j]),
                            SMALL_QUADS => simd.dot_small_quads(held[i][j], word, b[j]),
                            _ => simd.dot_pairs(held[i][j], word, b[j]),
                        };
                    }
                    // Keeps the compiler from loading more words than it has registers for.
                    compiler_fence(Ordering::SeqCst);
                }
            }
            a = a.wrapping_add(QUAD);
            panel = panel.wrapping_add(S::TILE_VECTORS * S::LANES * QUAD);
            ahead = ahead.wrapping_add(ahead_step);
        }
        macro_rules! rescale {
            ($columns:ident, $to:ident) => {{
                assert!($to.shape() == [ROWS, VECTORS * S::LANES], "the results must fill their tile");
                unrolled!(j < VECTORS => {
                    let rescaling = $columns.at(simd, j * S::LANES);
                    unrolled!(i < ROWS => {
                        let sums = Vector::<i32, S>::of_ints(simd, held[i][j]);
                        rescaling.store(simd, &mut $to.row(i)[j * S::LANES..][..S::LANES], sums);
                    });
                });
            }};
        }
        match target {
            Target::Sums(sums) => {
                for i in 0..ROWS {
                    for j in 0..VECTORS {
                        simd.store(
                            &mut sums.0[i][j * S::LANES..],
                            Vector::<i32, S>::of_ints(simd, held[i][j]),
                        );
                    }
                }
            }
            _ if VECTORS < S::TILE_VECTORS => unreachable!("results are as wide as a panel"),
            Target::Floats(columns, to) => {
                let mut to = to.reborrow();
                rescale!(columns, to);
            }
            Target::Bytes(columns, to) => {
                let mut to = to.reborrow();
                rescale!(columns, to);
            }
        }
    }
}
