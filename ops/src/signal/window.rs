//! Windows that are sums of cosines.

use std::f64::consts::TAU;

use opweave::prelude::*;

use super::samples;
use crate::compose::arguments::known_size;
use crate::compose::math::cast;
use crate::compose::table::table;
use crate::export::cast_to;
use crate::{Add, Mul, ONNX};

/// The window `0.5 - 0.5 cos(t)`, as `t` makes one turn.
#[op(domain = ONNX, since = 17, composite, samples = samples::hann)]
pub fn hann_window(
    g: &mut Graph,
    #[known] size: Value,
    /// Whether the turn ends one element after the window, and not at its last.
    #[attr(default = true)]
    periodic: bool,
    #[attr(default = DataType::F32)] output_datatype: DataType,
) -> Result<Value> {
    cosines(g, size, periodic, output_datatype, [0.5, 0.5, 0.0])
}

/// The window `alpha - beta cos(t)`, as `t` makes one turn.
#[op(domain = ONNX, since = 29, composite, samples = samples::hamming, convert = convert_hamming)]
pub fn hamming_window(
    g: &mut Graph,
    #[known] size: Value,
    /// Whether the turn ends one element after the window, and not at its last.
    #[attr(default = true)]
    periodic: bool,
    #[attr(default = DataType::F32)] output_datatype: DataType,
    #[attr(default = 0.54)] alpha: f64,
    #[attr(default = 0.46)] beta: f64,
) -> Result<Value> {
    cosines(g, size, periodic, output_datatype, [alpha, beta, 0.0])
}

/// The window `(25 - 21 cos(t)) / 46`, as `t` makes one turn.
#[op(domain = ONNX, name = "HammingWindow", since = 17, composite, samples = samples::hamming_v17)]
pub(super) fn hamming_window_v17(
    g: &mut Graph,
    #[known] size: Value,
    #[attr(default = true)] periodic: bool,
    #[attr(default = DataType::F32)] output_datatype: DataType,
) -> Result<Value> {
    HammingWindow { periodic, output_datatype, alpha: 25.0 / 46.0, beta: 21.0 / 46.0 }.apply(g, size)
}

/// Any window of this family is the older one, scaled and shifted.
fn convert_hamming(op: &HammingWindow, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    let older = HammingWindowV17 { periodic: op.periodic, output_datatype: DataType::F64 };
    let window = older.apply(g, node.input("size")?)?;
    let factor = g.scalar(op.beta * 46.0 / 21.0).erase();
    let shift = g.scalar(op.alpha - op.beta * 25.0 / 21.0).erase();
    let scaled = Mul.apply(g, window, factor)?;
    let shifted = Add.apply(g, scaled, shift)?;
    Ok(vec![cast_to(g, shifted, op.output_datatype)?])
}

/// The window `0.42 - 0.5 cos(t) + 0.08 cos(2t)`, as `t` makes one turn.
#[op(domain = ONNX, since = 17, composite, samples = samples::blackman)]
pub fn blackman_window(
    g: &mut Graph,
    #[known] size: Value,
    /// Whether the turn ends one element after the window, and not at its last.
    #[attr(default = true)]
    periodic: bool,
    #[attr(default = DataType::F32)] output_datatype: DataType,
) -> Result<Value> {
    cosines(g, size, periodic, output_datatype, [0.42, 0.5, 0.08])
}

fn cosines(
    g: &mut Graph,
    size: Value,
    periodic: bool,
    dtype: DataType,
    [a, b, c]: [f64; 3],
) -> Result<Value> {
    let size = known_size(g, "size", size)?;
    let window = table(g, &[size], |i| {
        let period = size - usize::from(!periodic);
        // A symmetric window of one element is its own middle.
        let angle = TAU * if period == 0 { 0.5 } else { i as f64 / period as f64 };
        a - b * angle.cos() + c * (2.0 * angle).cos()
    })?;
    cast(g, window.erase(), dtype)
}
