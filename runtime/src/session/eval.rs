//! Runs one op on host tensors, for unit tests.

use crate::ir::{Facts, Machine, Operator, evaluate};
use crate::kernel::Pool;
use crate::tensor::Tensor;
use crate::{Context, Result, error};

/// Runs an op on tensors, and returns its first output.
pub fn eval(op: impl Into<Operator>, inputs: impl IntoIterator<Item = impl Into<Tensor>>) -> Result<Tensor> {
    let op = op.into();
    let required = op.definition().outputs.iter().rposition(|port| port.arity != crate::ir::Arity::Optional);
    let inputs: Vec<_> = inputs.into_iter().map(|input| Some(input.into())).collect();
    let outputs = eval_all(op, &inputs, required.map_or(1, |last| last + 1))?;
    outputs.into_iter().next().ok_or_else(|| error!("the op has no output"))
}

/// Runs an op on tensors, of which optional ones may be `None`, and returns `output_count` outputs.
pub fn eval_all(
    op: impl Into<Operator>,
    inputs: &[Option<Tensor>],
    output_count: usize,
) -> Result<Vec<Tensor>> {
    let (op, pool) = (op.into(), Pool::serial());
    let facts: Vec<_> = inputs.iter().map(|input| input.as_ref().map(Facts::of)).collect();
    let outputs =
        evaluate(&op, &facts, &vec![true; output_count], &mut Machine::new(&pool)).at(|| op.to_string())?;
    outputs.into_iter().flatten().map(Tensor::detached).collect()
}
