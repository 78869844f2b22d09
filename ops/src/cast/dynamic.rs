//! Quantisation whose scale is chosen from the data.

use opweave::prelude::*;

use crate::ONNX;
use crate::integer::rounded_bits;

const TOP: f32 = u8::MAX as f32;

/// Quantises to `u8`, with the scale and zero point that just cover the data and zero.
#[op(domain = ONNX, since = 11, grad = none)]
pub fn dynamic_quantize_linear(
    #[shape(..all)] x: In<f32>,
    #[shape(..all)] mut y: Out<u8>,
    #[shape()] mut scale: Out<f32>,
    #[shape()] mut zero_point: Out<u8>,
    pool: &Pool,
) {
    let x = x.as_slice();
    let (low, high) = vectorize(
        #[inline(always)]
        || range_with_zero(x),
    );
    let step = if high == low { 1.0 } else { (high - low) / TOP };
    let zero = rounded_bits(-low / step, 0.0, 0.0, TOP) as u8;
    (scale[0], zero_point[0]) = (step, zero);
    pool.rows(&mut y, 1, |first, run| {
        vectorize(
            #[inline(always)]
            move || {
                for (y, x) in run.iter_mut().zip(&x[first..]) {
                    *y = rounded_bits(x / step, zero.into(), 0.0, TOP) as u8;
                }
            },
        );
    });
}

/// The least and the greatest of zero and the values, passing over NaN.
#[inline(always)]
fn range_with_zero(values: &[f32]) -> (f32, f32) {
    const LANES: usize = 64;
    let (mut lows, mut highs) = ([0.0_f32; LANES], [0.0_f32; LANES]);
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut last = [0.0; LANES];
    last[..rest.len()].copy_from_slice(rest);
    for part in [groups, &[last]] {
        for group in part {
            for lane in 0..LANES {
                lows[lane] = if group[lane] < lows[lane] { group[lane] } else { lows[lane] };
                highs[lane] = if group[lane] > highs[lane] { group[lane] } else { highs[lane] };
            }
        }
    }
    (lows.into_iter().fold(0.0, f32::min), highs.into_iter().fold(0.0, f32::max))
}
