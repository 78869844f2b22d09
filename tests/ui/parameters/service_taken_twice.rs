use opweave::prelude::*;

#[op(domain = "com.example")]
fn noise(mut x: Overwrite<f64>, a: &mut Rng, b: &mut Rng) {
    x[0] = a.uniform() + b.uniform();
}

fn main() {}
