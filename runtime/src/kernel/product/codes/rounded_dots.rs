//! A few rounded rows times lines of codes, which go from registers into the sums. This is where a decoder spends its time.

#![allow(unsafe_code)]

use std::ops::Range;

use super::dots::{AHEAD, BlockOfWord, SCALES_AHEAD};
use super::rounded::{Parts, add_halves, field_of};
use super::{Codes, Lines, RoundedRows, Shifts};
use crate::kernel::isa::prefetch;
use crate::kernel::product::may_have_dot;
use crate::kernel::simd::Instructions;
use crate::kernel::tiles::{LINE_BYTES, Tile, steps};
use crate::kernel::{MAX_LANES, Simd, Vector};

/// The start of one line of codes, and of its scales and zero points.
#[derive(Clone, Copy, Default)]
struct Line<'a> {
    bytes: &'a [u8],
    scales: &'a [f32],
    zeros: Option<&'a [f32]>,
}

/// What all the lines share.
struct Dots<S: Simd, const BITS: u32, const GROUP: usize> {
    simd: S,
    /// Puts the sums of groups in order.
    order: Vector<i32, S>,
    blocks: BlockOfWord<S>,
    flips: i32,
    zero: Option<f32>,
    parts: Parts,
    plane_len: usize,
    /// The groups of words in a line, and the shift that takes the number of one to that of its block.
    groups: usize,
    shift: u32,
}

impl RoundedRows<'_> {
    pub(super) fn add_dots(&self, first: usize, codes: &Codes<'_>, y: Tile<'_>) {
        macro_rules! by_bits {
            ($simd:ident, $has_dot:literal: $($bits:literal by $group:literal),*) => {
                match (codes.format.packing.bits, self.group) {
                    $(($bits, $group) => $simd.enable(#[inline(always)] || self.add_dots_of::<_, $bits, $group, $has_dot>($simd, first, codes, y)),)*
                    _ => unreachable!("a code has 2, 4 or 8 bits"),
                }
            };
        }
        crate::__select!(self.backend, |simd| if simd.has_dot() {
            by_bits!(simd, true: 2 by 1, 4 by 1, 8 by 1)
        } else {
            by_bits!(simd, false: 2 by 1, 4 by 1, 4 by 4, 8 by 1)
        });
    }

    #[inline(always)]
    fn add_dots_of<S: Simd, const BITS: u32, const GROUP: usize, const HAS_DOT: bool>(
        &self,
        simd: S,
        first: usize,
        codes: &Codes<'_>,
        mut y: Tile<'_>,
    ) {
        // This takes the test for the instruction out of the loop.
        assert!(const { may_have_dot::<S>(HAS_DOT) } && simd.has_dot() == HAS_DOT);
        let groups = codes.shape[1] / (32 / BITS) as usize / GROUP;
        let (shift, stride, fours) = (self.repeats.ilog2(), self.stride(), S::LANES / 4);
        let dots = Dots::<S, BITS, GROUP> {
            simd,
            order: simd.vector(|lane| (lane % fours * 4 + lane / fours) as i32),
            blocks: BlockOfWord::new(simd, shift),
            flips: codes.format.linear.unwrap_or_default().0,
            zero: self.rest_of_zero(codes),
            parts: self.parts(first),
            plane_len: self.shape[1] / self.fields,
            groups,
            shift,
        };
        let (Parts { scales, sums, starts, bytes }, padded) = (dots.parts, groups.next_multiple_of(S::LANES));
        let last_byte = bytes + (8 / BITS as usize - 1) * dots.plane_len + 4 * GROUP * padded;
        assert!(
            last_byte <= 4 * stride && scales.max(sums).max(starts) + padded <= stride,
            "a row must cover its last vector"
        );
        // The last lines may not have whole vectors after them.
        let with_slack = |available: usize, needed: usize, stride: usize| {
            available
                .checked_sub(needed)
                .map_or(0, |spare| spare.checked_div(stride).map_or(usize::MAX, |lines| lines + 1))
        };
        let in_list =
            |list: Lines<'_, f32>| with_slack(list.data.len(), (padded >> shift) + MAX_LANES, list.stride);
        let zeros = if let Shifts::Zeros(zeros) = codes.shifts { Some(zeros) } else { None };
        let unchecked = with_slack(codes.bytes.data.len(), 4 * GROUP * padded, codes.bytes.stride)
            .min(in_list(codes.scales));
        let unchecked = zeros.map_or(unchecked, |zeros| unchecked.min(in_list(zeros))).min(codes.shape[0]);

        codes.prefetch_start();
        // Some lines stay in the cache from one row to the next.
        for lines in steps(0..codes.shape[0], if self.shape[0] == 1 { usize::MAX / 2 } else { 4 }) {
            for (x, y) in self.data.chunks_exact(stride).zip(y.rows()) {
                let paired = lines.start + lines.end.min(unchecked).saturating_sub(lines.start) / 2 * 2;
                // SAFETY: the row was checked above, and so are the lines that the loop does not check itself.
                unsafe {
                    match dots.zero {
                        None => dots.add_lines::<2, false, false>(x, codes, lines.start..paired, y),
                        Some(_) => dots.add_lines::<2, false, true>(x, codes, lines.start..paired, y),
                    }
                    dots.add_lines::<1, true, true>(x, codes, paired..lines.end, y);
                }
            }
        }
    }
}

impl<S: Simd, const BITS: u32, const GROUP: usize> Dots<S, BITS, GROUP> {
    /// Takes `LINES` neighbouring lines at a time, which share the loads of `x` and the cost of the loop.
    ///
    /// # Safety
    /// Each part of `x` must have whole vectors for the groups. So must the lines, unless `CHECKS`, and their lists a
    /// vector from each block on.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    unsafe fn add_lines<const LINES: usize, const CHECKS: bool, const HAS_ZEROS: bool>(
        &self,
        x: &[f32],
        codes: &Codes<'_>,
        numbers: Range<usize>,
        y: &mut [f32],
    ) {
        let (simd, codes, whole) = (self.simd, *codes, self.groups - self.groups % S::LANES);
        for (y, first) in y[numbers.clone()].as_chunks_mut::<LINES>().0.iter_mut().zip(numbers.step_by(LINES))
        {
            let mut lines = [Line::default(); LINES];
            for i in 0..LINES {
                let zeros = match codes.shifts {
                    Shifts::Zeros(zeros) if HAS_ZEROS => Some(zeros.from(first + i)),
                    _ => None,
                };
                lines[i] =
                    Line { bytes: codes.bytes.from(first + i), scales: codes.scales.from(first + i), zeros };
            }
            let (mut totals, mut group) = ([simd.splat(0.0_f32); LINES], 0);
            while group < whole {
                self.prefetch::<LINES>(lines[0], group);
                unrolled!(i < LINES => {
                    // SAFETY: the caller's promise.
                    let (sums, scales) = unsafe { self.vector::<CHECKS, HAS_ZEROS>(x, lines[i], group) };
                    totals[i] = sums.mul_add(scales, totals[i]);
                });
                group += S::LANES;
            }
            if whole < self.groups {
                self.prefetch::<LINES>(lines[0], whole);
                unrolled!(i < LINES => {
                    // SAFETY: the caller's promise.
                    let (sums, scales) = unsafe { self.vector::<CHECKS, HAS_ZEROS>(x, lines[i], whole) };
                    totals[i] += (sums * scales).first(self.groups - whole, simd.splat(0.0));
                });
            }
            for i in 0..LINES {
                y[i] += totals[i].sum();
            }
        }
    }

    /// Asks for as much as one step through the lines reads. It goes through memory in order, which is far quicker than
    /// following each line.
    #[inline(always)]
    fn prefetch<const LINES: usize>(&self, first: Line<'_>, group: usize) {
        let bytes = first.bytes.as_ptr().wrapping_add(LINES * 4 * GROUP * group + AHEAD);
        for line in 0..(LINES * 4 * GROUP * S::LANES).div_ceil(LINE_BYTES) {
            prefetch(bytes.wrapping_add(line * LINE_BYTES));
        }
        let scales = first.scales.as_ptr().wrapping_add(LINES * (group >> self.shift)).cast::<u8>();
        for line in 0..(LINES * GROUP * S::LANES).div_ceil(LINE_BYTES) {
            prefetch(scales.wrapping_add(SCALES_AHEAD + line * LINE_BYTES));
        }
    }

    /// The sums and the scales of a vector of groups.
    ///
    /// # Safety
    /// As for [`add_lines`](Self::add_lines), and the vector must start within the groups.
    #[inline(always)]
    unsafe fn vector<const CHECKS: bool, const HAS_ZEROS: bool>(
        &self,
        x: &[f32],
        line: Line<'_>,
        group: usize,
    ) -> (Vector<f32, S>, Vector<f32, S>) {
        let (simd, parts, block) = (self.simd, self.parts, group >> self.shift);
        let first_byte = 4 * GROUP * group;
        // SAFETY: the caller's promise.
        unsafe {
            let (scales, zeros) = if CHECKS {
                (&line.scales[block..], line.zeros.map(|zeros| &zeros[block..]))
            } else {
                let zeros = line.zeros.map(|zeros| zeros.get_unchecked(block..block + S::LANES));
                (line.scales.get_unchecked(block..block + S::LANES), zeros)
            };
            let own = |list: usize| x.get_unchecked(list + group..list + group + S::LANES);
            let starts = simd.load(own(parts.starts)).to_bits().ints();
            let is_short = BITS < 8 && !simd.has_dot();
            let mut each = [if is_short { simd.splat_int(0) } else { starts }; 4];
            for (vector, sums) in each[..GROUP].iter_mut().enumerate() {
                let at = first_byte + 4 * S::LANES * vector;
                let bytes = if CHECKS {
                    line.bytes.get(at..).unwrap_or_default()
                } else {
                    line.bytes.get_unchecked(at..at + 4 * S::LANES)
                };
                let codes = simd.load_quads(bytes) ^ self.flips;
                for field in 0..8 / BITS {
                    let quads =
                        x.as_ptr().cast::<u8>().add(parts.bytes + field as usize * self.plane_len + at);
                    let (codes, quads) = (field_of::<S, BITS>(codes, field).ints(), simd.read_quads(quads));
                    *sums = if is_short {
                        simd.dot_halves(*sums, codes, quads)
                    } else if BITS < 8 {
                        simd.dot_once(*sums, codes, quads)
                    } else {
                        simd.dot_quads(*sums, codes, quads)
                    };
                }
            }
            let sums = if GROUP == 1 {
                each[0]
            } else {
                Vector::<f32, S>::of_ints(simd, simd.sum_fours(each)).pick(self.order).ints()
            };
            let sums = if is_short { add_halves(simd, starts, sums) } else { sums };
            let mut sums = Vector::<i32, S>::of_ints(simd, sums).cast::<f32>();
            if HAS_ZEROS {
                let mut all = simd.splat(-self.zero.unwrap_or(0.0));
                if let Some(zeros) = zeros {
                    all -= self.blocks.spread(zeros, 0);
                }
                sums = all.mul_add(simd.load(own(parts.sums)), sums);
            }
            (sums, self.blocks.spread(scales, 0) * simd.load(own(parts.scales)))
        }
    }
}
