//! What happens to the scores between their product and the softmax, as graphs that the tiled kernel runs.

use std::collections::HashMap;

use opweave::ir::NodeRef;
use opweave::prelude::*;

use super::blocks::BlockKinds;
use crate::compose::inline::inline;
use crate::compose::math::single_constant;
use crate::kernels::Kind;
use crate::{Div, Mul, Tanh};

/// A formula that multiplies a modest score by no more than this keeps it far from a mask.
const MOST_GAIN: f64 = 1e6;

/// Elementwise ops of a graph, from `products` through `unmasked` to `scores`.
pub(crate) struct ScoreOps<'a> {
    pub(crate) products: Value,
    /// From here on, the ops only add to the scores, or choose between them and something else.
    pub(crate) unmasked: Value,
    pub(crate) scores: Value,
    /// Whether the op that computes a value, which is not made from the products, runs in the kernel too.
    pub(crate) takes_in: &'a dyn Fn(Value) -> bool,
    /// A value that broadcasts as this one does, and is no larger.
    pub(crate) unexpanded: &'a dyn Fn(&Graph, Value) -> Value,
}

/// The attributes and the last inputs of a `ScaledDotProduct`.
#[derive(Clone)]
pub(crate) struct Scoring {
    pub(crate) formula: Option<Subgraph>,
    pub(crate) is_bounded: bool,
    pub(crate) masks: Option<Subgraph>,
    /// The table of the masks' blocks, the operands of the formula, and those of the masks.
    pub(crate) inputs: Vec<Value>,
}

impl Scoring {
    pub(crate) fn new(g: &mut Graph, ops: &ScoreOps<'_>) -> Result<Self> {
        let (formula, formula_operands) = extract(g, ops, ops.products, ops.unmasked)?.unzip();
        let (masks, mask_operands) = extract(g, ops, ops.unmasked, ops.scores)?.unzip();
        let table = match masks.as_ref().zip(mask_operands.as_ref()) {
            Some((masks, operands)) => BlockKinds::shared(g, masks, operands)?,
            None => g.constant(Tensor::new([1, 1, 3], Kind::Plain.everywhere())?),
        };
        let operands = formula_operands.into_iter().chain(mask_operands).flatten();
        Ok(Self {
            formula,
            is_bounded: gain(g, ops.products, ops.unmasked).is_some(),
            masks,
            inputs: std::iter::once(table).chain(operands).collect(),
        })
    }
}

/// The ops from `from` to `to` as a graph on scalars, and its inputs after the first. `None` if there are none.
fn extract(g: &Graph, ops: &ScoreOps<'_>, from: Value, to: Value) -> Result<Option<(Subgraph, Vec<Value>)>> {
    if from == to {
        return Ok(None);
    }
    let mut copier = Copier { g, ops, body: Graph::new(), copies: HashMap::new(), operands: Vec::new() };
    let first = scalar_input(&mut copier.body, g.dtype(from)?)?;
    copier.copies.insert(from, first);
    let result = copier.copy(to)?;
    copier.body.add_output(result)?;
    Ok(Some((Subgraph::new(copier.body)?, copier.operands)))
}

pub(super) fn scalar_input(body: &mut Graph, dtype: DataType) -> Result<Value> {
    body.add_input(&format!("input_{}", body.inputs().len()), TensorInfo::new(dtype, Shape::new()))
}

struct Copier<'a> {
    g: &'a Graph,
    ops: &'a ScoreOps<'a>,
    body: Graph,
    copies: HashMap<Value, Value>,
    operands: Vec<Value>,
}

impl Copier<'_> {
    fn copy(&mut self, value: Value) -> Result<Value> {
        let value =
            if self.copies.contains_key(&value) { value } else { (self.ops.unexpanded)(self.g, value) };
        if let Some(&copy) = self.copies.get(&value) {
            return Ok(copy);
        }
        let copy = match self.g.writer(value).filter(|_| (self.ops.takes_in)(value)) {
            Some(node) => {
                let inputs =
                    node.inputs().into_iter().map(|input| input.map(|input| self.copy(input)).transpose());
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                self.body.apply(node.op().clone(), &inputs, 1)?[0]
            }
            None => {
                self.operands.push(value);
                scalar_input(&mut self.body, self.g.dtype(value)?)?
            }
        };
        self.copies.insert(value, copy);
        Ok(copy)
    }
}

/// A factor by which `value` cannot exceed `products` in magnitude, if the ops between them show one.
fn gain(g: &Graph, products: Value, value: Value) -> Option<f64> {
    if value == products {
        return Some(1.0);
    }
    let node = g.writer(value)?;
    let constant =
        |index| single_constant(g, node.input(index).filter(|&input| input != products)?).map(f64::abs);
    let (input, factor) = match (constant(0), constant(1)) {
        _ if is::<Tanh>(node) => (0, 1.0),
        (None, Some(factor)) if is::<Mul>(node) => (0, factor),
        (Some(factor), None) if is::<Mul>(node) => (1, factor),
        (None, Some(divisor)) if is::<Div>(node) => (0, divisor.recip()),
        _ => return None,
    };
    Some(gain(g, products, node.input(input)?)? * factor).filter(|&gain| gain <= MOST_GAIN)
}

pub(crate) fn is<O: opweave::ir::Op>(node: NodeRef<'_>) -> bool {
    node.op().downcast::<O>().is_some()
}

/// How many inputs a graph of the kernel has after its first.
pub(super) fn operand_count(graph: Option<&Subgraph>) -> usize {
    graph.map_or(0, |graph| graph.input_count().saturating_sub(1))
}

/// Applies the graphs of a kernel to the products of the queries and keys. `operands` are those of both.
pub(super) fn inline_all(
    g: &mut Graph,
    graphs: [Option<&Subgraph>; 2],
    products: Value,
    mut operands: &[Value],
) -> Result<Value> {
    let mut scores = products;
    for graph in graphs.into_iter().flatten() {
        let own = operands.split_off(..operand_count(Some(graph))).unwrap_or_default();
        let arguments: Vec<_> = std::iter::once(scores).chain(own.iter().copied()).collect();
        scores = inline(g, graph, &arguments)?.first().copied().unwrap_or(scores);
    }
    Ok(scores)
}
