//! The ops that take a weight as a recipe and its operands.

use opweave::ir::Split;
use opweave::kernel::product::{Gemm, GemmShape, Matrix, RoundedRows};
use opweave::kernel::tiles::{Cpu, Parts, Rect, Tiling};
use opweave::prelude::*;

use super::pieces::{Area, Cutting, with_floats};
use super::right::WeightMatrix;
use super::rounding::RoundedProduct;
use super::weight::Weight;
use super::{FromCodes, Recipe, RoundBlocks};
use crate::OPWEAVE;
use crate::compose::arguments::product;
use crate::compose::layers::{multiply_adds, transposed};
use crate::compose::shape::reshape;
use crate::linear::{Linear, split_product, with_epilogue};

/// The weight that a recipe makes. Its first `line_axes` axes count lines, along which the operands are not stored.
#[op(
    domain = OPWEAVE, private, grad = none, infer = infer_decode, split = split_decode, samples = decode_samples,
    same_as = DecodeFormula,
)]
pub(crate) fn decode(
    operands: &[Strided<Any>],
    #[attr] recipe: &Recipe,
    #[attr] line_axes: usize,
    mut y: Out<f32>,
    epilogue: Epilogue<f32>,
    pool: &Pool,
) -> Result<()> {
    const TASK: usize = 32 * 1024;
    let (weight, Cpu { backend, pool }) =
        (Weight::new(recipe, operands, line_axes), Cpu::new(pool).for_work(&[y.len(), 4]));
    let [lines, len] = [weight.lines(), weight.positions()].map(|axes| weight.whole().count(axes));
    let tiling = Tiling::new(Parts::new(lines, 1, TASK / len.max(1)), Parts::new(len, TASK, TASK));
    tiling.for_each_tile(pool, &mut y, |Rect { rows, cols, .. }, mut tile| {
        let area = Area { lines: rows, positions: cols };
        with_floats(|floats| {
            weight.for_each_piece(&area, Cutting::by_lines(1), |held, piece| {
                piece.for_each_matrix(backend, [held, &area], 1, &mut floats.decoded, |part, piece| {
                    piece.copy_to(backend, tile.block(part.lines, part.positions));
                });
            });
        });
        tile.finish(epilogue);
    });
    weight.finish()
}

/// The shape of the weight, once the operands are found to fit the recipe.
fn weight_shape(recipe: &Recipe, line_axes: usize, infer: &Infer) -> Result<Shape> {
    let shape = recipe.shape(&infer.variadic("operands")?)?;
    ensure!(line_axes <= shape.len(), Attribute: "a weight of shape {shape} cannot have {line_axes} axes of lines");
    recipe.program().check_fields(&shape, line_axes)?;
    TensorInfo::new(DataType::F32, &*shape).bytes()?;
    Ok(shape)
}

fn infer_decode(op: &Decode, infer: &mut Infer) -> Result<()> {
    let shape = weight_shape(&op.recipe, op.line_axes, infer)?;
    infer.set_transient();
    infer.set_flops(product(&shape) as u64);
    infer.set_shape("y", shape)
}

fn split_decode(op: &Decode, _: &Infer) -> Result<Option<Split>> {
    Ok((op.line_axes > 0).then(|| Split::Along { output_axis: 0, inputs: vec![("operands", 0)] }))
}

/// The formula of `Decode`.
#[op(domain = OPWEAVE, private, composite, samples = formula_samples)]
fn decode_formula(
    g: &mut Graph,
    operands: &[Value],
    #[attr] recipe: &Recipe,
    #[attr] line_axes: usize,
) -> Result<Value<f32>> {
    let _ = line_axes;
    recipe.build(g, operands)?.typed(g)
}

/// `Linear`, for the matrix that a recipe makes. That has a line for each output if `by_outputs`, and otherwise for each
/// step of the inner axis. With `rounds`, `a` first goes through `RoundBlocks`, in the blocks of the weight.
#[op(
    domain = OPWEAVE, private, infer = infer_product, split = split, samples = product_samples,
    same_as = DecodedProductFormula, grad = none,
)]
pub(crate) fn decoded_product(
    #[shape(..rows, k)] a: In<f32>,
    #[shape(_)] bias: Option<In<f32>>,
    #[shape(3, _)] affine: Option<In<f32>>,
    operands: &[Strided<Any>],
    #[attr] recipe: &Recipe,
    #[attr] line_axes: usize,
    #[attr] by_outputs: bool,
    #[attr(default = false)] rounds: bool,
    #[attr(default = 1.0)] alpha: f32,
    #[dim] rows: usize,
    #[dim] k: usize,
    #[per_thread] mut scratch: Scratch<f32>,
    mut rounded: Scratch<f32>,
    mut y: Out<f32>,
    epilogue: Epilogue<f32>,
    pool: &Pool,
) -> Result<()> {
    if y.is_empty() {
        return Ok(());
    }
    let (weight, cpu, n) = (Weight::new(recipe, operands, line_axes), Cpu::new(pool), y.len() / rows);
    let (x, bias) = (Matrix::row_major(&a, [rows, k]), bias.as_deref());
    with_epilogue(affine.as_deref(), epilogue, |epilogue| {
        if rounds {
            RoundedProduct { x, weight: &weight, alpha, bias, epilogue }.run(cpu, &mut y, &mut rounded);
        } else {
            let right = WeightMatrix { weight: &weight, by_outputs };
            Gemm { alpha, bias, epilogue, ..Gemm::new(&x, &right) }.run(cpu, &mut y, n, &mut scratch);
        }
    });
    weight.finish()
}

impl DecodedProduct {
    /// The block that `rounds` would round to, if it can be set for a weight of this shape.
    pub(crate) fn integer_block(&self, shape: &[usize]) -> Option<usize> {
        self.recipe.program().integer_block(shape, self.line_axes).filter(|_| self.by_outputs)
    }
}

/// `[k, n]`.
fn matrix_shape(shape: &[usize], line_axes: usize, by_outputs: bool) -> [usize; 2] {
    let (lines, positions) = (product(&shape[..line_axes]), product(&shape[line_axes..]));
    if by_outputs { [positions, lines] } else { [lines, positions] }
}

fn infer_product(op: &DecodedProduct, infer: &mut Infer) -> Result<()> {
    let (weight, mut shape) =
        (weight_shape(&op.recipe, op.line_axes, infer)?, Shape::from(infer.shape("a")?));
    let ([k, n], given) = (matrix_shape(&weight, op.line_axes, op.by_outputs), shape.pop().unwrap_or(1));
    ensure!(k == given, Shape: "`a` has rows of {given}, but the weight is for rows of {k}");
    for name in ["bias", "affine"] {
        let columns = infer.optional(name)?.and_then(|list| list.shape().last().copied());
        ensure!(columns.is_none_or(|columns| columns == n), Shape: "`{name}` must have {n} columns");
    }
    ensure!(!op.rounds || op.integer_block(&weight).is_some(), Attribute: "its weight cannot be multiplied in integers");
    let m = product(&shape);
    let rounded = if op.rounds { RoundedRows::scratch_len([m, k]) } else { 0 };
    // A few rows need none either, but then they could not share a template with many.
    let scratch = if op.rounds || m <= 1 { 0 } else { GemmShape { batch: 1, m, n, k }.scratch_len(1) };
    infer.set_shape("scratch", [scratch])?;
    infer.set_shape("rounded", [rounded])?;
    infer.set_flops(multiply_adds(&[m, n, k]));
    shape.push(n);
    infer.set_shape("y", shape)
}

fn split(op: &DecodedProduct, infer: &Infer) -> Result<Option<Split>> {
    let axis = if op.by_outputs { 0 } else { op.line_axes };
    let has_outputs = if op.by_outputs { op.line_axes > 0 } else { op.line_axes < op.recipe.program().rank };
    let inputs = vec![("operands", axis), ("bias", 0), ("affine", 1)];
    let output_axis = infer.shape("a")?.len() - 1;
    let split = match op.by_outputs || op.line_axes == 0 {
        true => Split::Along { output_axis, inputs },
        false => split_product(infer, output_axis, inputs, ("operands", 0))?,
    };
    Ok((has_outputs && !op.recipe.program().counts_fields(axis)).then_some(split))
}

/// The formula of `DecodedProduct`.
#[op(domain = OPWEAVE, private, composite, samples = product_formula_samples)]
fn decoded_product_formula(
    g: &mut Graph,
    a: Value<f32>,
    bias: Option<Value<f32>>,
    affine: Option<Value<f32>>,
    operands: &[Value],
    #[attr] recipe: &Recipe,
    #[attr] line_axes: usize,
    #[attr] by_outputs: bool,
    #[attr] rounds: bool,
    #[attr] alpha: f32,
) -> Result<Value<f32>> {
    let w = recipe.build(g, operands)?;
    let shape = g.shape(w)?;
    let block = recipe.program().integer_block(&shape, line_axes).filter(|_| rounds);
    let a = block.map_or(Ok(a), |block| RoundBlocks { block }.apply(g, a))?;
    let lines = reshape(g, w, &matrix_shape(&shape, line_axes, false))?;
    let w = if by_outputs { transposed(g, lines)? } else { lines };
    Linear { alpha }.apply(g, a.erase(), w, Maybe::from(bias), Maybe::from(affine))
}

/// Codes of four bits in blocks of 16, on the axes `[line, block, byte, field]`.
fn sample_recipe() -> Result<Recipe> {
    let mut g = Graph::new();
    let bytes = g.input::<u8>("bytes", [2, 2, 2, 1])?;
    let (field, scales) = (g.input::<u8>("field", [1, 1, 1, 2])?, g.input::<f32>("scales", [2, 2, 1, 1])?);
    let levels = (0..16_u8).map(|code| f32::from(code) - 8.0).collect();
    let w = FromCodes { bits: 4, run: 1, high_first: false, levels, adds: false }
        .apply(&mut g, bytes, field, scales, None)?;
    g.output("w", w)?;
    Recipe::new(Subgraph::new(g)?)
}

fn with_operands(sample: Sample) -> Result<Sample> {
    let bytes = Tensor::new([3, 2, 8, 1], (0..48_u8).map(|at| at.wrapping_mul(37)).collect::<Vec<_>>())?;
    Ok(sample
        .input(bytes)
        .input(Tensor::new([1, 1, 1, 2], [0_u8, 1])?)
        .input(Tensor::new([3, 2, 1, 1], [0.5_f32, 1.0, -2.0, 0.25, 3.0, 1.5])?))
}

fn decode_samples() -> Result<Vec<Sample>> {
    Ok(vec![with_operands(Sample::new(Decode { recipe: sample_recipe()?, line_axes: 1 }))?])
}

fn formula_samples() -> Result<Vec<Sample>> {
    Ok(vec![with_operands(Sample::new(DecodeFormula { recipe: sample_recipe()?, line_axes: 1 }))?])
}

fn product_samples() -> Result<Vec<Sample>> {
    let mut samples = Vec::new();
    for (by_outputs, rounds, rows) in
        [(true, false, 1), (true, false, 11), (false, false, 2), (true, true, 2), (true, true, 7)]
    {
        let op = DecodedProduct { recipe: sample_recipe()?, line_axes: 1, by_outputs, rounds, alpha: 0.5 };
        let [k, n] = if by_outputs { [32, 3] } else { [3, 32] };
        samples.push(with_operands(Sample::new(op).random([rows, k]).random([n]).absent())?);
    }
    Ok(samples)
}

fn product_formula_samples() -> Result<Vec<Sample>> {
    let op = DecodedProductFormula {
        recipe: sample_recipe()?,
        line_axes: 1,
        by_outputs: true,
        rounds: false,
        alpha: 0.5,
    };
    Ok(vec![with_operands(Sample::new(op).random([2, 32]).absent().absent())?])
}
