//! Renumbers a graph's nodes and values, so that those which were removed take no memory.

use cranelift_entity::{PrimaryMap, SecondaryMap};

use super::{Graph, NodeId, TopoCons, ValueId};

impl Graph {
    /// The order of the ids stays, so a pass decides as it would have. No id from before may be used afterwards, so
    /// this is only for a segment's graph, which has no handles, captures or annotations.
    pub(crate) fn compact(&mut self) {
        let mut is_input = SecondaryMap::<ValueId, bool>::with_capacity(self.values.len());
        for &input in &self.inputs {
            is_input[input] = true;
        }
        let mut value_ids = SecondaryMap::<ValueId, Option<ValueId>>::with_capacity(self.values.len());
        let mut node_ids = SecondaryMap::<NodeId, Option<NodeId>>::with_capacity(self.nodes.len());
        let is_live =
            |id, value: &super::ValueData| is_input[id] || value.is_used() || value.producer.is_some();
        let mut values =
            PrimaryMap::with_capacity(self.values.iter().filter(|(id, value)| is_live(*id, value)).count());
        for (id, value) in std::mem::take(&mut self.values) {
            if is_live(id, &value) {
                value_ids[id] = Some(values.push(value));
            }
        }
        let mut nodes = PrimaryMap::with_capacity(self.iter_nodes().count());
        for (id, node) in std::mem::take(&mut self.nodes) {
            if node.is_some() {
                node_ids[id] = Some(nodes.push(node));
            }
        }

        let new_node = |id| node_ids[id].expect("a graph names no node that was removed");
        for value in values.values_mut() {
            for slot in value.uses.iter_mut().chain(&mut value.producer) {
                slot.node = new_node(slot.node);
            }
        }
        let operands =
            nodes.values_mut().flatten().flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs));
        for id in operands.flatten().chain(&mut self.inputs).chain(&mut self.outputs) {
            *id = value_ids[*id].expect("a value that is named is live");
        }
        let names = std::mem::take(&mut self.names).into_iter();
        self.names = names.filter_map(|(name, id)| Some((name, value_ids[id]?))).collect();
        let mut topo_cons = TopoCons::default();
        for (before, after, tied) in self.topo_cons.iter() {
            topo_cons.insert(new_node(before), new_node(after), tied);
        }
        (self.values, self.nodes, self.topo_cons) = (values, nodes, topo_cons);
    }
}
