use opweave::prelude::*;

#[op(domain = "com.example")]
fn copy(#[shape(n)] x: In<f32>, #[shape(m)] mut y: Out<f32>, #[dim] m: usize) {
    y.copy_from_slice(&x[..m]);
}

fn main() {}
