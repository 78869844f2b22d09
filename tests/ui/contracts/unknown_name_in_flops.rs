use opweave::prelude::*;

#[op(domain = "com.example", flops = 2 * row)]
fn clear(#[shape(..rows)] mut x: InOut<f32>) {
    x.fill(0.0);
}

fn main() {}
