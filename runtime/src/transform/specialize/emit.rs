//! Specialises one node: folds it, inlines it, or adds it with its shapes.

use std::ops::Range;
use std::sync::Arc;

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;

use super::copies::Copies;
use super::ends::Ends;
use super::{Cut, Environment, Guard, Knowledge};
use crate::ir::{
    Form, Graph, Inputs, Label, NodeId, NodeSettings, Operator, Outputs, PortKind, Subgraph, ValueData,
    ValueId, ValueKind, composite, infer_declared, mix,
};
use crate::limits::Limit;
use crate::system::{Assign, Call, Duplicate, If, Loop};
use crate::tensor::{Layout, Tensor};
use crate::transform::Folder;
use crate::transform::pattern::note_expansion;
use crate::watch::Watch;
use crate::{Context, Result, ensure, error};

pub(super) enum Outcome {
    Done,
    /// It needs the contents of a value that this segment computes or changes.
    Waits,
    Cut(Cut),
}

/// One instance of a source graph: the outermost, or a body being inlined.
pub(super) struct Scope<'a> {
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
    pub(super) fn new(source: &'a Subgraph) -> Self {
        Self {
            source,
            values: Copies::Dense(SecondaryMap::new()),
            spans: FxHashMap::default(),
            label: None,
            caller: None,
            stream: 0,
            depth: 0,
        }
    }

    /// A node's stream within the innermost call. A composite's parts draw as they would if they were written
    /// in its place, which is where differentiating puts them.
    fn own_stream(&self, label: &Label) -> u64 {
        self.label.as_ref().map_or(label.stream, |composite| mix(composite.stream, label.stream))
    }

    /// Makes each constraint of the source hold between all the nodes that its two ends became.
    pub(super) fn copy_constraints(&self, graph: &mut Graph) {
        let ends: FxHashMap<_, _> =
            self.spans.iter().map(|(&id, span)| (id, Ends::of(graph, span))).collect();
        for (&id, own) in &ends {
            for (_, after, tied) in self.source.graph().topo_cons.of(id).filter(|pair| pair.0 == id) {
                ends.get(&after).into_iter().for_each(|after| own.put_before(after, tied, graph));
            }
        }
    }
}

pub(super) struct Emitter<'a, 'f> {
    pub graph: Graph,
    pub imports: Vec<ValueId>,
    pub guards: Vec<Guard>,
    environment: &'a Environment,
    folder: &'a mut Folder<'f>,
    /// The guard of each input of the new graph, and the constant that replaces it where it must be known.
    inputs: FxHashMap<ValueId, (usize, Option<ValueId>)>,
    /// The new values whose memory a node changes, in this segment or another.
    volatile: EntitySet<ValueId>,
    watch: Watch,
}

impl<'a, 'f> Emitter<'a, 'f> {
    pub(super) fn new(environment: &'a Environment, folder: &'a mut Folder<'f>) -> Self {
        let (imports, guards, inputs) = Default::default();
        Self {
            graph: Graph::new(),
            imports,
            guards,
            environment,
            folder,
            inputs,
            volatile: EntitySet::new(),
            watch: Watch::current(),
        }
    }

    /// The new value for a source value that is already made, or is a constant.
    pub(super) fn local(&mut self, scope: &mut Scope<'_>, value: ValueId) -> Option<ValueId> {
        if scope.values[value].is_none() {
            let source = &scope.source.graph()[value];
            let constant = self.graph.push_constant(source.constant()?.clone());
            self.graph[constant].name = source.name.clone();
            scope.values[value] = Some(constant);
        }
        scope.values[value]
    }

    /// Brings in a value that the environment holds.
    pub(super) fn import(&mut self, source: &Graph, value: ValueId, volatile: bool) -> Result<ValueId> {
        let held = self
            .environment
            .get(&value)
            .ok_or_else(|| error!(Internal: "{} was not computed", source.describe(value)))?;
        let data = (held.knowledge == Knowledge::Fixed && !volatile).then(|| held.tensor.clone());
        let kind =
            if source[value].kind == ValueKind::Variable { ValueKind::Variable } else { ValueKind::Stream };
        let new = match data.clone() {
            Some(tensor) => self.graph.push_constant(tensor),
            None => {
                let input = self.graph.values.push(ValueData::with_info(kind, held.tensor.info().clone()));
                self.graph.inputs.push(input);
                self.imports.push(value);
                self.inputs.insert(input, (self.guards.len(), None));
                input
            }
        };
        self.guards.push(Guard { value, info: held.tensor.info().clone(), knowledge: held.knowledge, data });
        self.adopt(new, &source[value], volatile);
        Ok(new)
    }

    fn adopt(&mut self, new: ValueId, source: &ValueData, volatile: bool) {
        let value = &mut self.graph[new];
        value.name = source.name.clone().or(value.name.take());
        value.settings = source.settings.clone().or(value.settings.take());
        if volatile {
            self.volatile.insert(new);
        }
    }

    /// A constant with the contents of a value, if those are at hand. The segment then relies on them.
    fn known(&mut self, value: ValueId) -> Option<ValueId> {
        if self.graph[value].kind == ValueKind::Constant {
            return Some(value);
        }
        let (guard, constant) = self.inputs.get_mut(&value).filter(|_| !self.volatile.contains(value))?;
        let guard = &mut self.guards[*guard];
        let held =
            self.environment.get(&guard.value).filter(|held| held.knowledge != Knowledge::Placeholder)?;
        // A copy, since the memory may be the caller's, who can change it after the run.
        let tensor = (held.tensor.try_bytes())
            .and_then(|bytes| Tensor::from_bytes(held.tensor.info().clone(), bytes))
            .unwrap_or_else(|_| held.tensor.clone());
        guard.data = Some(tensor.clone());
        Some(*constant.get_or_insert_with(|| self.graph.push_constant(tensor)))
    }

    /// Adds again a view that an earlier segment made.
    pub(super) fn replay(&mut self, scope: &mut Scope<'_>, id: NodeId, inputs: Inputs) -> Result<()> {
        let outcome = self.node(scope, id, inputs)?;
        scope.spans.remove(&id);
        let node = &scope.source.graph()[id];
        ensure!(matches!(outcome, Outcome::Done), Unsupported: "{}: the bounds of a view that is written through must not change", node.describe());
        Ok(())
    }

    /// `inputs` are values of the new graph. Unless the outcome is `Done`, no node is added.
    pub(super) fn node(&mut self, scope: &mut Scope<'_>, id: NodeId, inputs: Inputs) -> Result<Outcome> {
        let (source, first) = (scope.source.graph(), self.graph.node_bound());
        Limit::nodes()
            .check(first + 1, || "inlining the graph's calls and composites makes ever more nodes")?;
        self.watch.check()?;
        let node = &source[id];
        let own = scope.label.as_ref().unwrap_or(&node.label);
        let settings = scope.caller.map_or_else(|| own.settings.clone(), |caller| inherited(own, caller));
        let label =
            Label { stream: mix(scope.stream, scope.own_stream(&node.label)), settings, ..own.clone() };
        let outputs = match self.outputs(scope, id, inputs, &label)? {
            Ok(outputs) => outputs,
            Err(outcome) => {
                let added =
                    (first..self.graph.node_bound()).rev().map(|index| NodeId::from_u32(index as u32));
                added.for_each(|added| _ = self.graph.contains_node(added).then(|| self.graph.remove(added)));
                return Ok(outcome);
            }
        };
        for (output, new) in node.output_values().zip(outputs.into_iter().flatten()) {
            self.adopt(new, &source[output], scope.source.mutations().is_volatile(output));
            scope.values[output] = Some(new);
        }
        if source.topo_cons.involves(id) {
            scope.spans.insert(id, first..self.graph.node_bound());
        }
        Ok(Outcome::Done)
    }

    /// The new values of a node's wanted outputs, or why there are none.
    fn outputs(
        &mut self,
        scope: &Scope<'_>,
        id: NodeId,
        mut inputs: Inputs,
        label: &Label,
    ) -> Result<Result<Outputs, Outcome>> {
        let (source, mutations) = (scope.source.graph(), scope.source.mutations());
        let (node, place) = (&source[id], || label.describe(&source[id].op));
        let (definition, wanted) = (node.definition(), node.wanted_outputs());
        let branch = (definition.form == Form::Intrinsic).then(|| node.op.downcast::<If>()).flatten();
        for (index, input) in inputs.iter_mut().enumerate() {
            if let Some(input) = input.as_mut().filter(|_| {
                definition.input_kind(index) == PortKind::Known || (branch.is_some() && index == 0)
            }) {
                let Some(constant) = self.known(*input) else { return Ok(Err(Outcome::Waits)) };
                *input = constant;
            }
        }
        let facts = self.graph.facts_of(&inputs);
        let is_volatile = mutations.involves(node);
        // A certain view of memory that nothing changes is no different from a plain one.
        let op =
            if node.op.is_inplace() && !is_volatile { node.op.with_inplace(false) } else { node.op.clone() };
        let op = if definition.replicated { op.for_replicas(self.folder.replicas).at(place)? } else { op };
        let inferred = infer_declared(&op, &facts, &wanted).at(place)?;
        let signature =
            inferred.signature.as_ref().ok_or_else(|| error!(Internal: "a shape is unknown").at(place()))?;

        let (body, arguments) = match definition.form {
            Form::Composite => {
                (composite::expand(&op, signature, &facts, &wanted, scope.depth).at(place)?, 0..inputs.len())
            }
            Form::Intrinsic => match (branch, op.downcast::<Call>(), op.downcast::<Loop>()) {
                (Some(branch), ..) => {
                    let condition =
                        facts[0].and_then(|facts| facts.data).is_some_and(|data| data.bytes() != [0]);
                    let (body, arguments) = branch.branch(condition);
                    (body.clone(), arguments)
                }
                (_, Some(call), _) => (call.callee.clone(), 0..inputs.len()),
                (.., Some(repeated)) => return Ok(Err(Outcome::Cut(Cut::Loop(repeated.body.clone())))),
                _ => {
                    return Err(
                        error!(Unsupported: "the session has no interpreter for this intrinsic").at(place())
                    );
                }
            },
            _ => {
                let is_changed = node.output_values().any(|output| mutations.is_volatile(output));
                let may_fold = !(is_changed || source.topo_cons.involves(id));
                let folded =
                    if may_fold { self.folder.fold(&op, &facts, &inferred, true).at(place)? } else { None };
                let mut dtypes = facts
                    .iter()
                    .flatten()
                    .map(|facts| facts.dtype)
                    .chain(inferred.outputs.iter().flatten().map(|output| output.dtype));
                let on_host = definition.runs_on_host()
                    || dtypes.any(|dtype| dtype.is_none_or(|dtype| dtype.size().is_none()));
                drop(facts);
                return Ok(match folded {
                    Some(results) => Ok(results
                        .into_iter()
                        .flatten()
                        .map(|tensor| Some(self.graph.push_constant(tensor)))
                        .collect()),
                    None if on_host => Err(Outcome::Cut(Cut::Evaluate)),
                    None => {
                        let added = self.graph.insert_inferred(op, inputs, inferred, label.clone());
                        Ok(self.graph[added].outputs.clone())
                    }
                });
            }
        };
        drop(facts);
        let first = self.graph.node_bound();
        let inlined = self.inline(scope, id, &body, &inputs[arguments.clone()], label)?;
        if let Some(&[Some(output), ..]) =
            inlined.as_deref().filter(|_| definition.form == Form::Composite && wanted.first() == Some(&true))
        {
            note_expansion(&mut self.graph, &op, &inputs, output, first);
        }
        Ok(inlined.ok_or(Outcome::Cut(Cut::Nested(body, arguments))))
    }

    /// Adds a body in place of the node that calls it, unless it has a cut.
    fn inline(
        &mut self,
        caller: &Scope<'_>,
        id: NodeId,
        body: &Subgraph,
        arguments: &[Option<ValueId>],
        label: &Label,
    ) -> Result<Option<Outputs>> {
        let (node, graph) = (&caller.source.graph()[id], body.graph());
        let place = || label.describe(&node.op);
        let is_composite = node.definition().form == Form::Composite;
        body.check_arguments(
            &arguments.iter().flatten().map(|&argument| self.graph[argument].facts()).collect::<Vec<_>>(),
        )
        .at(place)?;
        let mut scope = Scope { stream: label.stream, depth: caller.depth, ..Scope::new(body) };
        if is_composite {
            let within = label.within.or(Some(node.definition().name));
            scope.label = Some(Label { within, stream: caller.own_stream(&node.label), ..label.clone() });
            (scope.stream, scope.depth) = (caller.stream, caller.depth + 1);
        }

        scope.caller = (!is_composite).then_some(label);

        let mut copied_back = Vec::new();
        let (modified, first) = (node.mutated_inputs(), self.graph.node_bound());
        for (index, (&input, &argument)) in graph.inputs.iter().zip(arguments.iter().flatten()).enumerate() {
            // By value: the body's writes must not reach the caller, nor those through another argument this one.
            let is_exposed = body.mutations().is_volatile(input)
                || (!modified.is_empty() && self.volatile.contains(argument));
            // A body may view its inputs as contiguous, so it changes a copy of an alias that may not be.
            let alias = node
                .input(index)
                .and_then(|outer| caller.source.mutations().alias(outer).filter(|alias| alias.root != outer));
            let may_be_strided =
                alias.is_some_and(|alias| !alias.layout.as_ref().is_some_and(Layout::is_contiguous));
            let is_copied = if modified.contains(&index) { may_be_strided } else { is_exposed };
            let value = if is_copied { self.duplicate(argument, label)? } else { argument };
            copied_back
                .extend((is_copied && modified.contains(&index)).then_some([Some(argument), Some(value)]));
            if body.mutations().is_volatile(input) {
                self.volatile.insert(value);
            }
            scope.values[input] = Some(value);
        }
        let missing = |value| {
            error!(Unsupported: "{} is a variable of a subgraph", graph.describe(value))
                .at(place())
                .with_help("add it to the main graph, and capture it")
        };
        for &inner in body.order() {
            let input = |input: &Option<ValueId>| {
                input.map(|value| self.local(&mut scope, value).ok_or_else(|| missing(value))).transpose()
            };
            let inputs = graph[inner].inputs.iter().map(input).collect::<Result<_>>()?;
            let outcome = self.node(&mut scope, inner, inputs);
            if !matches!(if is_composite { outcome } else { outcome.at(place) }?, Outcome::Done) {
                return Ok(None);
            }
        }
        scope.copy_constraints(&mut self.graph);
        for operands in copied_back {
            self.graph.insert(
                Operator::inplace(Assign),
                operands.into_iter().collect(),
                &[true],
                label.clone(),
            )?;
        }

        let mut outputs = Outputs::new();
        let wanted = node.outputs.iter().filter(|output| output.is_some() || !is_composite);
        for (&result, output) in graph.output_ids().iter().zip(wanted) {
            let Some(output) = *output else { continue };
            let value = self.local(&mut scope, result).ok_or_else(|| missing(result))?;
            let is_exposed = self.volatile.contains(value) || caller.source.mutations().is_volatile(output);
            // The readers of a constrained node have to wait for some node that it became.
            let bypasses = caller.source.graph().topo_cons.involves(id)
                && self.graph.producer_of(value).is_none_or(|producer| (producer.as_u32() as usize) < first);
            outputs.push(Some(if is_exposed || bypasses { self.duplicate(value, label)? } else { value }));
        }
        Ok(Some(outputs))
    }

    fn duplicate(&mut self, value: ValueId, label: &Label) -> Result<ValueId> {
        let copy = self.graph.insert(
            Duplicate.into(),
            [Some(value)].into_iter().collect(),
            &[true],
            label.clone(),
        )?;
        self.graph[copy].output(0).ok_or_else(|| error!(Internal: "a copy has no output"))
    }
}

/// The settings of a node that is inlined: its own if it has any, but in its caller's context, phase and stage.
fn inherited(own: &Label, caller: &Label) -> Option<Arc<NodeSettings>> {
    let Some(settings) = &own.settings else { return caller.settings.clone() };
    let &NodeSettings { context, execution_phase, pipeline_stage, .. } = caller.settings();
    Some(Arc::new(NodeSettings { context, execution_phase, pipeline_stage, ..(**settings).clone() }))
}
