use opweave::prelude::*;

#[op(domain = "com.example", grad = auto)]
fn clear(mut x: InOut<f32>) {
    x.fill(0.0);
}

fn main() {}
