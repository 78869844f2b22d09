//! Lets a cache grow in place.
//!
//! A *cache* is an input of open length that is only joined to new entries, where the result is both returned and read
//! by other ops. Its caller is then likely to feed that result back.

use super::PassContext;
use super::offload::add;
use crate::Result;
use crate::ir::{Graph, Node, ValueId};
use crate::system::{Append, Stored};
use crate::tensor::DataType;

pub(crate) fn grow_caches(graph: &mut Graph, context: &mut PassContext<'_>) -> Result<()> {
    // Anything that moves or repeats the result would lose the start that the session puts there.
    let is_plain = context.device.devices == 1
        && context.device.io_tiles == 0
        && context.states.is_empty()
        && context.io_streams.is_empty();
    if !is_plain || graph.iter_nodes().any(|(_, node)| node.settings().after_loss) {
        return Ok(());
    }
    for &(past, open_axes) in &context.open_inputs {
        let &[slot] = &graph[past].uses[..] else { continue };
        let Some((axis, new, present)) = joining(graph, &graph[slot.node], past) else { continue };
        if open_axes.checked_shr(axis as u32).is_none_or(|axes| axes & 1 == 0)
            || graph.topo_cons.involves(slot.node)
        {
            continue;
        }
        let (label, readers) = (graph[slot.node].label.clone(), graph[present].uses.clone());
        let (_, appended) = add(graph, Append { axis }, &[past, new], &label)?;
        let (_, in_order) = add(graph, Stored { axis }, &[appended], &label)?;
        readers.into_iter().for_each(|reader| graph.set_input(reader, in_order));
        graph.replace_uses(present, appended);
        graph.remove(slot.node);
        graph.erase_value(present);
    }
    Ok(())
}

/// The axis, the new entries and the result, if a node joins a cache to them.
fn joining(graph: &Graph, node: &Node, past: ValueId) -> Option<(usize, ValueId, ValueId)> {
    let axis = node.signature.as_ref()?.joins_along?;
    let (&[Some(first), Some(new)], &[Some(present)]) = (&node.inputs[..], &node.outputs[..]) else {
        return None;
    };
    let is_cache = first == past
        && graph[past].output_uses == 0
        && graph[present].output_uses > 0
        && !graph[present].uses.is_empty();
    // Making a tensor of `bool`s reads it.
    let dtype = graph.info_of(past).dtype();
    let has_numbers = dtype.size().is_some() && dtype != DataType::Bool;
    let has_entries = [past, new].iter().all(|&part| !graph.info_of(part).is_empty());
    (is_cache && has_numbers && has_entries && node.effects.is_pure()).then_some((axis, new, present))
}
