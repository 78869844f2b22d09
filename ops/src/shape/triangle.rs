//! The triangles and diagonals of matrices.

use opweave::prelude::*;

use super::samples;
use crate::ONNX;
use crate::compose::arguments::single;
use crate::compose::math::cast;
use crate::compose::shape::expand;

/// Keeps the upper or the lower triangle of each matrix, and sets the rest to zero.
#[op(domain = ONNX, since = 14, grad = trilu_back, samples = samples::trilu, checks_first)]
pub fn trilu(
    #[shape(..batch, rows, columns)] mut x: InOut<Any>,
    /// The last diagonal to keep: 0, the default, is the main one, and those above it are positive.
    k: Option<In<i64>>,
    #[attr(default = true)] upper: bool,
    #[dim] rows: usize,
    #[dim] columns: usize,
) -> Result<()> {
    let (k, size) = (k.map_or(Ok(0), |k| single("k", &k))?, x.element_size());
    for (row, i) in x.bytes_mut().chunks_exact_mut((columns * size).max(1)).zip((0..rows as i64).cycle()) {
        let border = k.saturating_add(i + i64::from(!upper)).clamp(0, columns as i64) as usize;
        let (left, right) = row.split_at_mut(border * size);
        if upper { left } else { right }.fill(0);
    }
    Ok(())
}

fn trilu_back(op: &Trilu, g: &mut Graph, back: &mut Backward) -> Result<()> {
    let inputs = [Some(back.gradient("x")?), back.optional_input("k")?];
    back.set("x", g.apply(op.clone(), &inputs, 1)?[0])
}

/// A matrix of its input's shape, with ones on diagonal `k` and zeros elsewhere.
#[op(domain = ONNX, since = [9, 22], composite, samples = samples::eye_like)]
pub fn eye_like(
    g: &mut Graph,
    #[shape(_, _)] x: Value,
    /// The type of the result; by default, that of the input.
    #[attr]
    dtype: Option<DataType>,
    #[attr(default = 0)] k: i64,
) -> Result<Value> {
    let (one, k) = (g.scalar(true).erase(), g.scalar(k));
    let ones = expand(g, one, &g.shape(x)?)?;
    let upper = Trilu { upper: true }.apply(g, ones, Some(k))?;
    let diagonal = Trilu { upper: false }.apply(g, upper, Some(k))?;
    cast(g, diagonal, dtype.unwrap_or(g.dtype(x)?))
}
