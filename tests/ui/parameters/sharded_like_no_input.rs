use opweave::prelude::*;

#[op(domain = "com.example")]
fn copy(#[shape(n)] x: In<f32>, #[shape(n)] #[sharded] mut y: Out<f32>) {
    y.copy_from_slice(&x);
}

fn main() {}
