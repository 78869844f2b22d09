//! Removes the nodes that no output and no side effect depends on.

use crate::Result;
use crate::ir::{Graph, ValueKind};

pub(crate) fn prune(graph: &mut Graph) -> Result<()> {
    for id in graph.order()?.into_iter().rev() {
        let node = &graph[id];
        if !node.output_values().any(|output| graph[output].is_used()) && !node.has_side_effect() {
            graph.remove_keeping_order(id);
        }
    }
    // A plan keeps its graph, and should not keep what folding made on the way.
    for value in
        graph.values.values_mut().filter(|value| value.kind == ValueKind::Constant && !value.is_used())
    {
        (value.data, value.erased) = (None, true);
    }
    Ok(())
}
