//! Einstein summation, as views, sums and matrix products.

use std::collections::BTreeMap;

use opweave::Context;
use opweave::prelude::*;

use super::equation::{Equation, Label};
use crate::compose::arguments::product;
use crate::compose::math::{cast, sum};
use crate::compose::shape::{move_axis, reshape, slice_by, transpose};
use crate::{MatMul, Mul, ONNX};

/// Multiplies its inputs and sums over the axes that the output lacks, as an equation like `ij,jk->ik` says.
///
/// A letter repeated within a term takes a diagonal, and `...` stands for any axes, which broadcast. Without
/// `->`, the output has those axes and then the letters that occur once, in ASCII order. The inputs are
/// combined from left to right.
#[op(domain = ONNX, since = [12, 28], composite, samples = samples)]
pub fn einsum<T: Number>(g: &mut Graph, operands: &[Value<T>], #[attr] equation: &str) -> Result<Value<T>> {
    let operands: Vec<_> = operands.iter().map(|operand| operand.erase()).collect();
    Ok(build(g, &operands, equation).at(|| format!("equation {equation:?}"))?.assume())
}

fn build(g: &mut Graph, operands: &[Value], equation: &str) -> Result<Value> {
    let shapes = operands.iter().map(|&operand| g.shape(operand)).collect::<Result<Vec<_>>>()?;
    let equation = Equation::parse(equation, &shapes.iter().map(|shape| shape.len()).collect::<Vec<_>>())?;
    let mut dims = BTreeMap::new();
    for (&label, &dim) in equation.inputs.iter().flatten().zip(shapes.iter().flatten()) {
        let known = dims.entry(label).or_insert(dim);
        ensure!(dim == *known || dim == 1 || *known == 1, Shape: "axes with one label have the sizes {known} and {dim}");
        *known = if dim == 1 { *known } else { dim };
    }

    // Narrow integers have no matrix product. They wrap, so a wider one ends in the same bits.
    let dtype = g.dtype(operands[0])?;
    let working = if dtype.is_int() && dtype.size() < Some(4) { DataType::I32 } else { dtype };
    let mut builder = Builder { g, dims };
    let mut result: Option<Term> = None;
    for (i, (&operand, labels)) in operands.iter().zip(&equation.inputs).enumerate() {
        let operand = cast(builder.g, operand, working)?;
        let term = builder.with_distinct_labels(operand, labels)?;
        let needed = [equation.inputs[i + 1..].concat(), equation.output.clone()].concat();
        result = Some(match result {
            Some(so_far) => builder.contract(so_far, term, &needed)?,
            None => term,
        });
    }
    let Some(result) = result else { bail!(Graph: "there are no inputs") };
    let result = builder.sum_except(result, &[&equation.output])?;
    let result = builder.arrange(&result, &equation.output)?;
    cast(g, result, dtype)
}

/// A value with a different label on each axis.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

struct Builder<'a> {
    g: &'a mut Graph,
    dims: BTreeMap<Label, usize>,
}

impl Builder<'_> {
    fn shape(&self, labels: &[Label]) -> Shape {
        labels.iter().map(|label| self.dims[label]).collect()
    }

    /// Drops the axes that are only broadcast, and takes the diagonal of those that share a label.
    fn with_distinct_labels(&mut self, value: Value, labels: &[Label]) -> Result<Term> {
        let shape = self.g.shape(value)?;
        let whole = labels.iter().zip(&shape).filter(|(label, dim)| self.dims[label] == **dim);
        let mut labels: Vec<_> = whole.map(|(&label, _)| label).collect();
        let mut value = reshape(self.g, value, &self.shape(&labels))?;
        while let Some((first, second)) = repeated(&labels) {
            let label = labels.remove(second);
            let (dim, mut merged) = (self.dims[&label], self.shape(&labels));
            merged[first] = dim * dim;
            value = move_axis(self.g, value, second, first)?;
            value = reshape(self.g, value, &merged)?;
            value = slice_by(self.g, value, first, 0..dim * dim, dim + 1)?;
        }
        Ok(Term { value, labels })
    }

    fn sum_except(&mut self, mut term: Term, kept: &[&[Label]]) -> Result<Term> {
        let is_kept = |label: &Label| kept.iter().any(|labels| labels.contains(label));
        let axes: Vec<_> = (0..term.labels.len()).filter(|&axis| !is_kept(&term.labels[axis])).collect();
        if !axes.is_empty() {
            term.value = sum(self.g, term.value, &axes, false)?;
            term.labels.retain(is_kept);
        }
        Ok(term)
    }

    fn arrange(&mut self, term: &Term, order: &[Label]) -> Result<Value> {
        let axis = |label| term.labels.iter().position(|own| own == label);
        transpose(self.g, term.value, &order.iter().filter_map(axis).collect::<Vec<_>>())
    }

    /// A batch of matrices, with each group of labels merged into one axis.
    fn matrices(&mut self, term: &Term, groups: [&[Label]; 3]) -> Result<Value> {
        let arranged = self.arrange(term, &groups.concat())?;
        // The batch keeps its axes, as merging those of a transposed tensor would need a copy.
        let mut shape = self.shape(groups[0]);
        shape.extend(groups[1..].iter().map(|labels| product(&self.shape(labels))));
        reshape(self.g, arranged, &shape)
    }

    /// The product of two terms, summed over every label that is not `needed` later.
    fn contract(&mut self, left: Term, right: Term, needed: &[Label]) -> Result<Term> {
        let left = self.sum_except(left, &[needed, &right.labels])?;
        let right = self.sum_except(right, &[needed, &left.labels])?;
        let (shared, rows): (Vec<Label>, Vec<_>) =
            left.labels.iter().partition(|label| right.labels.contains(label));
        let (batch, inner): (Vec<Label>, Vec<_>) = shared.iter().partition(|label| needed.contains(label));
        let columns: Vec<_> = right.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let (a, b) = (
            self.matrices(&left, [&batch, &rows, &inner])?,
            self.matrices(&right, [&batch, &inner, &columns])?,
        );
        let product = if inner.is_empty() { Mul.apply(self.g, a, b)? } else { MatMul.apply(self.g, a, b)? };
        let labels = [batch, rows, columns].concat();
        Ok(Term { value: reshape(self.g, product, &self.shape(&labels))?, labels })
    }
}

/// Two axes that have one label, in order.
fn repeated(labels: &[Label]) -> Option<(usize, usize)> {
    (0..labels.len()).find_map(|second| {
        Some((labels[..second].iter().position(|label| *label == labels[second])?, second))
    })
}

crate::sampling::samples! {
    samples:
        Einsum { equation: "b i j, b k j -> i b k".into() } => random([2, 3, 4]).random([2, 2, 4]),
        Einsum { equation: "...ii,j".into() } => random([2, 3, 3]).random([2]);
}
