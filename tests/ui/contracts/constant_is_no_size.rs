use opweave::prelude::*;

const SCALE: f32 = 2.5;
const NO_LIMIT: u64 = u64::MAX;

#[op(domain = "com.example")]
fn clear(#[shape(SCALE)] mut x: InOut<f32>) {
    x.fill(0.0);
}

#[op(domain = "com.example")]
fn copy(#[shape(n)] x: In<f32>, #[shape(min(n, NO_LIMIT))] mut y: Out<f32>) {
    y.copy_from_slice(&x);
}

fn main() {}
