//! The alias model: which elements of whose memory each value is.
//!
//! An *owner* is a value whose elements something wrote, contiguously: an input, a constant, or the output of
//! a kernel or a copy. Every other value is a layout over an owner, so two values alias exactly when their
//! layouts share an element. An owner may in turn be written over a value that is then dead.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;

use super::inplace::{Reason, Refusal, priority};
use crate::ir::{Form, Graph, NodeId, Slot, ValueId, ValueKind};
use crate::sizes::TrackedLayout;
use crate::system::Region;
use crate::tensor::Layout;

#[derive(Default)]
pub(super) struct Aliases {
    /// For each value that is not an owner, its owner and its layout there.
    views: SecondaryMap<ValueId, Option<Box<(ValueId, TrackedLayout)>>>,
    /// For each owner that is written over another value, that value.
    pub overwrites: SecondaryMap<ValueId, Option<ValueId>>,
}

impl Aliases {
    /// Opens every view that need not copy, but for those in `copied`.
    pub(super) fn with_views(
        graph: &Graph,
        order: &[NodeId],
        copied: &FxHashSet<ValueId>,
        refusals: &mut Vec<Refusal>,
    ) -> Self {
        let mut aliases = Self::default();
        for &id in order.iter().filter(|&&id| graph[id].definition().form == Form::View) {
            aliases.open_view(graph, id, copied, refusals);
        }
        aliases
    }

    fn open_view(
        &mut self,
        graph: &Graph,
        id: NodeId,
        copied: &FxHashSet<ValueId>,
        refusals: &mut Vec<Refusal>,
    ) {
        let node = &graph[id];
        let Some(input) = node.input(0) else { return };
        let owner = self.owner(input);
        let layouts = graph.tracked_view_layouts(id, &self.layout(graph, input));
        for (index, output) in
            node.outputs.iter().enumerate().filter_map(|(index, output)| Some((index, (*output)?)))
        {
            let judged = match layouts.as_ref().map(|layouts| &layouts[index]) {
                _ if priority(node, 0).is_none() => Err(Reason::Excluded),
                _ if copied.contains(&output) => Err(Reason::Changed),
                None => Err(Reason::Layout(id)),
                Some(layout) => fault_of_view(graph, output, owner, layout).map_or(Ok(layout), Err),
            };
            match judged {
                Ok(layout) => self.views[output] = Some(Box::new((owner, layout.clone()))),
                Err(reason) => refusals.push(Refusal { node: id, input, reason }),
            }
        }
    }

    pub(super) fn view(&self, value: ValueId) -> Option<(ValueId, &TrackedLayout)> {
        self.views[value].as_deref().map(|(owner, layout)| (*owner, layout))
    }

    pub(super) fn owner(&self, value: ValueId) -> ValueId {
        self.view(value).map_or(value, |(owner, _)| owner)
    }

    /// Where a value lies within its owner.
    pub(super) fn layout(&self, graph: &Graph, value: ValueId) -> TrackedLayout {
        self.view(value).map_or_else(|| graph.contiguous_layout(value), |(_, layout)| layout.clone())
    }

    /// Whether two values of one owner share an element.
    pub(super) fn overlap(&self, one: ValueId, other: ValueId) -> bool {
        match (self.view(one), self.view(other)) {
            (Some((_, one)), Some((_, other))) => one.compare(other, Layout::overlaps),
            (Some((_, view)), None) | (None, Some((_, view))) => !view.is_empty(),
            (None, None) => true,
        }
    }
}

/// Why a view's output must be a copy, if it must. One copy then serves all its readers.
fn fault_of_view(graph: &Graph, output: ValueId, owner: ValueId, layout: &TrackedLayout) -> Option<Reason> {
    let is_all_of_a_result = || {
        layout.is_contiguous()
            && graph[owner].kind == ValueKind::Activation
            && layout.count().always_equals(graph.count_of(owner))
    };
    if graph[output].output_uses > 0 && !is_all_of_a_result() {
        return Some(Reason::Returned);
    }
    let can_take = |slot: &&Slot| match graph[slot.node].definition().form {
        Form::View if slot.index == 0 => graph.view_layouts(slot.node, layout).is_some(),
        _ => Region::of(&graph[slot.node]).takes_strided(slot.index as usize),
    };
    graph[output]
        .uses
        .iter()
        .filter(|_| !layout.is_contiguous())
        .find(|slot| !can_take(slot))
        .map(|slot| Reason::Layout(slot.node))
}
