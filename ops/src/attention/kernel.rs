//! The op that attention comes to when no score has to be seen.

use std::borrow::Cow;

use opweave::ir::TileMap;
use opweave::kernel::tiles::Cpu;
use opweave::prelude::*;

use super::blocks::sample_masks;
use super::mask::check_shape;
use super::plain::repeats;
use super::scoring::{Scoring, operand_count, scalar_input};
use crate::compose::layers::multiply_adds;
use crate::kernels::{self, Attention, AttentionShape, Blocks, Cleared, Heads, Kind};
use crate::linear::Operand;
use crate::{Mul, OPWEAVE, Tanh};

/// `softmax(masks(formula(scale * ((query_scale * q) * kᵀ)))) * v`, without ever holding all the scores. A value
/// whose weight is zero is left out.
///
/// The inputs have their heads before their length, and the output after. Neighbouring heads of `q` share
/// one of `k` and `v` if those have fewer.
#[op(
    domain = OPWEAVE, since = 2, private, types(T = [f32, f16, bf16]),
    infer = infer, grad = super::gradient::gradient, samples = samples,
    checks_first, same_as = super::formula::AttentionFormula,
)]
pub(crate) fn scaled_dot_product<T: Float>(
    #[shape(batch, heads, queries, depth)] q: Strided<T>,
    #[shape(batch, key_heads, keys, depth)] k: Strided<T>,
    #[shape(batch, key_heads, keys, value_depth)] v: Strided<T>,
    /// The `BlockKinds` of the masks, the operands of the formula, and those of the masks. The operands broadcast to
    /// `[batch, heads, queries, keys]`.
    rest: &[Strided<Any>],
    #[attr(default = 1.0)] query_scale: f32,
    #[attr(default = 1.0)] scale: f32,
    /// Elementwise ops on a score and its operands.
    #[attr]
    formula: Option<&Subgraph>,
    /// Whether the formula makes nothing huge, and no NaN, of a modest score.
    #[attr(default = false)]
    is_bounded: bool,
    /// More such ops, which only add to the score or choose between it and an operand.
    #[attr]
    masks: Option<&Subgraph>,
    #[attr(default = Cleared::None)] cleared: Cleared,
    #[per_thread] mut scratch: Scratch<f32>,
    mut partials: Scratch<f32>,
    #[shape(batch, queries, heads, value_depth)] mut y: Out<f32>,
    /// Each query's greatest score, and one over the sum of its weights before they are normalised.
    #[saved]
    #[shape(batch, heads, queries, 2)]
    mut statistics: Option<Out<f32>>,
    pool: &Pool,
) -> Result<()> {
    if y.is_empty() {
        statistics.iter_mut().for_each(|statistics| statistics.fill(0.0));
        return Ok(());
    }
    let inputs = Inputs::new([q, k, v], rest, [formula, masks])?;
    let attention = inputs.attention([query_scale, scale], is_bounded, cleared);
    let AttentionShape { heads, queries, value_depth, .. } = attention.shape;
    let row = heads * value_depth;
    attention.run(
        Cpu::new(pool),
        &mut y,
        [queries * row, value_depth, row],
        statistics.as_deref_mut(),
        [&mut scratch, &mut partials],
    );
    Ok(())
}

impl ScaledDotProduct {
    /// Applies it with these steps on its scores, in place of its own.
    pub(crate) fn apply_with(self, g: &mut Graph, [q, k, v]: [Value; 3], scoring: Scoring) -> Result<Value> {
        let Scoring { formula, is_bounded, masks, inputs } = scoring;
        let inputs: Vec<_> = [q, k, v].into_iter().chain(inputs).map(Some).collect();
        Ok(g.apply(Self { formula, is_bounded, masks, ..self }, &inputs, 1)?[0])
    }
}

/// The inputs that the kernel shares with its gradient, as the tuned loops take them.
pub(super) struct Inputs<'a> {
    shape: AttentionShape,
    matrices: [Operand<'a>; 3],
    formula: Option<TileMap<'a>>,
    masks: Option<TileMap<'a>>,
    tables: (Cow<'a, [u8]>, [usize; 3]),
}

impl<'a> Inputs<'a> {
    /// [`check`] must have passed.
    pub(super) fn new<T: Float>(
        [q, k, v]: [Strided<'a, T>; 3],
        rest: &'a [Strided<'a, Any>],
        [formula, masks]: [Option<&'a Subgraph>; 2],
    ) -> Result<Self> {
        let shape = shape_of(q.shape(), v.shape());
        let (tables, (of_formula, of_masks)) = (&rest[0], rest[1..].split_at(operand_count(formula)));
        let map = |graph: Option<&'a Subgraph>, operands| {
            graph.map(|graph| TileMap::new(graph, &shape.scores(), 1, operands)).transpose()
        };
        let [items, heads, len] = [0, 1, 2].map(|axis| tables.shape()[axis]);
        let covers = |table: &[u8]| Blocks::new(table, [shape.queries, shape.keys]).is_some();
        let bytes: Cow<'a, [u8]> = match tables.layout() {
            layout if layout.is_contiguous() => tables.bytes()[layout.span()].into(),
            layout => layout.offsets().map(|offset| tables.bytes()[offset]).collect(),
        };
        ensure!(bytes.chunks(len).all(covers), "the table of blocks does not fit the scores");
        Ok(Self {
            shape,
            formula: map(formula, of_formula)?,
            masks: map(masks, of_masks)?,
            tables: (bytes, [items, heads, len]),
            matrices: [Operand::new(q)?, Operand::new(k)?, Operand::new(v)?],
        })
    }

    pub(super) fn attention(
        &self,
        [query_scale, scale]: [f32; 2],
        is_bounded: bool,
        cleared: Cleared,
    ) -> Attention<'_> {
        let [q, k, v] = self.matrices.each_ref().map(heads);
        let scoring = kernels::Scoring {
            formula: self.formula.as_ref(),
            is_bounded,
            masks: self.masks.as_ref(),
            tables: (&self.tables.0, self.tables.1),
        };
        Attention { shape: self.shape, q, k, v, scoring, query_scale, scale, cleared }
    }
}

pub(super) fn heads<'a>(operand: &'a Operand<'_>) -> Heads<'a> {
    Heads { first: operand.matrix(), strides: [operand.stride(3), operand.stride(2)] }
}

pub(super) fn shape_of(q: &[usize], v: &[usize]) -> AttentionShape {
    AttentionShape {
        batch: q[0],
        heads: q[1],
        queries: q[2],
        depth: q[3],
        key_heads: v[1],
        keys: v[2],
        value_depth: v[3],
    }
}

/// Checks what the contracts of the kernel and of its gradient cannot.
pub(super) fn check(infer: &Infer, [formula, masks]: [Option<&Subgraph>; 2]) -> Result<AttentionShape> {
    let shape = shape_of(infer.shape("q")?, infer.shape("v")?);
    let AttentionShape { batch, heads, key_heads, depth, value_depth, .. } = shape;
    repeats(heads, key_heads)?;
    ensure!(depth.max(value_depth) <= u32::MAX as usize, Limit: "heads of {depth} and {value_depth} elements are too long");
    let rest = infer.variadic("rest")?;
    let wanted = operand_count(formula) + operand_count(masks);
    ensure!(rest.len() == 1 + wanted, Graph: "its graphs take {wanted} operands, but it has {}", rest.len() - 1);
    let is_table = matches!(*rest[0].shape(), [items, own, len] if len > 0 && [1, batch].contains(&items) && [1, heads].contains(&own));
    ensure!(is_table && rest[0].dtype() == DataType::U8, Shape: "{:?} is not a table of blocks", rest[0]);
    for operand in &rest[1..] {
        check_shape(operand.shape(), shape.scores())?;
    }
    Ok(shape)
}

fn infer(op: &ScaledDotProduct, infer: &mut Infer) -> Result<()> {
    let shape = check(infer, [op.formula.as_ref(), op.masks.as_ref()])?;
    let AttentionShape { batch, heads, queries, keys, depth, value_depth, .. } = shape;
    infer.set_flops(multiply_adds(&[batch, heads, queries, keys, depth + value_depth]));
    infer.set_shape("partials", [shape.partials_len()])?;
    infer.set_shape("scratch", [shape.scratch_len(1)])
}

/// `tanh(score) * gain`.
pub(super) fn sample_formula() -> Result<Subgraph> {
    let mut body = Graph::new();
    let (score, gain) = (scalar_input(&mut body, DataType::F32)?, scalar_input(&mut body, DataType::F32)?);
    let capped = Tanh.apply(&mut body, score)?;
    let result = Mul.apply(&mut body, capped, gain)?;
    body.add_output(result)?;
    Subgraph::new(body)
}

fn samples() -> Result<Vec<Sample>> {
    let sample = |op: ScaledDotProduct| {
        let op = ScaledDotProduct { query_scale: 0.25, scale: 2.0, ..op };
        let sample = Sample::new(op).random([2, 4, 3, 2]).random([2, 2, 4, 2]).random([2, 2, 4, 3]);
        Ok::<_, opweave::Error>(sample.input(Tensor::new([1, 1, 3], Kind::Mixed.everywhere())?))
    };
    let (formula, masks) = (Some(sample_formula()?), Some(sample_masks()?));
    let changed = ScaledDotProduct { formula, masks, cleared: Cleared::Masked, ..Default::default() };
    Ok(vec![
        sample(ScaledDotProduct::default())?,
        sample(changed)?.random([4, 1, 1]).random([2, 1, 1, 4]).input([true, false, true, true]),
    ])
}
