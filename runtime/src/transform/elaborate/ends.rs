//! Orders two runs of nodes, such as two inlined calls, with far fewer constraints than one for each pair.

use std::ops::Range;

use cranelift_entity::EntityRef;
use smallvec::SmallVec;

use crate::ir::{Graph, NodeId};

/// The nodes of a run that wait for no other of it, and those for which no other waits.
pub(super) struct Ends {
    first: SmallVec<[NodeId; 2]>,
    last: SmallVec<[NodeId; 2]>,
}

impl Ends {
    pub(super) fn of(graph: &Graph, run: &Range<usize>) -> Self {
        let (nodes, is_outside) = (run.clone().map(NodeId::new), |id: NodeId| !run.contains(&id.index()));
        Self {
            first: nodes.clone().filter(|&id| graph.predecessors(id).all(is_outside)).collect(),
            last: nodes.filter(|&id| graph.successors(id).all(is_outside)).collect(),
        }
    }

    pub(super) fn put_before(&self, later: &Self, tied: bool, graph: &mut Graph) {
        let Some((&gate, others)) = self.last.split_last().filter(|_| !later.first.is_empty()) else {
            return;
        };
        // Where both sides are several, one node stands between them.
        let next = if let [only] = later.first[..] { only } else { gate };
        others.iter().for_each(|&other| graph.topo_cons.insert(other, next, false));
        later.first.iter().for_each(|&first| graph.topo_cons.insert(gate, first, tied));
    }
}
