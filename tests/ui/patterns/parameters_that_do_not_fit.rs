use opweave::prelude::*;
use opweave_ops::{Relu, Softmax};

#[pattern(op @ Concat(input, Mul?(x, scale), rest @ ..))]
fn join(
    _: &mut Graph,
    inptu: Value,
    op: &Softmax,
    input: &Relu,
    x: &[Value],
    scale: f64,
    rest: Value,
) -> Result<Option<Value>> {
    Ok(None)
}

fn main() {}
