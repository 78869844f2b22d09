//! A weight's formula in the form that the decoding ops take.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use opweave::prelude::*;
use opweave::system::Restride;

use super::codes::with_codes;
use super::terms::{Kind, Leaf, Source, Terms};
use crate::cast::Convert;
use crate::compose::arguments::product;
use crate::decode::{Axes, Pick, Recipe};
use crate::patterns::layout::view_chain;

/// A weight of fewer elements is decoded once and kept.
const LEAST_WEIGHTS: usize = 16 << 10;
/// The most nodes that a formula can have.
const MOST_NODES: usize = 256;

/// A matrix that is made from constants that are smaller than it.
pub(super) struct Formula {
    terms: Terms,
    root: usize,
    /// Whether its largest constant is stored column by column.
    is_transposed: bool,
}

/// What the decoding ops take.
pub(super) struct Decoding {
    pub recipe: Recipe,
    pub shape: Vec<usize>,
    pub line_axes: usize,
    operands: Vec<(Source, Restride)>,
}

/// Whether a value is computed, by more than views, from nothing but constants. It asks for no size.
pub(super) fn is_derived(g: &Graph, w: Value) -> bool {
    if view_chain(g, w).last().is_none_or(|&source| g.writer(source).is_none()) {
        return false;
    }
    let (mut pending, mut seen) = (vec![w], HashSet::new());
    while let Some(value) = pending.pop() {
        let Some(node) = g.writer(value) else {
            if g.is_fixed(value) {
                continue;
            }
            return false;
        };
        let definition = node.op().definition();
        let is_plain = !(definition.random
            || definition.replicated
            || definition.remote.is_some()
            || node.op().is_inplace());
        let is_free = node.befores().is_empty() && node.afters().is_empty() && !node.inputs().is_empty();
        if !(is_plain && is_free) || seen.len() > MOST_NODES {
            return false;
        }
        pending.extend(node.inputs().into_iter().flatten().filter(|&input| seen.insert(input)));
    }
    true
}

impl Formula {
    /// That of a value that [is derived](is_derived), taken as a matrix of this shape.
    pub(super) fn of(g: &Graph, w: Value, shape: [usize; 2]) -> Option<Self> {
        let info = g.info(w).ok().filter(|info| info.len() > LEAST_WEIGHTS)?;
        let (terms, root) = Terms::of(g, w, shape)
            .filter(|_| matches!(info.dtype(), DataType::F32 | DataType::F16 | DataType::BF16))?;
        let count = |axes: Axes| {
            (0..terms.shape.len())
                .filter(|axis| axes >> axis & 1 == 1)
                .map(|axis| terms.shape[axis])
                .product::<usize>()
        };
        let (mut sources, mut largest) = (HashMap::new(), None);
        for term in needed(&terms, root).into_iter().map(|term| &terms.terms[term]) {
            if let Kind::Leaf(Leaf { source: Source::Value(value), access, .. }) = &term.kind {
                sources.insert(*value, g.info(*value).ok()?.bytes().ok()?);
                largest =
                    largest.filter(|&(_, len)| len >= count(term.axes)).or(Some((access, count(term.axes))));
            }
        }
        let is_smaller = sources.values().sum::<usize>() <= info.bytes().ok()? / 4 * 3;
        let nearest = largest?
            .0
            .strides
            .iter()
            .enumerate()
            .filter(|(_, stride)| **stride > 0)
            .min_by_key(|(_, stride)| **stride)?;
        let is_transposed = nearest.0 < terms.row_axes;
        (is_smaller && count(terms.terms[root].axes) == info.len()).then_some(Self {
            terms,
            root,
            is_transposed,
        })
    }

    pub(super) fn is_transposed(&self) -> bool {
        self.is_transposed
    }

    /// The matrix of 16-bit floats, if all that it does is to widen one.
    pub(super) fn narrow_matrix(&self, g: &mut Graph) -> Result<Option<Value>> {
        let Terms { shape, terms, .. } = &self.terms;
        let Kind::Map(op, _) = &terms[self.root].kind else { return Ok(None) };
        match op.downcast::<Convert>().map(|_| &terms[terms[self.root].inputs()[0]]) {
            Some(term) if shape.len() == 2 && matches!(term.dtype, DataType::F16 | DataType::BF16) => {
                let Kind::Leaf(leaf @ Leaf { source: Source::Value(value), .. }) = &term.kind else {
                    return Ok(None);
                };
                view_of(leaf, shape, &[0, 1]).apply(g, *value).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// With a line for each row, or if `by_columns`, for each column.
    pub(super) fn decoding(mut self, g: &Graph, by_columns: bool) -> Result<Decoding> {
        let (rank, row_axes) = (self.terms.shape.len(), self.terms.row_axes);
        let (lines, positions) =
            if by_columns { (row_axes..rank, 0..row_axes) } else { (0..row_axes, row_axes..rank) };
        let root = with_codes(g, &mut self.terms, self.root, positions.clone().map(|axis| 1 << axis).sum());
        let (line_axes, order): (_, Vec<_>) = (lines.len(), lines.chain(positions).collect());

        let (mut body, mut values, mut operands) = (Graph::new(), HashMap::new(), Vec::new());
        for index in needed(&self.terms, root) {
            let term = &self.terms.terms[index];
            let value = match &term.kind {
                Kind::Leaf(leaf) => {
                    match scalar(g, leaf, term.dtype).filter(|_| term.axes == 0 && leaf.entries.is_none()) {
                        Some(scalar) => body.constant(scalar),
                        None => {
                            let view = view_of(leaf, &self.terms.shape, &order);
                            let shape: Vec<_> = view.shape.iter().map(|&len| len.min(2)).collect();
                            operands.push((leaf.source.clone(), view));
                            body.add_input(
                                &format!("operand_{}", operands.len()),
                                TensorInfo::new(term.dtype, &shape[..]),
                            )?
                        }
                    }
                }
                Kind::Map(op, inputs) => {
                    let inputs: Vec<_> =
                        inputs.iter().map(|input| input.map(|input| values[&input])).collect();
                    body.apply(op.clone(), &inputs, 1)?[0]
                }
                Kind::Pick([table, indices]) => Pick.apply(&mut body, values[table], values[indices])?,
            };
            values.insert(index, value);
        }
        body.output("weight", values[&root])?;
        let shape = order.iter().map(|&axis| self.terms.shape[axis]).collect();
        Ok(Decoding { recipe: Recipe::shared(body)?, shape, line_axes, operands })
    }
}

/// The terms that one is made from, in order, and itself.
fn needed(terms: &Terms, root: usize) -> Vec<usize> {
    let mut is_needed = vec![false; root + 1];
    is_needed[root] = true;
    for term in (0..=root).rev() {
        if is_needed[term] {
            terms.terms[term].inputs().into_iter().for_each(|input| is_needed[input] = true);
        }
    }
    (0..=root).filter(|&term| is_needed[term]).collect()
}

/// The one element that a leaf has, if it is at hand.
fn scalar(g: &Graph, leaf: &Leaf, dtype: DataType) -> Option<Tensor> {
    let tensor = match &leaf.source {
        Source::Tensor(tensor) => tensor,
        Source::Value(value) if g.info(*value).ok()?.len() == 1 => g.constant_of(*value).ok()?,
        Source::Value(_) => return None,
    };
    let size = dtype.size()?;
    Tensor::from_bytes(
        TensorInfo::new(dtype, []),
        tensor.bytes().get(leaf.access.offset * size..)?.get(..size)?,
    )
    .ok()
}

/// The view of a leaf's source that has the fine axes in this order.
fn view_of(Leaf { access, entries, .. }: &Leaf, shape: &[usize], order: &[usize]) -> Restride {
    let axes = order
        .iter()
        .map(|&axis| [if access.strides[axis] > 0 { shape[axis] } else { 1 }, access.strides[axis]]);
    let (shape, strides) = axes.chain(*entries).map(|[len, stride]| (len, stride as isize)).unzip();
    Restride { shape, strides, offset: access.offset }
}

impl Decoding {
    /// The operands for a range of the first axis. With each is whether it varies along that.
    pub(super) fn operands(&self, g: &mut Graph, range: Range<usize>) -> Result<Vec<(Value, bool)>> {
        let mut operands = Vec::new();
        for (source, view) in &self.operands {
            let source = match source {
                Source::Value(value) => *value,
                Source::Tensor(tensor) => g.constant(tensor.clone()),
            };
            let (mut view, varies) = (view.clone(), view.shape[0] > 1);
            if varies {
                view.shape[0] = range.len();
                view.offset += range.start * view.strides[0].unsigned_abs();
            }
            operands.push((view.apply(g, source)?, varies));
        }
        Ok(operands)
    }

    /// The lines in one step of the first axis.
    pub(super) fn lines_in_step(&self) -> usize {
        product(&self.shape[1..self.line_axes])
    }
}
