//! What a node can be in a region of so many rows. It reads only declarations and layouts.

use smallvec::SmallVec;

use super::SHORT;
use crate::ir::{Form, Graph, IndependentAxes, Node, NodeId, PortKind, ReductionKind, RowRule, ValueId};
use crate::sizes::{Number, Size, TrackedLayout, product};
use crate::tensor::{DataType, Layout};

/// A kernel that reads this many of its rows' worth for every piece is a product, which wants larger pieces.
const MOST_SHARED_ROWS: usize = 4;

pub(crate) enum Role {
    Elementwise,
    /// With the layout of each output in a contiguous input.
    View(SmallVec<[TrackedLayout; 1]>),
    Kernel(RowKernel),
    /// It sums over all the rows, so nothing in the region can read it.
    SumRows {
        is_mean: bool,
    },
}

/// A kernel that works on each row by itself.
pub(crate) struct RowKernel {
    rows: Number,
    /// How many leading axes of each input count the rows; `None` if every row reads all of it.
    pub(super) inputs: SmallVec<[Option<usize>; 4]>,
    /// The same for each output, and then for each scratch tensor.
    pub(super) sinks: SmallVec<[usize; 2]>,
    /// For a piece; `None` for the one that counts its rows.
    pub(super) dims: Vec<Option<Number>>,
    /// With the last axis that it reduces.
    pub(super) reduction: Option<(ReductionKind, usize)>,
}

/// The number of rows that a node has by itself, if it is a kernel that can start a region.
pub(crate) fn rows_of(graph: &Graph, id: NodeId) -> Option<Number> {
    let node = &graph[id];
    let declares = node.signature.as_ref()?.row_rule.is_some() || !node.definition().independent.is_empty();
    if !declares || !is_plain(graph, node) {
        return None;
    }
    RowKernel::of(graph, node).map(|kernel| kernel.rows).or_else(|| Some(summed_rows(graph, node)?.0))
}

/// Whether the rows of a value are too long to be taken a few at a time.
pub(crate) fn is_long(graph: &Graph, value: ValueId, rows: Number) -> bool {
    Size::of(width(graph, value, rows)) > SHORT
}

pub(super) fn width(graph: &Graph, value: ValueId, rows: Number) -> Number {
    per_row(graph.count_of(value), rows)
}

pub(super) fn per_row(count: Number, rows: Number) -> Number {
    if rows == Number::fixed(1) { count } else { (Size::of(count) / Size::of(rows)).number() }
}

/// Whether it is so for the whole family of shapes, and not by chance.
fn is_multiple(count: Number, rows: Number) -> bool {
    if count == rows || rows == Number::fixed(1) {
        return true;
    }
    count.present() % rows.present() == 0
        && (count.varies() || !rows.varies())
        && (Size::of(count) % Size::of(rows)).always_equals(0)
}

/// Whether a node's values are numbers in plain memory, and it does nothing else.
fn is_plain(graph: &Graph, node: &Node) -> bool {
    let definition = node.definition();
    let data_inputs = if definition.form == Form::View { 1 } else { usize::MAX };
    let is_numbers = |value: ValueId| {
        graph[value].info.as_ref().is_some_and(|info| !info.is_empty() && info.dtype().size().is_some())
    };
    node.effects.is_pure()
        && node.signature.is_some()
        && !node.op.is_inplace()
        && node.output(0).is_some()
        && node.input_values().take(data_inputs).chain(node.output_values()).all(is_numbers)
        && (0..node.inputs.len()).all(|index| node.touches(index))
}

impl Role {
    pub(crate) fn of(graph: &Graph, id: NodeId, rows: Number) -> Option<Self> {
        let node = &graph[id];
        if !is_plain(graph, node) {
            return None;
        }
        match node.definition().form {
            Form::Elementwise => {
                is_multiple(graph.count_of(node.output(0)?), rows).then_some(Self::Elementwise)
            }
            Form::View => view_layouts(graph, id, rows).map(Self::View),
            Form::Kernel => match summed_rows(graph, node) {
                Some((own, is_mean)) if own.always_equals(rows) => Some(Self::SumRows { is_mean }),
                _ => RowKernel::of(graph, node)
                    .filter(|kernel| kernel.rows.always_equals(rows))
                    .map(Self::Kernel),
            },
            _ => None,
        }
    }

    /// Whether each row of a node's outputs needs only the same row of this input.
    pub(crate) fn reads_by_rows(&self, graph: &Graph, id: NodeId, index: usize, rows: Number) -> bool {
        let node = &graph[id];
        match (self, node.input(index).zip(node.output(0))) {
            (_, None) => false,
            (Self::Elementwise, Some((input, output))) => {
                let (from, to) = (graph.info_of(input).shape(), graph.info_of(output).shape());
                let added = to.len() - from.len();
                let is_repeated = |&axis: &usize| to[axis] != 1 && (axis < added || from[axis - added] == 1);
                let first = (0..to.len()).find(is_repeated);
                first.is_none_or(|first| is_multiple(product(&graph.axes(output)[..first]), rows))
            }
            (Self::View(_), _) => index == 0,
            (Self::Kernel(kernel), _) => kernel.inputs[index].is_some(),
            (Self::SumRows { .. }, _) => true,
        }
    }
}

/// The layouts of a view's outputs, if each of their rows lies within the same row of its input.
fn view_layouts(graph: &Graph, id: NodeId, rows: Number) -> Option<SmallVec<[TrackedLayout; 1]>> {
    let input = graph[id].input(0).filter(|&input| is_multiple(graph.count_of(input), rows))?;
    let whole = graph.contiguous_layout(input);
    let matrix = TrackedLayout::contiguous(&[rows, width(graph, input, rows)]);
    // Most views fail for the present shapes, and then nothing has to be recorded.
    if !graph.view_layouts(id, &whole)?.iter().all(|layout| keeps_rows(layout, &matrix)) {
        return None;
    }
    let layouts = graph.tracked_view_layouts(id, &whole)?;
    layouts.iter().all(|layout| layout.compare(&matrix, keeps_rows)).then_some(layouts)
}

/// Whether a view of a matrix is one pattern, repeated for each of its rows and staying inside that row.
fn keeps_rows(view: &Layout, matrix: &Layout) -> bool {
    let (rows, width) = (matrix.shape()[0], matrix.shape()[1]);
    if rows <= 1 {
        return true;
    }
    // The axes that count the rows are evenly spaced, so they end up in the first.
    let view = view.coalesced();
    let (Some(&len), Some(&stride)) = (view.shape().first(), view.strides().first()) else { return false };
    let each = len / rows;
    len == each * rows
        && usize::try_from(stride).is_ok_and(|stride| stride * each == width)
        && view.slice(0, 0, each, 1).is_ok_and(|row| row.span().end <= width)
}

/// For a sum or a mean of `f32` over leading axes, the rows that it adds up, and whether it is a mean.
fn summed_rows(graph: &Graph, node: &Node) -> Option<(Number, bool)> {
    let Some(RowRule::Reduces { kind, start, end }) = node.signature.as_ref()?.row_rule else { return None };
    let (input, output) = only_input_and_output(graph, node)?;
    let (shape, result) = (graph.info_of(input).shape(), graph.info_of(output));
    let fits = matches!(kind, ReductionKind::Sum | ReductionKind::Mean)
        && result.dtype() == DataType::F32
        && shape.get(..start)?.iter().all(|&len| len == 1)
        && shape.get(start..end)?.iter().any(|&len| len > 1)
        && shape[end..].iter().product::<usize>() == result.len();
    fits.then(|| (product(&graph.axes(input)[..end]), kind == ReductionKind::Mean))
}

fn only_input_and_output(graph: &Graph, node: &Node) -> Option<(ValueId, ValueId)> {
    let (&[Some(input)], &[Some(output)]) = (&node.inputs[..], &node.outputs[..]) else { return None };
    (graph[input].dtype == graph[output].dtype).then_some((input, output))
}

impl RowKernel {
    fn of(graph: &Graph, node: &Node) -> Option<Self> {
        let (definition, signature) = (node.definition(), node.signature.as_ref()?);
        let overwrites = definition.inputs.iter().any(|port| port.kind == PortKind::Overwrite);
        if definition.epilogue
            || definition.prepared_from.is_some()
            || definition.runs_on_host()
            || overwrites
        {
            return None;
        }
        let kernel = match signature.row_rule {
            // Only a contract tells which dimensions change with the piece.
            Some(_) if !definition.dims.is_empty() => None,
            Some(RowRule::Independent { axes, ports }) => Self::with_leading_axes(graph, node, axes, ports),
            Some(RowRule::Reduces { kind, start, end }) => Self::reducing(graph, node, kind, start, end),
            None => Self::from_contracts(graph, node),
        }?;

        let is_changed = |pair: &crate::ir::Inplace| {
            kernel.inputs.get(pair.input).is_some_and(Option::is_some) && node.output(pair.output).is_some()
        };
        let len = |value: ValueId| graph.info_of(value).len();
        let mut longest = node.output_values().map(len).max()?;
        let mut shared = 0;
        for (index, input) in node.indexed_inputs() {
            let largest = if kernel.inputs[index].is_some() { &mut longest } else { &mut shared };
            *largest = len(input).max(*largest);
        }
        let is_product = shared / MOST_SHARED_ROWS > longest / kernel.rows.present() as usize;
        (definition.inplace.iter().all(is_changed) && !is_product).then_some(kernel)
    }

    fn with_leading_axes(graph: &Graph, node: &Node, axes: usize, ports: u32) -> Option<Self> {
        let (definition, signature) = (node.definition(), node.signature.as_ref()?);
        let output = node.output(0)?;
        let leading = graph.info_of(output).shape().get(..axes)?;
        let has_rows = |value: ValueId| graph.info_of(value).shape().starts_with(leading);
        let mut inputs = SmallVec::new();
        for (index, input) in node.inputs.iter().enumerate() {
            let port = index.min(definition.inputs.len() - 1);
            let input = input.filter(|_| ports.checked_shr(port as u32).is_some_and(|bits| bits & 1 == 1));
            if input.is_some_and(|input| !has_rows(input)) {
                return None;
            }
            inputs.push(input.map(|_| axes));
        }
        let scratch_fits = signature.scratch.iter().all(|info| info.shape().starts_with(leading))
            && definition.scratch.iter().all(|port| !definition.is_per_thread(port));
        (scratch_fits && node.output_values().all(has_rows)).then(|| Self {
            rows: product(&graph.axes(output)[..axes]),
            inputs,
            sinks: SmallVec::from_elem(axes, node.outputs.len() + signature.scratch.len()),
            dims: Vec::new(),
            reduction: None,
        })
    }

    fn reducing(graph: &Graph, node: &Node, kind: ReductionKind, start: usize, end: usize) -> Option<Self> {
        let (input, output) = only_input_and_output(graph, node)?;
        let (shape, result) = (graph.info_of(input).shape(), graph.info_of(output));
        let fits = start < end
            && node.definition().scratch.is_empty()
            && shape.get(end..)?.iter().all(|&len| len == 1)
            && result.shape().starts_with(&shape[..start])
            && result.shape()[start..].iter().all(|&len| len == 1);
        fits.then(|| Self {
            rows: product(&graph.axes(input)[..start]),
            inputs: SmallVec::from_elem(Some(start), 1),
            sinks: SmallVec::from_elem(start, 1),
            dims: Vec::new(),
            reduction: Some((kind, end - 1)),
        })
    }

    /// The rows are as many of the independent axes as lead every tensor that has any of them.
    fn from_contracts(graph: &Graph, node: &Node) -> Option<Self> {
        let (definition, signature) = (node.definition(), node.signature.as_ref()?);
        if definition.independent.is_empty() || !definition.scratch.is_empty() {
            return None;
        }
        let shapes = |values: &[Option<ValueId>]| -> Vec<_> {
            values.iter().map(|value| value.map(|value| graph.info_of(value).shape())).collect()
        };
        let (input_shapes, output_shapes) = (shapes(&node.inputs), shapes(&node.outputs));
        let axes = IndependentAxes::of(definition, &input_shapes, &output_shapes);
        // A name stands for all its axes or for none.
        let ends_name = |&count: &usize| axes.named(axes.0[count - 1].name).end == count;
        (1..=axes.0.len()).rev().filter(ends_name).find_map(|count| {
            let leading = |port, shape: Option<&[usize]>| match shape {
                Some(shape) => leading_axes(&axes.coverage(port, shape), count),
                None => Some(0),
            };
            let mut inputs = SmallVec::new();
            for (index, &shape) in input_shapes.iter().enumerate() {
                inputs.push(Some(leading(definition.input(index)?, shape)?).filter(|&axes| axes > 0));
            }
            let mut sinks = SmallVec::<[usize; 2]>::new();
            for (index, &shape) in output_shapes.iter().enumerate() {
                sinks.push(
                    leading(definition.output(index)?, shape).filter(|&axes| axes > 0 || shape.is_none())?,
                );
            }
            let dim = |(name, size): (&&str, Number)| match axes.named(name) {
                named if named.is_empty() || named.end > count => Some(size),
                named if named.end < count => Some(Number::fixed(1)),
                _ => None,
            };
            let dims = definition.dims.iter().zip(signature.dim_numbers()).map(dim).collect();
            let rows = product(&graph.axes(node.output(0)?)[..sinks[0]]);
            Some(Self { rows, inputs, sinks, dims, reduction: None })
        })
    }
}

/// How many leading axes of a tensor are the first `count` independent ones: 0 if it has none of them, and `None` if
/// it has only some, or has them elsewhere.
fn leading_axes(coverage: &[std::ops::Range<usize>], count: usize) -> Option<usize> {
    let mut next = 0;
    let mut leading = 0;
    for covered in coverage {
        if covered.is_empty() || covered.start != next || covered.end > count {
            break;
        }
        next = covered.end;
        leading += 1;
    }
    let is_elsewhere = coverage[leading..].iter().any(|covered| !covered.is_empty() && covered.start < count);
    (!is_elsewhere && (next == 0 || next == count)).then_some(leading)
}
