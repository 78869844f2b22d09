//! Determinants.

use opweave::prelude::*;

use crate::ONNX;

/// The determinant of each square matrix, computed in `f64`.
#[op(domain = ONNX, since = [11, 22], flops = batch * n * n * n)]
pub fn det<T: Float>(
    #[shape(..batch, n, n)] x: In<T>,
    #[shape(n, n)] mut matrix: Scratch<f64>,
    #[shape(..batch)] mut y: Out<T>,
    #[dim] n: usize,
) {
    for (i, result) in y.iter_mut().enumerate() {
        matrix.iter_mut().zip(&x[i * n * n..]).for_each(|(slot, value)| *slot = value.to_f64());
        *result = T::of(eliminate(&mut matrix, n));
    }
}

/// Makes a matrix triangular by Gaussian elimination with partial pivoting, and returns its determinant.
fn eliminate(matrix: &mut [f64], n: usize) -> f64 {
    let mut det = 1.0;
    for column in interruptible(0..n) {
        let size = |row: &usize| matrix[row * n + column].abs();
        let best = (column..n).max_by(|a, b| size(a).total_cmp(&size(b))).unwrap_or(column);
        let (pivot, below) = matrix[column * n..].split_at_mut(n);
        if best != column {
            pivot.swap_with_slice(&mut below[(best - column - 1) * n..][..n]);
            det = -det;
        }
        if pivot[column] == 0.0 {
            return 0.0;
        }
        det *= pivot[column];
        for row in below.chunks_exact_mut(n) {
            let factor = row[column] / pivot[column];
            row[column..].iter_mut().zip(&pivot[column..]).for_each(|(slot, above)| *slot -= factor * above);
        }
    }
    det
}
