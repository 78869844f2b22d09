use opweave::prelude::*;

#[op(domain = "com.example")]
fn scale(x: InOut<f32>, w: In<f32>, #[prepare(pack)] packed: Option<&Vec<f32>>) {}

fn main() {}
