//! Checks a graph from scratch, trusting nothing that it stores:
//!
//! - each value's producer, uses and count of output uses agree with the nodes and the outputs;
//! - each value that is used has a source;
//! - each node satisfies its op's definition, and its outputs have the infos that inference gives;
//! - each constraint is between nodes of the graph, and there is no cycle.

use cranelift_entity::{EntitySet, SecondaryMap};

use super::{Graph, Slot, ValueId, ValueKind, infer};
use crate::{Context, Result, ensure, error};

impl Graph {
    /// Checks that the graph is well formed. Debug builds do so after every pass.
    pub fn verify(&self) -> Result<()> {
        self.check_links()?;
        self.check_sources()?;
        for id in self.order()? {
            let node = &self[id];
            let inferred = infer(&node.op, &self.facts_of(&node.inputs), &node.wanted_outputs(), self.depth)
                .at(|| node.describe())?;
            for (output, found) in node.output_values().zip(inferred.outputs.into_iter().flatten()) {
                if let Some((stored, found)) = self[output].info.as_ref().zip(found.info) {
                    ensure!(*stored == found, Graph: "{} is recorded as {stored}, but is {found}", self.describe(output));
                }
            }
        }
        Ok(())
    }

    fn check_links(&self) -> Result<()> {
        let mut uses = SecondaryMap::<ValueId, usize>::new();
        for (id, node) in self.iter_nodes() {
            for (index, input) in node.indexed_inputs() {
                let listed = self[input].uses.get(node.use_positions[index] as usize);
                ensure!(listed == Some(&Slot { node: id, index: index as u32 }), Internal: "{input} does not list its use by {id}");
                uses[input] += 1;
            }
            for (output, index) in node.outputs.iter().zip(0..) {
                let agrees =
                    output.is_none_or(|output| self[output].producer == Some(Slot { node: id, index }));
                ensure!(agrees, Internal: "output {index} of {id} names another producer");
            }
        }
        let mut output_uses = SecondaryMap::<ValueId, u32>::new();
        self.outputs.iter().for_each(|&output| output_uses[output] += 1);
        for (id, value) in &self.values {
            ensure!((value.uses.len(), value.output_uses) == (uses[id], output_uses[id]), Internal: "{id} lists a use that is gone");
            let produces = |slot: Slot| {
                self.contains_node(slot.node) && self[slot.node].output(slot.index as usize) == Some(id)
            };
            ensure!(value.producer.is_none_or(produces), Internal: "{id} names a producer that is gone");
        }
        let is_present = |(before, after, _)| self.contains_node(before) && self.contains_node(after);
        ensure!(self.topo_cons.iter().all(is_present), Internal: "a constraint names a node that is gone");
        Ok(())
    }

    /// Checks that each value that is used has a source.
    pub(in crate::ir) fn check_sources(&self) -> Result<()> {
        let mut fed = EntitySet::new();
        self.inputs.iter().chain(self.captures.values()).for_each(|&input| _ = fed.insert(input));
        for (id, value) in self.values.iter().filter(|(_, value)| value.is_used()) {
            let has_source = match value.kind {
                ValueKind::Activation => value.producer.is_some(),
                ValueKind::Stream => fed.contains(id),
                ValueKind::Constant => value.data.is_some(),
                ValueKind::Variable => value.data.is_some() || fed.contains(id),
            };
            if !has_source || value.erased {
                let user = value
                    .uses
                    .first()
                    .map_or("the graph's outputs".to_owned(), |slot| self[slot.node].describe());
                let error = error!(Graph: "{} is used by {user}, but nothing supplies it", self.describe(id));
                return Err(error.with_help("remove its uses, or replace them with `Graph::replace_value`"));
            }
        }
        Ok(())
    }
}
