//! Estimates the work of each node of a graph as it was written.

use crate::ir::{Form, Graph, NodeId, ValueId, composite};
use crate::system::Region;

/// For each position of an order, the work before it. Each node counts at least one.
pub(super) fn loads(graph: &Graph, order: &[NodeId]) -> Vec<usize> {
    let by_operations = order.iter().map(|&id| operations(graph, id, 0)).collect::<Option<Vec<_>>>();
    let each = by_operations.unwrap_or_else(|| order.iter().map(|&id| weights(graph, id)).collect());
    let totals = each.into_iter().scan(0_usize, |total, work| {
        *total = total.saturating_add(work.max(1));
        Some(*total)
    });
    std::iter::once(0).chain(totals).collect()
}

/// The floating-point operations that a node declares, if its shapes are known.
fn operations(graph: &Graph, id: NodeId, depth: u32) -> Option<usize> {
    let (node, signature) = (&graph[id], graph[id].signature.as_ref()?);
    let bodies = match node.definition().form {
        Form::View => Vec::new(),
        Form::Composite => {
            vec![
                composite::expand(
                    &node.op,
                    signature,
                    &graph.facts_of(&node.inputs),
                    &node.wanted_outputs(),
                    depth,
                )
                .ok()?,
            ]
        }
        // What a body takes depends on its arguments, and on how often it runs.
        Form::Intrinsic => return None,
        Form::Kernel | Form::Elementwise => {
            let elements = node
                .output_values()
                .find_map(|output| graph[output].info.as_ref())
                .map_or(0, |info| info.len());
            return usize::try_from(Region::of(node).flops(elements)).ok();
        }
    };
    let mut inner =
        bodies.iter().flat_map(|body| body.order().iter().map(|&id| operations(body.graph(), id, depth + 1)));
    inner.try_fold(0_usize, |total, work| Some(total.saturating_add(work?)))
}

/// The elements of the weights that a node reads. A table that it only indexes costs next to nothing.
fn weights(graph: &Graph, id: NodeId) -> usize {
    let is_index = |input: ValueId| {
        graph[input].data.is_none() && graph[input].dtype.is_some_and(|dtype| dtype.is_int())
    };
    if graph[id].input_values().any(is_index) {
        return 0;
    }
    graph[id].input_values().filter_map(|input| graph[input].data.as_ref()).map(|data| data.len()).sum()
}
