use opweave::prelude::*;
use opweave_ops::{Mul, Softmax};

#[pattern(Softmax(Mul(x), -1))]
fn rescale(_: &mut Graph, x: Value) -> Result<Option<Value>> {
    Ok(Some(x))
}

fn main() {}
