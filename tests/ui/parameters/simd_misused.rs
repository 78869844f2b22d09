use opweave::prelude::*;

#[op(domain = "com.example")]
fn clear(#[shape(n)] x: InOut<f32>, simd: &Simd) {}

#[op(domain = "com.example")]
fn wipe(#[shape(n)] x: InOut<f32>, one: impl Simd, other: impl Simd) {}

#[op(domain = "com.example", elementwise)]
fn twice(x: f32, simd: impl Simd) -> f32 {
    x + x
}

fn main() {}
