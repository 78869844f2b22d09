//! Finds the values that are constants, or views of them.

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::ir::{Form, Graph, NodeId, PortKind, ValueId};
use crate::tensor::{Excerpt, Layout};

pub(super) struct Weights {
    /// For each such value, the constant and where in it the value lies.
    places: SecondaryMap<ValueId, Option<(ValueId, Layout)>>,
    /// The nodes that only make such views.
    pub views: EntitySet<NodeId>,
}

impl Weights {
    pub(super) fn of(graph: &Graph, order: &[NodeId]) -> Self {
        let mut found = Self { places: SecondaryMap::new(), views: EntitySet::new() };
        for (id, value) in &graph.values {
            let tensor = value.constant().filter(|tensor| tensor.byte_len() > 0 && value.varying.is_none());
            found.places[id] = tensor.map(|tensor| (id, Layout::contiguous(tensor.shape())));
        }
        for &id in order.iter().filter(|&&id| graph[id].definition().form == Form::View) {
            let node = &graph[id];
            let is_returned = node.output_values().any(|output| graph[output].output_uses > 0);
            let varies = node.input_values().any(|input| graph[input].varying.is_some());
            let is_free = !is_returned && !varies && !graph.topo_cons.involves(id);
            let Some((root, layout)) =
                node.input(0).filter(|_| is_free).and_then(|input| found.places[input].clone())
            else {
                continue;
            };
            // Reading a broadcast out would take more memory than its source.
            let is_plain = |layout: &Layout| {
                !layout.is_empty()
                    && !layout.has_repeats()
                    && layout.strides().iter().all(|&stride| stride >= 0)
            };
            if let Some(layouts) = graph.view_layouts(id, &layout).filter(|all| all.iter().all(is_plain)) {
                found.views.insert(id);
                for (output, layout) in node.outputs.iter().zip(layouts) {
                    output.iter().for_each(|&output| found.places[output] = Some((root, layout.clone())));
                }
            }
        }
        found
    }

    /// The weight that an input of a node reads, and its constant. What inference needs must stay a constant.
    pub(super) fn read_by(&self, graph: &Graph, node: NodeId, input: usize) -> Option<(ValueId, Excerpt)> {
        let is_movable =
            graph[node].touches(input) && graph[node].definition().input_kind(input) != PortKind::Known;
        let (root, layout) = self.places[graph[node].input(input).filter(|_| is_movable)?].clone()?;
        Some((root, Excerpt { tensor: graph[root].constant()?.clone(), layout }))
    }
}
