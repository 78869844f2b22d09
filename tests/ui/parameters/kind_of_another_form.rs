use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn first(x: In<f32>) -> f32 {
    x[0]
}

#[op(domain = "com.example", composite)]
fn zero(g: &mut Graph, x: In<f32>) -> Result<Value<f32>> {
    Ok(g.scalar(0.0))
}

fn main() {}
