//! Replicated tensor sharding: each replica keeps a piece of a variable, and they gather it when it is read.

use super::offload::add;
use crate::ir::{
    Graph, Ir, Label, Mutations, NodeId, Operator, Origin, PortKind, Slot, TensorLocation, Value, ValueId,
    ValueKind,
};
use crate::replica::{CollectiveOperator, ReplicaGrouping, Shards};
use crate::system::{Assign, ReplicatedAllGather, ReplicatedReduceScatter};
use crate::{Context, Result, ensure};

/// Shards the weights and variables whose locations ask for it.
pub(crate) fn shard_located(ir: &mut Ir, replicas: usize) -> Result<()> {
    let candidates =
        ir.graph.values().filter(|value| value.tensor_info().is_some() && value.shard_grouping().is_none());
    let mut chosen = Vec::new();
    for value in candidates {
        let Some(domain) = ir.location(value.handle())?.sharding else { continue };
        let grouping = value.settings().variable.shard_grouping(domain, replicas).at(|| value)?;
        let decides_shape =
            |slot: &Slot| ir.graph[slot.node].definition().input_kind(slot.index as usize) == PortKind::Known;
        let can_vary = value.name().is_some() && !value.stored().uses.iter().any(decides_shape);
        if grouping.group_size() > 1 && (value.kind() == ValueKind::Variable || can_vary) {
            chosen.push((value.handle(), grouping, ir.location(value.handle())?));
        }
    }
    for (value, grouping, location) in chosen {
        ensure!(ir.remote_variable(value).is_none(), Graph: "{} has a row of its own, so it cannot be sharded", ir.graph.describe(value.id));
        ir.graph.make_variable(value)?;
        ir.graph.set_location(value, location)?;
        ir.graph.shard_variable(value, grouping)?;
    }
    Ok(())
}

impl Graph {
    /// Tells the collectives how many replicas there will be, so that the shapes which depend on that are known
    /// before there is a session. A backward pass needs them.
    pub fn bind_replicas(&mut self, replicas: usize) -> Result<()> {
        let collectives = self.iter_nodes().filter(|(_, node)| node.definition().replicated);
        let bound =
            collectives.map(|(id, node)| Ok((id, node.op.for_replicas(replicas).at(|| node.describe())?)));
        let bound = bound.collect::<Result<Vec<_>>>()?;
        if bound.is_empty() {
            return Ok(());
        }
        let mut draft = self.clone();
        bound.into_iter().for_each(|(id, op)| draft[id].op = op);
        draft.infer_shapes()?;
        *self = draft;
        Ok(())
    }

    /// Makes a variable a shard: each member of a group of `over` keeps one piece of it, in a remote buffer.
    ///
    /// The nodes that use it so far get the whole, gathered, and what they write to that is kept. From now on the
    /// handle stands for the shard. The host still reads and writes the whole.
    pub fn shard_variable<T>(&mut self, variable: Value<T>, over: ReplicaGrouping) -> Result<()> {
        let (id, value) = (self.id_of(variable)?, self.value(variable)?);
        ensure!(value.kind() == ValueKind::Variable, Graph: "{value} is not a variable");
        value.settings().variable.shard_grouping(over.into(), over.replicas()).at(|| value)?;
        let shard = Shards::new(self.info(variable)?, over.group_size()).at(|| value)?.info();
        let (location, is_used) = (value.settings().location, self[id].is_used());
        let writers = if is_used { self.writers_of(id)? } else { Vec::new() };

        let (readers, outputs) = (self[id].uses.clone(), self[id].output_uses);
        self[id].info = Some(shard);
        let settings = self.value_settings_mut(variable)?;
        settings.shards = Some(over);
        settings.location = Some(TensorLocation {
            sharding: Some(over.into()),
            ..location.unwrap_or(TensorLocation::SHARDED)
        });

        // A backward pass gathers again, so that the whole need not outlast the forward pass.
        let mut gathered = [None; 2];
        for slot in readers {
            let pass = usize::from(writers.is_empty() && self[slot.node].settings().after_loss);
            let whole = gathered[pass].map_or_else(|| self.gather(id, over, Some(slot.node)), Ok)?;
            gathered[pass] = Some(whole);
            self.set_input(slot, whole);
        }
        if outputs > 0 {
            let whole = gathered[0].map_or_else(|| self.gather(id, over, None), Ok)?;
            self[whole].name = self[id].name.clone();
            for index in (0..self.output_ids().len())
                .filter(|&index| self.output_ids()[index] == id)
                .collect::<Vec<_>>()
            {
                self.replace_output(index, self.handle::<()>(whole))?;
            }
        }
        if let Some((whole, &last)) = gathered[0].zip(writers.last()) {
            let (own, label) = (
                ReplicatedReduceScatter { op: CollectiveOperator::Local, group: over.into(), sharded: true },
                self[last].label.clone(),
            );
            let (scatter, piece) = add(self, own, &[whole], &label)?;
            writers.iter().for_each(|&writer| self.topo_cons.insert(writer, scatter, false));
            add(self, Operator::inplace(Assign), &[id, piece], &label)?;
        }
        Ok(())
    }

    /// The nodes that write a value or an alias of it, in order.
    fn writers_of(&self, root: ValueId) -> Result<Vec<NodeId>> {
        let may_write = |slot: &Slot| self[slot.node].op.is_inplace() || self[slot.node].has_side_effect();
        if !self[root].uses.iter().any(may_write) {
            return Ok(Vec::new());
        }
        let mut order = self.order()?;
        let mutations = Mutations::of(self, &order)?;
        order.retain(|&id| {
            let mut written = self[id].mutated_inputs().into_iter().filter_map(|input| self[id].input(input));
            written.any(|value| mutations.alias(value).is_some_and(|alias| alias.root == root))
        });
        Ok(order)
    }

    fn gather(&mut self, shard: ValueId, over: ReplicaGrouping, reader: Option<NodeId>) -> Result<ValueId> {
        let here = || Label::new(Origin::Rust(std::panic::Location::caller()));
        let mut label =
            Label { name: self[shard].name.clone(), ..reader.map_or_else(here, |id| self[id].label.clone()) };
        // It must be in time for every reader, whatever their phases.
        let settings = std::sync::Arc::make_mut(label.settings.get_or_insert_default());
        (settings.execution_phase, settings.pipeline_stage, settings.context) = Default::default();
        // Each member's gradient is that of its own batch, and they add up.
        let op = ReplicatedAllGather { group: over.into(), shape: None, gradient: CollectiveOperator::Add };
        Ok(add(self, op, &[shard], &label)?.1)
    }
}
