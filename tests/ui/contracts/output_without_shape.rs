use opweave::prelude::*;

#[op(domain = "com.example")]
fn copy(x: In<f32>, mut y: Out<f32>) {
    y.copy_from_slice(&x);
}

fn main() {}
