use opweave::prelude::*;

#[op(domain = "com.example")]
fn copy(#[shape(n)] from: &mut [In<f32>], #[shape(n)] to: &[Out<f32>]) {}

fn main() {}
