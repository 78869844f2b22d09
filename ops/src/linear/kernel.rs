//! The one op that every product of `f32`, `f16` and `bf16` matrices comes to.

use opweave::ir::Split;
use opweave::kernel::product::{Gemm, GemmShape, Matrices, MatrixElement, PackedB, Right};
use opweave::kernel::tiles::Cpu;
use opweave::prelude::*;
use opweave::tensor::broadcast_shapes;

use super::matmul::scaled_product;
use super::{Operand, check_no_affine, with_epilogue};
use crate::OPWEAVE;
use crate::compose::arguments::product;
use crate::compose::layers::{multiply_adds, transposed};
use crate::compose::math::cast_like;
use crate::compose::shape::reshape;

/// `alpha * a * b + bias`, for batches of matrices that broadcast together. Sums are in `f32`.
#[op(
    domain = OPWEAVE, private, types(A = [f32, f16, bf16], B = [f32, f16, bf16]),
    infer = infer, grad = gradient, split = split, samples = samples,
    checks_first, same_as = crate::formulas::LinearFormula,
)]
pub(crate) fn linear<A: Float, B: MatrixElement>(
    #[shape(..left, _, k)] a: Strided<A>,
    #[shape(..right, k, n)] b: Strided<B>,
    #[shape(n)] bias: Option<In<f32>>,
    /// A shift, a factor and another shift for each column, which follow the bias.
    #[shape(3, n)]
    affine: Option<In<f32>>,
    #[attr(default = 1.0)] alpha: f32,
    #[prepare(pack, from = b, restore = unpack)] packed: Option<&PackedB>,
    #[per_thread] mut scratch: Scratch<f32>,
    mut y: Out<f32>,
    epilogue: Epilogue<f32>,
    pool: &Pool,
) -> Result<()> {
    if y.is_empty() {
        return Ok(());
    }
    let (batch, n) = (&y.shape()[..y.shape().len() - 2], y.shape()[y.shape().len() - 1]);
    let (a, b) = (Operand::new(a)?, if packed.is_none() { Some(Operand::new(b)?) } else { None });
    let left_offset = |index| a.batch_offset(batch, index);
    let right_offset = |index| b.as_ref().map_or(0, |b| b.batch_offset(batch, index));
    let plain = b.as_ref().map(|b| Matrices::new(b.matrix(), &right_offset));
    let right: &dyn Right = match (packed, &plain) {
        (Some(packed), _) => packed,
        (None, Some(plain)) => plain,
        (None, None) => bail!(Internal: "the right operand is neither packed nor plain"),
    };
    // One tall product packs and reads a shared `b` less often than a batch of short ones.
    let stacked = a.stacked().filter(|_| b.as_ref().is_none_or(Operand::is_one_matrix));
    let apart = Matrices::new(a.matrix(), &left_offset);
    let gemm = match &stacked {
        Some(rows) => Gemm::new(rows, right),
        None => Gemm { batch: batch.iter().product(), ..Gemm::new(&apart, right) },
    };
    with_epilogue(affine.as_deref(), epilogue, |epilogue| {
        Gemm { alpha, bias: bias.as_deref(), epilogue, ..gemm }.run(Cpu::new(pool), &mut y, n, &mut scratch);
    });
    Ok(())
}

fn pack<B: Float>(_: &Linear, b: Strided<B>) -> Result<Option<PackedB>> {
    let b = Operand::new(b)?;
    b.is_one_matrix().then(|| PackedB::new(Cpu::new(&Pool::serial()), b.matrix())).transpose()
}

fn unpack<B: MatrixElement>(_: &Linear, packed: &PackedB, mut b: Out<B>) -> Result<()> {
    packed.unpack(&mut b, [packed.shape()[1], 1]);
    Ok(())
}

/// Sets the shape of `y` and the cost, from the inputs `a` and `b`. All rows count as those of one matrix.
pub(crate) fn infer_product(infer: &mut Infer) -> Result<GemmShape> {
    let ([left @ .., m, k], [right @ .., _, n]) = (infer.shape("a")?, infer.shape("b")?) else {
        bail!(Shape: "both operands must have at least two axes");
    };
    let mut shape = broadcast_shapes(left, right)?;
    shape.push(*m);
    let rows = product(&shape);
    shape.push(*n);
    infer.set_flops(multiply_adds(&[rows, *n, *k]));
    infer.set_shape("y", shape)?;
    Ok(GemmShape { batch: 1, m: rows, n: *n, k: *k })
}

fn infer(_: &Linear, infer: &mut Infer) -> Result<()> {
    let shape = infer_product(infer)?;
    infer.set_shape("scratch", [shape.scratch_len(1)])
}

fn split(_: &Linear, infer: &Infer) -> Result<Option<Split>> {
    let (left, right) = (infer.shape("a")?.len(), infer.shape("b")?.len());
    let (output_axis, inputs) = (left.max(right) - 1, vec![("b", right - 1), ("bias", 0), ("affine", 1)]);
    Ok(Some(split_product(infer, output_axis, inputs, ("b", right - 2))?))
}

/// How a product of `a` and a weight splits. `inner` is the weight's side of the inner axis.
pub(crate) fn split_product(
    infer: &Infer,
    output_axis: usize,
    inputs: Vec<(&'static str, usize)>,
    inner: (&'static str, usize),
) -> Result<Split> {
    // The affine steps need the whole sum.
    if infer.optional("affine")?.is_some() {
        return Ok(Split::Along { output_axis, inputs });
    }
    let summed = vec![("a", infer.shape("a")?.len() - 1), inner];
    Ok(Split::AlongOrSummed { output_axis, inputs, summed, once: vec!["bias"] })
}

fn gradient(op: &Linear, g: &mut Graph, backward: &mut Backward) -> Result<()> {
    check_no_affine(backward)?;
    if backward.wants("bias") {
        backward.set("bias", backward.gradient("y")?)?;
    }
    product_gradient(g, backward, op.alpha)
}

/// The gradients of `a` and `b`, where `y` is `alpha * a * b`.
pub(super) fn product_gradient(g: &mut Graph, backward: &mut Backward, alpha: f32) -> Result<()> {
    let (mut a, b, mut dy) = (backward.input("a")?, backward.input("b")?, backward.gradient("y")?);
    if backward.wants("a") {
        let bt = transposed(g, b)?;
        let da = scaled_product(g, dy, bt, alpha)?;
        backward.set("a", cast_like(g, da, a)?)?;
    }
    if backward.wants("b") {
        // With the rows of the whole batch as one matrix, the product itself sums over the batch.
        if let (&[k, n], [leading @ .., _]) = (&*g.shape(b)?, &*g.shape(a)?) {
            let rows = leading.iter().product();
            (a, dy) = (reshape(g, a, &[rows, k])?, reshape(g, dy, &[rows, n])?);
        }
        let at = transposed(g, a)?;
        let db = scaled_product(g, at, dy, alpha)?;
        backward.set("b", cast_like(g, db, b)?)?;
    }
    Ok(())
}

fn samples() -> Result<Vec<Sample>> {
    let sample = || Sample::new(Linear { alpha: 0.5 });
    Ok(vec![
        sample().random([2, 3, 4]).random([4, 5]).random([5]).absent(),
        sample().random([2, 1, 1, 3]).random([3, 3, 2]).absent().absent(),
        sample().random([2, 0]).random([0, 3]).random([3]).absent(),
    ])
}
