//! Softmax and normalisation along contiguous rows of `f32`.

use super::cpu::Cpu;
use super::simd::{Simd, dispatch};

/// Sums or maxima that are kept side by side, to hide the latency of each step.
const CHAINS: usize = 4;
/// Vectors that a chain sums before they join a total in `f64`, which keeps the error of a long row small.
const RUN: usize = 64;

/// The softmax of each row of `x`, or without one, of `y` in place.
pub(crate) fn softmax(cpu: Cpu<'_>, row_len: usize, x: Option<&[f32]>, y: &mut [f32]) {
    cpu.pool.rows(y, row_len, |first, rows| {
        dispatch!(cpu.backend, |simd| {
            for (number, row) in (first..).zip(rows.chunks_exact_mut(row_len)) {
                fetch(x, number, row);
                let sum = exp_below(simd, maximum(simd, row), row);
                scale(1.0 / sum, row);
            }
        });
    });
}

/// Layer normalisation, or without centring, RMS normalisation. `scale` and `bias` are a row long.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Norm<'a> {
    pub(crate) centred: bool,
    pub(crate) epsilon: f32,
    pub(crate) scale: &'a [f32],
    pub(crate) bias: Option<&'a [f32]>,
}

impl Norm<'_> {
    /// Normalises each row of `x`, or without one, of `y` in place.
    pub(crate) fn run(&self, cpu: Cpu<'_>, x: Option<&[f32]>, y: &mut [f32]) {
        let row_len = self.scale.len();
        assert!(self.bias.is_none_or(|bias| bias.len() == row_len), "the bias must be a row long");
        cpu.pool.rows(y, row_len, |first, rows| {
            dispatch!(cpu.backend, |simd| {
                for (number, row) in (first..).zip(rows.chunks_exact_mut(row_len)) {
                    fetch(x, number, row);
                    self.normalise(simd, row);
                }
            });
        });
    }

    #[inline(always)]
    fn normalise<S: Simd>(&self, simd: S, row: &mut [f32]) {
        let mean = if self.centred { mean_of(simd, Total, 0.0, row) } else { 0.0 };
        let variance = mean_of(simd, SquaresAbout(mean), mean, row);
        let factor = 1.0 / (variance + self.epsilon).sqrt();
        // These loops have no sum whose order matters, so the compiler vectorises them.
        match self.bias {
            Some(bias) => {
                for ((x, scale), bias) in row.iter_mut().zip(self.scale).zip(bias) {
                    *x = (*x - mean) * factor * scale + bias;
                }
            }
            None => {
                for (x, scale) in row.iter_mut().zip(self.scale) {
                    *x = (*x - mean) * factor * scale;
                }
            }
        }
    }
}

#[inline(always)]
fn fetch(x: Option<&[f32]>, number: usize, row: &mut [f32]) {
    if let Some(x) = x {
        row.copy_from_slice(&x[number * row.len()..][..row.len()]);
    }
}

trait Reduction: Copy {
    const START: f32 = 0.0;

    #[inline(always)]
    fn step<S: Simd>(self, simd: S, so_far: S::V, x: S::V) -> S::V {
        self.merge(simd, so_far, x)
    }

    #[inline(always)]
    fn merge<S: Simd>(self, simd: S, a: S::V, b: S::V) -> S::V {
        simd.add(a, b)
    }
}

#[derive(Clone, Copy)]
struct Total;

impl Reduction for Total {}

#[derive(Clone, Copy)]
struct SquaresAbout(f32);

impl Reduction for SquaresAbout {
    #[inline(always)]
    fn step<S: Simd>(self, simd: S, so_far: S::V, x: S::V) -> S::V {
        let deviation = simd.sub(x, simd.splat(self.0));
        simd.fma(deviation, deviation, so_far)
    }
}

#[derive(Clone, Copy)]
struct Greatest;

impl Reduction for Greatest {
    const START: f32 = f32::NEG_INFINITY;

    #[inline(always)]
    fn merge<S: Simd>(self, simd: S, a: S::V, b: S::V) -> S::V {
        simd.max(b, a)
    }
}

/// Reduces a row to one vector. `neutral` is an element that changes nothing.
#[inline(always)]
fn fold<S: Simd, R: Reduction>(simd: S, reduction: R, neutral: f32, row: &[f32]) -> S::V {
    let mut chains = [simd.splat(R::START); CHAINS];
    let mut groups = row.chunks_exact(CHAINS * S::LANES);
    for group in &mut groups {
        for (i, chain) in chains.iter_mut().enumerate() {
            *chain = reduction.step(simd, *chain, simd.load(&group[i * S::LANES..]));
        }
    }
    let [a, b, c, d] = chains;
    let mut all = reduction.merge(simd, reduction.merge(simd, a, b), reduction.merge(simd, c, d));
    for rest in groups.remainder().chunks(S::LANES) {
        all = reduction.step(simd, all, simd.load_or(rest, neutral));
    }
    all
}

/// The mean of the terms that a sum makes of the elements.
#[inline(always)]
fn mean_of<S: Simd, R: Reduction>(simd: S, sum: R, neutral: f32, row: &[f32]) -> f32 {
    let mut total = 0.0;
    for run in row.chunks(RUN * CHAINS * S::LANES) {
        total += f64::from(simd.sum(fold(simd, sum, neutral, run)));
    }
    if !total.is_finite() {
        // A sum can overflow where the mean does not.
        total = 0.0;
        for x in row.chunks(1) {
            total += f64::from(simd.sum(sum.step(simd, simd.zero(), simd.load_or(x, neutral))));
        }
    }
    (total / row.len() as f64) as f32
}

/// The sum of the squares.
#[inline(always)]
pub(super) fn sum_of_squares<S: Simd>(simd: S, row: &[f32]) -> f32 {
    simd.sum(fold(simd, SquaresAbout(0.0), 0.0, row))
}

/// The greatest number in the row, passing over NaN.
#[inline(always)]
pub(super) fn maximum<S: Simd>(simd: S, row: &[f32]) -> f32 {
    simd.reduce(fold(simd, Greatest, f32::NEG_INFINITY, row), |a, b| if a > b { a } else { b })
}

/// Replaces each `x`, which is at most `top`, by `exp(x - top)`, and returns the sum.
#[inline(always)]
pub(super) fn exp_below<S: Simd>(simd: S, top: f32, row: &mut [f32]) -> f32 {
    let top = simd.splat(top);
    let mut total = 0.0;
    for run in row.chunks_mut(RUN * S::LANES) {
        let mut sum = simd.zero();
        let mut vectors = run.chunks_exact_mut(S::LANES);
        for vector in &mut vectors {
            let power = exp_of_negative(simd, simd.sub(simd.load(vector), top));
            simd.store(vector, power);
            sum = simd.add(sum, power);
        }
        let rest = vectors.into_remainder();
        if !rest.is_empty() {
            let power = exp_of_negative(simd, simd.sub(simd.load_partial(rest, f32::NEG_INFINITY), top));
            simd.store_partial(rest, power);
            sum = simd.add(sum, power);
        }
        total += f64::from(simd.sum(sum));
    }
    total as f32
}

#[inline(always)]
pub(super) fn scale(factor: f32, row: &mut [f32]) {
    for x in row {
        *x *= factor;
    }
}

/// `exp(x)` for `x <= 0`, to a few units in the last place. It is exactly 0 from -88 down, and keeps NaN.
#[inline(always)]
fn exp_of_negative<S: Simd>(simd: S, x: S::V) -> S::V {
    /// Adding this rounds to an integer, and leaves it, biased as an exponent is, in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    /// `ln 2` in two parts, the first so short that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
    const SERIES: [f32; 7] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    let x = simd.max(simd.splat(-88.0), x);
    let rounded = simd.fma(x, simd.splat(std::f32::consts::LOG2_E), simd.splat(ROUNDER));
    let halvings = simd.sub(simd.splat(ROUNDER), rounded);
    let rest = simd.fma(halvings, simd.splat(LN_2[1]), simd.fma(halvings, simd.splat(LN_2[0]), x));
    let mut series = simd.splat(SERIES[0]);
    for &coefficient in &SERIES[1..] {
        series = simd.fma(series, rest, simd.splat(coefficient));
    }
    simd.mul(series, simd.shift_to_exponent(rounded))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::testing::{assert_close, on_every_cpu, poisoned, random, softmax_of};

    const LENGTHS: [usize; 6] = [1, 7, 16, 67, 128, 6001];

    fn check(x: &[f32], want: &[f64], kernel: impl Fn(Cpu<'_>, Option<&[f32]>, &mut [f32])) {
        on_every_cpu(|cpu| {
            let (mut apart, mut in_place) = (poisoned(x.len()), x.to_vec());
            kernel(cpu, Some(x), &mut apart);
            kernel(cpu, None, &mut in_place);
            assert_close(&apart, want, 3e-6, (x.len(), cpu));
            assert_close(&in_place, want, 3e-6, (x.len(), cpu));
        });
    }

    fn check_softmax(x: &[f32], len: usize) {
        let want: Vec<_> =
            x.chunks(len).flat_map(|row| softmax_of(row.iter().map(|&x| x.into()).collect())).collect();
        check(x, &want, |cpu, x, y| softmax(cpu, len, x, y));
    }

    #[test]
    fn softmax_matches_its_definition() {
        for len in LENGTHS {
            check_softmax(&random(1, 3 * len).iter().map(|x| 1000.0 + 9.0 * x).collect::<Vec<_>>(), len);
        }
    }

    #[test]
    fn softmax_treats_extremes_as_its_definition_does() {
        let (inf, nan) = (f32::INFINITY, f32::NAN);
        check_softmax(
            &[-inf, 0.0, -inf, -inf, inf, 0.0, nan, 0.0, f32::MIN, f32::MIN, f32::MIN, f32::MAX],
            2,
        );
        on_every_cpu(|cpu| {
            let mut y = [-inf, -1e4, 3.0];
            softmax(cpu, 3, None, &mut y);
            assert_eq!(y, [0.0, 0.0, 1.0]);
        });
    }

    #[test]
    fn small_probabilities_keep_their_precision() {
        let x: Vec<_> = (0..860).map(|i| i as f32 * -0.1).collect();
        on_every_cpu(|cpu| {
            let mut y = x.clone();
            dispatch!(cpu.backend, |simd| exp_below(simd, 0.0, &mut y));
            let ratios: Vec<_> =
                x.iter().zip(y).map(|(&x, y)| (f64::from(y) / f64::from(x).exp()) as f32).collect();
            assert_close(&ratios, &vec![1.0; x.len()], 3e-7, cpu);
        });
    }

    #[test]
    fn norms_match_their_definitions() {
        for (len, centred) in LENGTHS.into_iter().flat_map(|len| [(len, true), (len, false)]) {
            let x: Vec<_> = random(1, 3 * len).iter().map(|x| x + 2.0).collect();
            let (scale, bias) = (random(2, len), random(3, len));
            let norm = Norm { centred, epsilon: 0.125, scale: &scale, bias: centred.then_some(&bias) };
            let mut want = Vec::new();
            for row in x.chunks(len) {
                let mean_of =
                    |f: &dyn Fn(f64) -> f64| row.iter().map(|&x| f(x.into())).sum::<f64>() / len as f64;
                let mean = if centred { mean_of(&|x| x) } else { 0.0 };
                let deviation = (mean_of(&|x| (x - mean).powi(2)) + 0.125).sqrt();
                want.extend((0..len).map(|i| {
                    (f64::from(row[i]) - mean) / deviation * f64::from(scale[i])
                        + norm.bias.map_or(0.0, |bias| bias[i].into())
                }));
            }
            check(&x, &want, |cpu, x, y| norm.run(cpu, x, y));
        }
    }
}
