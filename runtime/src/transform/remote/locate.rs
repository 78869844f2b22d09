//! Inserts the loads and stores of the variables and constants that are off the chip.

use std::sync::Arc;

use super::Ids;
use crate::ir::{Graph, Ir, Label, Mutations, NodeId, Origin, PortKind, Slot, TileSet, ValueId, ValueKind};
use crate::system::{Init, RemoteLoad, RemoteStore};
use crate::tensor::Tensor;
use crate::transform::offload::{add, on_tiles};
use crate::{Result, error};

pub(super) fn locate(ir: &mut Ir, ids: &mut Ids) -> Result<()> {
    let mut remote = Vec::new();
    for (id, _) in ir.graph.values.iter().filter(|(_, value)| !value.erased) {
        let location = ir.location(ir.graph.handle::<()>(id))?;
        remote.extend(location.is_remote().then_some((id, location)));
    }
    if remote.is_empty() {
        return Ok(());
    }
    let mutations = Mutations::of(&ir.graph, &ir.graph.order()?)?;
    let mut writers = rustc_hash::FxHashMap::<ValueId, Vec<NodeId>>::default();
    for (id, node) in ir.graph.iter_nodes() {
        for alias in node.mutated_inputs().into_iter().filter_map(|input| mutations.alias(node.input(input)?))
        {
            writers.entry(alias.root).or_default().push(id);
        }
    }
    for (id, location) in remote {
        let Some(data) = ir.graph[id].data.clone() else {
            // An activation is moved once its shape is known.
            Arc::make_mut(ir.graph[id].settings.get_or_insert_default()).location = Some(location);
            continue;
        };
        let (buffer, row) =
            ir.remote_variables.get(&id).copied().map_or_else(|| own_row(ir, id, data, ids), Ok)?;
        let place = Place { value: id, buffer, row, tiles: location.load_tiles };
        place.connect(&mut ir.graph, writers.get(&id).map_or(&[], Vec::as_slice))?;
    }
    Ok(())
}

fn own_row(ir: &mut Ir, id: ValueId, data: Tensor, ids: &mut Ids) -> Result<(i64, i64)> {
    let buffer = ids.fresh();
    ir.add_remote_buffer(buffer, ir.graph.info_of(id).clone(), 1)?;
    if ir.graph[id].kind == ValueKind::Variable {
        ir.remote_variables.insert(id, (buffer, 0));
    } else {
        ir.remote_buffers.entry(buffer).and_modify(|held| held.constant = Some(data));
    }
    Ok((buffer, 0))
}

/// Where a value is kept.
struct Place {
    value: ValueId,
    buffer: i64,
    row: i64,
    tiles: TileSet,
}

impl Place {
    /// A value that nothing writes is loaded for each reader. Any other is loaded once, and stored back.
    fn connect(&self, graph: &mut Graph, writers: &[NodeId]) -> Result<()> {
        let is_read = |slot: &Slot| {
            !matches!(graph[slot.node].definition().input_kind(slot.index as usize), PortKind::Known)
        };
        let readers: Vec<_> = graph[self.value].uses.iter().copied().filter(is_read).collect();
        if writers.is_empty() {
            for &slot in &readers {
                let loaded = self.load(graph, Some(slot.node))?;
                graph.set_input(slot, loaded);
            }
        }
        if graph[self.value].kind == ValueKind::Variable && graph[self.value].is_used() {
            let loaded = self.load(graph, writers.first().copied())?;
            self.make_early(graph, loaded)?;
            graph.replace_uses(self.value, loaded);
            // A micro-batch may run without the later contexts, so each context stores what it writes.
            let mut writers = writers.to_vec();
            writers.sort_by_key(|&writer| graph[writer].settings().context);
            let contexts: Vec<_> = writers
                .chunk_by(|&one, &other| graph[one].settings().context == graph[other].settings().context)
                .collect();
            for writers in contexts {
                let inputs = [Some(loaded), Some(self.row(graph)?)].into_iter().collect();
                let label = self.label(graph, writers.last().copied());
                let store = graph.insert(RemoteStore { bufferid: self.buffer }.into(), inputs, &[], label)?;
                for &writer in writers {
                    graph.topo_cons.insert(writer, store, false);
                }
            }
        }
        Ok(())
    }

    /// Moves a load to the context, phase and stage of the value's first use.
    fn make_early(&self, graph: &mut Graph, loaded: ValueId) -> Result<()> {
        let users = graph[self.value].uses.iter().map(|slot| graph[slot.node].settings());
        let Some(first) = users.map(|user| (user.context, user.execution_phase, user.pipeline_stage)).min()
        else {
            return Ok(());
        };
        let load = graph.producer_of(loaded);
        for id in load.into_iter().chain(load.and_then(|load| graph.producer_of(graph[load].input(0)?))) {
            let settings = graph.node_settings_mut(id)?;
            (settings.context, settings.execution_phase, settings.pipeline_stage) = first;
        }
        Ok(())
    }

    fn load(&self, graph: &mut Graph, reader: Option<NodeId>) -> Result<ValueId> {
        let (label, row) = (self.label(graph, reader), self.row(graph)?);
        let (_, template) = add(graph, Init::like(graph.info_of(self.value)), &[], &label)?;
        Ok(add(graph, RemoteLoad { bufferid: self.buffer }, &[template, row], &label)?.1)
    }

    fn row(&self, graph: &mut Graph) -> Result<ValueId> {
        let row =
            u32::try_from(self.row).map_err(|_| error!(Limit: "row {} does not fit 32 bits", self.row))?;
        Ok(graph.push_constant(Tensor::scalar(row)))
    }

    fn label(&self, graph: &Graph, served: Option<NodeId>) -> Label {
        let label = served
            .map_or(Label::new(Origin::Rust(std::panic::Location::caller())), |id| graph[id].label.clone());
        on_tiles(Label { name: graph[self.value].name.clone(), ..label }, self.tiles)
    }
}
