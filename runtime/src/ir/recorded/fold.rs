//! Folds a graph's own arithmetic on shapes, so that it is done at each replay and not in each run.

use std::hash::{Hash, Hasher};

use super::call::Call;
use crate::ir::{
    Form, Graph, Inferred, Machine, Operator, PortKind, ValueId, evaluate_inferred, infer_declared, view,
};
use crate::kernel::Pool;
use crate::sizes::{self, Constant, Function, Numbers, Results, Varying, has_few_elements};
use crate::tensor::Layout;
use crate::{Result, ensure};

struct Fold {
    call: Call,
    /// Set if it is the same for all numbers, as it is when only the contents of plain inputs vary.
    inferred: Option<Inferred>,
}

impl PartialEq for Fold {
    fn eq(&self, other: &Self) -> bool {
        self.call == other.call
    }
}

impl Hash for Fold {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.call.hash(state);
    }
}

impl Function for Fold {
    fn evaluate(&self, numbers: &Numbers, results: &mut Results) -> Result<()> {
        let call = &self.call;
        let tensors = call.with_facts(numbers, |facts| {
            let run = |inferred: &Inferred| {
                evaluate_inferred(&call.op, facts, inferred, &mut Machine::new(&Pool::serial()))
            };
            if let Some(inferred) = &self.inferred {
                return run(inferred);
            }
            let inferred = infer_declared(&call.op, facts, &call.wanted)?;
            let mut outputs = inferred.outputs.iter().flatten();
            let is_small = outputs.all(|output| output.info.as_ref().is_some_and(has_few_elements));
            ensure!(is_small, Limit: "the result is too large to fold for every shape");
            run(&inferred)
        })?;
        for tensor in tensors.into_iter().flatten() {
            results.tensor(tensor);
        }
        Ok(())
    }
}

/// The wanted outputs of a node whose inputs are constants, of which some vary. Returns `None` unless they are
/// small and their shapes are fixed: anything else, such as a mask, is left for the run to compute.
pub(crate) fn fold_varying(
    graph: &Graph,
    op: &Operator,
    inputs: &[Option<ValueId>],
    inferred: &Inferred,
) -> Option<Vec<Constant>> {
    let kind = |index| op.definition().input_kind(index);
    let decides_shapes = |(index, input): (usize, &Option<ValueId>)| {
        let varying = input.and_then(|input| graph[input].varying.as_ref());
        varying.is_some_and(|varying| varying.has_varying_shape() || kind(index) == PortKind::Known)
    };
    let is_inferred = !inputs.iter().enumerate().any(decides_shapes);
    if is_inferred
        && op.definition().form == Form::View
        && let Some(constants) = view_of_numbers(graph, op, inputs, inferred)
    {
        return Some(constants);
    }
    let wanted: Vec<_> = inferred.outputs.iter().map(Option::is_some).collect();
    let call = Call::of(graph, op, inputs, &wanted, |index| kind(index) != PortKind::Meta)?;
    let fold = Fold { call, inferred: is_inferred.then(|| inferred.clone()) };
    Some(sizes::derive_if_shapes_are_fixed(fold)?.constants.clone())
}

/// A view only picks among its input's numbers, so it needs no entry on the tape.
fn view_of_numbers(
    graph: &Graph,
    op: &Operator,
    inputs: &[Option<ValueId>],
    inferred: &Inferred,
) -> Option<Vec<Constant>> {
    let input = &graph[(*inputs.first()?)?];
    let (tensor, numbers) = (input.constant()?, input.varying.as_ref()?.elements()?);
    let (signature, whole) = (inferred.signature.as_ref()?, Layout::contiguous(tensor.shape()));
    let layouts =
        view::layouts(op, signature, &graph.facts_of(inputs), inferred.outputs.len(), &whole).ok()?;
    let pick = |layout: &Layout| {
        let tensor = tensor.view(layout).ok()?;
        let picked: Vec<_> = layout.offsets().map(|offset| numbers[offset]).collect();
        Some(Constant { varying: Varying::with_elements(tensor.shape(), &picked), tensor })
    };
    let wanted = layouts.iter().zip(&inferred.outputs).filter(|(_, output)| output.is_some());
    wanted.map(|(layout, _)| pick(layout)).collect()
}
