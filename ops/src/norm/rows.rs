//! The op that layer, RMS, group and instance normalisation of `f32` come to, and its gradient.

use opweave::prelude::*;

use crate::OPWEAVE;

/// Divides each row, less its mean if `centred`, by its root mean square; then scales and shifts it.
#[op(
    domain = OPWEAVE, private, independent(rows), grad = gradient, same_as = crate::formulas::RowNormFormula,
    flops = 8 * rows * d,
)]
pub(crate) fn row_norm(
    #[shape(..rows, d)] mut x: InOut<f32>,
    #[shape(d)] scale: In<f32>,
    #[shape(d)] bias: Option<In<f32>>,
    #[attr(default = true)] centred: bool,
    #[attr(default = 1e-5)] epsilon: f32,
    simd: impl Simd,
) {
    for row in x.rows_mut() {
        let mean = if centred { simd.mean(row) } else { 0.0 };
        let factor = (simd.mean_of(row, |x| (x - mean) * (x - mean)) + epsilon).sqrt().recip();
        match &bias {
            Some(bias) => {
                simd.update_with(row, [&scale, bias], |x, [scale, bias]| (x - mean) * factor * scale + bias)
            }
            None => simd.update_with(row, [&scale], |x, [scale]| (x - mean) * factor * scale),
        }
    }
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
    simd: impl Simd,
) {
    if dx.is_empty() {
        return;
    }
    let inputs = x.chunks(BAND * d).zip(dy.chunks(BAND * d));
    let outputs = dx.chunks_mut(BAND * d).zip(dscale.chunks_mut(d));
    pool.for_each(inputs.zip(outputs), |((x, dy), (dx, dscale))| {
        dscale.fill(0.0);
        for ((x, dy), dx) in x.chunks_exact(d).zip(dy.chunks_exact(d)).zip(dx.chunks_exact_mut(d)) {
            let mean = if centred { simd.mean(x) } else { 0.0 };
            let factor = (simd.mean_of(x, |x| (x - mean) * (x - mean)) + epsilon).sqrt().recip();
            simd.write(dx, [dy, &scale], |[dy, scale]| dy * scale);
            let shift = if centred { simd.mean(dx) } else { 0.0 };
            let slope = simd.dot_of([x, dx], |[x, dx]| (x - mean) * factor * dx) / d as f32;
            simd.update_with(dscale, [x, dy], |dscale, [x, dy]| dy.mul_add((x - mean) * factor, dscale));
            simd.update_with(dx, [x], |dx, [x]| (dx - shift - (x - mean) * factor * slope) * factor);
        }
    });
}
