use opweave::prelude::*;

#[op(domain = "com.example", intrinsic)]
fn wait(x: InOut<f32>) {}

fn main() {}
