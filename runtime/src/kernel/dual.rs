//! Dual numbers: running a function on them gives its derivative as well as its value.

use std::cmp::Ordering;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::iter::{Product, Sum};
use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Rem, RemAssign, Sub, SubAssign};

use super::bounds::sealed::Sealed;
use super::bounds::{Arith, Primitive, Real};

/// A value with its derivative along one direction. Comparisons look at the value alone.
///
/// A zero tangent stays zero, whatever the slope: `a.sqrt() + b` has a derivative in `b` even at `a = 0`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dual<F> {
    /// The number itself.
    pub value: F,
    /// How fast it changes.
    pub tangent: F,
}

impl<F: Real> Dual<F> {
    /// A value that changes at the rate `tangent`.
    #[inline(always)]
    pub const fn new(value: F, tangent: F) -> Self {
        Self { value, tangent }
    }

    /// A value that does not change.
    #[inline(always)]
    pub const fn constant(value: F) -> Self {
        Self::new(value, F::ZERO)
    }

    /// The value to differentiate with respect to.
    #[inline(always)]
    pub const fn variable(value: F) -> Self {
        Self::new(value, F::ONE)
    }

    /// What this argument adds to the tangent of a function that has this slope in it.
    #[inline(always)]
    fn times(self, slope: F) -> F {
        if self.tangent == F::ZERO { F::ZERO } else { self.tangent * slope }
    }
}

impl<F: Real> PartialEq for Dual<F> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<F: Real> PartialOrd for Dual<F> {
    #[inline(always)]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.value.partial_cmp(&other.value)
    }
}

impl<F: Real> Neg for Dual<F> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self::new(-self.value, -self.tangent)
    }
}

/// An operator and its assignment form, from the tangent of its result.
macro_rules! operators {
    ($($Op:ident $op:ident, $Assign:ident $assign:ident: |$a:ident, $b:ident| $tangent:expr;)+) => {$(
        #[allow(clippy::suspicious_arithmetic_impl, reason = "a product's derivative is a sum")]
        impl<F: Real> $Op for Dual<F> {
            type Output = Self;

            #[inline(always)]
            fn $op(self, $b: Self) -> Self {
                let $a = self;
                Self::new($a.value.$op($b.value), $tangent)
            }
        }

        impl<F: Real> $Assign for Dual<F> {
            #[inline(always)]
            fn $assign(&mut self, other: Self) {
                *self = self.$op(other);
            }
        }
    )+};
}

operators! {
    Add add, AddAssign add_assign: |a, b| a.tangent + b.tangent;
    Sub sub, SubAssign sub_assign: |a, b| a.tangent - b.tangent;
    Mul mul, MulAssign mul_assign: |a, b| a.times(b.value) + b.times(a.value);
    Div div, DivAssign div_assign: |a, b| a.times(b.value.recip()) - b.times(a.value / b.value / b.value);
    Rem rem, RemAssign rem_assign: |a, b| a.tangent - b.times((a.value / b.value).trunc());
}

impl<F: Real> Sum for Dual<F> {
    #[inline(always)]
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, Add::add)
    }
}

impl<F: Real> Product for Dual<F> {
    #[inline(always)]
    fn product<I: Iterator<Item = Self>>(factors: I) -> Self {
        factors.fold(Self::ONE, Mul::mul)
    }
}

impl<F> Sealed for Dual<F> {}

impl<F: Real> Arith for Dual<F> {
    const ZERO: Self = Self::constant(F::ZERO);
    const ONE: Self = Self::constant(F::ONE);

    #[inline(always)]
    fn of(value: impl Primitive) -> Self {
        Self::constant(F::of(value))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        let tangent = if self.value < F::ZERO { -self.tangent } else { self.tangent };
        Self::new(self.value.abs(), if self.value == F::ZERO { F::ZERO } else { tangent })
    }

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.value.is_nan()
    }

    #[inline(always)]
    fn wrapping_neg(self) -> Self {
        -self
    }
}

/// Functions of one argument, from their slope at the argument `x`, where the result is `y`.
macro_rules! slopes {
    ($($name:ident: |$x:pat_param, $y:pat_param| $slope:expr;)+) => {$(
        #[inline(always)]
        fn $name(self) -> Self {
            let value = self.value.$name();
            let ($x, $y) = (self.value, value);
            Self::new(value, self.times($slope))
        }
    )+};
}

/// Functions that are constant between their jumps.
macro_rules! steps {
    ($($name:ident)+) => {$(
        #[inline(always)]
        fn $name(self) -> Self {
            Self::constant(self.value.$name())
        }
    )+};
}

impl<F: Real> Real for Dual<F> {
    const INFINITY: Self = Self::constant(F::INFINITY);
    const NEG_INFINITY: Self = Self::constant(F::NEG_INFINITY);
    const NAN: Self = Self::constant(F::NAN);

    slopes! {
        sqrt: |_, y| F::of(0.5) / y;
        exp: |_, y| y;
        exp_m1: |x, _| x.exp();
        ln: |x, _| x.recip();
        ln_1p: |x, _| (F::ONE + x).recip();
        sigmoid: |_, y| y * (F::ONE - y);
        erf: |x, _| F::of(FRAC_2_SQRT_PI) * (-x * x).exp();
        normal_cdf: |x, _| F::of(0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2) * (F::of(-0.5) * x * x).exp();
        sin: |x, _| x.cos();
        cos: |x, _| -x.sin();
        tan: |_, y| F::ONE + y * y;
        asin: |x, _| (F::ONE - x * x).sqrt().recip();
        acos: |x, _| -(F::ONE - x * x).sqrt().recip();
        atan: |x, _| (F::ONE + x * x).recip();
        sinh: |x, _| x.cosh();
        cosh: |x, _| x.sinh();
        tanh: |_, y| F::ONE - y * y;
        asinh: |x, _| (x * x + F::ONE).sqrt().recip();
        acosh: |x, _| (x * x - F::ONE).sqrt().recip();
        atanh: |x, _| (F::ONE - x * x).recip();
    }

    steps!(floor ceil trunc round_ties_even);

    #[inline(always)]
    fn powf(self, exponent: Self) -> Self {
        let (x, p) = (self.value, exponent.value);
        let y = x.powf(p);
        // x^0 is flat in x and 0^p is flat in p, though the formulas give zero times infinity there.
        let in_base = if p == F::ZERO { F::ZERO } else { p * x.powf(p - F::ONE) };
        let in_exponent = if x == F::ZERO { F::ZERO } else { y * x.ln() };
        Self::new(y, self.times(in_base) + exponent.times(in_exponent))
    }

    #[inline(always)]
    fn powi(self, exponent: i32) -> Self {
        let lower = self.value.powi(exponent.saturating_sub(1));
        let slope = if exponent == 0 { F::ZERO } else { F::of(exponent) * lower };
        Self::new(self.value.powi(exponent), self.times(slope))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type D = Dual<f64>;

    #[test]
    fn tangents_match_finite_differences() {
        #[rustfmt::skip]
        let functions: &[fn(D) -> D] = &[
            D::sqrt, D::exp, D::exp_m1, D::ln, D::ln_1p, D::sigmoid, D::erf, D::normal_cdf, D::recip, D::floor,
            D::sin, D::cos, D::tan, D::asin, D::acos, D::atan, D::sinh, D::cosh, D::tanh, D::asinh, D::atanh,
            |x| (x + D::ONE).acosh(), |x| (-x).abs(), |x| x.powi(-3), |x| x.powf(x + x),
            |x| x * x / (D::ONE - x), |x| (x + D::of(2)) % x, |x| x.maximum(x * x), |x| [x, x].into_iter().product(),
        ];
        for (row, f) in functions.iter().enumerate() {
            for x in [0.3, 0.7] {
                let at = |x| f(D::constant(x)).value;
                let (got, want) = (f(D::variable(x)).tangent, (at(x + 1e-6) - at(x - 1e-6)) / 2e-6);
                assert!(
                    (got - want).abs() < 1e-6 * (1.0 + want.abs()),
                    "function {row} at {x}: {got}, not {want}"
                );
            }
        }
    }

    #[test]
    fn a_zero_tangent_stays_zero() {
        assert_eq!((D::ZERO.sqrt() + D::variable(1.0)).tangent, 1.0);
        assert_eq!((D::ZERO.ln() * D::INFINITY / D::ZERO).tangent, 0.0);
        assert_eq!(D::variable(-3.0).powf(D::of(2)).tangent, -6.0);
        assert_eq!(D::variable(0.0).powi(0).tangent, 0.0);
    }
}
