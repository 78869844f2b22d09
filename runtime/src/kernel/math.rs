//! Elementary functions of `f32`, and conversions of the 16-bit floats, that loops vectorise through.
//!
//! Each is straight-line code whose only choices are selects. None fuses a multiplication with an addition unless
//! it is told to, so each gives the same bits on every instruction set. The polynomials are minimax fits, highest power first.

use std::f32::consts::FRAC_PI_2;

use half::{bf16, f16};

/// ln 2 in two parts; the first has so few bits that its product with an exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = -2.121_944_4e-4;

/// Adding this leaves the nearest integer in the low bits of the sum.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    // Not an iterator, which would cost a call per term in an unoptimised build.
    let mut i = 1;
    while i < N {
        sum = sum * x + coefficients[i];
        i += 1;
    }
    sum
}

/// A cubic by Estrin's scheme, whose halves do not wait for each other.
#[inline(always)]
fn cubic(x: f32, [a, b, c, d]: [f32; 4]) -> f32 {
    (a * x + b) * (x * x) + (c * x + d)
}

/// `x`, or `limit` if that is less. NaN passes through.
#[inline(always)]
fn at_most(x: f32, limit: f32) -> f32 {
    if x > limit { limit } else { x }
}

/// 2 to the power `n`, for `n` from -126 to 127.
#[inline(always)]
fn power_of_two(n: i32) -> f32 {
    f32::from_bits((n.wrapping_add(127) << 23) as u32)
}

/// `a * b + c`, as one instruction if the caller knows that it has that.
#[inline(always)]
fn mul_add<const FUSED: bool>(a: f32, b: f32, c: f32) -> f32 {
    if FUSED { a.mul_add(b, c) } else { a * b + c }
}

/// The series of e^r for a small `r`, from the sixth power down to the second.
const EXP_SERIES: [f32; 5] = [0.001_388_251_5, 0.008_366_538, 0.041_667_2, 0.166_665_43, 0.499_999_97];

/// The `n + bias` and `r` for which e^x is 2^n e^r, with `r` small. The first is in the low bits of a float.
#[inline(always)]
fn reduce_exponent<const FUSED: bool>(x: f32, bias: f32) -> (u32, f32) {
    let shifted = mul_add::<FUSED>(x, std::f32::consts::LOG2_E, ROUNDER + bias);
    let n = shifted - (ROUNDER + bias);
    (shifted.to_bits(), mul_add::<FUSED>(n, -LN_2_LOW, mul_add::<FUSED>(n, -LN_2_HIGH, x)))
}

/// The `n` and `m` for which e^x is 2^n (1 + m), with `m` small.
#[inline(always)]
fn exp_parts(x: f32) -> (i32, f32) {
    let (shifted, r) = reduce_exponent::<false>(x, 0.0);
    let [a, b, c, d, half] = EXP_SERIES;
    (shifted.wrapping_sub(ROUNDER.to_bits()) as i32, r + (r * r * r * cubic(r, [a, b, c, d]) + r * r * half))
}

/// e^x, where the result is known to be a normal number.
#[inline(always)]
fn exp_in_range(x: f32) -> f32 {
    let (n, m) = exp_parts(x);
    (1.0 + m) * power_of_two(n)
}

/// At its start [`exp_of_lane`] gives zero, and at its end infinity.
pub(super) const EXP_RANGE: std::ops::Range<f32> = -87.3..89.0;

/// e^x in the fewest instructions, for an `x` within [`EXP_RANGE`].
#[inline(always)]
pub(super) fn exp_of_lane<const FUSED: bool>(x: f32) -> f32 {
    // Twice the series times half the power keeps 2^128 out of it.
    let (shifted, r) = reduce_exponent::<FUSED>(x, 126.0);
    let [a, b, c, d, half] = EXP_SERIES;
    let high = mul_add::<FUSED>(mul_add::<FUSED>(2.0 * a, r, 2.0 * b), r, 2.0 * c);
    let tail = mul_add::<FUSED>(mul_add::<FUSED>(high, r, 2.0 * d), r, 2.0 * half);
    mul_add::<FUSED>(mul_add::<FUSED>(tail, r, 2.0), r, 2.0) * f32::from_bits(shifted << 23)
}

/// e^r for a small `r`, in a few short chains that do not wait for each other.
#[inline(always)]
fn exp_near_zero(r: f32) -> f32 {
    let [a, b, c, d, half] = EXP_SERIES;
    let z = r * r;
    (1.0 + r) + z * ((a * z + (b * r + c)) * z + (d * r + half))
}

/// Below this, e^x is zero. Masked scores end up there, and a step that underflows is slow on many processors.
const VANISHING: f32 = -104.0;

#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    let vanishes = x < VANISHING;
    // Two factors reach both the subnormal numbers and infinity, and each needs the bias of an exponent.
    let (both, r) = reduce_exponent::<false>(if vanishes { 0.0 } else { at_most(x, 89.0) }, 2.0 * 127.0);
    let half = both >> 1;
    let y = exp_near_zero(r) * f32::from_bits(half << 23) * f32::from_bits(both.wrapping_sub(half) << 23);
    if vanishes { 0.0 } else { y }
}

#[inline(always)]
pub(super) fn exp_m1(x: f32) -> f32 {
    let (n, m) = exp_parts(if x < -20.0 { -20.0 } else { at_most(x, 89.0) });
    // Working at half scale keeps 2^128 out of it.
    let scale = power_of_two(n.wrapping_sub(1));
    let y = 2.0 * (scale * m + (scale - 0.5));
    if x.abs() < 1e-8 { x } else { y }
}

#[inline(always)]
pub(super) fn ln(x: f32) -> f32 {
    let subnormal = x < f32::MIN_POSITIVE;
    let bits = (if subnormal { x * power_of_two(23) } else { x }).to_bits() as i32;
    // x is 2^n (1 + f), with 1 + f between the square roots of a half and of two.
    let n = bits.wrapping_sub(std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let f = f32::from_bits(bits.wrapping_sub(n << 23) as u32) - 1.0;
    let n = n as f32 - if subnormal { 23.0 } else { 0.0 };
    let tail = polynomial(
        f,
        [
            -0.076_322_086,
            0.127_608_3,
            -0.131_606_47,
            0.142_018_87,
            -0.166_233_26,
            0.200_012_2,
            -0.250_008_23,
            0.333_333_3,
            -0.5,
        ],
    );
    let y = (f * f * tail + n * LN_2_LOW + f) + n * LN_2_HIGH;
    let y = if x < f32::INFINITY { y } else { x };
    let y = if x == 0.0 { f32::NEG_INFINITY } else { y };
    if x < 0.0 { f32::NAN } else { y }
}

#[inline(always)]
pub(super) fn ln_1p(x: f32) -> f32 {
    let sum = 1.0 + x;
    // What rounding the sum lost, to first order. It is NaN only where the logarithm is not finite.
    let lost = (x - (sum - 1.0)) / sum;
    let y = ln(sum) + if lost.is_nan() { 0.0 } else { lost };
    if x == 0.0 { x } else { y }
}

#[inline(always)]
pub(super) fn tanh(x: f32) -> f32 {
    // With `a` as n ln(2) / 2 plus a small `r`, the addition formula needs only 2^n and a short series.
    const BIASED: f32 = ROUNDER + 127.0;
    let a = at_most(x.abs(), 10.0);
    let shifted = a * (2.0 * std::f32::consts::LOG2_E) + BIASED;
    let n = shifted - BIASED;
    let r = (a - n * (LN_2_HIGH / 2.0)) - n * (LN_2_LOW / 2.0);
    let z = r * r;
    let small = r + (r * z) * polynomial(z, [-0.0529, 0.133_321, -0.333_333_3]);
    let power = f32::from_bits(shifted.to_bits() << 23);
    let (below, above) = (power - 1.0, power + 1.0);
    ((below + above * small) / (above + below * small)).copysign(x)
}

#[inline(always)]
pub(super) fn sigmoid(x: f32) -> f32 {
    // Both terms are 2^64 times too large, so that the small one is a normal number.
    let (shifted, r) = reduce_exponent::<false>(-at_most(x.abs(), -VANISHING), 127.0 + 64.0);
    let small = exp_near_zero(r) * f32::from_bits(shifted << 23);
    let one = power_of_two(64);
    let above = if x < 0.0 { small } else { one };
    (if x < VANISHING { 0.0 } else { above }) / (one + small)
}

#[inline(always)]
pub(super) fn erf(x: f32) -> f32 {
    let a = at_most(x.abs(), 4.0);
    let excess = polynomial(
        a * a,
        [-0.000_611_129_16, 0.005_016_228, -0.026_781_958, 0.112_822_3, -0.376_125_34, 0.128_379_15],
    );
    let near = a + a * excess;
    let decay = polynomial(
        a,
        [0.000_214_154_76, -0.003_216_458_5, 0.022_895_146, -0.105_270_535, -0.635_711_25, -1.128_516_6],
    );
    let far = 1.0 - exp_in_range(a * decay);
    (if a < 0.9 { near } else { far }).copysign(x)
}

/// Accurate to a distance rather than to a number of ulp, which lets one short formula cover every `x`.
#[inline(always)]
#[allow(clippy::approx_constant, reason = "a fitted coefficient is near ln 2")]
pub(super) fn normal_cdf(x: f32) -> f32 {
    const REACH: f32 = 6.0;
    let a = at_most(x.abs(), REACH);
    // The probability of exceeding `a` is half of 2^power.
    let high = cubic(a, [-1.444_335_7e-6, 2.353_637_3e-5, -1.154_446_7e-4, -2.948_984e-4]);
    let low = cubic(a, [0.007_249_783, -0.052_608_658, -0.459_177_58, -1.151_107_9]);
    let power = high * ((a * a) * (a * a) * a) + low * a;
    let shifted = power + ROUNDER;
    let (n, f) = (shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32, power - (shifted - ROUNDER));
    let curve = cubic(f, [0.001_326_474_2, 0.009_671_518, 0.055_507_336, 0.240_222_42]);
    let scale = if a == REACH { 0.0 } else { power_of_two(n.wrapping_sub(1)) };
    let tail = (1.0 + (curve * (f * f) + 0.693_147 * f)) * scale;
    if x < 0.0 { tail } else { 1.0 - tail }
}

/// 1/2π in parts. All but the last have 29 bits, so their products with an `f32` are exact in an `f64`.
const TURNS_PER_RADIAN: [f64; 6] = [
    0.159_154_942_724_853_75,
    3.670_415_811_563_021_4e-10,
    5.690_025_167_992_954e-19,
    1.470_303_684_693_260_8e-27,
    2.586_717_175_209_053_7e-36,
    9.458_140_970_740_169e-46,
];

/// An angle that is not negative, in turns, less some whole ones. It is right for every `f32`, however large.
#[inline(always)]
fn turns(angle: f32) -> f64 {
    // From here on, every `f64` is whole.
    const WHOLE: f64 = (1_u64 << 52) as f64;
    let angle = f64::from(angle);
    let mut sum = 0.0;
    let mut i = 0;
    while i < 5 {
        let part = angle * TURNS_PER_RADIAN[i];
        let part = if part > WHOLE { WHOLE } else { part };
        sum += part - ((part + WHOLE) - WHOLE);
        i += 1;
    }
    sum + angle * TURNS_PER_RADIAN[5]
}

/// The sine of a few turns.
#[inline(always)]
fn sin_of_turns(turns: f64) -> f32 {
    const WIDE_ROUNDER: f64 = 1.5 * (1_u64 << 52) as f64;
    let shifted = 2.0 * turns + WIDE_ROUNDER;
    let r = turns - 0.5 * (shifted - WIDE_ROUNDER);
    let z = r * r;
    let y = r
        * ((((39.710_912_89 * z - 76.574_991_49) * z + 81.602_231_21) * z - 41.341_677_48) * z
            + 6.283_185_274);
    // Each half turn changes the sign.
    f64::from_bits(y.to_bits() ^ shifted.to_bits() << 63) as f32
}

#[inline(always)]
pub(super) fn sin(x: f32) -> f32 {
    f32::from_bits(sin_of_turns(turns(x.abs())).to_bits() ^ x.to_bits() & 1 << 31)
}

#[inline(always)]
pub(super) fn cos(x: f32) -> f32 {
    sin_of_turns(turns(x.abs()) + 0.25)
}

/// What an `f32` leaves out of π/2.
const HALF_PI_LOW: f32 = -4.371_139e-8;

#[inline(always)]
pub(super) fn atan(x: f32) -> f32 {
    let is_steep = x.abs() > 1.0;
    let a = if is_steep { 1.0 / x.abs() } else { x.abs() };
    let z = a * a;
    let high = cubic(z, [0.002_920_687_7, -0.016_367_91, 0.043_211_833, -0.075_522_12]);
    let low = cubic(z, [0.106_660_04, -0.142_110_56, 0.199_937_73, -0.333_331_53]);
    let excess = a * z * (high * (z * z) * (z * z) + low);
    (if is_steep { (FRAC_PI_2 - a) + (HALF_PI_LOW - excess) } else { a + excess }).copysign(x)
}

/// The arcsine of `a`, if that is at most a half. Otherwise, half of its arccosine.
#[inline(always)]
fn small_arc(a: f32) -> f32 {
    let z = if a > 0.5 { 0.5 * (1.0 - a) } else { a * a };
    let sine = if a > 0.5 { z.sqrt() } else { a };
    sine + sine * z * polynomial(z, [0.042_218_59, 0.024_147_589, 0.045_477_1, 0.074_952_42, 0.166_667_54])
}

#[inline(always)]
pub(super) fn asin(x: f32) -> f32 {
    let arc = small_arc(x.abs());
    (if x.abs() > 0.5 { (FRAC_PI_2 - 2.0 * arc) + HALF_PI_LOW } else { arc }).copysign(x)
}

#[inline(always)]
pub(super) fn acos(x: f32) -> f32 {
    let arc = small_arc(x.abs());
    let near_an_end = if x > 0.0 { 2.0 * arc } else { 2.0 * (FRAC_PI_2 - (arc - HALF_PI_LOW)) };
    if x.abs() > 0.5 { near_an_end } else { FRAC_PI_2 - (arc.copysign(x) - HALF_PI_LOW) }
}

// The conversions of `half` test for a CPU feature at every call, which stops a loop from vectorising.

#[inline(always)]
pub(super) fn f16_to_f32(x: f16) -> f32 {
    let bits = u32::from(x.to_bits());
    let magnitude = bits & 0x7fff;
    let rebias = if magnitude >= 0x7c00 { 255 - 31 } else { 127 - 15 };
    let normal = (magnitude << 13) + (rebias << 23);
    let subnormal = (magnitude as i32 as f32 * power_of_two(-24)).to_bits();
    f32::from_bits((bits & 0x8000) << 16 | if magnitude < 0x0400 { subnormal } else { normal })
}

#[inline(always)]
pub(super) fn f16_from_f32(x: f32) -> f16 {
    let a = at_most(x.abs(), 65536.0);
    let normal = round_off(a.to_bits().wrapping_sub((127 - 15) << 23), 13);
    // The spacing of floats just above a half is that of the subnormal `f16`s, so the adder rounds for us.
    let subnormal = (a + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let magnitude = if a < power_of_two(-14) { subnormal } else { normal };
    let magnitude = if x.is_nan() { 0x7e00 } else { magnitude };
    f16::from_bits((x.to_bits() >> 16 & 0x8000 | magnitude) as u16)
}

#[inline(always)]
pub(super) fn bf16_to_f32(x: bf16) -> f32 {
    f32::from_bits(u32::from(x.to_bits()) << 16)
}

#[inline(always)]
pub(super) fn bf16_from_f32(x: f32) -> bf16 {
    let bits = if x.is_nan() { x.to_bits() >> 16 | 0x40 } else { round_off(x.to_bits(), 16) };
    bf16::from_bits(bits as u16)
}

/// Drops the low `count` bits, rounding to nearest and ties to even.
#[inline(always)]
fn round_off(bits: u32, count: u32) -> u32 {
    bits.wrapping_add((1 << (count - 1)) - 1 + (bits >> count & 1)) >> count
}

/// Rounds to the neighbour with an odd last bit, so that a second rounding to 16 bits acts as the only one.
#[inline(always)]
pub(super) fn round_to_odd(x: f64) -> f32 {
    let nearest = x as f32;
    let back = f64::from(nearest);
    let truncated = nearest.to_bits() - u32::from(back.abs() > x.abs());
    f32::from_bits(truncated | u32::from(back != x))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The special values, a dense run of everyday ones, and a sweep through every binade.
    fn arguments() -> impl Iterator<Item = f32> {
        let special = [0.0, 1.0, 1e-45, f32::MIN_POSITIVE, 88.722, 88.723, 103.9, f32::MAX, f32::INFINITY];
        let everyday = (0..20_000).map(|i| i as f32 * 5.3e-4);
        let sweep = (0..1 << 31).step_by(65_521).map(f32::from_bits);
        special.into_iter().chain(everyday).chain(sweep).flat_map(|x| [x, -x])
    }

    #[test]
    fn functions_are_within_two_ulp() {
        type Case = (&'static str, fn(f32) -> f32, fn(f64) -> f64);
        let cases: [Case; 7] = [
            ("exp", exp, libm::exp),
            ("exp_m1", exp_m1, libm::expm1),
            ("ln", ln, libm::log),
            ("ln_1p", ln_1p, libm::log1p),
            ("tanh", tanh, libm::tanh),
            ("sigmoid", sigmoid, |x| 1.0 / (1.0 + libm::exp(-x))),
            ("erf", erf, libm::erf),
        ];
        let angles: [Case; 5] = [
            ("sin", sin, libm::sin),
            ("cos", cos, libm::cos),
            ("asin", asin, libm::asin),
            ("acos", acos, libm::acos),
            ("atan", atan, libm::atan),
        ];
        for (name, ours, exact) in cases.into_iter().chain(angles) {
            for x in arguments() {
                let (got, want) = (ours(x), exact(x.into()) as f32);
                let tolerance = if want.is_finite() { 2 } else { 0 };
                let close = got.to_bits().abs_diff(want.to_bits()) <= tolerance;
                assert!(
                    if want.is_nan() { got.is_nan() } else { close },
                    "{name}({x:e}) = {got:e}, not {want:e}"
                );
            }
        }
    }

    #[test]
    fn the_normal_distribution_is_close_and_does_not_cancel() {
        for x in arguments() {
            let (got, want) = (normal_cdf(x), libm::erfc(-f64::from(x) / std::f64::consts::SQRT_2) / 2.0);
            let tolerance = if x > -6.0 { (want * 0.004).min(1.5e-7) } else { 1e-9 };
            let close = (f64::from(got) - want).abs() <= tolerance;
            assert!(if x.is_nan() { got.is_nan() } else { close }, "at {x:e}: {got:e}, not {want:e}");
        }
    }

    #[test]
    fn limits_are_exact() {
        let inf = f32::INFINITY;
        assert_eq!([exp(0.0), exp(-inf), exp_m1(-inf), ln(1.0)], [1.0, 0.0, -1.0, 0.0]);
        assert_eq!([tanh(inf), erf(-inf), sigmoid(inf), sigmoid(-inf)], [1.0, -1.0, 1.0, 0.0]);
        assert_eq!([-inf, 0.0, inf].map(normal_cdf), [0.0, 0.5, 1.0]);
    }

    #[test]
    fn conversions_agree_with_half() {
        let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
        for bits in 0..=u16::MAX {
            let (half, brain) = (f16::from_bits(bits), bf16::from_bits(bits));
            assert!(same(f16_to_f32(half), half.to_f32()) && same(bf16_to_f32(brain), brain.to_f32()));
            // The midpoint between each value and the next, and the floats on either side of it.
            let middle = (half.to_f32() + f16::from_bits(bits.wrapping_add(1)).to_f32()) / 2.0;
            for middle in [middle.to_bits(), u32::from(bits) << 16 | 0x8000] {
                for x in [middle.wrapping_sub(1), middle, middle.wrapping_add(1)].map(f32::from_bits) {
                    assert!(same(f16_from_f32(x).to_f32(), f16::from_f32(x).to_f32()), "{x:e}");
                    assert!(same(bf16_from_f32(x).to_f32(), bf16::from_f32(x).to_f32()), "{x:e}");
                }
            }
        }
    }

    #[test]
    fn a_double_is_rounded_once() {
        let narrow = |x: f64| f16_from_f32(round_to_odd(x)).to_f64();
        assert_eq!(narrow(2049.0), 2048.0);
        assert_eq!(narrow(2_049.000_000_001), 2050.0);
        assert_eq!([narrow(1e300), narrow(1e-300)], [f64::INFINITY, 0.0]);
    }
}
