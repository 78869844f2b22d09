//! Puts a list of nodes in an order in which each follows those that it reads.

use rustc_hash::{FxHashMap, FxHashSet};

use super::nodes::describe;
use super::scope::defined_twice;
use crate::Result;
use crate::format::onnx::proto::{GraphProto, NodeProto};
use crate::ir::cycle_error;

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    New,
    Open,
    Done,
}

/// The indices of the nodes, in their own order as far as that is legal, since remote accesses keep it.
pub(super) fn sorted(nodes: &[NodeProto]) -> Result<Vec<usize>> {
    let mut producers = FxHashMap::with_capacity_and_hasher(nodes.len(), Default::default());
    for (index, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            if producers.insert(name.as_str(), index).is_some() {
                return Err(defined_twice(name).at(describe(node, index)));
            }
        }
    }
    let (mut visits, mut order) = (vec![Visit::New; nodes.len()], Vec::with_capacity(nodes.len()));
    let mut stack: Vec<_> = (0..nodes.len()).rev().map(|root| (root, false)).collect();
    while let Some((index, inputs_done)) = stack.pop() {
        match (visits[index], inputs_done) {
            (Visit::Done, _) => {}
            (_, true) => {
                visits[index] = Visit::Done;
                order.push(index);
            }
            (Visit::Open, false) => {
                let path = stack.iter().filter(|(_, open)| *open).map(|&(open, _)| open);
                let cycle: Vec<_> = path.skip_while(|&open| open != index).collect();
                return Err(cycle_error(cycle.iter().rev().map(|&index| describe(&nodes[index], index))));
            }
            (Visit::New, false) => {
                visits[index] = Visit::Open;
                stack.push((index, true));
                let first = stack.len();
                each_read(&nodes[index], &mut |name| {
                    let waiting = producers.get(name).filter(|&&before| visits[before] != Visit::Done);
                    stack.extend(waiting.map(|&before| (before, false)));
                });
                stack[first..].sort_unstable_by(|a, b| b.cmp(a));
            }
        }
    }
    Ok(order)
}

/// Visits the names that a node reads, within its subgraphs too. It recurses no deeper than decoding did.
fn each_read(node: &NodeProto, visit: &mut dyn FnMut(&str)) {
    node.input.iter().for_each(|name| visit(name));
    for graph in node.subgraphs() {
        let local = defined_names(graph);
        let mut visit_outer = |name: &str| {
            if !local.contains(name) {
                visit(name);
            }
        };
        graph.node.iter().for_each(|inner| each_read(inner, &mut visit_outer));
        graph.output.iter().for_each(|output| visit_outer(&output.name));
    }
}

fn defined_names(graph: &GraphProto) -> FxHashSet<&str> {
    let sparse = graph.sparse_initializer.iter().filter_map(|sparse| sparse.values.as_ref());
    (graph.input.iter().map(|input| &input.name))
        .chain(graph.initializer.iter().chain(sparse).map(|tensor| &tensor.name))
        .chain(graph.node.iter().flat_map(|node| &node.output))
        .map(String::as_str)
        .collect()
}
