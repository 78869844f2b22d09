//! The gradient of `ScaledDotProduct`. The forward pass keeps two numbers for each query, and no scores.

use opweave::ir::TileMap;
use opweave::kernel::tiles::Cpu;
use opweave::prelude::*;
use opweave::transform::Autodiff;

use super::formula::AttentionFormula;
use super::kernel::{Inputs, ScaledDotProduct, check, heads, sample_formula, shape_of};
use super::plain::{HEADS_AND_LENGTH, sum_repeats};
use super::scoring::{inline_all, scalar_input};
use crate::compose::layers::multiply_adds;
use crate::compose::math::{cast, cast_like, sum};
use crate::compose::shape::{reshape, transpose};
use crate::elementwise::Weigh;
use crate::kernels::{AttentionShape, Cleared, Gradient, Kind, OperandGradient};
use crate::linear::Operand;
use crate::{Identity, OPWEAVE};

/// With fewer heads in all than this, their keys are cut into parts, so that threads have enough tasks.
const LEAST_TASKS: usize = 8;
const LEAST_KEYS_IN_A_PART: usize = 256;

pub(super) fn gradient(op: &ScaledDotProduct, g: &mut Graph, backward: &mut Backward) -> Result<()> {
    let [q, k, v] = [backward.input("q")?, backward.input("k")?, backward.input("v")?];
    let mut rest = backward.inputs("rest")?;
    let mut wanted = Vec::new();
    for (operand, is_wanted) in backward.wants_each("rest")?.into_iter().skip(1).enumerate() {
        if is_wanted && g.dtype(rest[1 + operand])?.is_float() {
            wanted.push(operand);
        }
    }
    let dtypes = rest[1..].iter().map(|&operand| g.dtype(operand)).collect::<Result<Vec<_>>>()?;
    let slopes = slopes([op.formula.as_ref(), op.masks.as_ref()], &dtypes, &wanted)?;
    if slopes.as_ref().is_some_and(|slopes| !TileMap::accepts(slopes)) {
        return through_all_scores(op, g, backward, &wanted);
    }

    // The weighted mean of a query's weight gradients is also the dot product of its output with its gradient.
    let dy = backward.gradient("y")?;
    let terms = Weigh.apply(g, dy, backward.output("y")?)?;
    let levels = sum(g, terms, &[3], true)?;
    let (dy, levels) = (transpose(g, dy, &HEADS_AND_LENGTH)?, transpose(g, levels, &HEADS_AND_LENGTH)?);

    let AttentionShape { batch, heads, key_heads, keys, .. } = shape_of(&g.shape(q)?, &g.shape(v)?);
    // Each part would need its own gradient of an operand, which may be as large as the scores.
    let most_parts = if wanted.is_empty() { (keys / LEAST_KEYS_IN_A_PART).max(1) } else { 1 };
    let ScaledDotProduct { query_scale, scale, formula, is_bounded, masks, cleared } = op.clone();
    let parts = LEAST_TASKS.div_ceil((batch * heads).max(1)).min(most_parts);
    let kernel = AttentionGradient {
        query_scale,
        scale,
        formula,
        is_bounded,
        masks,
        cleared,
        slopes,
        wanted: wanted.clone(),
        parts,
    };
    let inputs =
        [q, k, v, dy, levels, backward.output("statistics")?].into_iter().chain(rest.iter().copied());
    let gradients = g.apply(kernel, &inputs.map(Some).collect::<Vec<_>>(), 3 + wanted.len())?;

    let dq =
        if parts == 1 { reshape(g, gradients[0], &g.shape(q)?)? } else { sum(g, gradients[0], &[2], false)? };
    backward.set("q", cast_like(g, dq, q)?)?;
    for (name, gradient) in [("k", gradients[1]), ("v", gradients[2])] {
        let gradient = sum_repeats(g, gradient, key_heads)?;
        backward.set(name, cast_like(g, gradient, q)?)?;
    }
    for (&operand, &gradient) in wanted.iter().zip(&gradients[3..]) {
        rest[1 + operand] = cast_like(g, gradient, rest[1 + operand])?;
    }
    // The other operands stand in for gradients that nobody reads.
    backward.set_all("rest", rest)
}

/// A graph from the gradient of a score, its product and the operands to the gradients of that product and of the
/// wanted operands. `None` if the score is the product.
fn slopes(
    graphs: [Option<&Subgraph>; 2],
    operands: &[DataType],
    wanted: &[usize],
) -> Result<Option<Subgraph>> {
    if graphs.iter().all(Option::is_none) {
        return Ok(None);
    }
    let mut body = Graph::new();
    let (gradient, product) =
        (scalar_input(&mut body, DataType::F32)?, scalar_input(&mut body, DataType::F32)?);
    let operands =
        operands.iter().map(|&dtype| scalar_input(&mut body, dtype)).collect::<Result<Vec<_>>>()?;
    let score = inline_all(&mut body, graphs, product, &operands)?;
    let required: Vec<_> =
        std::iter::once(product).chain(wanted.iter().map(|&operand| operands[operand])).collect();
    for gradient in Autodiff::new().gradients(&mut body, &[(score, Some(gradient))], &required)? {
        let gradient = cast(&mut body, gradient, DataType::F32)?;
        body.add_output(gradient)?;
    }
    Subgraph::new(body).map(Some)
}

/// The gradient of the formula, for an elementwise op whose own gradient cannot run on a tile.
fn through_all_scores(
    op: &ScaledDotProduct,
    g: &mut Graph,
    backward: &mut Backward,
    wanted: &[usize],
) -> Result<()> {
    // One value may be given twice, and each use needs its own gradient.
    let mut inputs = backward.inputs("q")?;
    for input in &mut inputs {
        *input = Identity.apply(g, *input)?;
    }
    let ScaledDotProduct { query_scale, scale, formula, is_bounded, masks, cleared } = op.clone();
    let formula = AttentionFormula { query_scale, scale, formula, is_bounded, masks, cleared };
    let y = g.apply(formula, &inputs.iter().copied().map(Some).collect::<Vec<_>>(), 1)?[0];
    let positions: Vec<_> = (0..3).chain(wanted.iter().map(|operand| 4 + operand)).collect();
    let required: Vec<_> = positions.iter().map(|&position| inputs[position]).collect();
    let gradients = Autodiff::new().gradients(g, &[(y, Some(backward.gradient("y")?))], &required)?;
    for (position, gradient) in positions.into_iter().zip(gradients) {
        inputs[position] = gradient;
    }
    backward.set_all("q", inputs)
}

/// The gradients of the inputs of a `ScaledDotProduct`, in pieces that are yet to be summed.
#[op(
    domain = OPWEAVE, since = 2, private, types(T = [f32, f16, bf16]), infer = infer, samples = samples,
    checks_first, same_as = super::formula::AttentionGradientFormula,
)]
fn attention_gradient<T: Float>(
    #[shape(batch, heads, queries, depth)] q: Strided<T>,
    #[shape(batch, key_heads, keys, depth)] k: Strided<T>,
    #[shape(batch, key_heads, keys, value_depth)] v: Strided<T>,
    #[shape(batch, heads, queries, value_depth)] dy: Strided<f32>,
    /// The dot product of each query's output with its gradient.
    #[shape(batch, heads, queries, 1)]
    levels: In<f32>,
    /// What the forward pass saved, which spares computing it again.
    #[shape(batch, heads, queries, 2)]
    statistics: Option<In<f32>>,
    rest: &[Strided<Any>],
    #[attr] query_scale: f32,
    #[attr] scale: f32,
    #[attr] formula: Option<&Subgraph>,
    #[attr] is_bounded: bool,
    #[attr] masks: Option<&Subgraph>,
    #[attr] cleared: Cleared,
    /// The gradient of the formula and the masks together.
    #[attr]
    slopes: Option<&Subgraph>,
    /// The operands whose gradients it gives.
    #[attr]
    wanted: &[usize],
    /// How many parts the keys are cut into.
    #[attr]
    parts: usize,
    #[per_thread] mut scratch: Scratch<f32>,
    #[shape(batch, heads, parts, queries, depth)] mut dq: Out<f32>,
    #[shape(batch, heads, keys, depth)] mut dk: Out<f32>,
    /// That of the values, and then those of the wanted operands, each for every head.
    others: &mut [Out<f32>],
    pool: &Pool,
) -> Result<()> {
    let inputs = Inputs::new([q, k, v], rest, [formula, masks])?;
    let attention = inputs.attention([query_scale, scale], is_bounded, cleared);
    let slopes =
        slopes.map(|slopes| TileMap::new(slopes, &attention.shape.scores(), 2, &rest[1..])).transpose()?;
    let dy = Operand::new(dy)?;
    let gradient = Gradient {
        attention,
        dy: heads(&dy),
        levels: &levels,
        statistics: statistics.as_deref(),
        slopes: slopes.as_ref(),
        parts,
    };
    let Some((dv, operands)) = others.split_first_mut() else { return Ok(()) };
    let operands = operands
        .iter_mut()
        .map(|operand| OperandGradient { shape: [operand.shape()[2], operand.shape()[3]], data: operand });
    gradient.run(Cpu::new(pool), [&mut dq, &mut dk, dv], operands.collect(), &mut scratch);
    Ok(())
}

/// The shape in which the kernel gives the gradient of an operand. A sum over all the scores is left to the graph,
/// which keeps it accurate.
pub(super) fn operand_gradient_shape(
    operand: &[usize],
    [batch, heads, queries, keys]: [usize; 4],
) -> [usize; 4] {
    let varies = |back: usize| operand.iter().nth_back(back).is_some_and(|&len| len != 1);
    match (varies(1), varies(0)) {
        (_, false) => [batch, heads, queries, 1],
        (false, true) => [batch, heads, 1, keys],
        (true, true) => [batch, heads, queries, keys],
    }
}

fn infer(op: &AttentionGradient, infer: &mut Infer) -> Result<()> {
    let shape = check(infer, [op.formula.as_ref(), op.masks.as_ref()])?;
    let AttentionShape { batch, heads, queries, keys, depth, value_depth, .. } = shape;
    let results = op.slopes.as_ref().map_or(1, Subgraph::output_count);
    let fits = op.parts == 1 || (op.parts > 1 && op.wanted.is_empty());
    ensure!(fits && results == 1 + op.wanted.len() && infer.output_count() == 2 + results, Attribute: "its outputs do not fit its attributes");
    let rest = infer.variadic("rest")?;
    let mut shapes = vec![[batch, heads, keys, value_depth]];
    for &operand in &op.wanted {
        let Some(operand) = rest[1..].get(operand) else { bail!(Attribute: "it has no operand {operand}") };
        shapes.push(operand_gradient_shape(operand.shape(), shape.scores()));
    }
    infer.set_variadic("others", shapes.into_iter().map(|shape| TensorInfo::new(DataType::F32, shape)))?;
    infer.set_flops(multiply_adds(&[batch, heads, queries, keys, 3 * depth + 2 * value_depth]));
    infer.set_shape("scratch", [shape.gradient_scratch_len(1, op.wanted.len())])
}

fn samples() -> Result<Vec<Sample>> {
    let plain = AttentionGradient {
        query_scale: 0.25,
        scale: 2.0,
        formula: None,
        is_bounded: true,
        masks: None,
        cleared: Cleared::None,
        slopes: None,
        wanted: Vec::new(),
        parts: 2,
    };
    let (formula, masks) = (Some(sample_formula()?), None);
    let (wanted, parts) = (vec![0], 1);
    let slopes = slopes([formula.as_ref(), masks.as_ref()], &[DataType::F32], &wanted)?;
    let changed = AttentionGradient { formula, masks, slopes, wanted, parts, ..plain.clone() };
    let sample = |op| {
        let sample = Sample::new(op).random([2, 4, 3, 2]).random([2, 2, 4, 2]).random([2, 2, 4, 3]);
        let sample = sample.random([2, 4, 3, 3]).random([2, 4, 3, 1]).absent();
        Ok::<_, opweave::Error>(sample.input(Tensor::new([1, 1, 3], Kind::Plain.everywhere())?))
    };
    Ok(vec![sample(plain)?.outputs(3), sample(changed)?.random([4, 1, 1]).outputs(4)])
}
