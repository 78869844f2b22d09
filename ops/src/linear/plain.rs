//! Products of the types that have no tuned kernel.

use opweave::prelude::*;

use super::kernel::{infer_product, product_gradient};
use crate::OPWEAVE;

/// `a * b`, for batches of matrices that broadcast together. Integers wrap.
#[op(
    domain = OPWEAVE, private, types(T = [f64, i32, i64, u32, u64]),
    infer = infer, grad = gradient, samples = samples,
)]
pub(super) fn plain_product<T: Number>(
    #[shape(..left, m, k)] a: In<T>,
    #[shape(..right, k, n)] b: In<T>,
    #[dim] m: usize,
    #[dim] k: usize,
    #[dim] n: usize,
    mut y: Out<T>,
    pool: &Pool,
) {
    y.fill(T::ZERO);
    let shape = y.shape();
    pool.rows(&mut y, n, |first, rows| {
        for (row, y) in interruptible((first..).zip(rows.chunks_exact_mut(n))) {
            let a = &a[(matrix_index(a.shape(), shape, row / m) * m + row % m) * k..][..k];
            let b = &b[matrix_index(b.shape(), shape, row / m) * k * n..][..k * n];
            vectorize(
                #[inline(always)]
                || {
                    for (&a, b) in a.iter().zip(b.chunks_exact(n)) {
                        y.iter_mut().zip(b).for_each(|(y, &b)| *y = y.wrapping_add(a.wrapping_mul(b)));
                    }
                },
            );
        }
    });
}

/// Which matrix of an operand goes into matrix `index` of the result.
fn matrix_index(operand: &[usize], result: &[usize], mut index: usize) -> usize {
    let (mut found, mut step) = (0, 1);
    for (&own, &dim) in operand.iter().rev().zip(result.iter().rev()).skip(2) {
        found += index % dim % own * step;
        (index, step) = (index / dim, step * own);
    }
    found
}

fn infer(_: &PlainProduct, infer: &mut Infer) -> Result<()> {
    infer_product(infer).map(drop)
}

fn gradient(_: &PlainProduct, g: &mut Graph, backward: &mut Backward) -> Result<()> {
    product_gradient(g, backward, 1.0)
}

fn samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(PlainProduct).random([2, 1, 2, 3]).random([3, 3, 2])])
}
