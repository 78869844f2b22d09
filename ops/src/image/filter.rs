//! How much each neighbour of a position counts in the value interpolated there.

use opweave::prelude::*;

/// How a value between the elements is found.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// It is the nearest element.
    Nearest,
    /// From two neighbours on each axis.
    Linear,
    /// From four neighbours on each axis.
    Cubic,
}

/// [`Interpolation`] as earlier opsets spell it.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PlanarInterpolation {
    Nearest,
    Bilinear,
    Bicubic,
}

impl From<PlanarInterpolation> for Interpolation {
    fn from(mode: PlanarInterpolation) -> Self {
        match mode {
            PlanarInterpolation::Nearest => Self::Nearest,
            PlanarInterpolation::Bilinear => Self::Linear,
            PlanarInterpolation::Bicubic => Self::Cubic,
        }
    }
}

impl Interpolation {
    /// How many neighbours count on each side.
    pub(super) fn radius(self) -> usize {
        if self == Self::Cubic { 2 } else { 1 }
    }

    /// The weight of a neighbour at this distance. The cubic is that of Keys, with the slope `a` at 1.
    pub(super) fn weight(self, distance: f64, a: f64) -> f64 {
        match (self, distance.abs()) {
            (Self::Cubic, d @ ..=1.0) => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            (Self::Cubic, d @ ..2.0) => a * (d - 1.0) * (d - 2.0) * (d - 2.0),
            (_, d @ ..1.0) => 1.0 - d,
            _ => 0.0,
        }
    }
}

/// The sum of the value at each tap times its weight. Four are the usual number, and take no loop.
#[inline(always)]
pub(super) fn weighted_sum(taps: &[(usize, f64)], value: impl Fn(usize) -> f64) -> f64 {
    let term = |&(at, weight): &(usize, f64)| value(at) * weight;
    match taps {
        [a, b, c, d] => (term(a) + term(b)) + (term(c) + term(d)),
        _ => taps.iter().fold(0.0, |sum, tap| sum + term(tap)),
    }
}
