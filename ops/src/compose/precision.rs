//! Computing in `f32` or `f64` whatever the type of the data, so that a rare op is compiled only twice.

use opweave::prelude::*;

use super::math::cast;
use crate::Round;

/// Runs `compute` on `x` as the narrower of `f32` and `f64` that holds it, and converts the result back.
/// For an integer type that rounds to the nearest.
pub(crate) fn in_floats(
    g: &mut Graph,
    x: Value,
    compute: impl FnOnce(&mut Graph, Value) -> Result<Value>,
) -> Result<Value> {
    let dtype = g.dtype(x)?;
    ensure!(dtype.is_float() || dtype.is_fixed_point(), Type: "{} values cannot be interpolated", dtype.rust_name());
    let is_narrow = dtype == DataType::F32 || dtype.size() <= Some(2);
    let wide = cast(g, x, if is_narrow { DataType::F32 } else { DataType::F64 })?;
    let mut result = compute(g, wide)?;
    if !dtype.is_float() {
        result = Round.apply(g, result)?;
    }
    cast(g, result, dtype)
}
