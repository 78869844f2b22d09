//! A kernel's way to the other replicas.

use std::hash::BuildHasher;
use std::ops::Range;

use smallvec::SmallVec;

use super::raw::with_bytes_mut;
use super::reduction::reduce;
use crate::replica::{CollectiveOperator, CommGroup, Hub, Parcel, piece};
use crate::tensor::{DataType, Element};
use crate::{ErrorKind, Result, ensure, error};

/// The most bytes in one parcel. It bounds the memory in flight, and keeps it in the cache.
const PARCEL_BYTES: usize = 256 << 10;

/// The replica that a kernel runs on, and its collectives. Take it as `replica: &Replica`.
///
/// Every member of a group must make the same calls, with the same lengths. Outside a session there is one replica.
#[derive(Clone, Copy, Default)]
pub struct Replica<'a> {
    hub: Option<&'a Hub>,
    index: usize,
    /// Tells the node from others.
    node: u64,
    /// The elements of the tensor that the node's sharded inputs are part of.
    whole_len: Option<usize>,
}

impl<'a> Replica<'a> {
    pub(crate) fn new(hub: &'a Hub, index: usize) -> Self {
        Self { hub: Some(hub), index, ..Self::default() }
    }

    pub(crate) fn at_node(self, node: u64, whole_len: Option<usize>) -> Self {
        Self { node, whole_len, ..self }
    }

    /// Which replica this is, counting through all processes.
    pub fn index(&self) -> usize {
        self.index
    }

    /// How many replicas there are, in all processes.
    pub fn count(&self) -> usize {
        self.hub.map_or(1, Hub::count)
    }

    /// A `#[sharded]` input without its padding, given the group that it is sharded over. Any other is whole.
    pub fn unpadded<'s, T>(&self, group: CommGroup, shard: &'s [T]) -> Result<&'s [T]> {
        let Some(len) = self.whole_len else { return Ok(shard) };
        let team = self.team(group, (), DataType::U8, 0)?;
        let count = team.members.len();
        ensure!(shard.len() == len.div_ceil(count), Shape: "{} elements are not one of {count} shards of {len}", shard.len());
        Ok(&shard[..piece(len, count, team.own).len()])
    }

    /// Replaces `x` by the reduction over the group.
    pub fn all_reduce<T: Element>(
        &self,
        group: CommGroup,
        op: CollectiveOperator,
        x: &mut [T],
    ) -> Result<()> {
        with_bytes_mut(x, |x| self.all_reduce_bytes(group, op, T::DATA_TYPE, x))
    }

    /// Gives member `i` piece `i` of the reduction, padded with zeros. `shard` has `x.len().div_ceil(members)` elements.
    pub fn reduce_scatter<T: Element>(
        &self,
        group: CommGroup,
        op: CollectiveOperator,
        x: &[T],
        shard: &mut [T],
    ) -> Result<()> {
        with_bytes_mut(shard, |shard| {
            self.reduce_scatter_bytes(group, op, T::DATA_TYPE, bytemuck::cast_slice(x), shard)
        })
    }

    /// Fills `all` with the members' `x`, end to end. What it has no room for is dropped, as padding is.
    pub fn all_gather<T: Element>(&self, group: CommGroup, x: &[T], all: &mut [T]) -> Result<()> {
        with_bytes_mut(all, |all| self.all_gather_bytes(group, T::DATA_TYPE, bytemuck::cast_slice(x), all))
    }

    /// [`all_reduce`](Self::all_reduce) for elements of any type, which must be aligned for it.
    ///
    /// Each member reduces one piece and shares the result, so all get the same bits and none does all the work.
    pub fn all_reduce_bytes(
        &self,
        group: CommGroup,
        op: CollectiveOperator,
        dtype: DataType,
        x: &mut [u8],
    ) -> Result<()> {
        op.check(dtype)?;
        let team = self.team(group, ("all-reduce", op as u8), dtype, x.len())?;
        let (len, mut reduced) = (x.len(), Parcel::default());
        for round in team.rounds(team.piece(len, 0).len()).filter(|_| op != CollectiveOperator::Local) {
            let part = |member| window(team.piece(len, member), round);
            let own = reduced.resize(part(team.own).len())?;
            team.exchange(|member| &x[part(member)], |parts| reduce(op, dtype, parts, own))?;
            team.gather(own, x, part)?;
        }
        Ok(())
    }

    /// [`reduce_scatter`](Self::reduce_scatter) for elements of any type, which must be aligned for it.
    pub fn reduce_scatter_bytes(
        &self,
        group: CommGroup,
        op: CollectiveOperator,
        dtype: DataType,
        x: &[u8],
        shard: &mut [u8],
    ) -> Result<()> {
        op.check(dtype)?;
        let team = self.team(group, ("reduce-scatter", op as u8), dtype, x.len())?;
        let (padded, own) = (team.piece(x.len(), 0).len(), team.piece(x.len(), team.own));
        ensure!(shard.len() == padded, Shape: "a shard has {padded} bytes, but there is room for {}", shard.len());
        let (shard, padding) = shard.split_at_mut(own.len());
        padding.fill(0);
        if op == CollectiveOperator::Local {
            shard.copy_from_slice(&x[own]);
            return Ok(());
        }
        team.rounds(padded).try_for_each(|round| {
            let result = &mut shard[window(0..own.len(), round)];
            team.exchange(
                |member| &x[window(team.piece(x.len(), member), round)],
                |parts| reduce(op, dtype, parts, result),
            )
        })
    }

    /// [`all_gather`](Self::all_gather) for elements of any type.
    pub fn all_gather_bytes(
        &self,
        group: CommGroup,
        dtype: DataType,
        x: &[u8],
        all: &mut [u8],
    ) -> Result<()> {
        let (team, len) = (self.team(group, ("all-gather", all.len()), dtype, x.len())?, all.len());
        let count = team.members.len();
        ensure!(len <= x.len().saturating_mul(count), Shape: "{count} parts of {} bytes cannot fill {len}", x.len());
        team.rounds(x.len()).try_for_each(|round| {
            let part =
                |member: usize| window((member * x.len()).min(len)..((member + 1) * x.len()).min(len), round);
            team.gather(&x[round * PARCEL_BYTES..][..part(team.own).len()], all, part)
        })
    }

    /// Waits until every replica has come here. Either all of them get `Ok`, or none does.
    pub(crate) fn await_all(&self) -> Result<()> {
        let team = self.team(CommGroup::All, "await all", DataType::U8, 0)?;
        team.send(|_| &[])?;
        for (member, hub) in team.others() {
            // The others count on this replica now, so it must not leave when it is told to stop. It goes on
            // asking, since it may be the thread that finds out for those that have yet to come.
            let parcel = loop {
                match team.receive(member, hub, 0) {
                    Err(error) if matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::Deadline) => {}
                    received => break received?,
                }
            };
            hub.recycle(parcel);
        }
        Ok(())
    }

    /// Shows `visit` each stretch of `x`: where it starts, which member this is, and every member's elements there.
    ///
    /// It serves a reduction of your own, and holds only one stretch of each member at a time.
    pub fn share<T: Element>(
        &self,
        group: CommGroup,
        x: &[T],
        mut visit: impl FnMut(usize, usize, &[&[T]]),
    ) -> Result<()> {
        let x: &[u8] = bytemuck::cast_slice(x);
        let team = self.team(group, "share", T::DATA_TYPE, x.len())?;
        team.rounds(x.len()).try_for_each(|round| {
            let range = window(0..x.len(), round);
            let visited = |parts: &[&[u8]]| {
                let typed = parts
                    .iter()
                    .map(|part| if part.is_empty() { Some(&[][..]) } else { T::from_bytes(part) });
                let parts = typed.collect::<Option<SmallVec<[_; 8]>>>();
                let parts =
                    parts.ok_or_else(|| error!(Type: "a member sent bytes that are not {}", T::DATA_TYPE))?;
                visit(range.start / size_of::<T>(), team.own, &parts);
                Ok(())
            };
            team.exchange(|_| &x[range.clone()], visited)
        })
    }

    fn team(
        &self,
        group: CommGroup,
        call: impl std::hash::Hash,
        dtype: DataType,
        len: usize,
    ) -> Result<Team<'a>> {
        let grouping = group.grouping(self.count())?;
        let size = dtype.size().ok_or_else(|| error!(Type: "a collective cannot move {dtype}"))?;
        ensure!(len.is_multiple_of(size), Shape: "{len} bytes are no whole number of {dtype}");
        Ok(Team {
            hub: self.hub,
            members: grouping.members(grouping.group_of(self.index)?).collect(),
            own: grouping.index_in_group(self.index)?,
            label: rustc_hash::FxBuildHasher.hash_one((self.node, call, dtype, len)),
            size,
        })
    }
}

/// The part of a range that one round moves.
fn window(range: Range<usize>, round: usize) -> Range<usize> {
    let at = |round: usize| (range.start + round * PARCEL_BYTES).min(range.end);
    at(round)..at(round + 1)
}

/// The members of a group, in one collective.
struct Team<'a> {
    hub: Option<&'a Hub>,
    members: SmallVec<[usize; 8]>,
    own: usize,
    label: u64,
    /// The bytes in an element.
    size: usize,
}

impl Team<'_> {
    /// A member's bytes, of `len`.
    fn piece(&self, len: usize, member: usize) -> Range<usize> {
        let elements = piece(len / self.size, self.members.len(), member);
        elements.start * self.size..elements.end * self.size
    }

    /// There is always one, so that members whose lengths differ find out.
    fn rounds(&self, len: usize) -> Range<usize> {
        0..len.div_ceil(PARCEL_BYTES).max(1)
    }

    /// Each other member's place in the group, with its hub.
    fn others(&self) -> impl Iterator<Item = (usize, &Hub)> {
        (0..self.members.len()).filter_map(|member| Some((member, self.hub.filter(|_| member != self.own)?)))
    }

    fn send<'x>(&self, part: impl Fn(usize) -> &'x [u8]) -> Result<()> {
        let from = self.members[self.own];
        self.others()
            .try_for_each(|(member, hub)| hub.send(from, self.members[member], self.label, part(member)))
    }

    fn receive(&self, member: usize, hub: &Hub, len: usize) -> Result<Parcel> {
        hub.receive(self.members[member], self.members[self.own], self.label, len)
    }

    /// Sends each member its part, and shows `visit` the parts that are this one's, in order of member.
    fn exchange<'x>(
        &self,
        part: impl Fn(usize) -> &'x [u8],
        visit: impl FnOnce(&[&[u8]]) -> Result<()>,
    ) -> Result<()> {
        self.send(&part)?;
        let own = part(self.own);
        let parcels = self.others().map(|(member, hub)| self.receive(member, hub, own.len()));
        let parcels = parcels.collect::<Result<SmallVec<[_; 8]>>>()?;
        let mut parts: SmallVec<[_; 8]> = parcels.iter().map(Parcel::bytes).collect();
        parts.insert(self.own, own);
        visit(&parts)?;
        drop(parts);
        parcels.into_iter().zip(self.others()).for_each(|(parcel, (_, hub))| hub.recycle(parcel));
        Ok(())
    }

    /// Sends `own` to all, and puts each member's at its `place` in `all`.
    fn gather(&self, own: &[u8], all: &mut [u8], place: impl Fn(usize) -> Range<usize>) -> Result<()> {
        self.send(|_| own)?;
        all[place(self.own)].copy_from_slice(own);
        for (member, hub) in self.others() {
            let parcel = self.receive(member, hub, place(member).len())?;
            all[place(member)].copy_from_slice(parcel.bytes());
            hub.recycle(parcel);
        }
        Ok(())
    }
}
