use opweave::prelude::*;

#[op(domain = "com.example")]
fn clear(all: &mut [InOut<f32>], #[shape(4)] spare: Option<Scratch<f32>>) {}

fn main() {}
