use opweave::prelude::*;

#[op(domain = "com.example", independent(row, d, d))]
fn clear(#[shape(..rows, d)] mut x: InOut<f32>) {
    x.fill(0.0);
}

#[op(domain = "com.example", independent(..rows))]
fn wipe(#[shape(..rows, d)] mut x: InOut<f32>) {
    x.fill(0.0);
}

fn main() {}
