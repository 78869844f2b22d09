//! Follows varying sizes through a node's inference.

use std::sync::Arc;

use super::call::Call;
use crate::Result;
use crate::ir::{Form, Graph, Inferred, NodeId, PortKind, RowRule, Signature, ValueId, infer};
use crate::sizes::{self, Axes, Freedom, Function, Number, Numbers, Results, Varying, fixed_axes, shape_at};
use crate::tensor::TensorInfo;

/// The numbers of a [`Signature`], of which some vary.
#[derive(Debug, PartialEq)]
pub(crate) struct VaryingSignature {
    dims: Vec<Number>,
    scratch: Vec<Axes>,
    flops: Number,
}

impl Signature {
    /// What it comes to.
    pub(crate) fn at(&self, numbers: &Numbers) -> Self {
        let row_program = self.row_program.as_ref().map(|program| Arc::new(program.at(numbers)));
        let Some(varying) = &self.varying else { return Self { row_program, ..self.clone() } };
        let scratch = self.scratch.iter().zip(&varying.scratch);
        Self {
            types: self.types.clone(),
            dims: varying.dims.iter().map(|&dim| numbers.size(dim)).collect(),
            scratch: scratch.map(|(info, axes)| info.with_shape(shape_at(axes, numbers))).collect(),
            bounds: Vec::new(),
            flops: self.flops.map(|_| numbers.get(varying.flops) as u64),
            whole_len: self.whole_len,
            row_rule: self.row_rule,
            is_transient: self.is_transient,
            joins_along: self.joins_along,
            row_program,
            varying: None,
        }
    }

    /// Whether a call of the kernel differs within the family, its operands aside.
    pub(crate) fn has_varying_dims(&self) -> bool {
        self.varying.as_ref().is_some_and(|varying| varying.dims.iter().any(|dim| dim.varies()))
    }

    pub(crate) fn dim_numbers(&self) -> Axes {
        self.varying.as_ref().map_or_else(|| fixed_axes(&self.dims), |varying| varying.dims[..].into())
    }

    pub(crate) fn scratch_axes(&self, index: usize) -> Axes {
        match &self.varying {
            Some(varying) => varying.scratch[index].clone(),
            None => fixed_axes(self.scratch[index].shape()),
        }
    }
}

#[derive(Hash, PartialEq)]
struct Inference(Call);

impl Function for Inference {
    fn evaluate(&self, numbers: &Numbers, results: &mut Results) -> Result<()> {
        let call = &self.0;
        let Inferred { outputs, signature, .. } =
            call.with_facts(numbers, |facts| infer(&call.op, facts, &call.wanted, 0))?;
        for info in outputs.iter().flatten().filter_map(|output| output.info.as_ref()) {
            results.push(info.dtype() as i64, Freedom::Fixed);
            results.shape(info.shape());
        }
        let signature = signature.unwrap_or_default();
        for info in &signature.scratch {
            // An empty buffer has no place in the arena.
            results.push(info.dtype() as i64 * 2 + i64::from(info.is_empty()), Freedom::Fixed);
            results.push(info.rank() as i64, Freedom::Fixed);
            for &axis in info.shape() {
                results.push(axis as i64, Freedom::Unguessed);
            }
        }
        for &dim in &signature.dims {
            results.push(dim as i64, Freedom::Free);
        }
        let flops = signature.flops.map_or((0, Freedom::Fixed), |flops| (flops as i64, Freedom::Unguessed));
        results.push(flops.0, flops.1);
        results.push(signature.row_rule.map_or(0, RowRule::code), Freedom::Fixed);
        Ok(())
    }
}

/// Takes from the front of `numbers` the axes of a tensor that [`Inference`] wrote.
fn read_axes<'a>(numbers: &mut &'a [Number], info: &TensorInfo) -> &'a [Number] {
    const TYPE_AND_RANK: usize = 2;
    let (own, rest) = numbers.split_at(TYPE_AND_RANK + info.rank());
    *numbers = rest;
    &own[TYPE_AND_RANK..]
}

impl Graph {
    /// Finds how the outputs and the signature of a node vary, once it has been inferred for the present shapes.
    pub(crate) fn record_inference(&mut self, id: NodeId) {
        let node = &self[id];
        if node.signature.is_none() || node.input_values().all(|input| self[input].varying.is_none()) {
            return;
        }
        // The order of remote accesses depends on their rows, and replicas must agree on what they exchange.
        let is_shard =
            |value: ValueId| self[value].info.as_ref().is_some_and(|info| info.meta_shape().is_some());
        let has_row = node.definition().remote.is_some_and(|remote| remote.row.or(remote.like).is_some());
        if has_row || node.effects.replicated || node.input_values().chain(node.output_values()).any(is_shard)
        {
            let reason = || format!("{} moves data of a fixed size between memories", node.describe());
            node.input_values().for_each(|input| self.pin(input, &reason));
            return;
        }
        let definition = node.definition();
        let sees_data =
            |index| definition.form == Form::Composite || definition.input_kind(index) == PortKind::Known;
        let call = Call::of(self, &node.op, &node.inputs, &node.wanted_outputs(), sees_data);
        let Some(derived) = call.filter(Call::varies).and_then(|call| sizes::derive(Inference(call))) else {
            return;
        };

        let mut numbers = &derived.numbers[..];
        for output in node.outputs.clone().into_iter().flatten() {
            if let Some(info) = &self[output].info {
                self[output].varying = Varying::with_axes(read_axes(&mut numbers, info));
            }
        }
        let Some(signature) = &mut self[id].signature else { return };
        if numbers.iter().any(|number| number.varies()) {
            let scratch = signature.scratch.iter().map(|info| read_axes(&mut numbers, info).into()).collect();
            let (dims, flops) = numbers.split_at(signature.dims.len());
            signature.varying =
                Some(Arc::new(VaryingSignature { dims: dims.into(), scratch, flops: flops[0] }));
        }
    }
}
