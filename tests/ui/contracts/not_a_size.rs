use opweave::prelude::*;

#[op(domain = "com.example")]
fn clear(#[shape(n, -1, n << 1, n / 0, n.max(1))] mut x: InOut<f32>) {
    x.fill(0.0);
}

fn main() {}
