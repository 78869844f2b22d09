//! The outputs that a kernel computes only for its gradient hook. A node has them only while a gradient reads them.

use crate::ir::{Graph, NodeId, Slot, ValueData, ValueId, ValueKind, infer};
use crate::{Context, Result};

/// A node that was given saved outputs, and how many outputs it had.
pub(super) struct Added {
    id: NodeId,
    count: usize,
}

/// Gives these nodes all the outputs that their ops can save.
pub(super) fn add(graph: &mut Graph, nodes: &[NodeId]) -> Result<Vec<Added>> {
    let mut added = Vec::new();
    for &id in nodes {
        let definition = graph[id].definition();
        if definition.saved.is_empty() {
            continue;
        }
        added.push(Added { id, count: graph[id].outputs.len() });
        let is_wanted = |index| index >= definition.outputs.len() || graph[id].output(index).is_some();
        let wanted: Vec<_> = (0..definition.all_outputs().count()).map(is_wanted).collect();
        set_outputs(graph, id, &wanted)?;
    }
    Ok(added)
}

/// Takes away again those that no hook has read.
pub(super) fn remove_unread(graph: &mut Graph, added: &[Added], gradients: &[Option<ValueId>]) -> Result<()> {
    for &Added { id, count } in added {
        let mut wanted = graph[id].wanted_outputs().to_vec();
        let is_read = |output: ValueId| graph[output].is_used() || gradients.contains(&Some(output));
        for (index, is_wanted) in wanted.iter_mut().enumerate().skip(count) {
            *is_wanted = graph[id].output(index).is_some_and(is_read);
        }
        while wanted.len() > count && wanted.last() == Some(&false) {
            wanted.pop();
        }
        set_outputs(graph, id, &wanted)?;
    }
    Ok(())
}

/// Adds and removes optional outputs of a node. Those that stay keep their values.
fn set_outputs(graph: &mut Graph, id: NodeId, wanted: &[bool]) -> Result<()> {
    let node = &graph[id];
    let inferred = infer(&node.op, &graph.facts_of(&node.inputs), wanted, 0).at(|| node.describe())?;
    let mut old = std::mem::take(&mut graph[id].outputs);
    for (index, facts) in inferred.outputs.into_iter().enumerate() {
        let output = facts.map(|facts| {
            let kept = old.get_mut(index).and_then(Option::take);
            kept.unwrap_or_else(|| {
                let producer = Some(Slot { node: id, index: index as u32 });
                let value = ValueData::new(ValueKind::Activation, facts.dtype, facts.info);
                graph.values.push(ValueData { producer, ..value })
            })
        });
        graph[id].outputs.push(output);
    }
    for removed in old.into_iter().flatten() {
        graph[removed].producer = None;
        graph[removed].erased = true;
    }
    graph[id].signature = inferred.signature;
    Ok(())
}
