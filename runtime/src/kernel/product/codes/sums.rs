//! A few rows of floats times codes that have a line for each step of the inner axis, and a scale for each position.
//!
//! The levels of some lines are summed in registers, a field at a time, and only then put in order and scaled.

use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use super::dots::MOST_PRODUCT;
use super::levels::{FLOATS, LINEAR, LOOKED_UP, Levels, PICKED};
use super::{Codes, Shifts};
use crate::kernel::product::{Matrix, add_product};
use crate::kernel::simd::Instructions;
use crate::kernel::tiles::{LINE_BYTES, Tile, steps};
use crate::kernel::{Backend, MAX_LANES, Simd, Vector};

/// The lines that are read side by side, and the vectors of sums that they are added to.
const STREAMS: usize = 16;
const SUMS: usize = 8;

impl Codes<'_> {
    /// Adds to `y` the product of `x`, which has a column for each line, and this matrix. It returns false, and does
    /// nothing, if it is quicker to [`decode`](Self::decode) the lines, or if `x` holds numbers that only that is right for.
    ///
    /// # Panics
    /// Unless `x` has [`f32_rows`](Matrix::f32_rows), and `y` has as many rows and a column for each position.
    pub fn add_lines(&self, backend: Backend, x: Matrix<'_>, mut y: Tile<'_>) -> bool {
        assert!(
            x.cols() == self.shape[0] && y.shape() == [x.rows(), self.shape[1]],
            "the operands must agree"
        );
        let format = self.format;
        let shifts_vary =
            matches!(self.shifts, Shifts::Zeros(list) | Shifts::Offsets(list) if list.stride > 0);
        let is_small = |x: &f32| x.abs() * (format.largest + 256.0) < MOST_PRODUCT / STREAMS as f32;
        if self.block > 1
            || self.scales.stride > 0
            || shifts_vary
            || format.packing.run > 1
            || !x.f32_rows().flatten().all(is_small)
        {
            return false;
        }
        // Every part has the same format, so either all are taken or the first is refused.
        self.searched_parts(STREAMS).all(|lines| {
            self.lines(lines.clone()).add_part(backend, x.block(0..x.rows(), lines), y.reborrow())
        })
    }

    fn add_part(&self, backend: Backend, x: Matrix<'_>, y: Tile<'_>) -> bool {
        let format = self.format;
        let are_floats = self.are_floats(0..self.shape[0], 0..self.shape[1]);
        macro_rules! with {
            ($simd:ident, $levels:ident, [$($fields:literal)*]) => {
                match format.packing.fields() {
                    $($fields => $simd.enable(#[inline(always)] || self.sum_lines::<_, $fields, $levels>($simd, x, y)),)*
                    _ => return false,
                }
            };
        }
        crate::__select!(backend, |simd| match (format.count <= simd.lanes(), format.linear) {
            _ if are_floats => with!(simd, FLOATS, [1]),
            (true, _) => with!(simd, PICKED, [1 2 4]),
            (false, Some(_)) => with!(simd, LINEAR, [1 2]),
            (false, None) => with!(simd, LOOKED_UP, [1]),
        });
        true
    }

    #[inline(always)]
    fn sum_lines<S: Simd, const FIELDS: usize, const LEVELS: u8>(
        &self,
        simd: S,
        x: Matrix<'_>,
        mut y: Tile<'_>,
    ) {
        let (levels, unit) = (Levels::<S, LEVELS>::new(simd, self.format), SUMS * S::LANES);
        let (whole, ahead) = (self.shape[1] - self.shape[1] % unit, STREAMS * self.bytes.stride);
        let order = Order::<S, FIELDS>::new(simd, self.format.packing.high_first);
        for lines in steps(0..self.shape[0], STREAMS) {
            let group = self.bytes.skip(lines.start);
            for (x, y) in x.f32_rows().zip(y.rows()) {
                let x = &x[lines.clone()];
                let total: f32 = x.iter().sum();
                for (index, y) in y.chunks_exact_mut(unit).enumerate() {
                    let mut sums = [simd.splat(0.0_f32); SUMS];
                    for (line, &x) in x.iter().enumerate() {
                        let bytes =
                            &group.data[line * group.stride + index * unit / FIELDS..][..unit / FIELDS];
                        for at in 0..bytes.len().div_ceil(LINE_BYTES) {
                            simd.prefetch(bytes.as_ptr().wrapping_add(ahead + at * LINE_BYTES));
                        }
                        for (sum, value) in sums.iter_mut().enumerate() {
                            let codes = simd.load_bytes(&bytes[sum / FIELDS * S::LANES..])
                                >> (sum % FIELDS * 8 / FIELDS) as u32;
                            *value = levels.uncentred(codes).mul_add(x, *value);
                            if LEVELS == FLOATS {
                                // Left free to mix the steps of all the sums, the compiler runs out of registers.
                                compiler_fence(Ordering::SeqCst);
                            }
                        }
                    }
                    for (vector, y) in y.chunks_exact_mut(S::LANES).enumerate() {
                        let at = index * unit + vector * S::LANES;
                        let (sum, scales) = (
                            order.vector(&sums, vector) - levels.zero * total,
                            simd.load(&self.scales.data[at..]),
                        );
                        let term = match self.shifts {
                            Shifts::None => sum * scales,
                            Shifts::Zeros(zeros) => {
                                simd.load(&zeros.data[at..]).mul_add(-total, sum) * scales
                            }
                            Shifts::Offsets(offsets) => {
                                simd.load(&offsets.data[at..]).mul_add(total, sum * scales)
                            }
                        };
                        simd.store(y, simd.load(y) + term);
                    }
                }
            }
            if whole < self.shape[1] {
                self.add_decoded(simd.backend(), x, lines, whole, &mut y);
            }
        }
    }

    /// The same for some lines, from a position near their end on.
    fn add_decoded(
        &self,
        backend: Backend,
        x: Matrix<'_>,
        lines: Range<usize>,
        first: usize,
        y: &mut Tile<'_>,
    ) {
        let (mut weights, shape) = ([0.0; STREAMS * SUMS * MAX_LANES], [lines.len(), self.shape[1] - first]);
        self.decode(backend, lines.clone(), first..self.shape[1], Tile::new(&mut weights, shape, shape[1]));
        for (x, y) in x.f32_rows().zip(y.rows()) {
            add_product(backend, &x[lines.clone()], Matrix::row_major(&weights, shape), &mut y[first..]);
        }
    }
}

/// Interleaves the sums of the fields of a vector of bytes.
struct Order<S: Simd, const FIELDS: usize> {
    /// For each vector of the result, the byte of each lane.
    bytes: [Vector<i32, S>; FIELDS],
    /// For each field, from the lowest, all bits in the lanes that it belongs to.
    masks: [Vector<i32, S>; FIELDS],
}

impl<S: Simd, const FIELDS: usize> Order<S, FIELDS> {
    #[inline(always)]
    fn new(simd: S, high_first: bool) -> Self {
        let field = |lane: usize| if high_first { FIELDS - 1 - lane % FIELDS } else { lane % FIELDS };
        let mut order = Self { bytes: [simd.splat(0); FIELDS], masks: [simd.splat(0); FIELDS] };
        for index in 0..FIELDS {
            order.bytes[index] = simd.vector(|lane| ((index * S::LANES + lane) / FIELDS) as i32);
            order.masks[index] = simd.vector(|lane| -i32::from(field(lane) == index));
        }
        order
    }

    #[inline(always)]
    fn vector(&self, sums: &[Vector<f32, S>; SUMS], vector: usize) -> Vector<f32, S> {
        if FIELDS == 1 {
            return sums[vector];
        }
        let (first, bytes) = (vector - vector % FIELDS, self.bytes[vector % FIELDS]);
        let mut bits = sums[first].pick(bytes).to_bits() & self.masks[0];
        for field in 1..FIELDS {
            let picked = sums[first + field].pick(bytes);
            bits = bits | picked.to_bits() & self.masks[field];
        }
        Vector::from_bits(bits)
    }
}
