use opweave::prelude::*;

#[op(domain = "com.example", independent(n))]
fn differences(#[shape(n + 1)] x: In<f32>, #[shape(n, n)] w: In<f32>, #[shape(n)] y: Out<f32>) {}

fn main() {}
