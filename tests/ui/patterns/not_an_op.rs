use opweave::prelude::*;

#[pattern(Tensor(x))]
fn unwrap(_: &mut Graph, x: Value) -> Result<Option<Value>> {
    Ok(Some(x))
}

fn main() {}
