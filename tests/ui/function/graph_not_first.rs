use opweave::prelude::*;

#[op(domain = "com.example", composite)]
fn same(x: Value, g: &mut Graph) -> Result<Value> {
    Ok(x)
}

fn main() {}
