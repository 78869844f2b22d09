use opweave::prelude::*;

#[op(domain = "com.example")]
fn zeros(#[attr] dims: &[usize], #[attr] scale: f32, #[shape(..dims, scale)] mut y: Out<f32>) {
    y.fill(0.0);
}

fn main() {}
