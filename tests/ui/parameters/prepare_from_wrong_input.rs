use opweave::prelude::*;

#[op(domain = "com.example")]
fn scale(x: InOut<f32>, weights: In<f32>, #[prepare(pack, from = weight)] packed: Option<&Vec<f32>>) {}

#[op(domain = "com.example")]
fn blend(x: InOut<f32>, all: &[In<f32>], #[prepare(pack, from = all)] packed: Option<&Vec<f32>>) {}

fn main() {}
