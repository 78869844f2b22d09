use opweave::prelude::*;

#[op(domain = "com.example", composite)]
fn fold(g: &mut Graph, x: Value) -> Result<Tensor> {
    g.constant_of(x).cloned()
}

#[op(domain = "com.example", composite)]
fn mark(g: &mut Graph, x: Value) -> Result<()> {
    g.add_output(x)
}

fn main() {}
