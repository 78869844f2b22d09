//! Makes ops work on part of a weight at a time, as they declare that they can.

use std::ops::Range;

use super::weights::Weights;
use super::{Kept, OwnBuffers, add};
use crate::error::guard;
use crate::ir::{Form, Graph, Infer, NodeId, Slicing, Split, ValueId, slicings};
use crate::kernel::tiles::steps;
use crate::sizes::{Number, TrackedLayout};
use crate::system::{Accumulate, Init, Insert, Part, RemoteGather};
use crate::tensor::Layout;
use crate::transform::prune;
use crate::{Context, Result, bail, ensure, error};

/// Pieces are no larger than this, so that one is still in a cache when it is used.
const MOST_PIECE_BYTES: usize = 4 << 20;
/// Pieces are a multiple of this wide where they can be, which suits vector kernels.
const GRAIN: usize = 64;
/// Each term of a sum is as large as the output, so that must be this many times smaller than a piece.
const PIECE_OVER_TERM: usize = 16;

/// Splits each op that would read more than `most_bytes` of weights, and makes each that picks rows from a
/// weight read only those.
pub(crate) fn split(graph: &mut Graph, most_bytes: usize, buffers: &mut OwnBuffers) -> Result<()> {
    let order = graph.order()?;
    let weights = Weights::of(graph, &order);
    for id in order {
        let node = &graph[id];
        let is_plain = node.definition().form == Form::Kernel
            && node.effects.is_pure()
            && !node.label.writes_in_place
            && node.indexed_inputs().any(|(index, _)| weights.read_by(graph, id, index).is_some());
        if !is_plain {
            continue;
        }
        let (place, facts) = (node.describe(), graph.facts_of(&node.inputs));
        let declared = guard(|| node.op.split(&Infer::reading(node.definition(), &facts))).at(|| &place)?;
        drop(facts);
        let outputs: Vec<_> = node.output_values().collect();
        // A hook speaks of the first output alone.
        let only = node.output(0).filter(|_| outputs.len() == 1);
        let mut splitter = Splitter { graph, weights: &weights, id };
        let replaced = match (declared, only) {
            (Some(Split::Along { output_axis, inputs }), Some(output)) => splitter
                .declared(output, output_axis, &inputs)
                .and_then(|slicing| splitter.along(&slicing, most_bytes)),
            (Some(Split::AlongOrSummed { output_axis, inputs, summed, once }), Some(output)) => splitter
                .declared(output, output_axis, &inputs)
                .and_then(|slicing| splitter.along_or_summed(output, &slicing, (&summed, &once), most_bytes)),
            (Some(Split::Rows { table, indices }), Some(output)) => {
                splitter.rows(output, table, indices, buffers)
            }
            _ => splitter.independent().map_or(Ok(None), |slicing| splitter.along(&slicing, most_bytes)),
        };
        if let Some((nodes, results)) = replaced.at(|| format!("splitting {place}"))? {
            graph.topo_cons.transfer(id, &nodes);
            for (output, result) in outputs.into_iter().zip(results) {
                graph.replace_uses(output, result);
            }
            graph.remove(id);
        }
    }
    prune(graph)
}

fn least_common_multiple(a: usize, b: usize) -> usize {
    let (mut divisor, mut rest) = (a, b);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    a / divisor * b
}

/// The nodes that take the place of one, and a value for each of its outputs.
type Replacement = Option<(Vec<NodeId>, Vec<ValueId>)>;

struct Splitter<'a> {
    graph: &'a mut Graph,
    weights: &'a Weights,
    id: NodeId,
}

impl Splitter<'_> {
    fn port(&self, name: &str) -> Result<usize> {
        let found = self.graph[self.id].definition().inputs.iter().position(|port| port.name == name);
        found.ok_or_else(|| error!("its `split` hook names `{name}`, which is not one of its inputs"))
    }

    /// What a hook's `Split::Along` says.
    fn declared(&self, output: ValueId, axis: usize, named: &[(&str, usize)]) -> Result<Slicing> {
        let info = self.graph.info_of(output);
        let width = info.shape().get(axis).copied();
        let width =
            width.ok_or_else(|| error!("its `split` hook names axis {axis}, but the output is {info:?}"))?;
        Ok(Slicing { inputs: self.named(named, width)?, outputs: vec![(0, axis)] })
    }

    /// The ports that a hook names, and their axes, less those that all the pieces of `width` positions share.
    fn named(&self, named: &[(&str, usize)], width: usize) -> Result<Vec<(usize, usize)>> {
        let mut inputs = Vec::new();
        for &(name, along) in named {
            let (node, port) = (&self.graph[self.id], self.port(name)?);
            // The last port may stand for any number of inputs.
            let is_last = port + 1 == node.definition().inputs.len();
            for (port, input) in
                node.indexed_inputs().filter(|&(index, _)| index == port || (is_last && index > port))
            {
                let given = self.graph.info_of(input);
                let len = given.shape().get(along).copied().filter(|&len| width.is_multiple_of(len));
                let Some(len) = len else {
                    bail!(Shape: "its `split` hook pairs axis {along} of `{name}`, which is {given:?}, with an axis of length {width}")
                };
                if len > 1 || width == 1 {
                    inputs.push((port, along));
                }
            }
        }
        Ok(inputs)
    }

    /// The independent axis that cuts the most bytes of weights, and of those the longest.
    fn independent(&self) -> Option<Slicing> {
        let node = &self.graph[self.id];
        let shapes = |values: &[Option<ValueId>]| -> Vec<_> {
            values.iter().map(|value| value.map(|value| self.graph.info_of(value).shape())).collect()
        };
        let all = slicings(node.definition(), &shapes(&node.inputs), &shapes(&node.outputs));
        all.into_iter()
            .filter(|slicing| self.width(slicing) > 1)
            .max_by_key(|slicing| (self.bytes(&slicing.inputs), self.width(slicing)))
    }

    fn width(&self, slicing: &Slicing) -> usize {
        let Some(&(index, axis)) = slicing.outputs.first() else { return 0 };
        self.graph[self.id].output(index).map_or(0, |output| self.graph.info_of(output).shape()[axis])
    }

    /// The bytes of the weights among some inputs.
    fn bytes(&self, inputs: &[(usize, usize)]) -> usize {
        let weights = inputs.iter().filter_map(|&(port, _)| self.weights.read_by(self.graph, self.id, port));
        weights.map(|(_, weight)| weight.bytes()).sum()
    }

    /// How far apart in its file the slices of the largest weight among some inputs start.
    fn stride(&self, inputs: &[(usize, usize)]) -> Option<usize> {
        let weights = inputs.iter().filter_map(|&(port, axis)| {
            let (_, weight) = self.weights.read_by(self.graph, self.id, port)?;
            Some((weight.bytes(), weight.layout.strides()[axis].unsigned_abs()))
        });
        weights.max().map(|(_, stride)| stride)
    }

    /// How many of `width` positions each one of an input stands for.
    fn share(&self, (port, axis): (usize, usize), width: usize) -> usize {
        self.graph[self.id].input(port).map_or(1, |input| width / self.graph.info_of(input).shape()[axis])
    }

    /// The positions in a piece, unless the op can stay whole.
    fn step(&mut self, inputs: &[(usize, usize)], width: usize, most_bytes: usize) -> Option<usize> {
        let bytes = Some(self.bytes(inputs)).filter(|&bytes| bytes > most_bytes && width > 1)?;
        let node = self.graph[self.id].clone();
        let reason = || format!("{} is split to fit the memory", node.describe());
        node.input_values().for_each(|input| self.graph.pin(input, &reason));
        let widest = (most_bytes.min(MOST_PIECE_BYTES) / bytes.div_ceil(width)).max(1);
        let least = inputs.iter().map(|&input| self.share(input, width)).fold(1, least_common_multiple);
        let usual = least_common_multiple(least, GRAIN);
        let grain = if widest >= usual { usual } else { least };
        Some(width.div_ceil(width.div_ceil((widest / grain).max(1) * grain)).next_multiple_of(grain))
    }

    /// Adds the op for a range of `width` positions. It is not given the inputs that are `left_out`.
    fn piece(
        &mut self,
        sliced: &[(usize, usize)],
        (range, width): (&Range<usize>, usize),
        left_out: &[usize],
    ) -> Result<NodeId> {
        let node = self.graph[self.id].clone();
        let mut inputs = node.inputs.clone();
        for &(port, axis) in sliced {
            let (Some(input), share) = (node.input(port), self.share((port, axis), width)) else { continue };
            let part = Part { axis, start: range.start / share, len: range.len() / share };
            inputs[port] = Some(add(self.graph, part, &[input], &node.label)?.1);
        }
        for (port, input) in inputs.iter_mut().enumerate() {
            input.take_if(|_| left_out.contains(&port));
        }
        self.graph.insert(node.op.clone(), inputs, &node.wanted_outputs(), node.label.clone())
    }

    fn result(&self, piece: NodeId, index: usize) -> Result<ValueId> {
        self.graph[piece].output(index).ok_or_else(|| error!(Internal: "a piece has no output"))
    }

    fn along_or_summed(
        &mut self,
        output: ValueId,
        slicing: &Slicing,
        (summed, once): (&[(&str, usize)], &[&str]),
        most_bytes: usize,
    ) -> Result<Replacement> {
        let Some(&(first, axis)) = summed.first() else { return self.along(slicing, most_bytes) };
        let first = self.graph[self.id].input(self.port(first)?);
        let width = first.and_then(|input| self.graph.info_of(input).shape().get(axis).copied()).unwrap_or(1);
        let (summed, info) = (self.named(summed, width)?, self.graph.info_of(output).clone());
        let is_small = info.bytes()? <= most_bytes.min(MOST_PIECE_BYTES) / PIECE_OVER_TERM;
        let lies_together =
            self.stride(&slicing.inputs).is_some_and(|along| self.stride(&summed) > Some(along));
        // The fewest positions of a sum can have more weights than a piece may.
        let least = summed.iter().map(|&input| self.share(input, width)).fold(1, least_common_multiple);
        let is_fine = self.bytes(&summed).div_ceil(width.max(1)).saturating_mul(least) <= most_bytes;
        let step = (is_small && lies_together && is_fine).then(|| self.step(&summed, width, most_bytes));
        let Some(step) = step.flatten() else { return self.along(slicing, most_bytes) };

        let once = once.iter().map(|name| self.port(name)).collect::<Result<Vec<_>>>()?;
        let (label, mut nodes, mut total) = (self.graph[self.id].label.clone(), Vec::new(), None);
        for range in steps(0..width, step) {
            // A bias comes last, or a large one would round each term away.
            let piece = self.piece(&summed, (&range, width), if range.end < width { &once } else { &[] })?;
            let mut sum = self.result(piece, 0)?;
            let given = self.graph.info_of(sum);
            ensure!(*given == info, Shape: "a term is {given:?}, but its `split` hook promised {info:?}");
            nodes.push(piece);
            if let Some(earlier) = total {
                let adder;
                (adder, sum) = add(self.graph, Accumulate, &[earlier, sum], &label)?;
                nodes.push(adder);
            }
            total = Some(sum);
        }
        super::chain(self.graph, &nodes);
        Ok(total.map(|total| (nodes, vec![total])))
    }

    fn along(&mut self, slicing: &Slicing, most_bytes: usize) -> Result<Replacement> {
        let width = self.width(slicing);
        let Some(step) = self.step(&slicing.inputs, width, most_bytes) else { return Ok(None) };
        let node = self.graph[self.id].clone();
        let mut nodes = Vec::new();
        let mut wholes = Vec::new();
        for output in node.output_values() {
            let (init, whole) = add(self.graph, Init::like(self.graph.info_of(output)), &[], &node.label)?;
            nodes.push(init);
            wholes.push(whole);
        }
        for range in steps(0..width, step) {
            let worker = self.piece(&slicing.inputs, (&range, width), &[])?;
            nodes.push(worker);
            for (whole, &(index, axis)) in wholes.iter_mut().zip(&slicing.outputs) {
                let piece = self.result(worker, index)?;
                let whole_layout = Layout::contiguous(self.graph.info_of(*whole).shape());
                let place = whole_layout.slice(axis, range.start, range.len(), 1)?;
                let (given, wanted) = (self.graph.info_of(piece), place.shape());
                ensure!(given.shape() == wanted, Shape: "a piece is {given:?}, but its `split` hook promised {wanted:?}");
                let place = self.graph.vector_of_numbers(&TrackedLayout::from(place).strides_and_offset());
                let (inserter, next) = add(self.graph, Insert, &[*whole, piece, place], &node.label)?;
                nodes.push(inserter);
                *whole = next;
            }
        }
        // Only one piece is then live at a time.
        super::chain(self.graph, &nodes);
        Ok(Some((nodes, wholes)))
    }

    fn rows(
        &mut self,
        output: ValueId,
        table: &str,
        indices: &str,
        buffers: &mut OwnBuffers,
    ) -> Result<Replacement> {
        let (table, indices) = (self.port(table)?, self.port(indices)?);
        let (node, info) = (&self.graph[self.id], self.graph.info_of(output).clone());
        let (Some((_, table)), Some(indices)) =
            (self.weights.read_by(self.graph, self.id, table), node.input(indices))
        else {
            return Ok(None);
        };
        let (rows, picked) =
            (table.layout.shape().first().copied().unwrap_or(1), self.graph.info_of(indices).len());
        if picked >= rows {
            return Ok(None);
        }
        ensure!(
            (info.dtype(), info.len()) == (table.tensor.dtype(), table.layout.len() / rows * picked),
            Shape: "its `split` hook says that it picks rows, but {picked} rows of {:?} are not {info:?}", table.info()
        );
        // The op was asked how it splits for the present shapes alone.
        let row_len = Number::from(table.layout.len() / rows);
        self.graph.count_of(output).equals(self.graph.count_of(indices).times(row_len));
        let label = node.label.clone();
        let op = RemoteGather {
            bufferid: buffers.add(Kept::Table(table)),
            rows: rows as i64,
            data_type: info.dtype(),
        };
        let sizes = self.graph.sizes(self.graph.handle::<()>(output))?;
        let shape = self.graph.vector_of_sizes(&sizes).id;
        let (gather, result) = add(self.graph, op, &[indices, shape], &label)?;
        Ok(Some((vec![gather], vec![result])))
    }
}
