use opweave::prelude::*;

#[op(domain = "com.example")]
fn clear(#[shape(..outer, n, ..inner)] mut x: InOut<f32>) {
    x.fill(0.0);
}

fn main() {}
