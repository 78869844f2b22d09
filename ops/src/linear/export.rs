//! How `Gemm` moves between opsets.

use opweave::prelude::*;

use super::matmul::GemmV1;
use super::{Gemm, MatMul};
use crate::export::{number_like, reapply};
use crate::{Add, Mul, Transpose};

/// Before opset 29, `a` must be a matrix.
pub(super) fn gemm_opsets(_: &Gemm, _: &Graph, node: &Exported) -> Result<Opsets> {
    let is_matrix = node.known_rank("a")?.is_none_or(|rank| rank == 2);
    Ok(if is_matrix { Opsets::Own } else { Opsets::since(29) })
}

/// Writes it as a `MatMul`, which takes any rank at any opset.
pub(super) fn convert_gemm(op: &Gemm, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    let mut a = node.input("a")?;
    let mut b = node.input("b")?;
    let is_scaled = op.alpha != 1.0 || (op.beta != 1.0 && op.beta != 0.0);
    // Integers would be scaled by a rounded factor, and a narrow product could overflow before it is scaled.
    let is_wide = matches!(g.dtype(a), Ok(DataType::F32 | DataType::F64));
    ensure!(is_wide || !is_scaled, Unsupported: "only `Gemm` can scale a product of this type");
    if op.trans_a {
        a = transposed(g, a, node.rank("a")?)?;
    }
    if op.trans_b {
        b = transposed(g, b, 2)?;
    }
    let product = MatMul.apply(g, a, b)?;
    let mut y = scaled(g, product, op.alpha)?;
    if let Some(c) = node.optional_input("c")?.filter(|_| op.beta != 0.0) {
        let addend = scaled(g, c, op.beta)?;
        y = Add.apply(g, y, addend)?;
    }
    Ok(vec![y])
}

fn transposed(g: &mut Graph, x: Value, rank: usize) -> Result<Value> {
    if rank < 2 {
        return Ok(x);
    }
    let mut perm = Vec::from_iter(0..rank as i64);
    perm.swap(rank - 2, rank - 1);
    Transpose { perm: Some(perm) }.apply(g, x)
}

fn scaled(g: &mut Graph, x: Value, factor: f32) -> Result<Value> {
    if factor == 1.0 {
        return Ok(x);
    }
    let factor = number_like(g, x, factor.into())?;
    Mul.apply(g, x, factor)
}

pub(super) fn convert_gemm_v1(op: &GemmV1, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    reapply(g, Gemm { alpha: op.alpha, beta: op.beta, trans_a: op.trans_a, trans_b: op.trans_b }, node)
}
