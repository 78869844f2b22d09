//! The edges of a segment: what it takes from the environment, where it stops, and what it gives back.

use super::copies::Copies;
use super::emit::{Emitter, Outcome, Scope};
use super::{Cursor, Cut, Environment, Segment, Source};
use crate::ir::{Graph, Inputs, Operator, ValueId};
use crate::system::Assign;
use crate::transform::Folder;
use crate::{Result, error};

/// Specialises as many nodes as it can, from `cursor` on. Returns `None` if the first needs the contents of a
/// placeholder.
pub(crate) fn specialize(
    source: &Source,
    cursor: &Cursor,
    environment: &Environment,
    folder: &mut Folder<'_>,
) -> Result<Option<Segment>> {
    let (graph, order) = (source.subgraph.graph(), source.subgraph.order());
    let mut top =
        Top { source, emitter: Emitter::new(environment, folder), scope: Scope::new(&source.subgraph) };
    if cursor.position == 0 {
        // With a share more for what the passes add.
        top.emitter.graph.reserve(order.len() * 5 / 4, graph.values.len() * 5 / 4);
    } else {
        top.scope.values = Copies::Sparse(Default::default());
    }
    for &alias in &cursor.written {
        let (target, written) = (top.resolve(alias)?, top.emitter.import(graph, alias, false)?);
        let label = graph[order[cursor.position - 1]].label.clone();
        top.emitter.graph.insert(
            Operator::inplace(Assign),
            [Some(target), Some(written)].into_iter().collect(),
            &[true],
            label,
        )?;
    }

    let (mut end, mut cut) = (order.len(), None);
    for (position, &id) in order.iter().enumerate().skip(cursor.position) {
        let inputs = top.inputs(&graph[id].inputs)?;
        cut = match top.emitter.node(&mut top.scope, id, inputs)? {
            Outcome::Done => continue,
            Outcome::Cut(how) => Some((id, how)),
            Outcome::Waits if position > cursor.position => None,
            Outcome::Waits
                if environment.values().any(|held| held.knowledge == super::Knowledge::Placeholder) =>
            {
                return Ok(None);
            }
            // Nothing is left to wait for, so the value is in memory that changes. The session passes a copy.
            Outcome::Waits => Some((id, Cut::Nested(lone_node(graph, id)?, 0..graph[id].inputs.len()))),
        };
        end = position;
        break;
    }

    let mut exports = Vec::new();
    if end == order.len() {
        exports.extend(graph.output_ids());
    } else {
        let produced = order[cursor.position..end].iter().flat_map(|&id| graph[id].output_values());
        exports.extend(produced.filter(|&value| source.is_needed(value, end) && !source.is_alias(value)));
        // A node that runs between segments gets copies of the aliases that it reads.
        exports.extend(
            cut.iter().flat_map(|(id, _)| graph[*id].input_values()).filter(|&input| source.is_alias(input)),
        );
    }
    for &export in &exports {
        let output = top.resolve(export)?;
        top.emitter.graph.push_output(output);
    }
    let Emitter { graph: mut specialised, imports, guards, .. } = top.emitter;
    top.scope.copy_constraints(&mut specialised);
    specialised.pin_conflicts(&specialised.iter_nodes().map(|(id, _)| id).collect::<Vec<_>>())?;
    specialised.pin_collectives()?;
    Ok(Some(Segment { graph: specialised, imports, exports, guards, end, cut }))
}

/// The outermost scope, whose values may come from the environment.
struct Top<'a, 'f> {
    source: &'a Source,
    emitter: Emitter<'a, 'f>,
    scope: Scope<'a>,
}

impl Top<'_, '_> {
    fn inputs(&mut self, inputs: &Inputs) -> Result<Inputs> {
        inputs.iter().map(|input| input.map(|value| self.resolve(value)).transpose()).collect()
    }

    /// The new value that stands for a source value.
    fn resolve(&mut self, value: ValueId) -> Result<ValueId> {
        let (graph, mutations) = (self.source.subgraph.graph(), self.source.subgraph.mutations());
        // An alias that an earlier segment made is rebuilt from its root, so that it still shares its memory.
        let (mut chain, mut base) = (Vec::new(), value);
        while let Some(slot) =
            graph[base].producer.filter(|_| self.scope.values[base].is_none() && self.source.is_alias(base))
        {
            let source = graph[slot.node].certain_source(slot.index as usize);
            chain.push((slot.node, base));
            base = source.ok_or_else(|| error!(Internal: "an alias has no source"))?;
        }
        let mut new = match self.emitter.local(&mut self.scope, base) {
            Some(new) => new,
            None => self.emitter.import(graph, base, mutations.is_volatile(base))?,
        };
        self.scope.values[base] = Some(new);
        for (id, alias) in chain.into_iter().rev() {
            if graph[id].is_certain_view() {
                let inputs = self.inputs(&graph[id].inputs)?;
                self.emitter.replay(&mut self.scope, id, inputs)?;
            }
            new = *self.scope.values[alias].get_or_insert(new);
        }
        Ok(new)
    }
}

/// A graph of one node of another, with an input for each of the node's that is present.
fn lone_node(graph: &Graph, id: crate::ir::NodeId) -> Result<crate::ir::Subgraph> {
    let (node, mut lone) = (&graph[id], Graph::new());
    let input = |(index, input): (usize, &Option<ValueId>)| {
        input.map(|_| lone.add_input(&index.to_string(), crate::ir::Declared::default())).transpose()
    };
    let inputs = node.inputs.iter().enumerate().map(input).collect::<Result<Vec<_>>>()?;
    // The session writes results back over the inputs of an inplace variant.
    let added =
        lone.add_labelled(node.op.with_inplace(false), &inputs, &node.wanted_outputs(), node.label.clone())?;
    lone[added].outputs.clone().into_iter().flatten().for_each(|output| lone.push_output(output));
    crate::ir::Subgraph::new(lone)
}
