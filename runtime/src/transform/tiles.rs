//! Copies each tensor that crosses between the compute tiles and the IO tiles.

use rustc_hash::FxHashMap;

use super::offload::add;
use crate::Result;
use crate::ir::{Graph, Label, PortKind, Slot, TileSet};
use crate::system::Duplicate;

/// Inputs and constants lie on the compute tiles. What is changed in place stays where it is.
pub(crate) fn cross_tile_sets(graph: &mut Graph) -> Result<()> {
    if graph.iter_nodes().all(|(_, node)| node.settings().tile_set == TileSet::Compute) {
        return Ok(());
    }
    graph.pin_all("the graph uses the IO tiles");
    let order = graph.order()?;
    let mut copies = FxHashMap::default();
    for id in order {
        let node = graph[id].clone();
        for (index, input) in node.indexed_inputs() {
            let lies = graph.producer_of(input).map(|producer| graph[producer].settings().tile_set);
            let is_read = !matches!(
                node.definition().input_kind(index),
                PortKind::Meta | PortKind::Known | PortKind::Overwrite
            );
            if is_read
                && lies.unwrap_or_default() != node.settings().tile_set
                && !graph.is_written_in_place(input)
            {
                let copy = match copies.get(&input) {
                    Some(&copy) => copy,
                    None => {
                        add(
                            graph,
                            Duplicate,
                            &[input],
                            &Label { writes_in_place: false, ..node.label.clone() },
                        )?
                        .1
                    }
                };
                copies.insert(input, copy);
                graph.set_input(Slot { node: id, index: index as u32 }, copy);
            }
        }
    }
    Ok(())
}
