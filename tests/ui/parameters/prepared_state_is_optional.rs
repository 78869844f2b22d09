use opweave::prelude::*;

#[op(domain = "com.example")]
fn scale(x: InOut<f32>, w: In<f32>, #[prepare(pack, from = w)] packed: &Vec<f32>) {}

fn main() {}
