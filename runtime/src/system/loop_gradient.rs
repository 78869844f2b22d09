//! The ops that the backward pass of a loop needs.

use super::OPWEAVE_DOMAIN;
use crate::prelude::*;

/// The entry of the first axis that has `number` more after it.
#[op(domain = OPWEAVE_DOMAIN, private, grad = no_gradient, samples = row_samples, checks_first)]
pub(crate) fn row_from_end(
    #[shape(rows, ..each)] stack: In<Any>,
    #[shape()] number: In<i64>,
    #[dim] rows: usize,
    #[shape(..each)] mut row: Out<Any>,
) -> Result<()> {
    let number = number[0];
    ensure!((0..rows as i64).contains(&number), "`number` is {number}, but there are {rows} rows");
    let row = row.bytes_mut();
    let start = (rows - 1 - number as usize) * row.len();
    row.copy_from_slice(&stack.bytes()[start..start + row.len()]);
    Ok(())
}

fn no_gradient(_: &RowFromEnd, _: &mut Graph, _: &mut Backward) -> Result<()> {
    let error = crate::error!(Unsupported: "a loop has no second derivative");
    Err(error.with_help("write out its iterations as calls of its body"))
}

fn row_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(RowFromEnd).random([3, 2]).input(Tensor::scalar(2_i64))])
}

/// Adds a 16-bit float to a running total.
#[op(domain = OPWEAVE_DOMAIN, private, elementwise, types(T = [f16, bf16]))]
pub(crate) fn add_widened<T: Float>(total: f32, part: T) -> f32 {
    total + part.to_f64() as f32
}

/// Rounds a total to the type of `like`.
#[op(domain = OPWEAVE_DOMAIN, private, elementwise, types(T = [f16, bf16]))]
pub(crate) fn narrow_like<T: Float>(total: f32, like: T) -> T {
    let _ = like;
    T::of(total)
}
