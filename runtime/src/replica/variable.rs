//! How a variable lies over the replicas, and how the host sees it.

use super::{CommGroup, ReplicaGrouping, Shards};
use crate::tensor::{Shape, Tensor, TensorInfo};
use crate::{Result, ensure, error};

/// Which replicas start with the same value of a variable, and which return theirs.
///
/// Nothing keeps the members of a group equal but the program's own collectives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct VariableSettings {
    /// The replicas that start alike. With several groups, the host's tensor has a leading axis for them.
    pub group: CommGroup,
    /// The copies that reading the variable gives.
    pub retrieval: Retrieval,
}

/// The copies that reading a variable gives. With more than one, the result has a leading axis for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retrieval {
    /// That of the first member of each group.
    #[default]
    OnePerGroup,
    /// That of every replica.
    AllReplicas,
    /// The sum of the copies in each group.
    AllReduceReplicas,
}

impl VariableSettings {
    /// These settings.
    pub const fn new(group: CommGroup, retrieval: Retrieval) -> Self {
        Self { group, retrieval }
    }

    /// The shape that the host gives a variable of this shape on each replica.
    pub fn shape_on_host(self, on_replica: &[usize], replicas: usize) -> Result<Shape> {
        Ok(stacked(self.group.grouping(replicas)?.group_count(), on_replica))
    }

    /// The shape on each replica of a variable that the host gives in this shape.
    pub fn shape_on_replica(self, on_host: &[usize], replicas: usize) -> Result<Shape> {
        match (self.group.grouping(replicas)?.group_count(), on_host) {
            (1, _) => Ok(on_host.into()),
            (groups, [first, rest @ ..]) if groups == *first => Ok(rest.into()),
            (groups, _) => {
                Err(error!(Shape: "there are {groups} groups of replicas, but the shape is {on_host:?}")
                    .with_help(format!("give it a first axis of {groups}, with the value of each group")))
            }
        }
    }

    /// How many copies reading the variable gives.
    pub fn replicas_returning(self, replicas: usize) -> Result<usize> {
        let groups = self.group.grouping(replicas)?.group_count();
        Ok(if self.retrieval == Retrieval::AllReplicas { replicas } else { groups })
    }

    /// The shape that reading the variable gives.
    pub fn returned_shape(self, on_replica: &[usize], replicas: usize) -> Result<Shape> {
        Ok(stacked(self.replicas_returning(replicas)?, on_replica))
    }

    /// The replicas that share one copy of the variable when it is sharded over `domain`. That is its whole group
    /// for [`CommGroup::All`], and must otherwise cut each group into runs.
    pub fn shard_grouping(self, domain: CommGroup, replicas: usize) -> Result<ReplicaGrouping> {
        let own = self.group.grouping(replicas)?;
        let shards = if domain == CommGroup::All { own } else { domain.grouping(replicas)? };
        let (count, size) = (shards.group_size(), own.group_size());
        if !size.is_multiple_of(count) || (count > 1 && shards.stride() != own.stride()) {
            let (ours, theirs) = (own.stride(), shards.stride());
            let error = error!(
                "groups of {size} replicas at stride {ours} cannot shard a variable over {count} at stride {theirs}"
            );
            return Err(error.with_help("shard it at its group's stride, over a divisor of its group's size"));
        }
        Ok(shards)
    }
}

fn stacked(count: usize, shape: &[usize]) -> Shape {
    (count > 1).then_some(count).into_iter().chain(shape.iter().copied()).collect()
}

/// One variable over a known number of replicas.
#[derive(Clone, Debug)]
pub(crate) struct Spread {
    pub grouping: ReplicaGrouping,
    pub retrieval: Retrieval,
    /// One copy, unsharded.
    whole: TensorInfo,
    shards: Option<(Shards, usize)>,
}

impl Spread {
    /// `info` is that of the value on a replica, which is one of `shards` if it has a meta shape.
    pub(crate) fn new(
        settings: VariableSettings,
        info: &TensorInfo,
        shards: Option<ReplicaGrouping>,
        replicas: usize,
    ) -> Result<Self> {
        let whole = info.with_shape(info.meta_shape().unwrap_or(info.shape()));
        let cut = |domain: ReplicaGrouping| {
            let built = domain.replicas();
            ensure!(built == replicas, "it was sharded for {built} replicas, but there are {replicas}");
            let count = settings.shard_grouping(domain.into(), replicas)?.group_size();
            Ok((Shards::new(&whole, count)?, count))
        };
        let shards = shards.map(cut).transpose()?;
        ensure!(shards.is_some() == info.meta_shape().is_some(), Shape: "only `Graph::shard_variable` can make a variable a shard");
        Ok(Self {
            grouping: settings.group.grouping(replicas)?,
            retrieval: settings.retrieval,
            whole,
            shards,
        })
    }

    /// What the host writes.
    pub(crate) fn host_info(&self) -> TensorInfo {
        self.whole.with_shape(stacked(self.grouping.group_count(), self.whole.shape()))
    }

    /// What a replica holds of the host's tensor. One without the axis of groups serves them all.
    pub(crate) fn part(&self, host: &Tensor, replica: usize) -> Result<Tensor> {
        let whole = if *host.info() == self.whole {
            host.clone()
        } else {
            let wanted = self.host_info();
            ensure!(*host.info() == wanted, Shape: "expected {wanted:?} on the host, but was given {:?}", host.info());
            host.unstack(&wanted.shape()[..1], self.grouping.group_of(replica)?)?
        };
        match &self.shards {
            Some((shards, count)) => shards.split(&whole, self.grouping.index_in_group(replica)? % count),
            None => Ok(whole),
        }
    }

    /// For each copy that a read gives, the replicas that hold its parts. Of the copies in a group it takes the
    /// first that `is_near` entirely, or else the first.
    pub(crate) fn holders(
        &self,
        retrieval: Retrieval,
        is_near: impl Fn(usize) -> bool,
    ) -> Result<Vec<Vec<usize>>> {
        let (grouping, count) = (self.grouping, self.shards.as_ref().map_or(1, |shards| shards.1));
        let run = |group, first| grouping.members(group).skip(first).take(count).collect::<Vec<_>>();
        match retrieval {
            Retrieval::OnePerGroup => {
                let copy = |group| {
                    let mut runs = (0..grouping.group_size()).step_by(count).map(|first| run(group, first));
                    runs.find(|run| run.iter().all(|&member| is_near(member)))
                        .unwrap_or_else(|| run(group, 0))
                };
                Ok((0..grouping.group_count()).map(copy).collect())
            }
            Retrieval::AllReplicas => (0..grouping.replicas())
                .map(|at| Ok(run(grouping.group_of(at)?, grouping.index_in_group(at)? / count * count)))
                .collect(),
            Retrieval::AllReduceReplicas => {
                let firsts =
                    |group| (0..grouping.group_size()).step_by(count).map(move |first| (group, first));
                Ok((0..grouping.group_count())
                    .flat_map(firsts)
                    .map(|(group, first)| run(group, first))
                    .collect())
            }
        }
    }

    /// The copies, from what each of their [`holders`](Self::holders) has.
    pub(crate) fn assemble(
        &self,
        holders: &[Vec<usize>],
        mut part: impl FnMut(usize) -> Result<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let mut copies = Vec::new();
        for run in holders {
            let mut parts = run.iter().map(|&replica| part(replica)).collect::<Result<Vec<_>>>()?;
            match &self.shards {
                Some((shards, _)) => copies.push(shards.join(&parts)?),
                None => copies.append(&mut parts),
            }
        }
        Ok(copies)
    }
}
