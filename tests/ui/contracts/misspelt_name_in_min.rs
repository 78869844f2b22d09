use opweave::prelude::*;

#[op(domain = "com.example")]
fn first(#[shape(rows)] x: In<f32>, #[shape(min(rwos, 1))] mut y: Out<f32>) {
    y.fill_with(|| x[0]);
}

fn main() {}
