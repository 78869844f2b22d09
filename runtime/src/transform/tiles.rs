//! Puts streams on the IO tiles, and copies each tensor that crosses between those and the compute tiles.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Boundary;
use super::offload::add;
use crate::Result;
use crate::ir::{ExchangeStrategy, Graph, Label, PortKind, Slot, TileSet, ValueId, ValueKind};
use crate::system::{Direction, Duplicate};

/// An input or an output of a run that the IO tiles transfer.
#[derive(Clone, Debug)]
pub(crate) struct IoStream {
    pub direction: Direction,
    /// Its place among the segment's inputs, or its outputs.
    pub index: usize,
    pub name: String,
    pub strategy: ExchangeStrategy,
}

impl IoStream {
    /// Those that a segment of the main graph takes and gives.
    pub(crate) fn of(main: &Graph, boundary: &Boundary) -> Vec<Self> {
        let mut streams = Vec::<Self>::new();
        for (direction, values) in
            [(Direction::Load, &boundary.imports), (Direction::Store, &boundary.exports)]
        {
            for (index, &id) in values.iter().enumerate() {
                let (value, Some(settings)) = (&main[id], &main[id].settings) else { continue };
                let is_stream = match direction {
                    Direction::Load => value.kind == ValueKind::Stream,
                    Direction::Store => value.output_uses > 0 && !values[..index].contains(&id),
                };
                if is_stream
                    && (settings.tile_set == TileSet::Io || settings.exchange != ExchangeStrategy::JustInTime)
                {
                    let name = value.name.as_deref().map_or_else(|| format!("output {index}"), str::to_owned);
                    streams.push(Self { direction, index, name, strategy: settings.exchange });
                }
            }
        }
        streams
    }
}

/// Other inputs, and constants, lie on the compute tiles. What is changed in place stays where it is.
pub(crate) fn cross_tile_sets(graph: &mut Graph, streams: &[IoStream]) -> Result<()> {
    if streams.is_empty() && graph.iter_nodes().all(|(_, node)| node.settings().tile_set == TileSet::Compute)
    {
        return Ok(());
    }
    graph.pin_all("the graph uses the IO tiles");
    let indices =
        |direction| streams.iter().filter(move |one| one.direction == direction).map(|one| one.index);
    let received: Vec<_> = indices(Direction::Load).map(|index| graph.inputs[index]).collect();
    let tiles_of = |graph: &Graph, value: ValueId| match graph.producer_of(value) {
        Some(producer) => graph[producer].settings().tile_set,
        None if received.contains(&value) => TileSet::Io,
        None => TileSet::Compute,
    };
    let mut copies = FxHashMap::default();
    for id in graph.order()? {
        let node = graph[id].clone();
        for (index, input) in node.indexed_inputs() {
            let is_read = !matches!(
                node.definition().input_kind(index),
                PortKind::Meta | PortKind::Known | PortKind::Overwrite
            );
            if is_read
                && tiles_of(graph, input) != node.settings().tile_set
                && !graph.is_written_in_place(input)
            {
                let copy = match copies.get(&input) {
                    Some(&copy) => copy,
                    None => copy_to(graph, input, node.settings().tile_set, &node.label)?,
                };
                copies.insert(input, copy);
                graph.set_input(Slot { node: id, index: index as u32 }, copy);
            }
        }
    }
    for index in indices(Direction::Store) {
        let output = graph.output_ids()[index];
        if let (Some(producer), TileSet::Compute) = (graph.producer_of(output), tiles_of(graph, output)) {
            let copy = copy_to(graph, output, TileSet::Io, &graph[producer].label.clone())?;
            graph[copy].name = graph[output].name.take();
            graph.replace_output(index, graph.handle::<()>(copy))?;
        }
    }
    Ok(())
}

fn copy_to(graph: &mut Graph, value: ValueId, tiles: TileSet, beside: &Label) -> Result<ValueId> {
    let mut label = Label { writes_in_place: false, ..beside.clone() };
    Arc::make_mut(label.settings.get_or_insert_default()).tile_set = tiles;
    Ok(add(graph, Duplicate, &[value], &label)?.1)
}
