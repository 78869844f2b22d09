//! Remembers which nodes came from which composite, so that a pattern can still name the composite.

use std::any::TypeId;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ir::{Form, Graph, Inputs, NodeId, Operator, ValueId, ValueKind};

/// A composite that was replaced by its parts.
#[derive(Clone)]
pub(crate) struct Expanded {
    pub op: Operator,
    pub inputs: Inputs,
    /// The ids of its parts, some of which may since have gone.
    pub nodes: Range<usize>,
}

/// The structs of some composites.
pub(super) type Structs = SmallVec<[TypeId; 1]>;

#[derive(Clone, Default)]
pub(crate) struct Lineage {
    /// By first output, innermost first.
    composites: FxHashMap<ValueId, Vec<Expanded>>,
    replacements: FxHashMap<ValueId, ValueId>,
    /// The composites that each node, by its index, is or was made from a part of. Patterns have had their turn at
    /// those, so they are not recognised there again, which might never end.
    origins: FxHashMap<usize, Structs>,
}

impl Lineage {
    pub(super) fn record(&mut self, id: TypeId, output: ValueId, composite: Expanded) {
        self.add_origins(composite.nodes.clone(), &[id]);
        self.composites.entry(output).or_default().push(composite);
    }

    pub(super) fn add_origins(&mut self, nodes: Range<usize>, structs: &[TypeId]) {
        for &id in structs {
            for node in nodes.clone() {
                self.origins.entry(node).or_default().push(id);
            }
        }
    }

    /// The composites that any of these nodes comes from. A view does not count, since it moves among its neighbours.
    pub(super) fn origins(&self, graph: &Graph, nodes: &[NodeId]) -> Structs {
        let mut all = Structs::new();
        for &node in nodes {
            let Some(own) = self.origins.get(&(node.as_u32() as usize)) else { continue };
            for &id in own {
                if graph[node].definition().form != Form::View && !all.contains(&id) {
                    all.push(id);
                }
            }
        }
        all
    }

    /// Points every use of a value at another, and with them the composites that read it.
    pub(crate) fn replace_uses(&mut self, graph: &mut Graph, old: ValueId, new: ValueId) {
        graph.replace_uses(old, new);
        if !self.composites.is_empty() && old != new {
            self.replacements.remove(&new);
            self.replacements.insert(old, new);
        }
    }

    /// The inputs of each composite, in the order of their first parts.
    pub(crate) fn inputs_by_first_node(&mut self) -> Vec<(usize, &mut Inputs)> {
        let composites = self.composites.values_mut().flatten();
        let mut all: Vec<_> =
            composites.map(|composite| (composite.nodes.start, &mut composite.inputs)).collect();
        all.sort_by(|one, other| (one.0, &one.1).cmp(&(other.0, &other.1)));
        all
    }

    /// The composites whose parts still compute a value, with the values that now stand for their inputs.
    pub(crate) fn composites_of<'a>(
        &'a self,
        graph: &'a Graph,
        value: ValueId,
    ) -> impl Iterator<Item = (&'a Expanded, Inputs)> {
        let current = move |input: ValueId| {
            let id = std::iter::successors(Some(input), |id| self.replacements.get(id).copied()).last()?;
            let is_gone =
                graph[id].erased || (graph[id].kind == ValueKind::Activation && graph[id].producer.is_none());
            (!is_gone).then_some(id)
        };
        self.composites.get(&value).into_iter().flatten().filter_map(move |composite| {
            let inputs = composite
                .inputs
                .iter()
                .map(|input| input.map_or(Some(None), |input| current(input).map(Some)));
            let producer = graph.producer_of(value)?.as_u32() as usize;
            Some((composite, inputs.collect::<Option<_>>().filter(|_| composite.nodes.contains(&producer))?))
        })
    }

    pub(crate) fn is_from_composite(&self, graph: &Graph, value: ValueId) -> bool {
        self.composites_of(graph, value).next().is_some()
    }
}
