//! Folds, once for a model, the small constants that exporters write as nodes.
//!
//! Every segment can then read them, where otherwise the first would have to hand them on across each cut.

use super::{TRIVIAL, become_constants, holds_codes};
use crate::Result;
use crate::ir::{Form, Graph, ValueId, ValueKind, evaluate_node};
use crate::watch::Watch;

pub(crate) fn fold_literals(graph: &mut Graph) -> Result<()> {
    if graph.iter_nodes().any(|(_, node)| node.op.is_inplace() || !node.mutated_inputs().is_empty()) {
        return Ok(());
    }
    let watch = Watch::current();
    for id in graph.nodes_in(0..graph.node_bound()).collect::<Vec<_>>() {
        let node = &graph[id];
        let is_small = |value: ValueId| {
            let info = graph[value].info.as_ref().filter(|info| !holds_codes(info));
            info.is_some_and(|info| info.bytes().is_ok_and(|bytes| bytes <= TRIVIAL))
        };
        let is_literal = node.input_values().all(|input| graph[input].kind == ValueKind::Constant)
            && node.input_values().chain(node.output_values()).all(is_small)
            && (node.definition().form == Form::Composite || !node.inputs.is_empty())
            && node.effects.is_pure()
            && !graph.topo_cons.involves(id);
        if !is_literal {
            continue;
        }
        watch.check()?;
        let results = evaluate_node(node, &graph.facts_of(&node.inputs));
        // A node that fails is left for the plan, which reports it only if it is needed.
        if let Ok(results) = results {
            become_constants(graph, id, results);
        }
    }
    Ok(())
}
