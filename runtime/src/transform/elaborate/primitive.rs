//! The policy of specialising and of patterns. What it leaves has no composite, call or decided branch, its small
//! constants are folded, and every shape in it is known. Before differentiating, it leaves what decides a gradient whole.

use smallvec::SmallVec;

use super::{Cut, Elaborator, Outcome, Policy, Request};
use crate::ir::{
    Form, Gradient, Graph, Inferred, Inputs, Node, Operator, PortKind, ValueId, composite, infer_declared,
};
use crate::sizes::Constant;
use crate::system::{Call, If, Loop, check_intrinsic};
use crate::transform::PassContext;
use crate::transform::pattern::note_expansion;
use crate::{Context, Result, error};

/// Knows the contents of some values that are not constants.
pub(in crate::transform) trait KnownInputs {
    /// A constant with the contents of `value`, on which the graph then relies.
    fn constant_for(&mut self, graph: &mut Graph, value: ValueId) -> Option<ValueId>;
}

impl KnownInputs for () {
    fn constant_for(&mut self, _: &mut Graph, _: ValueId) -> Option<ValueId> {
        None
    }
}

pub(in crate::transform) struct ToPrimitives<'a, 'f, K> {
    pub known: K,
    pub context: &'a mut PassContext<'f>,
}

impl<K: KnownInputs> Policy for ToPrimitives<'_, '_, K> {
    const ORDERS_BY_POSITION: bool = true;

    fn add(elaborator: &mut Elaborator<'_, Self>, request: &Request<'_>, inputs: Inputs) -> Result<Outcome> {
        elaborator.add_primitives(request, inputs)
    }
}

/// Whether a node must reach differentiating, and then the session, as it is.
fn stays_whole(node: &Node) -> bool {
    let definition = node.definition();
    match definition.form {
        Form::Intrinsic => true,
        Form::Composite => definition.gradient != Gradient::Missing,
        _ => !node.effects.is_pure(),
    }
}

impl<K: KnownInputs> Elaborator<'_, ToPrimitives<'_, '_, K>> {
    fn add_primitives(&mut self, request: &Request<'_>, mut inputs: Inputs) -> Result<Outcome> {
        if !self.make_known(request.node, &mut inputs).at(|| request.place())? {
            return Ok(Outcome::Waits);
        }
        if self.policy.context.keeps_gradients && stays_whole(request.node) {
            return self.add_as_written(request, inputs);
        }
        let mut op = request.node.op.clone();
        // A certain view of memory that nothing changes is no different from a plain one.
        if op.is_inplace() && !request.mutations.involves(request.node) {
            op = op.with_inplace(false);
        }
        if op.definition().replicated {
            op = op.for_replicas(self.policy.context.replicas).at(|| request.place())?;
        }
        if op.definition().form == Form::Intrinsic {
            return self.add_intrinsic(request, &op, &inputs);
        }
        let wanted = request.node.wanted_outputs();
        let inferred = infer_declared(&op, &self.graph.facts_of(&inputs), &wanted).at(|| request.place())?;
        if inferred.signature.is_none() {
            return Err(error!(Internal: "a shape is unknown").at(request.place()));
        }
        if op.definition().form == Form::Composite {
            self.add_composite(request, &op, &inputs, &inferred)
        } else {
            self.add_node(request, op, inputs, inferred)
        }
    }

    /// Replaces by a constant each input whose contents decide a shape or a branch. Returns whether all are at hand.
    fn make_known(&mut self, node: &Node, inputs: &mut Inputs) -> Result<bool> {
        let definition = node.definition();
        let is_branch = definition.form == Form::Intrinsic && node.op.downcast::<If>().is_some();
        for (index, input) in inputs.iter_mut().enumerate() {
            let is_needed = definition.input_kind(index) == PortKind::Known || (is_branch && index == 0);
            let Some(input) = input.as_mut().filter(|_| is_needed) else { continue };
            if self.graph[*input].constant().is_some() {
                continue;
            }
            let constant = if self.volatile.contains(*input) {
                None
            } else if self.policy.context.folder.is_deferred(self.graph, *input) {
                self.policy
                    .context
                    .folder
                    .force(self.graph, *input)?
                    .map(|tensor| self.graph.push_constant(tensor))
            } else {
                self.policy.known.constant_for(self.graph, *input)
            };
            let Some(constant) = constant else { return Ok(false) };
            *input = constant;
        }
        Ok(true)
    }

    /// Adds a kernel, an elementwise op or a view, unless it can be folded.
    fn add_node(
        &mut self,
        request: &Request<'_>,
        op: Operator,
        inputs: Inputs,
        inferred: Inferred,
    ) -> Result<Outcome> {
        let is_changed = request.node.output_values().any(|output| request.mutations.is_volatile(output));
        let may_fold = !is_changed && !request.is_ordered;
        if may_fold {
            let folded = self
                .policy
                .context
                .folder
                .fold(self.graph, &op, &inputs, &inferred)
                .at(|| request.place())?;
            if let Some(constants) = folded {
                let outputs = constants.into_iter().map(|constant| Some(self.graph.push_constant(constant)));
                return Ok(Outcome::Added(outputs.collect()));
            }
        }
        let input_types = inputs.iter().flatten().map(|&input| self.graph[input].dtype);
        let mut types = input_types.chain(inferred.outputs.iter().flatten().map(|output| output.dtype));
        let has_no_size = types.any(|dtype| dtype.is_none_or(|dtype| dtype.size().is_none()));
        if has_no_size || op.definition().runs_on_host() {
            return Ok(Outcome::Cut(Cut::Evaluate));
        }
        let added = self.graph.insert_inferred(op, inputs, inferred, request.label.clone());
        if may_fold {
            self.policy.context.folder.note_added(self.graph, added);
        }
        Ok(Outcome::Added(self.graph[added].outputs.clone()))
    }

    fn add_composite(
        &mut self,
        request: &Request<'_>,
        op: &Operator,
        inputs: &Inputs,
        inferred: &Inferred,
    ) -> Result<Outcome> {
        let wanted = request.node.wanted_outputs();
        let facts = self.graph.facts_of(inputs);
        let signature = inferred.signature.as_ref().ok_or_else(|| error!(Internal: "a shape is unknown"))?;
        let expand = || composite::expand(op, signature, &facts, &wanted, request.depth);
        let expansions = &mut self.policy.context.expansions;
        let (body, varying) = expansions
            .get(self.graph, (op, inputs, &wanted), &request.label, request.depth, expand)
            .at(|| request.place())?;

        // The body holds a copy of each constant argument, which may vary, and so may the constants that it made.
        let stand_ins = composite::arguments(&body, &facts).zip(inputs.iter().flatten().copied());
        let mut given: SmallVec<[_; 4]> =
            stand_ins.filter(|&(_, argument)| self.graph[argument].constant().is_some()).collect();
        drop(facts);
        given.extend(
            varying.into_iter().map(|(id, constant): (_, Constant)| (id, self.graph.push_constant(constant))),
        );

        let first = self.graph.node_bound();
        let Some(outputs) = self.inline(request, &body, inputs, &given)? else {
            // The body runs as it was built, whatever the shapes, but with the constants that it has now.
            for &(_, constant) in &given {
                self.graph.pin(constant, &|| format!("{} holds a constant across a cut", request.place()));
            }
            // The shared body may hold the weights of another node.
            let facts = self.graph.facts_of(inputs);
            let body =
                composite::expand(op, signature, &facts, &wanted, request.depth).at(|| request.place())?;
            return Ok(Outcome::Cut(Cut::Nested(body, 0..inputs.len())));
        };
        if let (Some(true), Some(&Some(output))) = (wanted.first(), outputs.first()) {
            note_expansion(
                &mut self.policy.context.lineage,
                op,
                inputs,
                output,
                first..self.graph.node_bound(),
            );
        }
        Ok(Outcome::Added(outputs))
    }

    /// A body's own nodes are inferred as they are added, so the intrinsic is not: that would infer both branches.
    fn add_intrinsic(&mut self, request: &Request<'_>, op: &Operator, inputs: &Inputs) -> Result<Outcome> {
        check_intrinsic(op, &self.graph.facts_of(inputs), &request.node.wanted_outputs())
            .at(|| request.place())?;
        let (body, arguments) = if let Some(call) = op.downcast::<Call>() {
            (&call.callee, 0..inputs.len())
        } else if let Some(branches) = op.downcast::<If>() {
            let condition = inputs[0].ok_or_else(|| error!(Internal: "a branch has no condition"))?;
            self.graph.pin(condition, &|| format!("{} takes another branch at other sizes", request.place()));
            branches.branch(self.graph[condition].constant().is_some_and(|data| data.bytes() != [0]))
        } else if let Some(repeated) = op.downcast::<Loop>() {
            return Ok(Outcome::Cut(Cut::Loop(repeated.body.clone())));
        } else {
            return Err(
                error!(Unsupported: "the session has no interpreter for this intrinsic").at(request.place())
            );
        };
        Ok(match self.inline(request, body, &inputs[arguments.clone()], &[])? {
            Some(outputs) => Outcome::Added(outputs),
            None => Outcome::Cut(Cut::Nested(body.clone(), arguments)),
        })
    }
}
