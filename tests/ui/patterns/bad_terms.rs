use opweave::prelude::*;

#[pattern(Concat(relu(x), elementwize(x), Relu, x + 1, "one", y @, x |, a b(x)))]
fn join(_: &mut Graph, x: Value) -> Result<Option<Value>> {
    Ok(Some(x))
}

fn main() {}
