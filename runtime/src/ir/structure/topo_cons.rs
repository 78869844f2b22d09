//! Ordering constraints between nodes that share no value.

use std::collections::BTreeMap;

use super::NodeId;

/// A set of "this node runs before that one". A tied pair is also kept close together.
#[derive(Clone, Debug, Default)]
pub(crate) struct TopoCons {
    /// `(before, after)`, and whether they are tied.
    forward: BTreeMap<(NodeId, NodeId), bool>,
    /// `(after, before)`.
    backward: BTreeMap<(NodeId, NodeId), bool>,
}

fn partners(
    pairs: &BTreeMap<(NodeId, NodeId), bool>,
    node: NodeId,
) -> impl Iterator<Item = (NodeId, bool)> + '_ {
    let from = pairs.range((node, NodeId::from_u32(0))..);
    from.take_while(move |((first, _), _)| *first == node).map(|(&(_, second), &tied)| (second, tied))
}

impl TopoCons {
    /// Does nothing for a node and itself, which is what a constraint between two merged nodes becomes.
    pub(crate) fn insert(&mut self, before: NodeId, after: NodeId, tied: bool) {
        if before != after {
            *self.forward.entry((before, after)).or_default() |= tied;
            *self.backward.entry((after, before)).or_default() |= tied;
        }
    }

    pub(crate) fn remove(&mut self, before: NodeId, after: NodeId) -> bool {
        self.backward.remove(&(after, before));
        self.forward.remove(&(before, after)).is_some()
    }

    pub(crate) fn remove_all(&mut self, node: NodeId) {
        self.transfer(node, &[]);
    }

    /// Moves every constraint of a node to each of its replacements.
    pub(crate) fn transfer(&mut self, from: NodeId, to: &[NodeId]) {
        if self.is_empty() {
            return;
        }
        for (before, tied) in partners(&self.backward, from).collect::<Vec<_>>() {
            self.remove(before, from);
            to.iter().for_each(|&new| self.insert(before, new, tied));
        }
        for (after, tied) in partners(&self.forward, from).collect::<Vec<_>>() {
            self.remove(from, after);
            to.iter().for_each(|&new| self.insert(new, after, tied));
        }
    }

    pub(crate) fn contains(&self, before: NodeId, after: NodeId) -> bool {
        self.forward.contains_key(&(before, after))
    }

    pub(crate) fn befores(&self, node: NodeId) -> impl Iterator<Item = NodeId> + '_ {
        partners(&self.backward, node).map(|(before, _)| before)
    }

    pub(crate) fn afters(&self, node: NodeId) -> impl Iterator<Item = NodeId> + '_ {
        partners(&self.forward, node).map(|(after, _)| after)
    }

    /// Every `(before, after, tied)` that has a node at either end.
    pub(crate) fn of(&self, node: NodeId) -> impl Iterator<Item = (NodeId, NodeId, bool)> + '_ {
        let befores = partners(&self.backward, node).map(move |(before, tied)| (before, node, tied));
        befores.chain(partners(&self.forward, node).map(move |(after, tied)| (node, after, tied)))
    }

    pub(crate) fn involves(&self, node: NodeId) -> bool {
        !self.is_empty() && self.befores(node).chain(self.afters(node)).next().is_some()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.forward.is_empty()
    }

    /// Every `(before, after, tied)`, in ascending order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (NodeId, NodeId, bool)> + '_ {
        self.forward.iter().map(|(&(before, after), &tied)| (before, after, tied))
    }
}
