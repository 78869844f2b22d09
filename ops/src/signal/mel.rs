//! Filters on the mel scale.

use opweave::prelude::*;

use super::samples;
use crate::ONNX;
use crate::compose::arguments::{known_size, single};
use crate::compose::math::cast;
use crate::compose::table::table;

/// The matrix that turns a one-sided spectrum into bands evenly spaced in mels: a triangle in each column.
#[op(domain = ONNX, since = 17, composite, samples = samples::mel)]
pub fn mel_weight_matrix(
    g: &mut Graph,
    #[known] num_mel_bins: Value,
    #[known] dft_length: Value,
    #[known] sample_rate: Value,
    #[known] lower_edge_hertz: Value,
    #[known] upper_edge_hertz: Value,
    #[attr(default = DataType::F32)] output_datatype: DataType,
) -> Result<Value> {
    let (bands, len) =
        (known_size(g, "num_mel_bins", num_mel_bins)?, known_size(g, "dft_length", dft_length)?);
    let rate = known_size(g, "sample_rate", sample_rate)? as f64;
    let hertz = |name, edge| single(name, &g.constant_of(edge)?.to_f64s()?);
    let (lower, upper) =
        (hertz("lower_edge_hertz", lower_edge_hertz)?, hertz("upper_edge_hertz", upper_edge_hertz)?);
    let is_valid = rate > 0.0 && 0.0 <= lower && lower <= upper && upper.is_finite();
    ensure!(is_valid, "there are no bands from {lower} Hz to {upper} Hz at a sample rate of {rate}");

    // The constant factor of the mel scale cancels out.
    let [low, high] = [lower, upper].map(|hertz| (hertz / 700.0).ln_1p());
    let corner = |i: usize| {
        let hertz = 700.0 * (low + (high - low) * i as f64 / (bands + 2) as f64).exp_m1();
        ((len + 1) as f64 * hertz / rate).floor()
    };
    let weights = table(g, &[len / 2 + 1, bands], |at| {
        let (bin, [left, peak, right]) = ((at / bands) as f64, [0, 1, 2].map(|i| corner(at % bands + i)));
        let foot = if bin < peak { left } else { right };
        if bin == peak { 1.0 } else { (1.0 - (bin - peak).abs() / (foot - peak).abs()).max(0.0) }
    })?;
    cast(g, weights.erase(), output_datatype)
}
