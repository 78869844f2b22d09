//! Elaborates the nodes of one graph into another: a body in place of its caller, or a segment of the main graph.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::copies::Copies;
use super::ends::Ends;
use super::{Elaborator, Outcome, Policy, Request};
use crate::ir::{
    Extent, Form, Graph, Inputs, Label, NodeId, NodeSettings, Operator, Outputs, Subgraph, ValueData,
    ValueId, mix,
};
use crate::system::{Assign, Duplicate};
use crate::tensor::Layout;
use crate::{Context, Error, Result, error};

/// One instance of a source graph, and what its values have become.
pub(in crate::transform) struct Scope<'a> {
    source: &'a Subgraph,
    pub values: Copies,
    /// The new nodes of each source node that has constraints.
    spans: FxHashMap<NodeId, Range<usize>>,
    /// In a composite, the label that its nodes take.
    label: Option<Label>,
    /// In a call or a branch, the label of the node that it replaces.
    caller: Option<&'a Label>,
    stream: u64,
    depth: u32,
}

impl<'a> Scope<'a> {
    /// `is_whole` says that the graph is taken from its start.
    pub(in crate::transform) fn new(source: &'a Subgraph, is_whole: bool) -> Self {
        let values =
            if is_whole { Copies::Dense(Default::default()) } else { Copies::Sparse(Default::default()) };
        Self { source, values, spans: FxHashMap::default(), label: None, caller: None, stream: 0, depth: 0 }
    }

    /// The scope of a body that replaces a node.
    fn within(body: &'a Subgraph, caller: &'a Request<'_>) -> Self {
        let definition = caller.node.definition();
        if definition.form != Form::Composite {
            let stream = caller.label.stream;
            return Self {
                caller: Some(&caller.label),
                stream,
                depth: caller.depth,
                ..Self::new(body, true)
            };
        }
        // A composite's parts draw random numbers as they would if they were written in its place, which is where
        // differentiating puts them.
        let [stream, own_stream] = caller.streams;
        let within = caller.label.within.or(Some(definition.name));
        let label = Label { within, stream: own_stream, ..caller.label.clone() };
        Self { label: Some(label), stream, depth: caller.depth + 1, ..Self::new(body, true) }
    }

    fn request(&self, id: NodeId) -> Request<'a> {
        let graph = self.source.graph();
        let node = &graph[id];
        let own = self.label.as_ref().unwrap_or(&node.label);
        let own_stream = match &self.label {
            Some(composite) => mix(composite.stream, node.label.stream),
            None => node.label.stream,
        };
        let settings = self.caller.map_or_else(|| own.settings.clone(), |caller| inherited(own, caller));
        Request {
            node,
            mutations: self.source.mutations(),
            is_ordered: graph.topo_cons.involves(id),
            label: Label { stream: mix(self.stream, own_stream), settings, ..own.clone() },
            streams: [self.stream, own_stream],
            depth: self.depth,
        }
    }

    /// Takes a node's constraints off what it became, as for a view that an earlier segment has already ordered.
    pub(in crate::transform) fn forget_constraints(&mut self, id: NodeId) {
        self.spans.remove(&id);
    }
}

/// The settings of a node that is inlined: its own if it has any, but in its caller's context, phase and stage.
fn inherited(own: &Label, caller: &Label) -> Option<Arc<NodeSettings>> {
    let Some(settings) = &own.settings else { return caller.settings.clone() };
    let &NodeSettings { context, execution_phase, pipeline_stage, .. } = caller.settings();
    Some(Arc::new(NodeSettings { context, execution_phase, pipeline_stage, ..(**settings).clone() }))
}

impl<P: Policy> Elaborator<'_, P> {
    /// The new value for a source value that is already made, or is a constant.
    pub(in crate::transform) fn local(&mut self, scope: &mut Scope<'_>, value: ValueId) -> Option<ValueId> {
        if scope.values[value].is_none() {
            let source = &scope.source.graph()[value];
            let constant = self.graph.push_constant(source.constant()?.clone());
            self.graph[constant].name = source.name.clone();
            scope.values[value] = Some(constant);
        }
        scope.values[value]
    }

    /// Gives a new value the name and the settings of the source value that it stands for.
    pub(in crate::transform) fn adopt(&mut self, new: ValueId, source: &ValueData, is_volatile: bool) {
        let value = &mut self.graph[new];
        value.name = source.name.clone().or(value.name.take());
        value.settings = source.settings.clone().or(value.settings.take());
        if is_volatile {
            self.volatile.insert(new);
        }
    }

    /// Adds a node of the scope's source, on values of the new graph.
    pub(in crate::transform) fn add_from(
        &mut self,
        scope: &mut Scope<'_>,
        id: NodeId,
        inputs: Inputs,
    ) -> Result<Outcome> {
        let first = self.graph.node_bound();
        let request = scope.request(id);
        let outcome = self.add(&request, inputs)?;
        let Outcome::Added(outputs) = &outcome else { return Ok(outcome) };
        for (output, &new) in request.node.output_values().zip(outputs.iter().flatten()) {
            self.adopt(new, &scope.source.graph()[output], request.mutations.is_volatile(output));
            scope.values[output] = Some(new);
        }
        if request.is_ordered {
            scope.spans.insert(id, first..self.graph.node_bound());
        }
        Ok(outcome)
    }

    /// Makes each constraint of a scope's source hold between all the nodes that its two ends became.
    pub(in crate::transform) fn copy_constraints(&mut self, scope: &Scope<'_>) {
        let source = scope.source;
        let ends: FxHashMap<_, _> =
            scope.spans.iter().map(|(&id, span)| (id, Ends::of(self.graph, span))).collect();
        for (&id, own) in &ends {
            for (before, after, tied) in source.graph().topo_cons.of(id) {
                let nodes = [before, after].map(|id| &source.graph()[id]);
                if P::ORDERS_BY_POSITION && !tied && source.mutations().are_in_conflict(nodes[0], nodes[1]) {
                    continue;
                }
                if let Some(after) = ends.get(&after).filter(|_| before == id) {
                    own.put_before(after, tied, self.graph);
                }
            }
        }
    }

    /// Adds a body in place of the node that calls it, unless it has a cut. `given` pairs some of the body's
    /// constants with the values that stand for them.
    pub(super) fn inline(
        &mut self,
        caller: &Request<'_>,
        body: &Subgraph,
        arguments: &[Option<ValueId>],
        given: &[(ValueId, ValueId)],
    ) -> Result<Option<Outputs>> {
        let first = self.graph.node_bound();
        let mut scope = Scope::within(body, caller);
        for &(constant, value) in given {
            scope.values[constant] = Some(value);
        }
        self.check_arguments(caller, body, arguments)?;
        let copied_back = self.pass_arguments(caller, &mut scope, arguments)?;
        for &id in body.order() {
            let mut inputs = Inputs::new();
            for input in &body.graph()[id].inputs {
                inputs.push(input.map(|input| self.value_in_body(caller, &mut scope, input)).transpose()?);
            }
            let mut outcome = self.add_from(&mut scope, id, inputs);
            // A composite's parts carry its label, and so already name it.
            if scope.label.is_none() {
                outcome = outcome.at(|| caller.place());
            }
            if !matches!(outcome?, Outcome::Added(_)) {
                return Ok(None);
            }
        }
        self.copy_constraints(&scope);
        for operands in copied_back {
            self.graph.insert(Operator::inplace(Assign), operands, &[true], caller.label.clone())?;
        }
        self.return_results(caller, &mut scope, first).map(Some)
    }

    fn check_arguments(
        &self,
        caller: &Request<'_>,
        body: &Subgraph,
        arguments: &[Option<ValueId>],
    ) -> Result<()> {
        let facts: Vec<_> =
            arguments.iter().flatten().map(|&argument| self.graph[argument].facts()).collect();
        body.check_arguments(&facts).at(|| caller.place())?;
        for (&input, &argument) in body.graph().inputs.iter().zip(arguments.iter().flatten()) {
            let declared = body.graph()[input].declared.as_ref().and_then(|declared| declared.shape.as_ref());
            let Some((extents, varying)) = declared.zip(self.graph[argument].varying.as_ref()) else {
                continue;
            };
            for (extent, axis) in extents.iter().zip(&varying.axes) {
                if matches!(extent, Extent::Fixed(_)) {
                    axis.pin(|| format!("{} calls a graph that declares a fixed size", caller.place()));
                }
            }
        }
        Ok(())
    }

    /// Arguments are passed by value: the body's writes reach the caller only where it asked for that. Returns the
    /// operands of the assignments that have to follow the body.
    fn pass_arguments(
        &mut self,
        caller: &Request<'_>,
        scope: &mut Scope<'_>,
        arguments: &[Option<ValueId>],
    ) -> Result<Vec<Inputs>> {
        let body = scope.source;
        let modified = caller.node.mutated_inputs();
        let mut copied_back = Vec::new();
        for (index, (&input, &argument)) in
            body.graph().inputs.iter().zip(arguments.iter().flatten()).enumerate()
        {
            let is_written = body.mutations().is_volatile(input);
            let is_modified = modified.contains(&index);
            let is_copied = if is_modified {
                // A body may view its inputs as contiguous, so it changes a copy of an alias that may not be.
                caller.node.input(index).is_some_and(|outer| may_be_strided(caller, outer))
            } else {
                is_written || (!modified.is_empty() && self.volatile.contains(argument))
            };
            let value = if is_copied { self.duplicate(argument, &caller.label)? } else { argument };
            if is_copied && is_modified {
                copied_back.push([Some(argument), Some(value)].into_iter().collect());
            }
            if is_written {
                self.volatile.insert(value);
            }
            scope.values[input] = Some(value);
        }
        Ok(copied_back)
    }

    /// The values of the caller's outputs. `first` is the first node that the body became.
    fn return_results(
        &mut self,
        caller: &Request<'_>,
        scope: &mut Scope<'_>,
        first: usize,
    ) -> Result<Outputs> {
        // A composite's body has only the outputs that are wanted.
        let is_composite = scope.label.is_some();
        let outputs = caller.node.outputs.iter().filter(|output| output.is_some() || !is_composite);
        let mut values = Outputs::new();
        for (&result, output) in scope.source.graph().output_ids().iter().zip(outputs) {
            let Some(output) = *output else { continue };
            let value = self.value_in_body(caller, scope, result)?;
            let is_exposed = self.volatile.contains(value) || caller.mutations.is_volatile(output);
            // The readers of an ordered node have to wait for some node that it became.
            let is_older =
                self.graph.producer_of(value).is_none_or(|producer| (producer.as_u32() as usize) < first);
            let is_copied = is_exposed || (caller.is_ordered && is_older);
            values.push(Some(if is_copied { self.duplicate(value, &caller.label)? } else { value }));
        }
        Ok(values)
    }

    fn value_in_body(
        &mut self,
        caller: &Request<'_>,
        scope: &mut Scope<'_>,
        value: ValueId,
    ) -> Result<ValueId> {
        self.local(scope, value)
            .ok_or_else(|| variable_of_subgraph(scope.source.graph(), value).at(caller.place()))
    }

    fn duplicate(&mut self, value: ValueId, label: &Label) -> Result<ValueId> {
        let inputs = [Some(value)].into_iter().collect();
        let copy = self.graph.insert(Duplicate.into(), inputs, &[true], label.clone())?;
        self.graph[copy].output(0).ok_or_else(|| error!(Internal: "a copy has no output"))
    }
}

fn may_be_strided(caller: &Request<'_>, value: ValueId) -> bool {
    let alias = caller.mutations.alias(value).filter(|alias| alias.root != value);
    alias.is_some_and(|alias| !alias.layout.as_ref().is_some_and(Layout::is_contiguous))
}

fn variable_of_subgraph(graph: &Graph, value: ValueId) -> Error {
    error!(Unsupported: "{} is a variable of a subgraph", graph.describe(value))
        .with_help("add it to the main graph, and capture it")
}
