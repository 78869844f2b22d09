//! Makes ops work on part of a weight at a time, as they declare that they can.

use super::weights::Weights;
use super::{Kept, OwnBuffers, add};
use crate::error::guard;
use crate::ir::{Form, Graph, Infer, NodeId, Split, ValueId};
use crate::sizes::{Number, TrackedLayout};
use crate::system::{Init, Insert, Part, RemoteGather};
use crate::tensor::Layout;
use crate::transform::prune;
use crate::{Context, Result, ensure, error};

/// Pieces are no larger than this, so that one is still in a cache when it is used.
const MOST_PIECE_BYTES: usize = 4 << 20;
/// Pieces are a multiple of this wide where they can be, which suits vector kernels.
const GRAIN: usize = 64;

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
        let Some(output) = node.output(0).filter(|_| is_plain && node.output_values().count() == 1) else {
            continue;
        };
        let (place, facts) = (node.describe(), graph.facts_of(&node.inputs));
        let declared = guard(|| node.op.split(&Infer::reading(node.definition(), &facts))).at(|| &place)?;
        drop(facts);
        let mut splitter = Splitter { graph, weights: &weights, id, output };
        let replaced = match declared {
            Some(Split::Along { output_axis, inputs }) => splitter.along(output_axis, &inputs, most_bytes),
            Some(Split::Rows { table, indices }) => splitter.rows(table, indices, buffers),
            None => Ok(None),
        };
        if let Some((nodes, result)) = replaced.at(|| format!("splitting {place}"))? {
            graph.topo_cons.transfer(id, &nodes);
            graph.replace_uses(output, result);
            graph.remove(id);
        }
    }
    prune(graph)
}

/// The nodes that compute a value in place of another, and that value.
type Replacement = Option<(Vec<NodeId>, ValueId)>;

struct Splitter<'a> {
    graph: &'a mut Graph,
    weights: &'a Weights,
    id: NodeId,
    output: ValueId,
}

impl Splitter<'_> {
    fn port(&self, name: &str) -> Result<usize> {
        let found = self.graph[self.id].definition().inputs.iter().position(|port| port.name == name);
        found.ok_or_else(|| error!("its `split` hook names `{name}`, which is not one of its inputs"))
    }

    fn along(&mut self, axis: usize, named: &[(&str, usize)], most_bytes: usize) -> Result<Replacement> {
        let (node, info) = (self.graph[self.id].clone(), self.graph.info_of(self.output).clone());
        let width = info.shape().get(axis).copied();
        let width =
            width.ok_or_else(|| error!("its `split` hook names axis {axis}, but the output is {info:?}"))?;
        let (mut sliced, mut bytes) = (Vec::new(), 0);
        for &(name, along) in named {
            let port = self.port(name)?;
            let Some(input) = node.input(port) else { continue };
            let given = self.graph.info_of(input);
            ensure!(
                given.shape().get(along) == Some(&width),
                Shape: "its `split` hook pairs axis {along} of `{name}`, which is {given:?}, with axis {axis} of {info:?}"
            );
            bytes += self.weights.read_by(self.graph, self.id, port).map_or(0, |(_, weight)| weight.bytes());
            sliced.push((port, input, along));
        }
        if bytes <= most_bytes || width < 2 {
            return Ok(None);
        }
        let reason = || format!("{} is split to fit the memory", node.describe());
        node.input_values().for_each(|input| self.graph.pin(input, &reason));
        let widest = (most_bytes.min(MOST_PIECE_BYTES) / bytes.div_ceil(width)).max(1);
        let grain = if widest >= GRAIN { GRAIN } else { 1 };
        let step = width.div_ceil(width.div_ceil(widest / grain * grain)).next_multiple_of(grain);

        let (first, mut whole) = add(self.graph, Init::like(&info), &[], &node.label)?;
        let mut nodes = vec![first];
        for start in (0..width).step_by(step) {
            let (len, mut inputs) = (step.min(width - start), node.inputs.clone());
            for &(port, input, axis) in &sliced {
                inputs[port] = Some(add(self.graph, Part { axis, start, len }, &[input], &node.label)?.1);
            }
            let worker =
                self.graph.insert(node.op.clone(), inputs, &node.wanted_outputs(), node.label.clone())?;
            let piece =
                self.graph[worker].output(0).ok_or_else(|| error!(Internal: "a piece has no output"))?;
            let mut wanted = info.shape().to_vec();
            wanted[axis] = len;
            let given = self.graph.info_of(piece);
            ensure!(given.shape() == wanted, Shape: "a piece is {given:?}, but its `split` hook promised {wanted:?}");
            let place = TrackedLayout::from(Layout::contiguous(info.shape()).slice(axis, start, len, 1)?);
            let place = self.graph.vector_of_numbers(&place.strides_and_offset());
            let (inserter, next) = add(self.graph, Insert, &[whole, piece, place], &node.label)?;
            nodes.extend([worker, inserter]);
            whole = next;
        }
        // Only one piece is then live at a time.
        super::chain(self.graph, &nodes);
        Ok(Some((nodes, whole)))
    }

    fn rows(&mut self, table: &str, indices: &str, buffers: &mut OwnBuffers) -> Result<Replacement> {
        let (table, indices) = (self.port(table)?, self.port(indices)?);
        let (node, info) = (&self.graph[self.id], self.graph.info_of(self.output).clone());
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
        self.graph.count_of(self.output).equals(self.graph.count_of(indices).times(row_len));
        let label = node.label.clone();
        let op = RemoteGather {
            bufferid: buffers.add(Kept::Table(table)),
            rows: rows as i64,
            data_type: info.dtype(),
        };
        let sizes = self.graph.sizes(self.graph.handle::<()>(self.output))?;
        let shape = self.graph.vector_of_sizes(&sizes).id;
        let (gather, result) = add(self.graph, op, &[indices, shape], &label)?;
        Ok(Some((vec![gather], result)))
    }
}
