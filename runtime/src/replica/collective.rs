//! What an op declares of its traffic with the other replicas.

use super::CommGroup;

/// One call of a [`Replica`](crate::kernel::Replica) that a kernel makes. `bytes` is what each member puts in.
///
/// An op lists them in its `collectives` hook, from which the simulated clock times it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Collective {
    /// `all_reduce`.
    AllReduce { group: CommGroup, bytes: usize },
    /// `reduce_scatter`.
    ReduceScatter { group: CommGroup, bytes: usize },
    /// `all_gather`.
    AllGather { group: CommGroup, bytes: usize },
    /// `share`.
    Share { group: CommGroup, bytes: usize },
}

impl Collective {
    /// As a ring of its members: the hops that it takes, and the bytes of each. A trip round the ring passes every
    /// member's piece but one. A reduction that all get takes two trips.
    pub(crate) fn hops(self, replicas: usize) -> (usize, usize) {
        let (Self::AllReduce { group, bytes }
        | Self::ReduceScatter { group, bytes }
        | Self::AllGather { group, bytes }
        | Self::Share { group, bytes }) = self;
        let members = group.grouping(replicas).map_or(1, |grouping| grouping.group_size());
        match self {
            Self::AllReduce { .. } => (2 * (members - 1), bytes.div_ceil(members)),
            Self::ReduceScatter { .. } => (members - 1, bytes.div_ceil(members)),
            Self::AllGather { .. } | Self::Share { .. } => (members - 1, bytes),
        }
    }
}
