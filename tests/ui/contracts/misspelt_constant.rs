use opweave::prelude::*;

const BLOCK: usize = 32;

#[op(domain = "com.example")]
fn clear(#[shape(n, BLOKC)] mut x: InOut<f32>) {
    x.fill(0.0);
}

fn main() {}
