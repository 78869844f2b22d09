//! Common-subexpression elimination: equal constants become one, and so do nodes that compute the same.

use std::collections::hash_map::Entry;
use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};

use super::memo::SMALL_BYTES;
use crate::Result;
use crate::ir::{AttrValue, Graph, Inputs, Mutations, Node, NodeId, ValueId};
use crate::tensor::Tensor;

/// The name under which a node's settings exclude it from this pass.
const NAME: &str = "Cse";

pub(crate) fn merge_duplicates(graph: &mut Graph) -> Result<()> {
    let order = graph.order()?;
    let mutations = Mutations::of(graph, &order)?;
    merge_constants(graph);
    let mut seen = FxHashMap::<u64, NodeId>::default();
    for id in order {
        let node = &graph[id];
        // A node with no inputs makes a fresh tensor for others to overwrite.
        let may_repeat = node.input_values().next().is_some();
        let is_free = node.effects.is_pure() && !mutations.involves(node) && !graph.topo_cons.involves(id);
        if !may_repeat || !is_free || node.settings().excludes(NAME) {
            continue;
        }
        let first = *seen.entry(fingerprint(node)).or_insert(id);
        let is_returned = node.output_values().any(|output| graph[output].output_uses > 0);
        if first != id && !is_returned && are_equal(&graph[first], node) {
            let kept = graph[first].outputs.clone();
            for (old, new) in graph.remove(id).output_values().zip(kept.into_iter().flatten()) {
                graph.replace_uses(old, new);
            }
        }
    }
    Ok(())
}

/// A small constant is known by its contents, and a large one by its address.
fn merge_constants(graph: &mut Graph) {
    let mut seen = FxHashMap::<u64, ValueId>::default();
    for id in graph.values.keys() {
        let value = &graph[id];
        let Some(tensor) = value.constant().filter(|_| !value.uses.is_empty() && value.output_uses == 0)
        else {
            continue;
        };
        let mut hasher = FxHasher::default();
        hash_tensor(tensor, &mut hasher);
        match seen.entry(hasher.finish()) {
            Entry::Vacant(slot) => _ = slot.insert(id),
            Entry::Occupied(first) if graph[*first.get()].constant() == Some(tensor) => {
                graph.replace_uses(id, *first.get())
            }
            Entry::Occupied(_) => {}
        }
    }
}

fn hash_tensor(tensor: &Tensor, hasher: &mut FxHasher) {
    (tensor.dtype(), tensor.shape()).hash(hasher);
    if tensor.byte_len() <= SMALL_BYTES {
        tensor.bytes().hash(hasher)
    } else {
        tensor.identity().hash(hasher)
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
    for (_, value) in node.op.attributes().iter() {
        match value {
            AttrValue::Int(value) => value.hash(&mut hasher),
            AttrValue::Ints(values) => values.hash(&mut hasher),
            AttrValue::Float(value) => value.to_bits().hash(&mut hasher),
            AttrValue::Floats(values) => values.iter().for_each(|value| value.to_bits().hash(&mut hasher)),
            AttrValue::String(value) => value.hash(&mut hasher),
            AttrValue::Strings(values) => values.hash(&mut hasher),
            AttrValue::Tensor(tensor) => hash_tensor(tensor, &mut hasher),
            AttrValue::Graph(_) | AttrValue::Graphs(_) | AttrValue::Type(_) => {}
        }
    }
    hasher.finish()
}

fn are_equal(one: &Node, other: &Node) -> bool {
    std::ptr::eq(one.definition(), other.definition())
        && ordered_inputs(one) == ordered_inputs(other)
        && one.wanted_outputs() == other.wanted_outputs()
        && one.settings() == other.settings()
        && one.op.attributes() == other.op.attributes()
}
