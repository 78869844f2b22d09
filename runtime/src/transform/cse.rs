//! Common-subexpression elimination: equal constants become one, and so do nodes that compute the same.

use std::collections::hash_map::Entry;
use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};

use super::pattern::Lineage;
use crate::Result;
use crate::ir::{Graph, Inputs, Node, NodeId, ValueId};

/// The name under which a node's settings exclude it from this pass.
const NAME: &str = "Cse";

pub(crate) fn merge_duplicates(graph: &mut Graph, lineage: &mut Lineage) -> Result<()> {
    let order = graph.order()?;
    merge_constants(graph, lineage);
    let mut seen = FxHashMap::<u64, NodeId>::default();
    for id in order {
        let node = &graph[id];
        // A node with no inputs makes a fresh tensor for others to overwrite.
        let may_repeat = node.input_values().next().is_some();
        let is_free = node.effects.is_pure() && !graph.topo_cons.involves(id);
        if !may_repeat || !is_free || node.settings().excludes(NAME) {
            continue;
        }
        let first = *seen.entry(fingerprint(node)).or_insert(id);
        let is_returned = node.output_values().any(|output| graph[output].output_uses > 0);
        if first != id && !is_returned && are_equal(&graph[first], node) {
            let kept = graph[first].outputs.clone();
            for (old, new) in graph.remove(id).output_values().zip(kept.into_iter().flatten()) {
                lineage.replace_uses(graph, old, new);
            }
        }
    }
    Ok(())
}

/// A small constant is known by its contents, and a large one by its address.
fn merge_constants(graph: &mut Graph, lineage: &mut Lineage) {
    let mut seen = FxHashMap::<u64, ValueId>::default();
    for id in graph.values.keys() {
        let value = &graph[id];
        let Some(tensor) = value.constant().filter(|_| !value.uses.is_empty() && value.output_uses == 0)
        else {
            continue;
        };
        let mut hasher = FxHasher::default();
        tensor.hash_cheaply(&mut hasher);
        value.varying.hash(&mut hasher);
        let is_same =
            |other: ValueId| graph[other].constant() == Some(tensor) && graph[other].varying == value.varying;
        match seen.entry(hasher.finish()) {
            Entry::Vacant(slot) => _ = slot.insert(id),
            Entry::Occupied(first) if is_same(*first.get()) => lineage.replace_uses(graph, id, *first.get()),
            Entry::Occupied(_) => {}
        }
    }
}

fn ordered_inputs(node: &Node) -> Inputs {
    let mut inputs = node.inputs.clone();
    if node.definition().commutative {
        inputs.sort_unstable();
    }
    inputs
}

fn fingerprint(node: &Node) -> u64 {
    let mut hasher = FxHasher::default();
    (node.definition().name, ordered_inputs(node), node.wanted_outputs()).hash(&mut hasher);
    node.op.attributes().hash_values(&mut hasher);
    hasher.finish()
}

fn are_equal(one: &Node, other: &Node) -> bool {
    std::ptr::eq(one.definition(), other.definition())
        && ordered_inputs(one) == ordered_inputs(other)
        && one.wanted_outputs() == other.wanted_outputs()
        && one.settings() == other.settings()
        && one.op.attributes() == other.op.attributes()
}
