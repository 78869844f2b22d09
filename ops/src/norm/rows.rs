//! The op that layer, RMS, group and instance normalisation of `f32` come to, and its gradient.

use opweave::prelude::*;

use crate::OPWEAVE;
use crate::kernels::{Cpu, Norm};

/// Divides each row, less its mean if `centred`, by its root mean square; then scales and shifts it.
#[op(domain = OPWEAVE, private, grad = gradient, same_as = crate::formulas::RowNormFormula, flops = 8 * rows * d)]
pub(crate) fn row_norm(
    #[shape(..rows, d)] mut x: InOut<f32>,
    #[shape(d)] scale: In<f32>,
    #[shape(d)] bias: Option<In<f32>>,
    #[attr(default = true)] centred: bool,
    #[attr(default = 1e-5)] epsilon: f32,
    pool: &Pool,
) {
    Norm { centred, epsilon, scale: &scale, bias: bias.as_deref() }.run(Cpu::new(pool), None, &mut x);
}

fn gradient(op: &RowNorm, g: &mut Graph, backward: &mut Backward) -> Result<()> {
    let (x, scale, dy) = (backward.input("x")?, backward.input("scale")?, backward.gradient("x")?);
    let (dx, dscale) = RowNormGradient { centred: op.centred, epsilon: op.epsilon }.apply(g, x, scale, dy)?;
    backward.set("x", dx)?;
    backward.set("scale", dscale)?;
    if backward.wants("bias") { backward.set("bias", dy) } else { Ok(()) }
}

/// Rows whose gradients of the scale are summed by one thread. It is fixed, so that the order of the sums is.
const BAND: usize = 32;

/// The gradient of a row normalisation's input, and that of its scale in parts that are yet to be summed.
#[op(domain = OPWEAVE, private, flops = 16 * rows * d)]
fn row_norm_gradient(
    #[shape(..rows, d)] x: In<f32>,
    #[shape(d)] scale: In<f32>,
    #[shape(..rows, d)] dy: In<f32>,
    #[attr] centred: bool,
    #[attr] epsilon: f32,
    #[dim] d: usize,
    #[shape(..rows, d)] mut dx: Out<f32>,
    #[shape((rows + BAND - 1) / BAND, d)] mut dscale: Out<f32>,
    pool: &Pool,
) {
    if dx.is_empty() {
        return;
    }
    let inputs = x.chunks(BAND * d).zip(dy.chunks(BAND * d));
    pool.for_each(
        inputs.zip(dx.chunks_mut(BAND * d).zip(dscale.chunks_mut(d))),
        |((x, dy), (dx, dscale))| {
            dscale.fill(0.0);
            vectorize(
                #[inline(always)]
                || {
                    for ((x, dy), dx) in x.chunks_exact(d).zip(dy.chunks_exact(d)).zip(dx.chunks_exact_mut(d))
                    {
                        let mean = if centred { mean_of(x, x, |x, _| x) } else { 0.0 };
                        let factor = (mean_of(x, x, |x, _| (x - mean) * (x - mean)) + epsilon).sqrt().recip();
                        dx.iter_mut()
                            .zip(dy)
                            .zip(scale.iter())
                            .for_each(|((dx, dy), scale)| *dx = dy * scale);
                        let shift = if centred { mean_of(dx, dx, |dx, _| dx) } else { 0.0 };
                        let slope = mean_of(x, dx, |x, dx| (x - mean) * dx) * factor;
                        for (((x, dy), dx), dscale) in x.iter().zip(dy).zip(dx).zip(&mut *dscale) {
                            let normal = (x - mean) * factor;
                            *dscale += dy * normal;
                            *dx = (*dx - shift - normal * slope) * factor;
                        }
                    }
                },
            );
        },
    );
}

/// The mean of a term of each pair. Runs are summed apart first, which keeps the error of a long row small.
#[inline(always)]
fn mean_of(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32 + Copy) -> f32 {
    const RUN: usize = 2048;
    let mut total = 0.0;
    for (a, b) in a.chunks(RUN).zip(b.chunks(RUN)) {
        total += f64::from(sum_of(a, b, term));
    }
    (total / a.len() as f64) as f32
}

/// The sum of a term of each pair, kept in as many sums as fill a few vectors.
#[inline(always)]
fn sum_of(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    const LANES: usize = 32;
    let ((a_runs, a_rest), (b_runs, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (a, b) in a_runs.iter().zip(b_runs) {
        sums.iter_mut().zip(a).zip(b).for_each(|((sum, &a), &b)| *sum += term(a, b));
    }
    let rest: f32 = a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b)).sum();
    sums.iter().sum::<f32>() + rest
}
