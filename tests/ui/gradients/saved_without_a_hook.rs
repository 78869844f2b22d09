use opweave::prelude::*;

#[op(domain = "com.example")]
fn normalise(_x: InOut<f32>, #[saved] #[shape()] _norm: Option<Out<f32>>) {}

fn main() {}
