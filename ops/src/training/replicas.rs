//! How a weight lies over the replicas, and the collectives that sum its gradient.

use opweave::prelude::*;
use opweave::replica::{CollectiveOperator, ReplicaGrouping};
use opweave::system::ReplicatedReduceScatter;
use opweave::{Context, Ir};

/// A weight that is trained.
#[derive(Clone)]
pub(super) struct Weight {
    pub value: Value,
    pub name: String,
    /// That of one whole copy.
    pub shape: Shape,
    /// The replicas that have the same value.
    pub group: ReplicaGrouping,
    /// Those of them that share one copy.
    pub shards: Option<ReplicaGrouping>,
}

impl Weight {
    pub(super) fn new(ir: &Ir, value: Value, replicas: usize) -> Result<Self> {
        let held = ir.graph().value(value)?;
        let (settings, info) = (held.settings().variable, ir.graph().info(value)?);
        ensure!(
            held.shard_grouping().is_none(),
            Graph: "{held} is sharded already; to train it, give it a sharded location and leave it whole"
        );
        let shards = ir.location(value)?.sharding.map(|domain| settings.shard_grouping(domain, replicas));
        Ok(Self {
            value,
            name: held.name().unwrap_or_default().to_owned(),
            shape: info.shape().into(),
            group: settings.group.grouping(replicas).at(|| held)?,
            shards: shards.transpose().at(|| held)?.filter(|shards| shards.group_size() > 1),
        })
    }

    /// Gives a variable of the weight's shape the same groups and shards.
    pub(super) fn spread(&self, g: &mut Graph, variable: Value) -> Result<()> {
        g.value_settings_mut(variable)?.variable.group = self.group.into();
        self.shards.map_or(Ok(()), |over| g.shard_variable(variable, over))
    }

    /// This replica's shard of a gradient, summed over those that share the copy.
    pub(super) fn scatter(&self, g: &mut Graph, gradient: Value) -> Result<Value> {
        let Some(over) = self.shards else { return Ok(gradient) };
        ReplicatedReduceScatter { op: CollectiveOperator::Add, group: over.into(), sharded: true }
            .apply(g, gradient)
    }

    /// The replicas that hold the same elements as each other, and so have yet to sum their gradients.
    pub(super) fn twins(&self) -> Result<ReplicaGrouping> {
        let (group, shards) = (self.group, self.shards.map_or(1, ReplicaGrouping::group_size));
        ReplicaGrouping::new(group.replicas(), group.stride() * shards, group.group_size() / shards)
    }
}
