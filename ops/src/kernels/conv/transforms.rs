//! The linear maps of Winograd's method for three taps.
//!
//! `N` inputs and the taps are each taken to `N` points of a polynomial. There they are multiplied
//! one by one, and the `N` products are taken back to `N - 2` outputs.

use crate::kernels::simd::Simd;

/// The maps along one axis. Each reads and writes the start of an array of `N`.
pub(super) trait Points<const N: usize> {
    fn of_inputs<S: Simd>(simd: S, inputs: [S::V; N]) -> [S::V; N];
    fn of_taps<S: Simd>(simd: S, taps: [S::V; N]) -> [S::V; N];
    fn to_outputs<S: Simd>(simd: S, products: [S::V; N]) -> [S::V; N];
}

/// Four outputs of a 3×3 filter for 16 multiplications, through 0, ±1 and infinity.
pub(super) struct FourPoints;

impl Points<4> for FourPoints {
    #[inline(always)]
    fn of_inputs<S: Simd>(s: S, [d0, d1, d2, d3]: [S::V; 4]) -> [S::V; 4] {
        [s.sub(d0, d2), s.add(d1, d2), s.sub(d2, d1), s.sub(d3, d1)]
    }

    #[inline(always)]
    fn of_taps<S: Simd>(s: S, [g0, g1, g2, _]: [S::V; 4]) -> [S::V; 4] {
        let (even, half) = (s.add(g0, g2), s.splat(0.5));
        [g0, s.mul(s.add(even, g1), half), s.mul(s.sub(even, g1), half), g2]
    }

    #[inline(always)]
    fn to_outputs<S: Simd>(s: S, [m0, m1, m2, m3]: [S::V; 4]) -> [S::V; 4] {
        [s.add(m0, s.add(m1, m2)), s.add(s.sub(m1, m2), m3), s.zero(), s.zero()]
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
fn axpy<S: Simd>(s: S, factor: f32, x: S::V, y: S::V) -> S::V {
    s.fma(s.splat(factor), x, y)
}

#[inline(always)]
fn times<S: Simd>(s: S, factor: f32, x: S::V) -> S::V {
    s.mul(s.splat(factor), x)
}

impl Points<6> for SixPoints {
    #[inline(always)]
    fn of_inputs<S: Simd>(s: S, [d0, d1, d2, d3, d4, d5]: [S::V; 6]) -> [S::V; 6] {
        let (even_a, odd_a) = (axpy(s, -BB, d2, d4), axpy(s, -BB, d1, d3));
        let (even_b, odd_b) = (axpy(s, -AA, d2, d4), axpy(s, -AA, d1, d3));
        [
            axpy(s, AA * BB, d0, axpy(s, -(AA + BB), d2, d4)),
            axpy(s, A, odd_a, even_a),
            axpy(s, -A, odd_a, even_a),
            axpy(s, B, odd_b, even_b),
            axpy(s, -B, odd_b, even_b),
            axpy(s, AA * BB, d1, axpy(s, -(AA + BB), d3, d5)),
        ]
    }

    #[inline(always)]
    fn of_taps<S: Simd>(s: S, [g0, g1, g2, ..]: [S::V; 6]) -> [S::V; 6] {
        let (even_a, even_b) = (axpy(s, AA, g2, g0), axpy(s, BB, g2, g0));
        let (scale_a, scale_b) = (0.5 / (AA * (AA - BB)), 0.5 / (BB * (BB - AA)));
        [
            times(s, 1.0 / (AA * BB), g0),
            times(s, scale_a, axpy(s, A, g1, even_a)),
            times(s, scale_a, axpy(s, -A, g1, even_a)),
            times(s, scale_b, axpy(s, B, g1, even_b)),
            times(s, scale_b, axpy(s, -B, g1, even_b)),
            g2,
        ]
    }

    #[inline(always)]
    fn to_outputs<S: Simd>(s: S, [m0, m1, m2, m3, m4, m5]: [S::V; 6]) -> [S::V; 6] {
        let (even_a, odd_a, even_b, odd_b) = (s.add(m1, m2), s.sub(m1, m2), s.add(m3, m4), s.sub(m3, m4));
        [
            s.add(m0, s.add(even_a, even_b)),
            axpy(s, A, odd_a, times(s, B, odd_b)),
            axpy(s, AA, even_a, times(s, BB, even_b)),
            axpy(s, A * AA, odd_a, axpy(s, B * BB, odd_b, m5)),
            s.zero(),
            s.zero(),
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
    load: impl Fn(usize, usize) -> S::V,
    map: impl Fn([S::V; N]) -> [S::V; N],
    mut store: impl FnMut(usize, usize, S::V),
) {
    let mut columns = [[simd.zero(); N]; N];
    for col in 0..from {
        let mut column = [simd.zero(); N];
        for row in 0..from {
            column[row] = load(row, col);
        }
        columns[col] = map(column);
    }
    for row in 0..to {
        let mut line = [simd.zero(); N];
        for col in 0..from {
            line[col] = columns[col][row];
        }
        line = map(line);
        for col in 0..to {
            store(row, col, line[col]);
        }
    }
}
