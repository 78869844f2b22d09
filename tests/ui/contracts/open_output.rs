use opweave::prelude::*;

#[op(domain = "com.example")]
fn zeros(#[shape(_)] mut y: Out<f32>) {
    y.fill(0.0);
}

fn main() {}
