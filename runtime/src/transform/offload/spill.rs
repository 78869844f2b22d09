//! Keeps an activation in a remote buffer while nothing needs it.

use super::{Kept, OwnBuffers, load, on_tiles, serving};
use crate::Result;
use crate::ir::{Form, Graph, NodeId, Slot, TensorLocation, TileSet, ValueId, positions};
use crate::system::RemoteStore;

/// One value's absences from the device.
pub(crate) struct Spill {
    pub value: ValueId,
    /// The store runs between these two.
    pub stored: (NodeId, Option<NodeId>),
    /// For each return: the node that the load follows, and the inputs that it serves, the first to run first.
    pub returns: Vec<(NodeId, Vec<Slot>)>,
    /// The tiles that make the transfers.
    pub tiles: TileSet,
}

pub(crate) fn spill(graph: &mut Graph, spill: &Spill, buffers: &mut OwnBuffers) -> Result<()> {
    // The remote buffer has rows of one size.
    graph.pin(spill.value, &|| format!("{} is spilled to a remote buffer", graph.describe(spill.value)));
    if spill.tiles == TileSet::Io {
        graph.pin_all("the graph uses the IO tiles");
    }
    let (info, (after, before)) = (graph.info_of(spill.value).clone(), spill.stored);
    let (bufferid, label) = (
        buffers.add(Kept::Activation(info.clone())),
        on_tiles(serving(graph, after, spill.value), spill.tiles),
    );
    let inputs = [Some(spill.value)].into_iter().collect();
    let store = graph.insert(RemoteStore { bufferid }.into(), inputs, &[], label)?;
    graph.topo_cons.insert(after, store, false);
    before.into_iter().for_each(|before| graph.topo_cons.insert(store, before, false));
    for (after, readers) in &spill.returns {
        let Some(first) = readers.first() else { continue };
        let label = on_tiles(serving(graph, first.node, spill.value), spill.tiles);
        let (node, value) = load(graph, bufferid, &info, &label)?;
        graph[value].name = graph[spill.value].name.clone();
        [store, *after].into_iter().for_each(|earlier| graph.topo_cons.insert(earlier, node, false));
        readers.iter().for_each(|&slot| graph.set_input(slot, value));
    }
    Ok(())
}

/// Stores each activation whose location is off the chip as soon as it is made, and loads it for each reader.
pub(crate) fn spill_located(graph: &mut Graph, buffers: &mut OwnBuffers) -> Result<()> {
    let location = |graph: &Graph, value: ValueId| {
        graph[value].settings.as_ref()?.location.filter(TensorLocation::is_remote)
    };
    if graph.values.keys().all(|value| location(graph, value).is_none()) {
        return Ok(());
    }
    let order = graph.order()?;
    let positions = positions(&order);
    // A constraint on a view or a template would keep later passes from removing it.
    let works = |id: &NodeId| graph[*id].definition().form != Form::View && !graph[*id].inputs.is_empty();
    let working: Vec<_> = order.iter().copied().filter(works).collect();
    let mut spills = Vec::new();
    for (index, &producer) in working.iter().enumerate() {
        for value in graph[producer].output_values() {
            let is_movable = !graph.is_written_in_place(value)
                && graph[value].output_uses == 0
                && graph.info_of(value).len() >= TensorLocation::MIN_OFF_CHIP_ELEMENTS;
            let Some(location) = location(graph, value).filter(|_| is_movable) else { continue };
            let before = |slot: &Slot| {
                working[working.partition_point(|&id| positions[id] < positions[slot.node]) - 1]
            };
            let returns = graph[value].uses.iter().map(|slot| (before(slot), vec![*slot])).collect();
            let stored = (producer, working.get(index + 1).copied());
            spills.push(Spill { value, stored, returns, tiles: location.load_tiles });
        }
    }
    spills.iter().try_for_each(|one| spill(graph, one, buffers))
}
