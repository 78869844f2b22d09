//! Remembers which nodes came from which composite, so that a pattern can still name the composite.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Graph, Inputs, NodeId, Operator, ValueId, ValueKind};

/// A composite that was replaced by its parts.
#[derive(Clone)]
pub(crate) struct Expanded {
    pub op: Operator,
    pub inputs: Inputs,
    /// The ids of its parts, some of which may since have gone.
    pub nodes: Range<usize>,
}

#[derive(Clone, Default)]
pub(crate) struct Lineage {
    /// By first output, innermost first.
    composites: FxHashMap<ValueId, Vec<Expanded>>,
    replacements: FxHashMap<ValueId, ValueId>,
}

impl Lineage {
    pub(crate) fn record(&mut self, output: ValueId, composite: Expanded) {
        self.composites.entry(output).or_default().push(composite);
    }

    pub(in crate::ir) fn forward(&mut self, old: ValueId, new: ValueId) {
        if !self.composites.is_empty() {
            self.replacements.remove(&new);
            self.replacements.insert(old, new);
        }
    }
}

impl Graph {
    /// The composites whose parts still compute a value, with the values that now stand for their inputs.
    pub(crate) fn composites_of(&self, value: ValueId) -> impl Iterator<Item = (&Expanded, Inputs)> {
        let current = |input: ValueId| {
            let id =
                std::iter::successors(Some(input), |id| self.lineage.replacements.get(id).copied()).last()?;
            let is_gone =
                self[id].erased || (self[id].kind == ValueKind::Activation && self[id].producer.is_none());
            (!is_gone).then_some(id)
        };
        self.lineage.composites.get(&value).into_iter().flatten().filter_map(move |composite| {
            let inputs = composite
                .inputs
                .iter()
                .map(|input| input.map_or(Some(None), |input| current(input).map(Some)));
            let producer = self.producer_of(value)?.as_u32() as usize;
            Some((composite, inputs.collect::<Option<_>>().filter(|_| composite.nodes.contains(&producer))?))
        })
    }

    pub(crate) fn is_from_composite(&self, value: ValueId) -> bool {
        self.composites_of(value).next().is_some()
    }

    /// The nodes that are left of a range of ids.
    pub(crate) fn nodes_in(&self, ids: Range<usize>) -> impl DoubleEndedIterator<Item = NodeId> + '_ {
        ids.map(|index| NodeId::from_u32(index as u32)).filter(|&id| self.contains_node(id))
    }
}
