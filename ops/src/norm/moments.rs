//! Means and variances.

use opweave::prelude::*;

use crate::compose::math::mean;
use crate::{Expr, Mul, OPWEAVE, Sub, formula};

/// The parts of a normalisation over some axes, which the statistics keep with length 1.
pub(super) struct Moments {
    /// Zero, in effect, if there is none.
    pub(super) mean: Option<Value>,
    /// The input less the mean.
    pub(super) deviations: Value,
    /// The mean square of the deviations.
    pub(super) variance: Value,
}

impl Moments {
    pub(super) fn of(g: &mut Graph, x: Value, axes: &[usize], centred: bool) -> Result<Self> {
        let centre = centred.then(|| mean(g, x, axes, true)).transpose()?;
        let deviations = centre.map_or(Ok(x), |centre| Sub.apply(g, x, centre))?;
        let squares = Mul.apply(g, deviations, deviations)?;
        Ok(Self { mean: centre, deviations, variance: mean(g, squares, axes, true)? })
    }
}

/// `1 / sqrt(variance + epsilon)`.
pub(crate) fn inverse_deviation(g: &mut Graph, variance: Value, epsilon: f32) -> Result<Value> {
    formula(g, || (Expr::from(variance) + epsilon).rsqrt())
}

/// The mean and the variance of each channel of channels-last data, in one pass.
#[op(domain = OPWEAVE, private, types(T = [f32, f64]), grad = gradient, flops = 4 * rows * channels)]
pub(super) fn channel_moments<T: Float>(
    #[shape(..rows, channels)] x: In<T>,
    #[dim] rows: usize,
    #[dim] channels: usize,
    #[shape(2, channels)] mut totals: Scratch<f64>,
    #[shape(channels)] mut mean: Out<T>,
    #[shape(channels)] mut variance: Out<T>,
) {
    totals.fill(0.0);
    let (sums, squares) = totals.split_at_mut(channels);
    // Distances from the first row are summed, so that a large mean does not swamp a small variance.
    let origin = x.get(..channels).unwrap_or_default();
    vectorize(
        #[inline(always)]
        || {
            for row in x.chunks_exact(channels.max(1)) {
                for (((sum, square), x), origin) in sums.iter_mut().zip(&mut *squares).zip(row).zip(origin) {
                    let distance = x.to_f64() - origin.to_f64();
                    (*sum, *square) = (*sum + distance, *square + distance * distance);
                }
            }
        },
    );
    for channel in 0..channels {
        let shift = sums[channel] / rows as f64;
        mean[channel] = T::of(origin.get(channel).map_or(0.0, |origin| origin.to_f64()) + shift);
        variance[channel] = T::of(Arith::maximum(squares[channel] / rows as f64 - shift * shift, 0.0));
    }
}

fn gradient(_: &ChannelMoments, g: &mut Graph, backward: &mut Backward) -> Result<()> {
    let x = backward.input("x")?;
    let rows: usize = g.shape(x)?.iter().rev().skip(1).product();
    let [x, mean] = [x, backward.output("mean")?].map(Expr::from);
    let [level, slope] = [backward.gradient("mean")?, backward.gradient("variance")?].map(Expr::from);
    let share = 1.0 / rows as f64;
    backward.set("x", formula(g, || (x - mean) * (slope * (2.0 * share)) + level * share)?)
}
