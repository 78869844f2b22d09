use opweave::prelude::*;

#[pattern(Mul(input, Sigmoid(imput)))]
fn silu(_: &mut Graph, input: Value) -> Result<Option<Value>> {
    Ok(Some(input))
}

fn main() {}
