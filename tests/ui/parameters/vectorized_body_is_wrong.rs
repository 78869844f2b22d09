use opweave::prelude::*;

#[op(domain = "com.example")]
fn halve(#[shape(n)] mut x: InOut<f32>, simd: impl Simd) {
    simd.update(&mut x, |x| x / two);
}

fn main() {}
