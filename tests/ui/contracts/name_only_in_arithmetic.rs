use opweave::prelude::*;

#[op(domain = "com.example")]
fn clear(#[shape(2 * half)] mut x: InOut<f32>) {
    x.fill(0.0);
}

fn main() {}
