//! The linear maps of Winograd's method for three taps.
//!
//! `N` inputs and the taps are each taken to `N` points of a polynomial. There they are multiplied
//! one by one, and the `N` products are taken back to `N - 2` outputs.

use opweave::kernel::{Simd, Vector};

/// A row or a column of a square, for a vector of channels.
type Line<S, const N: usize> = [Vector<f32, S>; N];

/// The maps along one axis. Each reads and writes the start of an array of `N`.
pub(super) trait Points<const N: usize> {
    fn of_inputs<S: Simd>(inputs: Line<S, N>) -> Line<S, N>;
    fn of_taps<S: Simd>(taps: Line<S, N>) -> Line<S, N>;
    fn to_outputs<S: Simd>(products: Line<S, N>) -> Line<S, N>;
}

/// Four outputs of a 3×3 filter for 16 multiplications, through 0, ±1 and infinity.
pub(super) struct FourPoints;

impl Points<4> for FourPoints {
    #[inline(always)]
    fn of_inputs<S: Simd>([d0, d1, d2, d3]: Line<S, 4>) -> Line<S, 4> {
        [d0 - d2, d1 + d2, d2 - d1, d3 - d1]
    }

    #[inline(always)]
    fn of_taps<S: Simd>([g0, g1, g2, _]: Line<S, 4>) -> Line<S, 4> {
        let even = g0 + g2;
        [g0, (even + g1) * 0.5, (even - g1) * 0.5, g2]
    }

    #[inline(always)]
    fn to_outputs<S: Simd>([m0, m1, m2, m3]: Line<S, 4>) -> Line<S, 4> {
        [m0 + (m1 + m2), (m1 - m2) + m3, m2, m3]
    }
}

/// Sixteen outputs for 36 multiplications, through 0, ±[`A`], ±[`B`] and infinity.
pub(super) struct SixPoints;

// Nearly reciprocal points round less than the customary 1 and 2, and their powers are exact.
const A: f32 = 0.625;
const B: f32 = 1.5;
const AA: f32 = A * A;
const BB: f32 = B * B;

/// `factor * x + y`.
#[inline(always)]
fn axpy<S: Simd>(factor: f32, x: Vector<f32, S>, y: Vector<f32, S>) -> Vector<f32, S> {
    x.mul_add(factor, y)
}

impl Points<6> for SixPoints {
    #[inline(always)]
    fn of_inputs<S: Simd>([d0, d1, d2, d3, d4, d5]: Line<S, 6>) -> Line<S, 6> {
        let (even_a, odd_a) = (axpy(-BB, d2, d4), axpy(-BB, d1, d3));
        let (even_b, odd_b) = (axpy(-AA, d2, d4), axpy(-AA, d1, d3));
        [
            axpy(AA * BB, d0, axpy(-(AA + BB), d2, d4)),
            axpy(A, odd_a, even_a),
            axpy(-A, odd_a, even_a),
            axpy(B, odd_b, even_b),
            axpy(-B, odd_b, even_b),
            axpy(AA * BB, d1, axpy(-(AA + BB), d3, d5)),
        ]
    }

    #[inline(always)]
    fn of_taps<S: Simd>([g0, g1, g2, ..]: Line<S, 6>) -> Line<S, 6> {
        let (even_a, even_b) = (axpy(AA, g2, g0), axpy(BB, g2, g0));
        let (scale_a, scale_b) = (0.5 / (AA * (AA - BB)), 0.5 / (BB * (BB - AA)));
        [
            g0 * (1.0 / (AA * BB)),
            axpy(A, g1, even_a) * scale_a,
            axpy(-A, g1, even_a) * scale_a,
            axpy(B, g1, even_b) * scale_b,
            axpy(-B, g1, even_b) * scale_b,
            g2,
        ]
    }

    #[inline(always)]
    fn to_outputs<S: Simd>([m0, m1, m2, m3, m4, m5]: Line<S, 6>) -> Line<S, 6> {
        let (even_a, odd_a, even_b, odd_b) = (m1 + m2, m1 - m2, m3 + m4, m3 - m4);
        [
            m0 + (even_a + even_b),
            axpy(A, odd_a, odd_b * B),
            axpy(AA, even_a, even_b * BB),
            axpy(A * AA, odd_a, axpy(B * BB, odd_b, m5)),
            m4,
            m5,
        ]
    }
}

/// Applies `map` down the columns and then along the rows of a square. `load(row, column)` gives the
/// square's first `from` rows and columns, and `store` takes the result's first `to`.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "rows and columns are alike here")]
pub(super) fn both_axes<S: Simd, const N: usize>(
    simd: S,
    (from, to): (usize, usize),
    mut load: impl FnMut(usize, usize) -> Vector<f32, S>,
    map: impl Fn(Line<S, N>) -> Line<S, N>,
    mut store: impl FnMut(usize, usize, Vector<f32, S>),
) {
    let mut columns = [[simd.splat(0.0); N]; N];
    for col in 0..from {
        let mut column = [simd.splat(0.0); N];
        for row in 0..from {
            column[row] = load(row, col);
        }
        columns[col] = map(column);
    }
    for row in 0..to {
        let mut line = [simd.splat(0.0); N];
        for col in 0..from {
            line[col] = columns[col][row];
        }
        line = map(line);
        for col in 0..to {
            store(row, col, line[col]);
        }
    }
}
