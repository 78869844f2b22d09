use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn double(#[sharded] x: f32) -> f32 {
    x + x
}

#[op(domain = "com.example")]
fn clear(mut x: InOut<f32>, #[shape(8)] #[sharded] _work: Scratch<f32>) {
    x.fill(0.0);
}

fn main() {}
