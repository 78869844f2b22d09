//! Divisions of the replicas into groups of one size.

use crate::{Result, ensure, error};

/// The most replicas in a program, over all its processes.
pub const MAX_REPLICAS: usize = 1 << 16;

/// A division of a known number of replicas into groups, whose members are `stride` apart.
///
/// ```
/// let grouping = opweave::replica::ReplicaGrouping::new(8, 2, 2)?;
/// assert_eq!(grouping.groups(), [[0, 2], [1, 3], [4, 6], [5, 7]]);
/// # opweave::Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReplicaGrouping {
    replicas: usize,
    stride: usize,
    size: usize,
}

impl ReplicaGrouping {
    /// Groups of `size`. The stride times the size must divide the replicas. Groups of one have stride 1.
    pub fn new(replicas: usize, stride: usize, size: usize) -> Result<Self> {
        ensure!(
            (1..=MAX_REPLICAS).contains(&replicas),
            "the number of replicas must be from 1 to {MAX_REPLICAS}, but is {replicas}"
        );
        if !stride.checked_mul(size).is_some_and(|span| span > 0 && replicas.is_multiple_of(span)) {
            return Err(error!("{replicas} replicas cannot form groups of {size} at stride {stride}")
                .with_help("the stride times the size of a group must divide the number of replicas"));
        }
        Ok(Self { replicas, stride: if size == 1 { 1 } else { stride }, size })
    }

    /// All the replicas.
    pub fn replicas(self) -> usize {
        self.replicas
    }

    /// The distance between neighbouring members.
    pub fn stride(self) -> usize {
        self.stride
    }

    /// The members of each group.
    pub fn group_size(self) -> usize {
        self.size
    }

    /// The number of groups.
    pub fn group_count(self) -> usize {
        self.replicas / self.size
    }

    /// The group that a replica is in.
    pub fn group_of(self, replica: usize) -> Result<usize> {
        self.check(replica)?;
        Ok(replica % self.stride + self.stride * (replica / (self.stride * self.size)))
    }

    /// Which member of its group a replica is.
    pub fn index_in_group(self, replica: usize) -> Result<usize> {
        self.check(replica).map(|()| replica / self.stride % self.size)
    }

    /// The replica that is member `index` of a group.
    pub fn member(self, group: usize, index: usize) -> Result<usize> {
        let count = self.group_count();
        ensure!(group < count, "there is no group {group}: there are {count}");
        ensure!(index < self.size, "there is no member {index}: a group has {}", self.size);
        Ok(self.first_of(group) + index * self.stride)
    }

    /// The members of every group.
    pub fn groups(self) -> Vec<Vec<usize>> {
        (0..self.group_count()).map(|group| self.members(group).collect()).collect()
    }

    /// The grouping whose group `i` holds member `i` of each of these.
    pub fn transpose(self) -> Result<Self> {
        match self.stride {
            1 => Self::new(self.replicas, self.size, self.group_count()),
            stride if stride * self.size == self.replicas => Self::new(self.replicas, 1, stride),
            _ => Err(error!("{self:?} has no transpose, since its members would not be evenly spaced")),
        }
    }

    pub(crate) fn members(self, group: usize) -> impl ExactSizeIterator<Item = usize> + Clone {
        (0..self.size).map(move |index| self.first_of(group) + index * self.stride)
    }

    fn first_of(self, group: usize) -> usize {
        group / self.stride * self.stride * self.size + group % self.stride
    }

    fn check(self, replica: usize) -> Result<()> {
        ensure!(replica < self.replicas, "there is no replica {replica}: there are {}", self.replicas);
        Ok(())
    }
}

/// A grouping, whatever the number of replicas turns out to be. Each number is the *size* of a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CommGroup {
    /// One group of all.
    #[default]
    All,
    /// Groups of this many neighbours.
    Consecutive(usize),
    /// Groups of this many, as far apart as they can be.
    Orthogonal(usize),
    /// Each replica alone.
    None,
    /// Any other grouping.
    Strided {
        /// The distance between neighbouring members.
        stride: usize,
        /// The members of each group.
        size: usize,
    },
}

impl CommGroup {
    /// The groups that it makes of this many replicas.
    pub fn grouping(self, replicas: usize) -> Result<ReplicaGrouping> {
        let stride = match self {
            Self::Orthogonal(size) => replicas.checked_div(size).unwrap_or(0).max(1),
            Self::Strided { stride, .. } => stride,
            _ => 1,
        };
        ReplicaGrouping::new(replicas, stride, self.size().unwrap_or(replicas))
    }

    /// The members of each group, unless that depends on the number of replicas.
    pub fn size(self) -> Option<usize> {
        match self {
            Self::All => None,
            Self::None => Some(1),
            Self::Consecutive(size) | Self::Orthogonal(size) | Self::Strided { size, .. } => Some(size),
        }
    }
}

impl From<ReplicaGrouping> for CommGroup {
    fn from(ReplicaGrouping { stride, size, .. }: ReplicaGrouping) -> Self {
        match (stride, size) {
            (_, 1) => Self::None,
            (1, _) => Self::Consecutive(size),
            _ => Self::Strided { stride, size },
        }
    }
}
