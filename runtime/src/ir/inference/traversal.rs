//! Works out a value before any run, from the constants and shapes that it depends on.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

use super::{Facts, Form, Graph, Machine, Mutations, ValueId, ValueRef, evaluate};
use crate::kernel::Pool;
use crate::tensor::Tensor;
use crate::{Context, Result, error};

impl ValueRef<'_> {
    /// Its contents, if constants and known shapes decide them. Inputs and variables never count as known.
    pub fn evaluate(self) -> Result<Tensor> {
        let mut results = self.graph.evaluate(&[self.id], FxHashMap::default()).at(|| self)?;
        results.swap_remove(0).detached().at(|| self)
    }
}

impl Graph {
    /// `known` holds the contents of inputs.
    fn evaluate(&self, targets: &[ValueId], mut known: FxHashMap<ValueId, Tensor>) -> Result<Vec<Tensor>> {
        let order = self.order()?;
        let mutations = Mutations::of(self, &order)?;
        let (mut needed, mut stack) = (EntitySet::new(), targets.to_vec());
        while let Some(value) = stack.pop() {
            let unknown =
                |why: &str| Err(error!(Graph: "it depends on {}, which {why}", self.describe(value)));
            match (self.producer_of(value), self[value].constant()) {
                _ if mutations.is_volatile(value) => return unknown("an inplace op changes"),
                (_, Some(tensor)) => _ = known.insert(value, tensor.clone()),
                (Some(id), _) if self[id].effects.random || self[id].effects.reads_remote => {
                    return unknown("differs from run to run");
                }
                (Some(id), _) if self[id].effects.replicated => return unknown("differs between replicas"),
                (Some(id), _) if needed.contains(id) => {}
                (Some(id), _) => {
                    needed.insert(id);
                    let inputs = self[id]
                        .indexed_inputs()
                        .filter(|&(index, input)| self[id].touches(index) || self[input].info.is_none());
                    stack.extend(inputs.map(|(_, input)| input));
                }
                (None, _) if known.contains_key(&value) => {}
                (None, _) => return unknown("is not known before a run"),
            }
        }
        let pool = Pool::serial();
        for node in order.into_iter().filter(|&id| needed.contains(id)).map(|id| &self[id]) {
            let facts = |input: &Option<ValueId>| {
                input.map(|input| known.get(&input).map_or(self[input].facts(), Facts::of))
            };
            let inputs: Vec<_> = node.inputs.iter().map(facts).collect();
            let attributes = node.op.attributes();
            let results = match (node.definition().form, &attributes.subgraphs().collect::<Vec<_>>()[..]) {
                // A call: its one graph takes all its inputs, and gives all its outputs.
                (Form::Intrinsic, [body]) if body.output_count() == node.outputs.len() => {
                    let arguments = body
                        .graph()
                        .inputs
                        .iter()
                        .copied()
                        .zip(inputs.iter().flatten().filter_map(|facts| facts.data.cloned()));
                    body.graph()
                        .evaluate(body.graph().output_ids(), arguments.collect())
                        .map(|results| results.into_iter().map(Some).collect())
                }
                _ => evaluate(&node.op, &inputs, &node.wanted_outputs(), &mut Machine::new(&pool)),
            };
            known.extend(
                node.outputs
                    .iter()
                    .zip(results.at(|| node.describe())?)
                    .filter_map(|(output, result)| output.zip(result)),
            );
        }
        targets
            .iter()
            .map(|target| {
                known.get(target).cloned().ok_or_else(|| error!(Internal: "a value was not computed"))
            })
            .collect()
    }
}
