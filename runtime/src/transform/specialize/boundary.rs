//! The edges of a segment: what it takes from the environment, where it stops, and what it gives back.

use rustc_hash::FxHashMap;

use super::{Boundary, Cursor, Environment, Guards, Knowledge, Sample, Segment, Source};
use crate::ir::{Declared, Graph, Inputs, NodeId, Operator, Subgraph, ValueData, ValueId, ValueKind};
use crate::sizes::Varying;
use crate::system::Assign;
use crate::tensor::Tensor;
use crate::transform::elaborate::{Elaborator, KnownInputs, Outcome, Scope, ToPrimitives};
use crate::transform::{Cut, PassContext};
use crate::{Result, ensure, error};

/// Specialises as many nodes as it can, from `cursor` on. Returns `None` if the first needs the contents of a
/// placeholder. The samples are those that are being recorded with.
pub(crate) fn specialize(
    source: &Source,
    cursor: &Cursor,
    environment: &Environment,
    samples: &[&Sample],
    context: &mut PassContext<'_>,
) -> Result<Option<Segment>> {
    let nodes = source.subgraph.order().len();
    let mut graph = Graph::new();
    let likely = match context.earlier_size {
        None if cursor.position == 0 => [nodes, source.subgraph.graph().values.len()],
        earlier => earlier.unwrap_or_default(),
    };
    // With a share more for what the passes add.
    graph.reserve(likely[0] * 5 / 4, likely[1] * 5 / 4);
    let imports = Imports {
        environment,
        samples,
        values: Vec::new(),
        guards: Guards::default(),
        inputs: FxHashMap::default(),
    };
    let scope = Scope::new(&source.subgraph, cursor.position == 0);
    let mut top = Top {
        source,
        elaborator: Elaborator::new(&mut graph, ToPrimitives { known: imports, context }),
        scope,
    };

    top.copy_back(cursor)?;
    let Some((end, cut)) = top.add_nodes(cursor.position)? else { return Ok(None) };
    let exports = exports(source, cursor.position..end, cut.as_ref().map(|(id, _)| *id));
    for &export in &exports {
        let output = top.resolve(export)?;
        top.elaborator.graph.push_output(output);
    }
    top.elaborator.copy_constraints(&top.scope);
    let Imports { values: imports, guards, .. } = top.elaborator.policy.known;
    let inputs = graph.inputs.iter().zip(&imports);
    context.open_inputs =
        inputs.filter_map(|(&input, &import)| Some((input, source.open_axes(import)?))).collect();
    Ok(Some(Segment { graph, boundary: Boundary { imports, exports, guards, end, cut } }))
}

/// The source values that the run needs once the nodes at these positions have run.
fn exports(source: &Source, positions: std::ops::Range<usize>, cut: Option<NodeId>) -> Vec<ValueId> {
    let (graph, order) = (source.subgraph.graph(), source.subgraph.order());
    let end = positions.end;
    if end == order.len() {
        return graph.output_ids().to_vec();
    }
    let produced = order[positions].iter().flat_map(|&id| graph[id].output_values());
    let mut exports: Vec<_> =
        produced.filter(|&value| source.is_needed(value, end) && !source.is_alias(value)).collect();
    // A node that runs between segments gets copies of the aliases that it reads.
    exports
        .extend(cut.iter().flat_map(|&id| graph[id].input_values()).filter(|&input| source.is_alias(input)));
    exports
}

/// What the segment has taken from the environment.
struct Imports<'a> {
    environment: &'a Environment,
    samples: &'a [&'a Sample],
    /// The source value of each input of the new graph.
    values: Vec<ValueId>,
    guards: Guards,
    /// The guard of each such input, and the constant that replaces it where it must be known.
    inputs: FxHashMap<ValueId, (usize, Option<ValueId>)>,
}

impl Imports<'_> {
    /// Brings in a value that the environment holds.
    fn add(
        &mut self,
        graph: &mut Graph,
        source: &Graph,
        value: ValueId,
        is_volatile: bool,
    ) -> Result<ValueId> {
        let missing = || error!(Internal: "{} was not computed", source.describe(value));
        let held = self.environment.get(&value).ok_or_else(missing)?;
        let (guard, axes) = self.guards.add(value, held, self.samples);
        if held.knowledge == Knowledge::Fixed && !is_volatile {
            return Ok(graph.push_constant(self.guards.add_contents(
                guard,
                held.tensor.clone(),
                self.samples,
            )));
        }
        let kind =
            if source[value].kind == ValueKind::Variable { ValueKind::Variable } else { ValueKind::Stream };
        let data = ValueData::with_info(kind, held.tensor.info().clone());
        let input = graph.values.push(ValueData { varying: Varying::with_axes(&axes), ..data });
        graph.inputs.push(input);
        self.values.push(value);
        self.inputs.insert(input, (guard, None));
        Ok(input)
    }
}

impl KnownInputs for Imports<'_> {
    fn constant_for(&mut self, graph: &mut Graph, value: ValueId) -> Option<ValueId> {
        let (guard, constant) = self.inputs.get_mut(&value)?;
        if constant.is_none() {
            let held = self.environment.get(&self.guards.value(*guard))?;
            if held.knowledge == Knowledge::Placeholder {
                return None;
            }
            // A copy, since the memory may be the caller's, who can change it after the run.
            let copy = held
                .tensor
                .try_bytes()
                .and_then(|bytes| Tensor::from_bytes(held.tensor.info().clone(), bytes));
            let tensor = copy.unwrap_or_else(|_| held.tensor.clone());
            *constant = Some(graph.push_constant(self.guards.add_contents(*guard, tensor, self.samples)));
        }
        *constant
    }
}

/// Where a segment ends, and the node that runs there.
type End = (usize, Option<(NodeId, Cut)>);

/// The outermost scope, whose values may come from the environment.
struct Top<'a, 'f> {
    source: &'a Source,
    elaborator: Elaborator<'a, ToPrimitives<'a, 'f, Imports<'a>>>,
    scope: Scope<'a>,
}

impl Top<'_, '_> {
    /// Copies into each alias what the cut before the segment wrote for it.
    fn copy_back(&mut self, cursor: &Cursor) -> Result<()> {
        let (graph, order) = (self.source.subgraph.graph(), self.source.subgraph.order());
        for &alias in &cursor.written {
            let target = self.resolve(alias)?;
            let written = self.import(alias, false)?;
            let label = graph[order[cursor.position - 1]].label.clone();
            let operands = [Some(target), Some(written)].into_iter().collect();
            self.elaborator.graph.insert(Operator::inplace(Assign), operands, &[true], label)?;
        }
        Ok(())
    }

    /// Adds nodes from a position on, up to a cut. Returns `None` if the first needs the contents of a placeholder.
    fn add_nodes(&mut self, start: usize) -> Result<Option<End>> {
        let (graph, order) = (self.source.subgraph.graph(), self.source.subgraph.order());
        for (position, &id) in order.iter().enumerate().skip(start) {
            let inputs = self.inputs(&graph[id].inputs)?;
            let cut = match self.elaborator.add_from(&mut self.scope, id, inputs)? {
                Outcome::Added(_) => continue,
                Outcome::Cut(cut) => Some((id, cut)),
                Outcome::Waits if position > start => None,
                Outcome::Waits if self.has_placeholders() => return Ok(None),
                // Nothing is left to wait for, so the value is in memory that changes. The session passes a copy.
                Outcome::Waits => Some((id, Cut::Nested(lone_node(graph, id)?, 0..graph[id].inputs.len()))),
            };
            return Ok(Some((position, cut)));
        }
        Ok(Some((order.len(), None)))
    }

    fn has_placeholders(&self) -> bool {
        self.elaborator.policy.known.environment.values().any(|held| held.knowledge == Knowledge::Placeholder)
    }

    fn inputs(&mut self, inputs: &Inputs) -> Result<Inputs> {
        inputs.iter().map(|input| input.map(|value| self.resolve(value)).transpose()).collect()
    }

    fn import(&mut self, value: ValueId, is_volatile: bool) -> Result<ValueId> {
        let source = self.source.subgraph.graph();
        let new = self.elaborator.policy.known.add(self.elaborator.graph, source, value, is_volatile)?;
        self.elaborator.adopt(new, &source[value], is_volatile);
        Ok(new)
    }

    /// The new value that stands for a source value.
    fn resolve(&mut self, value: ValueId) -> Result<ValueId> {
        let (graph, mutations) = (self.source.subgraph.graph(), self.source.subgraph.mutations());
        // An alias that an earlier segment made is rebuilt from its root, so that it still shares its memory.
        let mut chain = Vec::new();
        let mut base = value;
        while self.scope.values[base].is_none() && self.source.is_alias(base) {
            let Some(slot) = graph[base].producer else { break };
            chain.push((slot.node, base));
            let source = graph[slot.node].certain_source(slot.index as usize);
            base = source.ok_or_else(|| error!(Internal: "an alias has no source"))?;
        }
        let mut new = match self.elaborator.local(&mut self.scope, base) {
            Some(new) => new,
            None => self.import(base, mutations.is_volatile(base))?,
        };
        self.scope.values[base] = Some(new);
        for (id, alias) in chain.into_iter().rev() {
            if graph[id].is_certain_view() {
                self.view_again(id)?;
            }
            new = *self.scope.values[alias].get_or_insert(new);
        }
        Ok(new)
    }

    /// Adds again a view that an earlier segment made.
    fn view_again(&mut self, id: NodeId) -> Result<()> {
        let node = &self.source.subgraph.graph()[id];
        let inputs = self.inputs(&node.inputs)?;
        let outcome = self.elaborator.add_from(&mut self.scope, id, inputs)?;
        self.scope.forget_constraints(id);
        let is_added = matches!(outcome, Outcome::Added(_));
        ensure!(is_added, Unsupported: "{}: the bounds of a view that is written through must not change", node.describe());
        Ok(())
    }
}

/// A graph of one node of another, with an input for each of the node's that is present.
fn lone_node(graph: &Graph, id: NodeId) -> Result<Subgraph> {
    let (node, mut lone) = (&graph[id], Graph::new());
    let input = |(index, input): (usize, &Option<ValueId>)| {
        input.map(|_| lone.add_input(&index.to_string(), Declared::default())).transpose()
    };
    let inputs = node.inputs.iter().enumerate().map(input).collect::<Result<Vec<_>>>()?;
    // The session writes results back over the inputs of an inplace variant.
    let added =
        lone.add_labelled(node.op.with_inplace(false), &inputs, &node.wanted_outputs(), node.label.clone())?;
    lone[added].outputs.clone().into_iter().flatten().for_each(|output| lone.push_output(output));
    Subgraph::new(lone)
}
