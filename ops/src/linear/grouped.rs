//! Products in which each row chooses its weights, as in a mixture of experts.

use opweave::kernel::product::{Gemm, Matrices, Matrix};
use opweave::kernel::tiles::Cpu;
use opweave::prelude::*;

use super::{Operand, product};
use crate::compose::layers::{multiply_adds, narrow, transposed};
use crate::compose::math::{cast, widen};
use crate::compose::shape::reshape;
use crate::{Add, Gather, ONNX, OPWEAVE};

/// Multiplies each row of `input` by each matrix of `weights` that its row of `group_indices` names.
#[op(domain = ONNX, since = 29, composite, types(I = [i32, i64]), samples = samples)]
pub fn grouped_mat_mul<T: Float, I: Int>(
    g: &mut Graph,
    #[shape(m, k)] input: Value<T>,
    #[shape(groups, _, _)] weights: Value<T>,
    #[shape(m, chosen)] group_indices: Value<I>,
    #[shape(groups, _)] bias: Option<Value<T>>,
    #[attr(name = "transB", default = false)] trans_b: bool,
) -> Result<Value<T>> {
    let weights = if trans_b { transposed(g, weights.erase())? } else { weights.erase() };
    let (input, indices) = (widen(g, input)?, cast(g, group_indices, DataType::I64)?);
    let y = chosen_products(g, input, weights, indices, bias.map(Value::erase))?;
    narrow(g, y)
}

fn chosen_products(
    g: &mut Graph,
    x: Value,
    weights: Value,
    indices: Value,
    bias: Option<Value>,
) -> Result<Value> {
    let (rows, choices, n) = (g.shape(x)?, g.shape(indices)?, g.shape(weights)?[2]);
    let y = if g.dtype(x)? == DataType::F32 {
        ChosenProduct.apply(g, x, weights, indices)?.erase()
    } else {
        let x = reshape(g, x, &[rows[0], 1, 1, rows[1]])?;
        let weights = Gather { axis: 0 }.apply(g, weights, indices)?;
        let y = product(g, x, weights)?;
        reshape(g, y, &[choices[0], choices[1], n])?
    };
    let Some(bias) = bias else { return Ok(y) };
    ensure!(g.shape(bias)?[1] == n, Shape: "`bias` has the shape {}, but each result has {n} columns", g.shape(bias)?);
    let bias = Gather { axis: 0 }.apply(g, bias, indices)?;
    let bias = widen(g, bias)?;
    Add.apply(g, y, bias)
}

/// `y[i, j] = x[i] * weights[indices[i, j]]`, reading only the chosen weights.
#[op(
    domain = OPWEAVE, private, types(W = [f32, f16, bf16]), infer = infer, samples = chosen_samples,
    checks_first, same_as = crate::formulas::ChosenProductFormula,
)]
fn chosen_product<W: Float>(
    #[shape(m, k)] x: In<f32>,
    #[shape(_, k, n)] weights: Strided<W>,
    #[shape(m, chosen)] indices: In<i64>,
    #[dim] k: usize,
    #[dim] chosen: usize,
    #[dim] n: usize,
    #[shape(m, chosen, n)] mut y: Out<f32>,
    pool: &Pool,
) -> Result<()> {
    let (groups, weights) = (weights.shape()[0], Operand::new(weights)?);
    if let Some(index) = indices.iter().find(|&&index| !usize::try_from(index).is_ok_and(|at| at < groups)) {
        bail!("the group index {index} is out of range: there are {groups} groups");
    }
    if !y.is_empty() {
        let (row, group) = (|at| at / chosen * k, |at: usize| indices[at] as usize * weights.stride(2));
        let (a, b) =
            (Matrices::new(Matrix::row_major(&x, [1, k]), &row), Matrices::new(weights.matrix(), &group));
        Gemm { batch: indices.len(), ..Gemm::new(&a, &b) }.run(Cpu::new(pool), &mut y, n, &mut []);
    }
    Ok(())
}

fn infer(_: &ChosenProduct, infer: &mut Infer) -> Result<()> {
    infer.set_flops(multiply_adds(infer.shape("indices")?.iter().chain(&infer.shape("weights")?[1..])));
    Ok(())
}

fn sample(op: Sample) -> Result<Sample> {
    Ok(op.random([2, 3]).random([3, 3, 4]).input(Tensor::new([2, 2], [2_i64, 0, 1, 1])?))
}

fn samples() -> Result<Vec<Sample>> {
    Ok(vec![sample(Sample::new(GroupedMatMul::default()))?.random([3, 4])])
}

fn chosen_samples() -> Result<Vec<Sample>> {
    Ok(vec![sample(Sample::new(ChosenProduct))?])
}
