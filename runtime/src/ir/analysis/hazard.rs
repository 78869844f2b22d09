//! Finds the pairs of accesses to one resource whose order matters.

use super::NodeId;

/// The part of a resource that an access touches.
pub(in crate::ir) trait Footprint {
    fn overlaps(&self, other: &Self) -> bool;
    /// May answer false when it does not know.
    fn covers(&self, other: &Self) -> bool;
}

/// The accesses so far that a later one may have to follow.
pub(in crate::ir) struct Hazards<F> {
    writes: Vec<(NodeId, F)>,
    reads: Vec<(NodeId, F)>,
}

impl<F> Default for Hazards<F> {
    fn default() -> Self {
        Self { writes: Vec::new(), reads: Vec::new() }
    }
}

impl<F: Footprint> Hazards<F> {
    /// Records the next access, and adds `(earlier, node)` for each that it conflicts with. A pair that
    /// follows from others by transitivity may be left out.
    pub(in crate::ir) fn access(
        &mut self,
        node: NodeId,
        footprint: F,
        writes: bool,
        pairs: &mut Vec<(NodeId, NodeId)>,
    ) {
        let reads = if writes { &self.reads[..] } else { &[] };
        let earlier = self
            .writes
            .iter()
            .chain(reads)
            .filter(|(other, held)| *other != node && held.overlaps(&footprint));
        pairs.extend(earlier.map(|&(other, _)| (other, node)));
        if writes {
            self.writes.retain(|(_, held)| !footprint.covers(held));
            self.reads.retain(|(_, held)| !footprint.covers(held));
        }
        self.record(node, footprint, writes);
    }

    /// Records an access whose order with the earlier ones is settled in some other way.
    pub(super) fn record(&mut self, node: NodeId, footprint: F, writes: bool) {
        if writes { &mut self.writes } else { &mut self.reads }.push((node, footprint));
    }
}
