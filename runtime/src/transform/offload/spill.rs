//! Keeps an activation in a remote buffer while nothing needs it.

use super::{Kept, OwnBuffers, load, serving};
use crate::Result;
use crate::ir::{Graph, NodeId, Slot, ValueId};
use crate::system::RemoteStore;

/// One value's absences from the device.
pub(crate) struct Spill {
    pub value: ValueId,
    /// The store runs between these two.
    pub stored: (NodeId, Option<NodeId>),
    /// For each return: the node that the load follows, and the inputs that it serves, the first to run first.
    pub returns: Vec<(NodeId, Vec<Slot>)>,
}

pub(crate) fn spill(graph: &mut Graph, spill: &Spill, buffers: &mut OwnBuffers) -> Result<()> {
    let (info, (after, before)) = (graph.info_of(spill.value).clone(), spill.stored);
    let (bufferid, label) = (buffers.add(Kept::Activation(info.clone())), serving(graph, after, spill.value));
    let inputs = [Some(spill.value)].into_iter().collect();
    let store = graph.insert(RemoteStore { bufferid }.into(), inputs, &[], label)?;
    graph.topo_cons.insert(after, store, false);
    before.into_iter().for_each(|before| graph.topo_cons.insert(store, before, false));
    for (after, readers) in &spill.returns {
        let Some(first) = readers.first() else { continue };
        let label = serving(graph, first.node, spill.value);
        let (node, value) = load(graph, bufferid, &info, &label)?;
        graph[value].name = graph[spill.value].name.clone();
        [store, *after].into_iter().for_each(|earlier| graph.topo_cons.insert(earlier, node, false));
        readers.iter().for_each(|&slot| graph.set_input(slot, value));
    }
    Ok(())
}
