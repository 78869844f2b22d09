use opweave::prelude::*;

const K: usize = 4;

#[op(domain = "com.example")]
fn clear(#[shape(n, K)] mut x: InOut<f32>) {
    x.fill(0.0);
}

#[op(domain = "com.example")]
fn zeros(#[shape(K)] mut y: Out<f32>) {
    y.fill(0.0);
}

fn main() {}
