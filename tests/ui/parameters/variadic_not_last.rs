use opweave::prelude::*;

#[op(domain = "com.example")]
fn join(parts: &[In<f32>], mut y: InOut<f32>) {
    y[0] = parts[0][0];
}

fn main() {}
