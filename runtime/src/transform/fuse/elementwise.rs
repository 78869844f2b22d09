//! Joins elementwise ops of one shape into regions, and makes a region the epilogue of the kernel before it.
//!
//! A group runs where its last node did. Joining moves nodes later, which is legal whenever all that follows them
//! runs later still; so no cycle can form.

use cranelift_entity::SecondaryMap;
use smallvec::{SmallVec, smallvec};

use super::body::{Edges, escapes, replace};
use super::{have_same_settings, is_large_kernel, may_fuse};
use crate::Result;
use crate::ir::{Form, Graph, NodeId, Signature, ValueId, positions};
use crate::tensor::DataType;

/// The most ops in a region. Their inputs and intermediate values have to share the L1 cache.
const MAX_OPS: usize = 32;

/// Which regions to make.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    EpiloguesOfLargeKernels,
    All,
}

struct Groups<'a> {
    graph: &'a Graph,
    positions: SecondaryMap<NodeId, u32>,
    /// The last node of the group that a node is in.
    leaders: SecondaryMap<NodeId, Option<NodeId>>,
    members: SecondaryMap<NodeId, SmallVec<[NodeId; 4]>>,
}

pub(super) fn fuse(graph: &mut Graph, wanted: Wanted) -> Result<()> {
    let order = graph.order()?;
    let may_fuse = |id: NodeId| may_fuse(&graph[id]);
    let mut groups = Groups {
        graph,
        positions: positions(&order),
        leaders: SecondaryMap::new(),
        members: SecondaryMap::new(),
    };
    for &id in
        order.iter().rev().filter(|&&id| graph[id].definition().form == Form::Elementwise && may_fuse(id))
    {
        groups.add(id);
    }
    let mut regions = Vec::new();
    for &leader in order.iter().filter(|&&id| groups.leaders[id] == Some(id)) {
        let mut members = groups.members[leader].clone();
        members.sort_unstable_by_key(|&member| groups.positions[member]);
        let head = groups.head(leader).filter(|&head| may_fuse(head));
        // The kernel comes first, even if some of its epilogue was to run before it.
        members.insert_many(0, head);
        let is_wanted = wanted == Wanted::All || head.is_some_and(|head| is_large_kernel(graph, head));
        if is_wanted && members.len() > 1 {
            regions.push((members, head));
        }
    }
    for (members, head) in regions {
        replace(graph, &members, Edges::of(graph, &members, head), Signature::default())?;
    }
    Ok(())
}

impl Groups<'_> {
    /// Makes a group of one node, and joins it to the groups that read it, earliest first.
    fn add(&mut self, id: NodeId) {
        (self.leaders[id], self.members[id]) = (Some(id), smallvec![id]);
        let mut readers: SmallVec<[_; 4]> =
            self.graph.successors(id).filter_map(|reader| self.leaders[reader]).collect();
        readers.sort_unstable_by_key(|&leader| self.positions[leader]);
        readers.dedup();
        let mut own = id;
        for reader in readers {
            let fits = self.members[own].len() + self.members[reader].len() <= MAX_OPS;
            if !(fits && self.are_alike(own, reader) && self.can_move(&self.members[own], reader)) {
                break;
            }
            let moved = std::mem::take(&mut self.members[own]);
            moved.iter().for_each(|&member| self.leaders[member] = Some(reader));
            self.members[reader].extend(moved);
            own = reader;
        }
    }

    fn are_alike(&self, one: NodeId, other: NodeId) -> bool {
        let outputs = self.graph[one].output(0).zip(self.graph[other].output(0));
        have_same_settings(&self.graph[one], &self.graph[other])
            && outputs.is_some_and(|(one, other)| self.graph.always_have_one_shape(one, other))
    }

    /// Whether nodes can run where the group of `leader` does.
    fn can_move(&self, nodes: &[NodeId], leader: NodeId) -> bool {
        let is_later =
            |after: NodeId| self.positions[self.leaders[after].unwrap_or(after)] >= self.positions[leader];
        nodes
            .iter()
            .flat_map(|&node| self.graph.successors(node))
            .all(|after| nodes.contains(&after) || is_later(after))
    }

    /// The kernel that can take a group as its epilogue. The group's one result replaces the kernel's output.
    fn head(&self, leader: NodeId) -> Option<NodeId> {
        let (graph, members) = (self.graph, &self.members[leader]);
        // A kernel writes memory of its own, and a write that was placed by hand must be able to go over its input.
        if members.iter().any(|&member| graph[member].label.writes_in_place) {
            return None;
        }
        let mut results = members
            .iter()
            .flat_map(|&member| graph[member].output_values())
            .filter(|&value| escapes(graph, value, members));
        let result =
            results.next().filter(|_| results.next().is_none()).map(|result| graph.info_of(result))?;
        let can_head = |&input: &ValueId| {
            graph.producer_of(input).is_some_and(|id| {
                let (node, definition) = (&graph[id], graph[id].definition());
                // Its other outputs stay as they are, so what reads them must run after the group.
                let others = || node.output_values().skip(1);
                let is_plain = !node.label.writes_in_place
                    && node.output(0) == Some(input)
                    && node.outputs.iter().skip_while(|output| output.is_some()).all(Option::is_none)
                    && members.iter().all(|&member| {
                        graph[member].input_values().all(|read| others().all(|other| other != read))
                    });
                // Constraints could lead back from another kernel that also moves.
                let is_free = !graph.topo_cons.involves(id) && !escapes(graph, input, members);
                definition.can_have_epilogue()
                    && is_plain
                    && is_free
                    && self.can_move(&[id], leader)
                    && graph.info_of(input) == result
                    && self.are_alike(id, leader)
            })
        };
        let inputs = members
            .iter()
            .flat_map(|&member| graph[member].input_values())
            .filter(|_| result.dtype() != DataType::Bool);
        inputs
            .filter(can_head)
            .filter_map(|input| graph.producer_of(input))
            .max_by_key(|&id| self.positions[id])
    }
}
