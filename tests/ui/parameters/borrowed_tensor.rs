use opweave::prelude::*;

#[op(domain = "com.example")]
fn clear(x: &mut InOut<f32>) {
    x.fill(0.0);
}

fn main() {}
