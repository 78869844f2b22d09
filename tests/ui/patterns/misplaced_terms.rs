use opweave::prelude::*;

#[pattern(x | Concat(.., Relu?()))]
fn join(_: &mut Graph, x: Value) -> Result<Option<Value>> {
    Ok(Some(x))
}

fn main() {}
