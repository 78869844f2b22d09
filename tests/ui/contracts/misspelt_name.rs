use opweave::prelude::*;

#[op(domain = "com.example")]
fn copy(#[shape(..batch)] x: In<f32>, #[shape(..bacth)] mut y: Out<f32>) {
    y.copy_from_slice(&x);
}

fn main() {}
