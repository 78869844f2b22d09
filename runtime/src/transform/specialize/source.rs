//! A graph about to be specialised, with the one analysis that all its segments share.

use cranelift_entity::SecondaryMap;

use super::{Environment, Held, Knowledge};
use crate::ir::{Extent, Subgraph, ValueId, ValueKind};

pub(crate) struct Source {
    pub subgraph: Subgraph,
    /// One more than the position of the last node that needs each value.
    needed_until: SecondaryMap<ValueId, usize>,
}

impl Source {
    pub(crate) fn new(subgraph: Subgraph) -> Self {
        let (graph, mutations) = (subgraph.graph(), subgraph.mutations());
        let mut needed_until = SecondaryMap::with_capacity(graph.values.len());
        for (position, node) in subgraph.order().iter().map(|&id| &graph[id]).enumerate() {
            // A later segment rebuilds an alias from its root, by replaying the views that led to it.
            let until =
                if node.is_certain_view() && mutations.involves(node) { usize::MAX } else { position + 1 };
            node.input_values().for_each(|input| needed_until[input] = until.max(needed_until[input]));
        }
        for (id, value) in &graph.values {
            let is_root = mutations.alias(id).is_some_and(|alias| alias.root == id);
            if value.output_uses > 0 || value.kind == ValueKind::Variable || is_root {
                needed_until[id] = usize::MAX;
            }
        }
        Self { subgraph, needed_until }
    }

    /// Whether a value is still needed once the nodes before `position` have run.
    pub(crate) fn is_needed(&self, value: ValueId, position: usize) -> bool {
        self.needed_until[value] > position
    }

    /// Whether a run has made what is held for a value, so that it is neither an input nor a weight.
    pub(crate) fn is_computed(&self, value: ValueId, held: &Held) -> bool {
        self.subgraph.graph()[value].producer.is_some() && held.knowledge != Knowledge::Fixed
    }

    /// For an input, a bit for each axis that has no fixed size.
    pub(super) fn open_axes(&self, value: ValueId) -> Option<u64> {
        let data = &self.subgraph.graph()[value];
        let shape = data
            .declared
            .as_ref()
            .map(|declared| declared.shape.as_ref())
            .filter(|_| data.kind == ValueKind::Stream)?;
        let is_open =
            |(axis, extent): (usize, &Extent)| u64::from(!matches!(extent, Extent::Fixed(_))) << axis;
        Some(shape.map_or(u64::MAX, |shape| shape.iter().take(64).enumerate().map(is_open).sum()))
    }

    /// The sizes that are likely to differ in the next run, if this is a decoder's first. That is so if an input is empty
    /// along an open axis, as a cache is at the start. The open sizes of its integer inputs then count a prompt's tokens.
    pub(crate) fn prompt_lengths(&self, environment: &Environment) -> Vec<usize> {
        let (mut lengths, mut of_caches) = (Vec::new(), Vec::new());
        for (&value, Held { tensor, .. }) in environment {
            let Some(open_axes) = self.open_axes(value) else { continue };
            let axes = tensor.shape().iter().take(64).enumerate();
            let open: Vec<_> =
                axes.filter(|(axis, _)| open_axes >> axis & 1 == 1).map(|(_, &size)| size).collect();
            if open.contains(&0) {
                of_caches.extend(open);
            } else if tensor.dtype().is_int() {
                lengths.extend(open);
            }
        }
        // A size that a cache has too is that of the batch.
        lengths.retain(|length| *length > 1 && !of_caches.is_empty() && !of_caches.contains(length));
        lengths
    }

    /// Whether a value lies in the memory of another, which a node changes.
    pub(crate) fn is_alias(&self, value: ValueId) -> bool {
        self.subgraph.mutations().alias(value).is_some_and(|alias| alias.root != value)
    }
}
