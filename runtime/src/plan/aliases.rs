//! The alias model: which elements of whose memory each value is.
//!
//! An *owner* is a value whose elements something wrote, contiguously: an input, a constant, or the output of
//! a kernel or a copy. Every other value is a layout over an owner, so two values alias exactly when their
//! layouts share an element. An owner may in turn be written over a value that is then dead.

use cranelift_entity::SecondaryMap;

use super::inplace::{Reason, Refusal, priority};
use crate::ir::{Form, Graph, Mutations, NodeId, Slot, ValueId, ValueKind};
use crate::system::Region;
use crate::tensor::Layout;
use crate::{Result, error};

#[derive(Default)]
pub(super) struct Aliases {
    /// For each value that is not an owner, its owner and its layout there.
    views: SecondaryMap<ValueId, Option<Box<(ValueId, Layout)>>>,
    /// For each owner that is written over another value, that value.
    pub overwrites: SecondaryMap<ValueId, Option<ValueId>>,
}

impl Aliases {
    /// Takes in the aliases that the user asked for and, if `open`, every view that need not copy.
    pub(super) fn with_views(
        graph: &Graph,
        order: &[NodeId],
        mutations: &Mutations,
        open: bool,
        refusals: &mut Vec<Refusal>,
    ) -> Result<Self> {
        let mut aliases = Self::default();
        for &id in order {
            let node = &graph[id];
            if node.op.is_inplace()
                && node
                    .input(0)
                    .into_iter()
                    .chain(node.output_values())
                    .any(|value| mutations.is_volatile(value))
            {
                for output in node.output_values() {
                    if let Some(alias) = mutations.alias(output).filter(|alias| alias.root != output) {
                        let layout =
                            alias.layout.clone().ok_or_else(|| error!(Internal: "an alias has no layout"))?;
                        aliases.views[output] = Some(Box::new((alias.root, layout)));
                    }
                }
            } else if open && node.definition().form == Form::View {
                aliases.open_view(graph, id, mutations, refusals);
            }
        }
        Ok(aliases)
    }

    fn open_view(&mut self, graph: &Graph, id: NodeId, mutations: &Mutations, refusals: &mut Vec<Refusal>) {
        let node = &graph[id];
        let Some(input) = node.input(0) else { return };
        let owner = self.owner(input);
        let layouts = graph.view_layouts(id, &self.layout(graph, input));
        for (index, output) in
            node.outputs.iter().enumerate().filter_map(|(index, output)| Some((index, (*output)?)))
        {
            let judged = match layouts.as_ref().map(|layouts| &layouts[index]) {
                _ if priority(node, 0).is_none() => Err(Reason::Excluded),
                _ if mutations.is_volatile(input) || mutations.is_volatile(output) => Err(Reason::Volatile),
                None => Err(Reason::Layout(id)),
                Some(layout) => fault_of_view(graph, output, owner, layout).map_or(Ok(layout), Err),
            };
            match judged {
                Ok(layout) => self.views[output] = Some(Box::new((owner, layout.clone()))),
                Err(reason) => refusals.push(Refusal { node: id, input, reason }),
            }
        }
    }

    pub(super) fn view(&self, value: ValueId) -> Option<(ValueId, &Layout)> {
        self.views[value].as_deref().map(|(owner, layout)| (*owner, layout))
    }

    pub(super) fn owner(&self, value: ValueId) -> ValueId {
        self.view(value).map_or(value, |(owner, _)| owner)
    }

    /// Where a value lies within its owner.
    pub(super) fn layout(&self, graph: &Graph, value: ValueId) -> Layout {
        self.view(value)
            .map_or_else(|| Layout::contiguous(graph.info_of(value).shape()), |(_, layout)| layout.clone())
    }

    /// Whether two values of one owner share an element.
    pub(super) fn overlap(&self, one: ValueId, other: ValueId) -> bool {
        match (self.view(one), self.view(other)) {
            (Some((_, one)), Some((_, other))) => one.overlaps(other),
            (Some((_, view)), None) | (None, Some((_, view))) => !view.is_empty(),
            (None, None) => true,
        }
    }
}

/// Why a view's output must be a copy, if it must. One copy then serves all its readers.
fn fault_of_view(graph: &Graph, output: ValueId, owner: ValueId, layout: &Layout) -> Option<Reason> {
    let is_all_of_a_result = layout.is_contiguous()
        && layout.len() == graph.info_of(owner).len()
        && graph[owner].kind == ValueKind::Activation;
    if graph[output].output_uses > 0 && !is_all_of_a_result {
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
