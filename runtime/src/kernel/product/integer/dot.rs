//! The innermost product of bytes.
//!
//! A 32-bit lane sums four neighbouring products at each step. The sums are exact until they wrap.

#![allow(unsafe_code)]

use std::sync::atomic::{Ordering, compiler_fence};

use super::QUAD;
use super::rescale::Columns;
use super::runs::Runs;
use crate::kernel::product::{TILE_ROWS, WIDEST_PANEL, may_have_dot};
use crate::kernel::simd::Instructions;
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

/// Multiplies some rows, which are `stride` bytes apart, by the first columns of a panel of `[step, column]` words.
/// `runs` must have been found for these rows or this panel, or be empty.
pub(super) fn multiply(
    backend: Backend,
    [rows, cols]: [usize; 2],
    (a, stride): (&[u8], usize),
    (panel, runs): (&[u8], Runs<'_>),
    ahead: &mut Ahead,
    target: &mut Target<'_>,
) {
    let steps = panel.len() >> (backend.panel_width() * QUAD).ilog2();
    let needed = rows.saturating_sub(1).saturating_mul(stride).saturating_add(steps * QUAD);
    assert!(needed <= a.len() && runs.sorted() <= steps, "the rows and the panel must cover the product");
    let tile = Operands {
        a: a.as_ptr(),
        stride,
        panel: panel.as_ptr(),
        steps,
        runs,
        ahead: ahead.next,
        ahead_step: ahead.step,
    };
    ahead.next = ahead.next.wrapping_add(steps * ahead.step);
    // SAFETY: the panel has `steps` rows of the backend's width, and the check covers the rows and the runs.
    crate::__select!(backend, |simd| unsafe {
        if simd.has_dot() {
            tile.by_width::<_, true>(simd, [rows, cols], target)
        } else {
            tile.by_width::<_, false>(simd, [rows, cols], target)
        }
    });
}

/// Which of an instruction set's products a step uses. They are numbers so that they can be generic parameters.
const QUADS: u8 = 0;
const SMALL_QUADS: u8 = 1;
const HALVES: u8 = 2;
const PAIRS: u8 = 3;

/// With its top bit flipped, a byte is 128 less as a signed one. Each byte of this is -128.
const TOP_BITS: i32 = 0x8080_8080_u32.cast_signed();

type Held<S, const ROWS: usize, const VECTORS: usize> = [[<S as Instructions>::Ints; VECTORS]; ROWS];

/// One tile's part of each operand.
#[derive(Clone, Copy)]
struct Operands<'a> {
    a: *const u8,
    stride: usize,
    panel: *const u8,
    steps: usize,
    runs: Runs<'a>,
    ahead: *const u8,
    ahead_step: usize,
}

#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
impl Operands<'_> {
    /// # Safety
    /// `a` must hold `rows` rows, and `panel` a row of words, for each step. The runs must have no more steps.
    unsafe fn by_width<S: Simd, const HAS_DOT: bool>(
        &self,
        simd: S,
        [rows, cols]: [usize; 2],
        target: &mut Target<'_>,
    ) {
        // SAFETY: the caller's promise, with no more vectors than a panel has.
        unsafe {
            if const { S::TILE_VECTORS > 2 } && cols > 2 * S::LANES {
                self.by_height::<S, HAS_DOT, 4>(simd, rows, target);
            } else {
                self.by_height::<S, HAS_DOT, 2>(simd, rows, target);
            }
        }
    }

    /// # Safety
    /// As for [`by_width`](Self::by_width), and a panel must be at least `VECTORS` wide.
    unsafe fn by_height<S: Simd, const HAS_DOT: bool, const VECTORS: usize>(
        &self,
        simd: S,
        rows: usize,
        target: &mut Target<'_>,
    ) {
        macro_rules! heights {
            ($($rows:literal)+) => {
                match rows {
                    // SAFETY: the caller's promise.
                    $($rows => simd.enable(#[inline(always)] || unsafe { self.tile::<S, HAS_DOT, $rows, VECTORS>(simd, target) }),)+
                    _ => unreachable!("a tile has from 1 to {TILE_ROWS} rows"),
                }
            };
        }
        if const { VECTORS <= S::TILE_VECTORS && may_have_dot::<S>(HAS_DOT) } {
            heights!(1 2 3 4 5 6);
        }
    }

    /// # Safety
    /// As for [`tile`](Self::tile), and `step` must be one of the steps.
    #[inline(always)]
    unsafe fn add_step<S: Simd, const PRODUCT: u8, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        held: &mut Held<S, ROWS, VECTORS>,
        step: usize,
    ) {
        simd.prefetch(self.ahead);
        self.ahead = self.ahead.wrapping_add(self.ahead_step);
        let a = self.a.wrapping_add(step * QUAD);
        let panel = self.panel.wrapping_add(step * S::TILE_VECTORS * S::LANES * QUAD);
        for half in 0..if PRODUCT == PAIRS { 2 } else { 1 } {
            let mut b = [simd.splat_int(0); VECTORS];
            for j in 0..VECTORS {
                // SAFETY: the vector is in this step's row of the panel.
                let words = unsafe { simd.read_quads(panel.add(j * S::LANES * QUAD)) };
                b[j] = if PRODUCT == PAIRS { simd.widen_pairs(words, half == 1) } else { words };
            }
            for i in 0..ROWS {
                // SAFETY: each row has a word for each step.
                let word = simd.splat(unsafe { a.add(i * self.stride).cast::<i32>().read_unaligned() });
                let word = match PRODUCT {
                    PAIRS => (word >> (8 * half) & 0x00ff_00ff).ints(),
                    QUADS if S::DOT_IS_SIGNED => (word ^ TOP_BITS).ints(),
                    _ => word.ints(),
                };
                for j in 0..VECTORS {
                    held[i][j] = match PRODUCT {
                        QUADS => simd.dot_once(held[i][j], word, b[j]),
                        SMALL_QUADS => simd.dot_small_quads(held[i][j], word, b[j]),
                        HALVES => simd.dot_halves(held[i][j], word, b[j]),
                        _ => simd.dot_pairs(held[i][j], word, b[j]),
                    };
                }
                // Keeps the compiler from loading more words than it has registers for.
                compiler_fence(Ordering::SeqCst);
            }
        }
    }

    /// What each column's sums lack if the rows' bytes are made signed.
    ///
    /// # Safety
    /// As for [`by_height`](Self::by_height).
    #[inline(always)]
    unsafe fn lost_to_signs<S: Simd, const VECTORS: usize>(&self, simd: S) -> [S::Ints; VECTORS] {
        let mut sums = [simd.splat_int(0); VECTORS];
        for step in 0..self.steps {
            for j in 0..VECTORS {
                // SAFETY: the vector is in this step's row of the panel.
                let words = unsafe {
                    simd.read_quads(self.panel.add((step * S::TILE_VECTORS + j) * S::LANES * QUAD))
                };
                sums[j] = simd.dot_once(sums[j], simd.splat_int(TOP_BITS), words);
            }
        }
        for j in 0..VECTORS {
            sums[j] = simd.sub_ints(simd.splat_int(0), sums[j]);
        }
        sums
    }

    /// Adds runs of `LEN` steps, each of which is summed in 16 bits.
    ///
    /// # Safety
    /// As for [`tile`](Self::tile), and unless there are no runs, there must be so many steps.
    #[inline(always)]
    unsafe fn add_runs<S: Simd, const LEN: usize, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        totals: &mut Held<S, ROWS, VECTORS>,
        firsts: &[u16],
    ) {
        for &first in firsts {
            let first = usize::from(first).min(self.steps - LEN);
            let mut halves = [[simd.splat_int(0); VECTORS]; ROWS];
            unrolled!(step < LEN => {
                // SAFETY: the caller's promise, and the run was just kept within the steps.
                unsafe { self.add_step::<S, HALVES, ROWS, VECTORS>(simd, &mut halves, first + step) };
            });
            unrolled!(i < ROWS => {
                unrolled!(j < VECTORS => {
                    totals[i][j] = simd.dot_pairs(totals[i][j], halves[i][j], simd.splat_int(0x0001_0001));
                });
                compiler_fence(Ordering::SeqCst);
            });
        }
    }

    /// # Safety
    /// As for [`by_height`](Self::by_height), with `ROWS` rows.
    #[inline(always)]
    unsafe fn sums<S: Simd, const HAS_DOT: bool, const ROWS: usize, const VECTORS: usize>(
        mut self,
        simd: S,
    ) -> Held<S, ROWS, VECTORS> {
        // This takes the test for the instruction out of the loop.
        assert!(simd.has_dot() == HAS_DOT);
        let Self { steps, runs, .. } = self;
        let mut held = [[simd.splat_int(0); VECTORS]; ROWS];
        // SAFETY: the caller's promise. Each step is kept below their number, which is not zero if a list has one.
        unsafe {
            if HAS_DOT {
                if S::DOT_IS_SIGNED {
                    held = [self.lost_to_signs(simd); ROWS];
                }
                for step in 0..steps {
                    self.add_step::<S, QUADS, ROWS, VECTORS>(simd, &mut held, step);
                }
                return held;
            }
            // The registers are taken by the sums of a run, so these stay in memory.
            let mut totals = held;
            let totals = std::hint::black_box(&mut totals);
            self.add_runs::<S, 4, ROWS, VECTORS>(simd, totals, runs.fours);
            self.add_runs::<S, 2, ROWS, VECTORS>(simd, totals, runs.twos);
            held = *totals;
            for &step in runs.ones {
                self.add_step::<S, SMALL_QUADS, ROWS, VECTORS>(
                    simd,
                    &mut held,
                    usize::from(step).min(steps - 1),
                );
            }
            for index in runs.sorted() - runs.wide.len()..steps {
                let listed = runs.wide.get(runs.sorted().wrapping_sub(index + 1));
                let step = listed.map_or(index, |&step| usize::from(step).min(steps - 1));
                self.add_step::<S, PAIRS, ROWS, VECTORS>(simd, &mut held, step);
            }
        }
        held
    }

    /// # Safety
    /// As for [`by_height`](Self::by_height), with `ROWS` rows.
    #[inline(always)]
    unsafe fn tile<S: Simd, const HAS_DOT: bool, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        target: &mut Target<'_>,
    ) {
        // SAFETY: the caller's promise.
        let held = unsafe { self.sums::<S, HAS_DOT, ROWS, VECTORS>(simd) };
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
