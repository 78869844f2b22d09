use opweave::prelude::*;

#[op(domain = "com.example")]
fn clear(#[shape] mut x: InOut<f32>, #[dim(n)] n: usize) {
    x[..n].fill(0.0);
}

fn main() {}
