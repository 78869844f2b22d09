//! The op that layer, RMS, group and instance normalisation of `f32` come to, and its gradient.

use opweave::prelude::*;

use crate::OPWEAVE;

/// The most rows that are normalised together, and the most elements if there are several.
const BATCH_ROWS: usize = 16;
const BATCH_LEN: usize = 4096;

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
    #[dim] d: usize,
    simd: impl Simd,
) {
    // Each step is taken for several rows, so that a short one does not wait for its own sums.
    for batch in x.chunks_mut(d.max(1) * (BATCH_LEN / d.max(1)).clamp(1, BATCH_ROWS)) {
        let mut means = [0.0; BATCH_ROWS];
        let mut factors = [1.0; BATCH_ROWS];
        if centred {
            for (mean, row) in means.iter_mut().zip(batch.chunks(d)) {
                *mean = simd.mean(row);
            }
        }
        for ((factor, row), &mean) in factors.iter_mut().zip(batch.chunks(d)).zip(&means) {
            *factor = simd.mean_of(row, |x| (x - mean) * (x - mean));
        }
        simd.update(&mut factors, |variances| (variances + epsilon).sqrt().recip());
        for ((row, &mean), &factor) in batch.chunks_mut(d).zip(&means).zip(&factors) {
            match &bias {
                Some(bias) => simd
                    .update_with(row, [&scale, bias], |x, [scale, bias]| (x - mean) * factor * scale + bias),
                None => simd.update_with(row, [&scale], |x, [scale]| (x - mean) * factor * scale),
            }
        }
    }
}

fn gradient(op: &RowNorm, g: &mut Graph, backward: &mut Backward) -> Result<()> {
    let (x, scale, dy) = (backward.input("x")?, backward.input("scale")?, backward.gradient("x")?);
    let kernel = RowNormBackward { centred: op.centred, epsilon: op.epsilon };
    let wants_scale = backward.wants("scale");
    let gradients = g.apply(kernel, &[x, scale, dy].map(Some), 1 + usize::from(wants_scale))?;
    backward.set("x", gradients[0])?;
    if wants_scale {
        backward.set("scale", gradients[1])?;
    }
    if backward.wants("bias") { backward.set("bias", dy) } else { Ok(()) }
}

/// The gradient of a row normalisation's input, and each row's part of that of its scale. Those parts are summed in
/// the same region, and so are never stored.
#[op(domain = OPWEAVE, private, independent(rows), flops = 16 * rows * d)]
pub(crate) fn row_norm_backward(
    #[shape(..rows, d)] x: In<f32>,
    #[shape(d)] scale: In<f32>,
    #[shape(..rows, d)] dy: In<f32>,
    #[attr] centred: bool,
    #[attr] epsilon: f32,
    #[dim] d: usize,
    #[shape(..rows, d)] mut dx: Out<f32>,
    #[shape(..rows, d)] mut dscale: Option<Out<f32>>,
    simd: impl Simd,
) {
    for (row, ((x, dy), dx)) in x.rows().zip(dy.rows()).zip(dx.rows_mut()).enumerate() {
        let mean = if centred { simd.mean(x) } else { 0.0 };
        let factor = (simd.mean_of(x, |x| (x - mean) * (x - mean)) + epsilon).sqrt().recip();
        simd.write(dx, [dy, &scale], |[dy, scale]| dy * scale);
        let shift = if centred { simd.mean(dx) } else { 0.0 };
        let slope = simd.dot_of([x, dx], |[x, dx]| (x - mean) * factor * dx) / d as f32;
        simd.update_with(dx, [x], |dx, [x]| (dx - shift - (x - mean) * factor * slope) * factor);
        if let Some(dscale) = &mut dscale {
            simd.write(&mut dscale[row * d..][..d], [x, dy], |[x, dy]| dy * ((x - mean) * factor));
        }
    }
}
