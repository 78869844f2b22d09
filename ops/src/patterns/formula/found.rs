//! A weight's formula in the form that the decoding ops take.

use std::collections::HashMap;

use opweave::prelude::*;
use opweave::system::Restride;

use super::codes::with_codes;
use super::terms::{Kind, Leaf, Source, Terms};
use crate::cast::Convert;
use crate::compose::arguments::product;
use crate::decode::{Axes, Pick, Recipe};

/// A weight of fewer elements is decoded once and kept.
const LEAST_WEIGHTS: usize = 16 << 10;

/// What the lines of a matrix are to be.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Lines {
    Rows,
    /// Its columns, if its largest constant is stored column by column.
    AsStored,
}

/// What the decoding ops take.
pub(super) struct Decoding {
    pub recipe: Recipe,
    pub shape: Vec<usize>,
    pub line_axes: usize,
    pub by_columns: bool,
    pub operands: Vec<(Source, Restride)>,
    /// The matrix of 16-bit floats, if all that it does is to widen one.
    pub narrow: Option<(Source, Restride)>,
}

impl Decoding {
    /// That of a value that is made from constants, taken as a matrix of this shape, if it is worth decoding in pieces.
    /// With it are the constants whose contents it relies on.
    pub(super) fn of(
        g: &Graph,
        w: Value,
        shape: [usize; 2],
        lines: Lines,
    ) -> Result<(Option<Self>, Vec<Value>)> {
        let info = g.info(w)?;
        let is_float = matches!(info.dtype(), DataType::F32 | DataType::F16 | DataType::BF16);
        let found = (is_float && info.len() > LEAST_WEIGHTS).then(|| Terms::of(g, w, shape)).flatten();
        let Some((mut terms, root)) = found else { return Ok((None, Vec::new())) };
        let decoding = match storage(g, &terms, root, info) {
            Some(is_transposed) => {
                Some(Self::new(g, &mut terms, root, is_transposed && lines == Lines::AsStored)?)
            }
            None => None,
        };
        Ok((decoding, terms.read.into_inner()))
    }

    fn new(g: &Graph, terms: &mut Terms, root: usize, by_columns: bool) -> Result<Self> {
        let (rank, row_axes, narrow) = (terms.shape.len(), terms.row_axes, narrow_matrix(terms, root));
        let (lines, positions) =
            if by_columns { (row_axes..rank, 0..row_axes) } else { (0..row_axes, row_axes..rank) };
        let root = with_codes(g, terms, root, positions.clone().map(|axis| 1 << axis).sum());
        let (line_axes, order): (_, Vec<_>) = (lines.len(), lines.chain(positions).collect());

        let (mut body, mut values, mut operands) = (Graph::new(), HashMap::new(), Vec::new());
        for index in needed(terms, root) {
            let term = &terms.terms[index];
            let value = match &term.kind {
                Kind::Leaf(leaf) => {
                    let is_scalar = term.axes == 0 && leaf.entries.is_none();
                    match is_scalar.then(|| scalar(g, terms, leaf, term.dtype)).flatten() {
                        Some(scalar) => body.constant(scalar),
                        None => {
                            let view = view_of(leaf, &terms.shape, &order);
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
        let shape = order.iter().map(|&axis| terms.shape[axis]).collect();
        Ok(Self {
            recipe: Recipe::new(Subgraph::new(body)?)?,
            shape,
            line_axes,
            by_columns,
            operands,
            narrow,
        })
    }

    /// The lines in one step of the first axis.
    pub(super) fn lines_in_step(&self) -> usize {
        product(&self.shape[1..self.line_axes])
    }
}

/// Whether a weight's largest constant is stored column by column. `None` unless its constants are smaller than it.
fn storage(g: &Graph, terms: &Terms, root: usize, weight: &TensorInfo) -> Option<bool> {
    let count = |axes: Axes| {
        (0..terms.shape.len())
            .filter(|axis| axes >> axis & 1 == 1)
            .map(|axis| terms.shape[axis])
            .product::<usize>()
    };
    let (mut sources, mut largest) = (HashMap::new(), None);
    for term in needed(terms, root).into_iter().map(|term| &terms.terms[term]) {
        if let Kind::Leaf(Leaf { source: Source::Value(value), access, .. }) = &term.kind {
            sources.insert(*value, g.info(*value).ok()?.bytes().ok()?);
            largest =
                largest.filter(|&(_, len)| len >= count(term.axes)).or(Some((access, count(term.axes))));
        }
    }
    let is_smaller = sources.values().sum::<usize>() <= weight.bytes().ok()? / 4 * 3;
    let strides = largest?.0.strides.iter().enumerate();
    let (nearest, _) = strides.filter(|(_, stride)| **stride > 0).min_by_key(|(_, stride)| **stride)?;
    (is_smaller && count(terms.terms[root].axes) == weight.len()).then_some(nearest < terms.row_axes)
}

fn narrow_matrix(Terms { shape, terms, .. }: &Terms, root: usize) -> Option<(Source, Restride)> {
    let Kind::Map(op, _) = &terms[root].kind else { return None };
    op.downcast::<Convert>()?;
    let term = &terms[terms[root].inputs()[0]];
    let Kind::Leaf(leaf @ Leaf { source: Source::Value(_), .. }) = &term.kind else { return None };
    let is_narrow = shape.len() == 2 && matches!(term.dtype, DataType::F16 | DataType::BF16);
    is_narrow.then(|| (leaf.source.clone(), view_of(leaf, shape, &[0, 1])))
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
fn scalar(g: &Graph, terms: &Terms, leaf: &Leaf, dtype: DataType) -> Option<Tensor> {
    let tensor = terms.contents(g, &leaf.source, 1)?;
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
