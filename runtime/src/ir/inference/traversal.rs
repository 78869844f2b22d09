//! Works out a value before any run, from the constants and shapes that it depends on.

use rustc_hash::FxHashMap;

use super::{Facts, Form, Graph, Mutations, Node, Subgraph, ValueId, ValueRef, evaluate::evaluate_node};
use crate::tensor::Tensor;
use crate::{Context, Error, Result, error};

/// The contents of values; `None` for those that only a run can compute.
pub(crate) type Contents = FxHashMap<ValueId, Option<Tensor>>;

/// What to do about a value that a subgraph's call computes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Calls {
    /// Evaluate the body. It is an error if that cannot be done.
    Enter,
    /// Take it to be unknown. Nested calls can double the work at each level.
    Skip,
}

impl ValueRef<'_> {
    /// Its contents, if constants and known shapes decide them. Inputs and variables never count as known.
    pub fn evaluate(self) -> Result<Tensor> {
        let results = self.graph.evaluate(&[self.id], Contents::default());
        results.and_then(|mut results| results.swap_remove(0).detached()).at(|| self)
    }
}

impl Graph {
    /// Computes a value, if it follows from constants, shapes and `known`, to which it adds all that it finds.
    pub(crate) fn contents(
        &self,
        wanted: ValueId,
        known: &mut Contents,
        calls: Calls,
    ) -> Result<Option<Tensor>> {
        let mut stack = vec![wanted];
        while let Some(value) = stack.pop() {
            if known.contains_key(&value) {
                continue;
            }
            let Some(node) = self.producer_of(value).map(|id| &self[id]) else {
                known.insert(value, self[value].constant().cloned());
                continue;
            };
            if obstacle(node, calls).is_some() || self.unknown_input(node, known).is_some() {
                known.insert(value, None);
            } else if let Some(input) = self.needed_inputs(node).find(|input| !known.contains_key(input)) {
                stack.extend([value, input]);
            } else {
                let results = self.compute(node, known).at(|| node.describe())?;
                for (output, result) in node.outputs.iter().zip(results) {
                    if let Some(output) = *output {
                        // One that the caller has marked as unknown stays so.
                        known.entry(output).or_insert(result);
                    }
                }
            }
        }
        Ok(known.get(&wanted).cloned().flatten())
    }

    /// Enters as unknown the values that an inplace op changes: what they hold depends on when they are read.
    pub(crate) fn mark_volatile(&self, mutations: &Mutations, known: &mut Contents) {
        for value in self.values.keys().filter(|&value| mutations.is_volatile(value)) {
            known.insert(value, None);
        }
    }

    /// As [`contents`](Self::contents), with an error that says why a value is unknown.
    fn evaluate(&self, targets: &[ValueId], mut known: Contents) -> Result<Vec<Tensor>> {
        let mutations = Mutations::of(self, &self.order()?)?;
        self.mark_volatile(&mutations, &mut known);
        let mut results = Vec::new();
        for &target in targets {
            let result = self.contents(target, &mut known, Calls::Enter)?;
            results.push(result.ok_or_else(|| self.why_unknown(target, &known, &mutations))?);
        }
        Ok(results)
    }

    /// Follows an unknown value back to where that began.
    fn why_unknown(&self, mut value: ValueId, known: &Contents, mutations: &Mutations) -> Error {
        let why = loop {
            if mutations.is_volatile(value) {
                break "an inplace op changes";
            }
            let node = self.producer_of(value).map(|id| &self[id]);
            if let Some(why) = node.and_then(|node| obstacle(node, Calls::Enter)) {
                break why;
            }
            match node.and_then(|node| self.unknown_input(node, known)) {
                Some(input) => value = input,
                None => break "is not known before a run",
            }
        };
        error!(Graph: "it depends on {}, which {why}", self.describe(value))
    }

    /// The inputs whose contents a node needs: those that it reads, and those whose shape only computing them tells.
    fn needed_inputs(&self, node: &Node) -> impl Iterator<Item = ValueId> {
        let needed =
            node.indexed_inputs().filter(|&(index, input)| node.touches(index) || self[input].info.is_none());
        needed.map(|(_, input)| input)
    }

    fn unknown_input(&self, node: &Node, known: &Contents) -> Option<ValueId> {
        self.needed_inputs(node).find(|input| matches!(known.get(input), Some(None)))
    }

    /// Runs a node whose needed inputs are all known.
    fn compute(&self, node: &Node, known: &Contents) -> Result<Vec<Option<Tensor>>> {
        let contents = |input: ValueId| known.get(&input).and_then(Option::as_ref);
        if let Some(callee) = callee(node) {
            let body = callee.graph();
            let arguments = node.input_values().map(|input| contents(input).cloned());
            let results =
                body.evaluate(body.output_ids(), body.inputs.iter().copied().zip(arguments).collect())?;
            return Ok(results.into_iter().map(Some).collect());
        }
        let facts = |input: ValueId| contents(input).map_or(self[input].facts(), Facts::of);
        let inputs: Vec<_> = node.inputs.iter().map(|input| input.map(facts)).collect();
        evaluate_node(node, &inputs)
    }
}

/// Why a node's outputs cannot be known before a run, whatever its inputs are.
fn obstacle(node: &Node, calls: Calls) -> Option<&'static str> {
    if node.effects.random || node.effects.reads_remote {
        return Some("differs from run to run");
    }
    if node.effects.replicated {
        return Some("differs between replicas");
    }
    let is_plain = node.effects.is_pure() && node.definition().form != Form::Intrinsic;
    if is_plain || (calls == Calls::Enter && callee(node).is_some()) {
        return None;
    }
    Some("only a session can compute")
}

/// The graph of a call, which is an intrinsic whose one graph takes all its inputs and gives all its outputs.
fn callee(node: &Node) -> Option<Subgraph> {
    if node.definition().form != Form::Intrinsic {
        return None;
    }
    match node.op.attributes().subgraphs().collect::<Vec<_>>()[..] {
        [body] if body.output_count() == node.outputs.len() => Some(body.clone()),
        _ => None,
    }
}
