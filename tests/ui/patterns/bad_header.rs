use opweave::prelude::*;

#[pattern]
fn nothing(_: &mut Graph) -> Result<Option<Value>> {
    Ok(None)
}

#[pattern(Relu(inner), iner = Relu(x), priorty = 2)]
fn twice(_: &mut Graph, x: Value) -> Result<Option<Value>> {
    Ok(Some(x))
}

#[pattern(Relu(x))]
pub struct Once;

fn main() {}
