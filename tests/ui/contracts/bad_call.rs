use opweave::prelude::*;

#[op(domain = "com.example")]
fn clear(#[shape(n, mix(n, 4), min(n), max(n, 1, 2), sqrt(n))] mut x: InOut<f32>) {
    x.fill(0.0);
}

fn main() {}
