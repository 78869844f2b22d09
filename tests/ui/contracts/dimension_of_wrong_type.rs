use opweave::prelude::*;

#[op(domain = "com.example")]
fn fill(#[shape(n)] mut x: InOut<f32>, #[dim] n: f32) {
    x.fill(n);
}

fn main() {}
