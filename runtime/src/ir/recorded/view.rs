//! Follows a varying layout through a view.

use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use super::call::Call;
use crate::Result;
use crate::ir::{Graph, NodeId, PortKind, Signature, ValueId, view};
use crate::sizes::{self, Function, Numbers, Results, TrackedLayout};
use crate::tensor::Layout;

struct View {
    call: Call,
    /// It follows from the call.
    signature: Signature,
    input: TrackedLayout,
}

impl PartialEq for View {
    fn eq(&self, other: &Self) -> bool {
        self.input == other.input && self.call == other.call
    }
}

impl Hash for View {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.call.hash(state);
        self.input.hash(state);
    }
}

impl Function for View {
    fn evaluate(&self, numbers: &Numbers, results: &mut Results) -> Result<()> {
        let Self { call, signature, input } = self;
        let layouts = call.with_facts(numbers, |facts| {
            view::layouts(&call.op, &signature.at(numbers), facts, call.wanted.len(), &input.at(numbers))
        })?;
        for layout in &layouts {
            TrackedLayout::write(layout, results);
        }
        Ok(())
    }
}

impl Graph {
    /// The row-major layout of a value whose shape is known.
    pub(crate) fn contiguous_layout(&self, value: ValueId) -> TrackedLayout {
        match &self[value].varying {
            Some(varying) => TrackedLayout::contiguous(&varying.axes),
            None => Layout::contiguous(self.info_of(value).shape()).into(),
        }
    }

    /// As [`view_layouts`](Self::view_layouts), for the whole family of shapes.
    pub(crate) fn tracked_view_layouts(
        &self,
        id: NodeId,
        input: &TrackedLayout,
    ) -> Option<SmallVec<[TrackedLayout; 1]>> {
        let present = self.view_layouts(id, input)?;
        let node = &self[id];
        let varies = input.varies() || node.input_values().any(|value| self[value].varying.is_some());
        let sees_data = |index| node.definition().input_kind(index) == PortKind::Known;
        let call = varies.then(|| Call::of(self, &node.op, &node.inputs, &node.wanted_outputs(), sees_data));
        let derived = call
            .flatten()
            .zip(node.signature.clone())
            .and_then(|(call, signature)| sizes::derive(View { call, signature, input: input.clone() }));
        let Some(derived) = derived else {
            return Some(present.into_iter().map(TrackedLayout::from).collect());
        };

        let mut numbers = &derived.numbers[..];
        let layouts: SmallVec<[TrackedLayout; 1]> =
            present.into_iter().map(|layout| TrackedLayout::read(layout, &mut numbers)).collect();
        // A view might give a strided input another shape than the contiguous one that it was inferred for.
        for (layout, output) in layouts.iter().zip(&node.outputs) {
            for (axis, inferred) in layout.axes().into_iter().zip(output.iter().flat_map(|&id| self.axes(id)))
            {
                axis.equals(inferred);
            }
        }
        Some(layouts)
    }
}
