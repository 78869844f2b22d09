//! What a node does besides computing its outputs, and the order that this imposes.
//!
//! A remote buffer or a host stream is a resource. Two accesses to one, of which at least one writes, keep
//! the order of their creation, unless their rows are different constants or constraints order them otherwise.

use super::hazard::{Footprint, Hazards};
use super::{AttrValue, Form, Graph, NodeId, Operator};

/// The effects of a node, including those of the graphs that it calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Effects {
    pub reads_remote: bool,
    pub writes_remote: bool,
    pub random: bool,
    /// It may depend on its replica, and exchange values with the others.
    pub replicated: bool,
    /// It is, or calls, a composite that cannot be expanded yet, and so may have any effect.
    pub unknown: bool,
}

impl Effects {
    pub(crate) fn of_op(op: &Operator) -> Self {
        let definition = op.definition();
        let own = Self {
            reads_remote: definition.remote.is_some(),
            writes_remote: definition.remote.is_some_and(|access| access.writes),
            random: definition.random,
            replicated: definition.replicated,
            unknown: definition.form == Form::Composite,
        };
        if !definition.has_subgraphs() {
            return own;
        }
        op.attributes().subgraphs().map(|body| body.effects()).fold(own, Self::union)
    }

    pub(in crate::ir) fn of_graph(graph: &Graph) -> Self {
        graph.iter_nodes().map(|(_, node)| node.effects).fold(Self::default(), Self::union)
    }

    fn union(self, other: Self) -> Self {
        Self {
            reads_remote: self.reads_remote || other.reads_remote,
            writes_remote: self.writes_remote || other.writes_remote,
            random: self.random || other.random,
            replicated: self.replicated || other.replicated,
            unknown: self.unknown || other.unknown,
        }
    }

    /// Whether the outputs depend on the inputs alone, and nothing else changes.
    pub(crate) fn is_pure(self) -> bool {
        self == Self::default()
    }
}

/// Which resource a node touches, and which row of it. `None` means all.
#[derive(Clone, Debug, Default)]
pub(crate) struct RemoteAccess {
    pub resource: Option<AttrValue>,
    pub row: Option<i64>,
}

impl Footprint for RemoteAccess {
    fn overlaps(&self, other: &Self) -> bool {
        fn may_equal<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
            a.is_none() || b.is_none() || a == b
        }
        may_equal(&self.resource, &other.resource) && may_equal(&self.row, &other.row)
    }

    fn covers(&self, other: &Self) -> bool {
        (self.resource.is_none() || self.resource == other.resource)
            && (self.row.is_none() || self.row == other.row)
    }
}

impl Graph {
    /// What a node touches off the device, if anything.
    pub(crate) fn remote_access(&self, id: NodeId) -> Option<RemoteAccess> {
        let node = &self[id];
        let Some(declared) = node.definition().remote else {
            return node.effects.reads_remote.then(RemoteAccess::default);
        };
        let resource = declared.id.and_then(|name| node.op.attributes().get(name).cloned());
        let row = declared.row.and_then(|input| match node.input(input) {
            Some(row) => self[row].constant().filter(|row| row.len() == 1)?.to_i64s().ok()?.pop(),
            None => Some(0),
        });
        Some(RemoteAccess { resource, row })
    }

    /// Whether two nodes may touch the same row of the same resource.
    pub(crate) fn remote_accesses_overlap(&self, one: NodeId, other: NodeId) -> bool {
        self.remote_access(one)
            .is_some_and(|one| self.remote_access(other).is_some_and(|other| one.overlaps(&other)))
    }

    /// The pairs of remote accesses that must keep the order that they have in `order`.
    pub(crate) fn remote_conflicts(&self, order: &[NodeId]) -> Vec<(NodeId, NodeId)> {
        let (mut hazards, mut pairs) = (Hazards::default(), Vec::new());
        if order.iter().any(|&id| self[id].effects.writes_remote) {
            for (id, access) in order.iter().filter_map(|&id| Some((id, self.remote_access(id)?))) {
                hazards.access(id, access, self[id].effects.writes_remote, &mut pairs);
            }
        }
        pairs
    }
}
