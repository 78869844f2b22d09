//! What a pattern's function can ask about the graph beyond its match.

use smallvec::{SmallVec, smallvec};

use crate::ir::{Form, Graph, NodeRef, Slot, Value, ValueKind};
use crate::sizes::SizedLayout;
use crate::tensor::Layout;

/// The most nodes that [`Graph::is_fixed`] looks at, which keeps it cheap for an activation.
const FIXED_SEARCH: usize = 24;

impl Graph {
    /// The node that computes a value, if one does.
    pub fn writer<T>(&self, value: Value<T>) -> Option<NodeRef<'_>> {
        self.producer(value).map(|id| NodeRef { graph: self, id })
    }

    /// The nodes that read a value, once for each input at which they do.
    pub fn readers<T>(&self, value: Value<T>) -> impl ExactSizeIterator<Item = NodeRef<'_>> {
        let uses = self.data_of(value).map_or(&[][..], |data| &data.uses);
        uses.iter().map(|slot| NodeRef { graph: self, id: slot.node })
    }

    /// Whether one input of one node is all that needs a value.
    pub fn is_read_once<T>(&self, value: Value<T>) -> bool {
        self.data_of(value).is_ok_and(|data| data.uses.len() == 1 && data.output_uses == 0)
    }

    /// Whether a value is a constant, or a few steps from constants: a transposed weight, say. What a pattern
    /// builds from such values is computed once for the model, not in each run.
    pub fn is_fixed<T>(&self, value: Value<T>) -> bool {
        let Ok(id) = self.id_of(value) else { return false };
        let (mut pending, mut searched): (SmallVec<[_; 8]>, _) = (smallvec![id], 0);
        while let Some(id) = pending.pop() {
            if self[id].varying.is_some() {
                return false;
            }
            match self.writer(self.handle::<()>(id)).map(NodeRef::stored) {
                None if self[id].kind == ValueKind::Constant => {}
                Some(node)
                    if searched < FIXED_SEARCH
                        && node.can_fold()
                        && !node.op.is_inplace()
                        && !node.inputs.is_empty() =>
                {
                    searched += 1;
                    pending.extend(node.input_values());
                }
                _ => return false,
            }
        }
        true
    }

    /// If a view computes `value`: where its elements lie, given that those of the view's input lie at `input`.
    /// `None` if that takes a copy. It pins the view's sizes, which
    /// [`sized_layout_after`](Self::sized_layout_after) does not.
    pub fn layout_after<T>(&self, value: Value<T>, input: &Layout) -> Option<Layout> {
        let slot = self.view_behind(value)?;
        for operand in self[slot.node].input_values() {
            self.pin(operand, &|| "`Graph::layout_after` is called".to_owned());
        }
        self.view_layouts(slot.node, input)?.into_iter().nth(slot.index as usize)
    }

    /// As [`layout_after`](Self::layout_after), for the whole family of shapes.
    pub fn sized_layout_after<T>(&self, value: Value<T>, input: &SizedLayout) -> Option<SizedLayout> {
        let slot = self.view_behind(value)?;
        let layouts = self.tracked_view_layouts(slot.node, &input.0)?;
        layouts.into_iter().nth(slot.index as usize).map(SizedLayout)
    }

    fn view_behind<T>(&self, value: Value<T>) -> Option<Slot> {
        self.data_of(value).ok()?.producer.filter(|slot| self[slot.node].definition().form == Form::View)
    }
}
