use opweave::prelude::*;

#[op(domain = "com.example")]
fn noise(mut x: Overwrite<f64>, mut rng: Rng) {
    x.fill_with(|| rng.uniform());
}

fn main() {}
